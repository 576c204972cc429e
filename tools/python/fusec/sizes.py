"""PyTorch's symbolic sizes, and conditions on them, as graphs spell them."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.functions import FloorDiv

from .errors import UnsupportedError
from .manifest import Json

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
FUNCTIONS = {"Min": "min", "Max": "max", "And": "min", "Or": "max"}
OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
}
ROUNDINGS = ("FloorToInt", "CeilToInt", "TruncToInt")
LARGEST_DENOMINATOR = 1 << 12


def expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.Integer(size)


def known_extent(extent: int | torch.SymInt) -> sympy.Expr:
    """A number if PyTorch's guards leave only one, as they often do for `n // 7`."""
    if not isinstance(extent, torch.SymInt) or (example := extent.node.hint) is None:
        return expression(extent)
    # `statically_known_true` may repeat what it said before the guard was added.
    is_guarded = extent.node.shape_env.axioms.get(sympy.Eq(expression(extent), example))
    is_known = is_guarded or statically_known_true(extent == example)
    return sympy.Integer(example) if is_known else expression(extent)


def is_row_major(tensor: torch.Tensor) -> bool:
    """At all sizes, and on axes of 1 too, whose strides choose the memory format of results.

    Unlike `is_contiguous`, this never adds a guard.
    """
    expected = sympy.Integer(1)
    for extent, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
        if sympy.expand(with_elements(expression(stride) - expected)) != 0:
            return False
        expected *= expression(extent) or 1
    return True


def with_elements(stride: sympy.Expr) -> sympy.Expr:
    """Drops each `max(1, extent)`, which matters only to a tensor without elements."""
    return stride.replace(
        lambda e: type(e).__name__ == "Max" and len(e.args) == 2 and e.args[0] == 1,
        lambda e: e.args[1],
    )


def as_fraction(number: sympy.Expr, is_last_step: bool = True) -> tuple[sympy.Expr, sympy.Expr]:
    """A float that comes from sizes, as a numerator and a positive denominator.

    Only the last step may round, and never across a whole number. So the fraction has the float's
    floor and ceiling.
    """
    kind = type(number).__name__
    if number.is_integer or kind == "ToFloat":
        return number if number.is_integer else number.args[0], sympy.Integer(1)
    if number.is_Number and number.is_finite:
        exact = Fraction(float(number))
        if exact.denominator <= LARGEST_DENOMINATOR:
            return sympy.Integer(exact.numerator), sympy.Integer(exact.denominator)
    if kind == "Mul" and is_last_step and len(number.args) == 2 and number.args[0].is_Float:
        # A factor such as 0.1 is inexact, but so close that a whole product still rounds to whole.
        exact = Fraction(float(number.args[0]))
        meant = exact.limit_denominator(LARGEST_DENOMINATOR)
        if abs(exact - meant) <= abs(meant) / 2**54:
            top, bottom = as_fraction(number.args[1], False)
            return top * meant.numerator, bottom * meant.denominator
    if kind in ("Add", "Mul", "IntTrueDiv", "FloatTrueDiv"):
        (top, bottom), *others = (as_fraction(operand, False) for operand in number.args)
        for a, b in others:
            if kind == "Add":
                top, bottom = top * b + a * bottom, bottom * b
            else:
                top, bottom = (top * a, bottom * b) if kind == "Mul" else (top * b, bottom * a)
        is_exact = bottom.is_Integer and int(bottom).bit_count() == 1
        if bottom.is_nonnegative and (is_exact or is_last_step):
            return top, bottom
    raise UnsupportedError(f"the size {number} depends on how floats round")


def rounded(kind: str, number: sympy.Expr) -> sympy.Expr:
    top, bottom = as_fraction(number)
    if kind == "TruncToInt" and not top.is_nonnegative:
        return FloorDiv(sympy.Max(top, 0), bottom) - FloorDiv(sympy.Max(-top, 0), bottom)
    return FloorDiv(top + bottom - 1 if kind == "CeilToInt" else top, bottom)


def spell_size(size: sympy.Expr, names: Mapping[sympy.Symbol, str]) -> str:
    """A condition is a size that is 0 or 1."""
    kind = type(size).__name__
    if size.is_Integer:
        return str(size)
    if size in names:
        return names[size]
    if size in (sympy.true, sympy.false):
        return str(int(bool(size)))
    if kind in ROUNDINGS:
        return spell_size(rounded(kind, *size.args), names)
    if kind in ("FloorDiv", "CleanDiv") and size.args[1].free_symbols:
        # As in `n * n // n`, which an op's shape rule may leave, and which must take n = 0.
        top, bottom = sympy.fraction(size.args[0] / size.args[1])
        if bottom != size.args[1] and bottom.is_Integer and top.is_integer:
            return spell_size(FloorDiv(top, bottom), names)
    if kind == "Not":
        return f"({spell_size(size.args[0], names)} == 0)"
    if size.is_Relational:
        (a, b), (c, d) = map(as_fraction, size.args)
        return f"({spell_size(a * d, names)} {size.rel_op} {spell_size(c * b, names)})"
    if kind in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0:
        return "(" + " * ".join([spell_size(size.args[0], names)] * int(size.args[1])) + ")"
    if kind not in FUNCTIONS | OPERATORS:
        raise UnsupportedError(f"{size} is no size that follows from the inputs' sizes")
    operands = [spell_size(operand, names) for operand in size.args]
    if kind in OPERATORS:
        return "(" + f" {OPERATORS[kind]} ".join(operands) + ")"
    text = operands.pop()
    for operand in operands:
        text = f"{FUNCTIONS[kind]}({operand}, {text})"
    return text


def describe_symbol(limits: Any, hint: int | None) -> Json:
    """`limits` are PyTorch's ValueRanges."""
    entry = {"min": limits.lower, "max": limits.upper, "hint": hint and sympy.Integer(hint)}
    return {key: int(n) for key, n in entry.items() if isinstance(n, sympy.Integer) and n < 2**62}
