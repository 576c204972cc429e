"""The error bound for floats that the tools share: see docs/conformance.md."""

import math
from typing import Any


def allowed_error(eager_error: Any, unit: Any, hidden_error: float = 0) -> Any:
    """The largest acceptable error against a run in a wider dtype. Takes numbers or arrays.

    `unit` is one ulp of the result. `hidden_error` is how far the wider run may itself be from the
    exact result, in either direction.
    """
    return 2 * (eager_error + hidden_error) + hidden_error + unit


def share_of_allowed_error(got: Any, peer: Any, exact: Any, epsilon: float) -> float:
    """For finite tensors of PyTorch, with the unit of the largest element. Up to 1 is right."""
    error, peer_error = (float((x - exact).abs().max()) for x in (got, peer))
    unit = math.ldexp(epsilon, math.frexp(float(exact.abs().max()))[1] - 1)
    return error / float(allowed_error(peer_error, unit))
