"""The gradients of attention that PyTorch has only for narrow dtypes, spelled out for f64."""

from typing import Any

import torch
from torch import Tensor

ATTENTION_GRADIENTS = tuple(
    f"_scaled_dot_product_{kind}_attention_backward" for kind in ("flash", "efficient", "cudnn")
)


def named_arguments(name: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    parameters = getattr(torch.ops.aten, name).default._schema.arguments
    return {each.name.rstrip("_"): x for each, x in zip(parameters, args, strict=False)} | kwargs


def attention_gradients(name: str, *args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
    """Takes the arguments of the op of that name, and gives its results."""
    given = named_arguments(name, *args, **kwargs)
    if given["dropout_p"]:
        raise NotImplementedError("only PyTorch's kernels know which weights they dropped")
    grad, query, bias = given["grad_out"], given["query"], given.get("attn_bias")
    heads, queries, keys = given["key"].shape[1], query.shape[2], given["key"].shape[2]
    key, value = (given[x].repeat_interleave(query.shape[1] // heads, 1) for x in ("key", "value"))
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]

    scores = query @ key.mT * scale + (0 if bias is None else bias)
    weights = (scores - given["logsumexp"].flatten(2)[..., :queries, None]).exp()
    if given.get("is_causal"):
        weights = weights.tril(keys - queries if "flash" in name else 0)
    scores = weights * (grad @ value.mT - (grad * given["out"]).sum(-1, keepdim=True))
    shared = scores.mT @ query * scale, weights.mT @ grad
    results = scores @ key * scale, *(x.unflatten(1, (heads, -1)).sum(2) for x in shared)
    if "efficient" not in name:
        return results
    wants_bias = bias is not None and given["grad_input_mask"][3]
    return *results, scores.sum_to_size(given["attn_bias"].shape) if wants_bias else None
