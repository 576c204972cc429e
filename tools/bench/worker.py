"""A process that runs jobs, so that a crash, a hang or a CUDA fault costs only one of them."""

import contextlib
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

from .jobs import ALL_CONTENDERS, Job, Result, Settings


class WorkerError(Exception):
    """No job can run."""


def serve(connection: Connection, settings: Settings) -> None:
    """Sends each contender's name before it runs, then the results and whether it can go on."""
    from .measure import Measurer  # Only workers pay for importing PyTorch.

    measurer = Measurer(settings, announce=connection.send)
    connection.send("ready")
    while job := connection.recv():
        connection.send((measurer.run(job), measurer.can_go_on()))


def process_context(settings: Settings) -> Any:
    """A fork server imports PyTorch once for all workers; a sanitizer follows plain children."""
    if settings.launch_only:
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["torch"])
    return multiprocessing.get_context("forkserver")


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._start()

    def _start(self) -> None:
        context = process_context(self.settings)
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, self.settings))
        self.process.start()
        far_end.close()
        self.is_ready = False

    def _wait_until_ready(self) -> None:
        try:
            self.is_ready = self.is_ready or bool(self.connection.recv())
        except EOFError:
            raise WorkerError("PyTorch could not start on the device") from None

    def _kill(self) -> None:
        self.process.kill()
        self.process.join()

    def stop(self) -> None:
        """Lets the process end by itself, so that it cleans up and a sanitizer can sum up."""
        with contextlib.suppress(OSError):
            self.connection.send(None)
        self.process.join(30)
        self._kill()

    def _exchange(self, job: Job, timeout: float) -> tuple[list[Result], bool]:
        running = ALL_CONTENDERS
        try:
            self.connection.send(job)
            while self.connection.poll(timeout):
                message = self.connection.recv()
                if not isinstance(message, str):
                    return message
                running = message
            fault = f"no answer in {timeout:g} s"
        except (EOFError, OSError):
            fault = "the worker crashed"
        return [Result.of(job, running, fault)], False

    def run(self, job: Job, timeout: float) -> list[Result]:
        """`timeout` is for each step of each contender."""
        self._wait_until_ready()
        results, is_healthy = self._exchange(job, timeout)
        if not is_healthy:
            self._kill()
            self._start()
        return results
