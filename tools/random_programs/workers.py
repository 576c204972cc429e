"""Checks seeds in processes of their own, so that a crash or a CUDA fault costs only its seed."""

import faulthandler
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import cast

from .compare import Outcome

Check = Callable[[int], Outcome]


def serve(check: Check, pipe: Connection) -> None:
    faulthandler.enable()
    while (seed := pipe.recv()) is not None:
        pipe.send(check(seed))


def start_worker(check: Check) -> Connection:
    """It is forked with PyTorch loaded, and starts CUDA for itself."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(check, theirs)).start()
    theirs.close()
    return ours


def check_in_workers(check: Check, seeds: Iterable[int], jobs: int) -> Iterator[Outcome]:
    """In the order in which they finish."""
    waiting = iter(seeds)
    busy: dict[Connection, int] = {}

    def give_work(worker: Connection | None) -> None:
        if (seed := next(waiting, None)) is not None:
            worker = worker or start_worker(check)
            busy[worker] = seed
        if worker:
            worker.send(seed)

    for _ in range(jobs):
        give_work(None)
    while busy:
        for worker in cast(list[Connection], wait(busy)):
            seed = busy.pop(worker)
            try:
                outcome = worker.recv()
                if outcome.failure:
                    worker.send(None)
            except (EOFError, ConnectionError):
                outcome = Outcome(seed, failure="its process, which crashed")
            give_work(None if outcome.failure else worker)
            yield outcome
