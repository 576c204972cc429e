"""Keeps the casts that change nothing in an export, since under `--autocast` they may."""

from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from .translate import graph_modules, value_of


def storage_of(node: Node) -> StorageWeakRef:
    return StorageWeakRef(value_of(node).untyped_storage())


def exposed_operands(node: Node) -> Iterator[Node]:
    """Those for which the call could tell a copy from an alias."""
    schema = getattr(node.target, "_schema", None)
    if node.op == "call_function" and (
        schema is None or schema.is_mutable or "as_strided" in schema.name
    ):
        operands = tree_leaves(node.args[:1] if schema and schema.name.endswith("_") else node.args)
        for operand in operands + tree_leaves(node.kwargs):
            if isinstance(operand, Node) and isinstance(value_of(operand), torch.Tensor):
                yield operand


def written_storages(module: GraphModule) -> set[StorageWeakRef]:
    writes = [n for each in graph_modules(module) for n in each.graph.nodes if is_write(n)]
    return {storage_of(operand) for node in writes for operand in exposed_operands(node)}


def is_write(node: Node) -> bool:
    return bool(hasattr(node.target, "_schema") and node.target._schema.is_mutable)


def exposed_storages(module: GraphModule) -> set[StorageWeakRef]:
    return {storage_of(each) for node in module.graph.nodes for each in exposed_operands(node)}


def keep_casts(module: GraphModule) -> None:
    """PyTorch's decompositions drop a `to` that returns its operand, but not a copy."""
    exposed = exposed_storages(module)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.to.dtype):
        source, dtype, *options = node.args
        is_plain = not options and not node.kwargs
        if is_plain and value_of(source).dtype == dtype and storage_of(source) not in exposed:
            node.target = torch.ops.aten._to_copy.default
            node.args, node.kwargs = (source,), {"dtype": dtype}
    module.recompile()
