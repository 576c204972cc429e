"""Checks bf16 products of random shapes, and times them beside cuBLAS: see docs/benchmark.md."""

import json
import math
import random
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import report
from .jobs import Result
from .options import common_parser, parse_options, seed_range
from .runner import Runner
from .subjects import Coverage, write_subjects

LARGEST_SIZE = 16384
SMALLEST_N_OR_K = 64
MULTIPLE_SHARES = {64: 0.7, 8: 0.2, 1: 0.1}  # Of N and K.
LAYOUTS = ("NN", "NT", "TN", "TT")
WORST_COUNT = 5


@dataclass(frozen=True)
class Shape:
    """An [M, K] matrix times a [K, N] one. A T in `layout` is an operand stored transposed."""

    m: int
    n: int
    k: int
    layout: str

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.layout}"

    def graph_text(self) -> str:
        x_is_transposed, w_is_transposed = (letter == "T" for letter in self.layout)
        x_shape = f"{self.k}, M" if x_is_transposed else f"M, {self.k}"
        w_shape = f"{self.n}, {self.k}" if w_is_transposed else f"{self.k}, {self.n}"
        x = "transpose(x, 0, 1)" if x_is_transposed else "x"
        w = "transpose(w, 0, 1)" if w_is_transposed else "w"
        bound = round(math.sqrt(3 / self.k), 4)  # Gives the results a variance of 1.
        lines = [
            f"graph product with meta={json.dumps({'flops': 2 * self.m * self.n * self.k})}",
            f"symbol M with hint={self.m}",
            f"input x: bf16[{x_shape}]",
            f"input w: bf16[{w_shape}] with meta={json.dumps({'range': [-bound, bound]})}",
            f"y = {x} @ {w}",
            "output y",
        ]
        return "\n".join(lines) + "\n"


def draw_shape(seed: int) -> Shape:
    generator = random.Random(seed)

    def log_uniform(smallest: int, multiple: int) -> int:
        size = smallest * (LARGEST_SIZE / smallest) ** generator.random()
        return round(size / multiple) * multiple

    multiples = generator.choices(list(MULTIPLE_SHARES), list(MULTIPLE_SHARES.values()), k=2)
    n, k = (log_uniform(SMALLEST_N_OR_K, multiple) for multiple in multiples)
    return Shape(log_uniform(1, 1), n, k, generator.choice(LAYOUTS))


def grids(result: Result) -> str:
    """Each generated kernel's grid, and `lib` for each other launch, such as cuBLASLt's."""
    own = re.findall(r"<<<(\w+),", "\n".join(result.kernels))
    return "+".join(own + ["lib"] * ((result.kernel_count or 0) - len(own)))


def summary(label: str, ratios: Mapping[str, float], shapes: Mapping[str, Shape]) -> list[str]:
    mean = statistics.geometric_mean(ratios.values())
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:WORST_COUNT]
    return [
        f"{label} over cuBLAS: geometric mean {mean:.3f} of {len(ratios)}; the worst:",
        *(f"  {ratios[name]:.2f}  {name}  {shapes[name]}" for name in worst),
    ]


def shape_table(
    results: Sequence[Result], shapes: Mapping[str, Shape], flag_sets: Sequence[str]
) -> list[str]:
    labels = report.column_labels(flag_sets)
    found = {(result.name, result.contender): result for result in results}
    ratios: dict[str, dict[str, float]] = {label: {} for label in labels.values()}
    rows = [["us", "MxNxK", "cuBLAS"]]
    for label in labels.values():
        rows[0] += [label, "ratio", "grids"]
    for name, shape in shapes.items():
        eager = found.get((name, "eager"))
        row = [name, str(shape), report.time_cell(eager)]
        for contender, label in labels.items():
            ours = found.get((name, contender))
            row.append(report.time_cell(ours))
            if ours and ours.microseconds and eager and eager.microseconds:
                ratios[label][name] = ours.microseconds / eager.microseconds
                row += [f"{ratios[label][name]:.2f}", grids(ours)]
            else:
                row += ["", ""]
        rows.append(row)
    summaries = [line for label, r in ratios.items() if r for line in summary(label, r, shapes)]
    return [*report.align(rows), *report.legend(labels), *summaries] if summaries else []


def main() -> int:
    parser = common_parser("tools.bench.shapes", __doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(100), metavar="FIRST[:END]")
    options = parse_options(parser)
    shapes = {f"seed{seed}": draw_shape(seed) for seed in options.seeds}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        runner = Runner(options, Coverage(options.is_timing, options.max_bytes, ("eager",)), folder)
        runner.run(write_subjects({n: shape.graph_text() for n, shape in shapes.items()}, folder))
    return runner.finish(shape_table(runner.results, shapes, options.flags))


if __name__ == "__main__":
    sys.exit(main())
