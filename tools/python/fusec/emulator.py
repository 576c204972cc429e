"""Runs a program on CPU tensors, in fusec-run's emulator."""

import argparse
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
from .manifest import Json
from .program import Program
from .state import State
from .tensor_files import from_safetensors, to_safetensors
from .toolchain import find_program


@functools.cache
def shared_batch(program: Path, process_id: int) -> tuple[Batch, threading.Lock]:
    """One for each process, since a forked child cannot share its parent's pipes."""
    batch = Batch(program)
    atexit.register(lambda: os.getpid() == process_id and batch.close())
    return batch, threading.Lock()


class EmulatedLaunch:
    DEVICE = "emulator"

    def __init__(
        self, program: Program, manifest: Json, binding: Binding, flags: Sequence[str] = ()
    ) -> None:
        """`manifest` is that of the entry, and `flags` choose that entry and its weights."""
        self.program, self.manifest, self.binding = program, manifest, binding
        chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        chooser.add_argument("--entry")  # The program's choice may be of several.
        self.flags = [*chooser.parse_known_args(program.flags)[1], *flags]

    def _arguments(self, values: Sequence[Any], state: State | None) -> list[str]:
        manifest = self.manifest
        arguments = [str(self.program.source), "--device", self.DEVICE, *self.flags]
        for symbol in manifest["symbols"] + (manifest["state"]["symbols"] if state else []):
            arguments.append(f"--size={symbol['name']}={self.binding.sizes[symbol['name']]}")
        for entry, value in zip(manifest["inputs"], values, strict=True):
            if "shape" not in entry:
                number = spell(scalar_type(entry)(value))
                text = number if isinstance(number, str) else json.dumps(number)
                arguments.append(f"--scalar={entry['name']}={text}")
        if manifest["uses_random"]:
            arguments.append(f"--offset={int(torch.randint(2**62, (), device='cpu'))}")
        return arguments

    def __call__(
        self, values: Sequence[Any], status: torch.Tensor | None, state: State | None = None
    ) -> list[torch.Tensor]:
        manifest, held = self.manifest, state.tensors if state else {}
        inputs = [(e, x) for e, x in zip(manifest["inputs"], values, strict=True) if "shape" in e]
        batch, lock = shared_batch(find_program("fusec-run"), os.getpid())
        with tempfile.TemporaryDirectory() as folder:
            before, after = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
            tensors = {entry["name"]: x for entry, x in inputs} | dict(held)
            before.write_bytes(to_safetensors({name: to_raw(x) for name, x in tensors.items()}))
            files = ["--inputs", str(before), "--outputs", str(after)]
            with lock:
                answer = batch.call(self._arguments(values, state) + files)
            if answer["status"] != 0:
                raise Error(answer["message"].strip())
            results = from_safetensors(after.read_bytes())
        if status is not None:
            status.fill_(answer["device_status"])
        for entry, tensor in inputs:
            if entry.get("updated"):
                tensor.data.copy_(from_raw(results[entry["name"]]))
        for name in held.keys() & results.keys():
            held[name].data.copy_(from_raw(results[name]))
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(
                from_raw(results[entry["name"]])
            )
            for entry, (shape, strides, dtype) in zip(
                manifest["outputs"], self.binding.outputs, strict=True
            )
        ]
