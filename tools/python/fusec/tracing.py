"""Runs torch.export, and leaves a program of the ops that fusec has."""

import contextlib
import functools
import inspect
import math
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._decomp import get_decompositions
from torch._higher_order_ops.scan import scan_op
from torch.export import exported_program
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves, tree_map_only

from .aliases import CopyingDropout, hides_alias, reveal_aliases, storages
from .branches import Branches, decompose
from .casts import keep_casts, written_storages
from .copies import settle_copies
from .cpu_norms import has_empty_statistics, is_mixed_norm, opened_batch_norm, widening_rules
from .custom_ops import is_custom
from .errors import UnsupportedError
from .flex import FLEX_ATTENTION, simplify_flex
from .gradients import StopAtGradients, below_autograd
from .recurrent import whole_networks
from .sharing import share_weights
from .sizes import SYMBOLIC
from .sources import line_of_frames
from .translate import MATHS, graph_modules, is_item, is_known, value_of

CONTROL_OPS = (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop, scan_op)


@dataclass(frozen=True)
class Traced:
    program: Any
    """PyTorch's ExportedProgram."""
    dims: list[dict[int, Any]]
    """For each leaf of the arguments, the entries that `dynamic_shapes` has for its axes."""
    holders: list[str]
    """For each leaf of the arguments, the name of its parameter."""
    branches: Branches
    weight_names: dict[str, str | None]
    """As `share_weights` gives them."""


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(function, types.BuiltinFunctionType):  # It has no signature.
            function = functools.partial(lambda call, *a, **k: call(*a, **k), function)
        self.forward = function
        if isinstance(function, types.FunctionType):
            # torch.export notes the source lines only of frames that are called `forward`.
            code, closure = function.__code__.replace(co_name="forward"), function.__closure__
            renamed = types.FunctionType(
                code, function.__globals__, None, function.__defaults__, closure
            )
            renamed.__kwdefaults__ = function.__kwdefaults__
            self.forward = renamed


def leaf_dims(value: Any, dims: Any) -> Iterator[dict[int, Any]]:
    """A dynamic integer counts as having the axis 0."""
    if dims is not None and isinstance(value, torch.Tensor):
        yield dims if isinstance(dims, dict) else dict(enumerate(dims))
    elif isinstance(value, int):
        yield {0: dims}
    elif isinstance(dims, dict) and isinstance(value, dict):
        for key, item in value.items():
            yield from leaf_dims(item, dims.get(key))
    elif isinstance(dims, tuple | list) and isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        for item, item_dims in zip(items, dims, strict=False):
            yield from leaf_dims(item, item_dims)
    else:
        yield from ({} for _ in tree_leaves(value))


def stand_in(example: torch.Tensor) -> torch.Tensor:
    """A tensor like it that aliases nothing, or PyTorch would trace the aliasing into the graph."""
    is_plain = type(example) in (torch.Tensor, torch.nn.Parameter)
    if not is_plain or example.layout != torch.strided or example.is_nested:
        return example
    tensor = example.new_empty_strided(example.shape, example.stride())
    tensor.__dict__.update(example.__dict__)  # It has the marks of `mark_dynamic`.
    return tensor.requires_grad_(example.requires_grad and example.is_leaf)


def is_arithmetic(node: Node) -> bool:
    """On Python numbers. It is written where it is read, and only if no formula will do."""
    readers = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)
    return isinstance(value_of(node), SYMBOLIC) and node.target not in readers


def calls(module: GraphModule) -> list[Node]:
    nodes = [node for node in module.graph.nodes if node.op == "call_function"]
    return [node for node in nodes if not is_item(node) and not is_arithmetic(node)]


def subgraph_of(node: Any) -> GraphModule | None:
    """The function that an argument of a control op names."""
    is_attribute = isinstance(node, Node) and node.op == "get_attr"
    found = getattr(node.graph.owning_module, node.target, None) if is_attribute else None
    return found if isinstance(found, GraphModule) else None


def nested_nodes(node: Node) -> Iterator[Node]:
    """The node, and those of the subgraphs that it runs."""
    yield node
    for module in filter(None, map(subgraph_of, node.all_input_nodes)):
        for inner in module.graph.nodes:
            yield from nested_nodes(inner)


def with_known_ops(program: Any) -> Any:
    """Opens the ops that fusec lacks, where PyTorch knows how."""
    modules = graph_modules(program.graph_module)
    nodes = [node for module in modules for node in calls(module)]
    opened = {node.target: opened_batch_norm for node in nodes if has_empty_statistics(node)}
    if not (opened or any(map(is_mixed_norm, nodes))) and all(
        op in (*CONTROL_OPS, FLEX_ATTENTION) or is_known(op) or is_custom(op)
        for op in {node.target for node in nodes}
    ):
        return program
    keep_casts(program.graph_module)
    # Functionalization makes this of a batch norm that trains.
    norm = get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
    rules = [*torch.export.default_decompositions().items(), *norm.items()]
    written = written_storages(program.graph_module)
    aliasing = {node.target for node in nodes if hides_alias(node) and storages(node) & written}
    whole = {op for op, _ in rules if is_known(op)} - aliasing
    table = {op: rule for op, rule in rules if op not in whole} | widening_rules() | opened
    # That pass gives a buffer's readers the source of a `copy_`, neither broadcast nor cast.
    with mock.patch.object(exported_program, "_remove_unnecessary_copy_op_pass", lambda *a: a):
        return program.run_decompositions(
            {op: functools.partial(decompose, rule) for op, rule in table.items()}
        )


@contextlib.contextmanager
def symbolic_maths() -> Iterator[None]:
    """Lets `math.sqrt` and its like take a dynamic size, which they would otherwise fix."""

    def either(plain: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x: symbolic(x) if isinstance(x, SYMBOLIC) else plain(x)

    with contextlib.ExitStack() as patches:
        for name in MATHS:
            function = either(getattr(math, name), getattr(torch, f"_sym_{name}"))
            patches.enter_context(mock.patch.object(math, name, function))
        yield


def export_program(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    try:
        with symbolic_maths(), CopyingDropout(), whole_networks():
            return torch.export.export(
                module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
            )
    except GuardOnDataDependentSymNode as error:
        line = line_of_frames(traceback.walk_tb(error.__traceback__))
        raise UnsupportedError(
            f"a size or a branch depends on a tensor's data; torch.cond can branch on it\n"
            f"    at {line}"
        ) from error


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    branches: Branches,
    has_gradients: bool,
) -> Traced:
    """Raises NeedsGradients if the function computes some, unless `has_gradients` says so."""
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    if isinstance(dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
    arguments = inspect.signature(module.forward).bind_partial(*args).arguments | kwargs
    dims = list(leaf_dims(arguments, dynamic_shapes))
    holders = [name for name, value in arguments.items() for _ in tree_leaves(value)]
    with branches.watching(module):
        with below_autograd(module) if has_gradients else StopAtGradients():
            program = export_program(module, args, kwargs, dynamic_shapes)
        simplify_flex(program.graph_module)
        if written_storages(program.graph_module):
            reveal_aliases(program.graph_module)
        settle_copies(program.graph_module, branches)
        weight_names = share_weights(program)
        return Traced(with_known_ops(program), dims, holders, branches, weight_names)
