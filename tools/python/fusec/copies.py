"""Settles the calls that copy at some sizes and give a view at others.

`x.t().contiguous()` is `x` itself if `x` has one row. That shows only if one of them is written
and the other is read later. Then it is a branch on a size, which the launch must check.
"""

import math
from collections.abc import Iterable

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_bool, has_free_symbols
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef

from .branches import Branches
from .casts import storage_of, written_storages
from .errors import UnsupportedError
from .sources import line_of_node
from .translate import graph_modules, value_of

aten = torch.ops.aten

RESHAPES = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel)


def storages_of(nodes: Iterable[Node]) -> set[StorageWeakRef]:
    return {storage_of(node) for node in nodes if isinstance(value_of(node), torch.Tensor)}


def is_needed_after(node: Node, storage: StorageWeakRef) -> bool:
    """Whether the caller or a later call can see the storage."""
    later = [n for reader in node.graph.nodes if reader > node for n in reader.all_input_nodes]
    return storage in storages_of([*node.graph.find_nodes(op="placeholder"), *later])


def record_branch(node: Node, branches: Branches) -> None:
    source, branches.line = value_of(node.args[0]), line_of_node(node)
    with source.fake_mode:
        args, kwargs = map_arg((node.args, node.kwargs), value_of)
        result = node.target(*args, **kwargs)
    branches.line = None
    if StorageWeakRef(result.untyped_storage()) == storage_of(node.args[0]):
        raise UnsupportedError(f"the example alone makes this a view: {line_of_node(node)}")


def settle_format(node: Node, branches: Branches) -> None:
    """`to` copies to change the format, and the shape (N, 1, 1, 1) is never channels last."""
    source = value_of(node.args[0])
    if source.dim() not in (4, 5) or source.dtype != value_of(node).dtype:
        return
    branches.line = line_of_node(node)
    guard_bool(math.prod(source.shape[1:]) == 1)
    branches.line = None
    # With one channel, the format shows only in a stride that a graph ignores.
    if storage_of(node) == storage_of(node.args[0]):
        node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
    else:
        layout = {"memory_format": node.kwargs["memory_format"]}
        node.target, node.args, node.kwargs = aten.clone.default, node.args[:1], layout


def settle_graph(graph: Graph, written: set[StorageWeakRef], branches: Branches) -> None:
    for node in list(graph.nodes):
        op = getattr(node.target, "overloadpacket", None)
        has_format = node.kwargs.get("memory_format") not in (None, torch.preserve_format)
        if op is aten.to and has_format and storages_of([node, node.args[0]]) & written:
            settle_format(node, branches)
        if op not in (*RESHAPES, aten.contiguous) or not has_free_symbols(value_of(node.args[0])):
            continue
        source = node.args[0]
        if storage_of(node) == storage_of(source) or not storages_of([node, source]) & written:
            continue
        if is_needed_after(node, storage_of(source)):
            record_branch(node, branches)
        layout = {"memory_format": node.kwargs.get("memory_format", torch.contiguous_format)}
        with graph.inserting_before(node), value_of(source).fake_mode:
            copy = graph.call_function(aten.clone.default, (source,), layout)
            copy.meta = node.meta | {"val": value_of(source).clone(**layout)}
        node.update_arg(0, copy)


def settle_copies(module: GraphModule, branches: Branches) -> None:
    written = written_storages(module)
    for each in graph_modules(module):
        settle_graph(each.graph, written, branches)
        each.recompile()
