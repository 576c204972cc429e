"""Reads and writes safetensors files, with fusec's C128, and without importing PyTorch."""

import io
import json
import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .dtypes import DTYPES

LONGEST_HEADER = 100_000_000
"""In bytes, as the format sets it."""


@dataclass(frozen=True)
class RawTensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def write_safetensors(
    file: BinaryIO,
    types: Mapping[str, tuple[str, tuple[int, ...]]],
    data_of: Callable[[str], bytes | memoryview],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """`types` has each tensor's dtype and shape. The data of only one is asked for at a time."""
    # Other readers map the file, so the widest elements go first to keep all of them aligned.
    names = sorted(types, key=lambda name: -DTYPES[types[name][0]].element_bytes)
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name in names:
        dtype, shape = DTYPES[types[name][0]], types[name][1]
        start, end = end, end + math.prod(shape) * dtype.element_bytes
        header[name] = {"dtype": dtype.file_name, "shape": shape, "data_offsets": [start, end]}
    text = spell_header(header)
    file.write(struct.pack("<Q", len(text)) + text)
    for name in names:
        file.write(data_of(name))


def spell_header(header: Mapping[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    return text + b" " * (-len(text) % 8)


def own_header(path: Path) -> dict[str, Any] | None:
    """A file's header, if it is spelled as here. The safetensors library writes no spaces."""
    with path.open("rb") as file:
        text = file.read(min(int.from_bytes(file.read(8), "little"), LONGEST_HEADER))
    try:
        header = json.loads(text)
    except ValueError:
        return None
    return header if isinstance(header, dict) and spell_header(header) == text else None


def to_safetensors(tensors: Mapping[str, RawTensor]) -> bytes:
    file = io.BytesIO()
    types = {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}
    write_safetensors(file, types, lambda name: tensors[name].data)
    return file.getvalue()


def from_safetensors(file: bytes) -> dict[str, RawTensor]:
    dtypes = {dtype.file_name: name for name, dtype in DTYPES.items()}
    (length,) = struct.unpack_from("<Q", file)
    data = file[8 + length :]
    return {
        name: RawTensor(
            dtypes[entry["dtype"]], tuple(entry["shape"]), data[slice(*entry["data_offsets"])]
        )
        for name, entry in json.loads(file[8 : 8 + length]).items()
        if name != "__metadata__"
    }
