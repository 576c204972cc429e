"""A graph as PyTorch runs it: eagerly, by Inductor, or by Inductor with its tuning."""

import re
from collections.abc import Callable
from typing import Any

import torch

from .reference import Program

PRODUCT_OP = re.compile(r"mm(_v2)?$|matmul|linear$|einsum|tensordot|^_?conv(?!ert)|attention")
POINTWISE_TUNING = ("max_autotune_pointwise", "coordinate_descent_tuning", "combo_kernels")


def tuning_options(program: Program) -> dict[str, Any]:
    has_products = any(PRODUCT_OP.search(step.name) for step in program.steps)
    return dict.fromkeys(["max_autotune"] if has_products else POINTWISE_TUNING, True)


def peer_function(peer: str, program: Program) -> Callable[..., object]:
    """Takes the graph's inputs in order. Inductor compiles it at its first call."""
    function = program.to_function()
    if peer == "eager":
        return function
    options = tuning_options(program) if peer == "tuned" else None
    return torch.compile(function, fullgraph=True, dynamic=False, options=options)
