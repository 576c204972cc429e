"""One way of timing for every contender: CUDA-graph replay over rotating sets of buffers."""

import ctypes
import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch

# An idle GPU takes a while to raise its clocks.
WARM_UP_SECONDS = 0.03


def set_count(bytes_moved: int) -> int:
    """Enough sets of buffers to push each out of the L2 cache, where 40 suffice."""
    return max(2, min(40, -(-600_000_000 // max(1, bytes_moved))))


def replay_us(calls: Sequence[Callable[[], object]]) -> float:
    """Median microseconds per call; each call works on its own buffers."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for call in calls[:2]:
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept = [call() for call in calls]  # Outputs stay alive, so that they rotate too.
    warm = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < warm:
        graph.replay()
        torch.cuda.synchronize()
    times = []
    for _ in range(9):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        for _ in range(5):
            graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000 / 5 / len(calls))
    del kept
    return float(statistics.median(times))


def kernel_count(call: Callable[[], object]) -> int:
    """The nodes in a CUDA graph of one call."""
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        call()
    count = ctypes.c_size_t()
    handle = ctypes.c_void_p(graph.raw_cuda_graph())
    ctypes.CDLL("libcuda.so.1").cuGraphGetNodes(handle, None, ctypes.byref(count))
    return count.value


@functools.cache
def copy_bytes_per_us() -> float:
    """Of a kernel that reads and writes once. In a graph `copy_` is a memcpy, a fifth slower."""
    a, b = (torch.randn(1 << 28, device="cuda") for _ in range(2))
    calls = [lambda: torch.neg(a, out=b), lambda: torch.neg(b, out=a)]
    return float(2 * a.nbytes / replay_us(calls))
