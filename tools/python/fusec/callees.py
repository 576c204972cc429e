"""What a launch from Python gives a stub to call: custom ops, and PyTorch's communicators."""

import ctypes
import functools
import math
import threading
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .aten import TORCH_DTYPES
from .custom_ops import call_flattened, find_op
from .errors import Error
from .manifest import Json


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


class CCall(ctypes.Structure):
    """As `fusec_extern_call`, up to its stream, which is PyTorch's current one."""

    _fields_ = (
        ("inputs", ctypes.POINTER(CTensor)),
        ("outputs", ctypes.POINTER(CTensor)),
        ("integers", ctypes.POINTER(ctypes.c_int64)),
        ("floats", ctypes.POINTER(ctypes.c_double)),
        ("input_count", ctypes.c_int),
        ("output_count", ctypes.c_int),
        ("integer_count", ctypes.c_int),
        ("float_count", ctypes.c_int),
    )


C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(CCall))


def borrow(described: CTensor, device: torch.device) -> torch.Tensor:
    """A tensor in the stub's memory."""
    shape = described.shape[: described.rank]
    x = torch.empty(0, dtype=TORCH_DTYPES[described.dtype.decode()], device=device)
    size = math.prod(shape) * x.itemsize
    storage = torch._C._construct_storage_from_data_pointer(described.data or 0, x.device, size)
    return x.set_(storage, 0, shape)


def run_op(op: Any, device: torch.device, call: CCall) -> None:
    inputs = (borrow(x, device) for x in call.inputs[: call.input_count])
    integers, floats = call.integers[: call.integer_count], call.floats[: call.float_count]
    results = tree_leaves(call_flattened(op, inputs, iter(integers), iter(floats)))
    for described, result in zip(call.outputs[: call.output_count], results, strict=True):
        output = borrow(described, device)
        if (result.dtype, result.shape) != (output.dtype, output.shape):
            raise Error(
                f"{op} gave {result.dtype}{list(result.shape)}, "
                f"but the graph has {output.dtype}{list(output.shape)}"
            )
        output.copy_(result.detach())


def communicator_of(group: str, device: torch.device) -> int:
    """The ncclComm_t of a process group. An empty name means the default group."""
    c10d: Any = torch.distributed.distributed_c10d
    found = c10d._resolve_process_group(group) if group else c10d._get_default_group()
    if not (address := getattr(found._get_backend(device), "_comm_ptr", int)()):
        raise Error(
            f"the process group '{group}' has no NCCL communicator on {device}; "
            "give init_process_group the backend 'nccl' and a device_id"
        )
    return int(address)


class Callees:
    """The values of the fields for an entry's functions and communicators."""

    def __init__(self, manifest: Json, device: torch.device) -> None:
        self._device, self._groups = device, manifest.get("communicators", {})
        self._failure = threading.local()
        """An exception cannot pass through the stub."""
        self._functions = {}
        for name, field in manifest.get("externs", {}).items():
            if (op := find_op(name)) is None:
                raise Error(f"the graph calls '{name}', which is no registered op of PyTorch's")
            self._functions[field] = C_FUNCTION(functools.partial(self._run, op))

    def _run(self, op: Any, call: Any) -> int:
        try:
            run_op(op, self._device, call.contents)
        except BaseException as error:
            self._failure.error = error
            return 1
        return 0

    def fields(self) -> dict[str, int | None]:
        """Asked for each launch, since a process group may have been made anew."""
        functions = {k: ctypes.cast(f, ctypes.c_void_p).value for k, f in self._functions.items()}
        return functions | {k: communicator_of(g, self._device) for g, k in self._groups.items()}

    def raise_failure(self) -> None:
        """Raises what an op raised in this thread's last launch, if anything."""
        if error := vars(self._failure).pop("error", None):
            raise error from None
