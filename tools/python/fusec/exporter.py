"""Turns a PyTorch function or module into a graph, through torch.export."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from .branches import Branches
from .errors import CompileError, UnsupportedError
from .manifest import Json, evaluate
from .program import Program, find_culprit
from .saving import save_export
from .sources import line_of_node
from .tracing import Traced, nested_nodes, trace
from .writer import Writer


@dataclass(frozen=True)
class Exported:
    graph: Json
    weights: dict[str, torch.Tensor]
    """The module's own parameters, buffers and constants, by their names as inputs."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph as JSON, and any weights beside it as STEM.safetensors.

        Raises FileExistsError if that file is there and is not of an earlier export to `path`.
        """
        save_export(Path(path), self.graph, self.weights)


def describe_faults(traced: Traced, faults: dict[Node, str], name: str) -> str:
    nodes = [n for outer in traced.program.graph.nodes for n in nested_nodes(outer) if n in faults]
    lines = [f"  {node.target}: {faults[node]}\n    at {line_of_node(node)}" for node in nodes]
    return "\n".join([f"cannot export {name}:", *dict.fromkeys(lines)])


def check_example(manifest: Json, sizes: Mapping[str, int], name: str) -> None:
    for requirement in manifest["requirements"]:
        if not evaluate(requirement["condition"], sizes):
            raise UnsupportedError(f"cannot export {name}: {requirement['message']}")


def translate(traced: Traced, name: str) -> Exported:
    """Writes the graph anew for each node that fusec refuses, so as to report them all."""
    faults: dict[Node, str] = {}
    while True:
        writer = Writer(traced, faults)
        graph = writer.graph(name)
        try:
            manifest = Program(graph).manifest
            break
        except CompileError as error:
            culprit = find_culprit(graph, error)
            node = culprit and writer.translator.owner(culprit[0])
            if not culprit or not node or node in faults:
                if faults:
                    break
                raise
            faults[node] = culprit[1]
    if faults:
        raise UnsupportedError(describe_faults(traced, faults, name))
    check_example(manifest, {writer.symbols[s]: n for s, n in writer.examples.items()}, name)
    for function in [graph, *writer.subgraphs.values()]:
        for entry in function["nodes"]:
            source = writer.translator.owner(entry)
            entry.pop("meta", None)
            if source and entry["op"] != "as_traced_":
                entry["meta"] = {"source": line_of_node(source)}
    return Exported(graph, writer.weights)


def export(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    name: str | None = None,
) -> Exported:
    """Traces a function or a module, and saves the graph if there is a `path`.

    `kwargs` and `dynamic_shapes` are those of `torch.export.export`.
    """
    if not isinstance(example_inputs, tuple | list):
        raise TypeError("example_inputs must be a tuple of arguments")
    title = name or getattr(function, "__name__", type(function).__name__).strip("<>")

    def attempt(branches: Branches) -> Exported:
        args = tuple(example_inputs)
        return translate(trace(function, args, dict(kwargs or {}), dynamic_shapes, branches), title)

    try:
        exported = attempt(branches := Branches(generalizes=True))
    except Exception:
        if not branches.has_generalized:
            raise
        # The model relies on an example's 0 or 1, as when it broadcasts or squeezes that axis.
        exported = attempt(Branches(generalizes=False))
    if path is not None:
        exported.save(path)
    return exported
