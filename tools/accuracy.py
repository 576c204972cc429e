"""The error bound for floats that the tools share: see docs/conformance.md."""

from typing import Any


def allowed_error(eager_error: Any, unit: Any, hidden_error: float = 0) -> Any:
    """The largest acceptable error against a run in a wider dtype. Takes numbers or arrays.

    `unit` is one ulp of the result. `hidden_error` is how far the wider run may itself be from the
    exact result, in either direction.
    """
    return 2 * (eager_error + hidden_error) + hidden_error + unit
