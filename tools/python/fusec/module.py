"""A compiled graph that has weights, state or entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .binding import Binding, find_device
from .errors import RefusedError
from .kernel import Kernel, Launch
from .program import Program
from .state import State
from .weights import EmulatedWeights, GpuWeights, find_weights


@dataclass
class Shared:
    """What a module's entries have in common. It refers to neither, so no cycle holds memory."""

    program: Program
    device: torch.device
    weights: GpuWeights | EmulatedWeights
    state: State | None = None

    def new_state(self, tensors: Mapping[str, Any] | None, sizes: Mapping[str, int]) -> State:
        if "state" not in self.program.manifest:
            raise TypeError(f"{self.program.manifest['name']} has no state")
        return State(self.program.manifest["state"], self.device, tensors, sizes)

    def own_state(self) -> State:
        self.state = self.state or self.new_state(None, {})
        return self.state


class EntryKernel(Kernel):
    def __init__(self, shared: Shared, name: str, bound: Mapping[str, Any]) -> None:
        """`bound` has inputs that calls leave out. The name is empty in a graph without entries."""
        manifest = shared.program.manifest
        manifest = manifest | (manifest["entries"][name] if name else {}) | {"entry": name}
        super().__init__(shared.program, bound, shared.device, manifest)
        self._shared = shared

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """As for any kernel. `state=` gives a state in place of the module's own."""
        state = named.pop("state") if isinstance(named.get("state"), State) else None
        if not self.manifest["uses_state"]:
            return self._call(inputs, named, None)
        state, layout = state or self._shared.own_state(), self.manifest["state"]
        if state.device != self.device or (state.layout is not layout and state.layout != layout):
            raise RefusedError("the state is of another graph, or on another device")
        for value in *inputs, *named.values():
            if isinstance(value, torch.Tensor) and state.overlaps(value):
                raise RefusedError("an input overlaps the state")
        return self._call(inputs, named, state)

    def _new_launch(self, binding: Binding, state: State | None) -> Launch:
        if binding.device != self.device:
            raise RefusedError(
                f"the inputs are on {binding.device}, but the module is on {self.device}; "
                "`device=` of fusec.compile chooses that"
            )
        return self._shared.weights.launch(self.manifest, binding, state)


class Module:
    """Its weights are prepared once, on one device. Its entries are attributes too."""

    def __init__(
        self,
        program: Program,
        tensors: Sequence[Mapping[str, Any]],
        checkpoint: Path | None,
        device: torch.device | str | None,
    ) -> None:
        """Without a `checkpoint`, each weight comes from the first of `tensors` to have it."""
        self.program, self.manifest = program, program.manifest
        found = {} if checkpoint else find_weights(self.manifest, tensors)
        if device is None and found:
            device = next((x for x in found.values() if not x.is_cpu), [*found.values()][0]).device
        self.device = find_device([], None if device is None else torch.device(device))
        weights = (
            GpuWeights(program, checkpoint or found, self.device)
            if self.device.type == "cuda"
            else EmulatedWeights(program, checkpoint or found)
        )
        self._shared = Shared(program, self.device, weights)
        bound = {name: x for source in reversed(tensors) for name, x in source.items()}
        names = self.manifest.get("entries", [""])
        self.entries = {name: EntryKernel(self._shared, name, bound) for name in names}

    def __getattr__(self, name: str) -> Kernel:
        if name not in (entries := vars(self).get("entries", {})):
            raise AttributeError(f"the module has no entry {name!r}, only {list(entries)}")
        return entries[name]  # type: ignore[no-any-return]

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Calls the only entry."""
        if len(self.entries) != 1:
            raise TypeError(f"call one of the entries {list(self.entries)}")
        return next(iter(self.entries.values()))(*inputs, **named)

    def new_state(
        self, tensors: Mapping[str, torch.Tensor] | None = None, /, **sizes: int
    ) -> State:
        """A state of zeros with these sizes, or else one that updates `tensors` in place."""
        return self._shared.new_state(tensors, sizes)

    @property
    def state(self) -> State:
        """For calls that give none. It starts as zeros, but must be set if it has symbols."""
        return self._shared.own_state()

    @state.setter
    def state(self, state: State) -> None:
        self._shared.state = state

    def check_replays(self) -> None:
        for entry in self.entries.values():
            entry.check_replays()
