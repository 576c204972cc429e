"""Runs a program through fusec at several sizes, and judges the results against eager's."""

import contextlib
import random
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel

from tools.conformance.cases import Expected
from tools.conformance.judge import judge_result
from tools.conformance.tensors import Tensor
from tools.python import fusec
from tools.python.fusec.aten import from_raw, to_raw
from tools.python.fusec.backend import backend
from tools.python.fusec.tensor_files import from_safetensors

from .generate import PROBES
from .program import Instance, Program, Sizes

Values = dict[str, torch.Tensor]
Run = Callable[[list[torch.Tensor]], Values]
"""Gives the results, and the inputs and buffers as the call leaves them."""

AMBIGUOUS_ALIAS = "a view at some sizes and a copy at others"


@dataclass
class Outcome:
    seed: int
    calls: int = 0
    """Those that were right."""
    refusals: list[str] = field(default_factory=list)
    failure: str | None = None


def named(results: Any, inputs: list[torch.Tensor], weights: Values) -> Values:
    results = [results] if isinstance(results, torch.Tensor) else results
    values = {f"result {i}": x for i, x in enumerate(results)}
    values |= {f"x{i}": x for i, x in enumerate(inputs)}
    return values | {name: x for name, x in weights.items() if name == "state"}


def as_run(model: torch.nn.Module, call: Callable[..., Any]) -> Run:
    buffers = dict(model.named_buffers())
    start = {name: x.clone() for name, x in buffers.items()}

    def run(inputs: list[torch.Tensor]) -> Values:
        for name, x in buffers.items():
            x.copy_(start[name])
        return named(call(*inputs), inputs, buffers)

    return run


def freeze(tensor: torch.Tensor) -> Tensor:
    return Tensor.of(to_raw(tensor))


def safe_attention(sizes: Sizes) -> contextlib.AbstractContextManager[Any]:
    """On a GPU, PyTorch's own fused kernels crash or give None for some empty operands."""
    return sdpa_kernel(SDPBackend.MATH) if 0 in sizes.values() else contextlib.nullcontext()


class Comparison:
    def __init__(self, program: Program, device: str) -> None:
        self.program, self.device = program, device
        self.instance = Instance(program, device)
        self.exact = Instance(program, is_exact=True)
        self.chance = random.Random(program.seed)
        self.outcome = Outcome(program.seed)
        self.doing = ""

    def expect(self, sizes: Sizes) -> dict[str, Expected] | None:
        """None if eager refuses these sizes. The CPU goes first, since it survives a bad index."""
        runs = []
        for instance in self.exact, self.instance:
            model = instance.model()
            try:
                runs.append(as_run(model, model)(instance.inputs(sizes)))
            except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
                return None
        exact, eager = runs
        return {k: Expected(freeze(x), exact=freeze(exact[k]).values()) for k, x in eager.items()}

    def judge(self, run: Run, sizes: Sizes, expected: dict[str, Expected]) -> str | None:
        values = run(self.instance.inputs(sizes))
        if values.keys() != expected.keys():
            return f"it gives {list(values)}, where eager gives {list(expected)}"
        faults = ((k, judge_result(freeze(values[k]), expected[k], set())) for k in expected)
        return next((f"{name}: {fault}" for name, fault in faults if fault), None)

    def cases(self, way: str, all_sizes: list[Sizes]) -> Iterator[tuple[Sizes, Any]]:
        for sizes in all_sizes:
            self.doing = f"{way} at {sizes}"
            with safe_attention(sizes):
                if expected := self.expect(sizes):
                    yield sizes, expected

    def small_sizes(self) -> list[Sizes]:
        return [{"n": n, "m": m} for n, m in [(1, 7), (0, 7), (5, 1), (5, 0), (1, 1), (2, 3)]]

    def export(self, sizes: Sizes) -> Run:
        """The graph and the weights go through their files."""
        examples, shapes = self.instance.inputs(sizes), self.program.shapes
        if self.program.inputs[-1] == self.program.inputs[0]:
            examples[-1] = examples[0]
        is_named = not self.program.branches and self.chance.random() < 0.5
        dims = {name: Dim(name) if is_named else Dim.AUTO for name in sizes}
        dynamic = [[dims.get(str(extent)) for extent in shape] for shape in shapes]
        # Frozen, a buffer would be no argument, and its updates could not be compared.
        model = self.instance.model()
        is_frozen = not list(model.buffers()) and self.chance.random() < 0.5
        self.doing = f"export at {sizes} with {dynamic} and freeze={is_frozen}"
        with tempfile.TemporaryDirectory() as folder:
            path, file = Path(folder, "model.json"), Path(folder, "model.safetensors")
            fusec.export(model, examples, path, dynamic_shapes=dynamic, freeze=is_frozen)
            stored = from_safetensors(file.read_bytes()) if file.exists() else {}

            def load() -> Values:
                return {name: from_raw(raw).to(self.device) for name, raw in stored.items()}

            kernel = fusec.compile(path, weights=load() if is_frozen else None, device=self.device)

        def run(inputs: list[torch.Tensor]) -> Values:
            weights = {} if is_frozen else load()
            return named(kernel(*inputs, **weights), inputs, weights)

        return run

    def through_export(self) -> str | None:
        example = self.chance.choice([PROBES[0]] * 5 + [{"n": 1, "m": 7}])
        example = example if self.expect(example) else PROBES[0]
        try:
            run = self.export(example)
        except fusec.UnsupportedError as error:
            if AMBIGUOUS_ALIAS not in str(error):
                raise
            self.outcome.refusals.append(f"export: a write to what is {AMBIGUOUS_ALIAS}")
            return None
        except torch._dynamo.exc.UserError as error:
            self.outcome.refusals.append(f"PyTorch: {error}")
            return None
        others = [sizes for sizes in PROBES + self.small_sizes() if sizes != example]
        for sizes, expected in self.cases(f"{self.doing}, called", [example, *others]):
            try:
                if fault := self.judge(run, sizes, expected):
                    return fault
                self.outcome.calls += 1
            except fusec.RefusedError as error:
                if sizes == example or not self.may_refuse(str(error), example):
                    raise
                self.outcome.refusals.append(f"launch: {error}")
        return None

    def may_refuse(self, message: str, example: Sizes) -> bool:
        """A write can tell a reshape's copy from its view, and an example's 1 may broadcast."""
        is_reshape = "the export assumed" in message and re.search(
            "contiguous|flatten|einsum|memory_format", message
        )
        # A trace of half-precision attention on a GPU fixes the size of the heads.
        is_head = self.device == "cuda" and re.search(r"== \d+\) at .*dot_product", message)
        return self.program.branches or bool(is_reshape or is_head) or 1 in example.values()

    def through_backend(self) -> str | None:
        def compiled(compiler: Any, **options: Any) -> Run:
            torch.compiler.reset()
            model = self.instance.model()
            return as_run(model, torch.compile(model, backend=compiler, dynamic=dynamic, **options))

        # Each 0 or 1 costs a compilation, so a program gets either the large sizes or a small pair.
        dynamic = self.chance.random() < 0.85
        small = self.chance.choice(self.small_sizes())
        all_sizes = [small] if self.chance.random() < 0.4 and self.expect(small) else PROBES
        options = {"fuse_products": self.chance.random() < 0.7}
        run = compiled(backend, options=options)
        way = f"the backend with {dynamic=} and {options}"
        for sizes, expected in self.cases(way, all_sizes if dynamic else all_sizes[:1]):
            if fault := self.attempt(self.judge, run, sizes, expected):
                if not self.attempt(self.judge, compiled("aot_eager"), sizes, expected):
                    return fault
                self.outcome.refusals.append(f"PyTorch: its own backend aot_eager fails: {fault}")
                return None
            self.outcome.calls += 1
        return None

    @staticmethod
    def attempt(check: Callable[..., str | None], *args: Any) -> str | None:
        try:
            return check(*args)
        except Exception as error:
            is_ours = isinstance(error, fusec.Error)
            return "".join(traceback.format_exception(error, limit=0 if is_ours else -4))


def compare(program: Program, device: str, ways: list[str]) -> Outcome:
    comparison = Comparison(program, device)
    for way in ways:
        comparison.chance.seed(f"{way} {program.seed}")
        if fault := comparison.attempt(getattr(comparison, f"through_{way}")):
            comparison.outcome.failure = f"{comparison.doing}\n{fault}\n\n{program.source()}"
            break
    return comparison.outcome
