"""The package's exceptions."""


class Error(RuntimeError):
    """The base of the others, and what a missing tool or a failed run raises."""


class CompileError(Error):
    """A compiler failed; the message is what it printed."""


class UnsupportedError(Error):
    """PyTorch code uses what no graph can say."""


class RefusedError(Error):
    """A call's sizes or pointers were refused, and nothing ran."""
