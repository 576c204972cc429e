"""Collects a definition's calls, both as a graph and as Python."""

import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from ..aten import Ref, spell_call
from ..errors import Error
from ..manifest import Json
from .values import DataType, Value

Method = TypeVar("Method", bound=Callable[..., Any])


def to_python(argument: Any) -> str:
    if isinstance(argument, tuple | list):
        return "[" + ", ".join(map(to_python, argument)) + "]"
    if isinstance(argument, complex):
        return f"complex({to_python(argument.real)}, {to_python(argument.imag)})"
    if isinstance(argument, float):
        return repr(float(argument)) if math.isfinite(argument) else f'float("{argument}")'
    return repr(argument)


class Recording:
    def __init__(self) -> None:
        self.graph: Json = {"name": "fusion", "inputs": [], "nodes": [], "outputs": []}
        self.lines: list[str] = []
        self.updates: list[tuple[Value, Ref]] = []
        """Each input that `add_output` replaces, and its new value."""
        self.is_open = False
        self.depth = 0
        self.labels = itertools.count()
        self.names: Iterator[str] = map("v{}".format, itertools.count())

    def unwrap(self, argument: Any) -> Any:
        if isinstance(argument, Value):
            if argument.ops.recording is not self:
                raise ValueError(f"{argument} belongs to another definition")
            return argument.ref
        if isinstance(argument, tuple | list):
            return list(map(self.unwrap, argument))
        return argument.value if isinstance(argument, DataType) else argument

    def emit_several(self, count: int, op: str, *args: Any, **kwargs: Any) -> list[Ref]:
        names = list(itertools.islice(self.names, count))
        keywords = {key: self.unwrap(value) for key, value in kwargs.items()}
        node = spell_call(op, self.unwrap(args), keywords, names[0] if count == 1 else names)
        self.graph["nodes"].append(node | {"meta": {"line": len(self.lines)}})
        return list(map(Ref, names))

    def emit(self, op: str, *args: Any, **kwargs: Any) -> Ref:
        return self.emit_several(1, op, *args, **kwargs)[0]

    def add_line(self, call: str, result: Any) -> Any:
        """Gives the result back with new labels."""
        several = isinstance(result, tuple | list)
        values = [] if result is None else list(map(copy.copy, result if several else [result]))
        for value in values:
            value.label = f"{type(value).__name__[0]}{next(self.labels)}"
        targets = to_python(values) if several else "".join(map(repr, values))
        self.lines.append(f"{targets} = {call}" if targets else call)
        return type(result)(values) if several else next(iter(values), None)


def recorded(spelling: str, **old_names: str) -> Callable[[Method], Method]:
    """Prints the user's calls of a method, whose name fills any `{}` in `spelling`."""

    def decorate(method: Method) -> Method:
        signature = inspect.signature(method)

        @functools.wraps(method)
        def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            recording: Recording = self.recording
            if not recording.is_open:
                raise Error("a definition can grow only within its `with` block or `definition`")
            kwargs = {old_names.get(key, key): value for key, value in kwargs.items()}
            recording.depth += 1
            try:
                result = method(self, *args, **kwargs)
            finally:
                recording.depth -= 1
            if recording.depth:
                return result
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            _, *arguments = bound.arguments.items()
            words = [
                to_python(value) if key.startswith("arg") else f"{key}={to_python(value)}"
                for key, value in arguments
            ]
            call = f"{spelling.format(method.__name__)}({', '.join(words)})"
            return recording.add_line(call, result)

        return cast(Method, wrapper)

    return decorate
