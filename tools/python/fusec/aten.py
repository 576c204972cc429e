"""PyTorch's tensors, arguments and calls as graphs and tensor files hold them."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import torch

from .dtypes import DTYPES
from .errors import UnsupportedError
from .manifest import Json
from .tensor_files import RawTensor

TORCH_DTYPES = {name: getattr(torch, dtype.torch_name) for name, dtype in DTYPES.items()}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
RECURRENT_SPACE = "fusec_recurrent"
"""Of the custom ops that stand for ATen's recurrent networks."""


@dataclass(frozen=True)
class Ref:
    """A value's name or a size, as opposed to a string."""

    name: str


def spell(argument: Any) -> Any:
    """An argument in the graph's JSON."""
    if isinstance(argument, Ref):
        return argument.name
    if isinstance(argument, tuple | list):
        return [spell(element) for element in argument]
    if isinstance(argument, complex):
        return {"re": spell(argument.real), "im": spell(argument.imag)}
    if isinstance(argument, float) and not math.isfinite(argument):
        return str(argument)
    if isinstance(argument, torch.dtype) and argument in DTYPE_NAMES:
        return DTYPE_NAMES[argument]
    if isinstance(argument, torch.memory_format | torch.layout | torch.device):
        return str(argument).removeprefix("torch.")
    if argument is None or isinstance(argument, bool | int | float | str):
        return argument
    raise UnsupportedError(f"no graph can hold the argument {argument!r}")


def op_name(op: Any) -> str:
    if getattr(op, "namespace", None) == RECURRENT_SPACE:
        return f"aten.{op.overloadpacket.__name__}.input"
    return str(op).removesuffix(".default")


def spell_call(op: Any, args: Any, kwargs: dict[str, Any], out: Any = None) -> Json:
    """A node for an overload or an op's name. `out` is a name, a list of them or None."""
    node: Json = {"op": op_name(op), "args": spell(args)}
    if kwargs:
        node["kwargs"] = {name: spell(value) for name, value in kwargs.items()}
    if out:
        node["out"] = out
    return node


def dtype_name(tensor: torch.Tensor) -> str:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError("no graph can hold a sparse or nested tensor")
    if tensor.dtype not in DTYPE_NAMES:
        raise UnsupportedError(f"no graph can hold a tensor of {tensor.dtype}")
    return DTYPE_NAMES[tensor.dtype]


def row_major_bytes(tensor: torch.Tensor) -> memoryview:
    """The tensor's own memory, if it is on the CPU and has this order."""
    dense = tensor.detach().to("cpu").resolve_conj().resolve_neg().contiguous()
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    memory.owner = dense  # type: ignore[attr-defined]
    return memoryview(memory)


def to_raw(tensor: torch.Tensor) -> RawTensor:
    return RawTensor(dtype_name(tensor), tuple(tensor.shape), bytes(row_major_bytes(tensor)))


def from_raw(raw: RawTensor) -> torch.Tensor:
    dtype = TORCH_DTYPES[raw.dtype]
    if not raw.data:
        return torch.empty(raw.shape, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(raw.data), dtype=dtype).view(raw.shape)
