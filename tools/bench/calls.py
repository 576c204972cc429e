"""Calls of a stub on the GPU: on guarded buffers for checks, and on shared ones for timing."""

import functools
from collections.abc import Callable, Mapping

import torch

from .manifest import Json, Layout
from .reference import DTYPES, Values
from .stub import TracedStub
from .tensors import Buffer, Inputs

SEED = 0x9E3779B97F4A7C15


def pack_args(stub: TracedStub, inputs: Inputs, pointers: Mapping[str, int]) -> bytes:
    manifest = stub.module.manifest
    fields = {symbol["field"]: inputs.sizes[symbol["name"]] for symbol in manifest["symbols"]}
    if manifest["uses_random"]:
        fields["seed"] = SEED
    for entry in manifest["inputs"] + manifest["outputs"]:
        fields[entry["field"]] = (pointers if "shape" in entry else inputs.scalars)[entry["name"]]
    return stub.args(fields)


class GuardedCall:
    """A call on its own buffers, with guard bands that detect stray writes."""

    def __init__(
        self, stub: TracedStub, inputs: Inputs, device: str, *, misaligned: bool, sanitized: bool
    ) -> None:
        self.stub, manifest = stub, stub.module.manifest
        # Under a sanitizer no kernel of PyTorch's should run, and guards would hide stray reads.
        devices = ("cpu" if sanitized else device, device)
        allocate = functools.partial(Buffer, devices=devices, guarded=not sanitized)

        self.buffers: dict[str, Buffer] = {}
        self.written: dict[str, torch.dtype] = {}
        for entry in manifest["inputs"] + manifest["outputs"]:
            if "shape" in entry:
                name = entry["name"]
                layout, contents = Layout.of(entry, inputs.sizes), inputs.memory.get(name)
                self.buffers[name] = allocate(layout, contents, misaligned=misaligned)
                if contents is None or entry.get("updated"):
                    self.written[name] = DTYPES[entry["dtype"]]
        self.args = pack_args(stub, inputs, {n: b.pointer for n, b in self.buffers.items()})
        self.workspace = allocate(Layout([stub.workspace_size(self.args)], [1], 1), None)

    def __call__(self) -> None:
        self.stub.launch(self.args, self.workspace.pointer, torch.cuda.current_stream().cuda_stream)

    def results(self) -> Values:
        return {name: self.buffers[name].read(dtype) for name, dtype in self.written.items()}

    def stray_writes(self) -> list[str]:
        damaged = [
            n for n, b in self.buffers.items() if not b.is_intact(is_written=n in self.written)
        ]
        if not self.workspace.is_intact(is_written=True):
            damaged.append("the workspace")
        return [f"{name}: a stray write" for name in damaged]


class SharedBuffers:
    """The sets of buffers on which all contenders of a case are timed. It must outlive them."""

    def __init__(self, inputs: Inputs, count: int, device: str) -> None:
        self.inputs, self.device = inputs, device
        self.input_sets = [inputs.copies() for _ in range(count)]
        self._outputs: dict[tuple[int, str, int], torch.Tensor] = {}

    def _allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def _pointers(self, index: int, manifest: Json) -> dict[str, int]:
        tensors = {name: self.input_sets[index][name] for name in self.inputs.memory}
        for entry in manifest["outputs"]:
            layout = Layout.of(entry, self.inputs.sizes)
            size = layout.span * layout.element_bytes  # Flags can change an output's dtype.
            if (key := (index, entry["name"], size)) not in self._outputs:
                self._outputs[key] = self._allocate(size)
            tensors[entry["name"]] = self._outputs[key]
        return {name: tensor.data_ptr() for name, tensor in tensors.items()}

    def stub_calls(self, stub: TracedStub) -> list[Callable[[], object]]:
        """They share one workspace, as PyTorch's calls reuse the memory of their temporaries."""
        all_args = [
            pack_args(stub, self.inputs, self._pointers(index, stub.module.manifest))
            for index in range(len(self.input_sets))
        ]
        workspace = self._allocate(max(map(stub.workspace_size, all_args)))

        def launch(args: bytes) -> None:
            stub.launch(args, workspace.data_ptr(), torch.cuda.current_stream().cuda_stream)

        return [functools.partial(launch, args) for args in all_args]

    def function_calls(
        self, function: Callable[..., object], parameters: list[str]
    ) -> list[Callable[[], object]]:
        return [
            functools.partial(function, *(values[name] for name in parameters))
            for values in self.input_sets
        ]
