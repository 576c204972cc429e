"""Brings PyTorch's trace of `flex_attention` to the form of fusec's op."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from .errors import UnsupportedError
from .translate import graph_modules, value_of

FLEX_ATTENTION = torch.ops.higher_order.flex_attention
BLOCK_MASK, MASK_MOD = 4, -1
"""The place of the block mask among the call's arguments, and of the mask's function in that."""


def simplify_flex(module: GraphModule) -> None:
    """Drops the lists of blocks, which fusec finds itself, and spells out indexing."""
    for owner in graph_modules(module):
        calls = owner.graph.find_nodes(op="call_function", target=FLEX_ATTENTION)
        builders: set[Node] = set()
        for call in calls:
            builders |= ancestors(call.args[BLOCK_MASK])
            for function in functions_of(call):
                spell_indexing(getattr(owner, str(function.target)))
            forget_blocks(call)
        if calls:
            drop_unused(owner, builders)


def functions_of(call: Any) -> tuple[Node, Node]:
    """Those for the score and for the mask."""
    return call.args[3], call.args[BLOCK_MASK][MASK_MOD]


def spell_indexing(function: GraphModule) -> None:
    for node in list(function.graph.nodes):
        if node.target is torch.ops.higher_order.flat_apply:
            if not str(node.args[2]).endswith("ModIndex"):
                raise UnsupportedError("a function of flex_attention calls an autograd.Function")
            node.target, node.args = torch.ops.aten.index.Tensor, (node.args[3], [*node.args[4:]])
        elif node.target is torch.ops.aten._assert_tensor_metadata.default:
            function.graph.erase_node(node)  # It saw a narrow score, and narrow indices.
    drop_unused(function, set())


def forget_blocks(call: Any) -> None:
    """One block stands in, so that PyTorch can still trace the call."""
    query = value_of(call.args[0])

    def zeros(rank: int) -> Node:
        options = {"dtype": torch.int32, "device": query.device}
        node: Node = call.graph.call_function(torch.ops.aten.zeros.default, ([1] * rank,), options)
        node.meta = call.args[0].meta | {"val": query.new_zeros([1] * rank, dtype=torch.int32)}
        return node

    with call.graph.inserting_before(call):
        stand_ins = [
            zeros(value_of(part).dim()) if isinstance(value_of_part(part), torch.Tensor) else part
            for part in call.args[BLOCK_MASK]
        ]
    call.update_arg(BLOCK_MASK, tuple(stand_ins))


def value_of_part(part: Any) -> Any:
    return value_of(part) if isinstance(part, Node) else part


def ancestors(parts: Any) -> set[Node]:
    found: set[Node] = set()
    pending = [part for part in parts if isinstance(part, Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def is_under_vmap(node: Node) -> bool:
    value = value_of(node)
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_batchedtensor(value)


def drop_unused(module: GraphModule, builders: set[Node]) -> None:
    """The `builders` of a block mask leave calls of vmap behind, checks, and writes in place."""

    def has_effect(node: Node) -> bool:
        if node.op != "call_function":
            return node.is_impure()
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            return node.args[0] not in builders
        if "_functorch" in getattr(node.target, "__module__", ""):
            return False
        return node.is_impure() and not (node in builders and is_under_vmap(node))

    module.graph.eliminate_dead_code(has_effect)
    module.recompile()
