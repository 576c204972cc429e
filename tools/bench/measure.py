"""What a worker does with a job: run it, check it and time it."""

import functools
import gc
import json
import shlex
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tools.python.fusec.errors import RefusedError

from . import timing
from .check import judge
from .jobs import Job, Result, Settings
from .manifest import Layout
from .reference import DTYPES, Program, Values
from .stub import TracedStub
from .tensors import Buffer, Inputs

GPU = "cuda"
SEED = 0x9E3779B97F4A7C15
TUNED_OPTIONS = dict.fromkeys(
    ["max_autotune_pointwise", "coordinate_descent_tuning", "combo_kernels"], True
)

stubs: dict[Path, TracedStub] = {}


def prepare(settings: Settings) -> None:
    if settings.device == "gpu":
        torch.cuda.synchronize()  # Makes the context that stubs load into.
    gc.freeze()  # Each capture of a CUDA graph collects garbage, slowly if it must scan PyTorch.


def device_is_healthy(settings: Settings) -> bool:
    try:
        if settings.device == "gpu":
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


class Call:
    """One set of buffers for a stub."""

    def __init__(self, job: Job, inputs: Inputs, settings: Settings) -> None:
        if job.build.library not in stubs:
            stubs[job.build.library] = TracedStub(job.build.library, job.build.manifest)
        self.stub, manifest = stubs[job.build.library], job.build.manifest
        # Under a sanitizer no kernel of PyTorch's should run, and guards would hide stray reads.
        devices = ("cpu" if settings.launch_only else GPU, GPU)
        allocate = functools.partial(Buffer, devices=devices, guarded=not settings.launch_only)

        fields = {symbol["field"]: inputs.sizes[symbol["name"]] for symbol in manifest["symbols"]}
        if manifest["uses_random"]:
            fields["seed"] = SEED
        self.buffers: dict[str, Buffer] = {}
        self.written: dict[str, torch.dtype] = {}
        for entry in manifest["inputs"] + manifest["outputs"]:
            name = entry["name"]
            if "shape" not in entry:
                fields[entry["field"]] = inputs.scalars[name]
                continue
            layout, contents = Layout.of(entry, inputs.sizes), inputs.memory.get(name)
            self.buffers[name] = allocate(layout, contents, misaligned=job.case.misaligned)
            fields[entry["field"]] = self.buffers[name].pointer
            if contents is None or entry.get("updated"):
                self.written[name] = DTYPES[entry["dtype"]]
        self.args = self.stub.args(fields)
        self.workspace = allocate(Layout([self.stub.workspace_size(self.args)], [1], 1), None)

    def __call__(self) -> None:
        self.stub.launch(self.args, self.workspace.pointer, torch.cuda.current_stream().cuda_stream)

    def results(self) -> Values:
        return {name: self.buffers[name].read(dtype) for name, dtype in self.written.items()}

    def stray_writes(self) -> list[str]:
        damaged = [
            n for n, b in self.buffers.items() if not b.is_intact(is_written=n in self.written)
        ]
        if not self.workspace.is_intact(is_written=True):
            damaged.append("the workspace")
        return [f"{name}: a stray write" for name in damaged]


def run_stub(job: Job, inputs: Inputs, settings: Settings, result: Result) -> Values:
    call = Call(job, inputs, settings)
    result.kernels = call.stub.trace(call)
    result.kernel_count = len(result.kernels)
    torch.cuda.synchronize()
    if not settings.check:
        return {}
    result.faults += call.stray_writes()
    return call.results()


def run_on_cpu(job: Job, inputs: Inputs, settings: Settings) -> Values:
    from safetensors.torch import load, save_file  # A GPU run does without it.

    command = [str(settings.fusec_run), str(job.build.source), "--device", settings.device]
    command += [*shlex.split(job.build.flags), "--outputs", "-"]
    command += ["--misalign"] * job.case.misaligned
    for symbol in job.build.manifest["symbols"]:
        command += ["--size", f"{symbol['name']}={inputs.sizes[symbol['name']]}"]
    for name, value in inputs.scalars.items():
        plain = {"re": value.real, "im": value.imag} if isinstance(value, complex) else value
        command += ["--scalar", f"{name}={json.dumps(plain)}"]
    tensors = {name: x.contiguous() for name, x in inputs.copies().items() if torch.is_tensor(x)}
    with tempfile.NamedTemporaryFile() as file:
        save_file(tensors, file.name)
        done = subprocess.run([*command, "--inputs", file.name], capture_output=True, check=False)
    if done.returncode != 0:
        raise (RefusedError if done.returncode == 1 else RuntimeError)(done.stderr.decode().strip())
    return dict(load(done.stdout))


def pytorch_refuses(program: Program, inputs: Inputs) -> bool:
    try:
        program.run(inputs.copies(), {})
    except (RuntimeError, IndexError, ValueError):
        return True
    return False


def measure_build(job: Job, settings: Settings, result: Result) -> None:
    on_gpu = settings.device == "gpu"
    device = GPU if on_gpu and not settings.launch_only else "cpu"
    inputs = Inputs(job.build.graph, job.build.manifest, job.case.sizes, device)
    result.compile_seconds = job.build.compile_seconds
    torch.backends.cudnn.enabled = False  # It takes seconds to load.
    try:
        results = (
            run_stub(job, inputs, settings, result) if on_gpu else run_on_cpu(job, inputs, settings)
        )
    except RefusedError as error:
        if not pytorch_refuses(Program(job.build.graph, inputs.sizes, device), inputs):
            raise
        result.refusal = str(error)
        return

    calls_library = job.build.manifest.get("uses_cublaslt", False)
    if job.case.timed and on_gpu and (result.kernel_count or calls_library):
        calls = [Call(job, inputs, settings) for _ in range(timing.set_count(job.bytes_moved))]
        result.microseconds = timing.replay_us(calls)
        if calls_library:
            result.kernel_count = timing.kernel_count(calls[0])
        del calls
    if settings.check:
        program = Program(job.build.graph, inputs.sizes, device)
        verdict = judge(program, job.build.manifest, inputs, results)
        result.faults += verdict.faults
        result.error_share = min(verdict.error_share, 1e30)  # JSON has no infinity.


def peer_calls(job: Job, count: int) -> list[Callable[[], object]]:
    torch.backends.cudnn.enabled = True
    inputs = Inputs(job.build.graph, job.build.manifest, job.case.sizes, GPU)
    program = Program(job.build.graph, inputs.sizes, GPU)
    function = program.to_function()
    if job.peer != "eager":
        torch.compiler.reset()
        options: Any = TUNED_OPTIONS if job.peer == "tuned" else None
        function = torch.compile(function, fullgraph=True, dynamic=False, options=options)
    sets = [inputs.copies() for _ in range(count)]
    return [functools.partial(function, *(s[name] for name in program.inputs)) for s in sets]


def precompile(job: Job) -> None:
    """Fills Inductor's cache on disk, from which the timed run then loads."""
    peer_calls(job, 1)[0]()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def run(job: Job, settings: Settings) -> Result:
    result, start = Result.of(job), time.perf_counter()
    try:
        result.device = (
            torch.cuda.get_device_name() if settings.device == "gpu" else settings.device
        )
        if job.case.timed and settings.device == "gpu":
            result.floor_microseconds = job.bytes_moved / timing.copy_bytes_per_us()
        if job.peer:
            calls = peer_calls(job, timing.set_count(job.bytes_moved))
            result.microseconds = timing.replay_us(calls)
            result.kernel_count = timing.kernel_count(calls[0])
        else:
            measure_build(job, settings, result)
    except Exception as error:  # Whatever went wrong is this job's result.
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f for f in frames if Path(f.filename).parent == Path(__file__).parent][-1]
        place = f"{Path(ours.filename).name}:{ours.lineno}"
        result.faults.append(f"{type(error).__name__} at {place}: {error}")
    result.wall_seconds = time.perf_counter() - start
    return result
