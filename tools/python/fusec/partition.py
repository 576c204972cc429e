"""Divides the calls of a functional FX graph into groups, each of which can run as one call."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass

import torch
from torch.fx import Node

from .translate import is_item, value_of
from .updates import is_update, is_view, overtaken


@dataclass(frozen=True)
class Group:
    members: list[Node]
    """What it alone computes, in the graph's order."""
    nodes: list[Node]
    """Those, and the free nodes that they read."""
    inputs: list[Node]
    outputs: list[Node]
    updates: list[Node]
    """The members that write inputs."""


def call_of(node: Node) -> Node:
    return node.all_input_nodes[0] if is_item(node) else node


def items_of(call: Node) -> list[Node]:
    return [call, *filter(is_item, call.users)]


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = value_of(node)
    values = value if isinstance(value, tuple | list) else [value]
    return [x for x in values if isinstance(x, torch.Tensor)]


def operands(node: Node) -> list[Node]:
    """The call's inputs, except sizes, which each group computes for itself."""
    return [operand for operand in node.all_input_nodes if tensors_of(operand)]


def predecessors(node: Node) -> list[Node]:
    """The calls that must run no later than this one."""
    return node.all_input_nodes + (overtaken(node) if is_update(node) else [])


def hint(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def most_elements(nodes: Iterable[Node]) -> int:
    return max((math.prod(map(hint, x.shape)) for n in nodes for x in tensors_of(n)), default=0)


def is_free(call: Node) -> bool:
    """Views and constants are repeated in each group that reads them, and are never its outputs.

    So no view is ever copied, and what eager sees of a view aliases its base as it should.
    """
    is_random = torch.Tag.nondeterministic_seeded in call.target.tags
    return is_view(call) or not (operands(call) or is_random)


def find_levels(
    nodes: list[Node], fused: Container[Node], free: Container[Node]
) -> dict[Node, int]:
    """Fused calls get even levels and eager ones odd, so no path leaves a level and returns."""
    levels: dict[Node, int] = {}
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        level = -1
        for source in predecessors(node):
            level = max(level, levels[source])
            successors[source].append(node)
        if node in fused:
            level += level % 2
        elif node not in free:
            level |= 1
        levels[node] = level

    # A call moves on to its first reader, so that a value which the backward pass recomputes is
    # never stored. A reduction stays with its larger operand.
    for call in reversed(nodes):
        if is_item(call) or is_update(call) or not (call in fused or call in free):
            continue
        items = items_of(call)
        readers = [u for x in items for u in successors[x] if u not in items and u.op != "output"]
        first = min((levels[reader] for reader in readers), default=levels[call])
        is_reduction = most_elements([call]) < most_elements(operands(call))
        if call in free or (first % 2 == 0 and not is_reduction):
            levels.update(dict.fromkeys(items, first))
    return levels


def make_group(members: list[Node], free: Container[Node], order: dict[Node, int]) -> Group:
    inside, pending = set(members), list(members)
    inputs: dict[Node, None] = {}
    while pending:
        for operand in operands(pending.pop()):
            if operand in free and operand not in inside:
                inside.add(operand)
                pending.append(operand)
            elif operand not in inside:
                inputs[operand] = None
    own = set(members)

    def escapes(node: Node) -> bool:
        pending = list(node.users)
        while pending:
            if (reader := pending.pop()) in free:
                pending += reader.users
            elif reader not in own:
                return True
        return False

    outputs = [node for node in members if not is_update(node) and escapes(node)]
    updates = list(filter(is_update, members))
    return Group(members, sorted(inside, key=order.__getitem__), list(inputs), outputs, updates)


def partition(graph: torch.fx.Graph, supported: Container[Node]) -> list[Group]:
    """`supported` holds the calls that a group may have."""
    nodes = list(graph.nodes)
    chosen = [node for node in nodes if call_of(node) in supported]
    free = {node for node in chosen if is_free(call_of(node))}
    fused = set(chosen) - free
    levels = find_levels(nodes, fused, free)
    members: dict[int, list[Node]] = {}
    for node in filter(fused.__contains__, nodes):
        members.setdefault(levels[node], []).append(node)
    order = {node: position for position, node in enumerate(nodes)}
    groups = [make_group(group, free, order) for group in members.values()]
    return [group for group in groups if group.outputs or group.updates]
