"""A module's weights, from tensors or from a checkpoint, made ready for one device."""

import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .aten import TORCH_DTYPES, dtype_name, row_major_bytes
from .binding import Binding, python_type
from .emulator import EmulatedLaunch
from .errors import Error
from .gpu import GpuLaunch, arch_of, in_context, is_capturing
from .kernel import Launch
from .manifest import Json
from .names import identity
from .program import Program
from .state import State
from .stub import EntryStub, LoadedModule
from .tensor_files import write_safetensors

Source = Mapping[str, torch.Tensor] | Path
"""Tensors under the names that the manifest has, or a checkpoint."""


def converts(source: torch.Tensor, dtype: torch.dtype) -> bool:
    """By the rules of the stub's `load_weights`."""
    kinds = {python_type(source.dtype), python_type(dtype)}
    if kinds == {int}:
        return bool(source.to(dtype).long().equal(source.long()))
    return kinds == {float} and min(source.element_size(), dtype.itemsize) > 1


def find_weight(entry: Json, sources: Sequence[Mapping[str, Any]]) -> torch.Tensor:
    """From the first source that has it. Raises ValueError with the fault."""
    names, dtype = [entry["name"], *entry["aliases"]], TORCH_DTYPES[entry["dtype"]]
    found = ([(name, source[name]) for name in names if name in source] for source in sources)
    absent: list[tuple[str, Any]] = [(names[0], None)]
    (name, x), *twins = next(filter(None, found), absent)
    if not isinstance(x, torch.Tensor) or x.is_meta:
        raise ValueError(f"'{name}' is missing")
    if list(x.shape) != entry["shape"]:
        raise ValueError(f"'{name}' has the shape {list(x.shape)}, but must have {entry['shape']}")
    if x.dtype != dtype and not converts(x, dtype):
        raise ValueError(f"'{name}' has the dtype {x.dtype}, which does not convert to {dtype}")
    for other, y in twins:
        if identity(y) != identity(x) and not y.to(x.device).equal(x):
            raise ValueError(f"'{name}' and '{other}' are one weight, but have different values")
    return x.detach()


def find_weights(manifest: Json, sources: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
    weights, faults = {}, []
    for entry in manifest.get("weights", []):
        try:
            weights[entry["name"]] = find_weight(entry, sources)
        except ValueError as fault:
            faults.append(str(fault))
    if faults:
        more = [f"and {len(faults) - 8} more"] if len(faults) > 8 else []
        raise Error(
            "\n  ".join([f"the weights do not suit {manifest['name']}:", *faults[:8], *more])
        )
    return weights


def unload(module: LoadedModule, device: torch.device, _borrowed: list[torch.Tensor]) -> None:
    """The garbage collector may call this in a capture, which a wait would break. It leaks then."""
    if not is_capturing(device):
        with in_context(device):
            torch.cuda.synchronize(device)
            module.unload()


class GpuWeights:
    """A module of the stub's, which is unloaded with this object."""

    def __init__(self, program: Program, source: Source, device: torch.device) -> None:
        library, borrowed = program.library(arch_of(device)), list[torch.Tensor]()
        with in_context(device):
            self.module = LoadedModule(library, program.manifest)
            weakref.finalize(self, unload, self.module, device, borrowed).atexit = False
            if "weights" not in program.manifest:
                return
            if isinstance(source, Path):
                self.module.load_weights(source)
                return
            tensors = {}
            for entry in program.manifest["weights"]:
                x = source[entry["name"]].to(device, TORCH_DTYPES[entry["dtype"]])
                tensors[entry["name"]] = x = x.resolve_conj().resolve_neg().contiguous()
                borrowed += [x] if entry["borrowed"] else []
            torch.cuda.synchronize(device)
            self.module.set_weights({name: (x.data_ptr(), x.nbytes) for name, x in tensors.items()})

    def launch(self, manifest: Json, binding: Binding, state: State | None) -> Launch:
        return GpuLaunch(EntryStub(self.module, manifest), manifest, binding, state)


def remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves its parent's file.
        path.unlink(missing_ok=True)


class EmulatedWeights:
    """A checkpoint that fusec-run reads. Tensors are written to one, once."""

    def __init__(self, program: Program, source: Source) -> None:
        self.program = program
        if isinstance(source, Path):
            self.path = source.resolve(strict=True)
            return
        descriptor, path = tempfile.mkstemp(".safetensors")
        self.path = Path(path)
        weakref.finalize(self, remove, self.path, os.getpid())
        types = {name: (dtype_name(x), tuple(x.shape)) for name, x in source.items()}
        with open(descriptor, "wb") as file:
            write_safetensors(file, types, lambda name: row_major_bytes(source[name]))

    def launch(self, manifest: Json, binding: Binding, _state: State | None) -> Launch:
        flags = [f"--entry={manifest['entry']}"] if manifest["entry"] else []
        flags += [f"--weights={self.path}"] if "weights" in manifest else []
        return EmulatedLaunch(self.program, manifest, binding, flags)
