"""Writes the ATen and prims calls of an FX graph as a fusec graph."""

import operator
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .aten import Ref, dtype_name, spell_call
from .errors import UnsupportedError
from .manifest import Json
from .toolchain import find_program, list_overloads

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SYMPY_FUNCTIONS = {"Min": "min", "Max": "max", "And": "min", "Or": "max"}
SYMPY_OPERATORS = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Equality": "==",
    "Unequality": "!=",
    "LessThan": "<=",
    "GreaterThan": ">=",
    "StrictLessThan": "<",
    "StrictGreaterThan": ">",
}


def is_known(op: Any) -> bool:
    """Whether fusec has this overload."""
    name = str(op).removeprefix("aten.").removesuffix(".default")
    return isinstance(op, torch._ops.OpOverload) and name in list_overloads(find_program("fusec"))


def is_item(node: Node) -> bool:
    """Whether the node picks one result of a call that has several."""
    return node.target is operator.getitem


def value_of(node: Node) -> Any:
    """The fake tensor or number that stands for the node's result."""
    return node.meta.get("val")


def expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.Integer(size)


def spell_size(size: sympy.Expr, names: Mapping[sympy.Symbol, str]) -> str:
    if size.is_Integer:
        return str(size)
    if size in names:
        return names[size]
    kind = type(size).__name__
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return "(" + " * ".join([spell_size(size.base, names)] * int(size.exp)) + ")"
    if kind not in SYMPY_FUNCTIONS | SYMPY_OPERATORS:
        raise UnsupportedError(f"{size} is no size that follows from the inputs' sizes")
    operands = [spell_size(operand, names) for operand in size.args]
    if kind in SYMPY_OPERATORS:
        return "(" + f" {SYMPY_OPERATORS[kind]} ".join(operands) + ")"
    text = operands.pop()
    for operand in operands:
        text = f"{SYMPY_FUNCTIONS[kind]}({operand}, {text})"
    return text


def is_row_major(tensor: torch.Tensor) -> bool:
    """At all sizes. Unlike `is_contiguous`, this never adds a guard."""
    expected = sympy.Integer(1)
    for extent, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
        if expression(extent) != 1 and sympy.expand(expression(stride) - expected) != 0:
            return False
        expected *= expression(extent)
    return True


class Translator:
    """Its methods raise UnsupportedError for what no graph can say."""

    def __init__(self, symbols: Mapping[sympy.Symbol, str]) -> None:
        self.symbols = symbols
        self.used_symbols: set[sympy.Symbol] = set()
        self.graph: Json = {"inputs": [], "nodes": [], "outputs": []}
        self.names: dict[Node, str] = {}
        self.owners: dict[str, Node] = {}
        """The node behind each name, of values and of outputs."""

    def size(self, size: int | torch.SymInt) -> int | str:
        formula = expression(size)
        text = spell_size(formula, self.symbols)
        self.used_symbols |= formula.free_symbols
        return int(formula) if formula.is_Integer else text

    def strides(self, tensor: torch.Tensor) -> Json:
        return {} if is_row_major(tensor) else {"strides": list(map(self.size, tensor.stride()))}

    def argument(self, node: Node) -> Any:
        value = value_of(node)
        if node in self.names:
            return Ref(self.names[node])
        if isinstance(value, torch.SymInt):
            size = self.size(value)
            return size if isinstance(size, int) else Ref(size)
        if isinstance(value, SYMBOLIC) or not isinstance(value, bool | int | float | str | None):
            raise UnsupportedError(f"no graph can hold its operand {node.name}")
        return value

    def name(self, node: Node, name: str) -> str:
        self.names[node], self.owners[name] = name, node
        return name

    def add_input(self, node: Node, name: str) -> None:
        tensor = value_of(node)
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError(f"no graph can hold its operand {node.name}")
        entry = {"dtype": dtype_name(tensor), "shape": list(map(self.size, tensor.shape))}
        entry |= self.strides(tensor)
        self.graph["inputs"].append({"name": self.name(node, name), **entry})

    def add_call(self, node: Node, name: str) -> None:
        """This also names the items of a call with several results."""
        if not is_known(node.target):
            raise UnsupportedError("fusec has no such op")
        args, kwargs = map_arg((node.args, node.kwargs), self.argument)
        entry, results = spell_call(node.target, args, kwargs), value_of(node)
        if isinstance(results, tuple | list):
            entry["out"] = [None] * len(results)
            for item in filter(is_item, node.users):
                if results[index := item.args[1]] is not None:
                    entry["out"][index] = self.name(item, f"{name}.{index % len(results)}")
        elif results is not None:
            entry["out"] = self.name(node, name)
        self.owners[name] = node
        self.graph["nodes"].append(entry | {"meta": name})

    def add_output(self, node: Node, name: str) -> None:
        """It gets the strides that eager would give it."""
        entry = {"value": self.names[node], "name": name} | self.strides(value_of(node))
        self.owners[name] = node
        self.graph["outputs"].append(entry)

    def owner(self, entry: Json) -> Node | None:
        """The node behind an input, a node or an output of the graph."""
        return self.owners.get(entry.get("meta") or entry.get("name", ""))


def describe_symbol(limits: Any, hint: int | None) -> Json:
    """`limits` are PyTorch's ValueRanges."""
    entry = {"min": limits.lower, "max": limits.upper, "hint": hint and sympy.Integer(hint)}
    return {key: int(n) for key, n in entry.items() if isinstance(n, sympy.Integer) and n < 2**62}
