"""fusec.export, judged by running its graphs."""

import json
from typing import Any

import fusec
import torch
from fusec.aten import from_raw
from fusec.tensor_files import from_safetensors
from support import TestCase, assert_close
from torch.export import Dim


class Counter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = torch.nn.LayerNorm(8)
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.total += x.sum(0)
        return self.norm(x).flatten() / x.shape[0]


class ExportTest(TestCase):
    def test_a_module_keeps_its_symbols_weights_and_updates(self) -> None:
        module, path = Counter(), self.folder / "counter.json"
        torch.nn.init.normal_(module.norm.weight)
        shapes = {"x": {0: Dim("rows", max=100)}}
        exported = fusec.export(module, (torch.randn(4, 8),), path, dynamic_shapes=shapes)
        graph = json.loads(path.read_text())
        self.assertEqual(graph["symbols"], {"rows": {"max": 100, "hint": 4}})
        names = [entry["name"] for entry in graph["inputs"]]
        self.assertEqual(names, ["x", "norm.weight", "norm.bias", "total"])

        stored = from_safetensors(path.with_suffix(".safetensors").read_bytes())
        weights = {name: from_raw(raw) for name, raw in stored.items()}
        x = torch.randn(7, 8)
        assert_close(fusec.compile(path, weights=weights)(x), module(x))
        assert_close(weights["total"], x.sum(0))
        fusec.compile(exported)(x)
        assert_close(module.total, 2 * x.sum(0))

    def test_missing_ops_are_decomposed_and_updates_survive(self) -> None:
        def function(x: torch.Tensor, y: torch.Tensor, scale: int) -> Any:
            with torch.no_grad():
                x[1:].mul_(scale)
            return {"a": torch.ops.aten.hardshrink(x) + y[::2], "n": y.shape[0]}

        half = Dim("half", min=3)
        shapes = [[half], [2 * half], None]
        exported = fusec.export(function, (torch.ones(4), torch.ones(8), 3), dynamic_shapes=shapes)
        self.assertEqual([e["shape"] for e in exported.graph["inputs"]], [["half"], ["(2 * half)"]])
        x, y = torch.randn(5), torch.randn(10)
        expected = function(eager_x := x.clone(), y, 3)
        assert_close(fusec.compile(exported)(x, y), (expected["a"], torch.tensor(10)))
        assert_close(x, eager_x)

    def test_a_cast_that_changes_nothing_is_still_an_alias(self) -> None:
        def function(x: torch.Tensor) -> torch.Tensor:
            x.to(torch.float32)[1:].mul_(2)
            with torch.no_grad():
                return x + 1

        x = torch.rand(4)
        compiled = fusec.compile(fusec.export(function, (torch.ones(4),)))
        expected = function(eager_x := x.clone())
        assert_close(compiled(x), expected)
        assert_close(x, eager_x)

    def test_a_branch_on_a_size_is_checked_at_launch(self) -> None:
        def function(x: torch.Tensor) -> torch.Tensor:
            return x + 1 if x.shape[0] % 3 == 1 else x - 1

        kernel = fusec.compile(
            fusec.export(function, (torch.ones(4),), dynamic_shapes=[[Dim.AUTO]])
        )
        assert_close(kernel(torch.zeros(7)), torch.ones(7))
        with self.assertRaisesRegex(fusec.RefusedError, "% 3"):
            kernel(torch.zeros(8))

    def test_prims_keep_their_meaning(self) -> None:
        def function(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            prims = torch.ops.prims
            return prims.transpose(prims.div(a, prims.broadcast_in_dim(b, [1, 2], [1])), [1, 0])

        a, b = torch.tensor([[-7, 7]]), torch.tensor([2, -2])
        self.assertEqual(fusec.compile(fusec.export(function, (a, b)))(a, b).tolist(), [[-3], [-3]])

    def test_every_unsupported_op_is_reported_with_its_line(self) -> None:
        def function(x: torch.Tensor) -> torch.Tensor:
            y = torch.linalg.eigvalsh(x)
            z = y.sin().to(torch.uint64)
            return z, torch.linalg.qr(x)[0]

        with self.assertRaises(fusec.UnsupportedError) as caught:
            fusec.export(function, (torch.eye(3),))
        for text in ("eigh", "y = torch.linalg.eigvalsh(x)", "uint64", "linalg.qr(x)", __file__):
            self.assertIn(text, str(caught.exception))
