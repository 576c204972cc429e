"""Scatters that accumulate, in narrow floats, and `isin`."""

import fusec
import torch
import torch.nn.functional as F
from fusec.manifest import evaluate
from support import DEVICE, TestCase, assert_close
from torch.export import Dim

aten = torch.ops.aten


def spread(index, values):
    return index[:, None].expand_as(values)


# Each takes a table, a row's number for each update, and the updates.
SUMS = {
    "index_add": lambda t, i, v: t.index_add_(0, i, v),
    "index_add with alpha": lambda t, i, v: t.index_add_(0, i, v, alpha=0.5),
    "index_add in a view": lambda t, i, v: t.t()[1:].index_add_(1, i, v.t()[1:]),
    "scatter_add": lambda t, i, v: t.scatter_add_(0, spread(i, v), v),
    "scatter_reduce": lambda t, i, v: t.scatter_reduce_(0, spread(i, v), v, "sum"),
    "mean": lambda t, i, v: t.scatter_reduce_(0, spread(i, v), v, "mean", include_self=False),
    "index_reduce": lambda t, i, v: t.index_reduce_(0, i, v, "mean"),
    "product": lambda t, i, v: t.index_reduce_(0, i, (v / 128).clamp(max=2**-7) + 1, "prod"),
    "index_put": lambda t, i, v: t.index_put_((i - t.shape[0],), v, True),
    "index_put of two": lambda t, i, v: t.index_put_((i[:, None], i[None, :2] % 4), v[:, :2], True),
    "put": lambda t, i, v: t.put_(i, v[:, 0], True),
}


def operands(rows, count, dtype):
    """Small integers, so that f32 sums them exactly in any order."""
    table = torch.randint(-8, 8, (rows, 4), device=DEVICE).to(dtype)
    index = torch.tensor([rows - 1, 0, 0], device=DEVICE)[torch.randint(3, (count,))]
    return table, index, torch.randint(1, 4, (count, 4), device=DEVICE).to(dtype)


def workspace(kernel, **sizes):
    return evaluate(kernel.manifest["targets"][0]["workspace_bytes"], sizes)


class ScatterTest(TestCase):
    def check(self, kernel, function, table, index, values):
        expected = table.float()
        function(expected, index, values.float())
        kernel(table, index, values)
        assert_close(table, expected.to(table.dtype))

    def export(self, function, *inputs, flags=(), **options):
        exported = fusec.export(lambda *xs: function(*xs).dim(), inputs, **options)
        return fusec.compile(exported, flags)

    def test_narrow_sums_round_once(self) -> None:
        for name, function in SUMS.items():
            for rows, dtype in (3, torch.float16), (40_000, torch.bfloat16):
                with self.subTest(name, rows=rows):
                    inputs = operands(rows, 2000 if rows == 3 else 600, dtype)
                    self.check(self.export(function, *inputs), function, *inputs)

    def test_the_tables_own_value_is_part_of_the_sum(self) -> None:
        for rows, flags in (2, []), (40_000, []), (2, ["--deterministic"]):
            table, index, values = operands(rows, 3, torch.float16)
            inputs = table.fill_(-60_000), index.zero_(), values.fill_(40_000)
            kernel = self.export(SUMS["index_add"], *inputs, flags=flags)
            self.check(kernel, SUMS["index_add"], *inputs)

    def test_a_small_update_never_copies_the_table(self) -> None:
        rows, count = Dim("rows"), Dim("count")
        dims = [({0: rows}, {0: count}, {0: count})]
        for name in "index_add", "mean", "index_put":
            for example in (5, 9), (100_000, 9):
                with self.subTest(name, example=example):
                    inputs = operands(*example, torch.bfloat16)
                    kernel = self.export(SUMS[name], *inputs, dynamic_shapes=dims)
                    self.assertLess(workspace(kernel, rows=10**8, count=9), 2**16)
                    for sizes in (3, 700), (30_000, 300), (30_000, 0):
                        self.check(kernel, SUMS[name], *operands(*sizes, torch.bfloat16))

    def test_gradients_of_gathers(self) -> None:
        index = torch.zeros(2000, dtype=torch.long, device=DEVICE)
        gathers = (
            lambda x: F.embedding(index, x),
            lambda x: x[index],
            lambda x: x.index_select(0, index),
            lambda x: x.gather(0, index[:, None].expand(-1, 2)),
            lambda x: F.interpolate(x.t()[None], 4000)[0, :, :2000],
        )
        x = torch.ones(2, 2, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
        for gather in gathers:
            y = torch.compile(gather, backend="fusec")(x)
            (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
            self.assertEqual(gradient.tolist(), [[2000, 2000], [0, 0]])


class IsInTest(TestCase):
    def test_every_overload(self) -> None:
        def function(x, few, many):
            return (
                torch.isin(x, few),
                torch.isin(x.t(), many, invert=True),
                torch.isin(x, few[:0]),
                torch.isin(x, 3),
                torch.isin(3, few),
                torch.isin(x[1:].long(), many),
            )

        special = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 3])
        x = torch.cat([special, torch.randint(-50, 2000, (55,))]).view(6, 10).to(DEVICE)
        kernel = None
        for extra in special, special[:1].repeat(5), special[4:].repeat(5):
            many = torch.cat([torch.randint(1000, (600,)), extra, special[:1].repeat(700)])
            inputs = x, extra.view(5, 1).to(DEVICE), many.to(DEVICE)
            kernel = kernel or fusec.compile(fusec.export(function, inputs))
            # Eager's own sort is misled by NaN.
            expected = list(function(*inputs))
            expected[1] = (x.t()[..., None] != inputs[2]).all(-1)
            assert_close(kernel(*inputs), expected)
