"""Finds and runs fusec, the CUDA toolkit and the C compiler."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import CompileError, Error

TOOL_SECONDS = 600


def find_program(name: str) -> Path:
    """`fusec` or `fusec-run`: in the folder that FUSEC_BINARIES names, or else in the package."""
    path = Path(os.environ.get("FUSEC_BINARIES") or Path(__file__).with_name("bin"), name)
    if not path.is_file():
        raise Error(f"there is no {path}; set FUSEC_BINARIES to the folder that holds {name}")
    return path.resolve()


def find_cuda_wheels() -> list[Path]:
    """The toolkits that NVIDIA's wheels have put on Python's path."""
    roots = (Path(entry, "nvidia/cu13") for entry in sys.path)
    return [root for root in roots if (root / "bin/ptxas").is_file()]


def find_cuda() -> Path:
    """The toolkit with cuda.h: in CUDA_HOME, beside nvcc or ptxas, or in a usual place."""
    roots = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    roots += [Path(p).resolve().parents[1] for p in map(shutil.which, ("nvcc", "ptxas")) if p]
    for root in [*roots, Path("/usr/local/cuda"), *find_cuda_wheels()]:
        if (root / "include/cuda.h").is_file():
            return root
    raise CompileError("found no cuda.h; set CUDA_HOME, or install fusec with its extra [cuda]")


def tool_environment() -> dict[str, str]:
    """Tells fusec of a toolkit from wheels, which it could not find by itself."""
    wheels = find_cuda_wheels()
    with contextlib.suppress(CompileError):
        if wheels and (root := find_cuda()) in wheels:
            return os.environ | {"CUDA_HOME": str(root)}
    return dict(os.environ)


def run_tool(*command: str | Path, stdin: str = "") -> str:
    """Gives its standard output."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            env=tool_environment(),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
            timeout=TOOL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(str(error)) from None
    if done.returncode != 0:
        raise CompileError(done.stderr.strip() or f"{command[0]} ended with {done.returncode}")
    return done.stdout


def cublaslt_options(cuda: Path) -> list[str | Path]:
    for library in sorted(cuda.glob("lib*/**/libcublasLt.so*")):
        if library.parent.name != "stubs":
            return [library, "-Xlinker", "-rpath", "-Xlinker", library.parent]
    raise CompileError(f"found no cuBLASLt in {cuda}; install it, or compile with --no-libraries")


def link_stub(source: Path, library: Path, extra: Sequence[str | Path] = ()) -> None:
    """The driver's symbols stay undefined until the library is loaded after libcuda."""
    include = find_cuda() / "include"
    if b"\n#include <cublasLt.h>\n" in source.read_bytes():
        extra = [*extra, *cublaslt_options(include.parent)]
    run_tool("cc", "-shared", "-fPIC", "-O1", "-I", include, source, *extra, "-o", library)


@functools.cache
def list_overloads(fusec: Path) -> frozenset[str]:
    """Such as `add.Tensor`, `relu` and `prims.div`."""
    overloads: set[str] = set()
    for line in run_tool(fusec, "--list-ops").splitlines():
        name, _, signatures = line.partition(" ")
        overloads.update(name + suffix for suffix in re.findall(r"(?:^|\| )([.\w]*)\(", signatures))
    return frozenset(overloads)
