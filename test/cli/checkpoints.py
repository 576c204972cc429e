"""Writes small safetensors files, with no package but Python's own."""

import json
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

CODES = {"F16": "e", "F32": "f", "F64": "d", "U8": "B", "I8": "b", "U16": "H", "I32": "i"}
CODES |= {"I64": "q", "F8_E4M3": "B", "BF16": "H"}

Tensors = Mapping[str, tuple[str, list[int], Iterable[float]]]


def pack(dtype: str, numbers: Iterable[float]) -> bytes:
    """The numbers of F8_E4M3 and BF16 are their bits."""
    return b"".join(struct.pack("<" + CODES[dtype], number) for number in numbers)


def checkpoint(tensors: Tensors) -> bytes:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, (dtype, shape, numbers) in tensors.items():
        start, data = len(data), data + pack(dtype, numbers)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def write_checkpoint(path: Path, tensors: Tensors) -> None:
    path.write_bytes(checkpoint(tensors))
