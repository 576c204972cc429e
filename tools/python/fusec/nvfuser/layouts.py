"""Between strides and nvFuser's terms for them.

`stride_order` ranks each axis, with 0 for the innermost. `contiguity` runs from the outermost axis
in memory to the innermost, and says whether an axis steps over just the axes inside it; None marks
a broadcast axis, which the others ignore.
"""

from collections.abc import Sequence

Contiguity = Sequence[bool | None]


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    flags: list[bool | None] = []
    packed = 1
    for size, stride in reversed(list(zip(sizes, strides, strict=True))):
        if size == 1 or stride == 0:
            flags.append(None)
        else:
            flags.append(stride == packed)
            packed = size * stride
    return flags[::-1]


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """The contiguity and the stride order. Axes with a stride of 0 keep their places."""
    moving = [axis for axis, stride in enumerate(strides) if stride != 0]
    moved = dict(zip(moving, sorted(moving, key=lambda axis: -strides[axis]), strict=True))
    axes = [moved.get(place, place) for place in range(len(sizes))]
    contiguity = compute_contiguity([sizes[a] for a in axes], [strides[a] for a in axes])
    return contiguity, [len(axes) - 1 - axes.index(axis) for axis in range(len(axes))]


def to_strides(
    name: str, extents: Sequence[int | str], contiguity: Contiguity, stride_order: Sequence[int]
) -> list[str]:
    """As sizes. An axis that is not contiguous gets a symbol."""
    if sorted(stride_order) != list(range(len(extents))):
        raise ValueError(f"stride_order {stride_order} is no order of {len(extents)} axes")
    axes = sorted(range(len(extents)), key=stride_order.__getitem__)
    # Older definitions leave the broadcast axes out.
    flagged = axes if len(contiguity) == len(axes) else [a for a in axes if extents[a] != 1]
    if len(contiguity) != len(flagged):
        raise ValueError(f"contiguity {contiguity} does not fit {len(extents)} axes")
    strides, packed = ["0"] * len(axes), "1"
    for axis, flag in zip(flagged, reversed(contiguity), strict=True):
        if flag is not None and extents[axis] != 1:
            strides[axis] = packed if flag else f"{name}_stride_{axis}"
            packed = f"{strides[axis]} * {extents[axis]}".removeprefix("1 * ")
    return strides
