"""Compiles graphs, checks them against PyTorch and times them: see docs/benchmark.md."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import report
from .jobs import PEERS
from .options import ROOT, common_parser, parse_options
from .runner import Runner
from .subjects import Coverage, Subject, assignment, find_graph, sweep_subjects

SAMPLES = ROOT / "samples"


def lengths(text: str) -> list[int]:
    return [int(item) for item in text.split(",")]


def read_options() -> argparse.Namespace:
    parser = common_parser("tools.bench", __doc__)
    add = parser.add_argument
    add("graphs", nargs="*", help="files, or names of samples (default: samples/*.json)")
    add("--size", type=assignment, action="append", default=[], metavar="NAME=N")
    add("--awkward", action="store_true", help="also check sizes 0, 1, 3, 1023, and misaligned")
    add("--sweep", type=lengths, metavar="N,N", help="time these row lengths, at about 256 MB")
    add("--symbolic", action="store_true", help="sweep one build whose row length is a symbol")
    add("--peers", action="store_true", help="time eager PyTorch, Inductor and tuned Inductor")
    add("--skip-peer", choices=PEERS, action="append", default=[], help="leave this one out")
    options = parse_options(parser)
    try:
        paths = [find_graph(name, SAMPLES) for name in options.graphs]
    except ValueError as error:
        parser.error(str(error))
    options.graphs = paths or sorted(SAMPLES.glob("*.json"))
    return options


def subjects_of(options: argparse.Namespace, folder: Path) -> Iterator[Subject]:
    for index, source in enumerate(options.graphs):
        if options.sweep:
            place = folder / f"sweep{index}"
            yield from sweep_subjects(
                options.fusec, source, options.sweep, place, symbolic=options.symbolic
            )
        else:
            yield Subject(source.stem, source)


def main() -> int:
    options = read_options()
    peers = tuple(peer for peer in PEERS if options.peers and peer not in options.skip_peer)
    sizes = dict(options.size)
    coverage = Coverage(options.is_timing, options.max_bytes, peers, sizes, options.awkward)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        runner = Runner(options, coverage, folder)
        runner.run(subjects_of(options, folder))
    return runner.finish(report.timing_table(runner.results, options.flags))


if __name__ == "__main__":
    sys.exit(main())
