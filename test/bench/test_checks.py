"""The benchmark's checks must reject what is wrong. These tests need PyTorch, but no GPU."""

import unittest
from typing import Any

import torch

from tools.bench.check import Judge
from tools.bench.manifest import Layout, evaluate
from tools.bench.reference import Program, Values
from tools.bench.tensors import Buffer, Inputs


class Subject:
    """One op on a bf16[64, 300] input, with eager's results for a test to spoil."""

    def __init__(self, op: str, out: Any, *args: Any) -> None:
        x = {"name": "x", "dtype": "bf16", "shape": [64, 300], "strides": [300, 1]}
        names = out if isinstance(out, list) else [out]
        node = {"op": op, "out": out, "args": ["x", *args]}
        graph = {"inputs": [x], "nodes": [node], "outputs": names}
        self.manifest = {
            "inputs": [x],
            "outputs": [{"name": n} for n in names],
            "uses_random": True,
        }
        self.inputs = Inputs(graph, self.manifest, {}, "cpu")
        self.program = Program(graph, {}, "cpu")
        values = self.program.run(self.inputs.copies(), {})
        self.results: Values = {name: values[name] for name in names}

    def is_right(self) -> bool:
        return not Judge(self.program, self.inputs).verdict(self.manifest, self.results).faults


class ChecksTest(unittest.TestCase):
    def test_floats(self) -> None:
        for change, is_right in [(0, True), (0.1, False), (torch.nan, False), (torch.inf, False)]:
            subject = Subject("gelu", "y")
            subject.results["y"][3, 5] += change
            self.assertEqual(subject.is_right(), is_right, change)

    def test_f64_may_err_as_eager_does(self) -> None:
        for change, is_right in [(2**-52, True), (2**-44, False)]:
            subject = Subject("softmax", "y", 1, "f64")
            subject.results["y"] *= 1 + change
            self.assertEqual(subject.is_right(), is_right, change)

    def test_masked_entries_are_not_written(self) -> None:
        values = torch.tensor([[1.0], [2.0], [3.0]])
        for slots, column in [([-1, 2, 0], [3, 0, 2]), ([-1, -9, -1], [0, 0, 0])]:
            cache, slot = torch.zeros(3, 2), torch.tensor(slots)
            torch.ops.fusec.masked_index_put_(cache, slot >= 0, [slot], values)
            self.assertEqual(cache.T.tolist(), [column, column])

    def test_tied_indices_are_judged_by_their_values(self) -> None:
        subject = Subject("argmax", "i", 1)
        subject.inputs.memory["x"][[7, 9]] = 50
        for index, is_right in [(7, True), (9, True), (8, False), (-1, False), (300, False)]:
            subject.results["i"][0] = index
            self.assertEqual(subject.is_right(), is_right, index)

    def test_topk_may_not_repeat_an_index(self) -> None:
        subject = Subject("topk", ["top", "i"], 2)
        subject.inputs.memory["x"][[7, 9]] = subject.results["top"][0] = 50
        for indices, is_right in [([9, 7], True), ([7, 7], False)]:
            subject.results["i"][0] = torch.tensor(indices)
            self.assertEqual(subject.is_right(), is_right, indices)

    def test_dropout_agrees_with_its_mask_and_its_rate(self) -> None:
        subject = Subject("native_dropout", ["y", "mask"], 0.5, True)
        self.assertTrue(subject.is_right())
        subject.results["mask"][0] ^= True
        self.assertFalse(subject.is_right())
        subject.results = {name: torch.zeros_like(x) for name, x in subject.results.items()}
        self.assertFalse(subject.is_right())

    def test_random_values_are_judged_by_their_moments(self) -> None:
        subject = Subject("rand_like", "y")
        self.assertTrue(subject.is_right())
        subject.results["y"].fill_(0.5)
        self.assertFalse(subject.is_right())

    def test_writes_outside_a_tensor_show(self) -> None:
        layout = Layout([2, 2], [3, 1], 4)
        for element, is_inside in [(0, True), (4, True), (2, False), (-1, False), (5, False)]:
            buffer = Buffer(layout, torch.arange(5.0), ("cpu", "cpu"), misaligned=True)
            self.assertEqual(buffer.read(torch.float32).tolist(), [[0, 1], [3, 4]])
            buffer.memory[buffer.start + 4 * element] = 1
            self.assertEqual(buffer.is_intact(is_written=True), is_inside)
            self.assertFalse(buffer.is_intact(is_written=False))

    def test_sizes_are_not_run_as_python(self) -> None:
        self.assertEqual(evaluate("max(-M // 2, -9) + (M >= 3)", {"M": 3}), -1)
        self.assertRaises(ValueError, evaluate, "print(1)", {})
