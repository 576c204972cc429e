"""The benchmark's models, inputs and precisions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .networks import Gpt2, LlamaStep, ResNet18, randomized

MODELS: dict[str, Callable[[], tuple[nn.Module, dict[str, Tensor]]]] = {
    "gpt2": lambda: (Gpt2(), {"tokens": torch.randint(50257, (8, 512))}),
    "llama_step": lambda: (
        LlamaStep(),
        {"token": torch.randint(128256, (1, 1)), "position": torch.full((1,), 1000)},
    ),
    "resnet18": lambda: (ResNet18(), {"images": torch.randn(64, 3, 224, 224)}),
}
PRECISIONS = ("bf16", "f32", "autocast")


def floats_as(dtype: torch.dtype, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str

    def __str__(self) -> str:
        return f"{self.model} {self.precision}"

    @property
    def autocasts(self) -> bool:
        return self.precision == "autocast"

    def make(self, device: str) -> tuple[nn.Module, dict[str, Tensor]]:
        """The model and its inputs, the same each time."""
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        torch.manual_seed(0)
        with torch.device(device):
            model, inputs = MODELS[self.model]()
        return randomized(model).to(dtype), floats_as(dtype, inputs)
