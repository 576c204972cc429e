"""One run of the benchmark: it builds graphs in parallel, and hands their jobs to a worker."""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from . import report
from .build import Build, BuildError, build
from .jobs import ALL_CONTENDERS, Job, Result, Settings, contender_name
from .precompile import precompile_peers
from .subjects import Coverage, Subject, jobs_of
from .worker import Worker, WorkerError

Building = list[tuple[Subject, dict[str, Future[Build]]]]  # Each subject's builds, by their flags.


class Runner:
    def __init__(self, options: argparse.Namespace, coverage: Coverage, folder: Path) -> None:
        """`options` are those of `common_parser`."""
        self.options, self.coverage, self.folder = options, coverage, folder
        self.start = time.monotonic()
        self.deadline = self.start + options.time_limit
        self.results: list[Result] = []
        self.settings = Settings(
            options.device,
            options.fusec.with_name("fusec-run"),
            check=not (options.no_check or options.launch_only),
            launch_only=options.launch_only,
            rounds=options.rounds,
        )

    def run(self, subjects: Iterable[Subject]) -> None:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        if self.options.launch_only:
            os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # Each buffer gets its own bounds.
        with contextlib.ExitStack() as cleanup:
            pool = ThreadPoolExecutor(self.options.jobs)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            try:
                building = self._start_builds(pool, subjects)
                worker = Worker(self.settings)
                cleanup.callback(worker.stop)
                self._measure(worker, self._jobs(building))
            except (BuildError, WorkerError) as error:
                self._record([Result("the run", "", ALL_CONTENDERS, [str(error)])])

    def finish(self, table: list[str]) -> int:
        """Prints `table` and a summary, and gives the exit status."""
        lines = [*(report.kernel_lines(self.results) if self.options.kernels else []), *table]
        if time.monotonic() >= self.deadline:
            lines.append("stopped at the time limit")
        seconds = time.monotonic() - self.start
        print(*lines, f"{report.tally(self.results)}, in {seconds:.0f} s", sep="\n")
        return int(any(result.faults for result in self.results))

    def _record(self, results: list[Result]) -> None:
        self.results += results
        for result in results:
            if result.faults:
                print(report.fault_line(result), flush=True)
        if self.options.json:
            rows = (json.dumps(asdict(result)) for result in self.results)
            self.options.json.write_text("[\n" + ",\n".join(rows) + "\n]\n")

    def _start_builds(self, pool: ThreadPoolExecutor, subjects: Iterable[Subject]) -> Building:
        fusec, link = self.options.fusec, self.options.device == "gpu"
        building: Building = []
        for row, subject in enumerate(subjects):
            futures = {}
            for column, flags in enumerate(self.options.flags):
                folder = self.folder / f"{row}_{subject.source.stem}_{column}"
                futures[flags] = pool.submit(build, fusec, subject.source, flags, folder, link=link)
            building.append((subject, futures))
        return building

    def _jobs(self, building: Building) -> Iterator[Job]:
        """The timed jobs, each as soon as its builds are done, and then the others."""
        untimed: list[Job] = []
        for subject, futures in building:
            builds = []
            for flags, future in futures.items():
                try:
                    builds.append(future.result())
                except (BuildError, ValueError) as error:
                    self._record([Result(subject.name, "", contender_name(flags), [str(error)])])
            try:
                jobs = jobs_of(subject, builds, self.coverage)
            except ValueError as error:
                self._record([Result(subject.name, "", ALL_CONTENDERS, [str(error)])])
                continue
            yield from (job for job in jobs if job.case.timed)
            untimed += (job for job in jobs if not job.case.timed)
        yield from untimed

    def _with_compiled_peers(self, jobs: list[Job]) -> Iterator[Job]:
        """The jobs, less the peers that do not compile."""
        failures = precompile_peers(jobs, self.settings, self.options.jobs, self.deadline)
        self._record(failures)
        failed = {(result.name, result.case, result.contender) for result in failures}
        for job in jobs:
            peers = (peer for peer in job.peers if (job.name, str(job.case), peer) not in failed)
            yield replace(job, peers=tuple(peers))

    def _measure(self, worker: Worker, jobs: Iterator[Job]) -> None:
        # Inductor tunes on the GPU, so nothing is timed until it has finished.
        if set(self.coverage.peers) - {"eager"}:
            jobs = self._with_compiled_peers(list(jobs))
        for job in jobs:
            if time.monotonic() >= self.deadline:
                return
            self._record(worker.run(job, self.options.timeout))
