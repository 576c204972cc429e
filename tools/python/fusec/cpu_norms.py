"""Norms whose saved statistics differ between a CPU trace and fusec, which follows CUDA.

With a narrow input and f32 weights, as under autocast, they are narrow. Those of a batch norm that
does not train are empty.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from .translate import value_of

FROZEN_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_no_training.default
NORMS = (
    torch.ops.aten._native_batch_norm_legit.default,
    torch.ops.aten._native_batch_norm_legit.no_stats,
    FROZEN_BATCH_NORM,
    torch.ops.aten.native_group_norm.default,
    torch.ops.aten.native_group_norm_backward.default,
    torch.ops.aten.native_layer_norm.default,
)


def is_mix(x: torch.Tensor, *arguments: Any) -> bool:
    dtypes = {argument.dtype for argument in arguments if isinstance(argument, torch.Tensor)}
    return x.is_cpu and x.element_size() == 2 and torch.float32 in dtypes


def is_mixed_norm(call: Node) -> bool:
    return call.target in NORMS and is_mix(*tree_map_only(Node, value_of, call.args))


def has_empty_statistics(call: Node) -> bool:
    """Whether it also uses them, as a gradient does."""
    return (
        call.target == FROZEN_BATCH_NORM
        and value_of(call)[0].is_cpu
        and any(item.users and item.args[1] != 0 for item in call.users)
    )


def opened_batch_norm(x: torch.Tensor, *arguments: Any) -> Any:
    """For one that does not train. PyTorch's rule for it gives an op that counts as an update."""
    general = torch.ops.aten._native_batch_norm_legit.default
    *tensors, momentum, eps = arguments
    return get_decompositions([general])[general](x, *tensors, False, momentum, eps)


def in_float(norm: Callable[..., Any], x: torch.Tensor, *arguments: Any) -> Any:
    if not is_mix(x, *arguments):
        return NotImplemented
    first, *rest = norm(*tree_map_only(torch.Tensor, torch.Tensor.float, (x, *arguments)))
    return first if first is None else first.to(x.dtype), *rest


def widening_rules() -> dict[Any, Callable[..., Any]]:
    """A norm that updates its running statistics needs none: PyTorch's own rule opens it."""
    return {
        norm: functools.partial(in_float, norm) for norm in NORMS if not norm._schema.is_mutable
    }
