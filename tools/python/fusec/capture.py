"""Turns one call of a PyTorch function into a graph that fusec accepts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch.fx import Node

from .branches import Branches
from .errors import CompileError, UnsupportedError
from .gradients import NeedsGradients
from .manifest import Json, evaluate
from .names import SharedNames
from .program import Program, find_culprit
from .sources import line_of_node
from .tracing import Traced, nested_nodes, trace
from .writer import Writer


@dataclass(frozen=True)
class Entry:
    """A function to export, with the arguments of `torch.export.export`."""

    function: Callable[..., Any]
    example_inputs: Sequence[Any] | None = None
    """Only the module of an exported program may do without."""
    _: KW_ONLY
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    outputs: Sequence[str] | None = None
    """Names for the flattened results, in place of `output_0`, `output_1`..."""


@dataclass(frozen=True)
class Capture:
    graph: Json
    stored: dict[str, torch.Tensor]
    """The parameters, buffers and constants, by their names as inputs."""
    updated: set[str]
    """The inputs that are written."""
    arguments: dict[str, str]
    """For each other input, the function's parameter that holds it."""


def describe_faults(traced: Traced, faults: dict[Node, str], name: str) -> str:
    nodes = [n for outer in traced.program.graph.nodes for n in nested_nodes(outer) if n in faults]
    lines = [f"  {node.target}: {faults[node]}\n    at {line_of_node(node)}" for node in nodes]
    return "\n".join([f"cannot export {name}:", *dict.fromkeys(lines)])


def check_example(manifest: Json, sizes: Mapping[str, int], name: str) -> None:
    for requirement in manifest["requirements"]:
        if not evaluate(requirement["condition"], sizes):
            raise UnsupportedError(f"cannot export {name}: {requirement['message']}")


def translate(traced: Traced, name: str, shared: SharedNames) -> Capture:
    """Writes the graph anew for each node that fusec refuses, so as to report them all."""
    faults: dict[Node, str] = {}
    while True:
        writer = Writer(traced, faults, shared)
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
    updated = {entry["name"] for entry in manifest["inputs"] if entry.get("updated")}
    return Capture(graph, writer.weights, updated, writer.arguments)


def name_outputs(graph: Json, names: Sequence[str]) -> None:
    if isinstance(names, str) or len(names) != len(graph["outputs"]):
        raise ValueError(f"{graph['name']} has {len(graph['outputs'])} outputs, not {names!r}")
    for output, name in zip(graph["outputs"], names, strict=True):
        output["name"] = name


def capture(entry: Entry, name: str, shared: SharedNames) -> Capture:
    if not isinstance(entry.example_inputs, tuple | list):
        raise TypeError("example_inputs must be a tuple of arguments")

    def attempt(branches: Branches) -> Capture:
        call = tuple(entry.example_inputs or ()), dict(entry.kwargs or {}), entry.dynamic_shapes
        try:
            traced = trace(entry.function, *call, branches, has_gradients=False)
        except NeedsGradients:
            branches.restart()
            traced = trace(entry.function, *call, branches, has_gradients=True)
        return translate(traced, name, shared)

    try:
        captured = attempt(branches := Branches(generalizes=True))
    except Exception:
        if not branches.has_generalized:
            raise
        # The model relies on an example's 0 or 1, as when it broadcasts or squeezes that axis.
        captured = attempt(Branches(generalizes=False))
    if entry.outputs is not None:
        name_outputs(captured.graph, entry.outputs)
    return captured
