"""Turns the copies with which AOTAutograd ends a graph into updates that a part can make in place.

A function that writes one row of an input is traced as a scatter into a new tensor, which later
calls read and which is copied into the input at the end. Here that copy moves up to the scatter,
and the later calls read the input. A part with both then writes the row and nothing else.
"""

import contextlib
from collections.abc import Container, Iterable, Iterator

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .casts import is_write
from .sizes import expression
from .translate import is_item, value_of

aten = torch.ops.aten

SCATTERS = {
    aten.diagonal_scatter,
    aten.index_add,
    aten.index_copy,
    aten.index_fill,
    aten.index_put,
    aten.index_reduce,
    aten.put,
    aten.scatter,
    aten.scatter_add,
    aten.scatter_reduce,
    aten.select_scatter,
    aten.slice_scatter,
}


def is_update(node: Node) -> bool:
    """Whether it copies into an input. Its result is that input, as the update leaves it."""
    return node.target is aten.copy_.default and (
        node.args[0].op == "placeholder" or is_update(node.args[0])
    )


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def is_scatter(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in SCATTERS


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def views_of(node: Node) -> Iterator[Node]:
    """The node itself too."""
    yield node
    for user in node.users:
        if is_view(user) and user.args[0] is node:
            yield from views_of(user)


def overtaken(update: Node) -> list[Node]:
    """The calls that read what an update overwrites, and so must not run after it."""
    readers = {user: None for view in views_of(update.args[0]) for user in view.users}
    return [r for r in readers if r is not update and r.op != "output" and not is_view(r)]


def ends_in_update(node: Node) -> bool:
    """Whether the value is only a step towards an update, and so is never stored."""
    return bool(node.users) and all(
        is_update(user) or ((is_scatter(user) or is_view(user)) and ends_in_update(user))
        for user in node.users
    )


def fits(node: Node, target: Node) -> bool:
    """Whether it has the shape, the dtype and the device of `target`."""
    a, b = ((x.dtype, x.device, *map(expression, x.shape)) for x in map(value_of, (node, target)))
    return a == b


def versions_of(target: Node, final: Node) -> list[Node]:
    """What an input holds after each scatter on the way to `final`, where something reads that."""
    chain = [final]
    while is_scatter(chain[-1]) or is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    if chain[-1] is not target:
        return [final]
    earlier = {
        base_of(node): node
        for node in reversed(chain)
        if base_of(node) not in (target, base_of(final)) and fits(node, target)
    }
    steps = set(chain)

    def is_read(node: Node) -> bool:
        return any(
            not (user in steps or is_view(user) or ends_in_update(user))
            for view in views_of(node)
            for user in view.users
        )

    return [*filter(is_read, earlier.values()), final]


def keeps_storage(reader: Node) -> bool:
    """Whether a reader could tell a value from an input that holds the same elements."""
    views = list(views_of(reader)) if is_view(reader) else []
    return any(
        node.op == "output" or "as_strided" in str(node.target)
        for node in [reader, *(user for view in views for user in view.users)]
    )


def retrace(views: Iterable[Node], base: Node, value: torch.Tensor) -> None:
    """Gives views of `base` the fake values that they have if its own is `value`."""
    values = {base: value}
    with value.fake_mode:
        for view in views:
            args, kwargs = map_arg((view.args, view.kwargs), lambda n: values.get(n, value_of(n)))
            values[view] = view.target(*args, **kwargs)
    del values[base]
    for view, fake in values.items():
        view.meta["val"] = fake


def redirect(reader: Node, version: Node, update: Node) -> None:
    """Lets it read the updated input, unless it takes a view that the input's strides rule out."""
    with contextlib.suppress(RuntimeError, ValueError):
        retrace(views_of(reader) if is_view(reader) else [], version, value_of(update))
        reader.replace_input_with(version, update)


def return_views_of_inputs(graph: torch.fx.Graph, aliases: Container[int]) -> None:
    """AOTAutograd remakes the outputs at these positions from the inputs, and ignores the values.

    So the views are taken of the input and not of its new value, which then need not be stored.
    """
    output = graph.output_node()
    targets = {
        node.args[1]: node.args[0]
        for node in filter(is_update, graph.nodes)
        if fits(node.args[1], node.args[0])
    }

    def of_input(node: Node) -> Node:
        if node in targets or not is_view(node):
            return targets.get(node, node)
        source = of_input(node.args[0])
        with graph.inserting_before(output):
            return graph.node_copy(node, lambda arg: source if arg is node.args[0] else arg)

    output.args = ([of_input(x) if i in aliases else x for i, x in enumerate(output.args[0])],)
    graph.eliminate_dead_code()


def hoist_updates(graph: torch.fx.Graph) -> None:
    """Moves each update to the first place where its value is known and the old one is dead."""
    if not all(is_update(node) for node in graph.nodes if is_write(node)):
        return
    for last in list(filter(is_update, graph.nodes)):
        target, final = last.args[:2]
        versions = versions_of(target, final)
        for version in versions:
            if version is final:
                update = last
                update.update_arg(0, target)
            else:
                with graph.inserting_before(last):
                    update = graph.call_function(aten.copy_.default, (target, version))
            update.meta["val"] = value_of(target)
            waits_for = [n for n in overtaken(update) if n is not last]
            inputs = graph.find_nodes(op="placeholder")
            place = max([inputs[-1], target, version, *waits_for])
            if place.next is not update:
                place.append(update)
            base = base_of(version)
            is_new = base.op != "placeholder" and not is_update(base)
            if is_new and fits(version, target):
                for reader in list(version.users):
                    if reader > update and not keeps_storage(reader):
                        redirect(reader, version, update)
            target = update
