"""The graphs of a run, and the jobs that their builds become."""

import argparse
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import cases
from .build import Build, read_graph
from .cases import Case
from .jobs import Job
from .manifest import Json, bytes_moved


@dataclass(frozen=True)
class Subject:
    """A graph to compile. In a sweep, its row length is `row_symbol` or else the one length."""

    name: str
    source: Path
    lengths: list[int] | None = None
    row_symbol: str | None = None


@dataclass(frozen=True)
class Coverage:
    """Which cases and peers each subject gets."""

    is_timing: bool
    max_bytes: int  # Of the cases that are not timed.
    peers: tuple[str, ...] = ()
    sizes: dict[str, int] = field(default_factory=dict)  # In the place of hints.
    awkward: bool = False


def find_graph(name: str, samples: Path) -> Path:
    """A file, or a sample in any folder. One that lies directly in `samples` comes first."""
    if Path(name).is_file():
        return Path(name)
    for folders in ([samples], sorted(path for path in samples.rglob("*") if path.is_dir())):
        paths = (folder / f"{name}{suffix}" for folder in folders for suffix in (".json", ".fuse"))
        found = [path for path in paths if path.is_file()]
        if len(found) > 1:
            choices = (str(path.relative_to(samples).with_suffix("")) for path in found)
            raise ValueError(f"{name} could be {' or '.join(choices)}")
        if found:
            return found[0]
    raise ValueError(f"there is no file or sample {name}")


def write_subjects(graphs: Mapping[str, str], folder: Path) -> Iterator[Subject]:
    """From the text of each named graph."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in graphs.items():
        path = folder / f"{name}.fuse"
        path.write_text(text)
        yield Subject(name, path)


def sweep_subjects(
    fusec: Path, source: Path, lengths: list[int], folder: Path, *, symbolic: bool
) -> Iterator[Subject]:
    graph = read_graph(fusec, source, folder)

    def rewrite(length: int | str) -> Path:
        path = folder / f"{source.stem}_{length}.json"
        path.write_text(json.dumps(cases.with_row_length(graph, length)))
        return path

    if isinstance(symbol := cases.row_length(graph), str):
        yield Subject(source.stem, source, lengths, symbol)
    elif symbolic:
        yield Subject(source.stem, rewrite(cases.ROW_SYMBOL), lengths, cases.ROW_SYMBOL)
    else:
        yield from (Subject(f"{source.stem}/{n}", rewrite(n), [n]) for n in lengths)


def assignment(text: str) -> tuple[str, int]:
    name, value = text.split("=")
    return name, int(value)


def fixed_sizes(flags: str) -> dict[str, int]:
    """The symbols that `-D` removes from the manifest, but that PyTorch still needs."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-D", type=assignment, action="append", default=[])
    return dict(parser.parse_known_args(shlex.split(flags))[0].D)


def cases_of(subject: Subject, manifest: Json, coverage: Coverage) -> list[Case]:
    if subject.lengths is None:
        sizes = cases.hints(manifest)
        names = {*sizes, *(entry["name"] for entry in manifest["inputs"])}
        chosen = [Case(sizes | {k: n for k, n in coverage.sizes.items() if k in names}, timed=True)]
    else:
        chosen = [cases.sweep_case(manifest, n, subject.row_symbol) for n in subject.lengths]
    if not coverage.is_timing:
        chosen = [Case(cases.shrink(manifest, c.sizes, coverage.max_bytes)) for c in chosen]
    if coverage.awkward:
        seen = set(map(str, chosen))
        awkward = cases.awkward_cases(manifest, coverage.max_bytes)
        chosen += [case for case in awkward if str(case) not in seen]
    return chosen


def job_of(subject: Subject, case: Case, builds: Sequence[Build], coverage: Coverage) -> Job:
    graph = builds[0].graph
    hints = {name: symbol.get("hint") for name, symbol in graph.get("symbols", {}).items()}
    at_hints = subject.lengths is None and case.sizes == hints
    meta = graph.get("meta", {}) if at_hints else {}  # Its counts hold only for the hints.
    moved = meta.get("bytes", bytes_moved(builds[0].manifest, case.sizes))
    peers = coverage.peers if case.timed else ()
    return Job(subject.name, case, tuple(builds), moved, meta.get("flops", 0), at_hints, peers)


def jobs_of(subject: Subject, builds: Sequence[Build], coverage: Coverage) -> list[Job]:
    """Builds that run at the same sizes share a job."""
    distinct: list[Case] = []
    sharers: list[list[Build]] = []
    for build in builds:
        for open_case in cases_of(subject, build.manifest, coverage):
            case = replace(open_case, sizes=open_case.sizes | fixed_sizes(build.flags))
            if case not in distinct:
                distinct.append(case)
                sharers.append([])
            sharers[distinct.index(case)].append(build)
    return [job_of(subject, *pair, coverage) for pair in zip(distinct, sharers, strict=True)]
