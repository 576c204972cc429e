"""ONNX Runtime's own ops, and what the node cases leave out, against ONNX Runtime."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from support import OnnxTest, Tensors, make_model, node


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


class RuntimeOpsTest(OnnxTest):
    def check(
        self,
        op: str,
        inputs: Tensors,
        order: str = "",
        outputs: str = "y",
        constants: Tensors | None = None,
        shapes: Mapping[str, Sequence[Any]] | None = None,
        opset: int = 21,
        **attributes: Any,
    ) -> None:
        """The node takes the inputs and then the constants, unless `order` lists them."""
        order = order or " ".join([*inputs, *(constants or {})])
        results = [name for name in outputs.split() if name != "_"]
        nodes = [node(op, order, outputs, **attributes)]
        model = make_model(nodes, inputs, results, constants, shapes, opset)
        with self.subTest(op=op, order=order, **attributes):
            self.assert_matches_runtime(self.save(model), inputs)

    def test_gelus(self) -> None:
        x, bias = self.floats(2, 3, 20), {"bias": self.floats(20)}
        for op in ("Gelu", "FastGelu", "QuickGelu"):
            self.check(f"com.microsoft.{op}", {"x": x})
        for op in ("BiasGelu", "FastGelu"):
            self.check(f"com.microsoft.{op}", {"x": x}, constants=bias)

    def test_recurrent_layers_of_a_symbolic_length(self) -> None:
        kinds: list[tuple[str, int, str, dict[str, Any]]] = [
            ("LSTM", 4, "y h c", {}),
            ("GRU", 3, "y h", {"linear_before_reset": 1}),
            ("RNN", 1, "y h", {"activations": ["Relu"] * 2}),
        ]
        for op, gates, outputs, own in kinds:
            shapes = {"w": (2, gates * 8, 5), "r": (2, gates * 8, 8), "b": (2, gates * 16)}
            weights = {name: self.floats(*shape) / 3 for name, shape in shapes.items()}
            inputs = {"x": self.floats(6, 3, 5), "h0": self.floats(2, 3, 8)}
            symbolic = {"x": ["steps", 3, 5]}
            attributes = {"direction": "bidirectional", "hidden_size": 8, **own}
            self.check(op, inputs, "x w r b _ h0", outputs, weights, symbolic, **attributes)

    def test_norms(self) -> None:
        inputs = {"x": self.floats(2, 3, 32), "skip": self.floats(2, 3, 32)}
        vectors = {name: self.floats(32) for name in ("gamma", "beta", "bias")}
        self.check("com.microsoft.SkipLayerNormalization", inputs, "", "y _ _ sum", vectors)
        op = "com.microsoft.SkipSimplifiedLayerNormalization"
        self.check(op, inputs, "x skip gamma bias", "y _ _ sum", vectors, epsilon=0.1)
        self.check("SimplifiedLayerNormalization", inputs, "x gamma", "y", vectors)

    def test_embedding_with_norm(self) -> None:
        ids, mask = (
            integers(3, 1, 4, 1, 5, 9).reshape(2, 3),
            integers(1, 1, 1, 1, 0, 0).reshape(2, 3),
        )
        tables = {name: self.floats(10, 32) for name in ("words", "places", "kinds")}
        self.check(
            "com.microsoft.EmbedLayerNormalization",
            {"ids": ids, "segments": ids % 2, "mask": mask},
            "ids segments words places kinds gamma beta mask",
            "y lengths sum",
            tables | {"gamma": self.floats(32), "beta": self.floats(32)},
        )

    def test_attention(self) -> None:
        op, x = "com.microsoft.Attention", self.floats(2, 3, 16)
        weights = {"w": self.floats(16, 48) / 4, "b": self.floats(48)}
        for mask in (integers(3, 2), integers(1, 1, 1, 0, 1, 1).reshape(2, 3)):
            self.check(op, {"x": x, "mask": mask}, "x w b mask", "y", weights, num_heads=2)
        inputs = {"x": x, "past": self.floats(2, 2, 2, 4, 8)}
        self.check(op, inputs, "x w b _ past", "y present", weights, num_heads=2, unidirectional=1)
        inputs = {"x": x, "bias": self.floats(1, 2, 3, 3)}
        widths: dict[str, Any] = {"qkv_hidden_sizes": [12, 12, 24]}
        self.check(op, inputs, "x w b _ _ bias", "y", weights, num_heads=2, scale=0.5, **widths)

    def test_multi_head_attention(self) -> None:
        op, bias = "com.microsoft.MultiHeadAttention", {"b": self.floats(48)}
        inputs = {name: self.floats(2, 3, 16) for name in "qkv"}
        masks = {"mask": integers(1, 1, 0, 0, 0, 0).reshape(2, 3), "add": self.floats(2, 2, 3, 3)}
        self.check(
            op, inputs | masks, "q k v b mask add", "y", bias, num_heads=2, mask_filter_value=-4.0
        )
        past = {name: self.floats(2, 2, 5, 8) for name in ("pk", "pv")}
        order = "q k v _ _ _ pk pv"
        self.check(op, inputs | past, order, "y keys values", num_heads=2, unidirectional=1)
        self.check(op, {"q": inputs["q"]} | past, "q pk pv b", "y", bias, num_heads=2)

    def test_group_query_attention(self) -> None:
        angles = self.floats(16, 8)
        tables = {"cos": np.cos(angles), "sin": np.sin(angles)}
        plain = {"num_heads": 4, "kv_num_heads": 2}
        rotary = plain | {"do_rotary": 1, "local_window_size": 2, "softcap": 3.0}
        # A prompt, a step of decoding for sequences of two lengths, and a later prompt.
        for count, lengths in ((4, [4, 4]), (1, [6, 3]), (3, [8])):
            batch, total = len(lengths), max(lengths)
            is_used = np.arange(total - count)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - count
            cache = {
                "pk": self.floats(batch, 2, total - count, 16) * is_used,
                "pv": self.floats(batch, 2, total - count, 16) * is_used,
                "last": integers(*lengths) - 1,
            }
            parts = {"q": self.floats(batch, count, 64)}
            parts |= {name: self.floats(batch, count, 32) for name in "kv"}
            packed = {"q": np.concatenate(list(parts.values()), 2)}
            constants = tables | {"total": np.array(total, np.int32)}
            for inputs, order, attributes in (
                (parts, "q k v pk pv last total", plain),
                (packed, "q _ _ pk pv last total cos sin", rotary),
            ):
                op, outputs = "com.microsoft.GroupQueryAttention", "y keys values"
                self.check(op, inputs | cache, order, outputs, constants, None, 21, **attributes)

    def test_rotary_embedding(self) -> None:
        op = "com.microsoft.RotaryEmbedding"
        tables = {"cos": self.floats(9, 4), "sin": self.floats(9, 4)}
        positions = np.array([[0, 4, 2], [8, 1, 1]])
        self.check(op, {"x": self.floats(2, 3, 16), "at": positions}, constants=tables)
        inputs = {"x": self.floats(2, 2, 3, 12), "at": np.array([2])}
        self.check(op, inputs, constants=tables, interleaved=1, rotary_embedding_dim=8, num_heads=2)

    def test_packed_products(self) -> None:
        op, n, k = "com.microsoft.MatMulNBits", 6, 40
        for bits in (2, 4, 8):
            constants = {
                "w": self.random.integers(0, 256, (n, 3, 2 * bits), np.uint8),
                "scales": self.floats(n, 3),
                "zeros": self.random.integers(0, 256, (n, -(-3 * bits // 8)), np.uint8),
                "bias": self.floats(n),
            }
            for order in ("x w scales", "x w scales zeros _ bias"):
                inputs = {"x": self.floats(2, 3, k)}
                self.check(op, inputs, order, "y", constants, bits=bits, block_size=16, N=n, K=k)

    def test_integer_products(self) -> None:
        inputs = {"a": self.random.integers(0, 128, (2, 9, 40), np.uint8)}
        for dtype in (np.uint8, np.int8):
            constants = {
                "b": self.random.integers(0, 256, (40, 12), np.uint8).view(dtype),
                "a_zero": np.array(77, np.uint8),
                "b_zero": self.random.integers(0, 256, 12, np.uint8).view(dtype),
            }
            self.check("MatMulInteger", inputs, constants=constants)

    def test_weights_of_four_bits(self) -> None:
        for dtype, low in ((TensorProto.INT4, -8), (TensorProto.UINT4, 0)):
            inputs = {"scale": self.floats(3, 7)}
            nodes = [node("DequantizeLinear", "w scale zero", axis=0, block_size=4)]
            model = make_model(nodes, inputs, ["y"])
            for name, shape in (("w", (9, 7)), ("zero", (3, 7))):
                values = self.random.integers(low, low + 16, shape).ravel().tolist()
                model.graph.initializer.append(helper.make_tensor(name, dtype, shape, values))
            self.assert_matches_runtime(self.save(model), inputs)

    def test_windows_over_named_sizes(self) -> None:
        image, shapes = {"x": self.floats(2, 3, 9, 8)}, {"x": ["n", 3, "h", "w"]}
        weight = {"weight": self.floats(3, 3, 3, 2)}
        for padding in ({"auto_pad": "SAME_LOWER"}, {"pads": [0, 1, 2, 0]}):
            settings: dict[str, Any] = {"shapes": shapes, "strides": [2, 3], **padding}
            self.check("Conv", image, constants=weight, **settings)
            self.check("MaxPool", image, outputs="y at", kernel_shape=[3, 2], **settings)
            self.check("AveragePool", image, kernel_shape=[3, 2], **settings)

    def test_resize_of_named_sizes(self) -> None:
        image, shapes = {"x": self.floats(1, 2, 5, 6)}, {"x": [1, 2, "h", "w"]}
        scales = {"scales": np.array([1, 1, 2, 0.75], np.float32)}
        for mode in ("nearest", "linear", "cubic"):
            self.check("Resize", image, "x _ scales", "y", scales, shapes, mode=mode)
            sizes = {"sizes": np.array([1, 2, 7, 4])}
            self.check("Resize", image, "x _ _ sizes", "y", sizes, shapes, mode=mode)

    def test_integers_beside_floats_stay_exact(self) -> None:
        x, two = {"x": np.array([4097, 5, 100001])}, {"two": np.array(2, np.float32)}
        self.check("Pow", x, constants=two)
        self.check("Pow", x | two)
        self.check("Shrink", {"x": np.array([-128, 0, 1], np.int8)})
        # ONNX Runtime has no Gemm of integers.
        factors = {"a": integers(4097)[None], "b": integers(4097)[None], "c": integers(1)}
        model = self.save(make_model([node("Gemm", "a b c", alpha=2.0)], factors, ["y"]))
        self.assertEqual(self.results(model, factors)["y"].item(), 2 * 4097**2 + 1)

    def test_old_opsets(self) -> None:
        x = {"x": self.floats(2, 3, 4)}
        self.check("Softmax", x, opset=11)
        self.check("Clip", x, opset=10, min=-0.5)
        self.check("Slice", x, opset=9, starts=[1], ends=[-1], axes=[2])
        self.check("Pad", x, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5)
        self.check("ReduceSum", x, opset=11, axes=[1], keepdims=0)
        self.check("Split", x, outputs="y z", opset=11, axis=2, split=[1, 3])
        scales = {"scales": np.array([1, 0.7, 1.6], np.float32)}
        self.check("Resize", x, constants=scales, opset=10)

    def test_slices_of_a_named_size(self) -> None:
        ends = (-(2**63), -9, -2, 0, 3, 9)
        cases = list(itertools.product((-9, -2, 0, 3, 2**63 - 1), ends, (1, -2)))
        constants = {str(n): np.array([n]) for case in cases for n in case}
        nodes = [node("Slice", f"x {a} {b} 0 {step}", f"y{a}_{b}_{step}") for a, b, step in cases]
        nodes.append(node("Concat", " ".join(n.output[0] for n in nodes), axis=0))
        model = self.save(make_model(nodes, {"x": self.floats(5)}, ["y"], constants, {"x": ["n"]}))
        self.assert_matches_runtime(model, {"x": self.floats(5)})

    def test_one_element_of_a_named_size_broadcasts(self) -> None:
        nodes = [
            node("Shape", "x", "n"),
            node("Sub", "n one", "m"),
            node("Slice", "x zero one", "first"),
            node("Slice", "x minus far", "last"),
            node("Slice", "x m n", "again"),
            node("Slice", "x one far", "rest"),
            node("Concat", "rest first", "rolled", axis=0),
            node("Sum", "x first last again rolled"),
        ]
        numbers = {"zero": 0, "one": 1, "minus": -1, "far": 2**63 - 1}
        constants = {name: np.array([n]) for name, n in numbers.items()}
        model = self.save(make_model(nodes, {"x": self.floats(1)}, ["y"], constants, {"x": ["n"]}))
        for size in (1, 6):
            self.assert_matches_runtime(model, {"x": self.floats(size)})

    def test_squeeze_refuses_a_size_that_would_change_its_rank(self) -> None:
        inputs = {"x": self.floats(3, 1, 2)}
        model = self.save(make_model([node("Squeeze", "x")], inputs, ["y"], {}, {"x": ["n", 1, 2]}))
        self.assert_matches_runtime(model, inputs)
        message = self.command("fusec-run", model, "--size", "n=1", status=1)
        self.assertIn("Squeeze changes its rank if n is 1", message)


class ControlTest(OnnxTest):
    def branch(self, nodes: Sequence[onnx.NodeProto]) -> onnx.GraphProto:
        result = onnx.ValueInfoProto(name=nodes[-1].output[0])
        return helper.make_graph(nodes, "branch", [], [result])

    def test_branch_that_is_not_taken_raises_no_index_error(self) -> None:
        inner = node(
            "If",
            "other",
            "c",
            then_branch=self.branch([node("Neg", "x", "d")]),
            else_branch=self.branch([node("Gather", "table at", "e")]),
        )
        outer = node(
            "If",
            "flag",
            then_branch=self.branch([node("Gather", "table at", "a"), node("Mul", "a x", "b")]),
            else_branch=self.branch([inner]),
        )
        for flag, other, at in ((True, True, 2), (False, False, 1), (False, True, 99)):
            inputs = {"x": self.floats(20), "at": np.array(at)}
            inputs |= {"flag": np.array(flag), "other": np.array([other])}
            model = make_model([outer], inputs, ["y"], {"table": self.floats(3, 20)})
            self.assert_matches_runtime(self.save(model), inputs)

    def test_functions_with_attributes(self) -> None:
        leaky = node("LeakyRelu", "a", "b")
        leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
        inner = helper.make_function("own", "Leaky", ["a"], ["b"], [leaky], opsets)
        inner.attribute_proto.append(helper.make_attribute("alpha", 0.5))
        body = [node("own.Leaky", "a", "t", alpha=0.25), node("own.Leaky", "t", "b")]
        outer = helper.make_function("own", "Twice", ["a"], ["b"], body, opsets)
        inputs = {"x": self.floats(7)}
        model = make_model([node("own.Twice", "x")], inputs, ["y"], functions=[inner, outer])
        y = self.results(self.save(model), inputs)["y"]
        np.testing.assert_array_equal(y, np.where(inputs["x"] < 0, inputs["x"] / 8, inputs["x"]))

    def test_sequences(self) -> None:
        nodes = [
            node("SplitToSequence", "x", "parts", axis=1, keepdims=0),
            node("SequenceAt", "parts last", "piece"),
            node("SequenceErase", "parts zero", "fewer"),
            node("SequenceInsert", "fewer piece zero", "more"),
            node("ConcatFromSequence", "more", axis=0, new_axis=1),
        ]
        inputs, constants = {"x": self.floats(2, 3)}, {"last": np.array(-1), "zero": np.array(0)}
        self.assert_matches_runtime(self.save(make_model(nodes, inputs, ["y"], constants)), inputs)

    def test_sizes_through_floats(self) -> None:
        nodes = [
            node("Shape", "x", "size"),
            node("Cast", "size", "real", to=TensorProto.FLOAT),
            node("Div", "real seven", "share"),
            node("Ceil", "share", "rounded"),
            node("Cast", "rounded", "count", to=TensorProto.INT64),
            node("Tile", "x count"),
        ]
        constants = {"seven": np.array(7, np.float32)}
        model = self.save(make_model(nodes, {"x": self.floats(1)}, ["y"], constants, {"x": ["n"]}))
        for size in (7, 8):
            self.assert_matches_runtime(model, {"x": self.floats(size)})
