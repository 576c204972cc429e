"""Runs whole models from C, checks them against PyTorch and times them: see docs/models.md."""

import argparse
import contextlib
import copy
import multiprocessing
import os
import shlex
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn

from .cases import MODELS, PRECISIONS, Case, floats_as
from .kernel_times import print_kernel_times, stub_call
from .program import Program, build
from .timing import measure


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.models")
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--inductor", nargs="*", choices=PRECISIONS, default=["bf16"], help="where to time it too")
    add("--fusec", type=Path, default=Path("build/bin/fusec"))
    add("--flags", type=shlex.split, default=[], help="for fusec")
    add("--profile", nargs="*", choices=PRECISIONS, default=[], help="where to time each kernel")
    add("--build-only", action="store_true", help="needs no GPU")
    add("--keep", type=Path, help="builds in this folder, and leaves the programs there")
    return parser.parse_args()


def caller(model: nn.Module, inputs: dict[str, Tensor], autocasts: bool) -> Callable[[], Tensor]:
    def call() -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, autocasts, cache_enabled=False):
            return model(*inputs.values())

    return call


def results_of(model: nn.Module, inputs: dict[str, Tensor], autocasts: bool) -> dict[str, Tensor]:
    """The output, and the buffers after the call."""
    return {"output_0": caller(model, inputs, autocasts)(), **dict(model.named_buffers())}


def check(case: Case, model: nn.Module, inputs: dict[str, Tensor], ours: dict[str, Tensor]) -> bool:
    """Against a run in f64, a tensor may err by twice eager's worst and a unit of its largest."""
    exact = results_of(copy.deepcopy(model).double(), floats_as(torch.float64, inputs), False)
    eager = results_of(copy.deepcopy(model), inputs, case.autocasts)
    is_right = True
    for name, result in ours.items():
        error, eager_error = (float((x - exact[name]).abs().max()) for x in (result, eager[name]))
        unit = float(exact[name].abs().max()) * torch.finfo(result.dtype).eps
        agrees = result.dtype == eager[name].dtype and error <= 2 * eager_error + unit
        if name == "output_0" or not agrees:
            verdict = "right" if agrees else "WRONG"
            print(f"  {verdict}: {name} errs by {error:.2e}, and eager's by {eager_error:.2e}")
        is_right &= agrees
    return is_right


def time_peers(call: Callable[[], Tensor], case: Case, options: argparse.Namespace) -> None:
    print(f"  eager    {measure(call)}", flush=True)
    if case.precision in options.inductor:
        torch.compiler.reset()
        compiled = torch.compile(call, fullgraph=True)
        print(f"  Inductor {measure(compiled)}", flush=True)
        if case.precision in options.profile:
            print_kernel_times(compiled)


def run(case: Case, building: Future[Program], options: argparse.Namespace) -> bool:
    print(case, flush=True)
    if not options.build_only:
        model, inputs = case.make("cuda")
        time_peers(caller(copy.deepcopy(model), inputs, case.autocasts), case, options)
    program = building.result()
    print(
        f"  compiled in {program.compile_seconds:.1f} s to "
        f"{len(program.manifest['targets'][0]['kernels'])} kernels, "
        f"with {program.workspace_bytes} bytes of workspace"
    )
    if options.build_only:
        return True
    results, times = program.run(inputs | model.state_dict())
    print(f"  fusec    {times}", flush=True)
    is_right = check(case, model, inputs, results)
    if case.precision in options.profile:
        print_kernel_times(stub_call(program, inputs | model.state_dict()))
    return is_right


def main() -> int:
    options = parse_options()
    os.environ["FUSEC_BINARIES"] = str(options.fusec.parent)
    torch.backends.cudnn.allow_tf32 = False
    cases = [Case(model, precision) for precision in options.precisions for model in options.models]
    failures = 0
    with contextlib.ExitStack() as stack:
        root = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The builders are forked before this process first touches the GPU.
        pool = stack.enter_context(ProcessPoolExecutor(None, multiprocessing.get_context("fork")))
        builds = [
            pool.submit(
                build, case, options.flags, root.resolve() / f"{case.model}_{case.precision}"
            )
            for case in cases
        ]
        if not options.build_only:
            print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        for case, building in zip(cases, builds, strict=True):
            try:
                failures += not run(case, building, options)
            except Exception:  # The other cases' results are still worth having.
                traceback.print_exc()
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
