"""Calls a graph's C stub through ctypes, as its manifest describes it."""

import ctypes
import functools
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import Error, RefusedError
from .manifest import Json

SCALAR_CODES = {"bool": "?", "double": "d", "int64_t": "q", "uint64_t": "Q"}
SIZE_MAX = 2**64 - 1
FIRST_DRIVER_ERROR = 1_000_000_000


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


class Stub:
    """A module that is loaded into the current CUDA context, for the life of the process."""

    def __init__(self, library: Path, manifest: Json) -> None:
        driver()
        self.library = ctypes.CDLL(str(library))
        self.prefix = manifest["prefix"]
        self.slots: dict[str, int] = {}
        """Where each field starts among the numbers that `pack` takes."""
        codes = ""
        for field in manifest["fields"]:
            self.slots[field["name"]] = len(codes)
            code = "P" if field["type"].endswith("*") else SCALAR_CODES[field["type"]]
            codes += code * field["count"]
        self.slot_count = len(codes)
        self.pack = struct.Struct(codes + "0q").pack

        pointer = ctypes.c_void_p
        self._workspace_size = self._function("workspace_size", ctypes.c_size_t, pointer, pointer)
        self._launch = self._function("launch", ctypes.c_int, pointer, pointer, pointer, pointer)
        self._error_string = self._function("error_string", ctypes.c_char_p, ctypes.c_int)
        self.module = pointer()
        if status := self._function("load", ctypes.c_int, pointer)(ctypes.byref(self.module)):
            raise self._error(status)

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        function = self.library[f"{self.prefix}_{name}"]
        function.restype, function.argtypes = result, parameters
        return function

    def _error(self, status: int) -> Error:
        kind = Error if status >= FIRST_DRIVER_ERROR else RefusedError
        return kind(self._error_string(status).decode())

    def numbers(self, fields: Mapping[str, complex]) -> list[Any]:
        """What `pack` takes, with zero for the other fields."""
        numbers: list[Any] = [0] * self.slot_count
        for name, value in fields.items():
            parts = (value.real, value.imag) if isinstance(value, complex) else (value,)
            numbers[self.slots[name] : self.slots[name] + len(parts)] = parts
        return numbers

    def args(self, fields: Mapping[str, complex]) -> bytes:
        return self.pack(*self.numbers(fields))

    def workspace_size(self, args: bytes) -> int:
        """0 for bad sizes, of which the launch will say more."""
        size: int = self._workspace_size(self.module, args)
        return 0 if size == SIZE_MAX else size

    def launch(self, args: bytes, workspace: int, stream: int) -> None:
        if status := self._launch(self.module, args, workspace, stream):
            raise self._error(status)
