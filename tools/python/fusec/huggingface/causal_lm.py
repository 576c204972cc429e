"""Turns a causal language model into the entries prefill and decode."""

import contextlib
import inspect
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import Dim

from ..capture import Entry
from ..errors import UnsupportedError
from ..exporter import Exported, export_entries
from ..manifest import Json
from .attention import plain_attention
from .cache import Probe, cache_arguments, in_place_cache, probe
from .checkpoint import add_checkpoint_names, join_checkpoint_pieces
from .experts import experts_implementation
from .loading import buffers_with_values, without_weights
from .rope import rope_tables, steady_frequencies, steady_length
from .sampling import sample_entry

BATCH, POSITION, LENGTH, CONTEXT = 2, 4, 3, 8
"""The sizes to trace at. PyTorch would take a coincidence, such as a full cache, for a rule."""


@contextlib.contextmanager
def ready_to_trace(model: Any) -> Iterator[None]:
    """Afterwards the model is as it was."""
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        with (
            buffers_with_values(model),
            steady_frequencies(model),
            plain_attention(model),
            experts_implementation(model, "grouped_mm"),
            torch.no_grad(),
        ):
            yield


def choose_context(model: Any, wanted: int | None) -> int:
    trained = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
    limit = min(filter(None, [trained, steady_length(model)]), default=None)
    if (context := wanted if wanted is not None else limit) is None:
        raise ValueError("the model's config has no limit on positions, so give max_context")
    if not CONTEXT <= context <= (limit or context):
        raise ValueError(f"max_context must be from {CONTEXT} to {limit}, not {context}")
    return int(context)


def lenient_dim(name: str, most: int) -> Any:
    """Where the trace narrows its range, a `Dim` would fail the export."""
    dim = Dim.DYNAMIC(min=1, max=most)
    dim.__name__ = name
    return dim


def make_entries(model: Any, probed: Probe, max_batch: int, max_context: int) -> dict[str, Entry]:
    parameters = inspect.signature(model.forward).parameters

    def step(tokens: Any, position: int, keys: list[Any], values: list[Any]) -> Any:
        (batch, length), context = tokens.shape, keys[0].shape[2]
        # Each tensor starts with symbols of its own. Equating them late would slow the trace.
        for tensor in *keys, *values:
            torch._check(tensor.shape[0] == batch)
            torch._check(tensor.shape[2] == context)
        torch._check(position >= 0)
        positions = (torch.arange(length, device=tokens.device) + position)[None]
        optional = {"position_ids": positions, "logits_to_keep": 1, "return_dict": True}
        options = {name: value for name, value in optional.items() if name in parameters}
        options |= cache_arguments(model, in_place_cache(keys, values, position))
        with rope_tables(model, positions, position, max_context):
            return model(input_ids=tokens, **options).logits[:, -1]

    def cache_like(x: torch.Tensor) -> torch.Tensor:
        return torch.empty(BATCH, x.shape[1], CONTEXT, x.shape[3], dtype=x.dtype, device=x.device)

    keys, values = [*map(cache_like, probed.keys)], [*map(cache_like, probed.values)]
    # With a limit as low as the example, PyTorch would make the batch a constant.
    batch = {0: Dim("batch", min=1, max=max_batch + BATCH)}
    cache_dims = [batch | {2: Dim("context", min=1, max=max_context)}] * len(keys)

    def entry(length: int, length_dims: dict[int, Any]) -> Entry:
        tokens = torch.zeros(BATCH, length, dtype=torch.int64, device=probed.logits.device)
        dims = [batch | length_dims, Dim.DYNAMIC, cache_dims, cache_dims]
        return Entry(
            step, (tokens, POSITION, keys, values), dynamic_shapes=dims, outputs=["logits"]
        )

    return {
        "prefill": entry(LENGTH, {1: lenient_dim("length", max_context)}),
        "decode": entry(1, {}),
    }


def describe_sizes(graph: Json, max_batch: int, max_context: int) -> None:
    """Limits the positions, and tunes for one conversation in place of the traced sizes."""
    usual = min(256, max_context // 4)
    graph["symbols"]["batch"] |= {"max": max_batch, "hint": 1}
    graph["symbols"]["context"]["hint"] = 4 * usual
    prefill, decode = (graph["entries"][name]["symbols"] for name in ("prefill", "decode"))
    prefill["length"]["hint"] = usual
    prefill["position"] = {"max": max_context - 1, "hint": usual}
    decode["position"] = {"max": max_context - 1, "hint": 2 * usual}
    for name, length in ("prefill", "length"), ("decode", "1"):
        check = [f"position + {length} <= context", "the tokens do not fit in the cache"]
        graph["entries"][name]["nodes"].insert(0, {"op": "fusec.require", "args": check})


def export_causal_lm(
    model: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    dtype: torch.dtype | None = None,
    max_batch: int = 8,
    max_context: int | None = None,
    sample: bool = False,
    name: str | None = None,
    save_weights: bool = True,
) -> Exported:
    """Exports a model, or the name or folder of one, of which only the config is then read.

    The entries `prefill` and `decode` take `tokens` and their `position`, and give the `logits` of
    the next token. With `sample`, an entry of that name draws a token from those.
    """
    is_named = isinstance(model, str | os.PathLike)
    if is_named:
        model = without_weights(model, dtype)
    elif dtype not in (None, model.dtype):
        raise ValueError(f"the model has the dtype {model.dtype}; convert it, or pass its name")
    if getattr(model.config, "quantization_config", None):
        raise UnsupportedError("a quantized checkpoint does not have the model's own weights")
    if max_batch < 1:
        raise ValueError(f"max_batch must be at least 1, not {max_batch}")
    context = choose_context(model, max_context)
    with ready_to_trace(model):
        probed = probe(model)
        entries = make_entries(model, probed, max_batch, context)
        exported = export_entries(model, entries, name=name, state=["keys", "values"])
    add_checkpoint_names(model, exported.graph)
    if is_named:
        join_checkpoint_pieces(model, exported)
    describe_sizes(exported.graph, max_batch, context)
    if sample:
        exported.graph["entries"]["sample"] = sample_entry(probed.logits)
    if path is not None:
        exported.save(path, weights=save_weights)
    return exported
