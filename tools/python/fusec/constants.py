"""Copies the tensors that a graph reads from files into the cache.

A program then keeps the values that it was compiled with, and its key covers exactly those.
"""

import copy
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import cache
from .manifest import Json
from .toolchain import find_program, run_tool

FILE = "constants.safetensors"


def file_arguments(graph: Json) -> Iterator[tuple[Json, Any, int | str]]:
    """Each node that names a tensor file, and where: a list or a dictionary, and a key of it."""
    parts = [part for key in ("subgraphs", "entries") for part in (graph.get(key) or {}).values()]
    for body in [graph, *parts]:
        for node in body.get("nodes") or []:
            if re.fullmatch(r"(aten\.)?constant(\.file)?", str(node.get("op"))):
                if "file" in (node.get("kwargs") or {}):
                    yield node, node["kwargs"], "file"
                elif node.get("args") and isinstance(node["args"][0], str):
                    yield node, node["args"], 0


def extract(nodes: list[Json]) -> Path:
    """A file in the cache with the nodes' values, named by position. fusec itself reads them."""
    names = [f"c{i}" for i in range(len(nodes))]
    calls = [node | {"out": name} for node, name in zip(nodes, names, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        graph, values = Path(folder, "constants.json"), Path(folder, FILE)
        graph.write_text(json.dumps({"inputs": [], "nodes": calls, "outputs": names}))
        run_tool(find_program("fusec-run"), graph, "--device", "reference", "--outputs", values)
        entry = cache.fetch([cache.file_digest(values)], lambda to: shutil.move(values, to / FILE))
    return entry / FILE


def with_cached_constants(graph: Json, folder: Path) -> Json:
    """The graph, reading only from the cache. Its own files are relative to `folder`."""
    if not any(file_arguments(graph)):
        return graph
    graph = copy.deepcopy(graph)
    nodes = []
    for node, holder, key in file_arguments(graph):
        if holder[key] not in ("inf", "-inf", "nan"):
            holder[key] = str(folder.absolute() / holder[key])
        nodes.append(node)
    file = str(extract(nodes))
    for i, node in enumerate(nodes):
        node.update(op="constant.file", args=[file, f"c{i}"], kwargs={})
    return graph
