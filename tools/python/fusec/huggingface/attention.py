"""Attention that takes no branch on the count of queries, and repeats no keys or values."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from ..errors import UnsupportedError

NAME = "fusec"
IN_THE_MASK = ("sliding_window", "position_ids", "cache_position", "is_causal")
NO_EFFECT = ("use_cache", "output_attentions", "output_hidden_states", "return_dict", "dropout")


def make_mask(*args: Any, **kwargs: Any) -> Any:
    return sdpa_mask(*args, **kwargs | {"allow_is_causal_skip": False})


def attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    if attention_mask is None:
        raise UnsupportedError(f"{type(module).__name__} attends without a mask")
    given = {name for name, option in options.items() if option is not None}
    if given - {"scaling", *IN_THE_MASK, *NO_EFFECT}:
        # Only the model's own code knows an option such as a cap on the scores.
        eager = sys.modules[type(module).__module__].eager_attention_forward
        if attention_mask.dtype == torch.bool:
            attention_mask = torch.where(attention_mask, query.new_zeros(()), -torch.inf)
        return eager(module, query, key, value, attention_mask, **options)[0], None
    # CUDA's other kernels would leave their demands on alignment in the trace.
    with sdpa_kernel(SDPBackend.MATH) if query.is_cuda else contextlib.nullcontext():
        result = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=options.get("scaling"), enable_gqa=True
        )
    return result.transpose(1, 2).contiguous(), None


@contextlib.contextmanager
def plain_attention(model: Any) -> Iterator[None]:
    """A model that does not accept a registered attention function runs its eager one."""
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
    takes_ours = model._supports_attention_backend and model._supports_sdpa
    before = model.config._attn_implementation
    model.config._attn_implementation = NAME if takes_ours else "eager"
    try:
        yield
    finally:
        model.config._attn_implementation = before
