"""Results as a table."""

import json
import statistics
from pathlib import Path

from .jobs import PEERS, Result

# Below this floor, a time tells of launch latency and not of bandwidth.
LATENCY_MICROSECONDS = 2.0


def recorded_best(name: str) -> float | None:
    """The best peer's time for a sample at its hints, on an H100."""
    recorded = json.loads(Path(__file__).with_name("recorded_peers.json").read_text())
    return min(recorded["microseconds"].get(name, {}).values(), default=None)


def align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def timing_table(results: list[Result], at_hints: set[tuple[str, str]]) -> list[str]:
    """Each contender has its microseconds, kernels, and time over the floor."""
    timed = [result for result in results if result.microseconds]
    contenders = list(dict.fromkeys(result.contender for result in timed))
    cases: dict[tuple[str, str], dict[str, Result]] = {}
    for result in timed:
        cases.setdefault((result.name, result.case), {})[result.contender] = result
    ratios: dict[str, list[float]] = {column: [] for column in [*contenders, "recorded best"]}

    rows = [["us (kernels) time/floor", "floor", *ratios]]
    for (name, case), measured in cases.items():
        floor = next(iter(measured.values())).floor_microseconds or 0.0
        is_usual = (name, case) in at_hints
        row = [name if is_usual else f"{name} {case}", f"{floor:.1f}"]
        for column, column_ratios in ratios.items():
            if found := measured.get(column):
                time = found.microseconds
                cell = f"{'WRONG ' if found.faults else ''}{time:.1f} ({found.kernel_count})"
            else:
                time = recorded_best(name) if is_usual and column not in contenders else None
                cell = f"{time:.1f}" if time else "-"
            if time and floor >= LATENCY_MICROSECONDS:
                column_ratios.append(time / floor)
                row.append(f"{cell} {time / floor:5.2f}")
            else:
                row.append(cell + " " * 6)
        rows.append(row)
    means = [
        f"of {len(r)} {statistics.geometric_mean(r):5.2f}" if r else "" for r in ratios.values()
    ]
    return align([*rows, ["geometric mean", "", *means]]) if timed else []


def kernel_lines(results: list[Result]) -> list[str]:
    return [
        f"{result.name} {result.case} [{result.contender}] {kernel}"
        for result in results
        if result.microseconds
        for kernel in result.kernels
    ]


def fault_line(result: Result) -> str:
    faults = " | ".join(" ".join(fault.split())[:240] for fault in result.faults[:3])
    return f"FAILED {result.name} {result.case} [{result.contender}] {faults}"


def tally(results: list[Result]) -> str:
    ours = [result for result in results if result.contender not in PEERS]
    failed = sum(bool(result.faults) for result in ours)
    refused = sum(result.refusal is not None for result in ours)
    right = sum(result.error_share is not None and not result.faults for result in ours)
    device = next((result.device for result in results if result.device), "no device")
    return (
        f"{device}: {right} right, {failed} failed, {refused} refused as by PyTorch, "
        f"{len(ours) - right - failed - refused} not checked"
    )
