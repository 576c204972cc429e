"""Runs ONNX models in fusec-run and in ONNX Runtime."""

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("FUSEC_BINARIES", ROOT / "build/bin")).resolve()

Tensors = Mapping[str, np.ndarray]

DTYPES = {
    "BOOL": np.bool_,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "BF16": ml_dtypes.bfloat16,
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}


def write_tensors(path: Path, tensors: Tensors) -> None:
    """Leaves out those of a dtype that safetensors lacks. Its own library lacks more, for NumPy."""
    names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    header, data = {}, b""
    for name, x in tensors.items():
        if x.dtype in names:
            offsets = [len(data), len(data) + x.nbytes]
            header[name] = {"dtype": names[x.dtype], "shape": x.shape, "data_offsets": offsets}
            data += x.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    tensors = {}
    for name, entry in json.loads(contents[8:start]).items():
        if name != "__metadata__":
            elements = contents[start:][slice(*entry["data_offsets"])]
            tensors[name] = np.frombuffer(elements, DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return tensors


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Tensors,
    outputs: Sequence[str],
    constants: Tensors | None = None,
    shapes: Mapping[str, Sequence[Any]] | None = None,
    opset: int = 21,
    functions: Sequence[onnx.FunctionProto] = (),
) -> onnx.ModelProto:
    """`inputs` are examples, whose shapes count unless `shapes` has others."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape)
        )
        for name, x in inputs.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "test", declared, results, stored)
    opsets = [
        helper.make_opsetid(*pair) for pair in (("", opset), ("com.microsoft", 1), ("own", 1))
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def node(op: str, inputs: str, outputs: str = "y", **attributes: Any) -> onnx.NodeProto:
    """Names are separated by spaces, and `_` is one that is left out."""
    domain, _, op = op.rpartition(".")
    names = (["" if name == "_" else name for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(op, *names, domain=domain, **attributes)


def runtime_results(model: Path, inputs: Tensors) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, dict(inputs)), strict=True))


class OnnxTest(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory(prefix="fusec test ")
        self.addCleanup(directory.cleanup)
        self.folder = Path(directory.name)
        self.random = np.random.default_rng(0)

    def floats(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)

    def save(self, model: onnx.ModelProto, name: str = "m.onnx") -> Path:
        onnx.save(model, self.folder / name)
        return self.folder / name

    def command(self, tool: str, *arguments: str | Path, status: int = 0, **options: Any) -> str:
        """Gives standard output, or the errors if a failure is expected."""
        result = subprocess.run(
            [BINARIES / tool, *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            errors="replace",
            **options,
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr if status else result.stdout

    def results(self, model: Path, inputs: Tensors, *flags: str) -> dict[str, np.ndarray]:
        write_tensors(self.folder / "in.safetensors", inputs)
        files = ("--inputs", "in.safetensors", "--outputs", "out.safetensors")
        self.command("fusec-run", model, "--device", "emulator", *files, *flags)
        return read_tensors(self.folder / "out.safetensors")

    def assert_matches_runtime(self, model: Path, inputs: Tensors, *flags: str) -> None:
        """Floats may differ by 2e-5 of their tensor's largest, which sums in f32 account for."""
        results = self.results(model, inputs, *flags)
        for name, expected in runtime_results(model, inputs).items():
            slack = 2e-5 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(results[name], expected, 0, slack, err_msg=name, strict=True)
