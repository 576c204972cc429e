"""Tensors without PyTorch, which is slow to import, and the files that hold them."""

import json
import struct
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Format:
    torch_name: str
    file_name: str
    storage: str
    """The NumPy type that holds an element's bits."""
    precision: int = 0
    """A float's significant bits."""
    min_exponent: int = 0


FORMATS = {
    "bool": Format("bool", "BOOL", "?"),
    "u8": Format("uint8", "U8", "u1"),
    "i8": Format("int8", "I8", "i1"),
    "i16": Format("int16", "I16", "i2"),
    "i32": Format("int32", "I32", "i4"),
    "i64": Format("int64", "I64", "i8"),
    "f8e4m3": Format("float8_e4m3fn", "F8_E4M3", "u1", 4, -6),
    "f8e5m2": Format("float8_e5m2", "F8_E5M2", "u1", 3, -14),
    "f16": Format("float16", "F16", "f2", 11, -14),
    "bf16": Format("bfloat16", "BF16", "u2", 8, -126),
    "f32": Format("float32", "F32", "f4", 24, -126),
    "f64": Format("float64", "F64", "f8", 53, -1022),
    "c64": Format("complex64", "C64", "c8", 24, -126),
    "c128": Format("complex128", "C128", "c16", 53, -1022),
}


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes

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
    if dtype == "f8e4m3":
        wide = bits.astype("u2")
        scaled = ((wide & 0x80) << 8 | (wide & 0x7F) << 7).view("f2")
        return np.where(bits & 0x7F == 0x7F, np.nan, scaled * 256)
    return bits


def to_safetensors(tensors: dict[str, Tensor]) -> bytes:
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + len(tensor.data)
        header[name] = {
            "dtype": FORMATS[tensor.dtype].file_name,
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(t.data for t in tensors.values())


def from_safetensors(file: bytes) -> dict[str, Tensor]:
    dtypes = {format.file_name: name for name, format in FORMATS.items()}
    (length,) = struct.unpack_from("<Q", file)
    data = file[8 + length :]
    return {
        name: Tensor(
            dtypes[entry["dtype"]], tuple(entry["shape"]), data[slice(*entry["data_offsets"])]
        )
        for name, entry in json.loads(file[8 : 8 + length]).items()
        if name != "__metadata__"
    }
