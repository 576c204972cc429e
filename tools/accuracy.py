"""The one rule by which the tools call a result of floats right: see docs/conformance.md."""

from typing import Any


def allowed_error(eager_error: Any, unit: Any, hidden_error: float = 0) -> Any:
    """Against a run in a wider dtype. The arguments are numbers or arrays.

    `unit` is one in the result's last place. `hidden_error` is how far the wider run may itself be
    from the truth, which may lie on either side of it.
    """
    return 2 * (eager_error + hidden_error) + hidden_error + unit
