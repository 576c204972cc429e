"""Shows how the launch plans and the PTX of two builds of fusec differ.

    python3 tools/compare_builds.py OLD/fusec NEW/fusec [GRAPH...] [--flags="--arch sm_80"]

Without graphs it takes every sample. The exit status is 1 if anything differs.
"""

import argparse
import difflib
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[1] / "samples"


def compile_graph(fusec: Path, graph: Path, flags: list[str]) -> dict[str, str]:
    """The plan and the PTX, or else the error."""
    with tempfile.TemporaryDirectory() as folder:
        dumps = ["--dump-dir", folder, "--print-after", "schedule"]
        command = [str(fusec), str(graph), "--emit", "ptx", *dumps, *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        plans = "".join(path.read_text() for path in sorted(Path(folder).iterdir()))
    return {"plan": plans, "PTX": result.stdout, "error": result.stderr}


def differences(old: dict[str, str], new: dict[str, str]) -> dict[str, list[str]]:
    return {
        kind: list(
            difflib.unified_diff(old[kind].splitlines(), new[kind].splitlines(), lineterm="")
        )[2:]
        for kind in old
        if old[kind] != new[kind]
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("graphs", type=Path, nargs="*")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for both compilers")
    parser.add_argument("--lines", type=int, default=20, help="of each difference to show")
    options = parser.parse_args()
    graphs = options.graphs or sorted([*SAMPLES.glob("*.json"), *SAMPLES.glob("*/*.fuse")])

    def compare(graph: Path) -> dict[str, list[str]]:
        old, new = (compile_graph(f, graph, options.flags) for f in (options.old, options.new))
        return differences(old, new)

    changed = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for graph, found in zip(graphs, pool.map(compare, graphs), strict=True):
            changed += bool(found)
            for kind, lines in found.items():
                added, removed = (sum(line[0] == sign for line in lines) for sign in "+-")
                print(f"{os.path.relpath(graph)}: {kind} +{added} -{removed}")
                print("".join(f"  {line}\n" for line in lines[: options.lines]), end="")
    print(f"{changed} of {len(graphs)} graphs differ")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
