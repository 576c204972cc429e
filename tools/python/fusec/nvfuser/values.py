"""The dtypes of a definition, and the handles that its calls give."""

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..binding import python_type


class DataType(enum.Enum):
    Bool = torch.bool
    Byte = torch.uint8
    UInt16 = torch.uint16
    UInt32 = torch.uint32
    Char = torch.int8
    Short = torch.int16
    Int32 = torch.int32
    Int = torch.int64
    Index = Int
    Float8_e4m3fn = torch.float8_e4m3fn
    Float8_e5m2 = torch.float8_e5m2
    Float8_e8m0fnu = torch.float8_e8m0fnu
    Half = torch.float16
    BFloat16 = torch.bfloat16
    Float = torch.float32
    Double = torch.float64
    ComplexFloat = torch.complex64
    ComplexDouble = torch.complex128
    Null = None

    def __repr__(self) -> str:
        return f"DataType.{self.name}"


NUMBER_DTYPES = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


def torch_dtype_to_nvfuser_dtype(dtype: torch.dtype | type) -> DataType:
    """It takes Python's number types too."""
    return NUMBER_DTYPES[dtype] if isinstance(dtype, type) else DataType(dtype)


def number_type(dtype: DataType) -> type:
    return python_type(dtype.value)


def forward(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Value", *others: Any) -> Any:
        return getattr(self.ops, name)(*((*others, self) if reflected else (self, *others)))

    return method


@dataclass(eq=False, repr=False)
class Value:
    ops: Any
    """The definition's `fd.ops`, whose methods a value calls by name."""
    ref: Any
    """In the graph: a Ref, a literal, or a vector's list of those."""
    label: str
    """In the printed definition."""

    def __repr__(self) -> str:
        return self.label

    def __getattr__(self, name: str) -> Any:
        """`x.sum([0])` is `fd.ops.sum(x, [0])`."""
        if name.startswith("_") or name == "ops":
            raise AttributeError(name)
        return functools.partial(getattr(self.ops, name), self)

    __neg__, __abs__, __invert__ = forward("neg"), forward("abs"), forward("bitwise_not")
    __add__, __radd__ = forward("add"), forward("add", reflected=True)
    __sub__, __rsub__ = forward("sub"), forward("sub", reflected=True)
    __mul__, __rmul__ = forward("mul"), forward("mul", reflected=True)
    __truediv__, __rtruediv__ = forward("truediv"), forward("truediv", reflected=True)
    __mod__, __rmod__ = forward("mod"), forward("mod", reflected=True)
    __pow__, __rpow__ = forward("pow"), forward("pow", reflected=True)
    __lt__, __le__, __gt__, __ge__ = forward("lt"), forward("le"), forward("gt"), forward("ge")
    __and__, __or__ = forward("bitwise_and"), forward("bitwise_or")
    __xor__ = forward("bitwise_xor")
    __lshift__, __rshift__ = forward("bitwise_left_shift"), forward("bitwise_right_shift")


@dataclass(eq=False, repr=False)
class Tensor(Value):
    ndim: int
    output_order: Sequence[int] | None = None
    """The stride order that it has as an output."""


@dataclass(eq=False, repr=False)
class Scalar(Value):
    dtype: DataType
    formula: Any = None
    """In SymPy, if it follows from sizes and constants."""


@dataclass(eq=False, repr=False)
class Vector(Value):
    @property
    def size(self) -> int:
        return len(self.ref)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Scalar:
        return self.ops.at(self, index)

    def __iter__(self) -> Iterator[Scalar]:
        return (self[index] for index in range(self.size))
