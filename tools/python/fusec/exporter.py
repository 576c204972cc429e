"""Exports PyTorch functions and modules as graphs."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from . import freezing
from .capture import Entry, capture
from .manifest import Json
from .names import SharedNames
from .reexport import Exportable, as_callable, completed
from .saving import refuse_to_replace, save_export


@dataclass(frozen=True)
class Exported:
    graph: Json
    weights: dict[str, torch.Tensor]
    """The module's own tensors that the graph takes, by their names as inputs."""

    def save(self, path: str | os.PathLike[str], *, weights: bool = True) -> None:
        """Writes the graph as JSON, and any weights with values beside it as STEM.safetensors.

        Raises FileExistsError if that file exists and no earlier export to `path` wrote it.
        """
        has_values = not any(x.is_meta for x in self.weights.values())
        save_export(Path(path), self.graph, self.weights if weights and has_values else {})


def model_behind(function: Callable[..., Any]) -> torch.nn.Module:
    """The module that is called, or whose method is, or else those that a function names."""
    if isinstance(model := getattr(function, "__self__", function), torch.nn.Module):
        return model
    named = {}
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        named = {**variables.globals, **variables.nonlocals}
    modules = {name: x for name, x in named.items() if isinstance(x, torch.nn.Module)}
    if len(modules) == 1:
        return next(iter(modules.values()))
    holder = torch.nn.Module()
    holder._modules.update(sorted(modules.items()))
    return holder


def default_name(source: Exportable) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).stem
    return getattr(source, "__name__", type(source).__name__).strip("<>")


def export(
    function: Exportable,
    example_inputs: Sequence[Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    name: str | None = None,
    freeze: bool = False,
    state: Collection[str] = (),
    save_weights: bool = True,
) -> Exported:
    """Traces a function or a module, and saves the graph if there is a `path`.

    `kwargs` and `dynamic_shapes` are those of `torch.export.export`. An ExportedProgram, or the
    .pt2 file of one, brings its own examples and dynamic shapes. With `freeze`, the module's
    tensors become weights, constants and state, and `state` is as for `export_entries`.
    """
    if isinstance(example_inputs, str | os.PathLike):
        raise TypeError(f"example_inputs must be a tuple; for a file, pass path={example_inputs!r}")
    title = name or default_name(function)
    if isinstance(function, str | os.PathLike) and path is not None:
        refuse_to_replace(Path(function), Path(path))
    function = as_callable(function)
    entry = completed(Entry(function, example_inputs, kwargs=kwargs, dynamic_shapes=dynamic_shapes))
    if freeze:
        exported = Exported(*freezing.freeze(model_behind(function), {"": entry}, title, state))
    elif state:
        raise ValueError("only an export with freeze=True has state")
    else:
        captured = capture(entry, title, SharedNames())
        exported = Exported(captured.graph, captured.stored)
    if path is not None:
        exported.save(path, weights=save_weights)
    return exported


def export_entries(
    model: torch.nn.Module,
    entries: Mapping[str, Entry],
    path: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    state: Collection[str] = (),
    save_weights: bool = True,
) -> Exported:
    """Freezes several functions that use one model into one graph, with an entry for each.

    `state` names the arguments that are state, and any updated buffers that are on the meta device.
    """
    if not entries or not all(entries):
        raise ValueError("there must be an entry, and each must have a name")
    entries = {title: completed(entry) for title, entry in entries.items()}
    exported = Exported(*freezing.freeze(model, entries, name or type(model).__name__, state))
    if path is not None:
        exported.save(path, weights=save_weights)
    return exported
