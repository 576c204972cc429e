"""Runs a program on CPU tensors, in fusec-run's emulator."""

import atexit
import functools
import json
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .aten import from_raw, spell, to_raw
from .batch import Batch
from .binding import Binding, scalar_type
from .errors import Error
from .program import Program
from .tensor_files import from_safetensors, to_safetensors
from .toolchain import find_program


@functools.cache
def shared_batch(program: Path, process_id: int) -> tuple[Batch, threading.Lock]:
    """One for each process, since a forked child cannot share its parent's pipes."""
    batch = Batch(program)
    atexit.register(lambda: os.getpid() == process_id and batch.close())
    return batch, threading.Lock()


class EmulatedLaunch:
    def __init__(self, program: Program, binding: Binding) -> None:
        self.program, self.binding = program, binding

    def _arguments(self, values: Sequence[Any]) -> list[str]:
        manifest = self.program.manifest
        arguments = [str(self.program.source), "--device", "emulator", *self.program.flags]
        for symbol in manifest["symbols"]:
            arguments.append(f"--size={symbol['name']}={self.binding.sizes[symbol['name']]}")
        for entry, value in zip(manifest["inputs"], values, strict=True):
            if "shape" not in entry:
                number = spell(scalar_type(entry)(value))
                text = number if isinstance(number, str) else json.dumps(number)
                arguments.append(f"--scalar={entry['name']}={text}")
        if manifest["uses_random"]:
            arguments.append(f"--offset={int(torch.randint(2**62, (), device='cpu'))}")
        return arguments

    def __call__(self, values: Sequence[Any], status: torch.Tensor | None) -> list[torch.Tensor]:
        manifest = self.program.manifest
        inputs = [(e, x) for e, x in zip(manifest["inputs"], values, strict=True) if "shape" in e]
        batch, lock = shared_batch(find_program("fusec-run"), os.getpid())
        with tempfile.TemporaryDirectory() as folder:
            before, after = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
            before.write_bytes(to_safetensors({entry["name"]: to_raw(x) for entry, x in inputs}))
            files = ["--inputs", str(before), "--outputs", str(after)]
            with lock:
                answer = batch.call(self._arguments(values) + files)
            if answer["status"] != 0:
                raise Error(answer["message"].strip())
            results = from_safetensors(after.read_bytes())
        if status is not None:
            status.fill_(answer["device_status"])
        for entry, tensor in inputs:
            if entry.get("updated"):
                tensor.data.copy_(from_raw(results[entry["name"]]))
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(
                from_raw(results[entry["name"]])
            )
            for entry, (shape, strides, dtype) in zip(
                manifest["outputs"], self.binding.outputs, strict=True
            )
        ]
