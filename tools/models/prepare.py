"""Exports and compiles a model ahead of its timing, so that several can do so at once."""

import resource
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tools.python import fusec
from tools.python.fusec.manifest import Json
from tools.python.fusec.program import Program

from .catalog import MODELS, OTHER_MODELS, build
from .through_onnx import import_onnx

ARCHITECTURE = "sm_90"
LARGEST_BATCH = 1024


@dataclass(frozen=True)
class Prepared:
    graph: Json
    weights: Path | None
    """Without a file, they are the model's."""
    compile_seconds: float
    """The CPU time of fusec and of the tools that it runs; about 0 if the cache had the stub."""
    uses_cublaslt: bool


def dynamic_shapes(name: str, model: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    shapes = torch.export.ShapesCollection()
    batch = torch.export.Dim("batch", max=LARGEST_BATCH)
    if (MODELS | OTHER_MODELS)[name].has_symbolic_batch:
        for x in inputs:
            shapes[x] = {0: batch}
    return shapes.dynamic_shapes(model, inputs)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compiled(graph: Json, flags: Sequence[str], weights: Path | None = None) -> Prepared:
    program = Program(graph, flags)
    start = children_seconds()
    program.library(ARCHITECTURE)
    return Prepared(graph, weights, children_seconds() - start, program.manifest["uses_cublaslt"])


def prepare(
    name: str, dtype: torch.dtype, device: str, flags: Sequence[str], folder: Path
) -> Prepared:
    model, inputs = build(name, dtype, device)
    shapes = dynamic_shapes(name, model, inputs)
    exported = fusec.export(model, inputs, dynamic_shapes=shapes, name=name, freeze=True)
    exported.save(folder / f"{name}.json", weights=False)
    return compiled(exported.graph, flags)


def prepare_onnx(
    name: str, dtype: torch.dtype, device: str, flags: Sequence[str], folder: Path
) -> Prepared:
    model, inputs = build(name, dtype, device)
    shapes = dynamic_shapes(name, model, inputs)
    graph, weights = import_onnx(model, inputs, shapes, folder / f"{name}_onnx.onnx")
    return compiled(graph, flags, weights)


def inductor(name: str, model: nn.Module) -> nn.Module:
    options = (MODELS | OTHER_MODELS)[name].inductor_options
    return torch.compile(model, dynamic=False, options=options)


def fill_inductor_cache(name: str, dtype: torch.dtype) -> None:
    model, inputs = build(name, dtype, "cuda")
    with torch.no_grad():
        inductor(name, model)(*inputs)
