"""Reads what torch.export made earlier, so that it can be traced again with the same sizes."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.export import Dim, ExportedProgram
from torch.export._unlift import _StatefulGraphModule
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.utils._pytree import tree_unflatten

from .capture import Entry
from .errors import Error
from .sizes import describe_symbol, expression
from .translate import value_of

Exportable: TypeAlias = Callable[..., Any] | ExportedProgram | str | os.PathLike[str]


def load_program(path: Path) -> ExportedProgram:
    with path.open("rb") as file:
        refusal = f"{path} is not a program that torch.export.save wrote"
        if not zipfile.is_zipfile(file):
            raise Error(refusal)
        file.seek(0)
        try:
            return torch.export.load(file)
        except Exception as error:  # A damaged archive raises errors of many kinds.
            raise Error(f"{refusal}, or this PyTorch cannot read it: {error}") from error


def as_callable(source: Exportable) -> Callable[..., Any]:
    if isinstance(source, str | os.PathLike):
        source = load_program(Path(source))
    return source.module() if isinstance(source, ExportedProgram) else source


def example_of(value: Any) -> Any:
    """Something real that a placeholder's fake value could stand for."""
    if not isinstance(value, torch.Tensor):
        return value.node.hint if isinstance(value, torch.SymInt) else value
    sizes, strides = (list(map(example_of, each)) for each in (value.shape, value.stride()))
    return torch.empty_strided(sizes, strides, dtype=value.dtype, device=value.device)


def dim_of(size: Any, ranges: Any) -> Any:
    """The entry of `dynamic_shapes`. The module's own guards relate the sizes to each other."""
    if not isinstance(size, torch.SymInt) or not expression(size).free_symbols:
        return Dim.STATIC  # type: ignore[attr-defined]
    limits = describe_symbol(ranges[expression(size)], None) if expression(size) in ranges else {}
    # PyTorch records a minimum of 2 where none was asked for, and never checks it.
    if limits.get("min") == 2:
        del limits["min"]
    return Dim.AUTO(**limits)  # type: ignore[attr-defined]


def dynamic_shapes_of(module: Any, values: list[Any]) -> Any:
    def dims(_path: Any, position: int) -> Any:
        value, ranges = values[position], module.range_constraints
        if isinstance(value, torch.Tensor):
            return {axis: dim_of(size, ranges) for axis, size in enumerate(value.shape)}
        return dim_of(value, ranges) if isinstance(value, torch.SymInt) else None

    args, kwargs = tree_unflatten(range(len(values)), module._in_spec)
    return _tree_map_with_path(dims, _combine_args(module, args, kwargs))


def completed(entry: Entry) -> Entry:
    """An exported program's module brings the examples and dynamic shapes that the entry lacks."""
    module = entry.function
    if not isinstance(module, _StatefulGraphModule):
        return entry
    values = list(map(value_of, module.graph.find_nodes(op="placeholder")))
    args, kwargs, shapes = entry.example_inputs, entry.kwargs, entry.dynamic_shapes
    if args is None:
        args, kwargs = tree_unflatten(map(example_of, values), module._in_spec)
    if shapes is None:
        shapes = dynamic_shapes_of(module, values)
    return Entry(module, args, kwargs=kwargs, dynamic_shapes=shapes, outputs=entry.outputs)
