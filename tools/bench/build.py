"""Compiles a graph with fusec, and its stub into a shared library."""

import json
import os
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .manifest import Json


class BuildError(Exception):
    """A compiler failed; the message is what it printed."""


@dataclass(frozen=True)
class Build:
    source: Path
    flags: str
    graph: Json
    manifest: Json
    library: Path
    compile_seconds: float


def find_cuda_include() -> Path:
    """The folder of cuda.h: in CUDA_HOME, beside nvcc or ptxas, or in the usual place."""
    roots = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    roots += [Path(p).resolve().parents[1] for p in map(shutil.which, ("nvcc", "ptxas")) if p]
    for root in [*roots, Path("/usr/local/cuda")]:
        if (root / "include/cuda.h").is_file():
            return root / "include"
    raise BuildError("found no cuda.h; set CUDA_HOME")


def run_tool(*command: str | Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(str(error)) from None
    if done.returncode != 0:
        raise BuildError(done.stderr.strip() or f"{command[0]} ended with {done.returncode}")


def read_graph(fusec: Path, source: Path, folder: Path) -> Json:
    """The graph as JSON, whichever form its file has."""
    folder.mkdir(parents=True, exist_ok=True)
    run_tool(fusec, source, "--emit", "json", "-o", folder / "graph.json")
    graph: Json = json.loads((folder / "graph.json").read_text())
    return graph


def build(fusec: Path, source: Path, flags: str, folder: Path, *, link: bool) -> Build:
    """Without `link` it makes no device code, which is enough for fusec-run's devices."""
    graph = read_graph(fusec, source, folder)
    start = time.perf_counter()
    kinds = "c,manifest" if link else "manifest"
    run_tool(fusec, source, "--emit", kinds, "-o", folder / "stub.c", *shlex.split(flags))
    seconds = time.perf_counter() - start
    library = folder / "stub.so"
    if link:
        # The driver's symbols stay undefined until the library is loaded after libcuda.
        options = ["-shared", "-fPIC", "-O1", "-Wl,--wrap=cuLaunchKernelEx"]
        sources = [folder / "stub.c", Path(__file__).with_name("trace.c")]
        run_tool("cc", *options, "-I", find_cuda_include(), *sources, "-o", library)
    manifest = json.loads((folder / "stub.manifest.json").read_text())
    return Build(source, flags, graph, manifest, library.resolve(), seconds)
