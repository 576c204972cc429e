"""One measurement, and a worker process in which a crash or a CUDA fault costs only that one."""

import contextlib
import multiprocessing
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .build import Build
from .cases import Case

PEERS = ("eager", "inductor", "tuned")


class WorkerError(Exception):
    """No job can run."""


@dataclass(frozen=True)
class Job:
    name: str
    build: Build
    case: Case
    bytes_moved: int
    peer: str | None = None  # Times one of PEERS in place of the build.


@dataclass
class Result:
    name: str
    case: str
    contender: str
    faults: list[str] = field(default_factory=list)
    refusal: str | None = None  # Of sizes that PyTorch refuses too.
    error_share: float | None = None
    microseconds: float | None = None
    floor_microseconds: float | None = None
    kernel_count: int | None = None
    kernels: list[str] = field(default_factory=list)
    compile_seconds: float | None = None
    wall_seconds: float = 0.0
    device: str = ""
    row_length: int | None = None

    @staticmethod
    def of(job: Job) -> "Result":
        contender = job.peer or contender_name(job.build.flags)
        return Result(job.name, str(job.case), contender, row_length=job.case.row_length)


@dataclass(frozen=True)
class Settings:
    device: str  # As fusec-run names them.
    fusec_run: Path
    check: bool
    launch_only: bool


def contender_name(flags: str) -> str:
    return f"fusec {flags}".strip()


def serve(connection: Connection, settings: Settings) -> None:
    from . import measure  # Only workers pay for importing PyTorch.

    measure.prepare(settings)
    connection.send("ready")
    while job := connection.recv():
        result = measure.run(job, settings)
        connection.send((result, not result.faults or measure.device_is_healthy(settings)))


def precompile(job: Job) -> None:
    from . import measure

    measure.precompile(job)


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
        """Lets the process end by itself, so that a sanitizer can sum up."""
        with contextlib.suppress(OSError):
            self.connection.send(None)
        self.process.join(30)
        self._kill()

    def run(self, job: Job, timeout: float) -> Result:
        self._wait_until_ready()
        result, is_healthy = Result.of(job), False
        try:
            self.connection.send(job)
            if self.connection.poll(timeout):
                result, is_healthy = self.connection.recv()
            else:
                result.faults.append(f"no answer in {timeout:.0f} s")
        except (EOFError, OSError):
            result.faults.append("the worker crashed")
        if not is_healthy:
            self._kill()
            self._start()
        return result
