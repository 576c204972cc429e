"""What a worker does with a job: it checks each build, and then times all contenders in turns."""

import contextlib
import functools
import gc
import io
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from tools.python.fusec.errors import RefusedError

from . import timing
from .build import Build
from .calls import GuardedCall, SharedBuffers
from .check import Judge
from .floor import floor_microseconds
from .fusec_run import run_on_cpu
from .jobs import ALL_CONTENDERS, Job, Result, Settings, contender_name
from .peers import peer_function
from .reference import Program, Values
from .stub import TracedStub
from .tensors import Inputs

GPU = "cuda"
MOST_CACHED_SHARE = 0.3  # Of the GPU's memory.


class DeviceLostError(Exception):
    """A contender has caused a CUDA fault, after which the process can launch nothing."""


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).parent == Path(__file__).parent][-1]
    return f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}: {error}"


def pytorch_refuses(program: Program, inputs: Inputs) -> bool:
    try:
        program.run(inputs.copies(), {})
    except (RuntimeError, IndexError, ValueError):
        return True
    return False


def trim_cached_memory() -> None:
    """PyTorch cannot free its cache during a capture. Freeing is slow, so a small cache stays."""
    total = torch.cuda.get_device_properties(0).total_memory
    if torch.cuda.memory_reserved() > MOST_CACHED_SHARE * total:
        torch.cuda.empty_cache()


class Measurer:
    def __init__(self, settings: Settings, announce: Callable[[str], None]) -> None:
        """`announce` is told which contender is about to run, in case it never returns."""
        self.settings, self.announce = settings, announce
        self.on_gpu = settings.device == "gpu"
        self.torch_device = GPU if self.on_gpu and not settings.launch_only else "cpu"
        self.device_name = torch.cuda.get_device_name() if self.on_gpu else settings.device
        self.stubs: dict[Path, TracedStub] = {}
        self.capture_has_failed = False
        torch.backends.cudnn.allow_tf32 = False  # As for products, and as fusec has it.
        if self.on_gpu:
            torch.cuda.synchronize()  # Makes the context that stubs load into.
            torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
        gc.freeze()  # Garbage collection is slow if it must scan PyTorch.

    @functools.cached_property
    def bytes_per_microsecond(self) -> float:
        return timing.copy_bytes_per_us(self.settings.rounds)

    def can_go_on(self) -> bool:
        """A failed capture can leave PyTorch's allocator and generator in their capturing state."""
        return self._device_is_healthy() and not self.capture_has_failed

    def _device_is_healthy(self) -> bool:
        try:
            if self.on_gpu:
                torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True

    def run(self, job: Job) -> list[Result]:
        start = time.perf_counter()
        builds = () if job.only_compiles_peers else job.builds
        names = [*(contender_name(build.flags) for build in builds), *job.peers, ALL_CONTENDERS]
        results = {name: Result.of(job, name) for name in names}
        try:
            with self._blaming(results[ALL_CONTENDERS]):
                self._measure(job, results)
            reported = [r for name, r in results.items() if name != ALL_CONTENDERS or r.faults]
        except DeviceLostError:
            reported = [result for result in results.values() if result.faults]
        for result in reported:
            result.device, result.wall_seconds = self.device_name, time.perf_counter() - start
        return reported

    @contextlib.contextmanager
    def _blaming(self, result: Result) -> Iterator[None]:
        """Records any failure in the block as a fault of `result`."""
        self.announce(result.contender)
        try:
            yield
        except DeviceLostError:
            raise
        except Exception as error:
            result.faults.append(describe(error))
            if not self._device_is_healthy():
                raise DeviceLostError from None

    def _measure(self, job: Job, results: dict[str, Result]) -> None:
        graph, manifest = job.builds[0].graph, job.builds[0].manifest
        inputs = Inputs(graph, manifest, job.case.sizes, self.torch_device)
        if job.only_compiles_peers:
            # Inductor prints a table for each product that it tunes.
            with contextlib.redirect_stderr(io.StringIO()):
                self._warm_up(job, [], SharedBuffers(inputs, 1, GPU), results)
            torch.cuda.empty_cache()
            return
        working = self._check_builds(job, inputs, results)
        if job.case.timed and self.on_gpu:
            trim_cached_memory()
            self._time(job, working, inputs, results)

    def _stub(self, build: Build) -> TracedStub:
        if build.library not in self.stubs:
            self.stubs[build.library] = TracedStub(build.library, build.manifest)
            torch.cuda.synchronize()  # Our stream does not wait for what loading enqueued.
        return self.stubs[build.library]

    def _run_once(self, job: Job, build: Build, inputs: Inputs, result: Result) -> Values:
        misaligned, sanitized = job.case.misaligned, self.settings.launch_only
        if not self.on_gpu:
            return run_on_cpu(build, inputs, self.settings, misaligned=misaligned)
        stub = self._stub(build)
        call = GuardedCall(stub, inputs, GPU, misaligned=misaligned, sanitized=sanitized)
        result.kernels = stub.trace(call)
        result.kernel_count = len(result.kernels)
        torch.cuda.synchronize()
        if not self.settings.check:
            return {}
        result.faults += call.stray_writes()
        return call.results()

    def _check_builds(self, job: Job, inputs: Inputs, results: dict[str, Result]) -> list[Build]:
        """Returns the builds that ran, even if their results were wrong."""
        torch.backends.cudnn.enabled = False  # It takes seconds to load.

        @functools.cache  # A graph that is only timed may use ops that PyTorch lacks.
        def judge() -> Judge:
            return Judge(Program(job.builds[0].graph, inputs.sizes, self.torch_device), inputs)

        working = []
        for build in job.builds:
            result = results[contender_name(build.flags)]
            result.compile_seconds = build.compile_seconds
            with self._blaming(result):
                try:
                    outputs = self._run_once(job, build, inputs, result)
                except RefusedError as error:
                    if not pytorch_refuses(judge().program, inputs):
                        raise
                    result.refusal = str(error)
                    continue
                working.append(build)
                if self.settings.check:
                    verdict = judge().verdict(build.manifest, outputs)
                    result.faults += verdict.faults
                    result.error_share = min(verdict.error_share, 1e30)  # JSON has no infinity.
        judge.cache_clear()
        return working

    def _warm_up(
        self, job: Job, builds: list[Build], buffers: SharedBuffers, results: dict[str, Result]
    ) -> dict[str, list[Callable[[], object]]]:
        """Each contender's calls, after it has compiled and loaded what a capture could not."""
        torch.backends.cudnn.enabled = True
        # Dynamo would count the functions of all cases as one, which it compiles only eight times.
        torch.compiler.reset()
        stubs = {contender_name(build.flags): self._stub(build) for build in builds}
        ready = {}
        for name in [*stubs, *job.peers]:
            with self._blaming(results[name]):
                if name in stubs:
                    calls = buffers.stub_calls(stubs[name])
                else:
                    program = Program(job.builds[0].graph, buffers.inputs.sizes, GPU)
                    calls = buffers.function_calls(peer_function(name, program), program.inputs)
                for call in calls[:2]:
                    call()
                torch.cuda.synchronize()
                ready[name] = calls
        return ready

    def _time(
        self, job: Job, builds: list[Build], inputs: Inputs, results: dict[str, Result]
    ) -> None:
        self.announce(ALL_CONTENDERS)
        floor = floor_microseconds(job.bytes_moved, job.flops, self.bytes_per_microsecond)
        buffers = SharedBuffers(inputs, timing.set_count(job.bytes_moved), GPU)
        recordings: dict[str, timing.Recording] = {}
        for name, calls in self._warm_up(job, builds, buffers, results).items():
            with self._blaming(results[name]):
                recordings[name] = timing.Recording(calls)
                results[name].kernel_count = recordings[name].nodes_per_call()
            self.capture_has_failed |= name not in recordings
        self.announce(ALL_CONTENDERS)
        if busy := {name: r for name, r in recordings.items() if results[name].kernel_count}:
            times = timing.time_in_turns(list(busy.values()), self.settings.rounds)
            for name, microseconds in zip(busy, times, strict=True):
                results[name].microseconds, results[name].floor_microseconds = microseconds, floor
        for recording in recordings.values():
            recording.release()
