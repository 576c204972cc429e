"""Checks a call's inputs against a manifest, and finds its symbols."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .aten import TORCH_DTYPES
from .errors import RefusedError
from .manifest import Json, Layout, evaluate, possible_names
from .overlap import layout_of, overlaps_itself

Equations = list[tuple[int | str, int]]
"""Each has a size, and the value that it must have."""

LIMITS = ("min", "max", "multiple_of")


@dataclass(frozen=True)
class Binding:
    """What all calls with the same shapes, strides, dtypes and devices have in common."""

    device: torch.device
    sizes: dict[str, int]
    copies: dict[int, Layout]
    """The inputs that are not where or how the graph wants them, by position."""
    outputs: list[tuple[list[int], list[int], torch.dtype]]
    """Each one's shape, strides and dtype."""


def python_type(dtype: torch.dtype) -> type:
    if dtype.is_complex or dtype.is_floating_point:
        return complex if dtype.is_complex else float
    return bool if dtype == torch.bool else int


def scalar_type(entry: Json) -> type:
    return python_type(TORCH_DTYPES[entry["dtype"]])


def check_kind(entry: Json, value: Any) -> None:
    name, dtype = entry["name"], TORCH_DTYPES[entry["dtype"]]
    if "shape" not in entry:
        widths = [bool, int, float, complex]
        if not isinstance(value, tuple(widths[: widths.index(scalar_type(entry)) + 1])):
            raise TypeError(f"{name} must be a Python {scalar_type(entry).__name__}, not {value!r}")
    elif not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        raise TypeError(f"{name} must be a strided tensor, not {type(value).__name__}")
    elif value.dtype != dtype:
        raise TypeError(f"{name} must have the dtype {dtype}, not {value.dtype}")
    elif value.dim() != len(entry["shape"]):
        raise RefusedError(f"{name} must have the shape {entry['shape']}, not {list(value.shape)}")


def solve(equations: Equations, symbols: set[str], sizes: dict[str, int]) -> None:
    """Adds to `sizes` each symbol that is the only unknown in a size and enters it linearly."""
    count = -1
    while count < len(sizes):
        count = len(sizes)
        for size, actual in equations:
            unknown = (symbols & possible_names(size)) - set(sizes)
            if len(unknown) == 1:
                name = unknown.pop()
                start, next_up = (evaluate(size, sizes | {name: n}) for n in (0, 1))
                guess = (actual - start) // (next_up - start) if next_up != start else 0
                if next_up != start and evaluate(size, sizes | {name: guess}) == actual:
                    sizes[name] = guess


def find_sizes(manifest: Json, values: Sequence[Any], given: Mapping[str, int]) -> dict[str, int]:
    sizes = dict(given)
    extents: Equations = []
    strides: Equations = []
    idle_strides: Equations = []  # Of axes that are never stepped along.
    for entry, value in zip(manifest["inputs"], values, strict=True):
        if "shape" in entry:
            extents += zip(entry["shape"], value.shape, strict=True)
            for size, extent, step in zip(
                entry["strides"], value.shape, value.stride(), strict=True
            ):
                (strides if extent > 1 and value.numel() else idle_strides).append((size, step))
        elif scalar_type(entry) is int:
            sizes[entry["name"]] = int(value)
    symbols = {symbol["name"] for symbol in manifest["symbols"]}
    for equations in (extents, extents + strides, extents + strides + idle_strides):
        solve(equations, symbols, sizes)
    if missing := sorted(symbols - set(sizes)):
        raise RefusedError(f"the inputs' shapes give no value for {', '.join(missing)}")
    for symbol in manifest["symbols"]:
        size, limits = sizes[symbol["name"]], {k: symbol[k] for k in LIMITS if k in symbol}
        if not symbol["min"] <= size <= symbol.get("max", size) or size % symbol["multiple_of"]:
            raise RefusedError(f"{symbol['name']} is {size}, against its limits {limits}")
    return sizes


def find_device(values: Sequence[Any], default: torch.device | None) -> torch.device:
    """As in PyTorch, a 0-d tensor on the CPU goes with any device."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    devices = {x.device for x in tensors if x.dim() or not x.is_cpu}
    if len(devices) > 1:
        raise RefusedError(f"the inputs are on several devices: {sorted(map(str, devices))}")
    on_gpu = not tensors and torch.cuda.is_available()
    device = devices.pop() if devices else default or torch.device("cuda" if on_gpu else "cpu")
    if device.type not in ("cpu", "cuda"):
        raise RefusedError(f"fusec runs on CUDA and CPU tensors, not on {device}")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def has_strides(tensor: torch.Tensor, layout: Layout) -> bool:
    axes = zip(layout.shape, layout.strides, tensor.stride(), strict=True)
    return not tensor.numel() or all(n == 1 or wanted == actual for n, wanted, actual in axes)


def check_requirements(manifest: Json, sizes: Mapping[str, int]) -> None:
    """Before the outputs are made, whose shapes may mean nothing otherwise."""
    for requirement in manifest["requirements"]:
        if not evaluate(requirement["condition"], sizes):
            raise RefusedError(f"{requirement['message']} (at {dict(sizes)})")


def bind(
    manifest: Json, values: Sequence[Any], given: Mapping[str, int], default: torch.device | None
) -> Binding:
    inputs = list(zip(manifest["inputs"], values, strict=True))
    for entry, value in inputs:
        check_kind(entry, value)
    sizes, device = find_sizes(manifest, values, given), find_device(values, default)
    copies = {}
    for position, (entry, value) in enumerate(inputs):
        if "shape" not in entry:
            continue
        layout = Layout.of(entry, sizes)
        if layout.shape != list(value.shape):
            raise RefusedError(
                f"{entry['name']} must have the shape {entry['shape']}, here {layout.shape}, "
                f"not {list(value.shape)}"
            )
        if entry.get("updated") and overlaps_itself(layout_of(value)):
            raise RefusedError(f"{entry['name']} is updated, but its elements overlap")
        is_lazy = value.is_conj() or value.is_neg()
        if is_lazy or value.device != device or not has_strides(value, layout):
            if overlaps_itself(layout):
                raise RefusedError(f"{entry['name']} must have the strides {layout.strides}")
            copies[position] = layout
    check_requirements(manifest, sizes)
    layouts = [(Layout.of(entry, sizes), entry["dtype"]) for entry in manifest["outputs"]]
    outputs = [(layout.shape, layout.strides, TORCH_DTYPES[dtype]) for layout, dtype in layouts]
    return Binding(device, sizes, copies, outputs)
