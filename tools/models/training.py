"""Trains models eagerly, under fusec's backend and under Inductor: see docs/benchmark.md."""

import argparse
import copy
import json
import logging
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tools.accuracy import allowed_error
from tools.bench.timing import Streamed, time_in_turns
from tools.python.fusec.backend import backend

from .catalog import MODELS, OTHER_MODELS, TRAINED_MODELS, build

ROUNDS, STEPS_PER_TURN = 5, 5
AUTOCAST = torch.bfloat16


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.models.training", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS | OTHER_MODELS, default=TRAINED_MODELS)
    add("--no-inductor", action="store_true", help="time only fusec and eager")
    add("--fusec", type=Path, default=Path("build/bin/fusec"), help="fusec-run lies beside it")
    add("--options", nargs="+", type=json.loads, default=[{}], help="for the backend, as JSON")
    add("--dropout", action="store_true", help="keep dropout, and so compare no gradients")
    add("--verbose", action="store_true", help="say what is fused, and what is left to eager")
    add("--profile", action="store_true", help="list the kernels of a step with their times")
    return parser.parse_args()


class SquaredError(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, target: Tensor, *inputs: Tensor) -> Tensor:
        return (self.model(*inputs).float() - target).square().mean()


@dataclass
class Trainer:
    loss: nn.Module
    batch: tuple[Tensor, ...]
    uses_autocast: bool = True

    def step(self) -> None:
        """A forward and a backward pass."""
        self.loss.zero_grad()
        with torch.autocast(self.batch[0].device.type, AUTOCAST, enabled=self.uses_autocast):
            loss = self.loss(*self.batch)
        loss.backward()

    def gradients(self) -> list[Tensor]:
        self.step()
        return [weight.grad for weight in self.loss.parameters() if weight.grad is not None]


def set_up(name: str, device: str, keeps_dropout: bool) -> Trainer:
    model, inputs = build(name, torch.float32, device)
    target = torch.randn_like(model(*inputs))
    loss = SquaredError(model).train().requires_grad_()
    for module in [] if keeps_dropout else loss.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return Trainer(loss, (target, *inputs))


def worst_share(gradients: list[Tensor], eager: list[Tensor], exact: list[Tensor]) -> float:
    """The largest fraction of the allowed error that any gradient uses, measured by norm."""
    unit = torch.finfo(AUTOCAST).eps
    shares = [
        (ours - truth).norm() / allowed_error((theirs - truth).norm(), unit * truth.norm())
        for ours, theirs, truth in zip(gradients, eager, exact, strict=True)
        if not torch.equal(ours, truth)
    ]
    return float(torch.stack(shares).max()) if shares else 0.0


def print_profile(label: str, trainer: Trainer) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        trainer.step()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    print(f"  {label}: kernels take {sum(e.device_time_total for e in events) / 1000:.2f} ms")
    for event in filter(lambda event: event.device_time_total, events):
        print(f"  {event.device_time_total:9.1f} us in {event.count:3} x {event.key[:70]}")


def run(name: str, options: argparse.Namespace) -> bool:
    """Whether fusec's gradients are right."""
    eager = set_up(name, "cuda", options.dropout)
    exact = Trainer(eager.loss, eager.batch, uses_autocast=False).gradients()
    eager_gradients = eager.gradients()
    compilers: dict[str, dict[str, Any]] = {
        f"fusec {each}" if each else "fusec": {"backend": backend, "options": each}
        for each in options.options
    }
    if not options.no_inductor:
        compilers["inductor"] = {}
    trainers, is_right = {"eager": eager}, True
    torch.compiler.reset()
    for label, arguments in compilers.items():
        compiled = torch.compile(copy.deepcopy(eager.loss), **arguments)
        trainers[label], start = Trainer(compiled, eager.batch), time.perf_counter()
        gradients = trainers[label].gradients()
        report = f"  {label}: the first step took {time.perf_counter() - start:.1f} s"
        if not options.dropout:
            share = worst_share(gradients, eager_gradients, exact)
            is_right &= share <= 1 or label == "inductor"
            report += f"; {'right' if share <= 1 else 'WRONG'}, at {share:.2f} of the allowed error"
        print(report, flush=True)

    steps = [Streamed([trainer.step] * STEPS_PER_TURN) for trainer in trainers.values()]
    for label, microseconds in zip(trainers, time_in_turns(steps, ROUNDS), strict=True):
        print(f"  {microseconds / 1000:8.2f} ms {label}", flush=True)
    for label in compilers if options.profile else []:
        print_profile(label, trainers[label])
    return is_right


def main() -> int:
    options = parse_options()
    os.environ["FUSEC_BINARIES"] = str(options.fusec.resolve().parent)
    logging.getLogger("fusec").addHandler(logging.StreamHandler(sys.stdout))
    logging.getLogger("fusec").setLevel(logging.INFO if options.verbose else logging.WARNING)
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    failures = 0
    for name in options.models:
        print(f"{name}:", flush=True)
        try:
            failures += not run(name, options)
        except Exception:  # The other models' results are still worth having.
            traceback.print_exc()
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
