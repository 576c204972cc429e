"""fusec from Python: exports PyTorch code as graphs, and runs graphs on PyTorch's tensors."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import CompileError, Error, IndexRangeError, RefusedError, UnsupportedError

if TYPE_CHECKING:
    from .capture import Entry
    from .compiling import compile
    from .exporter import Exported, export, export_entries
    from .kernel import Kernel
    from .meta import meta_parameters
    from .module import Module
    from .state import State

__all__ = [
    "CompileError",
    "Entry",
    "Error",
    "Exported",
    "IndexRangeError",
    "Kernel",
    "Module",
    "RefusedError",
    "State",
    "UnsupportedError",
    "compile",
    "export",
    "export_entries",
    "meta_parameters",
]

# These import PyTorch, which takes seconds that the commands and the tools need not spend.
_HOMES = {
    "Entry": "capture",
    "Exported": "exporter",
    "Kernel": "kernel",
    "Module": "module",
    "State": "state",
    "compile": "compiling",
    "export": "exporter",
    "export_entries": "exporter",
    "meta_parameters": "meta",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
