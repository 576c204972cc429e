"""Writes the ATen and prims calls of an FX graph as a fusec graph."""

import contextlib
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg

from .aten import Ref, dtype_name, op_name, spell_call
from .errors import UnsupportedError
from .manifest import Json
from .sizes import SYMBOLIC, expression, is_row_major, known_extent, spell_size
from .toolchain import find_program, list_overloads

SAME_NAMES = ("add", "sub", "mul", "pow", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")
MATHS = ("sqrt", "log2", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
NUMBER_OPS: dict[Any, str] = {
    **{getattr(operator, name): name for name in SAME_NAMES},
    **{getattr(torch, f"_sym_{name}"): name for name in MATHS},
    operator.truediv: "div",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.and_: "bitwise_and",
    operator.or_: "bitwise_or",
    operator.xor: "bitwise_xor",
    operator.lshift: "bitwise_left_shift",
    operator.rshift: "bitwise_right_shift",
    torch.sym_not: "logical_not",
    torch.sym_min: "minimum",
    torch.sym_max: "maximum",
    torch.sym_ite: "where",
}
"""The op for each function of Python numbers. Given numbers alone, an op gives a number."""
ROUNDING_OPS: dict[Any, str] = {
    math.floor: "floor",
    math.ceil: "ceil",
    math.trunc: "trunc",
    torch.sym_int: "trunc",
    round: "round",
}


def is_known(op: Any) -> bool:
    """Whether fusec has this overload."""
    name = op_name(op).removeprefix("aten.")
    return isinstance(op, torch._ops.OpOverload) and name in list_overloads(find_program("fusec"))


def is_random_state(op: Any, result: torch.Tensor) -> bool:
    """Flash attention's is unsigned. Only its gradient reads it, and in a graph it is i64."""
    return result.dtype == torch.uint64 and any(word in str(op) for word in ("attention", "attn"))


def is_item(node: Node) -> bool:
    """Whether the node picks one result of a call that has several."""
    return node.target is operator.getitem


def graph_modules(module: GraphModule) -> list[GraphModule]:
    """It and the graphs nested in it, such as a block without gradients."""
    return [each for each in module.modules() if isinstance(each, GraphModule)]


def value_of(node: Node) -> Any:
    """The fake tensor or number that stands for the node's result."""
    return node.meta.get("val")


class Translator:
    """Its methods raise UnsupportedError for what no graph can say."""

    def __init__(
        self, symbols: Mapping[sympy.Symbol, str], source: Callable[[Node], str] | None = None
    ) -> None:
        """`source` gives a node's line, for the message of a launch that is refused."""
        self.symbols, self.source = symbols, source
        self.used_symbols: set[sympy.Symbol] = set()
        self.graph: Json = {"inputs": [], "nodes": [], "outputs": []}
        self.names: dict[Node, str] = {}
        self.owners: dict[str, Node] = {}
        """The node behind each name, of values and of outputs."""
        self.taken = {"inf", "nan", "min", "max"}
        self.current = ""
        """The name whose owner is behind the nodes that are added now."""
        self.holds = True
        """Whether results must have the dtypes and shapes that PyTorch traced."""
        if torch.get_default_dtype() != torch.float32:
            self.emit("set_default_dtype", [torch.get_default_dtype()])

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name(self, node: Node, name: str) -> str:
        self.names[node], self.owners[name] = name, node
        return name

    def begin(self, node: Node, name: str) -> None:
        """Makes `node` the owner of the nodes that follow."""
        self.owners[name], self.current = node, name

    def owner(self, entry: Json) -> Node | None:
        """The node behind an input, a node or an output of the graph."""
        return self.owners.get(entry.get("meta") or entry.get("name", ""))

    def emit(self, op: Any, args: Any, kwargs: Json | None = None, out: Any = None) -> None:
        entry = spell_call(op, args, kwargs or {}, out)
        self.graph["nodes"].append(entry | {"meta": self.current} if self.current else entry)

    def compute(self, op: str, *args: Any, **kwargs: Any) -> Ref:
        """Adds a step that has no node in the FX graph."""
        name = self.fresh(f"step_{len(self.taken)}")
        self.emit(op, args, kwargs, name)
        return Ref(name)

    def size(self, formula: sympy.Expr) -> int | str:
        text = spell_size(formula, self.symbols)
        self.used_symbols |= formula.free_symbols
        return int(formula) if formula.is_Integer else text

    def shape(self, tensor: torch.Tensor) -> list[int | str]:
        return [self.size(known_extent(extent)) for extent in tensor.shape]

    def strides(self, tensor: torch.Tensor) -> Json:
        if is_row_major(tensor):
            return {}
        known = {expression(extent): known_extent(extent) for extent in tensor.shape}
        strides = []
        for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
            formula = expression(stride).xreplace(known)
            if known_extent(extent) == 1 and not formula.free_symbols <= self.symbols.keys():
                formula = sympy.Integer(stride.node.hint or 1)  # type: ignore[attr-defined]
            strides.append(self.size(formula))
        return {"strides": strides}

    def argument(self, node: Node) -> Any:
        value = value_of(node)
        if node in self.names:
            return Ref(self.names[node])
        if isinstance(value, SYMBOLIC):
            return self.number(node)
        if not isinstance(value, bool | int | float | str | None):
            raise UnsupportedError(f"no graph can hold its operand {node.name}")
        return value

    def number(self, node: Node) -> Any:
        """A size is a formula. Any other number takes the steps that Python takes."""
        value, formula = value_of(node), expression(value_of(node))
        if not formula.free_symbols:
            return value.node.pytype(formula)
        if not isinstance(value, torch.SymFloat) and not free_unbacked_symbols(formula):
            with contextlib.suppress(UnsupportedError):
                size = Ref(str(self.size(formula)))
                return size if isinstance(value, torch.SymInt) else self.compute("ne", size, 0)
        operands = map_arg(node.args, self.argument) if node.target in NUMBER_OPS else None
        if operands is not None:
            result = self.compute(NUMBER_OPS[node.target], *operands)
        elif node.target is torch.sym_float:
            result = self.compute("mul", *map_arg(node.args, self.argument), 1.0)
        elif node.target in ROUNDING_OPS and len(node.args) == 1:
            whole = self.compute(ROUNDING_OPS[node.target], *map_arg(node.args, self.argument))
            result = self.compute("item", self.compute("scalar_tensor", whole, dtype=torch.int64))
        elif isinstance(value, torch.SymInt):
            return Ref(str(self.size(formula)))
        else:
            raise UnsupportedError(f"no graph can hold its operand {node.name}")
        self.name(node, result.name)
        return result

    def add_input(self, node: Node, name: str, is_packed: bool = False) -> None:
        """A packed input arrives row-major, whatever the strides that its views follow."""
        tensor = value_of(node)
        if not isinstance(tensor, torch.Tensor):
            raise UnsupportedError(f"no graph can hold its operand {node.name}")
        entry = {"dtype": dtype_name(tensor), "shape": self.shape(tensor)}
        strides = self.strides(tensor)
        entry = {"name": self.name(node, name)} | entry
        self.graph["inputs"].append(entry if is_packed else entry | strides)
        if is_packed and strides:
            self.begin(node, name)
            self.hold(node, stride=strides["strides"])

    def add_call(self, node: Node, name: str) -> None:
        """This also names the items of a call with several results."""
        if not is_known(node.target):
            raise UnsupportedError("fusec has no such op")
        self.begin(node, name)
        self.add_op(node, name, node.target, *map_arg((node.args, node.kwargs), self.argument))

    def add_op(self, node: Node, name: str, op: Any, args: Any, kwargs: Json) -> None:
        """Adds the op whose results are those of `node`."""
        results = value_of(node)
        out: Any = None
        named = []
        if isinstance(results, tuple | list):
            out = [None] * len(results)
            for item in filter(is_item, node.users):
                if results[index := item.args[1]] is not None:
                    out[index] = out[index] or self.fresh(f"{name}.{index % len(results)}")
                    self.name(item, out[index])
                    named += [item] if item.users else []
        elif results is not None:
            out, named = self.name(node, name), [node]
        self.emit(op, args, kwargs, out)
        for result in named if self.holds else ():
            value = value_of(result)
            if isinstance(value, torch.Tensor) and not is_random_state(op, value):
                self.hold(result)

    def hold(self, node: Node, **kwargs: Any) -> None:
        """Makes it an error for a value to have another dtype or shape than PyTorch traced."""
        tensor = value_of(node)
        args = [Ref(self.names[node]), dtype_name(tensor), self.shape(tensor)]
        if self.source and self.symbols:
            kwargs["source"] = self.source(self.owners[self.current])
        self.emit("as_traced_", args, kwargs)

    def add_output(self, node: Node, name: str) -> None:
        """It gets the strides that eager would give it."""
        entry = {"value": self.names[node], "name": name} | self.strides(value_of(node))
        self.owners[name] = node
        self.graph["outputs"].append(entry)
