"""Launches a program on CUDA tensors, through its stub and on PyTorch's current stream."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .binding import Binding, scalar_type
from .callees import Callees
from .errors import Error
from .manifest import Json
from .program import Program
from .state import State
from .stub import EntryStub, Stub, driver

WORKSPACE_ALIGNMENT = 256  # PyTorch's allocator gives that, but a user may plug in another.

stubs: dict[tuple[str, int], Stub] = {}
"""By library and GPU. A CUDA graph may hold their kernels, so none is ever unloaded."""


def arch_of(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return f"sm_{major}{minor}"


@functools.cache
def primary_context(index: int) -> ctypes.c_void_p:
    cuda, device, context = driver(), ctypes.c_int(), ctypes.c_void_p()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), index)
        or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    )
    if status:
        raise Error(f"the CUDA driver gave the error {status} for GPU {index}")
    return context


@contextlib.contextmanager
def in_context(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device):
        driver().cuCtxSetCurrent(primary_context(device.index))
        yield


def is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def load(program: Program, device: torch.device) -> Stub:
    key = (program.source.parent.name, device.index)
    if key not in stubs:
        library = program.library(arch_of(device))
        with in_context(device):
            stubs[key] = Stub(library, program.manifest)
    return stubs[key]


class GpuLaunch:
    """All that the sizes decide is worked out once; a call only adds the pointers."""

    def __init__(
        self, stub: EntryStub, manifest: Json, binding: Binding, state: State | None = None
    ) -> None:
        """Only the sizes of `state` matter here."""
        self.device, self.outputs = binding.device, binding.outputs
        self.index, self.stub = self.device.index, stub
        self.context, self.make_current = primary_context(self.index), driver().cuCtxSetCurrent
        slots = self.stub.slots
        inputs = [(i, slots[entry["field"]], entry) for i, entry in enumerate(manifest["inputs"])]
        self.tensor_slots = [(i, slot) for i, slot, entry in inputs if "shape" in entry]
        self.scalar_slots = [
            (i, slot, scalar_type(entry)) for i, slot, entry in inputs if "shape" not in entry
        ]
        self.output_slots = [slots[entry["field"]] for entry in manifest["outputs"]]
        self.offset_slot = slots["device_offset"] if manifest["uses_random"] else None
        self.status_slot = slots.get("device_status", 0)
        self.state_slot = slots.get("state", 0)
        calls_out = "externs" in manifest or "communicators" in manifest
        self.callees = Callees(manifest, self.device) if calls_out else None

        named = manifest["symbols"] + manifest["inputs"]
        sizes = {e["field"]: binding.sizes[e["name"]] for e in named if e["name"] in binding.sizes}
        self.numbers = self.stub.numbers(sizes)
        if state:
            self.numbers[self.state_slot] = state.address
        self.workspace_bytes = self.stub.workspace_size(self.stub.pack(*self.numbers))

    def __call__(
        self, values: Sequence[Any], status: torch.Tensor | None, state: State | None = None
    ) -> list[torch.Tensor]:
        if torch._C._cuda_getDevice() == self.index:
            return self._launch(values, status, state)
        with torch.cuda.device(self.index):
            return self._launch(values, status, state)

    def _launch(
        self, values: Sequence[Any], status: torch.Tensor | None, state: State | None
    ) -> list[torch.Tensor]:
        device, numbers = self.device, self.numbers.copy()
        for position, slot in self.tensor_slots:
            numbers[slot] = values[position].data_ptr()
        for position, slot, kind in self.scalar_slots:
            if kind is complex:
                numbers[slot : slot + 2] = values[position].real, values[position].imag
            else:
                numbers[slot] = values[position]
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self.outputs
        ]
        for slot, output in zip(self.output_slots, outputs, strict=True):
            numbers[slot] = output.data_ptr()
        if self.offset_slot is not None:
            # Drawn on the device, so it follows `manual_seed` and differs in each replay.
            offset = torch.randint(2**62, (1,), device=device)
            numbers[self.offset_slot] = offset.data_ptr()
        if status is not None:
            numbers[self.status_slot] = status.data_ptr()
        if state is not None:
            numbers[self.state_slot] = state.address
        if self.callees:
            for field, address in self.callees.fields().items():
                numbers[self.stub.slots[field]] = address
        workspace_address = 0
        if self.workspace_bytes:
            size = self.workspace_bytes + WORKSPACE_ALIGNMENT
            workspace = torch.empty(size, dtype=torch.uint8, device=device)
            workspace_address = (
                -(-workspace.data_ptr() // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT
            )
        # A thread that has only reused cached memory, such as autograd's, has no context yet.
        self.make_current(self.context)
        stream = torch._C._cuda_getCurrentRawStream(self.index)
        try:
            self.stub.launch(self.stub.pack(*numbers), workspace_address, stream)
        except Error:
            if self.callees:
                self.callees.raise_failure()
            raise
        return outputs
