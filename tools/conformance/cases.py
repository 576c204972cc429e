"""Recorded samples: a graph, its inputs, and what eager made of them."""

import copy
from dataclasses import dataclass, field
from typing import Any

from .tensors import Array, Tensor

Json = dict[str, Any]

FORMS = {
    "plain": "the samples as they are",
    "inplace": "through the op's in-place variant",
    "strided": "with gaps between the elements of every input",
    "prims": "through PyTorch's decomposition into torch.ops.prims",
    "backward": "the backward ops that autograd calls for the samples",
    "extremal": "the reference inputs, with their infinities, NaNs and mixed dtypes",
    "errors": "calls that PyTorch refuses, as fusec must",
}


@dataclass(frozen=True)
class Suite:
    """The samples of one OpInfo in one dtype and form."""

    opinfo: str
    dtype: str
    form: str

    def __str__(self) -> str:
        return f"{self.opinfo}-{self.dtype}-{self.form}"


@dataclass
class Expected:
    eager: Tensor
    origin: tuple[str, int] = ("", 0)
    """The op that made the value, and which of its results it is."""
    exact: Array | None = None
    """From the same calls in f64."""
    hidden_error: float = 0
    """For an f64 result: an estimate of the error that `exact` shares with it."""
    is_undefined: Array | bool = False
    """The elements that PyTorch leaves open."""
    is_uninitialized: bool = False
    draws: Array | None = None
    """For a random result: the `moments` of many draws."""
    selects: tuple[Array, int] | None = None
    """For indices that may tie: the values that they select from, and the axis."""
    counted_in: tuple[Array, int] | None = None
    """For a mode, which any value as frequent may be: the values, and the axis."""
    unordered_axis: int | None = None


@dataclass
class Case:
    name: str
    graph: Json
    inputs: dict[str, Tensor]
    expected: dict[str, Expected] = field(default_factory=dict)
    """The outputs, and the inputs that changed."""
    error: str | None = None
    """PyTorch's message, if it refuses the graph."""

    def is_random(self) -> bool:
        return any(expected.draws is not None for expected in self.expected.values())


@dataclass
class Recording:
    cases: list[Case] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The samples that gave no case, each with the reason."""
    decomposed: set[str] = field(default_factory=set)
    """Ops that were recorded as their parts. Once fusec has one of them, the recording is stale."""


def with_symbolic_sizes(graph: Json) -> Json:
    """Each input extent above 1 becomes a symbol, and equal extents share one."""
    graph = copy.deepcopy(graph)
    for entry in graph["inputs"]:
        entry["shape"] = [f"s{extent}" if extent > 1 else extent for extent in entry["shape"]]
    return graph


def with_bare_names(graph: Json) -> Json:
    """`aten.add.Tensor` becomes `add`, so that the arguments must choose the overload."""
    graph = copy.deepcopy(graph)
    for node in graph["nodes"]:
        if node["op"].startswith("aten."):
            node["op"] = node["op"].split(".")[1]
    return graph
