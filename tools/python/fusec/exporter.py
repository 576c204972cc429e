"""Turns a PyTorch function or module into a graph, through torch.export."""

import functools
import inspect
import os
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .aten import Ref, spell_call, to_raw
from .casts import keep_casts
from .errors import CompileError, UnsupportedError
from .manifest import Json
from .program import Program, find_culprit, to_text
from .tensor_files import to_safetensors
from .translate import (
    SYMBOLIC,
    Translator,
    describe_symbol,
    expression,
    is_item,
    is_known,
    spell_size,
    value_of,
)


@dataclass(frozen=True)
class Exported:
    graph: Json
    weights: dict[str, torch.Tensor]
    """The module's own parameters, buffers and constants, by their names as inputs."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph as JSON, and any weights beside it as STEM.safetensors."""
        Path(path).write_text(to_text(self.graph))
        if self.weights:
            raw = {name: to_raw(weight) for name, weight in self.weights.items()}
            Path(path).with_suffix(".safetensors").write_bytes(to_safetensors(raw))


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(function, types.BuiltinFunctionType):  # It has no signature.
            function = functools.partial(lambda call, *a, **k: call(*a, **k), function)
        self.forward = function
        if isinstance(function, types.FunctionType):
            # torch.export notes the source lines only of frames that are called `forward`.
            code, closure = function.__code__.replace(co_name="forward"), function.__closure__
            renamed = types.FunctionType(
                code, function.__globals__, None, function.__defaults__, closure
            )
            renamed.__kwdefaults__ = function.__kwdefaults__
            self.forward = renamed


def leaf_dims(value: Any, dims: Any) -> Iterator[dict[int, Any]]:
    """For each leaf of an argument, the entries that `dynamic_shapes` has for its axes."""
    if dims is not None and isinstance(value, torch.Tensor):
        yield dims if isinstance(dims, dict) else dict(enumerate(dims))
    elif isinstance(dims, dict) and isinstance(value, dict):
        for key, item in value.items():
            yield from leaf_dims(item, dims.get(key))
    elif isinstance(dims, tuple | list) and isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        for item, item_dims in zip(items, dims, strict=False):
            yield from leaf_dims(item, item_dims)
    else:
        yield from ({} for _ in tree_leaves(value))


def user_line(node: Node) -> str:
    frames = re.findall(r'File "(.*)", line (\d+), in .*\n(.*)', (node.stack_trace or "") + "\n")
    theirs = [f for f in frames if not f[0].startswith(os.path.dirname(torch.__file__) + os.sep)]
    if not (frames := theirs or frames):
        return node.name
    file, line, text = frames[-1]
    return f"{file}:{line}: {text.strip()}"


def is_arithmetic(node: Node) -> bool:
    """On sizes. Its readers spell out its formula, so it needs no node."""
    return isinstance(value_of(node), SYMBOLIC) and not reads_device(node)


def reads_device(node: Node) -> bool:
    return node.target in (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default)


def calls(program: Any) -> list[Node]:
    nodes = [node for node in program.graph.nodes if node.op == "call_function"]
    return [node for node in nodes if not is_item(node) and not is_arithmetic(node)]


def with_known_ops(program: Any) -> Any:
    """Opens the ops that fusec lacks, where PyTorch knows how."""
    if all(is_known(node.target) for node in calls(program)):
        return program
    keep_casts(program.graph_module)
    table = torch.export.default_decompositions()
    for op in list(filter(is_known, table)):
        del table[op]
    return program.run_decompositions(table)


class Writer:
    """One attempt. The results of a call in `faults` become inputs, so the rest can be checked."""

    def __init__(self, program: Any, dims: list[dict[int, Any]], faults: dict[Node, str]) -> None:
        self.program, self.faults = program, faults
        self.symbols: dict[sympy.Symbol, str] = {}
        self.translator = Translator(self.symbols)
        self.graph = self.translator.graph
        self.weights: dict[str, torch.Tensor] = {}
        self.taken: set[str] = set()
        self.declarations: Json = {}
        self.inputs = program.graph.find_nodes(op="placeholder")
        self.specs = program.graph_signature.input_specs
        self.add_inputs(iter(dims))
        self.attempt(program.graph.output_node(), self.add_guards, "")
        for node in calls(program):
            self.add_call(node)
        self.add_outputs()

    def fresh(self, name: str) -> str:
        while name in self.taken or name in ("inf", "nan", "min", "max"):
            name += "_"
        self.taken.add(name)
        return name

    def add_symbols(self, tensor: torch.Tensor, name: str, dims: dict[int, Any]) -> None:
        for axis, extent in enumerate(tensor.shape):
            for symbol in sorted(expression(extent).free_symbols - set(self.symbols), key=str):
                dim = getattr(dims.get(axis), "root", dims.get(axis))
                self.symbols[symbol] = self.fresh(getattr(dim, "__name__", f"{name}_{axis}"))
                if (limits := self.program.range_constraints.get(symbol)) is not None:
                    hint = extent.node.hint if expression(extent) == symbol else None
                    entry = self.declarations[self.symbols[symbol]] = describe_symbol(limits, hint)
                    if entry.get("min", 0) <= 2:  # PyTorch assumes that much only as it traces.
                        entry.pop("min", None)

    def add_inputs(self, dims: Iterator[dict[int, Any]]) -> None:
        stored = self.program.state_dict | self.program.constants
        pairs = sorted(zip(self.inputs, self.specs, strict=True), key=lambda p: bool(p[1].target))
        named = [(node, spec, self.fresh(spec.target or node.name)) for node, spec in pairs]
        for node, spec, name in named:
            value, axes = value_of(node), next(dims, {})
            if isinstance(value, torch.SymInt) and expression(value).is_Symbol:
                self.symbols[expression(value)] = self.translator.name(node, name)
            elif isinstance(value, torch.Tensor):
                self.add_symbols(value, node.name, axes)
                if spec.target:
                    self.weights[name] = stored[spec.target].detach()
        for node, _, name in named:
            if isinstance(value_of(node), torch.Tensor):
                self.attempt(node, self.translator.add_input, name)
            elif node in self.translator.names:
                self.graph["inputs"].append({"name": name, "dtype": "i64"})

    def attempt(self, node: Node, add: Callable[[Node, str], None], name: str) -> None:
        try:
            add(node, name)
        except UnsupportedError as error:
            self.faults.setdefault(node, str(error))

    def add_call(self, node: Node) -> None:
        name, value = self.fresh(node.name), value_of(node)
        if node not in self.faults:
            is_check = node.target is torch.ops.aten._assert_scalar.default
            self.attempt(node, self.add_check if is_check else self.translator.add_call, name)
        if isinstance(value, torch.SymInt) and expression(value).is_Symbol:
            self.symbols[expression(value)] = name
        if node in self.faults:
            for result in [node, *filter(is_item, node.users)]:
                if isinstance(tensor := value_of(result), torch.Tensor):
                    self.add_symbols(tensor, result.name, {})
                    self.attempt(result, self.translator.add_input, self.fresh(result.name))

    def require(self, condition: sympy.Expr, message: str) -> None:
        if condition != sympy.true:
            text = spell_size(condition, self.symbols)
            self.graph["nodes"].append(
                spell_call("fusec.require", [text, message or f"the export assumed {text}"], {})
            )

    def add_check(self, node: Node, _name: str) -> None:
        condition, message = node.args
        if isinstance(condition, Node):
            self.require(expression(value_of(condition)), message)

    def add_guards(self, _node: Node, _name: str) -> None:
        """What tracing took for granted, as in a branch on a size, the launch must check."""
        mode = detect_fake_mode([value_of(node) for node in self.inputs])
        if shapes := mode and mode.shape_env:
            for condition in dict.fromkeys(shapes.replace(guard.expr) for guard in shapes.guards):
                self.require(condition, "")

    def add_outputs(self) -> None:
        if self.faults:
            return
        inputs = {s.target or n.name: n for n, s in zip(self.inputs, self.specs, strict=True)}
        results = self.program.graph.output_node().args[0]
        for result, spec in zip(results, self.program.graph_signature.output_specs, strict=True):
            value = self.translator.argument(result) if isinstance(result, Node) else result
            if spec.kind.name.endswith("MUTATION"):
                target = self.translator.argument(inputs[spec.target])
                self.graph["nodes"].append(spell_call("copy_", [target, value], {}))
            elif value is not None:
                self.add_output(value, value_of(result) if isinstance(result, Node) else result)

    def add_output(self, value: Any, example: Any) -> None:
        name = self.fresh(f"output_{len(self.graph['outputs'])}")
        if not isinstance(example, torch.Tensor):
            kinds = {bool: torch.bool, float: torch.float64, torch.SymFloat: torch.float64}
            dtype, number = kinds.get(type(example), torch.int64), self.fresh("number")
            self.graph["nodes"].append(
                spell_call("scalar_tensor", [value], {"dtype": dtype}, number)
            )
            value = Ref(number)
        self.graph["outputs"].append({"value": value.name, "name": name})


def translate(program: Any, dims: list[dict[int, Any]], name: str) -> Exported:
    faults: dict[Node, str] = {}
    while True:
        writer = Writer(program, dims, faults)
        graph = {"version": 1, "name": name, "symbols": writer.declarations} | writer.graph
        try:
            Program(graph)
            break
        except CompileError as error:
            culprit = find_culprit(graph, error)
            node = culprit and writer.translator.owner(culprit[0])
            if not culprit or not node or node in faults:
                if faults:
                    break
                raise
            faults[node] = culprit[1]
    if faults:
        nodes = [node for node in program.graph.nodes if node in faults]
        lines = [f"  {node.target}: {faults[node]}\n    at {user_line(node)}" for node in nodes]
        raise UnsupportedError("\n".join([f"cannot export {name}:", *dict.fromkeys(lines)]))
    for entry in writer.graph["nodes"]:
        if source := writer.translator.owner(entry):
            entry["meta"] = {"source": user_line(source)}
    return Exported(graph, writer.weights)


def export(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    path: str | os.PathLike[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    name: str | None = None,
) -> Exported:
    """Traces a function or a module, and saves the graph if there is a `path`.

    `kwargs` and `dynamic_shapes` are those of `torch.export.export`.
    """
    if not isinstance(example_inputs, tuple | list):
        raise TypeError("example_inputs must be a tuple of arguments")
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    args, kwargs = tuple(example_inputs), dict(kwargs or {})
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    arguments = inspect.signature(module.forward).bind_partial(*args).arguments | kwargs
    dims = list(leaf_dims(arguments, dynamic_shapes))
    name = name or getattr(function, "__name__", type(function).__name__).strip("<>")
    exported = translate(with_known_ops(program), dims, name)
    if path is not None:
        exported.save(path)
    return exported
