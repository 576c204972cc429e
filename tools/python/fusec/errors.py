"""The package's exceptions."""

from collections.abc import Sequence
from typing import Any


class Error(RuntimeError):
    """The base of the others, and what a missing tool or a failed run raises."""


class CompileError(Error):
    """A compiler failed; the message is what it printed."""


class UnsupportedError(Error):
    """PyTorch code uses what no graph can say."""


class RefusedError(Error):
    """A call's sizes or pointers were refused, and nothing ran."""


class IndexRangeError(Error, IndexError):
    """Under `--index-errors flag`, a call ran to its end, but an index was out of range."""

    def __init__(self, message: str, outputs: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.outputs = tuple(outputs)
        """The call's, in which such an index loaded 0 or stored nothing."""
