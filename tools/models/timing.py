"""Times PyTorch's calls as main.c times a stub's."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch

ROUNDS, LAUNCHES_PER_ROUND = 9, 5


class Times(NamedTuple):
    """Milliseconds for one call."""

    on_stream: float
    in_graph: float

    def __str__(self) -> str:
        return f"{self.on_stream:8.3f} ms on a stream, {self.in_graph:8.3f} ms in a CUDA graph"


def median_milliseconds(enqueue: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        enqueue()
        start.record()
        for _ in range(LAUNCHES_PER_ROUND):
            enqueue()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / LAUNCHES_PER_ROUND)
    return float(statistics.median(times))


def capture(call: Callable[[], object]) -> torch.cuda.CUDAGraph:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph


def measure(call: Callable[[], object]) -> Times:
    return Times(median_milliseconds(call), median_milliseconds(capture(call).replay))
