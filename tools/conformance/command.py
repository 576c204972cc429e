"""The command line: picks suites, spreads them over processes and prints the counts."""

import argparse
import functools
import math
import multiprocessing
import os
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import catalog
from .cache import Cache
from .cases import FORMS, Suite, with_bare_names, with_symbolic_sizes
from .runner import Outcome, Runner, Verdict
from .tensors import FORMATS

ROOT = Path(__file__).parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.conformance")
    add = parser.add_argument
    add("names", nargs="*", help="ops, families, tiers or OpInfos (default: the tier `core`)")
    add("--bin", type=Path, default=ROOT / "build/bin", help="where fusec and fusec-run are")
    add("--device", choices=["reference", "emulator", "gpu"], default="emulator")
    add("--oracle", choices=["cpu", "cuda"], help="where eager runs (default: cuda for the gpu)")
    add("--dtypes", nargs="+", choices=FORMATS, default=["f32", "bf16", "i64", "bool", "c64"])
    add(
        "--forms",
        nargs="+",
        choices=FORMS,
        default=["plain", "inplace", "backward"],
        help="; ".join(f"{form}: {meaning}" for form, meaning in FORMS.items()),
    )
    add("--symbolic", action="store_true", help="make the inputs' sizes symbols")
    add("--bare-names", action="store_true", help="let the arguments choose each overload")
    add("--flag", action="append", default=[], help="pass to fusec-run, as in --flag=--fast-math")
    add("--slice", type=float, default=1, metavar="SHARE", help="run this share of the samples")
    add("--seed", type=int, default=0, help="picks the slice")
    add("--jobs", "-j", type=int, default=1)
    add("--cache", type=Path, default=ROOT / "build/conformance", help="where recordings are kept")
    add("--keep", type=Path, metavar="DIR", help="save each sample that does not pass")
    add("--show", type=int, default=3, metavar="N", help="explain N samples per op and verdict")
    add("--quiet", "-q", action="store_true", help="list only the ops with a sample that fails")
    arguments = parser.parse_args()
    arguments.oracle = arguments.oracle or ("cuda" if arguments.device == "gpu" else "cpu")
    return arguments


def select_opinfos(names: list[str], ops: dict[str, catalog.Op], cache: Cache) -> dict[str, str]:
    """The chosen OpInfos, each with the op that it tests."""
    tiers = {op.tier for op in ops.values()}.intersection(names)
    subjects = set(names) - tiers
    chosen, used = {}, set()
    for opinfo, aten_names in cache.names_by_opinfo().items():
        op = catalog.owner(opinfo, aten_names, ops)
        if op is None or (tiers and op.tier not in tiers):
            continue
        matches = subjects.intersection({opinfo, op.name, op.family, "everything"})
        used |= matches
        if matches or not subjects:
            chosen[opinfo] = op.name
    if unused := subjects - used:
        sys.exit(f"error: no OpInfo belongs to {', '.join(sorted(unused))}")
    return chosen


def is_in_slice(arguments: argparse.Namespace, name: str) -> bool:
    """Draws once for a suite and once for each sample, so a small slice records few suites."""
    return random.Random(f"{arguments.seed} {name}").random() < math.sqrt(arguments.slice)


def run_opinfo(
    arguments: argparse.Namespace, known: frozenset[str], opinfo: str
) -> tuple[list[Outcome], list[str]]:
    """The outcomes, and the samples that gave no case."""
    cache = Cache(arguments.cache, arguments.oracle)
    differences = [
        difference
        for difference in catalog.load_differences()
        if arguments.oracle == "cpu" or difference.rule == "inexact"
    ]
    program = arguments.bin / "fusec-run"
    runner = Runner(program, arguments.device, arguments.flag, differences, arguments.keep)
    outcomes, left_out = [], []
    for suite in (Suite(opinfo, d, f) for d in arguments.dtypes for f in arguments.forms):
        if not is_in_slice(arguments, str(suite)):
            continue
        try:
            recording = cache.recording(suite, known)
        except Exception as error:  # One broken generator of samples must not end a long run.
            outcomes.append(Outcome(str(suite), Verdict.WRONG, f"not recorded: {error!r:.200}"))
            continue
        left_out += recording.left_out
        for case in recording.cases:
            if is_in_slice(arguments, case.name):
                graph = with_symbolic_sizes(case.graph) if arguments.symbolic else case.graph
                graph = with_bare_names(graph) if arguments.bare_names else graph
                outcomes.append(runner.run(case, graph))
    runner.close()
    return outcomes, left_out


def run_all(
    arguments: argparse.Namespace, known: frozenset[str], opinfos: Iterable[str]
) -> Iterator[tuple[list[Outcome], list[str]]]:
    # CUDA does not survive a fork.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(functools.partial(run_opinfo, arguments, known), opinfos)


def print_counts(name: str, outcomes: list[Outcome]) -> None:
    counts = Counter(outcome.verdict for outcome in outcomes)
    close = sum(outcome.is_close for outcome in outcomes)
    remark = f"  ({close} of them close)" if close else ""
    print(f"{name:40}", " ".join(f"{counts[v]:8}" for v in Verdict) + remark, flush=True)


def print_op(name: str, outcomes: list[Outcome], arguments: argparse.Namespace) -> None:
    failures = [outcome for outcome in outcomes if outcome.verdict != Verdict.PASSED]
    if failures or not arguments.quiet:
        print_counts(name, outcomes)
    for verdict in (Verdict.WRONG, Verdict.REFUSED):
        worst_first = sorted(failures, key=lambda outcome: outcome.is_close)
        for outcome in [x for x in worst_first if x.verdict == verdict][: arguments.show]:
            print(f"    {verdict.value} {outcome.case}: {outcome.detail}")


def main() -> int:
    arguments = parse_arguments()
    os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    ops = catalog.load_ops(arguments.bin / "fusec")
    cache = Cache(arguments.cache, arguments.oracle)
    owners = select_opinfos(arguments.names or ["core"], ops, cache)
    opinfos = sorted(owners, key=lambda opinfo: owners[opinfo])
    last_opinfo = {owners[opinfo]: opinfo for opinfo in opinfos}

    print(f"{'op':40}", *(f"{verdict.value:>8}" for verdict in Verdict))
    by_op: dict[str, list[Outcome]] = defaultdict(list)
    left_out = []
    results = run_all(arguments, frozenset(ops), opinfos)
    for opinfo, (outcomes, omissions) in zip(opinfos, results, strict=True):
        op = owners[opinfo]
        by_op[op] += outcomes
        left_out += omissions
        if last_opinfo[op] == opinfo:
            print_op(op, by_op[op], arguments)
    outcomes = [outcome for outcomes in by_op.values() for outcome in outcomes]
    print_counts("total", outcomes)
    print(f"{len(left_out)} samples gave no graph", *left_out[: arguments.show], sep="\n    ")
    return int(any(outcome.fails_run for outcome in outcomes))
