"""Trains a Hugging Face Llama block eagerly, under fusec and under Inductor: see docs/python.md."""

import argparse
import copy
import logging
import os
import statistics
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

from tools.python.fusec.backend import backend

BACKENDS = {"eager": None, "fusec": backend, "inductor": "inductor"}
LEAST_LOSS_TOLERANCE = 1e-5  # Steps of f32 drift apart by more than a rounding.
TIMED_ROUNDS, STEPS_PER_ROUND = 5, 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tools.bench.llama_training")
    add = parser.add_argument
    add("--fusec", type=Path, default=Path("build/bin/fusec"), help="fusec-run lies beside it")
    add("--device", default="cuda")
    add("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    add("--batch", type=int, default=4)
    add("--tokens", type=int, default=2048)
    add("--hidden", type=int, default=4096, help="the other sizes follow it as in Llama 3 8B")
    add("--steps", type=int, default=6)
    add("--rate", type=float, default=1e-4, help="AdamW's learning rate")
    add("--peers", nargs="*", choices=["inductor"], default=["inductor"])
    add("--verbose", action="store_true", help="say what is fused, and what is left to eager")
    add("--profile", action="store_true", help="list the kernels of a step with their times")
    return parser.parse_args()


class Block(torch.nn.Module):
    """One decoder layer, and its squared error against a target."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        heads = max(4, hidden // 128)
        config = LlamaConfig(
            hidden_size=hidden,
            intermediate_size=hidden * 7 // 2,
            num_attention_heads=heads,
            num_key_value_heads=heads // 4,
            attn_implementation="sdpa",
        )
        self.rotary, self.layer = LlamaRotaryEmbedding(config), LlamaDecoderLayer(config, 0)

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(x.shape[1], device=x.device)[None]
        y = self.layer(x, position_embeddings=self.rotary(x, positions))
        return (y.float() - target.float()).square().mean()


class Trainer:
    def __init__(self, block: Block, name: str, options: argparse.Namespace) -> None:
        self.block = copy.deepcopy(block)
        compiler = BACKENDS[name]
        self.model = torch.compile(self.block, backend=compiler) if compiler else self.block
        self.optimizer = torch.optim.AdamW(self.block.parameters(), options.rate, fused=True)

    def differentiate(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = self.model(x.detach().requires_grad_(), target)
        loss.backward()
        return loss.detach()

    def step(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        loss = self.differentiate(x, target)
        self.optimizer.step()
        return loss


@dataclass
class Run:
    trainer: Trainer
    first_seconds: float
    gradients: list[torch.Tensor]
    losses: list[float]


def train(block: Block, name: str, batch: list[torch.Tensor], options: argparse.Namespace) -> Run:
    trainer, start = Trainer(block, name, options), time.perf_counter()
    trainer.differentiate(*batch).item()
    seconds = time.perf_counter() - start
    gradients = [weight.grad.clone() for weight in trainer.block.parameters()]
    losses = [trainer.step(*batch).item() for _ in range(options.steps)]
    return Run(trainer, seconds, gradients, losses)


def exact_gradients(block: Block, batch: list[torch.Tensor]) -> list[torch.Tensor]:
    """From eager in the next wider dtype."""
    dtype = torch.float64 if batch[0].dtype == torch.float32 else torch.float32
    wide = copy.deepcopy(block).to(dtype)
    return list(torch.autograd.grad(wide(*(x.to(dtype) for x in batch)), list(wide.parameters())))


def gradient_errors(run: Run, exact: list[torch.Tensor]) -> list[float]:
    return [float((a - b).norm() / b.norm()) for a, b in zip(run.gradients, exact, strict=True)]


def agrees(name: str, run: Run, eager: Run, exact: list[torch.Tensor]) -> bool:
    """Losses to one unit of the dtype; each first gradient to twice eager's error and one unit."""
    unit = torch.finfo(run.gradients[0].dtype).eps
    losses = [abs(a / b - 1) for a, b in zip(run.losses, eager.losses, strict=True)]
    errors, eager_errors = gradient_errors(run, exact), gradient_errors(eager, exact)
    is_close = all(error <= max(unit, LEAST_LOSS_TOLERANCE) for error in losses) and all(
        ours <= 2 * theirs + unit for ours, theirs in zip(errors, eager_errors, strict=True)
    )
    print(
        f"{name:9} {'agrees with' if is_close else 'DIFFERS from'} eager: losses by "
        f"{max(losses):.1e}; gradients err by {max(errors):.1e}, eager's by {max(eager_errors):.1e}"
    )
    return is_close


def milliseconds(step: Any, batch: list[torch.Tensor]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS_PER_ROUND):
        step(*batch)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / STEPS_PER_ROUND


def print_times(runs: dict[str, Run], batch: list[torch.Tensor]) -> None:
    """The contenders take turns, so that the card's clock drifts alike for all."""
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    rounds: dict[Any, list[float]] = {}
    for _ in range(TIMED_ROUNDS):
        for run in runs.values():
            for work in (run.trainer.differentiate, run.trainer.step):
                rounds.setdefault(work, []).append(milliseconds(work, batch))
    for name, run in runs.items():
        passes, step = (
            statistics.median(rounds[work])
            for work in (run.trainer.differentiate, run.trainer.step)
        )
        times = f"forward and backward {passes:.2f} ms, with AdamW {step:.2f} ms"
        print(f"{name:9} {times}, first call {run.first_seconds:.1f} s")


def print_profile(name: str, run: Run, batch: list[torch.Tensor]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run.trainer.differentiate(*batch).item()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    print(f"{name}:")
    for event in filter(lambda event: event.device_time_total, events):
        print(f"{event.device_time_total:9.1f} us {event.count:3} x {event.key[:70]}")


def main() -> int:
    options = parse_options()
    os.environ["FUSEC_BINARIES"] = str(options.fusec.parent)
    logging.getLogger("fusec").addHandler(logging.StreamHandler(sys.stdout))
    logging.getLogger("fusec").setLevel(logging.INFO if options.verbose else logging.WARNING)
    torch.manual_seed(0)
    dtype = getattr(torch, options.dtype)
    with torch.device(options.device):
        block = Block(options.hidden)
        block.layer.to(dtype)
        shape = (options.batch, options.tokens, options.hidden)
        batch = [torch.randn(shape, dtype=dtype) for _ in range(2)]

    runs: dict[str, Run] = {}
    for name in ["eager", "fusec", *options.peers]:
        try:
            runs[name] = train(block, name, batch, options)
            print(f"{name:9} losses", *(f"{loss:.5f}" for loss in runs[name].losses), flush=True)
        except Exception:  # The others' results are still worth having.
            traceback.print_exc()
    exact = exact_gradients(block, batch)
    verdicts = {n: agrees(n, run, runs["eager"], exact) for n, run in runs.items() if n != "eager"}
    if batch[0].is_cuda:
        print_times(runs, batch)
        for name in verdicts if options.profile else []:
            print_profile(name, runs[name], batch)
    return int(not verdicts.get("fusec"))


if __name__ == "__main__":
    sys.exit(main())
