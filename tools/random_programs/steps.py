"""The statements that programs are made of.

In each, `y` is a new name, `a` and `b` are earlier values, `d` and `e` are axes of `a`, and `k` is
2 or 3. `w` is a new weight whose shape follows from `a`. Values stay small whole numbers, so they
are exact in any order of summation. A step that rounds only gives a result, in 16 bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Shape = Sequence[int]


@dataclass(frozen=True)
class Step:
    text: str
    weight: Callable[[Shape], Shape] | None = None
    branches: bool = False
    """Whether a trace of it can depend on a size, so that an export may refuse other sizes."""
    rounds: bool = False


def plain(*texts: str) -> list[Step]:
    return [Step(text) for text in texts]


def branching(*texts: str) -> list[Step]:
    return [Step(text, branches=True) for text in texts]


ARITHMETIC = plain(
    "{y} = {a} + {b}",
    "{y} = {a} - {b}.sum({d}, keepdim=True) % 5",
    "{y} = {a} * {b} % 7 - 3",
    "{y} = torch.where({a} > {b}, {a}, {k} - {b})",
    "{y} = {a}.relu() - {k}",
    "{y} = ({a}.int() << {k} >> 1 ^ 5).to({a}.dtype) % 9",
    "{y} = {a} + {a}.shape[{d}] % {k}",
    "{y} = {a} * ({a}.shape[{d}] / 2) * 2 % 5",
    "{y} = {a} + torch.arange({a}.shape[-1], device=device) * 1.0",
    "{y} = {a}.sum({d}) % 7",
    "{y} = {a}.amax({d}, keepdim=True)",
    "{y} = {a}.cumsum({d}) % 7",
    "{y} = {a}.sort({d}).values",
    "{y} = {a}.flip({d}).roll(1, {e})",
    "{y} = torch.cat([{a}, {b}], {d})",
    "{y} = torch.stack([{a}, {b}], {d})",
    "{y} = F.pad({a}, (1, {k}), value=1)",
    "{y} = {a}.tril()",
    "{y} = {a}.unsqueeze({d}).expand({k}, *{a}.unsqueeze({d}).shape) + 1",
    "{y} = {a}.gather({d}, {a}.long() % {a}.shape[{d}])",
    "with torch.no_grad(): {y} = -{a}",
    "{y} = cond({b}.sum() > 0, lambda x: x + 1, lambda x: x * -1, ({a}.clone(),))",
)
VIEWS = plain(
    "{y} = {a}.transpose({d}, {e})",
    "{y} = {a}.movedim({d}, {e})",
    "{y} = {a}.unsqueeze({d})",
    "{y} = {a}.select({d}, -1)",
    "{y} = {a}[::2]",
    "{y} = {a}.flatten(min({d}, {e}), max({d}, {e}))",
    "{y} = {a}.view(-1)",
    "{y} = {a}.contiguous()",
    "{y} = {a}.to(memory_format=torch.channels_last)",
    "{y} = {a}.to({b}.dtype)",
    "{y} = {a}.diagonal(0, {d}, {e})",
    "{y} = {a}.detach()",
    "{y} = torch.einsum('...ij->...ji', {a})",
    "{y} = F.dropout({a}, 0.5, training=False)",
)
WRITES = plain(
    "{a}.add_({k})",
    "{a}.sub_({b} % 3)",
    "{a}.copy_({b} + 1)",
    "{a}.select({d}, 0).neg_()",
    "{a}[..., ::2] = {k}",
    "{a}.masked_fill_({b} > 0, -1)",
    "{a}.clamp_(-1, {k})",
    "{a}.index_add_({d}, torch.zeros({a}.shape[{d}], dtype=torch.long, device=device), {a} % 2)",
)
BRANCHES = branching(
    "{y} = {a} + 1 if {a}.shape[{d}] > 1 else {a} - 1",
    "{y} = {a} * 2 if {a}.numel() else {a}.sum()",
    "{y} = {a} + 1 if {a}.shape[{d}] % 2 else {a}",
    "{y} = {a}.squeeze({d})",
    "{y} = {a}[1:]",
    "{y} = {a}[..., -1:]",
    "{y} = {a}[:{k}]",
    "{y} = {a}.chunk(2, {d})[-1]",
    "{y} = {a} * F.max_pool1d({a}, 5) % 7",
    "{y} = F.max_pool2d({a}, (1, 5)).squeeze(-1)",
)
PRODUCTS = [
    Step("{y} = {a} @ {b} % 7 - 3"),
    Step("{y} = {a} @ {b}.mT % 7 - 3"),
    Step("{y} = torch.einsum('...ij,...ik->...jk', {a}, {b}) % 5"),
    Step("{y} = F.linear({a}, {w}) % 7 - 3", lambda a: [4, a[-1]]),
    Step("{y} = {a} @ {w} % 7 - 3", lambda a: [a[-1], 16]),
    Step("{y} = F.conv1d({a}, {w}, padding=1) % 7 - 3", lambda a: [3, a[1], 3]),
    Step("{y} = F.conv2d({a}, {w}, padding=1, stride={k} - 1) % 7 - 3", lambda a: [4, a[1], 3, 3]),
    Step("{y} = F.conv2d({a}, {w}, groups={a}.shape[1]) % 7 - 3", lambda a: [a[1], 1, 1, 1]),
    Step("{y} = F.conv_transpose2d({a}, {w}, stride=2) % 7 - 3", lambda a: [a[1], 2, 2, 2]),
]
ATTENTION = (
    "{y} = F.scaled_dot_product_attention("
    "({a} / 4).to(%s), kv := torch.cat([{b}, {a}], -2).to(%s), kv.abs()%s)"
)
RESULTS = [
    Step(ATTENTION % ("half", "half", ""), rounds=True),
    Step(ATTENTION % ("single", "single", ", is_causal=True"), rounds=True),
    Step(
        ATTENTION % ("half", "half", ", is_causal=bool({a}.shape[-2] > 1)"),
        branches=True,
        rounds=True,
    ),
    Step("{y} = ({a} / 2).softmax({d})", rounds=True),
    Step("{y} = F.layer_norm({a}, {a}.shape[-1:], eps=1.0) + 8", rounds=True),
    Step("{y} = {a} * ({a}.shape[{d}] + 1) ** -0.5", rounds=True),
    Step("{y} = {a}.mean({d})", rounds=True),
]
KINDS = [(ARITHMETIC, 6), (VIEWS, 5), (WRITES, 4), (PRODUCTS, 4), (RESULTS, 2), (BRANCHES, 1)]
"""Each with how often it is chosen."""
