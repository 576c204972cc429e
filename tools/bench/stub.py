"""A stub that is linked with trace.c."""

import ctypes
from collections.abc import Callable

from tools.python.fusec.stub import Stub


class TracedStub(Stub):
    def trace(self, launch: Callable[[], object]) -> list[str]:
        """A line for each kernel that `launch` enqueues."""
        text = ctypes.create_string_buffer(1 << 16)
        self.library.bench_trace_into(text, ctypes.c_size_t(len(text)))
        try:
            launch()
        finally:
            self.library.bench_trace_into(None, ctypes.c_size_t(0))
        return text.value.decode().splitlines()
