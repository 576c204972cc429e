"""The entry that draws a token from each row of logits."""

import json

import torch

from ..aten import dtype_name
from ..manifest import Json
from ..toolchain import find_program, run_tool

MOST_CANDIDATES = 256
"""Up to here, `topk` takes two launches."""

# It is text because torch.export would fix the temperature and top_p.
SAMPLE = """\
symbol rows with hint=1
symbol top_k with min=1, max={most}
input logits: {dtype}[rows, {vocabulary}]
input temperature: f64
input top_k: i64
input top_p: f64

best, tokens = topk(logits, {candidates})
rank = arange({candidates})
scores = _to_copy(best, dtype=f32)
scaled = (scores - scores[:, :1]) / temperature
is_candidate = (rank < top_k) & (scalar_tensor(temperature, dtype=f32) > 0)
probabilities = softmax(where(rank == 0, 0, where(is_candidate, scaled, -inf)), -1)
before = cumsum(probabilities, -1) - probabilities
is_kept = (rank == 0) | (before < top_p)
token = gather(tokens, -1, multinomial(where(is_kept, probabilities, 0), 1))
output token
"""


def sample_entry(logits: torch.Tensor) -> Json:
    dtype, vocabulary = dtype_name(logits), logits.shape[-1]
    sizes = {"most": MOST_CANDIDATES, "candidates": min(MOST_CANDIDATES, vocabulary)}
    text = SAMPLE.format(dtype=dtype, vocabulary=vocabulary, **sizes)
    graph = json.loads(run_tool(find_program("fusec"), "-", "--emit", "json", stdin=text))
    return {key: graph[key] for key in ("symbols", "inputs", "nodes", "outputs")}
