"""A model as fusec gets it from `torch.onnx.export`."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tools.python.fusec.manifest import Json
from tools.python.fusec.toolchain import find_program, run_tool


def import_onnx(
    model: nn.Module, inputs: tuple[Tensor, ...], dynamic_shapes: Any, path: Path
) -> tuple[Json, Path]:
    """Writes the model to `path`. Gives fusec's graph of it, and the file of its weights."""
    program = torch.onnx.export(model, inputs, dynamic_shapes=dynamic_shapes, verbose=False)
    if program is None:
        raise RuntimeError("torch.onnx.export gave no program")
    program.save(path, external_data=True)
    batch = program.model.graph.inputs[0].shape[0]
    hints = [] if isinstance(batch, int) else ["--symbol", f"{batch}:hint={len(inputs[0])}"]
    graph = path.with_suffix(".json")
    run_tool(find_program("fusec"), path, *hints, "-o", graph)
    return json.loads(graph.read_text()), path.with_suffix(".safetensors")
