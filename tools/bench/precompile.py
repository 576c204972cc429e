"""Compiles Inductor's peers in parallel. That fills its cache on disk, for the timed run."""

import contextlib
import queue
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .jobs import Job, Result, Settings
from .worker import Worker

MOST_COMPILERS = 13  # Each holds a graph's tensors on the GPU.
COMPILE_SECONDS = 600


def precompile_peers(
    jobs: Sequence[Job], settings: Settings, processes: int, deadline: float
) -> list[Result]:
    """Gives the results of the peers that failed."""
    waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
    for peer in ("tuned", "inductor"):  # The slowest start first.
        for job in jobs:
            if peer in job.peers:
                waiting.put(replace(job, peers=(peer,), only_compiles_peers=True))

    def compile_waiting() -> list[Result]:
        results: list[Result] = []
        worker = Worker(settings)
        try:
            with contextlib.suppress(queue.Empty):
                while (seconds_left := deadline - time.monotonic()) > 0:
                    results += worker.run(waiting.get_nowait(), min(seconds_left, COMPILE_SECONDS))
        finally:
            worker.stop()
        return results

    count = min(processes, MOST_COMPILERS, waiting.qsize())
    with ThreadPoolExecutor(max(1, count)) as pool:
        compilers = [pool.submit(compile_waiting) for _ in range(count)]
    return [result for compiler in compilers for result in compiler.result() if result.faults]
