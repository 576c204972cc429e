"""Finds and runs fusec, the CUDA toolkit and the C compiler."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import CompileError, Error

TOOL_SECONDS = 600
OLDEST_CUDA = 12010  # 12.1, as cuda.h writes it.
SYSTEM_TOOLKITS = (Path("/usr/local/cuda"), Path("/opt/cuda"))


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


def has_headers(root: Path, header: str) -> bool:
    """Whether the toolkit has `header`, and is not known to be too old."""
    if not all((root / "include" / name).is_file() for name in ("cuda.h", header)):
        return False
    version = re.search(rb"#define CUDA_VERSION (\d+)", (root / "include/cuda.h").read_bytes())
    return version is None or int(version[1]) >= OLDEST_CUDA


def find_cuda(header: str = "cuda.h") -> Path:
    """The first toolkit that will do: in CUDA_HOME, beside nvcc or ptxas, or in a usual place."""
    roots = [Path(root) for root in map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")) if root]
    programs = (Path(folder, name) for name in ("nvcc", "ptxas") for folder in os.get_exec_path())
    roots += [program.resolve().parents[1] for program in programs if os.path.isfile(program)]
    for root in [*roots, *SYSTEM_TOOLKITS, *find_cuda_wheels()]:
        if has_headers(root, header):
            return root
    raise CompileError(
        f"found no {header} of CUDA 12.1 or later; "
        "set CUDA_HOME, or install fusec with its extra [cuda]"
    )


def tool_environment() -> dict[str, str]:
    """Tells fusec of toolkits from wheels, which it could not find by itself. They come last."""
    wheels = find_cuda_wheels()
    folders = [str(root / "bin") for root in [*SYSTEM_TOOLKITS, *wheels]] if wheels else []
    return os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), *folders])}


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
    """The symbols of the driver and NCCL stay undefined until the library is loaded after them."""
    calls_cublaslt = b"\n#include <cublasLt.h>\n" in source.read_bytes()
    include = find_cuda("cublasLt.h" if calls_cublaslt else "cuda.h") / "include"
    if calls_cublaslt:
        extra = [*extra, *cublaslt_options(include.parent)]
    for headers in filter(Path.is_dir, (Path(entry, "nvidia/nccl/include") for entry in sys.path)):
        extra = [*extra, "-I", headers]
    run_tool("cc", "-shared", "-fPIC", "-O1", "-I", include, source, *extra, "-o", library)


@functools.cache
def list_overloads(fusec: Path) -> frozenset[str]:
    """Such as `add.Tensor`, `relu` and `prims.div`."""
    overloads: set[str] = set()
    for line in run_tool(fusec, "--list-ops").splitlines():
        name, _, signatures = line.partition(" ")
        overloads.update(name + suffix for suffix in re.findall(r"(?:^|\| )([.\w]*)\(", signatures))
    return frozenset(overloads)
