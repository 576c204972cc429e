"""Random inputs, and buffers that show stray writes."""

from typing import Any

import torch

from .manifest import Json, Layout, Sizes, evaluate
from .reference import DTYPES, Values, widen

POISON = 0xFF
GUARD_BYTES = 4096


def draw(dtype: torch.dtype, count: int, bounds: list[Any] | None, device: str) -> torch.Tensor:
    """Normal values, or uniform within `bounds`; booleans are true nine times in ten."""
    if count == 0:
        return torch.empty(0, dtype=dtype, device=device)
    if dtype == torch.bool:
        return torch.rand(count, device=device) < 0.9
    if not (dtype.is_floating_point or dtype.is_complex):
        low, high = bounds or (0, 100)
        return torch.randint(low, high, (count,), dtype=dtype, device=device)
    values = torch.empty(count, dtype=dtype if dtype.itemsize >= 4 else None, device=device)
    return (values.uniform_(*bounds) if bounds else values.normal_()).to(dtype)


def draw_offsets(
    dtype: torch.dtype, count: int, end: int, multiple: int, device: str
) -> torch.Tensor:
    """The ends of `count` groups of random sizes, which together reach `end`."""
    ends = draw(dtype, count, [0, end // multiple + 1], device).sort().values * multiple
    ends[-1:] = end
    return ends


class Inputs:
    """The memory that each tensor input spans, and the host scalars."""

    def __init__(self, graph: Json, manifest: Json, sizes: Sizes, device: str) -> None:
        torch.manual_seed(0)
        self.sizes = dict(sizes)
        self.scalars: Values = {}
        self.memory: dict[str, torch.Tensor] = {}
        self.layouts: dict[str, Layout] = {}
        metas = {entry["name"]: entry.get("meta", {}) for entry in graph["inputs"]}
        # Scalars go first, since an integer one may be a size.
        for entry in sorted(manifest["inputs"], key=lambda entry: "shape" in entry):
            name, dtype = entry["name"], DTYPES[entry["dtype"]]
            limits = metas[name].get("range") or []
            bounds = [evaluate(b, self.sizes) if isinstance(b, str) else b for b in limits]
            if "shape" in entry:
                self.layouts[name] = Layout.of(entry, self.sizes)
                span = self.layouts[name].span
                if offsets := metas[name].get("offsets"):
                    end, step = evaluate(offsets["end"], self.sizes), offsets.get("multiple_of", 1)
                    self.memory[name] = draw_offsets(dtype, span, end, step, device)
                else:
                    self.memory[name] = draw(dtype, span, bounds, device)
            else:
                self.scalars[name] = sizes.get(name, draw(dtype, 1, bounds, "cpu").item())
                if type(self.scalars[name]) is int:
                    self.sizes[name] = self.scalars[name]

    def copies(self, *, wide: bool = False) -> Values:
        values = dict(self.scalars)
        for name, memory in self.memory.items():
            copy = widen(memory) if wide else memory
            layout = self.layouts[name]
            copy = copy.clone() if copy is memory else copy
            values[name] = copy.as_strided(layout.shape, layout.strides)
        return values


class Buffer:
    """A tensor between guard bands. All of it but `contents` starts as poison.

    It is filled on the first of `devices` and lives on the second.
    """

    def __init__(
        self,
        layout: Layout,
        contents: torch.Tensor | None,
        devices: tuple[str, str],
        *,
        misaligned: bool = False,
        guarded: bool = True,
    ) -> None:
        source, device = devices
        guard = GUARD_BYTES if guarded else 0
        self.layout = layout
        self.start = guard + (layout.element_bytes if misaligned else 0)
        end = self.start + layout.span * layout.element_bytes
        self.before = torch.full((end + guard,), POISON, dtype=torch.uint8, device=source)
        if contents is not None and layout.span:
            self.before[self.start : end] = contents.view(torch.uint8)
        self.memory = self.before.to(device, copy=True)

    @property
    def pointer(self) -> int:
        return int(self.memory.data_ptr()) + self.start if self.layout.span else 0

    def _elements(self, memory: torch.Tensor) -> torch.Tensor:
        size = self.layout.element_bytes
        strides = [stride * size for stride in self.layout.strides]
        return memory.as_strided([*self.layout.shape, size], [*strides, 1], self.start)

    def read(self, dtype: torch.dtype) -> torch.Tensor:
        if not self.layout.span:
            return torch.empty(self.layout.shape, dtype=dtype, device=self.memory.device)
        return self._elements(self.memory).reshape(-1).view(dtype).reshape(self.layout.shape)

    def is_intact(self, *, is_written: bool) -> bool:
        """Whether the buffer is unchanged, apart from the elements of a written tensor."""
        after = self.memory
        if is_written and self.layout.span:
            after = after.clone()
            self._elements(after).copy_(self._elements(self.before))
        return bool(torch.equal(after, self.before))
