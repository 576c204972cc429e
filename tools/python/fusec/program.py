"""A graph that fusec has accepted, and its builds in the cache."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import cache
from .constants import with_cached_constants
from .errors import CompileError
from .manifest import Json
from .toolchain import find_cuda, find_program, link_stub, run_tool

LISTS = ("inputs", "nodes", "outputs")
PARTS = ("subgraphs", "entries")


def to_text(graph: Json) -> str:
    """JSON with each input, node and output on a line of its own, those of its parts too."""

    def member(key: str, value: Any) -> str:
        if key in LISTS:
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n]"
        if key in PARTS and value:
            texts = [f"{json.dumps(name)}: {to_text(each).strip()}" for name, each in value.items()]
            return "{\n" + ",\n".join(texts) + "}"
        return json.dumps(value)

    last = ["subgraphs", *LISTS, "entries"]
    keys = [key for key in graph if key not in last] + [key for key in last if key in graph]
    return "{" + ",\n".join(f"{json.dumps(key)}: {member(key, graph[key])}" for key in keys) + "}\n"


def find_culprit(graph: Json, error: CompileError) -> tuple[Json, str] | None:
    """The input, node or output that fusec refused, and why."""
    if not (found := re.search(r"^<stdin>:(\d+):\d+: error: (.*)", str(error), re.MULTILINE)):
        return None
    line = to_text(graph).splitlines()[int(found[1]) - 1]
    return (json.loads(line.removesuffix(",")), found[2]) if line.startswith("  {") else None


def read_graph(path: Path) -> Json:
    """The graph as JSON, whichever form its file has."""
    graph: Json = json.loads(run_tool(find_program("fusec"), "--emit", "json", "--", path))
    return {"name": path.stem} | graph


class Program:
    def __init__(self, graph: Json, flags: Sequence[str] = (), folder: Path = Path()) -> None:
        """The graph's tensor files are relative to `folder`, and are read now."""
        self.fusec, self.flags = find_program("fusec"), list(flags)
        self.text = to_text(with_cached_constants(graph, folder))
        self.manifest: Json = json.loads(self.source.with_name("graph.manifest.json").read_bytes())

    @property
    def source(self) -> Path:
        """The graph's file in the cache."""
        return cache.fetch(self._sources(), self._describe) / "graph.json"

    def _sources(self) -> list[str]:
        return [cache.program_digest(self.fusec), self.text, *self.flags]

    def _compile(self, *flags: str | Path) -> None:
        run_tool(self.fusec, "-", *self.flags, *flags, stdin=self.text)

    def _describe(self, folder: Path) -> None:
        self._compile("--emit", "manifest", "-o", folder / "graph.manifest.json")
        (folder / "graph.json").write_text(self.text)

    def library(self, arch: str) -> Path:
        """The stub as a shared library: for `arch`, unless the flags name architectures."""
        flags = [] if any(flag.startswith("--arch") for flag in self.flags) else ["--arch", arch]

        def build(folder: Path) -> None:
            self._compile("--emit", "c,manifest", "-o", folder / "stub.c", *flags)
            link_stub(folder / "stub.c", folder / "stub.so")
            (folder / "stub.c").unlink()  # It holds the device code again, as text.

        toolkit = cache.program_digest(find_cuda() / "include/cuda.h")
        return cache.fetch([*self._sources(), *flags, toolkit], build) / "stub.so"
