"""Records the ATen calls that a function makes, and plays them again."""

import functools
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tools.bench.attention import ATTENTION_GRADIENTS, attention_gradients
from tools.python.fusec.aten import Ref, dtype_name, spell_call
from tools.python.fusec.errors import UnsupportedError

from .cases import Json


@dataclass
class Call:
    op: Any
    args: Any
    kwargs: dict[str, Any]
    results: list[str | None]
    unpacks: bool = False

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket.__name__)

    def argument(self, name: str) -> Any:
        for position, parameter in enumerate(self.op._schema.arguments):
            if parameter.name == name:
                if position < len(self.args):
                    return self.args[position]
                return self.kwargs.get(name, parameter.default_value)
        return None


def with_precision(dtype: torch.dtype, precision: torch.dtype | None) -> torch.dtype:
    if precision is None or not (dtype.is_complex or dtype.is_floating_point):
        return dtype
    return precision.to_complex() if dtype.is_complex else precision


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def duplicate(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A copy with the same layout."""
    storage = whole_storage(tensor).to(dtype or tensor.dtype, copy=True)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Trace(TorchDispatchMode):
    """Under inference mode this sees composite ops whole; it opens those that are not `known`."""

    def __init__(self, known: Container[str]) -> None:
        super().__init__()
        self.known = known
        self.decomposed: set[str] = set()
        self.calls: list[Call] = []
        self.inputs: dict[str, torch.Tensor] = {}
        """As they were on first use."""
        self.values: dict[str, torch.Tensor] = {}
        self.names: dict[int, str] = {}
        self.failure: str | None = None
        """Why the last call failed, if it did."""

    def define(self, name: str, tensor: torch.Tensor) -> str:
        dtype_name(tensor)  # Raises for a tensor that no graph can hold.
        self.values[name], self.names[id(tensor)] = tensor, name
        return name

    def refer(self, tensor: torch.Tensor) -> Ref:
        if id(tensor) not in self.names:
            self.inputs[self.define(f"x{len(self.inputs)}", tensor)] = duplicate(tensor)
        return Ref(self.names[id(tensor)])

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if name in ("lift_fresh", "detach_"):
            return func(*args, **kwargs)
        if any(parameter.is_out for parameter in func._schema.arguments):
            raise UnsupportedError("no graph has an out= argument")
        if func.namespace == "aten" and name.removesuffix("_") not in self.known:
            composite = torch._C.DispatchKey.CompositeImplicitAutograd
            if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), composite):
                self.decomposed.add(name.removesuffix("_"))
                with self:
                    return func._op_dk(composite, *args, **kwargs)
        return self.record(func, args, kwargs)

    def record(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        references, keywords = tree_map_only(torch.Tensor, self.refer, (args, kwargs))
        call = Call(func, references, keywords, [])
        self.calls.append(call)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self.failure = str(error)
            raise
        if isinstance(result, bool | int | float | complex):
            self.calls.pop()  # Later calls hold the number as a literal.
        call.unpacks = isinstance(result, tuple | list)
        call.results = [
            self.define(f"v{len(self.values)}", leaf) if isinstance(leaf, torch.Tensor) else None
            for leaf in tree_leaves(result)
        ]
        return result

    def replay(
        self, precision: torch.dtype | None = None, inputs: dict[str, torch.Tensor] | None = None
    ) -> dict[str, torch.Tensor]:
        """Every value, from fresh copies of the inputs, and with each float in `precision`."""
        values = {
            name: duplicate(tensor, with_precision(tensor.dtype, precision))
            for name, tensor in (inputs or self.inputs).items()
        }

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Ref):
                return values[leaf.name]
            return with_precision(leaf, precision) if isinstance(leaf, torch.dtype) else leaf

        torch.set_default_dtype(precision or torch.float32)
        try:
            for call in self.calls:
                args, kwargs = tree_map(resolve, (call.args, call.kwargs))
                function = wide_form(call.op) if precision == torch.float64 else call.op
                results = zip(call.results, tree_leaves(function(*args, **kwargs)), strict=True)
                values.update({name: value for name, value in results if name})
        finally:
            torch.set_default_dtype(torch.float32)
        return values


def wide_form(op: Any) -> Any:
    name = op.overloadpacket.__name__
    return functools.partial(attention_gradients, name) if name in ATTENTION_GRADIENTS else op


def to_node(call: Call) -> Json:
    out = (call.results if call.unpacks else call.results[0]) if any(call.results) else None
    return spell_call(call.op, call.args, call.kwargs, out)
