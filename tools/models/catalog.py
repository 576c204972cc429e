"""The benchmark's models, most of them unmodified from transformers and timm."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from .decoder import Decoder

LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
    "max_position_embeddings": 8192,
}
CONTEXT = 1024
Made = tuple[nn.Module, tuple[Tensor, ...]]


@dataclass(frozen=True)
class Model:
    make: Callable[[], Made]
    """With random weights, on the default device. The first axis of each input is the batch."""
    has_symbolic_batch: bool = True
    inductor_options: dict[str, Any] = field(default_factory=lambda: {"freezing": True})


class ByKeyword(nn.Module):
    """Calls a model of transformers, and gives its first result."""

    def __init__(self, model: nn.Module, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def bert(batch: int, length: int) -> Made:
    model = transformers.BertModel(transformers.BertConfig())
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    inputs = torch.randint(1000, 20000, (batch, length)), (torch.arange(length) < lengths).long()
    return ByKeyword(model, ["input_ids", "attention_mask"]), inputs


def llama_prefill(batch: int, length: int) -> Made:
    model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**LLAMA_1B))
    tokens = torch.randint(20000, (batch, length))
    return ByKeyword(model, ["input_ids"], use_cache=False, logits_to_keep=1), (tokens,)


def llama_decode(batch: int) -> Made:
    model = Decoder(transformers.LlamaConfig(**LLAMA_1B), batch, CONTEXT)
    return model, (torch.randint(20000, (batch, 1)), torch.full((1,), CONTEXT - 1))


def vision(name: str, batch: int, layout: torch.memory_format = torch.channels_last) -> Made:
    import timm  # Only these models need it.

    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
    return timm.create_model(name).to(memory_format=layout), (images,)


MODELS = {
    "bert_base": Model(lambda: bert(32, 256)),
    "bert_base_one": Model(lambda: bert(1, 128), has_symbolic_batch=False),
    "llama_prefill": Model(lambda: llama_prefill(2, 2048)),
    "llama_decode_1": Model(lambda: llama_decode(1), False, {"coordinate_descent_tuning": True}),
    "llama_decode_32": Model(lambda: llama_decode(32), False, {}),
    "vit_base": Model(lambda: vision("vit_base_patch16_224", 64, torch.contiguous_format)),
    "resnet50": Model(lambda: vision("resnet50", 64)),
    "resnet50_one": Model(lambda: vision("resnet50", 1), has_symbolic_batch=False),
    "convnext_tiny": Model(lambda: vision("convnext_tiny", 64)),
}
"""Those of the headline."""

TRAINED_MODELS = ["bert_base", "vit_base", "resnet50"]

OTHER_MODELS = {
    "resnet18": Model(lambda: vision("resnet18", 64)),
    "efficientnet_b0": Model(lambda: vision("efficientnet_b0", 64)),
    "mobilenet_v3": Model(lambda: vision("mobilenetv3_large_100", 64)),
    "swin_tiny": Model(lambda: vision("swin_tiny_patch4_window7_224", 64)),
}


def build(name: str, dtype: torch.dtype, device: str) -> Made:
    """The model and its inputs, the same each time."""
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = (MODELS | OTHER_MODELS)[name].make()
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return model.to(dtype).eval().requires_grad_(False), inputs
