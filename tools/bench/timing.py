"""One way of timing for every contender: calls that are replayed in turns, between events.

Everything runs on the current stream. For a CUDA graph that must not be the default one.
"""

import ctypes
import random
import statistics
from collections.abc import Callable, Iterator, Sequence

import torch

from tools.python.fusec.stub import driver

TURN_MILLISECONDS = 10
# An idle GPU takes a while to raise its clocks.
WARM_UP_TURNS = 3


def set_count(bytes_moved: int) -> int:
    """How many sets of buffers to rotate so that none stays in the L2 cache, up to 40."""
    return max(2, min(40, -(-600_000_000 // max(1, bytes_moved))))


class Recording:
    """A CUDA graph of calls that differ only in their buffers. Warm one up before capture."""

    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self.calls = calls
        self.graph = torch.cuda.CUDAGraph(keep_graph=True)
        # `torch.cuda.graph` would free all cached memory first, which is slow.
        self.graph.capture_begin()
        try:
            self.outputs = [call() for call in calls]  # Kept alive, so each has its own memory.
        finally:
            self.graph.capture_end()
        self.graph.replay()  # The first replay also instantiates and uploads the graph.
        torch.cuda.synchronize()

    def replay(self) -> None:
        self.graph.replay()

    def nodes_per_call(self) -> int:
        count = ctypes.c_size_t()
        handle = ctypes.c_void_p(self.graph.raw_cuda_graph())
        driver().cuGraphGetNodes(handle, None, ctypes.byref(count))
        return count.value // len(self.calls)

    def release(self) -> None:
        """Left to the garbage collector, this could happen during another graph's capture."""
        self.outputs.clear()
        self.graph.reset()


class Streamed:
    """Calls that the host makes anew each time, so that its time counts too."""

    def __init__(self, calls: Sequence[Callable[[], object]]) -> None:
        self.calls = calls

    def replay(self) -> None:
        for call in self.calls:
            call()


class Turn:
    """Enqueues replays between two events, and does not wait for them."""

    def __init__(self, recording: Recording | Streamed, replays: int) -> None:
        if isinstance(recording, Streamed):
            torch.cuda.synchronize()  # Otherwise host time could overlap the previous turn.
        self.call_count = replays * len(recording.calls)
        self.start, self.stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.start.record()
        for _ in range(replays):
            recording.replay()
        self.stop.record()

    def milliseconds(self) -> float:
        self.stop.synchronize()
        return float(self.start.elapsed_time(self.stop))


def turn_order(contenders: int, rounds: int) -> Iterator[int]:
    """Each round is shuffled, since a contender inherits the clocks that the one before left."""
    generator = random.Random(0)
    for _ in range(rounds):
        yield from generator.sample(range(contenders), contenders)


def time_in_turns(recordings: Sequence[Recording | Streamed], rounds: int) -> list[float]:
    """Each recording's median microseconds per call."""
    trials = [Turn(recording, 1) for recording in recordings]
    replays = [max(1, round(TURN_MILLISECONDS / max(t.milliseconds(), 0.01))) for t in trials]
    for index in (turn % len(recordings) for turn in range(WARM_UP_TURNS)):
        Turn(recordings[index], replays[index])
    # The host runs ahead, so the GPU gets no pause in which to cool down.
    turns: list[list[Turn]] = [[] for _ in recordings]
    for index in turn_order(len(recordings), rounds):
        turns[index].append(Turn(recordings[index], replays[index]))
    return [statistics.median(1000 * t.milliseconds() / t.call_count for t in own) for own in turns]


def copy_bytes_per_us(rounds: int) -> float:
    """The bandwidth of `neg`. In a CUDA graph `copy_` becomes a memcpy, a fifth slower."""
    a = torch.randn(1 << 28, device="cuda")
    b = torch.neg(a)
    recording = Recording([lambda: torch.neg(a, out=b), lambda: torch.neg(b, out=a)])
    (microseconds,) = time_in_turns([recording], rounds)
    recording.release()
    return float(2 * a.nbytes / microseconds)
