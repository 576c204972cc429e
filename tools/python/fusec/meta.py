"""Models whose weights are on the meta device, and so take no memory."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_map_only

from .names import held_tensors


@contextlib.contextmanager
def meta_parameters() -> Iterator[None]:
    """Modules that are built in this block have their parameters on the meta device.

    Their buffers keep their values, which an export needs where a checkpoint has none.
    """

    def to_meta(_module: torch.nn.Module, _name: str, x: torch.Tensor) -> torch.Tensor | None:
        return None if x.is_meta else torch.nn.Parameter(x.to("meta"), x.requires_grad)

    with register_module_parameter_registration_hook(to_meta):
        yield


def blank_like(x: torch.Tensor) -> torch.Tensor:
    """Nothing touches its pages, so the system gives it none."""
    blank = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu")
    return (
        torch.nn.Parameter(blank, x.requires_grad) if isinstance(x, torch.nn.Parameter) else blank
    )


def off_meta(examples: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda x: blank_like(x) if x.is_meta else x, examples)


@contextlib.contextmanager
def blanks_on_cpu(model: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    """Replaces the model's meta tensors for a while, and gives their stand-ins.

    Traced on the meta device, a model would lose the values of the constants that it makes, and
    could not mix its parameters with buffers that have values.
    """
    blanks: dict[int, torch.Tensor] = {}
    with contextlib.ExitStack() as undo:
        for _, holder, key in list(held_tensors(model)):
            if (x := holder[key]).is_meta:
                undo.callback(holder.__setitem__, key, x)
                holder[key] = blanks.setdefault(id(x), blank_like(x))
        yield list(blanks.values())
