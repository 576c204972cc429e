"""Runs the node cases that the onnx package generates, and fails if any result is wrong."""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator
from support import BINARIES, Tensors, read_tensors, write_tensors

VERDICTS = ("passed", "nearer to f64", "refused", "wrong")
REFUSAL = re.compile(r"parts that fusec cannot import:\n  \S+ '|its opset is \d+")
NEEDS_CONSTANT = re.compile(r"its input '(.*?)' must follow from constants|at compile time")


def as_array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def deciding_inputs(message: str, inputs: Tensors) -> set[str]:
    """The inputs that a refusal names, or else those that are small enough to be shapes."""
    if not (matches := NEEDS_CONSTANT.findall(message)):
        return set()
    small = {name for name, x in inputs.items() if x.ndim == 0 or (x.ndim, x.dtype) == (1, "int64")}
    return (inputs.keys() & matches) or small


def difference(case: TestCase, actual: np.ndarray, expected: np.ndarray) -> str:
    """As ONNX's own runner judges."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    if any(node.op_type.startswith("Random") for node in case.model.graph.node):
        return ""
    if expected.dtype.kind in "biu":
        is_right = actual == expected
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = (x.astype(np.float64) for x in (actual, expected))
        is_right = np.isclose(*wide, rtol, case.atol, equal_nan=True)
    if is_right.all():
        return ""
    return f"{np.sum(~is_right)} differ: {actual[~is_right][:3]}, not {expected[~is_right][:3]}"


def is_nearer_to_f64(
    model: onnx.ModelProto, inputs: Tensors, name: str, actual: np.ndarray, expected: np.ndarray
) -> bool:
    """ONNX's expected results round after each step, and so may be the ones that are off."""
    if actual.dtype.kind != "f" or (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    wide = {k: x.astype(np.float64) if x.dtype == actual.dtype else x for k, x in inputs.items()}
    (exact,) = ReferenceEvaluator(model).run([name], wide)
    return exact.dtype == np.float64 and abs(actual - exact).max() < abs(expected - exact).max()


class Runner:
    def __init__(self, folder: Path, device: str) -> None:
        self.folder, self.device = folder, device
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [BINARIES / "fusec-run", "--batch"],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, model: onnx.ModelProto, inputs: Tensors) -> tuple[int, str]:
        onnx.save(model, self.folder / "m.onnx")
        write_tensors(self.folder / "in", inputs)
        command = ["m.onnx", "--device", self.device, "--inputs", "in", "--outputs", "out"]
        assert self.process.stdin and self.process.stdout
        print(json.dumps(command), file=self.process.stdin, flush=True)
        if line := self.process.stdout.readline():
            answer = json.loads(line)
            return answer["status"], answer["message"]
        status = self.process.wait()
        self.start()
        return status, "fusec-run crashed"

    def judge(self, case: TestCase) -> tuple[str, str]:
        """Gives one of the verdicts, and the reason."""
        model, (given, expected) = case.model, case.data_sets[0]
        values = zip(model.graph.input, map(as_array, given), strict=False)
        inputs = {value.name: x for value, x in values if isinstance(x, np.ndarray)}
        status, message = self.run(model, inputs)
        while status == 1 and (names := deciding_inputs(message, inputs)):
            for name in names:
                model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
            status, message = self.run(model, inputs)
        if status != 0:
            return "refused" if status == 1 and REFUSAL.search(message) else "wrong", message
        results = read_tensors(self.folder / "out")
        verdict = "passed", ""
        for output, value in zip(model.graph.output, map(as_array, expected), strict=True):
            if fault := difference(case, results[output.name], value):
                if not is_nearer_to_f64(model, inputs, output.name, results[output.name], value):
                    return "wrong", f"{output.name}: {fault}"
                verdict = "nearer to f64", f"{output.name}: {fault}"
        return verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--device", default="emulator", choices=["emulator", "reference", "gpu"])
    parser.add_argument("--slice", type=float, default=1, help="the share of the cases to run")
    parser.add_argument("--least", type=int, default=0, help="fail if fewer pass")
    parser.add_argument("--refusals", action="store_true", help="print each refusal too")
    options = parser.parse_args()

    with warnings.catch_warnings(action="ignore"):
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    draws = random.Random(0)
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder), options.device)
        for case in cases:
            if draws.random() < options.slice and re.search(options.pattern, case.name):
                verdict, reason = runner.judge(case)
                verdicts[verdict] += 1
                if verdict != "passed" and (verdict != "refused" or options.refusals):
                    print(f"{verdict} {case.name}:", *reason.split(), flush=True)
        runner.process.communicate()
    print(", ".join(f"{verdicts[kind]} {kind}" for kind in VERDICTS))
    return 1 if verdicts["wrong"] or verdicts["passed"] < options.least else 0


if __name__ == "__main__":
    sys.exit(main())
