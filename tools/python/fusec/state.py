"""The tensors that outlive a module's calls, such as a KV cache."""

import ctypes
from collections.abc import Mapping
from types import MappingProxyType

import torch

from .aten import TORCH_DTYPES
from .binding import bind, find_sizes
from .errors import RefusedError
from .manifest import Json, Layout
from .overlap import find_overlaps, share_memory
from .stub import Record


def zeroed_tensors(
    layout: Json, sizes: Mapping[str, int], device: torch.device
) -> dict[str, torch.Tensor]:
    if missing := [each["name"] for each in layout["symbols"] if each["name"] not in sizes]:
        raise TypeError(f"the state needs the sizes {missing}, as in new_state({missing[0]}=8)")
    find_sizes({"inputs": [], "symbols": layout["symbols"]}, [], sizes)  # Checks their limits.
    with torch.inference_mode(False):  # Or they could not be cleared outside that mode.
        return {
            entry["name"]: torch.zeros(
                Layout.of(entry, sizes).shape, dtype=TORCH_DTYPES[entry["dtype"]], device=device
            )
            for entry in layout["tensors"]
        }


class State:
    """`Module.new_state` makes one."""

    def __init__(
        self,
        layout: Json,
        device: torch.device,
        tensors: Mapping[str, torch.Tensor] | None,
        sizes: Mapping[str, int],
    ) -> None:
        """`layout` is the manifest's `state`."""
        if unknown := sorted(sizes.keys() - {symbol["name"] for symbol in layout["symbols"]}):
            raise TypeError(f"{unknown} are not the state's symbols")
        tensors = zeroed_tensors(layout, sizes, device) if tensors is None else tensors
        names = [entry["name"] for entry in layout["tensors"]]
        if missing := [name for name in names if name not in tensors]:
            raise TypeError(f"the state's tensors {missing} are missing")
        values = [tensors[name] for name in names]
        as_call: Json = layout | {"inputs": layout["tensors"], "outputs": [], "requirements": []}
        binding = bind(as_call, values, sizes, device)
        if binding.copies or binding.device != device:
            raise RefusedError(f"the state's tensors must be contiguous, and on {device}")
        for a, b in find_overlaps(enumerate(values), range(len(values))):
            raise RefusedError(f"the state's tensors {names[a]} and {names[b]} overlap")

        self.layout, self.device, self.sizes = layout, device, binding.sizes
        self.tensors = MappingProxyType({name: tensors[name].detach() for name in names})
        self._by_storage: dict[int, list[str]] = {}
        for name, x in self.tensors.items():
            self._by_storage.setdefault(x.untyped_storage().data_ptr(), []).append(name)
        fields = {e["field"]: self.tensors[e["name"]].data_ptr() for e in layout["tensors"]}
        fields |= {each["field"]: self.sizes[each["name"]] for each in layout["symbols"]}
        packed = Record(layout["fields"]).args(fields)
        self._struct = ctypes.create_string_buffer(packed, layout["bytes"])
        self.address = ctypes.addressof(self._struct)
        """Of the stub's struct."""

    def clear(self) -> None:
        """Zeroes every tensor, as at the start."""
        for tensor in self.tensors.values():
            tensor.zero_()

    def overlaps(self, tensor: torch.Tensor) -> bool:
        names = self._by_storage.get(tensor.untyped_storage().data_ptr(), ())
        return any(tensor.numel() and share_memory(tensor, self.tensors[name]) for name in names)
