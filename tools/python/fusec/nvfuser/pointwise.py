"""The elementwise ops of `fd.ops`."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..aten import Ref
from .formulas import as_float, formula_after, formula_of, truncated
from .recording import Recording, recorded
from .values import NUMBER_DTYPES, DataType, Scalar, Tensor, Value, number_type

Operand = Tensor | Scalar | complex
Result = Tensor | Scalar

SIZE_DTYPES = (DataType.Int, DataType.Int32)

op = functools.partial(recorded, "fd.ops.{}")


def promoted(*operands: Any) -> DataType:
    """The dtype of an op on scalars alone."""
    dtypes = [x.dtype if isinstance(x, Scalar) else NUMBER_DTYPES[type(x)] for x in operands]
    return DataType(functools.reduce(torch.promote_types, (dtype.value for dtype in dtypes)))


def floating(*operands: Any) -> DataType:
    dtype = promoted(*operands)
    return dtype if number_type(dtype) in (float, complex) else DataType.Double


def real(operand: Any) -> DataType:
    dtype: torch.dtype = promoted(operand).value
    return DataType(dtype.to_real() if dtype.is_complex else dtype)


def truth(*operands: Any) -> DataType:
    return DataType.Bool


def unary(name: str, rule: Callable[..., DataType], target: str = "") -> Callable[..., Result]:
    def method(self: "Pointwise", arg: Operand) -> Result:
        return self._elementwise(target or name, [arg], rule)

    method.__name__ = name
    return op()(method)


def binary(name: str, rule: Callable[..., DataType], target: str = "") -> Callable[..., Result]:
    def method(self: "Pointwise", arg1: Operand, arg2: Operand) -> Result:
        return self._elementwise(target or name, [arg1, arg2], rule)

    method.__name__ = name
    return op()(method)


UNARY = {
    promoted: "bitwise_not ceil floor frac neg relu round sign trunc",
    floating: "acos acosh asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 gelu "
    "lgamma log log10 log1p log2 reciprocal rsqrt sigmoid silu sin sinh sqrt tan tanh",
    real: "abs imag real",
    truth: "isfinite isinf isnan isneginf isposinf isreal logical_not signbit",
}
BINARY = {
    promoted: "add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor fmax "
    "fmin fmod gcd maximum minimum mul pow remainder sub",
    floating: "atan2 nextafter",
    truth: "eq ge gt le logical_and logical_or lt ne",
}


class Pointwise:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            """The ops of UNARY and BINARY."""

    def _tensor(self, ref: Ref, ndim: int) -> Tensor:
        return Tensor(self, ref, "", ndim)

    def _scalar(self, ref: Any, dtype: DataType, formula: Any = None) -> Scalar:
        return Scalar(self, ref, "", dtype, formula)

    def _result(self, ref: Ref, operands: list[Any], rule: Callable[..., DataType]) -> Result:
        ranks = [x.ndim for x in operands if isinstance(x, Tensor)]
        return self._tensor(ref, max(ranks)) if ranks else self._scalar(ref, rule(*operands))

    def _elementwise(
        self, target: str, operands: list[Any], rule: Callable[..., DataType]
    ) -> Result:
        result = self._result(self.recording.emit(target, *operands), operands, rule)
        if isinstance(result, Scalar):
            formulas = [x.formula if isinstance(x, Scalar) else formula_of(x) for x in operands]
            result.formula = formula_after(target, formulas, result.ref, number_type(result.dtype))
        return result

    def _apply(self, target: str, *args: Any, **kwargs: Any) -> Result:
        operands = [x for x in (*args, *kwargs.values()) if x is not None]
        return self._result(self.recording.emit(target, *args, **kwargs), operands, promoted)

    div = binary("div", promoted, "prims.div")
    truediv = binary("truediv", floating, "true_divide")
    mod = binary("mod", promoted, "fmod")
    logical_right_shift = binary("logical_right_shift", promoted, "prims.shift_right_logical")

    @op()
    def set(self, arg: Value) -> Any:
        return self._apply("clone", arg) if isinstance(arg, Tensor) else arg

    @op()
    def segment_set(self, arg: Tensor) -> Result:
        """A copy. In nvFuser it also ends a kernel, which fusec decides for itself."""
        return self._apply("clone", arg)

    @op()
    def cast(self, arg: Result, dtype: DataType) -> Any:
        if isinstance(arg, Scalar) and arg.dtype == dtype:
            return arg
        formula = arg.formula if isinstance(arg, Scalar) else None
        if (
            formula is not None
            and dtype in SIZE_DTYPES
            and (size := truncated(formula)) is not None
        ):
            return self._scalar(size, dtype, formula_of(size, bool(formula.is_nonnegative)))
        ref = self.recording.emit("prims.convert_element_type", arg, dtype)
        if formula is not None and dtype in (DataType.Float, DataType.Double):
            return self._scalar(ref, dtype, as_float(formula))
        return self._result(ref, [arg], lambda _: dtype)

    @op()
    def rand_like(self, arg: Tensor) -> Result:
        return self._apply("rand_like", arg)

    @op()
    def randn_like(self, arg: Tensor) -> Result:
        return self._apply("randn_like", arg)

    @op(arg3="alpha")
    def add_alpha(self, arg1: Operand, arg2: Operand, alpha: Operand) -> Result:
        return self._apply("add", arg1, arg2, alpha=alpha)

    @op(arg3="alpha")
    def sub_alpha(self, arg1: Operand, arg2: Operand, alpha: Operand) -> Result:
        return self._apply("sub", arg1, arg2, alpha=alpha)

    @op(weight="arg3")
    def lerp(self, arg1: Operand, arg2: Operand, arg3: Operand) -> Result:
        return self._apply("lerp", arg1, arg2, arg3)

    @op(arg4="value")
    def addcmul(self, arg1: Operand, arg2: Operand, arg3: Operand, value: Operand) -> Result:
        return self._apply("addcmul", arg1, arg2, arg3, value=value)

    @op()
    def where(self, arg1: Operand, arg2: Operand, arg3: Operand) -> Result:
        if isinstance(arg1, Tensor) and not any(isinstance(x, Tensor) for x in (arg2, arg3)):
            # Two scalars keep their own dtype, where ATen would take the default one.
            dtype = promoted(arg2, arg3)
            arg2, arg3 = (
                self._tensor(self.recording.emit("scalar_tensor", x, dtype=dtype), 0)
                for x in (arg2, arg3)
            )
        return self._apply("where", arg1, arg2, arg3)

    @op(min_val="min", max_val="max")
    def clamp(self, arg: Operand, min: Operand | None = None, max: Operand | None = None) -> Result:
        return self._apply("clamp", arg, min, max)

    @op(thresh="threshold")
    def threshold(self, arg: Operand, threshold: Operand, value: Operand) -> Result:
        return self._apply("threshold", arg, threshold, value)


for make, table in ((unary, UNARY), (binary, BINARY)):
    for dtype_rule, names in table.items():
        for each in names.split():
            setattr(Pointwise, each, make(each, dtype_rule))
