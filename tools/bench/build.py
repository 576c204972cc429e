"""Compiles a graph with fusec, and its stub into a shared library."""

import json
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from tools.python.fusec.errors import CompileError as BuildError
from tools.python.fusec.toolchain import link_stub, run_tool

from .manifest import Json

__all__ = ["Build", "BuildError", "build", "read_graph"]


@dataclass(frozen=True)
class Build:
    source: Path
    flags: str
    graph: Json
    manifest: Json
    library: Path
    compile_seconds: float


def read_graph(fusec: Path, source: Path, folder: Path) -> Json:
    """The graph as JSON, whichever form its file has."""
    folder.mkdir(parents=True, exist_ok=True)
    run_tool(fusec, source, "--emit", "json", "-o", folder / "graph.json")
    graph: Json = json.loads((folder / "graph.json").read_text())
    return graph


def build(fusec: Path, source: Path, flags: str, folder: Path, *, link: bool) -> Build:
    """Without `link` it makes no device code, which is enough for fusec-run's devices."""
    graph = read_graph(fusec, source, folder)
    if any("role" in entry for entry in graph["inputs"]):
        raise ValueError(f"{source} declares weights or state; the benchmark takes only inputs")
    start = time.perf_counter()
    kinds = "c,manifest" if link else "manifest"
    run_tool(fusec, source, "--emit", kinds, "-o", folder / "stub.c", *shlex.split(flags))
    seconds = time.perf_counter() - start
    library = folder / "stub.so"
    if link:
        tracer: list[str | Path] = [Path(__file__).with_name("trace.c"), "-Wl,--wrap=cuLaunchKernelEx"]
        link_stub(folder / "stub.c", library, tracer)
    manifest = json.loads((folder / "stub.manifest.json").read_text())
    return Build(source, flags, graph, manifest, library.resolve(), seconds)
