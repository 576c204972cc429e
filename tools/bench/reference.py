"""Runs a graph with PyTorch: its meaning, independent of the compiler."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from tools.python.fusec.aten import TORCH_DTYPES as DTYPES

from . import own_ops
from .manifest import Json, Sizes, evaluate
from .products import WIDE_PRODUCTS

own_ops.define()

NAMESPACES = ("aten", "prims", "fusec")
SINGLES = {torch.float64: torch.float32, torch.complex128: torch.complex64}
CASTS = {"_to_copy", "to", "type_as", "convert_element_type"}
IGNORED_KEYWORDS = {"device", "layout", "pin_memory"}

Values = dict[str, Any]


@dataclass(frozen=True)
class Ref:
    """An argument that names a value."""

    name: str


@dataclass(frozen=True)
class Step:
    """A node whose op and arguments are resolved."""

    path: str  # Under torch.ops.
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[str | None]
    unpacks: bool

    @property
    def name(self) -> str:
        return self.path.split(".")[1]

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return (
            self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)
        )


def find_op(path: str) -> Any:
    op: Any = torch.ops
    for part in path.split("."):
        op = getattr(op, part)
    return op


def parameter_types(path: str, place: int | str) -> set[str]:
    """The types that the op's overloads give to a position or a keyword."""
    packet = find_op(".".join(path.split(".")[:2]))
    return {
        str(parameter.type)
        for overload in packet.overloads()
        for position, parameter in enumerate(getattr(packet, overload)._schema.arguments)
        if place in (position, parameter.name)
    }


def read_argument(arg: Any, names: set[str], sizes: Sizes) -> Any:
    if isinstance(arg, list):
        return [read_argument(item, names, sizes) for item in arg]
    if isinstance(arg, dict):
        return complex(float(arg["re"]), float(arg["im"]))
    if not isinstance(arg, str):
        return arg
    if arg in names:
        return Ref(arg)
    if arg in ("inf", "-inf", "nan"):
        return float(arg)
    try:
        return evaluate(arg, sizes)
    except ValueError:
        constant = DTYPES.get(arg, getattr(torch, arg.removeprefix("torch."), None))
        return constant if isinstance(constant, torch.dtype | torch.memory_format) else arg


def read_step(node: Json, names: set[str], sizes: Sizes, device: str) -> Step:
    path = node["op"]
    if (head := path.split(".")[0]) not in NAMESPACES:
        space = next((s for s in NAMESPACES if hasattr(getattr(torch.ops, s), head)), "aten")
        path = f"{space}.{path}"

    def read(place: int | str, arg: Any) -> Any:
        is_word = isinstance(arg, str) and parameter_types(path, place) <= {"str", "Optional[str]"}
        return arg if is_word else read_argument(arg, names, sizes)

    args = [read(position, arg) for position, arg in enumerate(node.get("args", []))]
    keywords = node.get("kwargs", {}).items()
    kwargs = {key: read(key, arg) for key, arg in keywords if key not in IGNORED_KEYWORDS}
    if parameter_types(path, "device") and not (
        args and isinstance(args[0], Ref) and "Tensor" in parameter_types(path, 0)
    ):
        kwargs["device"] = torch.device(device)
    out = node.get("out")
    return Step(path, args, kwargs, out if isinstance(out, list) else [out], isinstance(out, list))


def fill(arg: Any, value_of: Callable[[Any], Any]) -> Any:
    return [fill(item, value_of) for item in arg] if isinstance(arg, list) else value_of(arg)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def widen(value: Any) -> Any:
    return value.to(wide_type(value.dtype)) if torch.is_tensor(value) else value


def to_single(value: Any) -> Any:
    """A dtype, or a copy of a tensor, with f32 in the place of f64."""
    if torch.is_tensor(value):
        return value.to(to_single(value.dtype), copy=True)
    return SINGLES.get(value, value) if isinstance(value, torch.dtype) else value


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Saturates to f8e4m3, which PyTorch does only from version 2.13 on."""
    if dtype == torch.float8_e4m3fn and tensor.dtype != dtype:
        tensor = widen(tensor).clamp(-448, 448)
    return tensor.to(dtype)


class Program:
    """A graph at fixed sizes. `sizes` includes the integer host scalars."""

    def __init__(self, graph: Json, sizes: Sizes, device: str) -> None:
        self.device = device
        self.inputs: list[str] = [entry["name"] for entry in graph["inputs"]]
        self.outputs: list[str] = [
            o if isinstance(o, str) else o["value"] for o in graph["outputs"]
        ]
        self.steps: list[Step] = []
        names = set(self.inputs)
        for node in graph["nodes"]:
            self.steps.append(read_step(node, names, sizes, device))
            names.update(filter(None, self.steps[-1].results))

    def in_single_precision(self) -> "Program":
        program = copy.copy(self)
        program.steps = [
            replace(
                step,
                args=fill(step.args, to_single),
                kwargs={key: to_single(arg) for key, arg in step.kwargs.items()},
            )
            for step in self.steps
        ]
        return program

    def run(self, inputs: Values, masks: Values, eager: Values | None = None) -> Values:
        """Gives every value, and updates `inputs`. A dropout whose mask is in `masks` uses it.

        Given the values of an `eager` run, it computes in f64, and only narrowing casts round.
        """
        values = dict(inputs)
        for step in self.steps:
            if step.name == "native_dropout" and step.results[-1] in masks:
                result = self._replay_dropout(step, values, masks[step.results[-1]])
            elif eager is None:
                result = self._run_eagerly(step, values)
            else:
                result = self._run_widely(step, values, eager)
            for name, value in zip(step.results, result if step.unpacks else [result], strict=True):
                if name:
                    values[name] = value if eager is None else widen(value)
        return values

    @staticmethod
    def _call(
        step: Step,
        values: Values,
        adapt: Callable[[Any], Any] = lambda x: x,
        function: Callable[..., Any] | None = None,
    ) -> Any:
        def value_of(arg: Any) -> Any:
            return adapt(values[arg.name] if isinstance(arg, Ref) else arg)

        kwargs = {key: fill(arg, value_of) for key, arg in step.kwargs.items()}
        return (function or find_op(step.path))(*fill(step.args, value_of), **kwargs)

    def _run_eagerly(self, step: Step, values: Values) -> Any:
        if step.name == "native_layer_norm_backward" and self.device == "cpu":
            # The CPU build refuses f32 statistics beside narrower weights.
            dtype = values[step.args[0].name].dtype
            gradients = self._call(step, values, lambda x: x.float() if torch.is_tensor(x) else x)
            return [None if gradient is None else gradient.to(dtype) for gradient in gradients]
        result = self._call(step, values)
        if step.name in CASTS and result.dtype == torch.float8_e4m3fn:
            return cast(values[step.args[0].name], result.dtype)
        return result

    def _run_widely(self, step: Step, values: Values, eager: Values) -> Any:
        if step.name in WIDE_PRODUCTS:
            return self._call(step, values, function=WIDE_PRODUCTS[step.name])
        if step.name in CASTS and step.results[0]:
            source, target = eager[step.args[0].name].dtype, eager[step.results[0]].dtype
            is_exact = source == target or source.itemsize < target.itemsize
            if not (is_exact and wide_type(source) == wide_type(target)):
                return cast(values[step.args[0].name], target)
        return self._call(step, values, lambda x: wide_type(x) if isinstance(x, torch.dtype) else x)

    @staticmethod
    def _replay_dropout(step: Step, values: Values, mask: torch.Tensor) -> list[torch.Tensor]:
        x, kept = values[step.args[0].name], keep_probability(step)
        scaled = (
            x.to(torch.promote_types(x.dtype, torch.float32)) * mask * (1 / kept if kept else 0)
        )
        return [scaled.to(x.dtype), mask]

    def to_function(self) -> Callable[..., list[torch.Tensor]]:
        """Straight-line Python, as a user of torch.compile would write it."""
        variables: dict[str, str] = {}
        scope: dict[str, Any] = {"torch": torch, "inf": math.inf, "nan": math.nan}

        def variable(name: str | None) -> str:
            return variables.setdefault(name, f"v{len(variables)}") if name else "_"

        def spell(arg: Any) -> str:
            if isinstance(arg, list):
                return f"[{', '.join(map(spell, arg))}]"
            if isinstance(arg, torch.device):
                return f"torch.device({str(arg)!r})"
            return variable(arg.name) if isinstance(arg, Ref) else repr(arg)

        lines = [f"def run({', '.join(map(variable, self.inputs))}):"]
        for step in self.steps:
            args = [*map(spell, step.args), *(f"{k}={spell(v)}" for k, v in step.kwargs.items())]
            targets = ", ".join(map(variable, step.results)) + ("," if step.unpacks else "")
            lines.append(f"    {targets} = torch.ops.{step.path}({', '.join(args)})")
        outputs = ", ".join(f"{variable(name)}.contiguous()" for name in self.outputs)
        exec("\n".join([*lines, f"    return [{outputs}]"]), scope)
        function: Callable[..., list[torch.Tensor]] = scope["run"]
        return function


def keep_probability(dropout: Step) -> float:
    return 1.0 if dropout.argument(2, "train") is False else 1.0 - dropout.argument(1, "p")
