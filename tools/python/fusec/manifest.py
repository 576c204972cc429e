"""What fusec says of a compiled graph, and the sizes in it."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .dtypes import DTYPES

Json = dict[str, Any]
Sizes = Mapping[str, int]

OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else 0,
    ast.Mod: lambda a, b: a % b if b else a,
    ast.USub: operator.neg,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
}
NAME = re.compile(r"`((?:[^`]|``)*)`|(?![0-9])[\w.\x80-\U0010ffff]+")


def unquoted(word: re.Match[str]) -> str:
    return word[0] if word[1] is None else word[1].replace("``", "`")


def possible_names(size: int | str) -> set[str]:
    """Every name that the size uses is among them."""
    return {str(size), *map(unquoted, NAME.finditer(str(size)))}


def evaluate(size: int | str, sizes: Sizes) -> int:
    """Raises ValueError for text that is not a size over `sizes`."""

    def digits(word: re.Match[str]) -> str:
        """Python would misread a name with dots or backquotes."""
        name = unquoted(word)
        is_called = word.string.startswith("(", word.end())
        return f"({sizes[name]})" if name in sizes and not is_called else word[0]

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(operand))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
                return int(OPERATORS[type(op)](value(a), value(b)))
            case ast.Call(ast.Name("min" | "max" as name), operands):
                return (min if name == "min" else max)(map(value, operands))
        raise ValueError(f"{size!r} is not a size")

    if isinstance(size, int):
        return size
    if size in sizes:
        return sizes[size]
    try:
        return value(ast.parse(NAME.sub(digits, size).strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError(f"{size!r} is not a size") from None


@dataclass(frozen=True)
class Layout:
    """A tensor of the manifest at known sizes."""

    shape: list[int]
    strides: list[int]
    element_bytes: int

    @staticmethod
    def of(entry: Json, sizes: Sizes) -> "Layout":
        return Layout(
            [evaluate(extent, sizes) for extent in entry["shape"]],
            [evaluate(stride, sizes) for stride in entry["strides"]],
            DTYPES[entry["dtype"]].element_bytes,
        )

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
