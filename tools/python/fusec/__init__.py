"""fusec from Python: exports PyTorch code as graphs, and runs graphs on PyTorch's tensors."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CompileError, Error, IndexRangeError, RefusedError, UnsupportedError

if TYPE_CHECKING:
    from .exporter import Exported, export
    from .kernel import Kernel, compile

__all__ = [
    "CompileError",
    "Error",
    "Exported",
    "IndexRangeError",
    "Kernel",
    "RefusedError",
    "UnsupportedError",
    "compile",
    "export",
]

# These import PyTorch, which takes seconds that the commands and the tools need not spend.
_HOMES = {"Exported": "exporter", "export": "exporter", "Kernel": "kernel", "compile": "kernel"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
