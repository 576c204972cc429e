"""Whether a result is right."""

import math

import numpy as np

from tools.accuracy import allowed_error

from .cases import Case, Expected
from .catalog import Difference
from .tensors import FORMATS, Array, Tensor

RANDOM_DEVIATIONS = 6

# The defaults of torch.testing.assert_close, by precision. They describe a miss, never excuse it.
TORCH_TOLERANCES = {8: (1.6e-2, 1e-5), 11: (1e-3, 1e-5), 24: (1.3e-6, 1e-5), 53: (1e-7, 1e-7)}
CLOSE = " (close)"
LISTED = " as listed" + CLOSE


def moments(values: Array) -> Array:
    finite = np.nan_to_num(values.astype("f8"), posinf=0, neginf=0)
    return np.array([finite.sum(), np.abs(finite).sum()])


def unit_in_last_place(dtype: str, magnitude: float) -> float:
    format = FORMATS[dtype]
    exponent = math.frexp(magnitude)[1] - 1 if magnitude else format.min_exponent
    return math.ldexp(1, max(exponent, format.min_exponent) + 1 - format.precision)


def same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def first_mismatch(bad: Array, got: Array, eager: Array) -> str | None:
    if not bad.any():
        return None
    at = tuple(int(i) for i in np.argwhere(bad)[0])
    return f"{got[at]} at {list(at)}, where eager has {eager[at]} ({bad.sum()} of {bad.size})"


def judge_floats(dtype: str, got: Array, eager: Array, exact: Array, hidden: float) -> str | None:
    """The unit is the largest element's, since in a small tensor eager may be exact by chance."""
    finite = np.isfinite(got) & np.isfinite(eager) & np.isfinite(exact)
    # Where eager overflows on the way to a finite result, that result is right too.
    rescued = np.isfinite(got) & np.isfinite(exact) & ~finite
    bad = ~(finite | rescued | same(got, eager) | same(got, exact))
    if mismatch := first_mismatch(bad, got, eager):
        return mismatch
    measured = finite | rescued
    error = np.abs(got - exact)[measured].max(initial=0)
    eager_error = np.abs(eager - exact)[finite].max(initial=0)
    unit = unit_in_last_place(dtype, np.abs(exact[measured]).max(initial=0))
    if error <= allowed_error(eager_error, unit, hidden):
        return None
    fault = f"error of {error / unit:.3g} ulp, where eager's is {(eager_error + hidden) / unit:.3g}"
    tolerances = TORCH_TOLERANCES.get(FORMATS[dtype].precision, (0, 0))
    return fault + CLOSE if np.allclose(got, eager, *tolerances, equal_nan=True) else fault


def judge_draw(dtype: str, got: Array, draws: Array) -> str | None:
    mean = draws.mean(axis=0)
    rounding = np.abs(mean).max() * 2.0 ** (1 - (FORMATS[dtype].precision or 53))
    if (np.abs(moments(got) - mean) <= RANDOM_DEVIATIONS * draws.std(axis=0) + rounding).all():
        return None
    return f"sum and absolute sum {moments(got)}, where eager's average {mean}"


def selected(indices: Array, source: Array, axis: int) -> Array | None:
    """None if an index is out of range or repeats."""
    if source.ndim == 0:
        return source if indices == 0 else None
    if indices.ndim < source.ndim:
        indices = np.expand_dims(indices, axis)
    repeats = np.diff(np.sort(indices, axis), axis=axis) == 0
    if repeats.any() or (indices < 0).any() or (indices >= source.shape[axis]).any():
        return None
    return np.take_along_axis(source, indices, axis)


def frequency(values: Array, source: Array, axis: int) -> Array:
    """How often each value occurs in its line of `source`."""
    if source.ndim == 0:
        return same(values, source).astype("i8")
    if values.ndim < source.ndim:
        values = np.expand_dims(values, axis)
    return np.asarray(same(values, source).sum(axis))


def judge_values(result: Tensor, expected: Expected) -> str | None:
    got, eager = result.values(), expected.eager.values()
    exact = eager if expected.exact is None else expected.exact
    if expected.draws is not None:
        return judge_draw(result.dtype, got, expected.draws)
    if expected.selects:
        ours, theirs = selected(got, *expected.selects), selected(eager, *expected.selects)
        if ours is None or theirs is None:
            return "an index repeats or is out of range"
        got, eager, exact = ours, theirs, theirs
    if expected.counted_in:
        got, eager, exact = (frequency(x, *expected.counted_in) for x in (got, eager, exact))
    if expected.unordered_axis is not None and got.ndim:
        got, eager, exact = (np.sort(x, expected.unordered_axis) for x in (got, eager, exact))
    if FORMATS[result.dtype].precision:
        return judge_floats(result.dtype, got, eager, exact, expected.hidden_error)
    return first_mismatch(~(same(got, eager) | expected.is_undefined), got, eager)


def judge_result(result: Tensor, expected: Expected, rules: set[str]) -> str | None:
    """`rules` are those of the listed differences between the oracle and eager on CUDA."""
    if "filled" in rules and not expected.eager.data:
        return None
    dtype = "f32" if "f32" in rules else expected.eager.dtype
    if (result.dtype, result.shape) != (dtype, expected.eager.shape):
        wanted = f"{dtype}{list(expected.eager.shape)}"
        return f"{result.dtype}{list(result.shape)}, where eager gives {wanted}"
    if expected.is_uninitialized:
        return None
    if "truncated" in rules:
        eager = expected.eager.values()
        return first_mismatch(np.abs(result.values() - eager) > 1, result.values(), eager)
    with np.errstate(all="ignore"):
        fault = judge_values(result, expected)
    return fault.replace(CLOSE, LISTED) if fault and rules & {"wider", "inexact"} else fault


def judge(case: Case, results: dict[str, Tensor], differences: list[Difference]) -> str | None:
    """What is wrong with `results`, if anything."""
    unchanged = {name: Expected(case.inputs[name]) for name in results if name in case.inputs}
    faults = []
    for name, expected in (unchanged | case.expected).items():
        if name not in results:
            return f"{name} was not written"
        call, position = expected.origin
        rules = {
            difference.rule
            for difference in differences
            if difference.call == call
            and str(position) in difference.results
            and expected.eager.dtype in difference.dtypes
        }
        if fault := judge_result(results[name], expected, rules):
            faults.append(f"{name}: {fault}")
    return min(faults, key=lambda f: (f.endswith(CLOSE), f.endswith(LISTED)), default=None)
