"""Reads and writes safetensors files, with fusec's C128, and without importing PyTorch."""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from .dtypes import DTYPES


@dataclass(frozen=True)
class RawTensor:
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def to_safetensors(tensors: Mapping[str, RawTensor]) -> bytes:
    # Other readers map the file, so the widest elements go first to keep all of them aligned.
    ordered = sorted(tensors.items(), key=lambda item: -DTYPES[item[1].dtype].element_bytes)
    header, end = {}, 0
    for name, tensor in ordered:
        start, end = end, end + len(tensor.data)
        header[name] = {
            "dtype": DTYPES[tensor.dtype].file_name,
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([struct.pack("<Q", len(text)), text, *(tensor.data for _, tensor in ordered)])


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
