"""Calls a graph's C stub through ctypes, as its manifest describes it."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from .build import Build

SCALAR_TYPES: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "double": ctypes.c_double,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
}
SIZE_MAX = 2**64 - 1


class RefusedError(Exception):
    """The sizes or the pointers were refused, and nothing ran."""


class Stub:
    """A module that is loaded into the current CUDA context, for the life of the process."""

    def __init__(self, build: Build) -> None:
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(build.library))
        self.prefix = build.manifest["prefix"]
        fields = []
        for field in build.manifest["fields"]:
            kind = ctypes.c_void_p if field["type"].endswith("*") else SCALAR_TYPES[field["type"]]
            fields.append((field["name"], kind * field["count"] if field["count"] > 1 else kind))
        self.args_type = type("Args", (ctypes.Structure,), {"_fields_": fields})

        pointer = ctypes.c_void_p
        self._workspace_size = self._function("workspace_size", ctypes.c_size_t, pointer, pointer)
        self._launch = self._function("launch", ctypes.c_int, pointer, pointer, pointer, pointer)
        self._error_string = self._function("error_string", ctypes.c_char_p, ctypes.c_int)
        self.module = pointer()
        self._check(self._function("load", ctypes.c_int, pointer)(ctypes.byref(self.module)))

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        function = self.library[f"{self.prefix}_{name}"]
        function.restype, function.argtypes = result, parameters
        return function

    def _check(self, status: int) -> None:
        first_driver_error = 1_000_000_000
        if status != 0:
            kind = RuntimeError if status >= first_driver_error else RefusedError
            raise kind(self._error_string(status).decode())

    def args(self, fields: Mapping[str, complex]) -> ctypes.Structure:
        args: ctypes.Structure = self.args_type()
        for name, value in fields.items():
            setattr(args, name, (value.real, value.imag) if isinstance(value, complex) else value)
        return args

    def workspace_size(self, args: ctypes.Structure) -> int:
        """0 for bad sizes, of which the launch will say more."""
        size: int = self._workspace_size(self.module, ctypes.byref(args))
        return 0 if size == SIZE_MAX else size

    def launch(self, args: ctypes.Structure, workspace: int, stream: int) -> None:
        self._check(self._launch(self.module, ctypes.byref(args), workspace, stream))

    def trace(self, launch: Callable[[], object]) -> list[str]:
        """A line for each kernel that `launch` enqueues."""
        text = ctypes.create_string_buffer(1 << 16)
        self.library.bench_trace_into(text, ctypes.c_size_t(len(text)))
        try:
            launch()
        finally:
            self.library.bench_trace_into(None, ctypes.c_size_t(0))
        return text.value.decode().splitlines()
