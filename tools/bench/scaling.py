"""Measures how the compiler's time and memory grow with a graph's nodes.

python3 -m tools.bench.scaling [--nodes 1000 10000] [--shapes chain fan] [-- FUSEC_FLAGS]
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

INPUTS = "input v0: f32[M, 1024]\ninput w: f32[1024]\n"
STEPS = ["add({}, w)", "relu({})", "mul({}, 0.5)", "tanh({})", "sub(w, {})"]


def chain(nodes: int) -> Iterator[str]:
    """Each node reads the one before."""
    for i in range(nodes):
        yield f"v{i + 1} = {STEPS[i % len(STEPS)].format(f'v{i}')}"
    yield f"output v{nodes}"


def fan(nodes: int) -> Iterator[str]:
    """Half the nodes read the input, and a tree sums them."""
    leaves = nodes // 2
    for i in range(leaves):
        yield f"v{leaves + i} = mul(v0, {i}.5)"
    for i in range(leaves - 1, 0, -1):
        yield f"v{i} = add(v{2 * i}, v{2 * i + 1})"
    yield "output v1"


def outputs(nodes: int) -> Iterator[str]:
    """Every node reads the input, and is an output."""
    for i in range(1, nodes + 1):
        yield f"v{i} = mul(v0, {i}.5)\noutput v{i}"


def ladder(nodes: int) -> Iterator[str]:
    """Diamonds in a row, so the paths through the graph double at each."""
    for i in range(nodes // 3):
        yield f"v{i + 1} = abs(v{i}) * (v{i} + w)"
    yield f"output v{nodes // 3}"


def layers(nodes: int) -> Iterator[str]:
    """A ladder whose diamonds reduce rows and columns in turn, so each needs its own kernel."""
    for i in range(nodes // 3):
        yield f"v{i + 1} = abs(v{i} - amax(v{i}, [{i % 2}], true))"
    yield f"output v{nodes // 3}"


SHAPES: dict[str, Callable[[int], Iterator[str]]] = {
    shape.__name__: shape for shape in (chain, fan, ladder, outputs, layers)
}


def measure(command: list[str | Path]) -> str:
    """Counts ptxas in the time, and gives the memory of the larger process."""
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    figures = f"{usage.ru_utime + usage.ru_stime:7.1f} s {usage.ru_maxrss // 1024:6} MiB"
    return figures + (f"  failed with {os.waitstatus_to_exitcode(status)}" if status else "")


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the CPU time and memory of compiling.")
    parser.add_argument("--fusec", type=Path, default="build/bin/fusec")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=list(SHAPES))
    parser.add_argument("flags", nargs="*", help="for fusec, after --")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        graph, cubin = Path(folder, "graph.fuse"), Path(folder, "kernel.cubin")
        for shape in arguments.shapes:
            for nodes in arguments.nodes:
                graph.write_text(INPUTS + "\n".join(SHAPES[shape](nodes)))
                figures = measure([arguments.fusec, graph, "-o", cubin, *arguments.flags])
                print(f"{shape:8}{nodes:7} nodes{figures}", flush=True)


if __name__ == "__main__":
    main()
