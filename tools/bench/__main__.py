"""Compiles graphs, checks them against PyTorch and times them: see docs/benchmark.md."""

import argparse
import dataclasses
import json
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path

from . import cases, report
from .build import Build, BuildError, build, read_graph
from .cases import Case
from .jobs import (
    PEERS,
    Job,
    Result,
    Settings,
    Worker,
    WorkerError,
    contender_name,
    precompile,
    process_context,
)
from .manifest import Json, bytes_moved

ROOT = Path(__file__).resolve().parents[2]
MOST_PEER_COMPILERS = 13  # Each holds a graph's tensors on the GPU.


def assignment(text: str) -> tuple[str, int]:
    name, value = text.split("=")
    return name, int(value)


def lengths(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench", description=__doc__)
    add = parser.add_argument
    add("graphs", nargs="*", help="files, or names of samples (default: every sample)")
    add("--fusec", type=Path, default=ROOT / "build/bin/fusec", help="fusec-run lies beside it")
    add("--flags", action="append", help="--flags='--fast-math'; repeat it to compare sets")
    add("--device", choices=["gpu", "emulator", "reference"], default="gpu")
    add("--size", type=assignment, action="append", default=[], metavar="NAME=N")
    add("--awkward", action="store_true", help="also check sizes 0, 1, 3, 1023, and misaligned")
    add("--max-mb", type=float, help="bounds the cases that are not timed (GPU: 256, else 4)")
    add("--sweep", type=lengths, metavar="N,N", help="time these row lengths, at about 256 MB")
    add("--symbolic", action="store_true", help="sweep one build whose row length is a symbol")
    add("--peers", action="store_true", help="time eager PyTorch, Inductor and tuned Inductor")
    add("--skip-peer", choices=PEERS, action="append", default=[], help="leave this one out")
    add("--no-check", action="store_true", help="only time")
    add("--launch-only", action="store_true", help="neither check nor time, for compute-sanitizer")
    add("--kernels", action="store_true", help="list the kernels that were timed")
    add("--json", type=Path, help="write the results here, anew after each")
    add("--keep", type=Path, help="build in this folder, and leave it")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--timeout", type=float, help="seconds for one case (GPU: 60, else 600)")
    add(
        "--time-limit",
        type=float,
        default=float("inf"),
        help="start no case after this many seconds",
    )
    options = parser.parse_args()
    options.is_timing = options.device == "gpu" and not options.launch_only
    options.max_bytes = int((options.max_mb or (256 if options.is_timing else 4)) * 2**20)
    options.timeout = options.timeout or (60 if options.is_timing else 600)
    options.flags = options.flags or [""]
    paths = [Path(g) if Path(g).is_file() else ROOT / f"samples/{g}.json" for g in options.graphs]
    options.graphs = paths or sorted((ROOT / "samples").glob("*.json"))
    for path in [options.fusec, *options.graphs]:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    options.fusec = options.fusec.resolve()
    return options


@dataclasses.dataclass(frozen=True)
class Subject:
    """A graph to compile. In a sweep, its row length is `row_symbol` or else the one length."""

    name: str
    source: Path
    lengths: list[int] | None = None
    row_symbol: str | None = None


def sweep_subjects(options: argparse.Namespace, source: Path, folder: Path) -> Iterator[Subject]:
    graph = read_graph(options.fusec, source, folder)

    def rewrite(length: int | str) -> Path:
        path = folder / f"{source.stem}_{length}.json"
        path.write_text(json.dumps(cases.with_row_length(graph, length)))
        return path

    if isinstance(symbol := cases.row_length(graph), str):
        yield Subject(source.stem, source, options.sweep, symbol)
    elif options.symbolic:
        yield Subject(source.stem, rewrite(cases.ROW_SYMBOL), options.sweep, cases.ROW_SYMBOL)
    else:
        yield from (Subject(f"{source.stem}/{n}", rewrite(n), [n]) for n in options.sweep)


def fixed_sizes(flags: str) -> dict[str, int]:
    """The symbols that `-D` takes out of the manifest, and that PyTorch still needs."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-D", type=assignment, action="append", default=[])
    return dict(parser.parse_known_args(shlex.split(flags))[0].D)


class Session:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.deadline = time.monotonic() + options.time_limit
        self.results: list[Result] = []
        self.at_hints: set[tuple[str, str]] = set()
        self.settings = Settings(
            options.device,
            options.fusec.with_name("fusec-run"),
            check=not (options.no_check or options.launch_only),
            launch_only=options.launch_only,
        )

    def record(self, result: Result) -> None:
        self.results.append(result)
        if result.faults:
            print(report.fault_line(result), flush=True)
        if self.options.json:
            rows = (json.dumps(dataclasses.asdict(result)) for result in self.results)
            self.options.json.write_text("[\n" + ",\n".join(rows) + "\n]\n")

    def start_builds(self, pool: ThreadPoolExecutor) -> list[tuple[Subject, str, Future[Build]]]:
        options = self.options
        subjects: list[Subject] = []
        for i, source in enumerate(options.graphs):
            if options.sweep:
                subjects += sweep_subjects(options, source, self.folder / f"sweep{i}")
            else:
                subjects.append(Subject(source.stem, source))
        builds: list[tuple[Subject, str, Future[Build]]] = []
        for subject in subjects:
            for flags in options.flags:
                folder = self.folder / f"{len(builds)}_{subject.source.stem}"
                link = options.device == "gpu"
                future = pool.submit(build, options.fusec, subject.source, flags, folder, link=link)
                builds.append((subject, flags, future))
        return builds

    def cases_of(self, subject: Subject, manifest: Json) -> list[Case]:
        options = self.options
        if subject.lengths is None:
            sizes = cases.hints(manifest)
            names = {*sizes, *(entry["name"] for entry in manifest["inputs"])}
            chosen = [Case(sizes | {k: n for k, n in options.size if k in names}, timed=True)]
        else:
            chosen = [cases.sweep_case(manifest, n, subject.row_symbol) for n in subject.lengths]
        if not options.is_timing:
            chosen = [Case(cases.shrink(manifest, c.sizes, options.max_bytes)) for c in chosen]
        if options.awkward:
            seen = set(map(str, chosen))
            chosen += [
                c for c in cases.awkward_cases(manifest, options.max_bytes) if str(c) not in seen
            ]
        return chosen

    def jobs_of(self, subject: Subject, built: Build) -> Iterator[Job]:
        hints = {name: s.get("hint") for name, s in built.graph.get("symbols", {}).items()}
        for open_case in self.cases_of(subject, built.manifest):
            sizes = open_case.sizes | fixed_sizes(built.flags)
            case = dataclasses.replace(open_case, sizes=sizes)
            moved = bytes_moved(built.manifest, sizes)
            if subject.lengths is None and sizes == hints:
                self.at_hints.add((subject.name, str(case)))
                moved = built.graph.get("meta", {}).get("bytes", moved)
            yield Job(subject.name, built, case, moved)

    def measure(self, worker: Worker, jobs: list[Job]) -> None:
        for job in jobs:
            if time.monotonic() < self.deadline:
                self.record(worker.run(job, self.options.timeout))

    def measure_peers(self, worker: Worker, timed: list[Job]) -> None:
        distinct = {(job.name, str(job.case)): job for job in timed}.values()
        peers = [peer for peer in PEERS if peer not in self.options.skip_peer]
        jobs = [dataclasses.replace(job, peer=peer) for job in distinct for peer in peers]
        context = process_context(self.settings)
        pool = ProcessPoolExecutor(min(self.options.jobs, MOST_PEER_COMPILERS), context)
        # A failure shows again when the job is timed.
        compiling = [pool.submit(precompile, job) for job in jobs if job.peer != "eager"]
        wait(compiling, timeout=min(self.deadline - time.monotonic(), 3600))
        pool.shutdown(cancel_futures=True)
        self.measure(worker, jobs)

    def run(self) -> None:
        jobs: list[Job] = []
        with ThreadPoolExecutor(self.options.jobs) as pool:
            builds = self.start_builds(pool)
            worker = Worker(self.settings)
        try:
            for subject, flags, future in builds:
                try:
                    jobs += self.jobs_of(subject, future.result())
                except (BuildError, ValueError) as error:
                    self.record(Result(subject.name, "", contender_name(flags), [str(error)]))
            timed = [job for job in jobs if job.case.timed]
            self.measure(worker, timed + [job for job in jobs if not job.case.timed])
            if self.options.peers and time.monotonic() < self.deadline:
                self.measure_peers(worker, timed)
        finally:
            worker.stop()


def main() -> int:
    options = parse_options()
    start = time.monotonic()
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if options.launch_only:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # Each buffer gets its own bounds.
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(options, options.keep or Path(scratch))
        try:
            session.run()
        except (BuildError, WorkerError) as error:
            session.record(Result("the run", "", "fusec", [str(error)]))
    lines = report.kernel_lines(session.results) if options.kernels else []
    lines += report.timing_table(session.results, session.at_hints)
    if time.monotonic() >= session.deadline:
        lines.append("stopped at the time limit")
    print(*lines, f"{report.tally(session.results)}, in {time.monotonic() - start:.0f} s", sep="\n")
    return int(any(result.faults for result in session.results))


if __name__ == "__main__":
    sys.exit(main())
