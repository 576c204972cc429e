"""The dtypes of graphs, and what PyTorch and safetensors call them."""

from typing import NamedTuple


class DType(NamedTuple):
    torch_name: str
    file_name: str
    element_bytes: int


DTYPES = {
    "bool": DType("bool", "BOOL", 1),
    "u8": DType("uint8", "U8", 1),
    "u16": DType("uint16", "U16", 2),
    "u32": DType("uint32", "U32", 4),
    "i8": DType("int8", "I8", 1),
    "i16": DType("int16", "I16", 2),
    "i32": DType("int32", "I32", 4),
    "i64": DType("int64", "I64", 8),
    "f8e4m3": DType("float8_e4m3fn", "F8_E4M3", 1),
    "f8e5m2": DType("float8_e5m2", "F8_E5M2", 1),
    "f8e8m0": DType("float8_e8m0fnu", "F8_E8M0", 1),
    "f16": DType("float16", "F16", 2),
    "bf16": DType("bfloat16", "BF16", 2),
    "f32": DType("float32", "F32", 4),
    "f64": DType("float64", "F64", 8),
    "c64": DType("complex64", "C64", 8),
    "c128": DType("complex128", "C128", 16),
}
