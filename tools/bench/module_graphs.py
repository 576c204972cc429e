"""Random graphs of the small modules that people write: a layer, and a few ops after it."""

import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

LEAST_BYTES, MOST_BYTES = 20 * 10**6, 400 * 10**6
ITEM_BYTES = {"bf16": 2, "f16": 2, "f32": 4}
MOST_FLOPS = {"bf16": 4e11, "f16": 4e11, "f32": 4e10}  # About a millisecond.
ACTIVATIONS = ("relu", "gelu", "silu", "tanh", "sigmoid", "mish", "hardswish", "leaky_relu", "elu")


@dataclass
class Module:
    """A graph while it is written. Its shapes lack the batch, which is the symbol N."""

    random: random.Random
    dtype: str
    shape: list[int] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)
    value: str = "x"
    elements: int = 0  # Of the input and the layer's result, for one image.
    flops: int = 0  # Likewise.
    is_channels_last: bool = False

    def weight(self, shape: list[int], low: float, high: float) -> str:
        name = f"w{len(self.lines)}"
        meta = json.dumps({"range": [round(low, 4), round(high, 4)]})
        self.lines.append(f"input {name}: {self.dtype}{shape} with meta={meta}")
        return name

    def apply(self, op: str, *args: object, label: str = "") -> None:
        name = f"h{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(map(str, [self.value, *args]))})")
        self.value = name
        if label != "-":
            self.ops.append(label or op)

    def start(self, shape: list[int]) -> None:
        self.shape, self.elements = shape, math.prod(shape)
        stored = [*shape[1:], shape[0]] if self.is_channels_last else shape
        self.lines.append(f"input x: {self.dtype}[N, {', '.join(map(str, stored))}]")
        if self.is_channels_last:
            self.apply("permute", [0, len(shape), *range(1, len(shape))], label="-")

    def add_linear(self) -> None:
        inputs, outputs = (
            self.random.choice([256, 512, 768, 1000, 1024, 2048, 4096]) for _ in "io"
        )
        self.start([inputs])
        bound = math.sqrt(3 / inputs)
        self.apply(
            "linear", self.weight([outputs, inputs], -bound, bound), self.weight([outputs], -1, 1)
        )
        self.shape, self.flops = [outputs], 2 * inputs * outputs

    def add_convolution(self) -> None:
        pick = self.random.choice
        rank, kind = (
            pick([1, 2, 2, 2, 3]),
            pick(["plain"] * 4 + ["transposed"] * 3 + ["depthwise", "grouped"]),
        )
        inputs = pick(
            [3, 8, 16, 32, 48, 64, 128] if kind in ("plain", "transposed") else [32, 64, 96, 128]
        )
        outputs = inputs if kind == "depthwise" else pick([16, 32, 64, 96, 128])
        groups = {"depthwise": inputs, "grouped": pick([2, 4, 8])}.get(kind, 1)
        taps = pick([3, 3, 3, 4, 5, 7, 1, 2] if rank < 3 else [3, 3, 3, 2, 4])
        stride, dilation = pick([1, 1, 2]), pick([1, 1, 1, 1, 2])
        padding = pick([0, (taps - 1) // 2 * dilation])
        size = pick({1: [1000, 4096, 16000], 2: [28, 32, 56, 64, 100, 128], 3: [16, 24, 32]}[rank])
        self.is_channels_last = rank > 1 and self.random.random() < 0.25
        self.start([inputs, *[size] * rank])

        span, terms = (taps - 1) * dilation + 1, inputs // groups * taps**rank
        is_transposed = kind == "transposed"
        extra = pick([0, stride - 1]) if is_transposed else 0
        if is_transposed:
            shape, result = [inputs, outputs], (size - 1) * stride + span - 2 * padding + extra
        else:
            shape, result = [outputs, inputs // groups], (size + 2 * padding - span) // stride + 1
        bound = math.sqrt(3 / terms)
        weight = self.weight([*shape, *[taps] * rank], -bound, bound)
        geometry = [[stride] * rank, [padding] * rank, [dilation] * rank]
        geometry_text = [*geometry, json.dumps(is_transposed), [extra] * rank, groups]
        label = f"{kind} {rank}d {inputs}>{outputs} k{taps} s{stride}"
        self.apply(
            "convolution", weight, self.weight([outputs], -1, 1), *geometry_text, label=label
        )
        self.shape = [outputs, *[result] * rank]
        self.flops = 2 * outputs * terms * (size if is_transposed else result) ** rank

    def add_activation(self) -> None:
        self.apply(self.random.choice(ACTIVATIONS))

    def add_pool(self) -> None:
        rank = len(self.shape) - 1
        taps, stride, padding = self.random.choice(
            [(2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 1, 1), (4, 4, 0)]
        )
        if rank == 0 or min(self.shape[1:]) < taps:
            return self.add_activation()
        op = f"{self.random.choice(['max', 'avg'])}_pool{rank}d"
        self.apply(op, [taps] * rank, [stride] * rank, [padding] * rank)
        self.shape[1:] = [(size + 2 * padding - taps) // stride + 1 for size in self.shape[1:]]
        return None

    def add_norm(self) -> None:
        channels = self.shape[0]
        kind = self.random.choice(["batch", "group", "instance", "layer", "softmax"])
        if kind == "softmax":
            self.apply("softmax", self.random.choice([1, -1]))
        elif kind == "layer" or min(self.shape[-1], math.prod(self.shape[1:])) < 8:
            last = self.shape[-1:]
            self.apply("layer_norm", last, self.weight(last, 0.5, 1.5), self.weight(last, -1, 1))
        elif kind == "batch":
            parts = [
                self.weight([channels], *bounds)
                for bounds in [(0.5, 1.5), (-1, 1), (-1, 1), (0.5, 1.5)]
            ]
            self.apply("batch_norm", *parts, "false", 0.1, 1e-5, "false")
        else:
            groups = channels if kind == "instance" else math.gcd(channels, 8)
            parts = [self.weight([channels], 0.5, 1.5), self.weight([channels], -1, 1)]
            self.apply("group_norm", groups, *parts, label=f"{kind}_norm")

    def add_reduction(self) -> None:
        rank = len(self.shape)
        axes = self.random.choice([[1], [rank], list(range(min(2, rank), rank + 1))])
        if (
            math.prod(self.shape) < 8 * math.prod(self.shape[axis - 1] for axis in axes)
            and rank > 1
        ):
            return self.add_activation()
        self.apply(self.random.choice(["mean", "sum", "amax", "amin", "logsumexp"]), axes, "true")
        for axis in axes:
            self.shape[axis - 1] = 1
        return None

    def add_permutation(self) -> None:
        rank = len(self.shape)
        if rank == 1:
            return self.add_activation()
        order = self.random.choice(
            [[*range(2, rank + 1), 1], [*range(1, rank - 1), rank, rank - 1]]
        )
        self.apply("permute", [0, *order])
        self.shape, self.is_channels_last = [self.shape[axis - 1] for axis in order], False
        return None

    def text(self, batch: int) -> str:
        if self.is_channels_last:
            self.apply("permute", [0, *range(2, len(self.shape) + 1), 1], label="-")
        head = [
            f"# {', '.join(self.ops)}",
            f"graph module with meta={json.dumps({'flops': batch * self.flops})}",
            f"symbol N with hint={batch}",
        ]
        return "\n".join([*head, *self.lines, f"output {self.value}"]) + "\n"


def draw_module(seed: int) -> str:
    """The graph's text. Its first line is a comment that lists the ops."""
    generator = random.Random(seed)
    while True:
        module = Module(generator, generator.choice(["bf16", "bf16", "f16", "f32"]))
        (module.add_linear if generator.random() < 0.2 else module.add_convolution)()
        item_bytes = (module.elements + math.prod(module.shape)) * ITEM_BYTES[module.dtype]
        wanted = LEAST_BYTES * (MOST_BYTES / LEAST_BYTES) ** generator.random()
        batch = round(wanted / item_bytes)
        if (
            LEAST_BYTES <= batch * item_bytes <= MOST_BYTES
            and batch * module.flops <= MOST_FLOPS[module.dtype]
        ):
            break
    steps: list[Callable[[], None]] = [module.add_activation, module.add_pool, module.add_norm] * 2
    steps += [module.add_reduction, module.add_permutation]
    for step in generator.sample(steps, generator.randint(2, 5)):
        # Nothing is left to normalize or reduce in a single number.
        (step if module.shape[-1] > 1 and module.shape[0] > 1 else module.add_activation)()
    return module.text(batch)
