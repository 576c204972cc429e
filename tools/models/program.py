"""Takes a model to a C program, and runs that."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from tools.python.fusec.aten import TORCH_DTYPES
from tools.python.fusec.exporter import export
from tools.python.fusec.manifest import Json
from tools.python.fusec.toolchain import cublaslt_options, find_cuda, find_program, run_tool

from .cases import Case
from .timing import Times


@dataclass(frozen=True)
class Program:
    folder: Path
    manifest: Json
    compile_seconds: float
    """The CPU time of fusec and of the tools that it runs."""

    @property
    def library(self) -> Path:
        return self.folder / "model.so"

    @property
    def workspace_bytes(self) -> int | str:
        return self.manifest["targets"][0]["workspace_bytes"]

    def run(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Times]:
        """Gives the outputs and the updated inputs, after one launch."""
        entries = self.manifest["inputs"] + self.manifest["outputs"]
        with TemporaryDirectory(dir=self.folder) as folder, ThreadPoolExecutor() as pool:
            paths = [
                Path(folder, e["field"] + (".written" if is_written(e, inputs) else ".read"))
                for e in entries
            ]
            list(pool.map(write_tensor, paths, entries, [inputs.get(e["name"]) for e in entries]))
            times = Times(*map(float, run_tool(self.folder / "model", *paths).split()))
            results = {
                entry["name"]: map_tensor(path, entry).cuda()
                for path, entry in zip(paths, entries, strict=True)
                if is_written(entry, inputs)
            }
        return results, times


def is_written(entry: Json, inputs: dict[str, Tensor]) -> bool:
    return entry["name"] not in inputs or entry.get("updated", False)


def map_tensor(path: Path, entry: Json) -> Tensor:
    """A contiguous tensor that lives in the file, which is made if need be."""
    dtype, count = TORCH_DTYPES[entry["dtype"]], torch.Size(entry["shape"]).numel()
    return torch.from_file(str(path), True, count, dtype=dtype).view(entry["shape"])


def write_tensor(path: Path, entry: Json, contents: Tensor | None) -> None:
    tensor = map_tensor(path, entry)
    if contents is not None:
        tensor.copy_(contents)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(case: Case, flags: list[str], folder: Path) -> Program:
    """Needs no GPU and no weights."""
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = case.make("meta")
    graph = export(model, tuple(inputs.values()), name="model").graph
    (folder / "model.json").write_text(json.dumps(graph))

    flags = [*flags, "--autocast=bf16"] if case.autocasts else flags
    outputs: list[str | Path] = ["--emit=c,h,manifest", "-o", folder / "model.c"]
    start = children_seconds()
    run_tool(find_program("fusec"), folder / "model.json", *outputs, *flags)
    seconds = children_seconds() - start
    manifest = json.loads((folder / "model.manifest.json").read_text())

    cuda, stub = find_cuda(), folder / "model.o"
    cc: list[str | Path] = ["cc", "-fPIC", "-I", folder, "-I", cuda / "include"]
    libraries = cublaslt_options(cuda) if manifest["uses_cublaslt"] else []
    run_tool(*cc, "-O1", "-c", folder / "model.c", "-o", stub)
    run_tool(*cc, "-shared", stub, *libraries, "-o", folder / "model.so")
    main, driver = Path(__file__).with_name("main.c"), ["-L", cuda / "lib64/stubs", "-lcuda"]
    run_tool(*cc, main, stub, *map(str, driver), *libraries, "-o", folder / "model")
    return Program(folder, manifest, seconds)
