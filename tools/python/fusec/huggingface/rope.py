"""Makes rotary embeddings read tables, which fusec computes when the weights are loaded."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map

from ..errors import UnsupportedError


def rotary_modules(model: Any) -> list[Any]:
    return [
        module
        for module in model.modules()
        if hasattr(module, "rope_type")
        and "position_ids" in inspect.signature(module.forward).parameters
    ]


def is_varying(rope_type: str) -> bool:
    """Whether the frequencies change once a sequence passes some length."""
    return "dynamic" in rope_type or rope_type == "longrope"


def steady_length(model: Any) -> int | None:
    """The longest sequence for which no frequency changes, if any can."""
    lengths = []
    for module in rotary_modules(model):
        if isinstance(module.rope_type, dict):
            if any(map(is_varying, module.rope_type.values())):
                raise UnsupportedError(f"the RoPE {module.rope_type} changes with the length")
        elif module.rope_type == "longrope":
            lengths.append(module.config.rope_parameters["original_max_position_embeddings"])
        elif is_varying(module.rope_type):
            lengths.append(module.original_max_seq_len)
    return min(lengths, default=None)


@contextlib.contextmanager
def steady_frequencies(model: Any) -> Iterator[None]:
    """Keeps the frequencies that sequences within `steady_length` have."""
    with contextlib.ExitStack() as patches:
        for module in rotary_modules(model):
            if isinstance(module.rope_type, str) and is_varying(module.rope_type):
                patches.enter_context(mock.patch.object(module, "rope_type", "default"))
                patches.enter_context(
                    mock.patch.dict(module._buffers, inv_freq=module.original_inv_freq)
                )
        yield


@contextlib.contextmanager
def rope_tables(model: Any, positions: torch.Tensor, start: int, rows: int) -> Iterator[None]:
    """`positions` count up from `start`, and stay below `rows`."""
    device, length = positions.device, positions.shape[1]

    def read_table(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(forward).bind(*args, **kwargs)
        if call.arguments.get("position_ids") is not positions:
            return forward(*args, **kwargs)
        call.arguments["position_ids"] = torch.arange(rows, device=device)[None]
        tables = forward(*call.args, **call.kwargs)
        return tree_map(lambda table: table.narrow(1, start, length), tables)

    with contextlib.ExitStack() as patches:
        for module in rotary_modules(model):
            reader = functools.partial(read_table, module.forward)
            patches.enter_context(mock.patch.object(module, "forward", reader))
        yield
