"""torch.cond and torch.while_loop, which become subgraphs."""

import fusec
import torch
from exporting import DEVICE, ExportCase, compiled, exported, randn
from torch import nn
from torch.export import Dim


class ControlTest(ExportCase):
    def test_cond_on_data(self):
        def function(x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

        for run in exported(function, (randn(3),)), compiled(function):
            for x in randn(3).abs(), -randn(3).abs():
                self.assert_like_eager(run, function, x)

    def test_cond_takes_an_inner_axis_of_zero_or_one(self):
        def function(x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (torch.cat([x, x], 1),))

        kernel = exported(function, (randn(2, 5, 4),), [{1: Dim("n")}])
        for n in 0, 1, 3:
            self.assert_like_eager(kernel, function, randn(2, n, 4))

    def test_a_branch_on_a_size_within_cond_is_checked(self):
        def function(x):
            return torch.cond(
                x.sum() > 0, lambda x: x * (2 if x.shape[0] > 1 else 3), torch.cos, (x,)
            )

        kernel = exported(function, (randn(5),), [{0: Dim.AUTO}])
        self.assert_like_eager(kernel, function, randn(2).abs())
        self.assert_refused("torch.cond", kernel, randn(1).abs())

    def test_nested_conds_with_weights_sizes_and_decompositions(self):
        class Gated(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(4, 4, device=DEVICE)

            def forward(self, x):
                def long(x):
                    y = torch.cond(x.sum() > 0, self.linear, lambda x: x / x.shape[0] ** 0.5, (x,))
                    return y, x.sum(0)

                return torch.cond(x.shape[0] > 1, long, lambda x: (x.fliplr(), x.prod(0)), (x,))

        model = Gated().requires_grad_(False)
        kernel = exported(model, (randn(3, 4),), [{0: Dim("n")}])
        for n in 0, 1, 5:
            for x in randn(n, 4).abs(), -randn(n, 4).abs():
                self.assert_like_eager(kernel, model, x)

    def test_while_loop(self):
        def halve(x, limit):
            count = torch.zeros((), dtype=torch.int64, device=DEVICE)
            return torch.while_loop(
                lambda i, x: x.abs().max() > limit, lambda i, x: (i + 1, x / 2), (count, x)
            )

        kernel = exported(halve, (randn(3), randn()), [{0: Dim("n")}, None])
        for run in kernel, compiled(halve):
            for limit in 0.01, 100.0:
                self.assert_like_eager(run, halve, randn(5), torch.tensor(limit, device=DEVICE))

    def test_while_loop_carries_a_number(self):
        def function(x):
            i, y = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2 + i), (0, x))
            return y * i

        x = torch.arange(4, dtype=torch.int32, device=DEVICE)
        self.assert_like_eager(exported(function, (x,)), function, x)

    def test_a_fault_in_a_branch_is_reported(self):
        faulty = {
            "linalg_qr": lambda x: torch.linalg.qr(x)[0].contiguous(),
            "matrix_norm": lambda x: torch.linalg.matrix_norm(x, "nuc") + x,
        }
        for op, branch in faulty.items():

            def function(x, branch=branch):
                return torch.cond(x.sum() > 0, branch, torch.neg, (x,))

            with self.assertRaisesRegex(fusec.UnsupportedError, rf"{op}.*\n +at {__file__}"):
                fusec.export(function, (randn(3, 3),))
