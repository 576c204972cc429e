"""The names of a model's tensors: in its checkpoint, and in a graph that freezes them."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

LITERALS = ("inf", "nan", "min", "max")
"""Words that a graph would not read as a value's name."""


def identity(x: torch.Tensor) -> Hashable:
    """Equal for tied tensors, even if they are different objects."""
    if x.layout != torch.strided or x.is_nested or not x.numel():
        return id(x)
    view = x.storage_offset(), x.shape, x.stride(), x.dtype, x.is_conj(), x.is_neg()
    return StorageWeakRef(x.untyped_storage()), *view


def held_tensors(model: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each parameter, buffer and tensor attribute: its path, and a dictionary and key of it."""
    for prefix, module in model.named_modules():
        for holder in module._parameters, module._buffers, vars(module):
            for key, value in holder.items():
                if isinstance(value, torch.Tensor):
                    yield f"{prefix}.{key}" if prefix else key, holder, key


def with_other_prefix(model: torch.nn.Module, name: str) -> str:
    """Hugging Face loads a base model's checkpoint into a model with a head, and the reverse."""
    if not (prefix := getattr(model, "base_model_prefix", "")):
        return name
    return name.removeprefix(f"{prefix}.") if hasattr(model, prefix) else f"{prefix}.{name}"


@dataclass
class SharedNames:
    """The names that all entries of a graph agree on."""

    taken: set[str] = field(default_factory=set)
    """No entry may use one of these for a value of its own."""
    tensors: dict[Hashable, str] = field(default_factory=dict)
    in_checkpoint: dict[str, list[str]] = field(default_factory=dict)
    """For each tensor that a checkpoint has, every name that it may have there."""
    saved: list[torch.Tensor] = field(default_factory=list)
    """Those tensors."""

    def name_of(self, tensor: Any) -> str | None:
        return self.tensors.get(identity(tensor)) if isinstance(tensor, torch.Tensor) else None

    def add_alias(self, name: str, alias: str) -> None:
        """Unless it already means a tensor."""
        if alias not in self.taken:
            self.taken.add(alias)
            self.in_checkpoint[name].append(alias)

    @staticmethod
    def of(model: torch.nn.Module, parameters: Iterable[str]) -> "SharedNames":
        """A tensor gives way to the entries' `parameters`, and keeps its name as an alias."""
        saved = model.state_dict(keep_vars=True)
        saved = {path: x for path, x in saved.items() if isinstance(x, torch.Tensor)}
        held = [(path, holder[key]) for path, holder, key in held_tensors(model)]
        names, avoided = SharedNames(saved=[*saved.values()]), {*parameters, *LITERALS}
        for path, tensor in [*saved.items(), *held]:
            if identity(tensor) not in names.tensors:
                name = path
                while name in avoided or name in names.taken or (name != path and name in saved):
                    name += "_"
                names.tensors[identity(tensor)] = name
                names.taken.add(name)
        for path, tensor in saved.items():
            names.in_checkpoint.setdefault(names.tensors[identity(tensor)], []).append(path)
        for path, tensor in saved.items():
            if (alias := with_other_prefix(model, path)) not in saved and alias not in avoided:
                names.add_alias(names.tensors[identity(tensor)], alias)
        return names
