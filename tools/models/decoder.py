"""One step of a Llama-style decoder with tied embeddings. It updates its caches in place."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

ROPE_BASE = 500_000.0


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    def __init__(self, config: Any, batch: int, context: int) -> None:
        super().__init__()
        width, hidden, kv_heads = (
            config.hidden_size,
            config.intermediate_size,
            config.num_key_value_heads,
        )
        self.head = width // config.num_attention_heads
        self.norm1, self.norm2 = (nn.RMSNorm(width, 1e-5) for _ in range(2))
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, kv_heads * self.head, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        self.keys, self.values = (
            nn.Buffer(torch.randn(batch, kv_heads, context, self.head)) for _ in range(2)
        )

    def forward(
        self, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor, seen: Tensor
    ) -> Tensor:
        h = self.norm1(x)
        q, k, v = (
            f(h).unflatten(-1, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        self.keys.index_copy_(2, position, rotated(k, cos, sin))
        self.values.index_copy_(2, position, v)
        heads = functional.scaled_dot_product_attention(
            rotated(q, cos, sin), self.keys, self.values, seen, enable_gqa=True
        )
        x = x + self.o(heads.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h))


class Decoder(nn.Module):
    def __init__(self, config: Any, batch: int, context: int) -> None:
        super().__init__()
        self.head, self.context = config.hidden_size // config.num_attention_heads, context
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            Layer(config, batch, context) for _ in range(config.num_hidden_layers)
        )
        self.norm = nn.RMSNorm(config.hidden_size, 1e-5)

    def forward(self, token: Tensor, position: Tensor) -> Tensor:
        x = self.words(token)
        exponents = torch.arange(0, self.head, 2, device=x.device) / -self.head
        angles = (position * ROPE_BASE**exponents).repeat(2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        seen = torch.arange(self.context, device=x.device)[None] <= position
        for layer in self.layers:
            x = layer(x, position, cos, sin, seen)
        return functional.linear(self.norm(x), self.words.weight)
