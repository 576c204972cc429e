"""Joins captured functions into one graph, in which a model's tensors are weights and state."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import torch

from .aten import dtype_name, row_major_bytes
from .capture import Capture, Entry, capture
from .errors import UnsupportedError
from .manifest import Json, possible_names
from .meta import blanks_on_cpu, off_meta
from .names import SharedNames, identity
from .overlap import find_overlaps
from .tracing import Function

MOST_CONSTANT_BYTES = 6 << 20
"""As hexadecimal text they leave room for the nodes, within the 16 MiB of a graph's file."""


def as_module(function: Callable[..., Any], model: torch.nn.Module) -> torch.nn.Module:
    """PyTorch traces a tensor as a parameter or a buffer only if the traced module holds it."""
    if function is model:
        return model
    if isinstance(part := function, torch.nn.Module):
        function = functools.partial(torch.nn.Module.__call__, part)
        function.__signature__ = inspect.signature(part.forward)  # type: ignore[attr-defined]
    module = Function(function)
    module.model = model
    return module


def parameters_of(entry: Entry) -> list[str]:
    return [*inspect.signature(entry.function.forward).parameters, *(entry.kwargs or {})]  # type: ignore[attr-defined]


def constant_node(name: str, tensor: torch.Tensor) -> Json:
    args = [row_major_bytes(tensor).hex(), list(tensor.shape), dtype_name(tensor)]
    return {"op": "fusec.data", "args": args, "out": name}


def is_zeroed(tensor: torch.Tensor) -> bool:
    return not bytes(row_major_bytes(tensor)).strip(b"\0")


def read_names(value: Any) -> set[str]:
    """The strings in some JSON. Each value that it reads is among them."""
    if isinstance(value, dict | list):
        return set().union(*map(read_names, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) else set()


def narrower(a: Json, b: Json) -> Json:
    """A symbol that has the limits of both, and the first's hint."""
    limits = {
        key: pick(a[key], b[key])
        for key, pick in [("min", max), ("max", min)]
        if key in a and key in b
    }
    return b | a | limits


class Freezer:
    """Moves what the entries share out of them."""

    def __init__(
        self,
        title: str,
        captures: Collection[Capture],
        names: SharedNames,
        blanks: Collection[torch.Tensor],
        state: Collection[str],
    ) -> None:
        self.title, self.names, self.state = title, names, state
        self.blanks = set(map(identity, blanks))
        self.updated = {name for each in captures for name in each.updated & each.stored.keys()}
        self.symbols: Json = {}
        self.inputs: dict[str, Json] = {}
        self.constants: dict[str, Json] = {}
        self.constant_bytes = 0
        self.tensors: dict[str, torch.Tensor] = {}
        """The values of the weights, and of the buffers that stay arguments."""
        self.check_overlaps([pair for each in captures for pair in each.stored.items()])

    def refuse(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"cannot freeze {self.title}: {reason}")

    def check_overlaps(self, stored: list[tuple[str, torch.Tensor]]) -> None:
        """One entry may write what another reads under a different name."""
        distinct = list({(name, identity(x)): (name, x) for name, x in stored}.values())
        written = {i for i, (name, _) in enumerate(distinct) if name in self.updated}
        for a, b in find_overlaps(enumerate(x for _, x in distinct), written):
            raise self.refuse(f"{distinct[a][0]} and {distinct[b][0]} overlap, and one is updated")

    def body(self, captured: Capture) -> Json:
        """What is left of an entry."""
        graph = captured.graph
        used = read_names([graph["nodes"], graph["outputs"], graph.get("subgraphs")])
        body: Json = {"symbols": graph["symbols"], "inputs": [], "nodes": []}
        for entry in graph["inputs"]:
            if entry["name"] in captured.stored:
                if entry["name"] in used:
                    self.place_stored(entry, captured.stored[entry["name"]], body)
            elif captured.arguments[entry["name"]] in self.state:
                self.add_state(entry, graph["symbols"])
            else:
                body["inputs"].append(entry)
        return body | {"nodes": body["nodes"] + graph["nodes"], "outputs": graph["outputs"]}

    def place_stored(self, entry: Json, tensor: torch.Tensor, body: Json) -> None:
        name, is_blank = entry["name"], identity(tensor) in self.blanks
        is_models = self.names.name_of(tensor) == name
        if name in self.state and is_models:
            if not is_blank and not is_zeroed(tensor):
                raise self.refuse(f"{name} is not all zeros, as state is at its start")
            self.add_state(entry, {})
        elif name in self.updated:
            if not is_models:
                raise self.refuse(f"{name} is updated, but is not one of the model's buffers")
            if is_blank:
                raise self.refuse(
                    f"{name} is updated, and has no values on the meta device; "
                    "if it starts as zeros, list it in `state`"
                )
            if is_zeroed(tensor):
                self.add_state(entry, {})
            else:
                body["inputs"].append(entry)
                self.tensors[name] = tensor
        elif is_models and name in self.names.in_checkpoint:
            aliases = [alias for alias in self.names.in_checkpoint[name] if alias != name]
            self.inputs[name] = (
                entry | {"role": "weight"} | ({"aliases": aliases} if aliases else {})
            )
            self.tensors[name] = tensor.to("meta") if is_blank else tensor
        elif is_blank:
            raise self.refuse(
                f"no checkpoint has {name}, and it has no values on the meta device; "
                "build the model under fusec.meta_parameters()"
            )
        elif not is_models:
            body["nodes"].append(self.constant(name, tensor))
        elif name not in self.constants and name not in self.inputs:
            self.place_unsaved(entry, tensor)

    def place_unsaved(self, entry: Json, tensor: torch.Tensor) -> None:
        """What is too large for the graph goes with the weights, if the export has those."""
        name = entry["name"]
        if self.blanks or self.constant_bytes + tensor.nbytes <= MOST_CONSTANT_BYTES:
            self.constants[name] = self.constant(name, tensor)
        else:
            self.inputs[name], self.tensors[name] = entry | {"role": "weight"}, tensor

    def constant(self, name: str, tensor: torch.Tensor) -> Json:
        if any(find_overlaps(enumerate([tensor, *self.names.saved]), {0})):
            raise self.refuse(f"no checkpoint has {name}, but it shares memory with a weight")
        self.constant_bytes += tensor.nbytes
        if self.constant_bytes > MOST_CONSTANT_BYTES:
            raise self.refuse(
                f"with {name}, the tensors that no checkpoint has pass {MOST_CONSTANT_BYTES >> 20} "
                "MiB; make it a parameter or a persistent buffer of the model, or compute it"
            )
        return constant_node(name, tensor)

    def add_state(self, entry: Json, symbols: Json) -> None:
        name, declared = entry["name"], entry | {"role": "state"}
        if "shape" not in entry or "strides" in entry:
            raise self.refuse(f"the state {name} must be a contiguous tensor")
        if (earlier := self.inputs.setdefault(name, declared)) != declared:
            types = (f"{each['dtype']}{each['shape']}" for each in (earlier, declared))
            raise self.refuse(f"the entries give the state {name} as {' and '.join(types)}")
        for symbol in set().union(*map(possible_names, entry["shape"])) & symbols.keys():
            self.symbols.setdefault(symbol, symbols[symbol])

    def graph(self, captures: Mapping[str, Capture]) -> Json:
        bodies = {name: self.body(captured) for name, captured in captures.items()}
        for body in bodies.values():
            for symbol in sorted(self.symbols.keys() & body["symbols"].keys()):
                self.symbols[symbol] = narrower(self.symbols[symbol], body["symbols"].pop(symbol))
        graph: Json = {
            "version": 1,
            "name": self.title,
            "symbols": dict(sorted(self.symbols.items())),
        }
        subgraphs = [each.graph.get("subgraphs", {}) for each in captures.values()]
        if any(subgraphs):
            graph["subgraphs"] = {name: each for some in subgraphs for name, each in some.items()}
        graph |= {"inputs": [*self.inputs.values()], "nodes": [*self.constants.values()]}
        if (only := bodies.get("")) is None:
            return graph | {"entries": bodies}
        return graph | {
            "symbols": only["symbols"] | graph["symbols"],
            "inputs": only["inputs"] + graph["inputs"],
            "nodes": graph["nodes"] + only["nodes"],
            "outputs": only["outputs"],
        }


def freeze(
    model: torch.nn.Module, entries: Mapping[str, Entry], title: str, state: Collection[str]
) -> tuple[Json, dict[str, torch.Tensor]]:
    """The graph, and the tensors that its calls leave out. An entry named "" is the whole graph."""
    entries = {
        name: replace(
            entry,
            function=as_module(entry.function, model),
            example_inputs=off_meta(entry.example_inputs),
            kwargs=off_meta(entry.kwargs),
        )
        for name, entry in entries.items()
    }
    parameters = {name for entry in entries.values() for name in parameters_of(entry)}
    with blanks_on_cpu(model) as blanks:
        names, captures = SharedNames.of(model, parameters), {}
        if unknown := sorted(set(state) - parameters - set(names.tensors.values())):
            raise ValueError(f"the state {unknown} is neither an argument nor a buffer")
        for name, entry in entries.items():
            captures[name] = capture(entry, name or title, names)
            names.taken |= captures[name].graph.get("subgraphs", {}).keys()
        freezer = Freezer(title, captures.values(), names, blanks, state)
        return freezer.graph(captures), freezer.tensors
