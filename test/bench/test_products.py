"""The f64 forms of narrow products, against PyTorch's own ops and against sums by element."""

import itertools
import unittest
from typing import Any

import torch

from tools.bench import products
from tools.bench.check import Judge
from tools.bench.reference import Program
from tools.bench.tensors import Inputs


def tensor(name: str, dtype: str, *shape: int, **meta: Any) -> dict[str, Any]:
    strides = torch.empty(shape).stride()
    return {"name": name, "dtype": dtype, "shape": shape, "strides": strides, "meta": meta}


def transposed(name: str) -> dict[str, Any]:
    return {"op": "transpose", "out": f"{name}t", "args": [name, -1, -2]}


def product(op: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {"op": op, "out": "y", "args": list(args), "kwargs": kwargs}


class AttentionGradientsTest(unittest.TestCase):
    def test_they_are_autograds(self) -> None:
        query, grad = torch.randn(2, 1, 4, 5, 8, dtype=torch.float64)
        key, value = torch.randn(2, 1, 2, 7, 8, dtype=torch.float64)
        leaves = [x.requires_grad_() for x in (query.clone(), key.clone(), value.clone())]
        out, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*leaves, 0.0, True)
        function = products.WIDE_PRODUCTS["_scaled_dot_product_cudnn_attention_backward"]
        results = function(grad, query, key, value, out, total, *[None] * 5, 5, 7, 0.0, True)
        torch.testing.assert_close(results, torch.autograd.grad(out, leaves, grad))


class JudgedProductsTest(unittest.TestCase):
    def check(self, tensors: list[Any], *nodes: Any) -> None:
        """The f64 run rounds to about eager's result, and the judge rejects a spoiled one."""
        graph = {"inputs": tensors, "nodes": nodes, "outputs": ["y"]}
        manifest = {"inputs": tensors, "outputs": [{"name": "y"}], "uses_random": False}
        inputs, program = Inputs(graph, manifest, {}, "cpu"), Program(graph, {}, "cpu")
        eager = program.run(inputs.copies(), {})
        wide = program.run(inputs.copies(wide=True), {}, eager)
        y = eager["y"]
        self.assertEqual(wide["y"].dtype, torch.float64 if y.is_floating_point() else y.dtype)
        torch.testing.assert_close(wide["y"].to(y.dtype), y)
        judge = Judge(program, inputs)
        self.assertEqual(judge.verdict(manifest, {"y": y}).faults, [])
        self.assertTrue(judge.verdict(manifest, {"y": y.roll(1, -1)}).faults)

    def test_scaled_mm(self) -> None:
        operands = [tensor("x", "f8e4m3", 16, 32), tensor("w", "f8e4m3", 48, 32)]
        for left, right in [((), ()), ((16, 1), (1, 48))]:
            scales = [tensor("a", "f32", *left), tensor("b", "f32", *right)]
            self.check(
                [*operands, *scales, tensor("bias", "bf16", 48)],
                transposed("w"),
                product("_scaled_mm", "x", "wt", "a", "b", bias="bias", out_dtype="bf16"),
            )

    def test_int_mm(self) -> None:
        x, w = tensor("x", "i8", 24, 32, range=[-128, 128]), tensor("w", "i8", 32, 16)
        self.check([x, w], product("_int_mm", "x", "w"))

    def test_weight_int8pack_mm(self) -> None:
        self.check(
            [tensor("x", "bf16", 4, 32), tensor("w", "i8", 16, 32), tensor("s", "bf16", 16)],
            product("_weight_int8pack_mm", "x", "w", "s"),
        )

    def test_grouped_mm(self) -> None:
        offsets = tensor("offs", "i32", 3, offsets={"end": 64, "multiple_of": 8})
        for x, w in [((64, 16), (3, 24, 16)), ((3, 8, 16), (64, 16)), ((8, 64), (24, 64))]:
            self.check(
                [tensor("x", "bf16", *x), tensor("w", "bf16", *w), offsets],
                transposed("w"),
                product("_grouped_mm", "x", "wt", "offs"),
            )
        self.check(
            [tensor("x", "bf16", 3, 8, 16), tensor("w", "bf16", 3, 16, 24)],
            product("_grouped_mm", "x", "w"),
        )


class BlockScalesTest(unittest.TestCase):
    """PyTorch has these only on a GPU. Small integers keep every sum exact."""

    M, N, K = 130, 200, 300

    def setUp(self) -> None:
        torch.manual_seed(0)
        self.x, self.w = self.draw(self.M, self.K), self.draw(self.K, self.N)

    @staticmethod
    def draw(*shape: int) -> torch.Tensor:
        return torch.randint(1, 9, shape).double()

    def test_blocks(self) -> None:
        for row_block, column_block in [(1, 128), (1, 1), (128, 1)]:
            a, b = self.draw(-(-self.M // row_block), 3), self.draw(3, -(-self.N // column_block))
            y = products.scaled_mm(self.x, self.w, a, b)
            for i, j in itertools.product([0, 127, 129], [0, 128, 199]):
                scales = a[i // row_block] * b[:, j // column_block]
                terms = self.x[i] * self.w[:, j] * scales[torch.arange(self.K) // 128]
                self.assertEqual(y[i, j], terms.sum())

    def test_v2_takes_the_same_scales_in_its_own_shapes(self) -> None:
        a, b, padded = self.draw(self.M, 3), self.draw(self.N, 3), self.draw(4, 2)
        rows, columns, one = self.draw(self.M, 1), self.draw(1, self.N), self.draw()
        for left, left_recipe, right, right_recipe, as_v1 in [
            (one, 0, one, 0, (one, one)),
            (rows, 1, columns, 1, (rows, columns)),
            (a, 4, b, 4, (a, b.T)),
            (a, 4, padded, 5, (a, padded[:3])),
            (padded, 5, b, 4, (padded[:3].T, b.T)),
        ]:
            y = products.scaled_mm_v2(
                self.x, self.w, [left], [left_recipe], [], [right], [right_recipe], [], None, None
            )
            self.assertTrue(torch.equal(y, products.scaled_mm(self.x, self.w, *as_v1)))

    def test_other_blocks_are_refused(self) -> None:
        self.assertRaises(ValueError, products.scaled, self.x, self.draw(self.M, 10))
