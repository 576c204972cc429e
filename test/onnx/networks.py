"""Small transformers and a ResNet with random weights, and their exports by torch.onnx."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers

Inputs = dict[str, torch.Tensor]
WIDTHS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


@dataclass
class Network:
    make: Callable[[], torch.nn.Module]
    inputs: Callable[[int, int], Inputs]
    """For a batch size and a length."""
    axes: dict[str, dict[int, str]]
    """The named axes of each input."""


class FirstResult(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def tokens(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(100, (batch, length)), "attention_mask": mask}


def images(batch: int, _: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def speech(batch: int, length: int) -> Inputs:
    ids = torch.randint(100, (batch, length))
    return {"input_features": torch.randn(batch, 8, 40), "decoder_input_ids": ids}


def bert() -> torch.nn.Module:
    config = transformers.BertConfig(vocab_size=100, intermediate_size=128, **WIDTHS)
    return transformers.BertModel(config)


def llama() -> torch.nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=100, intermediate_size=128, num_key_value_heads=2, use_cache=False, **WIDTHS
    )
    return transformers.LlamaForCausalLM(config)


def vit() -> torch.nn.Module:
    config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=128, **WIDTHS)
    return transformers.ViTForImageClassification(config)


def resnet() -> torch.nn.Module:
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2])
    return transformers.ResNetForImageClassification(config)


def whisper() -> torch.nn.Module:
    sides = {"layers": 1, "attention_heads": 4, "ffn_dim": 128}
    config = transformers.WhisperConfig(
        vocab_size=100,
        num_mel_bins=8,
        d_model=64,
        max_source_positions=20,
        use_cache=False,
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sides.items()},
    )
    return transformers.WhisperForConditionalGeneration(config)


BATCH, BOTH = {0: "batch"}, {0: "batch", 1: "length"}
NETWORKS = {
    "bert": Network(bert, tokens, {"input_ids": BOTH, "attention_mask": BOTH}),
    "llama": Network(llama, tokens, {"input_ids": BOTH, "attention_mask": BOTH}),
    "vit": Network(vit, images, {"pixel_values": BATCH}),
    "resnet": Network(resnet, images, {"pixel_values": BATCH}),
    "whisper": Network(whisper, speech, {"input_features": BATCH, "decoder_input_ids": BOTH}),
}


def disturbed(model: torch.nn.Module) -> torch.nn.Module:
    """A new model's biases are 0 and its norms' weights 1, which would hide their misuse."""
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
    return model


def export(network: Network, path: Path, dynamo: bool) -> None:
    """Without `dynamo`, in an opset that has no layer norm and no GELU."""
    torch.manual_seed(0)
    inputs = network.inputs(2, 7)
    sizes = (
        {"dynamic_shapes": (tuple(network.axes.values()),)}
        if dynamo
        else {"dynamic_axes": network.axes}
    )
    torch.onnx.export(
        FirstResult(disturbed(network.make()), list(inputs)).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["result"],
        dynamo=dynamo,
        opset_version=None if dynamo else 14,
        verbose=False,
        **sizes,
    )
