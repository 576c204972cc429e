"""A random program: its source, and its module and inputs on a device."""

import linecache
from dataclasses import dataclass, field
from typing import Any

import torch

Sizes = dict[str, int]

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn


def whole(*shape):
    return torch.randint(-3, 4, shape).to(device, single)


def cond(holds, if_true, if_false, operands):
    if torch.compiler.is_compiling():
        return torch.cond(holds, if_true, if_false, operands)
    return if_true(*operands) if holds else if_false(*operands)

"""


@dataclass
class Program:
    seed: int
    shapes: list[list[int | str]]
    """Of the inputs. A string is a dynamic size."""
    inputs: list[str]
    """The expression that makes each."""
    attributes: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    branches: bool = False

    def source(self) -> str:
        """It reads the names `device`, `single` and `half`."""
        names = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        lines = [
            "def make_inputs(n, m):",
            f"    return [{', '.join(self.inputs)}]",
            "\n\nclass Model(nn.Module):",
            "    def __init__(self):",
            *(f"        {line}" for line in ["super().__init__()", *self.attributes]),
            f"\n    def forward(self, {names}):",
            *(f"        {line}" for line in [*self.body, f"return [{', '.join(self.results)}]"]),
        ]
        return PRELUDE + "\n" + "\n".join(lines) + "\n"


class Instance:
    """A program that can run. If it is exact, all its floats are f64."""

    def __init__(self, program: Program, device: str = "cpu", is_exact: bool = False) -> None:
        self.seed = program.seed
        single, half = [torch.float64] * 2 if is_exact else [torch.float32, torch.float16]
        self.names: dict[str, Any] = {"device": device, "single": single, "half": half}
        file, source = f"/program_{program.seed}.py", program.source()
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), self.names)

    def model(self) -> torch.nn.Module:
        torch.default_generator.manual_seed(self.seed)
        return self.names["Model"]().requires_grad_(False)

    def inputs(self, sizes: Sizes) -> list[torch.Tensor]:
        torch.default_generator.manual_seed(self.seed + 1)
        return self.names["make_inputs"](**sizes)
