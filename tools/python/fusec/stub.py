"""Calls a graph's C stub through ctypes, as its manifest describes it."""

import ctypes
import functools
import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .errors import Error, RefusedError
from .manifest import Json

SCALAR_CODES = {"bool": "?", "double": "d", "int64_t": "q", "uint64_t": "Q"}
POINTER = ctypes.c_void_p
SIZE_MAX = 2**64 - 1
FIRST_DRIVER_ERROR = 1_000_000_000


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


@functools.cache
def nccl() -> ctypes.CDLL:
    """The copy that PyTorch has loaded, which made its communicators."""
    return ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)


class Record:
    """A struct of the stub's, such as that of an entry's arguments."""

    def __init__(self, fields: Sequence[Json]) -> None:
        self.slots: dict[str, int] = {}
        """Where each field starts among the numbers that `pack` takes."""
        codes = ""
        for field in fields:
            self.slots[field["name"]] = len(codes)
            code = "P" if field["type"].endswith("*") else SCALAR_CODES[field["type"]]
            codes += code * field["count"]
        self.slot_count = len(codes)
        self.pack = struct.Struct(codes + "0q").pack

    def numbers(self, fields: Mapping[str, complex]) -> list[Any]:
        """What `pack` takes, with zero for the other fields."""
        numbers: list[Any] = [0] * self.slot_count
        for name, value in fields.items():
            parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
            numbers[self.slots[name] : self.slots[name] + len(parts)] = parts
        return numbers

    def args(self, fields: Mapping[str, complex]) -> bytes:
        return self.pack(*self.numbers(fields))


class CWeight(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("data", POINTER), ("bytes", ctypes.c_size_t))


class LoadedModule:
    """A stub's module, which is loaded into the current CUDA context."""

    def __init__(self, library: Path, manifest: Json) -> None:
        driver()
        if manifest.get("uses_nccl"):
            nccl()
        self.library, self.manifest = ctypes.CDLL(str(library)), manifest
        self.handle = POINTER()
        if status := self.function("load", ctypes.c_int, POINTER)(ctypes.byref(self.handle)):
            raise self.error(status)

    def function(self, role: str, result: Any, *parameters: Any, part: Json | None = None) -> Any:
        """`part` is the manifest of the entry that has it."""
        function = self.library[(part or self.manifest)["functions"][role]["name"]]
        function.restype, function.argtypes = result, parameters
        return function

    def error(self, status: int) -> Error:
        kind = Error if status >= FIRST_DRIVER_ERROR else RefusedError
        return kind(self.function("error_string", ctypes.c_char_p, ctypes.c_int)(status).decode())

    def load_weights(self, path: Path) -> None:
        load = self.function("load_weights", ctypes.c_int, POINTER, ctypes.c_char_p)
        self._check_weights(load(self.handle, os.fsencode(path)))

    def set_weights(self, weights: Mapping[str, tuple[int, int]]) -> None:
        """Each has an address on the device, and a size in bytes."""
        items = [CWeight(name.encode(), *place) for name, place in weights.items()]
        take = self.function("set_weights", ctypes.c_int, POINTER, POINTER, ctypes.c_size_t)
        self._check_weights(take(self.handle, (CWeight * len(items))(*items), len(items)))

    def _check_weights(self, status: int) -> None:
        if status:
            detail = self.function("error_detail", ctypes.c_char_p, POINTER)(self.handle)
            raise Error(os.fsdecode(detail)) if detail else self.error(status)

    def unload(self) -> None:
        self.function("unload", None, POINTER)(self.handle)


class EntryStub(Record):
    """Launches one entry of a module."""

    def __init__(self, module: LoadedModule, manifest: Json) -> None:
        super().__init__(manifest["fields"])
        self.module, self._handle = module, module.handle
        function = functools.partial(module.function, part=manifest)
        self._workspace_size = function("workspace_size", ctypes.c_size_t, POINTER, POINTER)
        self._launch = function("launch", ctypes.c_int, POINTER, POINTER, POINTER, POINTER)

    def workspace_size(self, args: bytes) -> int:
        """0 for bad sizes, of which the launch will say more."""
        size: int = self._workspace_size(self._handle, args)
        return 0 if size == SIZE_MAX else size

    def launch(self, args: bytes, workspace: int, stream: int) -> None:
        if status := self._launch(self._handle, args, workspace, stream):
            raise self.module.error(status)


class Stub(EntryStub):
    """A graph without entries, which is loaded for the life of the process."""

    def __init__(self, library: Path, manifest: Json) -> None:
        super().__init__(LoadedModule(library, manifest), manifest)
        self.library = self.module.library
