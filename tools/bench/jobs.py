"""What a worker is asked to measure, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path

from .build import Build
from .cases import Case

PEERS = ("eager", "inductor", "tuned")
ALL_CONTENDERS = "all"  # Takes the blame for a failure that is no single contender's.


@dataclass(frozen=True)
class Job:
    """One case of one graph, with all its contenders."""

    name: str
    case: Case
    builds: tuple[Build, ...]
    bytes_moved: int
    flops: int = 0
    at_hints: bool = False
    peers: tuple[str, ...] = ()
    only_compiles_peers: bool = False


@dataclass
class Result:
    """Of one contender in one case."""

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
    wall_seconds: float = 0.0  # Of the whole case.
    device: str = ""
    row_length: int | None = None
    at_hints: bool = False

    @staticmethod
    def of(job: Job, contender: str, *faults: str) -> "Result":
        result = Result(job.name, str(job.case), contender, list(faults))
        result.row_length, result.at_hints = job.case.row_length, job.at_hints
        return result


@dataclass(frozen=True)
class Settings:
    device: str  # As fusec-run names them.
    fusec_run: Path
    check: bool
    launch_only: bool
    rounds: int


def contender_name(flags: str) -> str:
    return f"fusec {flags}".strip()
