"""Results as a table."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .jobs import PEERS, Result, contender_name

# Below this floor, a time measures launch latency, not bandwidth.
LATENCY_MICROSECONDS = 2.0
RECORDED = "recorded best"


def recorded_best(name: str) -> float | None:
    """The best peer's time for a sample at its hints, on an H100."""
    recorded = json.loads(Path(__file__).with_name("recorded_peers.json").read_text())
    return min(recorded["microseconds"].get(name, {}).values(), default=None)


@dataclass(frozen=True)
class Row:
    """A case in which some contender was timed."""

    title: str
    floor: float
    results: dict[str, Result]
    times: dict[str, float]

    def over_floor(self, contender: str) -> float | None:
        is_meaningful = contender in self.times and self.floor >= LATENCY_MICROSECONDS
        return self.times[contender] / self.floor if is_meaningful else None

    def over_best_peer(self, contender: str) -> float | None:
        """The recorded time stands in only if no peer was measured."""
        measured = (self.times[peer] for peer in PEERS if peer in self.times)
        best = min(measured, default=self.times.get(RECORDED))
        return self.times[contender] / best if best and contender in self.times else None


def timed_rows(results: Iterable[Result]) -> list[Row]:
    cases: dict[tuple[str, str], dict[str, Result]] = {}
    for result in results:
        cases.setdefault((result.name, result.case), {})[result.contender] = result
    rows = []
    for (name, case), own in cases.items():
        if times := {c: result.microseconds for c, result in own.items() if result.microseconds}:
            first = own[next(iter(times))]
            if first.at_hints and (recorded := recorded_best(name)):
                times[RECORDED] = recorded
            title = name if first.at_hints else f"{name} {case}"
            rows.append(Row(title, first.floor_microseconds or 0.0, own, times))
    return rows


def align(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def column_labels(flag_sets: Sequence[str]) -> dict[str, str]:
    """By contender. Several sets of flags get numbers, which keep the columns narrow."""
    names = [contender_name(flags) for flags in flag_sets]
    return {name: f"#{i}" if len(names) > 1 else "fusec" for i, name in enumerate(names, 1)}


def legend(labels: Mapping[str, str]) -> list[str]:
    return [f"{label}: {name}" for name, label in labels.items() if label != name]


def time_cell(result: Result | None) -> str:
    if result is None or not result.microseconds:
        return "FAILED" if result and result.faults else "-"
    return f"{'WRONG ' if result.faults else ''}{result.microseconds:.1f}"


def ratio_cells(ratios: Sequence[float | None]) -> list[str]:
    """Ends with the geometric mean."""
    known = [ratio for ratio in ratios if ratio]
    mean = f"{statistics.geometric_mean(known):.2f}" if known else ""
    count = f"of {len(known)} " if 0 < len(known) < len(ratios) else ""
    return [*(f"{ratio:.2f}" if ratio else "" for ratio in ratios), count + mean]


def time_column(rows: Sequence[Row], contender: str, label: str) -> list[str]:
    *ratios, mean = ratio_cells([row.over_floor(contender) for row in rows])
    cells = []
    for row, ratio in zip(rows, ratios, strict=True):
        result = row.results.get(contender)
        if contender not in row.times:
            cell = time_cell(result)
        elif result:
            cell = f"{time_cell(result)} ({result.kernel_count})"
        else:
            cell = f"{row.times[contender]:.1f}"
        cells.append(f"{cell} {ratio:>{max(map(len, ratios))}}")
    return [label, *cells, mean]


def fastest_column(rows: Sequence[Row], labels: Mapping[str, str]) -> list[str]:
    cells = []
    for row in rows:
        right = [c for c in labels if c in row.times and not row.results[c].faults]
        cells.append(labels[min(right, key=row.times.__getitem__)] if right else "")
    return ["fastest", *cells, ""]


def side_by_side(corner: str, rows: Sequence[Row], columns: Sequence[list[str]]) -> list[str]:
    titles = [corner, *(row.title for row in rows), "geometric mean"]
    return align([list(cells) for cells in zip(titles, *columns, strict=True)])


def timing_table(results: Sequence[Result], flag_sets: Sequence[str]) -> list[str]:
    """Each contender's microseconds, kernels and time over the floor, and fusec over its peers."""
    if not (rows := timed_rows(results)):
        return []
    corner, labels = "us (kernels) /floor", column_labels(flag_sets)
    peers = {peer: peer for peer in (*PEERS, RECORDED) if any(peer in row.times for row in rows)}
    columns = [["floor", *(f"{row.floor:.1f}" for row in rows), ""]]
    columns += [time_column(rows, *named) for named in (labels | peers).items()]
    over_peers = [
        [f"{label}/peer", *ratio_cells([row.over_best_peer(contender) for row in rows])]
        for contender, label in labels.items()
        if peers
    ]
    if len(labels) == 1:
        return [*legend(labels), *side_by_side(corner, rows, columns + over_peers)]
    lines = [*legend(labels), *side_by_side(corner, rows, [*columns, fastest_column(rows, labels)])]
    return [*lines, "", *side_by_side("over the best peer", rows, over_peers)] if peers else lines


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
