"""Shows PyTorch's functionalization the aliases that it would miss.

It takes a call's result for a new tensor unless the op's schema says otherwise, and so loses a
later write through that result. And it takes inputs to overlap just as their examples did.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .overlap import find_overlaps
from .translate import graph_modules, value_of
from .updates import retrace, views_of

aten = torch.ops.aten

# Each spelling in a graph of Dynamo or of torch.export, and one that admits to giving views.
SAFE_SPLITS: dict[Any, Any] = {
    "unsafe_chunk": "chunk",
    "unsafe_split": "split",
    "unsafe_split_with_sizes": "split_with_sizes",
    torch.unsafe_chunk: aten.chunk,
    torch.unsafe_split: aten.split,
    torch.unsafe_split_with_sizes: aten.split_with_sizes,
    aten.unsafe_chunk.default: aten.chunk.default,
    aten.unsafe_split.Tensor: aten.split.Tensor,
    aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
}
DROPOUTS = (F.dropout, torch.dropout, aten.dropout, aten.dropout.default)
NATIVE_DROPOUTS = (torch.native_dropout, aten.native_dropout, aten.native_dropout.default)


class CopyingDropout(TorchFunctionMode):
    """A no-op `native_dropout` copies in eager, but returns its operand under `torch.export`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in NATIVE_DROPOUTS and any(x is result[0] for x in tree_leaves((args, kwargs))):
            return result[0].clone(), result[1]
        return result


def is_idle_dropout(node: Node) -> bool:
    """Eager then returns the operand itself, but tracing returns a copy."""
    if node.target not in DROPOUTS:
        return False
    named = dict(zip(("input", "p", "train"), node.args, strict=False)) | node.kwargs
    return named.get("p") == 0 or named.get("train", named.get("training")) is False


def reveal_alias(node: Node) -> None:
    if is_idle_dropout(node):
        operand = node.args[0] if node.args else node.kwargs["input"]
        node.target, node.args, node.kwargs = aten.alias.default, (operand,), {}
        if "val" in node.meta:
            retrace(views_of(node), operand, value_of(operand))
    elif node.op in ("call_function", "call_method"):
        node.target = SAFE_SPLITS.get(node.target, node.target)


def reveal_aliases(module: GraphModule) -> None:
    for each in graph_modules(module):
        for node in each.graph.nodes:
            reveal_alias(node)
        each.recompile()


def storages(node: Node) -> set[StorageWeakRef]:
    values = tree_leaves(value_of(node))
    return {StorageWeakRef(x.untyped_storage()) for x in values if isinstance(x, torch.Tensor)}


def hides_alias(node: Node) -> bool:
    """Whether a composite op returns a view that its schema does not mention, as `einsum` may."""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.is_view or op._schema.is_mutable:
        return False
    if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return False
    return any(storages(node) & storages(operand) for operand in node.all_input_nodes)


def is_plain(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided


def apart(module: GraphModule, examples: Sequence[Any]) -> list[Any]:
    """Dynamo's examples, with a storage of its own for each that shares one and needs no gradient.

    AOTAutograd would merge even disjoint views, such as the keys and the values of one cache.
    """
    context, examples = TracingContext.try_get(), list(examples)
    nodes = (node for each in graph_modules(module) for node in each.graph.nodes)
    if not context or any("as_strided" in str(node.target) for node in nodes):
        return examples
    owners = {i: StorageWeakRef(x.untyped_storage()) for i, x in enumerate(examples) if is_plain(x)}
    counts, inputs = Counter(owners.values()), module.graph.find_nodes(op="placeholder")
    for i, storage in owners.items():
        x = inputs[i].meta["example_value"]
        if counts[storage] > 1 and not (x.requires_grad or x.is_conj() or x.is_neg()):
            with context.fake_mode:
                examples[i] = torch.empty_strided(
                    x.shape, x.stride(), dtype=x.dtype, device=x.device
                )
    return examples


def unless_overlapping(
    compiled: Callable[..., Any], eager: Callable[..., Any], updated: Container[int]
) -> Callable[..., Any]:
    """Runs `eager` whenever an updated input shares memory with another."""

    def run(*inputs: Any) -> Any:
        tensors = [(i, x) for i, x in enumerate(inputs) if is_plain(x)]
        return (eager if any(find_overlaps(tensors, updated)) else compiled)(*inputs)

    return run
