"""Inputs that are updated in place: under the backend, and where they overlap."""

import contextlib
import itertools
import math
import random
import re
import subprocess
from unittest import mock

import fusec
import torch
from fusec import backend
from fusec.manifest import Layout, evaluate
from fusec.overlap import overlaps_itself, share_memory
from support import DEVICE, TestCase, assert_close

EAGER_WRITES = r"aten\.(copy|index|\w+_scatter)"


def addresses(x):
    """Of each byte."""
    points = itertools.product(*map(range, x.shape))
    starts = [sum(i * s for i, s in zip(at, x.stride(), strict=True)) for at in points]
    return [x.data_ptr() + n * x.itemsize + k for n in starts for k in range(x.itemsize)]


def largest_write(kernel):
    """The most elements that any loop nest stores or scatters, less those of the outputs."""
    program, sizes = kernel.program, {s["name"]: s["hint"] for s in kernel.manifest["symbols"]}
    command = [program.fusec, program.source, "--print-after", "lower", "--emit", "manifest"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    counts = [0]
    for axes, body in re.findall(r"^nest ?(.*) \{\n((?:  .*\n)*)", text, re.MULTILINE):
        if re.search(r"(store|scatter) (?!y\d+\[)", body):
            extents = re.findall(r"i\d+ < (.*?)(?=, i\d+ <|$)", axes)
            counts.append(math.prod(evaluate(extent, sizes) for extent in extents))
    return max(counts)


def add_then_read(a, b):
    a.add_(1)
    return b * 1


class OverlapTest(TestCase):
    def test_overlaps_are_found_exactly(self) -> None:
        draw, storage, answers = random.Random(0), torch.zeros(200), set()

        def view():
            shape, strides = ([draw.randint(*span) for _ in "abc"] for span in ((1, 3), (0, 12)))
            typed = storage.view(draw.choice([torch.float32, torch.int16]))
            return typed.as_strided(shape, strides, draw.randint(0, 20))

        for _ in range(2000):
            a, b = view(), view()
            shares, repeats = share_memory(a, b), overlaps_itself(Layout(a.shape, a.stride(), 1))
            self.assertEqual(shares, bool(set(addresses(a)) & set(addresses(b))))
            self.assertEqual(repeats, len(set(addresses(a))) < a.nbytes)
            answers.add((shares, repeats))
        self.assertEqual(len(answers), 4)

    def test_a_kernel_refuses_what_overlaps_an_update(self) -> None:
        exported = fusec.export(add_then_read, (torch.ones(2, 3), torch.ones(2, 3)))
        kernel, x = fusec.compile(exported), torch.zeros(2, 6, device=DEVICE)
        calls = (
            lambda: kernel(x[:, 1:4], x[:, :3]),
            lambda: kernel(x.view(-1)[4:10].view(2, 3), x[:, ::2]),
            lambda: kernel(x.as_strided((2, 3), (1, 1)), torch.ones_like(x[:, :3])),
            lambda: kernel(x[0, :3].expand(2, 3), torch.ones_like(x[:, :3])),
            lambda: fusec.compile(exported, weights={"a": x[:, 2:5], "b": x[:, :3]})(),
        )
        for call in calls:
            self.assertRaisesRegex(fusec.RefusedError, "overlap", call)
        self.assertFalse(x.any())
        self.assertFalse(kernel(x[:, 3:], x[:, :3]).any())
        self.assertEqual(kernel(x[:, ::2], x[:, 1::2])[0].tolist(), [0, 1, 1])

    def test_the_backend_is_right_whenever_the_overlap_appears(self) -> None:
        apart, overlapping = (lambda x: (x[:, 4:], x[:, :4])), (lambda x: (x[:, 1:5], x[:, :4]))
        for order in (apart, overlapping), (overlapping, apart):
            torch.compiler.reset()
            compiled = torch.compile(add_then_read, backend="fusec")
            for views in order:
                x, y = torch.zeros(2, 8, device=DEVICE), torch.zeros(2, 8, device=DEVICE)
                assert_close((compiled(*views(x)), x), (add_then_read(*views(y)), y))


def by_index_copy(cache, position, row):
    cache.index_copy_(1, position, row)
    return cache @ cache[0, :16].t()


def by_index(cache, position, row):
    cache[:, position] = row * 2
    return cache @ cache.mT


def by_slice(cache, position, row):
    cache[1, 5:6] = row[0]
    cache[0, 7] += row[1, 0]
    return cache[:, :9] @ cache.mT


def through_a_view(cache, position, row):
    cache.view(-1, 16)[position] = row[0]
    return cache @ cache[0, :16].t()


def between_reads(cache, position, row):
    before = cache @ cache[0, :16].t()
    cache[0].index_copy_(0, position, row[0])
    between = cache @ before[0, :16]
    cache[1].index_add_(0, position, between[0, :1] + row[1])
    return before, between, cache @ between[0, :16]


def of_another_layout(cache, position, row):
    cache.transpose(0, 1).index_copy_(0, position, row.transpose(0, 1))
    return torch.fft.rfft(cache)


def returned(cache, position, row):
    cache[:, position] = row
    return cache, cache[0].t()


ROW_UPDATES = (
    by_index_copy,
    by_index,
    by_slice,
    through_a_view,
    of_another_layout,
    between_reads,
    returned,
)


class CacheUpdateTest(TestCase):
    @contextlib.contextmanager
    def assembled(self):
        """Gives a list of the graphs that the backend runs, each with its parts' kernels."""
        seen = []

        def spy(module, kernels, assemble=backend.assemble):
            seen.append((assemble(module, kernels), list(kernels.values())))
            return seen[-1][0]

        torch.compiler.reset()
        with mock.patch.object(backend, "assemble", spy):
            yield seen

    def inputs(self, length):
        torch.manual_seed(0)
        both = torch.randint(-2, 3, (2, 2, length, 16), device=DEVICE).float()
        return both[1], torch.tensor([3], device=DEVICE), torch.ones(2, 1, 16, device=DEVICE)

    def test_one_row_is_all_that_is_written(self) -> None:
        for function, dynamic in itertools.product(ROW_UPDATES, (False, True)):
            with self.subTest(function.__name__, dynamic=dynamic), self.assembled() as seen:
                actual, expected = self.inputs(300), self.inputs(300)
                compiled = torch.compile(function, backend="fusec", dynamic=dynamic)
                assert_close((compiled(*actual), actual), (function(*expected), expected))
                ((module, kernels),) = seen
                self.assertNotRegex(module.code, EAGER_WRITES)
                updating = [k for k in kernels if "updated" in str(k.manifest["inputs"])]
                self.assertIn(max(map(largest_write, updating)), (16, 32))
                outputs = [entry for kernel in updating for entry in kernel.manifest["outputs"]]
                self.assertNotIn(3, [len(entry["shape"]) for entry in outputs])

    def test_keys_and_values_may_interleave(self) -> None:
        def function(keys, values, position, row):
            keys[:, position] = row
            values[:, position] = -row
            return keys @ values.mT

        def inputs():
            _, *rest = self.inputs(1)
            return *torch.ones(2, 300, 2, 16, device=DEVICE).unbind(2), *rest

        with self.assembled() as seen:
            actual, expected = inputs(), inputs()
            compiled = torch.compile(function, backend="fusec")
            assert_close((compiled(*actual), actual), (function(*expected), expected))
        ((module, (kernel,)),) = seen
        self.assertNotRegex(module.code, EAGER_WRITES)
        self.assertEqual((largest_write(kernel), kernel.manifest["outputs"]), (32, []))

    def test_what_is_no_view_of_the_input_survives_the_next_update(self) -> None:
        def function(cache, position, row):
            new = cache.index_copy(1, position, row)
            cache.copy_(new)
            old = cache.clone()
            cache[:, position] = 7
            return new, old

        actual, expected = self.inputs(8), self.inputs(8)
        results = torch.compile(function, backend="fusec")(*actual), function(*expected)
        assert_close(actual, expected)
        actual[0].zero_()
        assert_close(*results)

    def test_inputs_may_swap(self) -> None:
        def function(a, b):
            old = a.clone()
            a.copy_(b)
            b.copy_(torch.fft.fft(old).real)
            return a - b

        actual, expected = ([torch.arange(4.0, device=DEVICE) + i for i in (0, 9)] for _ in "ab")
        compiled = torch.compile(function, backend="fusec")
        assert_close((compiled(*actual), actual), (function(*expected), expected))

    def test_the_backward_pass_sees_the_cache_as_it_was(self) -> None:
        def attend(cache, position, row, weight):
            cache[:, position] = row
            return (cache.clone() * weight).sin().sum()

        gradients = []
        for each in attend, torch.compile(attend, backend="fusec"):
            cache, position, row = self.inputs(8)
            weight = torch.ones(16, device=DEVICE, requires_grad=True)
            loss = each(cache, position, row, weight)
            gradients.append((torch.autograd.grad(loss, weight), cache))
        assert_close(*gradients)
