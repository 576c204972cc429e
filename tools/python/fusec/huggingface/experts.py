"""Chooses how a mixture of experts runs. Its eager loop has sizes that depend on the routing."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def experts_implementation(model: Any, name: str) -> Iterator[None]:
    """A model without experts never reads the setting."""
    before = model.config._experts_implementation
    model.config._experts_implementation = name
    try:
        yield
    finally:
        model.config._experts_implementation = before
