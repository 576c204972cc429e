"""`fd.ops`: the reductions and the ops on shapes, beside the elementwise ones."""

from collections.abc import Sequence
from typing import Any

from .pointwise import Operand, Pointwise, op
from .recording import recorded
from .values import DataType, Scalar, Tensor, Vector, number_type

Shape = Vector | Sequence[Scalar | int]
Dims = Sequence[int] | int | None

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
        result = self._call(arg.ndim - len(axes) * (not keepdim), target, arg, axes, keepdim)
        return result if dtype == DataType.Null else self.cast(result, dtype)

    @reduction
    def sum(
        self, arg: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DataType = DataType.Null
    ) -> Tensor:
        return self._reduce("sum", arg, dims, keepdim, dtype)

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
        return self._scalar(self.recording.emit("sym_size", arg, wrap(arg, dim)))

    @op()
    def tensor_sizes(self, arg: Tensor) -> list[Scalar]:
        return [self.size(arg, dim) for dim in range(arg.ndim)]

    @op()
    def shape(self, arg: Tensor) -> Vector:
        return Vector(self, [size.ref for size in self.tensor_sizes(arg)], "")

    @op()
    def at(self, arg: Vector, index: int) -> Scalar:
        return self._scalar(arg.ref[index])

    @op()
    def permute(self, arg: Tensor, dims: Sequence[int]) -> Tensor:
        return self._call(arg.ndim, "permute", arg, dims)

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
        self, arg: Tensor, original_shape: Dims = None, dims: Dims = None, *, axes: Dims = None
    ) -> Tensor:
        """`squeeze(x, dims)`, or in the old way with x's own shape before them."""
        dims = next((d for d in (axes, dims, original_shape) if d is not None), None)
        return self._squeeze(arg, axes_of(arg, dims))

    @recorded("fd.ops.squeeze")
    def _squeeze(self, arg: Tensor, dims: list[int]) -> Tensor:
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
