"""Rewrites an exported program so that weights which share memory are one input."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from .casts import exposed_storages, storage_of
from .manifest import Layout
from .translate import value_of

aten = torch.ops.aten


@dataclass(frozen=True)
class Weight:
    node: Node
    name: str
    tensor: torch.Tensor

    @property
    def span(self) -> range:
        """Its bytes within its storage, gaps included."""
        x, width = self.tensor, self.tensor.element_size()
        start = int(x.storage_offset()) * width
        return range(start, start + Layout(list(x.shape), list(x.stride()), width).span * width)

    @property
    def view(self) -> tuple[Any, ...]:
        x = self.tensor
        return self.span, x.shape, x.stride(), x.dtype, x.is_conj(), x.is_neg()


def stored_tensors(program: Any) -> dict[str, Any]:
    return {**program.state_dict, **program.constants}


def overlapping_groups(program: Any) -> Iterator[list[Weight]]:
    """Each is in the program's order."""
    stored, nodes = stored_tensors(program), program.graph.find_nodes(op="placeholder")
    storages: dict[StorageWeakRef, list[Weight]] = {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        x = stored.get(spec.target)
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel():
            weight = Weight(node, spec.target, x)
            storages.setdefault(StorageWeakRef(x.untyped_storage()), []).append(weight)
    for weights in storages.values():
        groups: list[list[Weight]] = []
        end = 0
        for weight in sorted(weights, key=lambda weight: weight.span.start):
            if weight.span.start >= end:
                groups.append([])
            groups[-1].append(weight)
            end = max(end, weight.span.stop)
        yield from (sorted(group, key=lambda w: w.node) for group in groups if len(group) > 1)


def store(program: Any, weight: Weight, tensor: torch.Tensor) -> Weight:
    """Gives a weight's input another tensor."""
    if isinstance(weight.tensor, torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    holder = program.state_dict if weight.name in program.state_dict else program.constants
    holder[weight.name] = tensor
    with value_of(weight.node).fake_mode:
        weight.node.meta["val"] = torch.empty(
            tensor.shape, dtype=tensor.dtype, device=tensor.device
        )
    return Weight(weight.node, weight.name, tensor)


def as_block(
    x: torch.Tensor, axes: list[int], start: int, length: int
) -> tuple[int, list[int], list[int]] | None:
    """A row-major array of which `x` is a block, given where `x` starts among `length` elements.

    Gives the array's start, its extents and the block's corner. It has `axes`, and one more for
    the gaps between elements.
    """
    steps = [*map(x.stride, axes), 1]
    if 0 in steps or any(outer % inner for outer, inner in itertools.pairwise(steps)):
        return None
    sizes = [*(x.shape[axis] for axis in axes), 1]
    extents = [sizes[0], *(outer // inner for outer, inner in itertools.pairwise(steps))]
    first = min(start, length - math.prod(extents))
    corner = [(start - first) // step % n for step, n in zip(steps, extents, strict=True)]
    fits = all(c + size <= n for c, size, n in zip(corner, sizes, extents, strict=True))
    return (first, extents, corner) if first >= 0 and fits else None


def add_view(graph: torch.fx.Graph, whole: Weight, part: Weight) -> Node:
    """Adds the calls that take `part` out of `whole`, which is contiguous."""

    def call(op: Any, source: Node, *args: Any) -> Node:
        node = graph.call_function(op, (source, *args))
        with value_of(source).fake_mode:
            node.meta["val"] = op(value_of(source).detach(), *args)
        return node

    x, flat = part.tensor, call(aten.view.default, whole.node, [-1])
    if x.dtype != whole.tensor.dtype:
        flat = call(aten.view.dtype, flat, x.dtype)
    start = (part.span.start - whole.span.start) // x.element_size()
    axes = sorted((a for a in range(x.dim()) if x.shape[a] > 1), key=lambda a: -x.stride(a))
    if block := as_block(x, axes, start, value_of(flat).numel()):
        # PyTorch cannot functionalize a write through `as_strided`, so slices come first.
        first, extents, corner = block
        view = call(aten.slice.Tensor, flat, 0, first, first + math.prod(extents))
        view = call(aten.view.default, view, extents)
        for i, extent in enumerate([*(x.shape[a] for a in axes), 1]):
            view = call(aten.slice.Tensor, view, i, corner[i], corner[i] + extent)
        view = call(aten.permute.default, view, [*map(axes.index, sorted(axes)), len(axes)])
        view = call(aten.view.default, view, list(x.shape))
    else:
        view = call(aten.slice.Tensor, flat, 0, start)
        view = call(aten.as_strided.default, view, list(x.shape), list(x.stride()))
    view = call(aten._conj.default, view) if x.is_conj() else view
    return call(aten._neg_view.default, view) if x.is_neg() else view


def flat_tensor(group: list[Weight], span: range) -> torch.Tensor:
    """The span of their storage, and the rest of its last row where the storage has it."""
    x = min((weight.tensor for weight in group), key=torch.Tensor.element_size)
    rows = (max(w.tensor.stride(), default=1) * w.tensor.element_size() for w in group)
    stop = min(span.stop + -len(span) % max(1, *rows), x.untyped_storage().nbytes())
    start, length = span.start // x.element_size(), (stop - span.start) // x.element_size()
    return x.new_empty(0).set_(x.untyped_storage(), start, [length])  # type: ignore[call-overload,no-any-return]


def share_weights(program: Any) -> dict[str, str | None]:
    """Returns the weights whose inputs get another name, or None if they are inputs no more.

    A tied weight is read from its twin, and a view from the weight that holds it. If none holds
    the others and one is written, their storage becomes an input.
    """
    graph, exposed = program.graph, exposed_storages(program.graph_module)
    first_call = graph.find_nodes(op="placeholder")[-1].next if stored_tensors(program) else None
    names: dict[str, str | None] = {}

    def drop(weight: Weight) -> None:
        names[weight.name] = None
        store(program, weight, weight.tensor.new_empty(0))

    for group in list(overlapping_groups(program)):
        is_written = any(storage_of(weight.node) in exposed for weight in group)
        views: dict[tuple[Any, ...], Weight] = {}
        for weight in group:
            if (twin := views.setdefault(weight.view, weight)) is not weight:
                weight.node.replace_all_uses_with(twin.node)
                drop(weight)
        parts = list(views.values())
        span = range(min(w.span.start for w in parts), max(w.span.stop for w in parts))
        plain = [w for w in parts if w.tensor.is_contiguous() and not any(w.view[-2:])]
        whole = next((weight for weight in plain if weight.span == span), None)
        if len(parts) == 1 or not (whole or is_written):
            continue
        readers = {weight.node: list(weight.node.users) for weight in parts}
        if whole is None:
            whole = store(program, parts[0], flat_tensor(parts, span))
            names[whole.name] = f"{whole.name}.storage"
        for part in parts:
            if part is not whole:
                with graph.inserting_before(first_call):
                    view = add_view(graph, whole, part)
                for reader in readers[part.node]:
                    reader.replace_input_with(part.node, view)
                if part.node is not whole.node:
                    drop(part)
    if names:
        renew_output_names(program)
    return names


def renew_output_names(program: Any) -> None:
    """A weight that is returned may have been replaced."""
    results = program.graph.output_node().args[0]
    for result, spec in zip(results, program.graph_signature.output_specs, strict=True):
        if isinstance(result, Node):
            spec.arg.name = result.name
    program.graph_module.recompile()
