"""Three kinds of model in plain PyTorch, for inference, at any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def split_heads(x: Tensor, head_size: int) -> Tensor:
    return x.unflatten(-1, (-1, head_size)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class Gpt2Layer(nn.Module):
    def __init__(self, width: int, head_size: int) -> None:
        super().__init__()
        self.head_size = head_size
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        q, k, v = (split_heads(part, self.head_size) for part in parts)
        x = x + self.mix(
            join_heads(functional.scaled_dot_product_attention(q, k, v, is_causal=True))
        )
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Gpt2(nn.Module):
    """From tokens to the logits at every position. The defaults are those of the 124M model."""

    def __init__(
        self, layers: int = 12, width: int = 768, head_size: int = 64, vocabulary: int = 50257
    ) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.layers = nn.Sequential(*(Gpt2Layer(width, head_size) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        return functional.linear(self.norm(self.layers(x)), self.words.weight)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


class LlamaLayer(nn.Module):
    def __init__(self, width: int, head_size: int, context: int) -> None:
        super().__init__()
        self.head_size, shared = head_size, width // 4
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.query, self.key, self.value, self.mix, self.gate, self.up = (
            nn.Linear(width, outputs, bias=False)
            for outputs in (width, shared, shared, width, 4 * width, 4 * width)
        )
        self.down = nn.Linear(4 * width, width, bias=False)
        self.keys, self.values = (
            nn.Buffer(torch.zeros(1, shared // head_size, context, head_size)) for _ in range(2)
        )

    def forward(self, x: Tensor, position: Tensor, angles: Tensor, visible: Tensor) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (split_heads(f(h), self.head_size) for f in (self.query, self.key, self.value))
        self.keys.index_copy_(2, position, rotate(k, angles).to(self.keys.dtype))
        self.values.index_copy_(2, position, v.to(self.values.dtype))
        heads = functional.scaled_dot_product_attention(
            rotate(q, angles), self.keys, self.values, visible, enable_gqa=True
        )
        x = x + self.mix(join_heads(heads))
        h = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class LlamaStep(nn.Module):
    """From one token and its position to the next one's logits. It updates its caches in place.

    The defaults are the sizes of Llama 3.2 1B.
    """

    def __init__(
        self,
        layers: int = 16,
        width: int = 2048,
        head_size: int = 64,
        vocabulary: int = 128256,
        context: int = 1024,
    ) -> None:
        super().__init__()
        self.head_size, self.context = head_size, context
        self.words = nn.Embedding(vocabulary, width)
        self.layers = nn.ModuleList(LlamaLayer(width, head_size, context) for _ in range(layers))
        self.norm = nn.RMSNorm(width, 1e-5)

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        x = self.words(token)
        steps = torch.arange(0, self.head_size, 2, device=x.device)
        wide = torch.promote_types(x.dtype, torch.float32)
        angles = position * 500_000.0 ** (steps.to(wide) / -self.head_size)
        visible = torch.arange(self.context, device=x.device)[None] <= position
        for layer in self.layers:
            x = layer(x, position, angles, visible)
        return functional.linear(self.norm(x), self.words.weight)


def normalized_convolution(inputs: int, outputs: int, taps: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = normalized_convolution(inputs, outputs, 3, stride)
        self.second = normalized_convolution(outputs, outputs, 3, 1)
        self.shortcut = (
            normalized_convolution(inputs, outputs, 1, 2) if stride > 1 else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, width: int = 64, classes: int = 1000) -> None:
        super().__init__()
        widths = [width] + [width << block // 2 for block in range(8)]
        self.stem = normalized_convolution(3, width, 7, 2)
        self.blocks = nn.Sequential(*map(ResidualBlock, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        x = functional.max_pool2d(self.stem(images).relu(), 3, 2, 1)
        return self.head(self.blocks(x).mean((2, 3)))


def randomized(model: nn.Module) -> nn.Module:
    """Leaves no weight at 0 or 1, where a fault could hide, and keeps activations near 1."""
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1 and name.endswith("weight"):
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.75, 1.25)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.25)
    return model.eval().requires_grad_(False)
