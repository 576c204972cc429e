"""fusec.compile: from a graph in any of its forms to something to call."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .errors import CompileError
from .exporter import Exported
from .kernel import Kernel
from .manifest import Json
from .module import Module
from .program import Program, read_graph
from .toolchain import find_program, run_tool


def program_in_file(path: Path, flags: Sequence[str]) -> Program:
    try:
        return Program(read_graph(path), flags, path.parent)
    except CompileError:
        try:  # Fails alike, but points into the user's own file.
            run_tool(find_program("fusec"), *flags, "--emit", "manifest", "--", path)
        except CompileError as located:
            raise located from None
        raise


def compile(
    graph: str | os.PathLike[str] | Json | Exported,
    flags: Sequence[str] = (),
    *,
    weights: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
) -> Kernel | Module:
    """Compiles a graph's file, its JSON as a dictionary, or what `export` gave.

    `flags` are the command's. `weights` are inputs that calls leave out; an export brings its own.
    A graph with weights, state or entries gives a Module, whose `weights` may be a checkpoint.
    """
    if isinstance(flags, str):
        raise TypeError(f"flags must be a list, such as {flags.split()}")
    own = graph.weights if isinstance(graph, Exported) else {}
    graph = graph.graph if isinstance(graph, Exported) else graph
    program = (
        Program(graph, flags) if isinstance(graph, dict) else program_in_file(Path(graph), flags)
    )
    checkpoint, given = (
        (Path(weights), {})
        if isinstance(weights, str | os.PathLike)
        else (None, dict(weights or {}))
    )
    if checkpoint and "weights" not in program.manifest:
        raise TypeError(
            "only a graph that declares weights reads a checkpoint, as after freeze=True"
        )
    if program.manifest.keys() & {"weights", "state", "entries"}:
        return Module(program, [given, own], checkpoint, device)
    return Kernel(program, own | given, device)
