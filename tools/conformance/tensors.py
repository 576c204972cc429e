"""Tensors without PyTorch, which is slow to import."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tools.python.fusec.tensor_files import RawTensor

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Format:
    storage: str
    """The NumPy type that holds an element's bits."""
    precision: int = 0
    """A float's significant bits."""
    min_exponent: int = 0


FORMATS = {
    "bool": Format("?"),
    "u8": Format("u1"),
    "u16": Format("u2"),
    "u32": Format("u4"),
    "i8": Format("i1"),
    "i16": Format("i2"),
    "i32": Format("i4"),
    "i64": Format("i8"),
    "f8e4m3": Format("u1", 4, -6),
    "f8e5m2": Format("u1", 3, -14),
    "f8e8m0": Format("u1", 1, -127),
    "f16": Format("f2", 11, -14),
    "bf16": Format("u2", 8, -126),
    "f32": Format("f4", 24, -126),
    "f64": Format("f8", 53, -1022),
    "c64": Format("c8", 24, -126),
    "c128": Format("c16", 53, -1022),
}


class Tensor(RawTensor):
    @staticmethod
    def of(raw: RawTensor) -> "Tensor":
        return Tensor(raw.dtype, raw.shape, raw.data)

    def values(self) -> Array:
        """Integers as they are, floats as f64, and complex numbers as a last axis of two f64."""
        bits = np.frombuffer(self.data, FORMATS[self.dtype].storage)
        if not FORMATS[self.dtype].precision:
            return bits.reshape(self.shape)
        if bits.dtype.kind == "c":
            return bits.astype("c16").view("f8").reshape(*self.shape, 2)
        return decode_floats(self.dtype, bits).astype("f8").reshape(self.shape)


def decode_floats(dtype: str, bits: Array) -> Array:
    if dtype == "bf16":
        return (bits.astype("u4") << 16).view("f4")
    if dtype == "f8e5m2":
        return (bits.astype("u2") << 8).view("f2")
    if dtype == "f8e8m0":
        return np.where(bits == 255, np.nan, np.exp2(bits - 127.0))
    if dtype == "f8e4m3":
        wide = bits.astype("u2")
        scaled = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view("f2")
        return np.where(bits & 0x7F == 0x7F, np.nan, scaled * 256)
    return bits
