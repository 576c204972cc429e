"""Writes an export's files, without harm to the files that are already there."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import torch

from .aten import dtype_name, row_major_bytes
from .manifest import Json
from .program import to_text
from .tensor_files import own_header, write_safetensors

GRAPH_KEY = "fusec.graph"
"""In the metadata of the weights: the name of their graph's file."""


def input_names(graph: Path) -> set[str]:
    try:
        return {entry["name"] for entry in json.loads(graph.read_bytes())["inputs"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def belongs_to(weights: Path, graph: Path) -> bool:
    """Whether fusec wrote the file for this graph: it names the graph, or holds only its inputs."""
    if not weights.is_file() or not (header := own_header(weights)):
        return False
    metadata = header.pop("__metadata__", {})
    if metadata.keys() - {GRAPH_KEY}:
        return False
    return metadata.get(GRAPH_KEY) == graph.name or header.keys() <= input_names(graph)


def is_mapped(path: Path) -> bool:
    """Whether this process reads the file through memory, as it does a loaded checkpoint."""
    with contextlib.suppress(OSError):
        return b" " + os.fsencode(path.resolve()) + b"\n" in Path("/proc/self/maps").read_bytes()
    return False


def refuse(path: Path, reason: str) -> FileExistsError:
    return FileExistsError(errno.EEXIST, f"{reason}; export under another name", str(path))


def refuse_to_replace(source: Path, path: Path) -> None:
    if path.exists() and path.samefile(source):
        raise refuse(path, "this is the file that is being exported")


def replace_all(writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
    """Replaces all the files or none, by rename, so whoever has one open keeps its old bytes."""
    with contextlib.ExitStack() as folders, contextlib.ExitStack() as undo:
        drafts = {}
        for path, write in writers.items():
            target = path.resolve()
            folder = tempfile.TemporaryDirectory(prefix=".fusec-", dir=target.parent)
            drafts[target] = draft = Path(folders.enter_context(folder), "new")
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        *earlier, last = drafts
        for target in earlier:
            if target.exists():
                undo.callback(target.rename(drafts[target].with_name("old")).replace, target)
            undo.callback(drafts[target].rename(target).unlink)
        drafts[last].replace(last)
        undo.pop_all()


def save_export(path: Path, graph: Json, weights: Mapping[str, torch.Tensor]) -> None:
    text, beside = to_text(graph).encode(), path.with_suffix(".safetensors")
    if path == beside:
        raise refuse(path, "this is a name for weights, and not for a graph")
    if is_mapped(path):
        raise refuse(path, "this program is reading the file")
    if path.exists() and not path.is_file():
        if weights:
            raise refuse(path, "this is no regular file, so the weights have no place")
        path.write_bytes(text)  # Such as a pipe.
        return
    if weights and os.path.lexists(beside) and not belongs_to(beside, path):
        raise refuse(beside, f"the weights of {path.name} would replace a file that is not theirs")

    def write_weights(file: BinaryIO) -> None:
        types = {name: (dtype_name(x), tuple(x.shape)) for name, x in weights.items()}
        metadata = {GRAPH_KEY: path.name}
        write_safetensors(file, types, lambda name: row_major_bytes(weights[name]), metadata)

    replace_all(({beside: write_weights} if weights else {}) | {path: lambda f: f.write(text)})
