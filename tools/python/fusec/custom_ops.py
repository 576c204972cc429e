"""`torch.library` custom ops as extern calls, and back.

An op's arguments go, in the order of its schema, to the call's inputs, integers and floats. A list
or a string is preceded by its length among the integers, and an optional argument by 0 or 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .aten import Ref, dtype_name
from .errors import UnsupportedError
from .translate import Translator, is_known, value_of

PYTORCH_SPACES = ("aten", "prim", "prims", "c10d", "_c10d_functional", "quantized_decomposed")
INTEGER_KINDS = ("IntType", "SymIntType", "BoolType")


def is_custom(op: Any) -> bool:
    """Whether it is another library's, and neither fusec nor PyTorch can look into it."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in PYTORCH_SPACES:
        return False
    return not is_known(op) and not op._can_decompose()


@dataclass
class Flattened:
    inputs: list[Any] = field(default_factory=list)
    integers: list[Any] = field(default_factory=list)
    floats: list[Any] = field(default_factory=list)

    def add(self, value: Any, kind: Any, name: str) -> None:
        match kind.kind():
            case "OptionalType":
                self.integers.append(int(value is not None))
                if value is not None:
                    self.add(value, kind.getElementType(), name)
            case "ListType":
                self.integers.append(len(value))
                for item in value:
                    self.add(item, kind.getElementType(), name)
            case "StringType":
                self.integers += [len(value.encode()), *value.encode()]
            case "TensorType":
                self.inputs.append(value)
            case "FloatType" if not isinstance(value, Ref):
                self.floats.append(float(value))
            case other if other in INTEGER_KINDS and isinstance(value, int | Ref):
                self.integers.append(value if isinstance(value, Ref) else int(value))
            case _:
                raise UnsupportedError(f"an extern call cannot take its argument '{name}'")


def add_extern_call(translator: Translator, node: Node, name: str) -> None:
    op: Any = node.target
    if any(argument.alias_info for argument in op._schema.arguments):
        raise UnsupportedError("an extern call cannot write or alias its operands")
    results = value_of(node) if isinstance(value_of(node), tuple | list) else [value_of(node)]
    if not all(isinstance(result, torch.Tensor) for result in results):
        raise UnsupportedError("the results of an extern call must be tensors")
    args, kwargs = map_arg((node.args, node.kwargs), translator.argument)
    flat = Flattened()
    for i, argument in enumerate(op._schema.arguments):
        value = args[i] if i < len(args) else kwargs.get(argument.name, argument.default_value)
        flat.add(value, argument.real_type, argument.name)
    like = [translator.compute("empty", translator.shape(x), dtype=dtype_name(x)) for x in results]
    numbers = {"integers": flat.integers, "floats": flat.floats}
    translator.add_op(node, name, "extern_call", [op.name(), flat.inputs, like], numbers)


def find_op(name: str) -> Any:
    """The overload that `NAMESPACE::OP` or `NAMESPACE::OP.OVERLOAD` names, if there is one."""
    space, _, rest = name.partition("::")
    op, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, space, None), op, None) if op else None
    return getattr(packet, overload or "default", None)


def call_flattened(
    op: Any, inputs: Iterator[torch.Tensor], integers: Iterator[int], floats: Iterator[float]
) -> Any:
    def take(kind: Any) -> Any:
        match kind.kind():
            case "OptionalType":
                return take(kind.getElementType()) if next(integers) else None
            case "ListType":
                return [take(kind.getElementType()) for _ in range(next(integers))]
            case "StringType":
                return bytes([next(integers) for _ in range(next(integers))]).decode()
            case "BoolType":
                return bool(next(integers))
            case other:
                return next({"TensorType": inputs, "FloatType": floats}.get(other, integers))

    return op(**{argument.name: take(argument.real_type) for argument in op._schema.arguments})
