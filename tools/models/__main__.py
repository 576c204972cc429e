"""Checks whole models against PyTorch, and times them beside it: see docs/benchmark.md."""

import argparse
import copy
import functools
import json
import multiprocessing
import os
import shlex
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from tools.bench.timing import Recording, time_in_turns
from tools.conformance.judge import judge_floats
from tools.python import fusec
from tools.python.fusec.aten import TORCH_DTYPES

from .catalog import MODELS, OTHER_MODELS, build
from .kernel_times import print_kernel_times
from .prepare import Prepared, fill_inductor_cache, inductor, prepare, prepare_onnx

ROUNDS = 5
MOST_PROCESSES = 12  # Each holds a model on the GPU.


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.models", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS | OTHER_MODELS, default=list(MODELS))
    add("--dtype", choices=["bf16", "f16", "f32"], default="bf16")
    add("--no-inductor", action="store_true", help="time only fusec and eager")
    add("--onnx", action="store_true", help="also time fusec on the model's ONNX export")
    add("--fusec", type=Path, default=Path("build/bin/fusec"))
    add("--flags", type=shlex.split, default=[], help="for fusec")
    add("--profile", action="store_true", help="time each of fusec's kernels")
    add("--json", type=Path, help="saves the times, for tools.models.chart")
    add("--build-only", action="store_true", help="needs no GPU")
    add("--keep", type=Path, help="saves the graphs in this folder")
    return parser.parse_args()


def is_right(label: str, result: Tensor, eager: Tensor, exact: Tensor, dtype: str) -> bool:
    got, theirs, truth = (x.double().cpu().numpy() for x in (result, eager, exact))
    fault = judge_floats(dtype, got, theirs, truth, hidden=0)
    if result.dtype != eager.dtype:
        fault = f"{result.dtype}, where eager has {eager.dtype}"
    error, eager_error = (abs(x - truth).max() for x in (got, theirs))
    verdict = f"WRONG, {fault}" if fault else "right"
    print(f"  {label} is {verdict}: errs by {error:.2e}, and eager by {eager_error:.2e}")
    return not fault


def run(
    name: str, builds: dict[str, Prepared], options: argparse.Namespace
) -> tuple[bool, dict[str, float]]:
    """Whether fusec is right, and each contender's microseconds."""
    dtype = TORCH_DTYPES[options.dtype]
    model, inputs = build(name, dtype, "cuda")
    wide = torch.float64 if dtype == torch.float32 else torch.float32
    exact = copy.deepcopy(model).to(wide)(
        *(x.to(wide) if x.is_floating_point() else x for x in inputs)
    )
    contenders: dict[str, Callable[..., Tensor]] = {}
    for label, prepared in builds.items():
        weights = prepared.weights or copy.deepcopy(model).state_dict()
        contenders[label] = fusec.compile(
            prepared.graph, options.flags, weights=weights, device="cuda"
        )
    contenders["eager"] = model
    if not options.no_inductor:
        torch.compiler.reset()
        contenders["torch.compile"] = inductor(name, copy.deepcopy(model))
    calls = {label: functools.partial(each, *inputs) for label, each in contenders.items()}
    results = {label: call() for label, call in calls.items()}
    verdicts = [is_right(x, results[x], results["eager"], exact, options.dtype) for x in builds]

    recordings = [Recording([call]) for call in calls.values()]
    times = dict(zip(calls, time_in_turns(recordings, ROUNDS), strict=True))
    for (label, time), recording in zip(times.items(), recordings, strict=True):
        print(f"  {label:14} {time / 1000:8.3f} ms in {recording.nodes_per_call()} launches")
    for label, recording in zip(builds if options.profile else [], recordings, strict=False):
        print(f"  The kernels of {label}:")
        print_kernel_times(recording)
    for recording in recordings:
        recording.release()
    return all(verdicts), times


def prepare_all(
    options: argparse.Namespace, folder: Path
) -> dict[str, dict[str, Future[Prepared]]]:
    """All compilers finish before anything is timed."""
    dtype, device = TORCH_DTYPES[options.dtype], "cpu" if options.build_only else "cuda"
    processes = min(MOST_PROCESSES, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(
        processes, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in [] if options.build_only or options.no_inductor else options.models:
            pool.submit(fill_inductor_cache, name, dtype)
        routes = {"fusec": prepare} | ({"fusec (ONNX)": prepare_onnx} if options.onnx else {})
        return {
            name: {
                label: pool.submit(route, name, dtype, device, options.flags, folder)
                for label, route in routes.items()
            }
            for name in options.models
        }


def run_all(options: argparse.Namespace, folder: Path) -> int:
    all_prepared = prepare_all(options, folder)
    if not options.build_only:
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.

    failures, times = 0, {}
    for name, futures in all_prepared.items():
        try:
            builds = {label: future.result() for label, future in futures.items()}
            for label, prepared in builds.items():
                library = ", with cuBLASLt" if prepared.uses_cublaslt else ""
                seconds = prepared.compile_seconds
                print(f"{name}: {label} compiled it in {seconds:.1f} s{library}", flush=True)
            if not options.build_only:
                agrees, times[name] = run(name, builds, options)
                failures += not agrees
                if options.json:
                    options.json.write_text(json.dumps(times, indent=1))
        except Exception:  # The other models' results are still worth having.
            print(f"{name} failed:", flush=True)
            traceback.print_exc()
            failures += 1
    if times and not options.no_inductor:
        speedups = [each["torch.compile"] / each["fusec"] for each in times.values()]
        mean, least = statistics.geometric_mean(speedups), min(speedups)
        print(
            f"{mean:.2f} times torch.compile's speed over {len(speedups)}, and {least:.2f} at least"
        )
    return int(failures > 0)


def main() -> int:
    options = parse_options()
    os.environ["FUSEC_BINARIES"] = str(options.fusec.resolve().parent)
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        return run_all(options, folder)


if __name__ == "__main__":
    sys.exit(main())
