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
QWEN3_SMALL = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
WHISPER_BASE = {
    "d_model": 512,
    "encoder_layers": 6,
    "encoder_ffn_dim": 2048,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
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


def text_encoder(model: nn.Module, batch: int, length: int) -> Made:
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    inputs = torch.randint(1000, 20000, (batch, length)), (torch.arange(length) < lengths).long()
    return ByKeyword(model, ["input_ids", "attention_mask"]), inputs


def bert(batch: int, length: int) -> Made:
    return text_encoder(transformers.BertModel(transformers.BertConfig()), batch, length)


def prefill(config: Any, batch: int, length: int) -> Made:
    model = transformers.AutoModelForCausalLM.from_config(config)
    tokens = torch.randint(20000, (batch, length))
    return ByKeyword(model, ["input_ids"], use_cache=False, logits_to_keep=1), (tokens,)


def llama_decode(batch: int) -> Made:
    model = Decoder(transformers.LlamaConfig(**LLAMA_1B), batch, CONTEXT)
    return model, (torch.randint(20000, (batch, 1)), torch.full((1,), CONTEXT - 1))


def whisper_encoder(batch: int) -> Made:
    model = transformers.WhisperModel(transformers.WhisperConfig(**WHISPER_BASE)).encoder
    return ByKeyword(model, ["input_features"]), (torch.randn(batch, 80, 3000),)


def wav2vec2(batch: int, samples: int) -> Made:
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config())
    return ByKeyword(model, ["input_values"]), (torch.randn(batch, samples),)


def vision(name: str, batch: int, layout: torch.memory_format = torch.channels_last) -> Made:
    import timm  # Only these models need it.

    images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
    return timm.create_model(name).to(memory_format=layout), (images,)


MODELS = {
    "bert_base": Model(lambda: bert(32, 256)),
    "bert_base_one": Model(lambda: bert(1, 128), has_symbolic_batch=False),
    "llama_prefill": Model(lambda: prefill(transformers.LlamaConfig(**LLAMA_1B), 2, 2048)),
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
    "gpt2": Model(lambda: prefill(transformers.GPT2Config(), 8, 1024)),
    "qwen3": Model(lambda: prefill(transformers.Qwen3Config(**QWEN3_SMALL), 4, 1024)),
    "t5_encoder": Model(
        lambda: text_encoder(transformers.T5EncoderModel(transformers.T5Config()), 16, 512)
    ),
    "whisper_encoder": Model(lambda: whisper_encoder(8)),
    "wav2vec2": Model(lambda: wav2vec2(8, 160000)),
    "resnet18": Model(lambda: vision("resnet18", 64)),
    "efficientnet_b0": Model(lambda: vision("efficientnet_b0", 64)),
    "mobilenet_v3": Model(lambda: vision("mobilenetv3_large_100", 64)),
    "mobilevit_s": Model(lambda: vision("mobilevit_s", 64)),
    "regnety_032": Model(lambda: vision("regnety_032", 64)),
    "swin_tiny": Model(lambda: vision("swin_tiny_patch4_window7_224", 64)),
}


def build(name: str, dtype: torch.dtype, device: str) -> Made:
    """The model and its inputs, the same each time."""
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = (MODELS | OTHER_MODELS)[name].make()
    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
    return model.to(dtype).eval().requires_grad_(False), inputs
