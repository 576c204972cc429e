"""A KV cache that is written in place, behind the interface that the models call."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensorMode
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ..errors import UnsupportedError
from ..meta import blanks_on_cpu
from .experts import experts_implementation


class InPlaceLayer(DynamicLayer):  # type: ignore[misc]
    """Holds every position. A sliding window is left to the mask."""

    def __init__(self, keys: Any, values: Any, position: int) -> None:
        super().__init__()
        self.all_keys, self.all_values, self.length = keys, values, position

    def update(self, keys: Any, values: Any, *_args: Any, **_kwargs: Any) -> tuple[Any, Any]:
        count = keys.shape[2]
        self.all_keys.narrow(2, self.length, count).copy_(keys)
        self.all_values.narrow(2, self.length, count).copy_(values)
        self.length = self.length + count
        self.keys = self.all_keys.narrow(2, 0, self.length)
        self.values = self.all_values.narrow(2, 0, self.length)
        self.is_initialized = True
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return self.length


def in_place_cache(keys: list[torch.Tensor], values: list[torch.Tensor], position: int) -> Any:
    return Cache(layers=[InPlaceLayer(*pair, position) for pair in zip(keys, values, strict=True)])


def cache_arguments(model: Any, cache: Any) -> Mapping[str, Any]:
    parameters = inspect.signature(model.forward).parameters
    for name in "cache", "past_key_values":  # transformers 5 has had both.
        if name in parameters:
            return {name: cache, "use_cache": True}
    raise UnsupportedError(f"{type(model).__name__} takes no cache of keys and values")


class Probe(NamedTuple):
    """What a model makes of one token, as fake tensors. Configs do not agree on these shapes."""

    logits: torch.Tensor
    keys: list[torch.Tensor]
    values: list[torch.Tensor]


def probe(model: Any) -> Probe:
    cache, title = DynamicCache(config=model.config), type(model).__name__
    kinds = {type(layer) for layer in cache.layers} - {DynamicLayer, DynamicSlidingWindowLayer}
    if kinds or getattr(model, "_is_stateful", False) or model.config.is_encoder_decoder:
        raise UnsupportedError(f"{title} keeps more between tokens than keys and values")
    with (
        # On fake tensors, `_grouped_mm` takes only bf16.
        experts_implementation(model, "batched_mm"),
        blanks_on_cpu(model),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        tokens = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
        options = cache_arguments(model, cache)
        try:
            logits = model(input_ids=tokens, return_dict=True, **options).logits
        except RuntimeError as error:
            raise UnsupportedError(f"{title} cannot be traced: {error}") from error
    keys, values = [x.keys for x in cache.layers], [x.values for x in cache.layers]
    if not keys or any(x is None or x.dim() != 4 or x.shape[2] != 1 for x in keys + values):
        raise UnsupportedError(f"not every layer of {title} caches keys and values")
    return Probe(logits, keys, values)
