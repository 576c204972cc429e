"""Exports and compiles a model ahead of its timing, so that several can do so at once."""

import resource
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from tools.python import fusec
from tools.python.fusec.manifest import Json
from tools.python.fusec.program import Program

from .catalog import MODELS, OTHER_MODELS, build

ARCHITECTURE = "sm_90"
LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Prepared:
    graph: Json
    compile_seconds: float
    """The CPU time of fusec and of the tools that it runs; about 0 if the cache had the stub."""
    uses_cublaslt: bool


def export(name: str, model: nn.Module, inputs: tuple[Tensor, ...]) -> fusec.Exported:
    shapes = torch.export.ShapesCollection()
    batch = torch.export.Dim("batch", max=LARGEST_BATCH)
    if (MODELS | OTHER_MODELS)[name].has_symbolic_batch:
        for x in inputs:
            shapes[x] = {0: batch}
    dynamic_shapes = shapes.dynamic_shapes(model, inputs)
    return fusec.export(model, inputs, dynamic_shapes=dynamic_shapes, name=name, freeze=True)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def prepare(
    name: str, dtype: torch.dtype, device: str, flags: Sequence[str], keep: Path | None
) -> Prepared:
    exported = export(name, *build(name, dtype, device))
    if keep:
        exported.save(keep / f"{name}.json", weights=False)
    program = Program(exported.graph, flags)
    start = children_seconds()
    program.library(ARCHITECTURE)
    return Prepared(exported.graph, children_seconds() - start, program.manifest["uses_cublaslt"])


def inductor(name: str, model: nn.Module) -> nn.Module:
    options = (MODELS | OTHER_MODELS)[name].inductor_options
    return torch.compile(model, dynamic=False, options=options)


def fill_inductor_cache(name: str, dtype: torch.dtype) -> None:
    model, inputs = build(name, dtype, "cuda")
    with torch.no_grad():
        inductor(name, model)(*inputs)
