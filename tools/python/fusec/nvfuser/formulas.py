"""Follows arithmetic on sizes through floats, so that a cast back to an integer is a size again."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy.core.parameters import distribute
from torch.utils._sympy.functions import CeilToInt, FloatTrueDiv, FloorToInt, ToFloat, TruncToInt

from ..aten import Ref
from ..errors import UnsupportedError
from ..sizes import spell_size

SIZE_OPS = (
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "prims.div",
    "fmod",
    "remainder",
    "maximum",
    "minimum",
)
"""On sizes, these give a size in the graph itself."""
FLOAT_OPS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "prims.div": FloatTrueDiv,
    "true_divide": FloatTrueDiv,
    "reciprocal": lambda x: FloatTrueDiv(sympy.Float(1), x),
    "floor": lambda x: ToFloat(FloorToInt(x)),
    "ceil": lambda x: ToFloat(CeilToInt(x)),
    "trunc": lambda x: ToFloat(TruncToInt(x)),
}


def formula_of(number: Any, is_extent: bool = False) -> sympy.Expr | None:
    """Of a literal, or of a Ref to a size."""
    if isinstance(number, Ref):
        return sympy.Symbol(number.name, integer=True, nonnegative=is_extent or None)
    if type(number) is int:
        return sympy.Integer(number)
    return sympy.Float(number) if type(number) is float and math.isfinite(number) else None


def as_float(formula: sympy.Expr) -> sympy.Expr:
    return ToFloat(formula) if formula.is_integer else formula


def formula_after(
    op: str, operands: Sequence[sympy.Expr | None], result: Ref, kind: type
) -> sympy.Expr | None:
    """`result` is the op's own, and of the Python type `kind`."""
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands):
        return None
    if kind is int and op in SIZE_OPS:
        return formula_of(result, op in ("add", "mul") and all(x.is_nonnegative for x in known))
    if kind is not float or op not in FLOAT_OPS:
        return None
    if op in ("prims.div", "true_divide", "reciprocal") and known[-1].is_zero:
        return None
    # Left as it is written, since a regrouped formula would round differently.
    with distribute(False):
        return FLOAT_OPS[op](*map(as_float, known))


def truncated(formula: sympy.Expr) -> int | Ref | None:
    """The size that a cast to an integer gives, unless it depends on how floats round."""
    whole = formula if formula.is_integer else TruncToInt(formula)
    if whole.is_Integer:
        return int(whole)
    try:
        return Ref(spell_size(whole, {symbol: symbol.name for symbol in whole.free_symbols}))
    except UnsupportedError:
        return None
