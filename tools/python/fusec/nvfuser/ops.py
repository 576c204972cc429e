"""`fd.ops`: the reductions, the products and the ops on shapes, beside the elementwise ones."""

import math
from collections.abc import Sequence
from typing import Any

from .formulas import formula_of
from .pointwise import Operand, Pointwise, op
from .recording import recorded
from .values import DataType, Scalar, Tensor, Vector, number_type

Shape = Vector | Sequence[Scalar | int]
Dims = Sequence[int] | int | None

RENORM_EPSILON = 1e-7
"""PyTorch's, in `embedding_renorm_`."""

reduction = op(axes="dims", axis="dims", dim="dims", keep_dim="keepdim")


def wrap(arg: Tensor, dim: int) -> int:
    if not -arg.ndim <= dim < arg.ndim:
        raise IndexError(f"{arg} has {arg.ndim} axes, and so no axis {dim}")
    return dim % arg.ndim


def axes_of(arg: Tensor, dims: Dims) -> list[int]:
    listed = range(arg.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return [wrap(arg, dim) for dim in listed]


class Operators(Pointwise):
    def _call(self, ndim: int, target: str, *args: Any, **kwargs: Any) -> Tensor:
        return self._tensor(self.recording.emit(target, *args, **kwargs), ndim)

    def _reduce(
        self, target: str, arg: Tensor, dims: Dims, keepdim: bool, dtype: DataType
    ) -> Tensor:
        if isinstance(dims, DataType):  # As in sum(x, DataType.Float).
            dims, dtype = None, dims
        axes = axes_of(arg, dims)
        if dtype != DataType.Null:
            arg = self.cast(arg, dtype)
        if not axes:  # To ATen, no axes mean all.
            return arg
        # ATen's product takes one axis at a time.
        for some in sorted(axes, reverse=True) if target == "prod" else [axes]:
            arg = self._call(
                arg.ndim - len(axes_of(arg, some)) * (not keepdim), target, arg, some, keepdim
            )
        return arg if dtype == DataType.Null else self.cast(arg, dtype)

    @reduction
    def sum(
        self, arg: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        return self._reduce("sum", arg, dims, keepdim, dtype)

    @reduction
    def prod(
        self, arg: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        return self._reduce("prod", arg, dims, keepdim, dtype)

    @reduction
    def max(
        self, arg: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        return self._reduce("amax", arg, dims, keepdim, dtype)

    @reduction
    def min(
        self, arg: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        return self._reduce("amin", arg, dims, keepdim, dtype)

    @reduction
    def var(self, arg: Tensor, dims: Dims, correction: int = 1, keepdim: bool = False) -> Tensor:
        return self.var_mean(arg, dims, correction, keepdim)[0]

    @reduction
    def var_mean(
        self, arg: Tensor, dims: Dims, correction: int = 1, keepdim: bool = False
    ) -> tuple[Tensor, Tensor]:
        axes = axes_of(arg, dims) or axes_of(arg, None)
        variance, mean = self.recording.emit_several(
            2, "aten.var_mean.correction", arg, axes, correction=correction, keepdim=keepdim
        )
        ndim = arg.ndim - len(axes) * (not keepdim)
        return self._tensor(variance, ndim), self._tensor(mean, ndim)

    @reduction
    def welford(self, arg: Tensor, dims: Dims) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the sum of squared deviations from it, and the count of elements."""
        variance, mean = self.var_mean(arg, dims, correction=0)
        count = math.prod(self.size(arg, axis) for axis in axes_of(arg, dims) or axes_of(arg, None))  # type: ignore[type-var]
        return mean, self.mul(variance, count), self.full(self.shape(mean), count, DataType.Int)

    @op()
    def cumsum(self, arg: Tensor, dim: int) -> Tensor:
        return self._call(arg.ndim, "cumsum", arg, dim)

    @op()
    def cumprod(self, arg: Tensor, dim: int) -> Tensor:
        return self._call(arg.ndim, "cumprod", arg, dim)

    @op()
    def cummax(self, arg: Tensor, dim: int) -> Tensor:
        return self._with_indices("cummax", arg, dim)[0]

    @op()
    def cummin(self, arg: Tensor, dim: int) -> Tensor:
        return self._with_indices("cummin", arg, dim)[0]

    def _with_indices(self, target: str, arg: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
        values, indices = self.recording.emit_several(2, target, arg, *args)
        return self._tensor(values, arg.ndim), self._tensor(indices, arg.ndim)

    @op()
    def topk(
        self,
        arg: Tensor,
        k: Scalar | int,
        dim: int = -1,
        largest: bool = True,
        sorted: bool = False,
    ) -> tuple[Tensor, Tensor]:
        return self._with_indices("topk", arg, k, dim, largest, sorted)

    @op()
    def argsort(
        self, arg: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
    ) -> Tensor:
        """It is always stable."""
        return self._call(arg.ndim, "argsort", arg, dim, descending)

    @op()
    def matmul(self, arg1: Tensor, arg2: Tensor) -> Tensor:
        vectors = (arg1.ndim == 1) + (arg2.ndim == 1)
        return self._call(max(arg1.ndim, arg2.ndim, 2) - vectors, "matmul", arg1, arg2)

    @op(input="arg1", weight="arg2")
    def linear(self, arg1: Tensor, arg2: Tensor, bias: Tensor | None = None) -> Tensor:
        return self._call(arg1.ndim + arg2.ndim - 2, "linear", arg1, arg2, bias)

    @op()
    def batch_norm(
        self,
        arg: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        momentum: Operand,
        eps: Operand,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The output, the mean, and the inverse of the standard deviation."""
        last = arg.ndim - 1
        if channels_last:
            arg = self.permute(arg, [0, last, *range(1, last)])
        training = training or running_mean is None
        operands = (arg, weight, bias, running_mean, running_var, training, momentum, eps)
        ref, mean, invstd = self.recording.emit_several(3, "native_batch_norm", *operands)
        output = self._tensor(ref, arg.ndim)
        if channels_last:
            output = self.permute(output, [0, *range(2, arg.ndim), 1])
        return output, self._tensor(mean, 1), self._tensor(invstd, 1)

    @op()
    def size(self, arg: Tensor, dim: int) -> Scalar:
        ref = self.recording.emit("sym_size", arg, wrap(arg, dim))
        return self._scalar(ref, DataType.Int, formula_of(ref, is_extent=True))

    @op()
    def tensor_sizes(self, arg: Tensor) -> list[Scalar]:
        return [self.size(arg, dim) for dim in range(arg.ndim)]

    @op()
    def shape(self, arg: Tensor) -> Vector:
        return Vector(self, [size.ref for size in self.tensor_sizes(arg)], "")

    @op()
    def at(self, arg: Vector, index: int) -> Scalar:
        return self._scalar(arg.ref[index], DataType.Int, formula_of(arg.ref[index]))

    @op()
    def permute(self, arg: Tensor, dims: Sequence[int]) -> Tensor:
        return self._call(arg.ndim, "permute", arg, dims)

    @op()
    def stride_order(self, arg: Tensor, stride_order: Sequence[int]) -> Tensor:
        """The same values, which have that layout as an output."""
        order = [wrap(arg, rank) for rank in stride_order]
        if order and sorted(order) != list(range(arg.ndim)):
            raise ValueError(f"stride_order {stride_order} is no order of {arg.ndim} axes")
        return Tensor(self, arg.ref, "", arg.ndim, order)

    def reshape(
        self,
        arg: Tensor,
        original_shape: Shape | None = None,
        new_shape: Shape | None = None,
        *,
        shape: Shape | None = None,
    ) -> Tensor:
        """`reshape(x, shape)`, or in the old way with x's own shape before it."""
        shape = next((s for s in (shape, new_shape, original_shape) if s is not None), None)
        if shape is None:
            raise TypeError("reshape needs a new_shape")
        return self._reshape(arg, shape)

    view = reshape

    @recorded("fd.ops.reshape")
    def _reshape(self, arg: Tensor, new_shape: Shape) -> Tensor:
        return self._call(len(new_shape), "reshape", arg, new_shape)

    def squeeze(
        self,
        arg: Tensor,
        original_shape: Dims = None,
        dims: Dims | bool = None,
        squeeze_expanded: bool = False,
        *,
        axes: Dims = None,
    ) -> Tensor:
        """`squeeze(x, dims)`, or in the old way with x's own shape before them."""
        if isinstance(dims, bool):
            return self._squeeze(arg, axes_of(arg, original_shape), dims)
        dims = next((d for d in (axes, dims, original_shape) if d is not None), None)
        return self._squeeze(arg, axes_of(arg, dims), squeeze_expanded)

    @recorded("fd.ops.squeeze")
    def _squeeze(self, arg: Tensor, dims: list[int], squeeze_expanded: bool) -> Tensor:
        for dim in dims if squeeze_expanded else ():
            arg = self._call(arg.ndim, "narrow", arg, dim, 0, 1)
        # A reshape, since the launch can then check that a symbolic extent is 1.
        kept = [self.size(arg, dim) for dim in range(arg.ndim) if dim not in dims]
        return self.reshape(arg, kept)

    @op()
    def broadcast(self, arg: Tensor, is_broadcast_dim: Sequence[bool]) -> Tensor:
        new_axes = [axis for axis, is_new in enumerate(is_broadcast_dim) if is_new]
        if len(is_broadcast_dim) - len(new_axes) != arg.ndim:
            raise ValueError(f"is_broadcast_dim must be False for each of {arg}'s {arg.ndim} axes")
        for axis in new_axes:
            arg = self._call(arg.ndim + 1, "unsqueeze", arg, axis)
        return arg

    @op(output_shape="shape")
    def broadcast_in_dim(self, arg: Tensor, shape: Shape, broadcast_dims: Sequence[int]) -> Tensor:
        dims = [dim + len(shape) * (dim < 0) for dim in broadcast_dims]
        if dims != [axis for axis in range(len(shape)) if axis in dims] or len(dims) != arg.ndim:
            raise ValueError(f"broadcast_dims must place {arg}'s {arg.ndim} axes in rising order")
        return self.expand(self.broadcast(arg, [a not in dims for a in range(len(shape))]), shape)

    @op()
    def expand(self, arg: Tensor, shape: Shape) -> Tensor:
        return self._call(len(shape), "expand", arg, shape)

    @op()
    def slice(
        self,
        arg: Tensor,
        start_indices: Shape,
        end_indices: Shape,
        strides: Shape | None = None,
        manual_normalization: bool = False,
    ) -> Tensor:
        """Bounds are always wrapped and clamped, which leaves normalized ones as they are."""
        bounds = self.recording.unwrap([start_indices, end_indices, strides or [1] * arg.ndim])
        if any(len(each) != arg.ndim for each in bounds):
            raise ValueError(f"slice needs a start, an end and a stride for each axis of {arg}")
        for dim, (start, end, step) in enumerate(zip(*bounds, strict=True)):
            arg = self._call(arg.ndim, "slice", arg, dim, start, end, step)
        return arg

    @op()
    def cat(self, tensors: Sequence[Tensor], dim: int = 0, manual_padding: bool = False) -> Tensor:
        if not tensors or manual_padding:
            raise ValueError("cat needs at least one tensor, and pads them itself")
        return self._call(tensors[0].ndim, "cat", tensors, dim)

    @op()
    def pad(self, arg: Tensor, pad_widths: Shape, value: Operand | None = None) -> Tensor:
        return self._call(
            arg.ndim, "constant_pad_nd", arg, pad_widths, 0 if value is None else value
        )

    @op(arg1="arg")
    def gather(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        return self._call(arg.ndim, "gather", arg, dim, index)

    @op(arg1="arg")
    def take_along_axis(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        indices = self.cast(index, DataType.Int)
        return self._call(arg.ndim, "take_along_dim", arg, indices, dim)

    @op(arg1="arg")
    def scatter(self, arg: Tensor, index: Tensor, src: Operand, dim: int) -> Tensor:
        return self._call(arg.ndim, "scatter", arg, dim, index, src)

    @op()
    def select(self, arg: Tensor, index: Scalar | int, dim: int) -> Tensor:
        return self._call(arg.ndim - 1, "select", arg, dim, index)

    @op(input="arg", offset="diagonal")
    def triu(self, arg: Tensor, diagonal: Scalar | int = 0) -> Tensor:
        return self._call(arg.ndim, "triu", arg, diagonal)

    @op(input="arg1", weight="arg2")
    def embedding_fwd(
        self,
        arg1: Tensor,
        arg2: Tensor,
        padding_idx: Operand | None = None,
        max_norm: Operand | None = None,
        norm_type: Operand | None = None,
        scale_grad_by_freq: Operand | None = None,
        sparse: Operand | None = None,
    ) -> Tensor:
        """The rows of `arg2` at `arg1`. Of the options, only the two on norms change them."""
        rows = self._call(arg1.ndim + 1, "embedding", arg2, arg1)
        if max_norm is None:
            return rows
        p, magnitudes = 2.0 if norm_type is None else norm_type, self.abs(rows)
        norms = self.pow(self.sum(self.pow(magnitudes, p), -1, True), self.reciprocal(p))
        norms = self._call(
            rows.ndim, "where", self.isposinf(p), self.max(magnitudes, -1, True), norms
        )
        shortened = self.mul(rows, self.truediv(max_norm, self.add(norms, RENORM_EPSILON)))
        return self._call(rows.ndim, "where", self.gt(norms, max_norm), shortened, rows)

    @op()
    def index_select(self, arg: Tensor, index: Tensor, dim: int) -> Tensor:
        return self._call(arg.ndim, "index_select", arg, dim, index)

    @op(size="shape", arg="fill_value")
    def full(self, shape: Shape, fill_value: Operand, dtype: DataType) -> Tensor:
        return self._call(len(shape), "full", shape, fill_value, dtype=dtype)

    @op()
    def iota(
        self,
        length: Scalar | int,
        start: Operand | None = None,
        step: Operand | None = None,
        dtype: DataType = DataType.Int,
    ) -> Tensor:
        is_narrow = number_type(dtype) is float and dtype != DataType.Double
        index = self._call(1, "prims.iota", length)
        index = self.cast(index, DataType.Float if is_narrow else dtype)
        return self.cast(self.add(self.mul(index, 1 if step is None else step), start or 0), dtype)

    @op()
    def uniform(
        self, minval: Operand, maxval: Operand, shape: Shape, dtype: DataType = DataType.Float
    ) -> Tensor:
        return self._call(len(shape), "uniform", self.full(shape, 0, dtype), minval, maxval)

    @op()
    def normal(
        self, mean: Operand, std: Operand, shape: Shape, dtype: DataType = DataType.Float
    ) -> Tensor:
        return self._call(len(shape), "aten.normal.float_float", mean, std, shape, dtype=dtype)
