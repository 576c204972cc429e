"""Examples and weights that share memory."""

import contextlib
import copy
import itertools

import fusec
import torch
from exporting import DEVICE, ExportCase, exported, load_weights, randn
from support import assert_close
from torch import nn
from torch.export import Dim


def opened(x):
    """A change of the gradient mode makes the export run PyTorch's decompositions."""
    with torch.no_grad():
        return x + 0


class Cache(nn.Module):
    def __init__(self, views, last):
        super().__init__()
        self.last = last
        for name, view in zip("ab", views(randn(5, 4)[1:]), strict=True):
            self.register_buffer(name, view, persistent=name == "a")

    def forward(self, x):
        before = self.a.sum()
        self.b.add_(x.to(self.b.dtype))
        self.a.mul_(2)
        return self.last(before), self.a * 1, self.b * 1


class AliasesTest(ExportCase):
    def test_examples_that_alias_are_apart_in_the_graph(self):
        x = randn(4, 4)
        for last in torch.clone, opened:

            def function(a, b, last=last):
                a.add_(1)
                return last(a - b)

            for examples in (x, x), (x, x.t()), (x[:2], x[1:3]):
                kernel = exported(function, examples, [{0: Dim.AUTO}] * 2)
                self.assert_like_eager(kernel, function, randn(3, 4), randn(3, 4))

    def test_a_write_to_a_copy_that_is_a_view_at_size_one(self):
        blocks = contextlib.nullcontext, torch.no_grad
        for last, block in itertools.product((torch.clone, opened), blocks):

            def harmless(x, last=last):
                return last((x + 1).t().contiguous().relu_())

            def telling(x, last=last, block=block):
                with block():
                    x.t().reshape(-1).add_(1)
                return last(x)

            kernels = {f: exported(f, (randn(5, 3),), [{0: Dim("n")}]) for f in (harmless, telling)}
            for function, kernel in kernels.items():
                self.assert_like_eager(kernel, function, randn(2, 3))
            self.assert_like_eager(kernels[harmless], harmless, randn(1, 3))
            self.assert_refused("reshape(-1).add_(1)", kernels[telling], randn(1, 3))

    def test_a_write_to_a_view_that_is_a_copy_at_size_one(self):
        def function(x):
            x.to(memory_format=torch.channels_last).add_(1)
            return x * 2

        def image(height):
            return randn(2, height, 1, 1).permute(0, 3, 1, 2)

        kernel = exported(function, (image(5),), [{2: Dim("height")}])
        self.assert_like_eager(kernel, function, image(2))
        self.assert_refused("channels_last).add_(1)", kernel, image(1))

    def test_a_copy_into_a_buffer_broadcasts_and_casts(self):
        class Filled(nn.Module):
            def __init__(self):
                super().__init__()
                self.state = nn.Buffer(torch.zeros(4, 4, dtype=torch.int32))

            def forward(self, x):
                self.state.copy_(x * 9)
                return opened(self.state.sum(dtype=torch.float32))

        model, x = Filled().to(DEVICE), randn(4)
        total = fusec.compile(fusec.export(model, (x,)))(x, state=model.state.clone())
        assert_close(total, model(x))

    def test_an_example_that_is_a_weight(self):
        model = nn.Linear(4, 4).to(DEVICE)
        for example in model.weight, model.weight.detach()[:], model.weight.t():
            self.assert_like_eager(exported(model, (example,)), model, randn(4, 4))

    def test_buffers_that_share_storage(self):
        layouts = [
            lambda x: (x, x),
            lambda x: (x, x.view(4, 4)),
            lambda x: (x, x[1]),
            lambda x: (x[:, 1], x),
            lambda x: (x, x.t()),
            lambda x: (x[:3], x[2:]),
            lambda x: (x[:, :3], x[:, 2:]),
            lambda x: (x[:, :2], x[:, 2:]),
            lambda x: (x, x[1].view(torch.int32)),
        ]
        path, x = self.folder / "cache.json", randn() + 5
        for number, views in enumerate(layouts):
            for last in torch.clone, opened:
                with self.subTest(number=number, last=last):
                    model = Cache(views, last)
                    eager = copy.deepcopy(model)
                    live = fusec.compile(fusec.export(model, (x,), path))
                    saved = fusec.compile(path, weights=load_weights(path))
                    for _ in range(2):
                        expected = eager(x)
                        assert_close(saved(x), expected)
                        assert_close(live(x), expected)
                    assert_close((model.a, model.b), (eager.a, eager.b))

    def test_a_plain_attribute_that_shows_a_buffer(self):
        class Layers(nn.Module):
            def __init__(self):
                super().__init__()
                self.both = nn.Buffer(randn(2, 4))
                self.keys = [self.both[0]]

            def forward(self, x):
                self.keys[0].add_(x)
                return self.both.sum(0)

        model, x = Layers(), randn(4)
        expected = copy.deepcopy(model)(x)
        assert_close(exported(model, (x,))(x), expected)

    def test_tied_weights_are_held_and_saved_once(self):
        ties = [lambda w: w, lambda w: nn.Parameter(w.data), lambda w: nn.Parameter(w.data.t())]
        path, tokens = self.folder / "tied.json", torch.tensor([1, 3], device=DEVICE)
        for tie in ties:
            for last in torch.clone, opened:
                model = nn.Sequential(nn.Embedding(6, 6), nn.Linear(6, 6, bias=False)).to(DEVICE)
                model[1].weight = tie(model[0].weight)
                model.register_forward_hook(lambda _module, _inputs, y, last=last: last(y))
                self.assertEqual(list(fusec.export(model, (tokens,), path).weights), ["0.weight"])
                self.assertEqual(list(weights := load_weights(path)), ["0.weight"])
                assert_close(fusec.compile(path, weights=weights)(tokens), model(tokens))

    def test_weights_side_by_side_in_one_storage_stay_apart(self):
        model, flat = nn.Linear(4, 4), randn(20)
        model.weight, model.bias = nn.Parameter(flat[:16].view(4, 4)), nn.Parameter(flat[16:])
        result = fusec.export(model, (randn(2, 4),))
        self.assertEqual(list(result.weights), ["weight", "bias"])
        self.assert_like_eager(fusec.compile(result), model, randn(2, 4))
