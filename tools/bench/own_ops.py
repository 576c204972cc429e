"""fusec's own ops, as `torch.ops.fusec`. They never synchronize, so PyTorch can capture them."""

import torch

LIBRARY = torch.library.Library("fusec", "FRAGMENT")


def lined_up(mask: torch.Tensor, indices: list[torch.Tensor | None], rank: int) -> torch.Tensor:
    """A mask with the rank of the indices, among the `rank` axes that they select."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if mask.dim() != max(index.dim() for index in indices if index is not None):
        return mask
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    return mask.reshape([*mask.shape, *[1] * (rank - first - mask.dim())])


def masked_index_put_(
    self: torch.Tensor, mask: torch.Tensor, indices: list[torch.Tensor | None], values: torch.Tensor
) -> torch.Tensor:
    if self.numel() == 0:
        return self
    inside = [
        i if i is None else i.clamp(-n, n - 1) for i, n in zip(indices, self.shape, strict=False)
    ]
    grids = torch.meshgrid([torch.arange(n, device=self.device) for n in self.shape], indexing="ij")
    places = [torch.ops.aten.index(grid, inside) for grid in grids]
    shape = places[0].shape
    kept = lined_up(mask, indices, len(shape)).expand(shape).flatten()
    if kept.numel() == 0:
        return self
    # A masked-off entry repeats the first active write, or else stores an old value again.
    entries = torch.where(
        kept, torch.arange(kept.numel(), device=self.device), kept.byte().argmax()
    )
    targets = tuple(place.flatten()[entries] for place in places)
    updates = torch.where(kept.any(), values.expand(shape).flatten()[entries], self[targets])
    return self.index_put_(targets, updates)


def masked_index_put(
    self: torch.Tensor, mask: torch.Tensor, indices: list[torch.Tensor | None], values: torch.Tensor
) -> torch.Tensor:
    return masked_index_put_(self.clone(), mask, indices, values)


def define() -> None:
    rest = "Tensor mask, Tensor?[] indices, Tensor values"
    LIBRARY.define(f"masked_index_put(Tensor self, {rest}) -> Tensor")
    LIBRARY.define(f"masked_index_put_(Tensor(a!) self, {rest}) -> Tensor(a!)")
    for function in (masked_index_put, masked_index_put_):
        LIBRARY.impl(function.__name__, function, "CompositeImplicitAutograd")
