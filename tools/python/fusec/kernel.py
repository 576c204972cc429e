"""A compiled graph as a function of PyTorch's tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .binding import Binding, bind, check_kind, scalar_type
from .emulator import EmulatedLaunch
from .errors import IndexRangeError, RefusedError
from .gpu import GpuLaunch, is_capturing, load
from .manifest import Json
from .overlap import find_overlaps
from .program import Program
from .state import State

Launch = Callable[[Sequence[Any], torch.Tensor | None, State | None], list[torch.Tensor]]
"""Takes the inputs, an i32 to set if an index is out of range, and the state."""

MOST_LAUNCHES = 4096


def new_status(device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # Or it could not be cleared outside that mode.
        return torch.zeros((), dtype=torch.int32, device=device)


class Kernel:
    """Device code is built, or read from the cache, at the first call on each GPU."""

    def __init__(
        self,
        program: Program,
        weights: Mapping[str, Any] | None = None,
        device: torch.device | str | None = None,
        manifest: Json | None = None,
    ) -> None:
        """`manifest` is that of an entry, if the program has several."""
        self.program, self.manifest = program, manifest or program.manifest
        self.device = None if device is None else torch.device(device)
        """Where it runs if no input says."""
        inputs = self.manifest["inputs"]
        self._names = [entry["name"] for entry in inputs]
        self._weights = {name: x for name, x in (weights or {}).items() if name in self._names}
        self._positional = [name for name in self._names if name not in self._weights]
        self._symbols = {symbol["name"] for symbol in self.manifest["symbols"]}
        self._updated = {i for i, entry in enumerate(inputs) if entry.get("updated")}
        self._tensors = [i for i, entry in enumerate(inputs) if "shape" in entry]
        self._scalars = [(i, entry) for i, entry in enumerate(inputs) if "shape" not in entry]
        self._launches: dict[tuple[Any, ...], tuple[Binding, Launch]] = {}
        self._flags_indices: bool = self.manifest["uses_status"]
        self._captured_status: dict[torch.device, torch.Tensor] = {}
        """What the calls in CUDA graphs set, since nothing can wait for those."""

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Inputs go in the graph's order or by name, and so may a symbol that no shape gives.

        Returns the graph's one output, or else a tuple of them.
        """
        return self._call(inputs, named, None)

    def _call(self, inputs: Sequence[Any], named: dict[str, Any], state: State | None) -> Any:
        if named or self._weights:
            inputs, named = self._arrange(inputs, named)
        outputs = self.run(inputs, named | state.sizes if state else named, state)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _arrange(
        self, inputs: Sequence[Any], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, int]]:
        if len(inputs) > len(self._positional):
            raise TypeError(f"the graph takes {self._positional}, not {len(inputs)} inputs")
        values = dict(zip(self._positional, inputs, strict=False))
        if wrong := [k for k in named if k in values or k not in {*self._names, *self._symbols}]:
            raise TypeError(f"{wrong} are given twice, or are not the graph's inputs or symbols")
        values = self._weights | values | named
        if missing := [name for name in self._names if name not in values]:
            raise TypeError(f"the inputs {missing} are missing")
        return tuple(values.pop(name) for name in self._names), values

    def _signature(self, values: Sequence[Any], sizes: Mapping[str, int]) -> tuple[Any, ...]:
        if len(values) != len(self._names):
            raise TypeError(f"the graph takes {self._names}, not {len(values)} inputs")
        parts: list[Any] = [*sizes.items()]
        try:
            for position in self._tensors:
                x = values[position]
                parts += (x.shape, x.stride(), x.dtype, x.device, x.is_conj(), x.is_neg())
        except (AttributeError, RuntimeError):
            check_kind(self.manifest["inputs"][position], values[position])
            raise
        for position, entry in self._scalars:
            value = values[position]
            parts.append((type(value), value if scalar_type(entry) is int else None))
        return tuple(parts)

    def run(
        self, values: Sequence[Any], sizes: Mapping[str, int], state: State | None = None
    ) -> list[torch.Tensor]:
        """Takes every input, in order."""
        signature = self._signature(values, sizes)
        if (known := self._launches.get(signature)) is None:
            binding = bind(self.manifest, values, sizes, self.device)
            if len(self._launches) >= MOST_LAUNCHES:
                self._launches.clear()
            known = self._launches[signature] = (binding, self._new_launch(binding, state))
            if self._flags_indices and binding.device not in self._captured_status:
                self._captured_status[binding.device] = new_status(binding.device)
        binding, launch = known
        if binding.copies or self._updated or self._flags_indices:
            return self._run_with_care(binding, launch, values, state)
        return launch(values, None, state)

    def _new_launch(self, binding: Binding, _state: State | None) -> Launch:
        if binding.device.type == "cuda":
            return GpuLaunch(load(self.program, binding.device), self.manifest, binding)
        return EmulatedLaunch(self.program, self.manifest, binding)

    def _run_with_care(
        self, binding: Binding, launch: Launch, values: Sequence[Any], state: State | None
    ) -> list[torch.Tensor]:
        if self._updated:
            for a, b in find_overlaps(((i, values[i]) for i in self._tensors), self._updated):
                names = f"{self._names[a]} and {self._names[b]}"
                raise RefusedError(f"{names} overlap, and one is updated")
        actual = list(values)
        for position, layout in binding.copies.items():
            x = values[position].detach()
            copy = x.new_empty_strided(layout.shape, layout.strides, device=binding.device)
            actual[position] = copy.copy_(x)
        status, waits = None, self._flags_indices and not is_capturing(binding.device)
        if self._flags_indices:
            status = new_status(binding.device) if waits else self._captured_status[binding.device]
        outputs = launch(actual, status, state)
        for position in self._updated:
            if position in binding.copies:
                values[position].detach().copy_(actual[position])
            torch.autograd.graph.increment_version(values[position])
        if waits and status:
            raise IndexRangeError(f"{self.manifest['name']}: an index is out of range", outputs)
        return outputs

    def check_replays(self) -> None:
        """Raises IndexRangeError if a call in a CUDA graph met a bad index since the last check."""
        for status in self._captured_status.values():
            if status:
                status.zero_()
                raise IndexRangeError(f"{self.manifest['name']}: an index was out of range")
