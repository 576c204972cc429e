"""Writes a traced program as a graph: its symbols, inputs, checks, calls and outputs."""

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from .aten import Ref
from .custom_ops import add_extern_call, is_custom
from .errors import UnsupportedError
from .flex import FLEX_ATTENTION, functions_of
from .manifest import Json
from .names import SharedNames
from .sharing import stored_tensors
from .sizes import SYMBOLIC, describe_symbol, expression, known_extent, spell_size
from .sources import line_of_node
from .tracing import CONTROL_OPS, Traced, calls, nested_nodes, subgraph_of
from .translate import Translator, is_item, value_of

SQUEEZES = (torch.ops.aten.squeeze, torch.ops.aten.squeeze_, torch.ops.aten.squeeze_copy)
EMBEDDING_BAG = torch.ops.aten._embedding_bag.default
"""The results that it saves for its gradient have other shapes on the CPU than in a graph."""
NUMBER_DTYPES = {
    bool: torch.bool,
    torch.SymBool: torch.bool,
    float: torch.float64,
    torch.SymFloat: torch.float64,
}


def limits_of(dim: Any) -> Any:
    """The ValueRanges that an entry of `dynamic_shapes` asks for."""
    least, most = getattr(dim, "min", None), getattr(dim, "max", None)
    return ValueRanges(-int_oo if least is None else least, int_oo if most is None else most)


def squeezed_extents(node: Node) -> list[Any]:
    """Those that the call would remove if they were 1."""
    if getattr(node.target, "overloadpacket", None) not in SQUEEZES:
        return []
    source, *dims = tree_leaves((node.args, node.kwargs))
    shape = value_of(source).shape
    return [shape[dim] for dim in dims] if dims and shape else list(shape)


class Writer:
    """One attempt. The results of a call in `faults` become inputs, so the rest can be checked."""

    def __init__(self, traced: Traced, faults: dict[Node, str], shared: SharedNames) -> None:
        self.traced, self.program, self.faults = traced, traced.program, faults
        self.shared = shared
        self.symbols: dict[sympy.Symbol, str] = {}
        self.limits: dict[sympy.Symbol, Any] = {}
        self.examples: dict[sympy.Symbol, int] = {}
        """Each symbol's value in the example inputs."""
        self.assumptions = traced.branches.assumptions()
        self.translator = Translator(self.symbols, line_of_node)
        self.translator.taken |= shared.taken
        self.fresh = self.translator.fresh
        self.arguments: dict[str, str] = {}
        """For each input of the caller's, the function's parameter that holds it."""
        self.weights: dict[str, torch.Tensor] = {}
        self.subgraphs: Json = {}
        self.inputs = self.program.graph.find_nodes(op="placeholder")
        self.specs = self.program.graph_signature.input_specs
        self.add_inputs(iter(traced.dims))
        self.translator.current = ""
        for condition, line in self.assumptions.items():
            self.require(condition, line)
        for node in calls(self.program.graph_module):
            self.add_call(node)
        if not self.faults:
            self.attempt(self.program.graph.output_node(), self.add_outputs, self.fresh("output"))

    def graph(self, name: str) -> Json:
        symbols = {}
        for symbol, limits in self.limits.items():
            entry = describe_symbol(limits, self.examples.get(symbol))
            symbols[self.symbols[symbol]] = {key: n for key, n in entry.items() if n > 0}
        subgraphs = {"subgraphs": self.subgraphs} if self.subgraphs else {}
        return {"version": 1, "name": name, "symbols": symbols} | subgraphs | self.translator.graph

    def attempt(self, node: Node, add: Callable[..., None], *args: Any) -> None:
        try:
            add(node, *args)
        except UnsupportedError as error:
            self.faults.setdefault(node, str(error))

    def add_symbols(self, size: Any, name: str) -> None:
        for symbol in sorted(expression(size).free_symbols - set(self.symbols), key=str):
            self.symbols[symbol], self.limits[symbol] = self.fresh(name), ValueRanges(0, int_oo)
            if (example := size.node.shape_env.backed_var_to_val.get(symbol)) is not None:
                self.examples[symbol] = int(example)
            # A branch narrows PyTorch's limits too, but its own check can name its line.
            if not self.traced.branches.depend_on(symbol):
                self.limits[symbol] &= self.program.range_constraints.get(symbol, limits_of(None))

    def add_limits(self, size: Any, dim: Any) -> None:
        formula, limits = expression(size), limits_of(dim)
        if formula in self.limits:
            self.limits[formula] &= limits
        elif hasattr(dim, "root") and len(formula.free_symbols) == 1:
            self.limits[next(iter(formula.free_symbols))] &= limits_of(dim.root)
        else:
            for bound, holds in (limits.lower, sympy.Ge), (limits.upper, sympy.Le):
                if isinstance(bound, sympy.Integer):
                    self.assumptions.setdefault(holds(formula, bound), "")

    def add_inputs(self, dims: Iterator[dict[int, Any]]) -> None:
        stored, renamed = stored_tensors(self.program), self.traced.weight_names
        pairs = sorted(zip(self.inputs, self.specs, strict=True), key=lambda p: bool(p[1].target))
        named = [
            (node, spec.target, self.shared.name_of(stored.get(spec.target)) or self.fresh(name))
            for node, spec in pairs
            if (name := renamed.get(spec.target, spec.target or node.name))
        ]
        self.arguments = dict(zip((name for *_, name in named), self.traced.holders, strict=False))
        for node, _, name in named:
            value, axes = value_of(node), next(dims, {})
            if isinstance(value, torch.SymInt) and expression(value).is_Symbol:
                self.symbols[expression(value)] = self.translator.name(node, name)
                self.examples[expression(value)] = value.node.hint
                self.add_limits(value, axes.get(0))
            for axis, extent in enumerate(getattr(value, "shape", ())):
                root = getattr(axes.get(axis), "root", axes.get(axis))
                self.add_symbols(extent, getattr(root, "__name__", f"{node.name}_{axis}"))
                self.add_limits(extent, axes.get(axis))
        for node, target, name in named:
            if isinstance(value_of(node), torch.Tensor):
                self.attempt(node, self.add_tensor, name, bool(target))
                if target:
                    self.weights[name] = stored[target].detach()
            elif node in self.translator.names:
                self.translator.graph["inputs"].append({"name": name, "dtype": "i64"})

    def add_tensor(self, node: Node, name: str, is_weight: bool = False) -> None:
        """A weight is declared as it is saved, which is row-major."""
        tensor = value_of(node)
        for axis, extent in enumerate(tensor.shape):
            self.add_symbols(extent, f"{node.name}_{axis}")
        for axis, stride in enumerate(tensor.stride() if tensor.layout == torch.strided else ()):
            if known_extent(tensor.shape[axis]) != 1:
                self.add_symbols(stride, f"{node.name}_stride_{axis}")
        self.translator.add_input(node, name, is_packed=is_weight)

    def require(self, condition: sympy.Expr, line: str) -> None:
        """What tracing took for granted, as in a branch on a size, the launch must check."""
        if condition == sympy.true:
            return
        if undeclared := condition.free_symbols - self.symbols.keys():
            examples = self.traced.branches.shapes.backed_var_to_val
            known = {symbol: examples[symbol] for symbol in undeclared if symbol in examples}
            if known:  # Such as the offset of an example in its storage.
                return self.require(condition.xreplace(known), line)
        try:
            text = spell_size(condition, self.symbols)
        except UnsupportedError:  # It holds at least for the example.
            symbols = sorted(condition.free_symbols, key=str)
            text = spell_size(
                sympy.And(*(sympy.Eq(s, self.examples[s]) for s in symbols)), self.symbols
            )
        message = f"the export assumed {text}" + (f" at {line}" if line else "")
        self.translator.emit("fusec.require", [text, message])

    def add_call(self, node: Node) -> None:
        name, value = self.fresh(node.name), value_of(node)
        if not self.has_faults(node):
            self.attempt(node, self.translate_call, name)
        if isinstance(value, torch.SymInt) and expression(value).is_Symbol:
            self.symbols[expression(value)] = name
        if self.has_faults(node):
            for result in [node, *filter(is_item, node.users)]:
                if isinstance(value_of(result), torch.Tensor):
                    self.attempt(result, self.add_tensor, self.fresh(result.name))

    def has_faults(self, node: Node) -> bool:
        return any(inner in self.faults for inner in nested_nodes(node))

    def translate_call(self, node: Node, name: str) -> None:
        self.translator.begin(node, name)
        for extent in map(known_extent, squeezed_extents(node)):
            if not extent.is_Integer:
                self.require(sympy.Ne(extent, 1), line_of_node(node))
        if node.target in CONTROL_OPS:
            self.add_control(node, name)
        elif node.target is FLEX_ATTENTION:
            self.add_flex(node, name)
        elif is_custom(node.target):
            add_extern_call(self.translator, node, name)
        elif node.target is EMBEDDING_BAG:
            with mock.patch.object(self.translator, "holds", False):
                self.translator.add_call(node, name)
        else:
            self.translator.add_call(node, name)

    def add_control(self, node: Node, name: str) -> None:
        translator = self.translator
        subgraphs = {
            argument: self.add_subgraph(module, argument.name)
            for argument in node.all_input_nodes
            if (module := subgraph_of(argument))
        }
        if self.has_faults(node):
            return
        translator.begin(node, name)
        args = map_arg(node.args, lambda each: subgraphs.get(each) or translator.argument(each))
        translator.add_op(node, name, str(node.target), args, {})
        for item in filter(is_item, node.users):
            self.restore_number(item)

    def add_flex(self, node: Node, name: str) -> None:
        """Its functions were traced on numbers, but run on whole tensors."""
        translator = self.translator
        with mock.patch.object(translator, "holds", False):
            functions = [
                self.add_subgraph(module, function.name)
                for function in functions_of(node)
                if (module := subgraph_of(function))
            ]
        if not self.has_faults(node):
            translator.begin(node, name)
            *factors, _, _, scale, _, score_inputs, mask_inputs = node.args
            args = [*factors, *functions, scale, score_inputs, mask_inputs]
            translator.add_op(node, name, "flex_attention", map_arg(args, translator.argument), {})

    def add_subgraph(self, module: GraphModule, name: str) -> str:
        translator, name = self.translator, self.fresh(name)
        outer, translator.graph["nodes"] = translator.graph["nodes"], []
        try:
            inputs = []
            for node in module.graph.find_nodes(op="placeholder"):
                inputs.append(self.fresh(node.name))
                value = value_of(node)
                if not isinstance(value, torch.SymInt) or free_unbacked_symbols(value):
                    translator.name(node, inputs[-1])
                    self.restore_number(node)
            for node in calls(module):
                self.add_call(node)
            if not any(map(self.has_faults, module.graph.nodes)):
                outputs = list(map(self.tensor_name, tree_leaves(module.graph.output_node().args)))
                nodes = translator.graph["nodes"]
                self.subgraphs[name] = {"inputs": inputs, "nodes": nodes, "outputs": outputs}
        finally:
            translator.graph["nodes"] = outer
        return name

    def restore_number(self, node: Node) -> None:
        """Numbers enter and leave a subgraph as 0-d tensors, which promote differently."""
        if isinstance(value_of(node), SYMBOLIC):
            number = self.translator.compute("item", self.translator.argument(node))
            self.translator.name(node, number.name)

    def tensor_name(self, result: Any) -> str:
        """A number becomes a 0-d tensor."""
        is_node = isinstance(result, Node)
        example = value_of(result) if is_node else result
        value: Ref = self.translator.argument(result) if is_node else result
        if not isinstance(example, torch.Tensor):
            dtype = NUMBER_DTYPES.get(type(example), torch.int64)
            value = self.translator.compute("scalar_tensor", value, dtype=dtype)
        return value.name

    def add_outputs(self, node: Node, name: str) -> None:
        translator, outputs = self.translator, self.translator.graph["outputs"]
        translator.begin(node, name)
        inputs = {s.target or n.name: n for n, s in zip(self.inputs, self.specs, strict=True)}
        specs = self.program.graph_signature.output_specs
        for result, spec in zip(tree_leaves(node.args), specs, strict=True):
            if spec.kind.name.endswith("MUTATION"):
                translator.emit(
                    "copy_", map_arg([inputs[spec.target], result], translator.argument)
                )
            elif result is not None:
                value = self.tensor_name(result)
                outputs.append({"value": value, "name": self.fresh(f"output_{len(outputs)}")})
