"""Sizes of 0 and 1, numbers that come from sizes, and shapes that must agree with PyTorch's."""

import math

import fusec
import torch
import torch.nn.functional as F
from exporting import DEVICE, ExportCase, compiled, exported, randn
from support import assert_close
from torch import nn
from torch.export import Dim


class ZeroAndOneTest(ExportCase):
    def test_a_branch_on_one_is_refused_with_its_line(self):
        def attend(q, k):
            return F.scaled_dot_product_attention(q, k, k, is_causal=bool(q.shape[2] > 1))

        k = randn(1, 2, 9, 16)
        for dim in Dim("n"), Dim.AUTO, Dim.DYNAMIC:
            kernel = exported(attend, (randn(1, 2, 5, 16), k), [{2: dim}, None])
            self.assert_like_eager(kernel, attend, randn(1, 2, 2, 16), k)
            self.assert_refused("q.shape[2] > 1", kernel, randn(1, 2, 1, 16), k)

    def test_each_form_of_branch_is_refused_only_where_it_differs(self):
        branches = [
            (lambda x: x + 1 if x.shape[0] == 1 else x, [1]),
            (lambda x: x + 1 if x.shape[0] else x, [0]),
            (lambda x: x + 1 if x.numel() > 3 else x, [0, 1]),
            (lambda x: x + 1 if x.shape == (1, 3) else x, [1]),
            (lambda x: x + 1 if x.t().reshape(-1).shape[0] != 3 else x, [1]),
            (lambda x: x + 1 if x.t().is_contiguous() else x, [0, 1]),
            (lambda x: x + 1 if x.shape[0] > 2 else x, [0, 1, 2]),
            (lambda x: x + 1 if x.shape[0] / 2 > 0.75 else x, [0, 1]),
            (lambda x: x.squeeze(0).sum(0), [1]),
            (lambda x: x.squeeze().sum(0), [1]),
            (lambda x: x[:2] / x[:2].shape[0], [0, 1]),
        ]
        for number, (function, refused) in enumerate(branches):
            kernel = exported(function, (randn(5, 3),), [{0: Dim.AUTO}])
            for n in range(4):
                with self.subTest(number=number, n=n):
                    if n in refused:
                        self.assert_refused("(lambda x: x", kernel, randn(n, 3))
                    else:
                        self.assert_like_eager(kernel, function, randn(n, 3))

    def test_limits_are_kept(self):
        for dim in Dim("n", min=2), Dim.AUTO(min=2), Dim("m", min=1) + 1:
            kernel = exported(torch.neg, (randn(5),), [({0: dim},)])
            self.assert_like_eager(kernel, torch.neg, randn(2))
            self.assert_refused("limits", kernel, randn(1))

    def test_a_graph_without_branches_takes_zero_and_one(self):
        w, k = randn(4, 4), randn(2, 3, 2)
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).to(DEVICE)
        functions = [
            model,
            lambda x: x.transpose(0, 1) @ w,
            lambda x: x @ x.mT,
            lambda x: x.transpose(0, 1).contiguous().view(-1, 4).softmax(0),
            lambda x: F.max_pool1d(F.conv1d(x, k), 2).flatten(1),
            lambda x: F.scaled_dot_product_attention(*[x.transpose(0, 1)] * 3, is_causal=True),
            lambda x: torch.cat([x, x[::2]]).cumsum(0)[:, -1],
            lambda x: torch.no_grad()(torch.sin)(x.mT).reshape(x.shape).type_as(w),
        ]
        for number, function in enumerate(functions):
            kernel = exported(function, (randn(5, 3, 4),), [{0: Dim("b")}])
            for n in 0, 1, 2:
                with self.subTest(number=number, n=n):
                    self.assert_like_eager(kernel, function, randn(n, 3, 4))

    def test_an_example_of_one_stays_dynamic(self):
        w = randn(4, 4)

        def function(x):
            return (x.transpose(0, 1) @ w).reshape(-1, 4)

        for dim in Dim("b"), Dim.AUTO:
            kernel = exported(function, (randn(1, 3, 4),), [{0: dim}])
            for n in 0, 1, 6:
                self.assert_like_eager(kernel, function, randn(n, 3, 4))

    def test_an_example_of_one_takes_its_own_branch(self):
        def step(x):
            return x * 2 if x.shape[0] == 1 else x

        kernel = exported(step, (randn(1),), [{0: Dim("n")}])
        self.assert_like_eager(kernel, step, randn(1))
        self.assert_refused("x.shape[0] == 1", kernel, randn(2))

    def test_an_automatic_axis_of_one_is_still_broadcast_and_squeezed(self):
        for function in lambda x, y: x + y, lambda x, y: x.squeeze(0).sum(0) + y:
            kernel = exported(function, (randn(1, 3), randn(4, 3)), [[Dim.AUTO] * 2] * 2)
            self.assert_like_eager(kernel, function, randn(1, 5), randn(6, 5))


class TracedShapesTest(ExportCase):
    def test_a_derived_one_is_squeezed_and_broadcast(self):
        def head(x):
            return F.avg_pool2d(x, 7).squeeze(-1).squeeze(-1).log_softmax(-1).mean()

        def gate(x):
            return x * F.avg_pool2d(x, 7).sigmoid()

        def after_eager(x):
            return F.conv2d(x, x.new_ones(3, 3, 7, 7) / 64, stride=7).squeeze().softmax(-1)

        def pooled(x):
            return F.max_pool2d(x, (1, 5)).squeeze(-1).sum(-1)

        for function in head, gate, after_eager, pooled:
            kernel = exported(function, (randn(2, 3, 8, 8),), [{2: Dim.AUTO, 3: Dim.AUTO}])
            run = compiled(function, dynamic=True)
            for side in 8, 9:
                self.assert_like_eager(kernel, function, randn(2, 3, side, side))
                with self.assertLogs("fusec") if side == 8 else self.subTest() as logs:
                    self.assert_like_eager(run, function, randn(2, 3, side, side))
                self.assertNotIn("traced", str(logs and logs.output))
            with self.assertRaises(fusec.RefusedError):
                kernel(randn(2, 3, 14, 14))
        self.assert_like_eager(compiled(head, dynamic=True), head, randn(2, 3, 14, 14))

    def test_the_stride_of_an_axis_of_one_is_kept(self):
        weight = randn(6, 1, 3, 3)

        def function(x):
            y = F.conv2d((x * 2).to(memory_format=torch.channels_last), weight)
            return y.permute(0, 2, 3, 1).reshape(-1, 6), (x + 1).to(
                memory_format=torch.channels_last
            )

        x = randn(2, 1, 8, 8)
        for dynamic in False, True:
            assert_close(compiled(function, dynamic=dynamic)(x), function(x), check_stride=True)

    def test_a_disagreement_with_the_trace_cannot_pass(self):
        def graph(*traced):
            nodes = [{"op": "as_traced_", "args": ["x", *traced]}]
            inputs = [{"name": "x", "dtype": "f32", "shape": ["n", 3]}]
            return {"inputs": inputs, "nodes": nodes, "outputs": ["x"]}

        for traced in ("f64", ["n", 3]), ("f32", ["n"]), ("f32", ["n", 4]):
            with self.assertRaises(fusec.CompileError):
                fusec.compile(graph(*traced))
        self.assert_refused("traced", fusec.compile(graph("f32", [1, 3])), randn(2, 3))

    def test_every_result_is_held(self):
        nodes = fusec.export(lambda x: x.sin().max(0), (randn(2, 3),)).graph["nodes"]
        held = [node["args"][1:] for node in nodes if node["op"] == "as_traced_"]
        self.assertEqual(held, [["f32", [2, 3]], ["f32", [3]], ["i64", [3]]])


class NumbersTest(ExportCase):
    def test_numbers_from_sizes(self):
        functions = [
            lambda x: x * x.shape[0] ** -0.5 + 1 / x.shape[0],
            lambda x: x / math.sqrt(x.shape[0]) - max(x.shape[0] / 4, 2.0),
            lambda x: torch.arange(x.shape[0], device=DEVICE) * (x.shape[0] / 3),
            lambda x: x * math.ceil(x.shape[0] * 0.7) + (x.shape[0] >> 1),
            lambda x: x.new_ones(math.ceil(x.shape[0] / 4), math.floor(x.shape[0] * 0.3)),
            lambda x: x[: torch.sym_int(x.shape[0] * 0.5)],
            lambda x: F.interpolate(x[None, None], scale_factor=1.5, recompute_scale_factor=True),
            lambda x: x * (x.shape[0] > 5) + torch.full_like(x, 1 / x.shape[0]),
        ]
        for number, function in enumerate(functions):
            with self.subTest(number=number):
                kernel = exported(function, (randn(9),), [{0: Dim.DYNAMIC}])
                for run in kernel, compiled(function, dynamic=True):
                    for n in 8, 10, 30:
                        self.assert_like_eager(run, function, randn(n))

    def test_numbers_from_data(self):
        def function(x, count):
            return x * (x.sum().item() / 2) + (count.item() + 1)

        inputs = randn(4), torch.tensor(3, device=DEVICE)
        self.assert_like_eager(exported(function, inputs), function, *inputs)

    def test_a_size_or_a_branch_from_data_names_its_line(self):
        functions = [
            lambda count: torch.ones(count.item()) + 1,
            lambda count: torch.arange(count.item() * 2),
            lambda count: count.nonzero() * 2,
            lambda count: count[count > 0].sum(),
            lambda count: count + 1 if count > 0 else count,
        ]
        for function in functions:
            with self.assertRaisesRegex(fusec.UnsupportedError, "py:.*lambda count: "):
                fusec.export(function, (torch.tensor([3], device=DEVICE),))

    def test_a_sliced_example(self):
        def function(x):
            return x.flatten() + 1

        for example in randn(6, 10)[:, :4], randn(7, 10)[1:, 2:5], randn(1, 10)[:, :4]:
            for dims in [Dim.AUTO] * 2, [Dim("m"), Dim("n")], [None, Dim("n")], None:
                kernel = exported(function, (example,), [dims])
                others = [randn(len(example), 12)] if dims else []
                for x in example, example.contiguous(), *others:
                    assert_close(kernel(x), function(x))

    def test_shifts(self):
        def function(x, n):
            y = (x >> 4) << 1 | (x << n) & 1 << n ^ 64 >> n
            x >>= 1
            x[1:] <<= n[1:]
            y &= x >> n
            y |= 2
            y ^= n
            return y

        for dtype in torch.uint8, torch.int32:
            x, n = torch.tensor([[0x21, 0xF3, 7], [1, 2, 0]], dtype=dtype, device=DEVICE)
            for run in exported(function, (x, n)), compiled(function):
                self.assert_like_eager(run, function, x, n)

    def test_the_default_dtype(self):
        self.addCleanup(torch.set_default_dtype, torch.float32)

        def function(i):
            made = torch.ones(3, device=DEVICE), torch.full([3], 0.1, device=DEVICE)
            return i * 1.0, i > 2.0**24, (i - 2**24) / 3, torch.where(i > 0, 0.1, 0.2), *made

        i = torch.arange(2**24, 2**24 + 3, device=DEVICE)
        for dtype in torch.float32, torch.float64, torch.bfloat16:
            torch.set_default_dtype(dtype)
            kernel, expected = exported(function, (i,)), function(i)
            with self.assertLogs("fusec") as logs:
                assert_close(compiled(function)(i), expected)
            self.assertNotIn("eager", str(logs.output))
            torch.set_default_dtype(torch.float16)
            assert_close(kernel(i), expected)
