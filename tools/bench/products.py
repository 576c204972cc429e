"""Products that PyTorch has only for narrow dtypes, spelled out for operands in f64.

The parameters have the names of ATen's, since a graph may give any of them by keyword.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .attention import ATTENTION_GRADIENTS, attention_gradients

SCALE_BLOCK = 128


class Recipe(enum.IntEnum):
    """The values of PyTorch's `ScalingType` that an H100 takes."""

    TENSOR = 0
    ROWS = 1
    BLOCKS_1X128 = 4
    BLOCKS_128X128 = 5


def scaled(matrix: Tensor, scales: Tensor) -> Tensor:
    """Along each axis there is one scale, one for each element, or one for each block."""
    for axis, extent in enumerate(matrix.shape):
        if scales.shape[axis] not in (1, extent):
            if scales.shape[axis] != -(-extent // SCALE_BLOCK):
                raise ValueError(f"{[*scales.shape]} scales do not fit {[*matrix.shape]}")
            scales = scales.repeat_interleave(SCALE_BLOCK, axis).narrow(axis, 0, extent)
    return matrix * scales


def scaled_mm(
    self: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if scale_result is not None:
        raise NotImplementedError("PyTorch's devices disagree on what scale_result does")
    scale_a = scale_a if scale_a.dim() == 2 else scale_a.reshape(-1, 1)
    scale_b = scale_b if scale_b.dim() == 2 else scale_b.reshape(1, -1)
    product = scaled(self, scale_a) @ scaled(mat2, scale_b)
    return product if bias is None else product + bias


def scales_by_row(scales: Sequence[Tensor], recipes: Sequence[int], k: int) -> Tensor:
    """The scales of an operand of `_scaled_mm_v2`, with K as their last axis."""
    (only,), (recipe,) = scales, map(Recipe, recipes)
    if recipe == Recipe.BLOCKS_128X128:
        return only[: -(-k // SCALE_BLOCK)].T  # K comes first here, and may be padded.
    return only if recipe == Recipe.BLOCKS_1X128 else only.reshape(-1, 1)


def scaled_mm_v2(
    self: Tensor,
    mat2: Tensor,
    scale_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    if any([*swizzle_a, *swizzle_b]) or [axis % 2 for axis in contraction_dim] not in ([], [1, 0]):
        raise NotImplementedError("swizzled scales, or a sum over other axes")
    k = self.shape[1]
    left, right = scales_by_row(scale_a, recipe_a, k), scales_by_row(scale_b, recipe_b, k)
    return scaled_mm(self, mat2, left, right.T, bias)


def int_mm(self: Tensor, mat2: Tensor) -> Tensor:
    """f64 holds these sums exactly. Casting through i64 makes them wrap as i32 sums do."""
    return (self.double() @ mat2.double()).long().int()


def weight_int8pack_mm(self: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    return self @ mat2.to(self.dtype).T * scales


def grouped_mm(
    self: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`offs` holds the end of each group along the axis that the groups divide."""
    if bias is not None:
        raise NotImplementedError("PyTorch's _grouped_mm takes no bias")
    if offs is None:
        return self @ mat2
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if self.dim() == mat2.dim() == 2:
        return torch.stack([self[:, group] @ mat2[group] for group in groups])
    result = self.new_zeros(self.shape[-2], mat2.shape[-1])
    for index, group in enumerate(groups):
        if self.dim() == 2:
            result[group] = self[group] @ mat2[index]
        else:
            result[:, group] = self[index] @ mat2[:, group]
    return result


WIDE_PRODUCTS: dict[str, Callable[..., Any]] = {
    "_scaled_mm": scaled_mm,
    "_scaled_mm_v2": scaled_mm_v2,
    "_int_mm": int_mm,
    "_weight_int8pack_mm": weight_int8pack_mm,
    "_grouped_mm": grouped_mm,
    **{name: functools.partial(attention_gradients, name) for name in ATTENTION_GRADIENTS},
}
