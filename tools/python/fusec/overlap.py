"""Decides whether strided tensors share memory."""

import functools
import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence

import torch

from .manifest import Layout

Terms = Sequence[tuple[int, int]]
"""Each has a step, and how often it may be taken at most."""

MOST_TRIALS = 100_000


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(list(tensor.shape), list(tensor.stride()), tensor.element_size())


@functools.lru_cache(maxsize=4096)
def may_add_up(terms: Terms, total: int) -> bool:
    """Whether some choice of the steps adds up to `total`. True too if the search takes too long.

    The problem is hard in general. Slices of one tensor need few trials, since the longer steps
    leave little for the shorter ones to make up.
    """
    counts: dict[int, int] = {}
    for step, count in terms:
        if step and count:
            counts[step] = counts.get(step, 0) + count
    trials = itertools.count()

    def search(terms: Terms, total: int) -> bool:
        if not terms:
            return total == 0
        if next(trials) > MOST_TRIALS:
            return True
        if total % math.gcd(*(step for step, _ in terms)):
            return False
        (step, count), *rest = terms
        reach = sum(step * count for step, count in rest)
        least, most = max(-((reach - total) // step), 0), min(total // step, count)
        return any(search(rest, total - n * step) for n in range(least, most + 1))

    return search(sorted(counts.items(), reverse=True), total)


def overlaps_itself(layout: Layout) -> bool:
    """Whether moves along the axes can cancel. The first axis that moves is taken to go forward."""
    axes = [(step, n - 1) for step, n in zip(layout.strides, layout.shape, strict=True) if n > 1]
    for i, (step, last) in enumerate(axes if layout.span else []):
        both_ways = [(other, 2 * n) for other, n in axes[i + 1 :]]
        middle = sum(other * n for other, n in axes[i + 1 :])
        if may_add_up(((step, last - 1), *both_ways), middle - step):
            return True
    return False


def byte_terms(tensor: torch.Tensor) -> Terms:
    size = tensor.element_size()
    axes = zip(tensor.stride(), tensor.shape, strict=True)
    return [(1, size - 1), *((step * size, n - 1) for step, n in axes)]


def byte_span(tensor: torch.Tensor) -> int:
    if tensor.is_contiguous():
        return tensor.nbytes
    return layout_of(tensor).span * tensor.element_size()


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether steps from the first byte of `a` meet steps back from the last byte of `b`."""
    distance = b.data_ptr() + byte_span(b) - 1 - a.data_ptr()
    return may_add_up((*byte_terms(a), *byte_terms(b)), distance)


def find_overlaps(
    tensors: Iterable[tuple[int, torch.Tensor]], updated: Container[int]
) -> Iterator[tuple[int, int]]:
    """The numbers of each two tensors that share memory, if one of them is updated."""
    reaching: list[tuple[int, int, torch.Tensor]] = []
    for start, number, x in sorted((x.data_ptr(), n, x) for n, x in tensors if x.numel()):
        reaching = [earlier for earlier in reaching if earlier[0] > start]
        for _, other, y in reaching:
            if (number in updated or other in updated) and share_memory(x, y):
                yield other, number
        reaching.append((start + byte_span(x), number, x))
