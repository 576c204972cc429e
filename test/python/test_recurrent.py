"""Recurrent networks and scan, which keep their length symbolic."""

import fusec
import torch
from exporting import DEVICE, ExportCase, compiled, exported, randn
from support import assert_close
from torch import nn
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.utils._pytree import tree_leaves


class RecurrentTest(ExportCase):
    def assert_same(self, run, function, *inputs):
        assert_close(tree_leaves(run(*tree_leaves(inputs))), tree_leaves(function(*inputs)))

    def test_every_kind_of_network_takes_any_length_and_batch(self):
        for network in [
            nn.LSTM(5, 12, 2, bidirectional=True, batch_first=True),
            nn.LSTM(5, 12, 2, proj_size=10, bias=False),
            nn.GRU(5, 12, 2, bidirectional=True, dropout=0.5),
            nn.RNN(5, 12, batch_first=True),
            nn.RNN(5, 12, 2, nonlinearity="relu"),
        ]:
            with self.subTest(network):
                network.to(DEVICE).eval()
                export = fusec.export(
                    network, (randn(300, 3, 5),), dynamic_shapes=[{0: Dim("a"), 1: Dim("b")}]
                )
                self.assertLess(len(export.graph["nodes"]), 20)
                kernel = fusec.compile(export)
                for x in randn(1, 4, 5), randn(9, 1, 5):
                    self.assert_same(kernel, network, x)

    def test_initial_states_and_an_input_without_a_batch(self):
        network = nn.LSTM(5, 12, 2, bidirectional=True, device=DEVICE)
        for batch in (3,), ():
            inputs = randn(4, *batch, 5), (randn(4, *batch, 12), randn(4, *batch, 12))
            self.assert_same(exported(network, inputs), network, *inputs)

    def test_a_frozen_network(self):
        network = nn.GRU(16, 16, 2, device=DEVICE).eval()
        export = fusec.export(
            network, (randn(7, 2, 16),), dynamic_shapes=[{0: Dim("n")}], freeze=True
        )
        self.assert_same(fusec.compile(export), network, randn(3, 2, 16))

    def test_weights_in_one_buffer_as_cudnn_keeps_them(self):
        network, x = nn.GRU(4, 4, device=DEVICE), randn(3, 2, 4)
        nn.utils.vector_to_parameters(randn(120), network.parameters())
        for freeze in False, True:
            self.assert_same(fusec.compile(fusec.export(network, (x,), freeze=freeze)), network, x)

    def test_the_backend_leaves_gradients_to_pytorch(self):
        network, x = nn.RNN(3, 4, device=DEVICE), randn(2, 2, 3).requires_grad_()
        self.enterContext(torch._dynamo.config.patch(allow_rnn=True))
        runs = compiled(lambda x: network(x)), network
        assert_close(*(torch.autograd.grad(run(x)[0].sum(), x) for run in runs))

    def test_the_backend_keeps_a_network_whole(self):
        network, x = nn.LSTM(5, 12, batch_first=True, device=DEVICE), randn(2, 3, 5)
        self.enterContext(torch._dynamo.config.patch(allow_rnn=True))
        with torch.no_grad(), self.assertLogs("fusec", "INFO") as logs:
            self.assert_same(compiled(lambda x: network(x)), network, x)
        self.assertRegex("\n".join(logs.output), "fused: [^:]*lstm")

    def test_scan(self):
        def decay(start, xs, rate):
            def step(h, x):
                return h * rate + x, (h * x).sum()

            return scan(step, start, xs, dim=1, reverse=True)

        inputs = randn(3), randn(3, 6), randn(3)
        kernel = exported(decay, inputs, [None, {1: Dim("n")}, None])
        for n in 1, 4:
            self.assert_same(kernel, decay, inputs[0], randn(3, n), inputs[2])
