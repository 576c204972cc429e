"""Spelled-out ops become PyTorch's own, and what only looks like them does not."""

import re
from collections.abc import Sequence

import numpy as np
import onnx
from support import OnnxTest, make_model, node

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root2": 2**0.5, "eps": 1e-5, "zero": 0}
NUMBERS |= {"cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "hidden": -np.inf}


def parse(text: str) -> list[onnx.NodeProto]:
    """Reads calls such as `a = Mul(x half)`."""
    return [
        node(op, inputs, name) for name, op, inputs in re.findall(r"(\w+) = (\w+)\((.*?)\)", text)
    ]


class PatternsTest(OnnxTest):
    def ops(self, nodes: Sequence[onnx.NodeProto]) -> list[str]:
        """Those of the imported graph, whose results must match too."""
        inputs = {name: self.floats(2, 4, 4) for name in ("x", "k", "v")}
        inputs["seen"] = np.tril(np.ones((4, 4), bool), -1)
        constants = {name: np.array(n, np.float32) for name, n in NUMBERS.items()}
        constants |= {"last": np.array([-1]), "middle": np.array([1])}
        constants |= {"w": self.floats(4, 20), "b": self.floats(20)}
        model = self.save(make_model(nodes, inputs, ["y"], constants))
        self.assert_matches_runtime(model, inputs)
        return re.findall(r"= (\w+)\(", self.command("fusec", model, "--emit", "text"))

    def test_gelu(self) -> None:
        curve = "a = Div(x root2) e = Erf(a) c = Add(e one)"
        for end in ("d = Mul(x c) y = Mul(d half)", "d = Mul(half x) y = Mul(d c)"):
            self.assertEqual(self.ops(parse(curve + end)), ["gelu"])
        for end in ("d = Mul(k c) y = Mul(d half)", "d = Mul(x c) y = Mul(d three)"):
            self.assertNotIn("gelu", self.ops(parse(curve + end)))

    def test_gelu_with_tanh(self) -> None:
        text = """p = Pow(x three) q = Mul(p cubic) r = Add(x q) s = Mul(r slope) t = Tanh(s)
            u = Add(t one) h = Mul(x half) y = Mul(h u)"""
        self.assertEqual(self.ops(parse(text)), ["gelu"])
        self.assertNotIn("gelu", self.ops(parse(text.replace("three", "two"))))

    def test_layer_norm(self) -> None:
        text = """m = ReduceMean(x last) d = Sub(x m) p = Pow(d two) q = ReduceMean(p last)
            r = Add(q eps) s = Sqrt(r) y = Div(d s)"""
        self.assertEqual(self.ops(parse(text)), ["layer_norm"])
        self.assertNotIn("layer_norm", self.ops(parse(text.replace("p last", "p middle"))))

    def test_log_softmax(self) -> None:
        text = """m = ReduceMax(x last) d = Sub(x m) e = Exp(d) s = ReduceSum(e last) l = Log(s)
            y = Sub(d l)"""
        self.assertIn("log1p", self.ops(parse(text)))
        self.assertNotIn("log1p", self.ops(parse(text.replace("e last", "e middle"))))

    def test_linear(self) -> None:
        self.assertEqual(self.ops(parse("p = MatMul(x w) y = Add(b p)")), ["transpose", "linear"])

    def test_attention_whose_first_query_sees_no_key(self) -> None:
        text = """q = Mul(x half) c = Mul(k half) s = MatMul(q c) m = Where(seen zero hidden)
            t = Add(s m) p = Softmax(t) n = IsNaN(p) g = Where(n zero p) y = MatMul(g v)"""
        self.assertEqual(self.ops(parse(text)), ["transpose", "scaled_dot_product_attention"])

    def test_softmax_over_queries_is_no_attention(self) -> None:
        nodes = [
            node("MatMul", "x k", "s"),
            node("Softmax", "s", "p", axis=1),
            node("MatMul", "p v"),
        ]
        self.assertEqual(self.ops(nodes), ["matmul", "softmax", "matmul"])

    def test_stored_indices_and_masks_become_formulas(self) -> None:
        rows, columns = np.indices((20, 30))
        formulas = [
            rows * 7 - columns + 3,
            np.stack([rows, columns, rows * 0], -1).astype(np.int32),
            np.ones((20, 30), bool),
            columns > rows + 2,
            np.tile(np.where(columns <= rows - 4, 0, -np.inf).astype(np.float32), (2, 1, 1)),
        ]
        for table in formulas:
            changed = table.copy()
            changed.flat[-35] = not changed.flat[-35]
            for constant in (table, changed):
                model = self.save(make_model([node("Identity", "c")], {}, ["y"], {"c": constant}))
                np.testing.assert_array_equal(self.results(model, {})["y"], constant, strict=True)
                text = self.command("fusec", model, "--emit", "text")
                self.assertEqual("weight" in text, constant is changed, text)
