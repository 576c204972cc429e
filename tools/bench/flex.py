"""Times `flex_attention` under fusec and under torch.compile: see docs/benchmark.md."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tools.accuracy import share_of_allowed_error
from tools.python import fusec

from .timing import Recording, time_in_turns

HEADS, HEAD = 16, 128
SETS, ROUNDS = 8, 5
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def capped_window(tokens: int, window: int = 1024, cap: int = 50) -> Attention:
    blocks = create_block_mask(
        lambda b, h, i, j: (i >= j) & (i - j < window), None, None, tokens, tokens
    )
    return partial(
        flex_attention, score_mod=lambda x, *_: torch.tanh(x / cap) * cap, block_mask=blocks
    )


def causal_documents(tokens: int, count: int = 8) -> Attention:
    ends = torch.randint(tokens, (count - 1,), generator=torch.Generator().manual_seed(0))
    document = (torch.arange(tokens)[:, None] >= ends).sum(1).int().cuda()
    blocks = create_block_mask(
        lambda b, h, i, j: (document[i] == document[j]) & (i >= j), None, None, tokens, tokens
    )
    return partial(flex_attention, block_mask=blocks)


def compare(attention: Attention, tokens: int) -> tuple[list[float], float]:
    """Gives both times, and fusec's share of the error that is allowed."""
    sets = [
        tuple(torch.randn(3, 1, HEADS, tokens, HEAD, dtype=torch.bfloat16, device="cuda"))
        for _ in range(SETS)
    ]

    def function(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return attention(query, key, value)

    contenders = [
        fusec.compile(fusec.export(function, sets[0])),
        torch.compile(function, fullgraph=True, dynamic=False),
    ]
    ours, theirs = (contender(*sets[0]) for contender in contenders)
    # Eager stores its scores, so it takes one head at a time.
    heads = zip(*(x.float().split(1, 1) for x in sets[0]), strict=True)
    exact = torch.cat([attention(*head) for head in heads], 1)
    recordings = [Recording([partial(each, *inputs) for inputs in sets]) for each in contenders]
    times = time_in_turns(recordings, ROUNDS)
    for recording in recordings:
        recording.release()
    return times, share_of_allowed_error(ours, theirs, exact, torch.finfo(ours.dtype).eps)


def lines() -> Iterator[tuple[str, bool]]:
    """Yields each case's line of the report, and whether fusec is right."""
    for make, tokens in (capped_window, 4096), (causal_documents, 16384):
        (ours, theirs), share = compare(make(tokens), tokens)
        text = f"{make.__name__}: fusec {ours:.1f} us, torch.compile {theirs:.1f} us"
        yield f"{text}; {share:.0%} of the allowed error", share <= 1


def main() -> int:
    status = 0
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for line, is_right in lines():
            print(line, flush=True)
            status |= not is_right
    return status


if __name__ == "__main__":
    sys.exit(main())
