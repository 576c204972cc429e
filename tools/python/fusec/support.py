"""Decides which calls of an FX graph the backend leaves to eager PyTorch."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch.fx import Node

from .casts import is_write
from .cpu_norms import widening_rules
from .errors import UnsupportedError
from .partition import hint, items_of, operands, tensors_of
from .sizes import expression
from .translate import Translator, is_item, is_known, value_of
from .updates import ends_in_update, is_update, is_view

PRODUCTS = re.compile(
    r"aten\.(_scaled_|_int_|_grouped_|_weight_int8pack_)?(add|badd)?(b?mm|mv|v?dot)(_v2)?\."
    r"|transformers\.grouped_mm_fallback\."
)
LIBRARY_CALLS = re.compile(r"aten\..*(convolution|attention)|aten\._fft_|torch_attn\.")
# A product with so few terms in each sum, or in all, gains more from fusion than from a library.
SHORT_SUM = 8
SMALL_PRODUCT = 1 << 16


def slice_backward(
    gradient: torch.Tensor, sizes: Sequence[int], dim: int, start: int, end: int, step: int
) -> torch.Tensor:
    """As a pad, which fuses with its readers; PyTorch's rule is a scatter, which cannot."""
    if step != 1:
        return gradient.new_zeros(sizes).slice_scatter(gradient, dim, start, end, step)
    spare = sizes[dim] - gradient.shape[dim]
    before = torch.sym_max(start + sizes[dim], 0) if start < 0 else torch.sym_min(start, spare)
    inner_axes = len(sizes) - 1 - dim % len(sizes)
    return torch.constant_pad_nd(gradient, [0, 0] * inner_axes + [before, spare - before])


def select_backward(
    gradient: torch.Tensor, sizes: Sequence[int], dim: int, index: int
) -> torch.Tensor:
    return slice_backward(gradient.unsqueeze(dim), sizes, dim, index, index + 1, 1)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """For the ops that fusec lacks and that no library does, and for those that trace wrongly."""
    table = _core_aten_decompositions_post_autograd()
    table |= get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
    table[torch.ops.aten.slice_backward.default] = slice_backward
    table[torch.ops.aten.select_backward.default] = select_backward
    return widening_rules() | {
        op: rule
        for op, rule in table.items()
        if not (is_known(op) or PRODUCTS.match(str(op)) or LIBRARY_CALLS.match(str(op)))
    }


def suits_a_library(call: Node) -> bool:
    if not PRODUCTS.match(str(call.target)):
        return bool(LIBRARY_CALLS.match(str(call.target)))
    left = value_of(call.args[1 if "add" in str(call.target) else 0])
    terms = hint(left.shape[-1])
    return terms > SHORT_SUM and terms * math.prod(map(hint, value_of(call).shape)) > SMALL_PRODUCT


def takes_from_library(call: Node, arch: str | None, wanted: bool | None) -> bool:
    """By default only on Hopper's tensor cores, where fusec's kernels are known to keep up."""
    if wanted is not None:
        return wanted
    name = str(call.target)
    factor = value_of(call.args[1 if "add" in name else 0])
    return bool(arch == "sm_90" and "fft" not in name and factor.element_size() <= 2)


def drops_weights(call: Any) -> bool:
    """Whether it is an attention with dropout, or the gradient of one."""
    names = [parameter.name for parameter in call.target._schema.arguments]
    return bool((dict(zip(names, call.args, strict=False)) | call.kwargs).get("dropout_p"))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it fills its storage, as a new buffer would."""
    expected = 1
    for stride, extent in sorted(
        zip(map(hint, tensor.stride()), map(hint, tensor.shape), strict=True)
    ):
        if extent > 1 and stride != expected:
            return False
        expected *= extent
    return bool(expression(tensor.storage_offset()) == 0)


def check_call(call: Node, device: torch.device, symbols: Mapping[sympy.Symbol, str]) -> None:
    """Raises UnsupportedError with the reason to leave it to eager."""
    if not is_known(call.target):
        raise UnsupportedError("fusec has no such op")
    if "_c10d_functional" in str(call.target):
        raise UnsupportedError("PyTorch runs it on a stream of its own")
    if drops_weights(call):
        raise UnsupportedError("its gradient must drop the same weights, and may run in eager")
    results = [item for item in items_of(call) if is_item(item) and item.users] or [call]
    if not all(isinstance(value_of(result), torch.Tensor) for result in results):
        raise UnsupportedError("a result is no tensor")
    if "as_strided" in str(call.target):
        raise UnsupportedError("it reads the storage behind its operand")
    placed = [
        x for operand in operands(call) for x in tensors_of(operand) if x.dim() or not x.is_cpu
    ]
    if any(x.device != device for x in placed + tensors_of(call)):
        raise UnsupportedError(f"it is not all on {device}")
    if any(type(x).__name__ != "FakeTensor" or x.is_conj() or x.is_neg() for x in tensors_of(call)):
        raise UnsupportedError("its result is no plain tensor")
    translator = Translator(symbols)
    for operand in operands(call):
        translator.add_input(operand, operand.name)
    translator.add_call(call, call.name)
    for result in results:
        translator.add_input(result, result.name)  # As a later group would.
    is_stored = not (is_view(call) or is_update(call) or ends_in_update(call))
    if is_stored and not all(is_dense(value_of(result)) for result in results):
        raise UnsupportedError("its result has gaps or an offset")


def find_eager_calls(
    graph: torch.fx.Graph,
    device: torch.device,
    symbols: Mapping[sympy.Symbol, str],
    takes_from_library: Callable[[Node], bool],
) -> dict[Node, str]:
    """With the reason for each."""
    reasons, after_write = {}, False
    only_updates = all(is_update(node) for node in graph.nodes if is_write(node))
    for call in graph.nodes:
        if call.op != "call_function" or is_item(call):
            continue
        after_write |= is_write(call) and not only_updates
        try:
            if after_write:
                raise UnsupportedError("groups are never moved across a write in place")
            if suits_a_library(call) and not takes_from_library(call):
                raise UnsupportedError("a library does it well")
            check_call(call, device, symbols)
        except UnsupportedError as error:
            reasons[call] = str(error)
    return reasons
