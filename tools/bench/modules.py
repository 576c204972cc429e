"""Checks random modules, and times them beside eager and Inductor: see docs/benchmark.md."""

import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import report
from .jobs import Result
from .module_graphs import draw_module
from .options import common_parser, parse_options, seed_range
from .runner import Runner
from .subjects import Coverage, write_subjects

PEERS = ("eager", "inductor")
WORST_COUNT = 10


def summary(results: Sequence[Result], graphs: Mapping[str, str], contender: str) -> list[str]:
    times = {(result.name, result.contender): result.microseconds for result in results}
    speedups = {}
    for name in graphs:
        peers = [time for peer in PEERS if (time := times.get((name, peer)))]
        if peers and (own := times.get((name, contender))):
            speedups[name] = min(peers) / own
    if not speedups:
        return []
    mean = statistics.geometric_mean(speedups.values())
    worst = sorted(speedups, key=speedups.__getitem__)[:WORST_COUNT]
    return [
        f"{contender}: {mean:.3f} times the better peer's speed, over {len(speedups)}; the worst:",
        *(f"  {speedups[name]:.2f}  {name}  {graphs[name].splitlines()[0]}" for name in worst),
    ]


def main() -> int:
    parser = common_parser("tools.bench.modules", __doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(150), metavar="FIRST[:END]")
    parser.add_argument("--skip-peer", choices=PEERS, action="append", default=[])
    options = parse_options(parser)
    graphs = {f"seed{seed}": draw_module(seed) for seed in options.seeds}
    peers = tuple(peer for peer in PEERS if peer not in options.skip_peer)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        runner = Runner(options, Coverage(options.is_timing, options.max_bytes, peers), folder)
        runner.run(write_subjects(graphs, folder))
    lines = report.timing_table(runner.results, options.flags)
    for contender in report.column_labels(options.flags):
        lines += summary(runner.results, graphs, contender)
    return runner.finish(lines)


if __name__ == "__main__":
    sys.exit(main())
