"""Writes a program for a seed, by trying random steps and keeping those that eager takes."""

import copy
import random

import torch

from .program import Instance, Program
from .steps import KINDS, Step

PROBES = [{"n": 5, "m": 7}, {"n": 9, "m": 6}]
"""A step must run at both, so it never relies on two sizes that are equal by chance."""
SHAPES: list[list[int | str]] = [
    ["n", 4],
    ["n", "m"],
    [3, "n"],
    ["n", 1, "m"],
    ["n", 3, "m"],
    [2, "n", 16],
    ["n", 2, "m", 16],
    [1, 2, "n", 16],
    ["n", 3, 4, "m"],
    [2, 1, "n", "m"],
]
MOST_ELEMENTS = 8192
TRIES = 12


def spell_tensor(shape: list[int | str], chance: random.Random, may_repeat: bool = False) -> str:
    """With random strides."""

    def whole(extents: list[int | str]) -> str:
        return f"whole({', '.join(map(str, extents))})"

    *outer, rows, columns = shape
    forms = [whole(shape)] * 4 + [
        whole([*outer, columns, rows]) + ".mT",
        whole([*outer, rows, f"{columns} + 2"]) + "[..., 1:-1]",
    ]
    if len(shape) == 4:
        forms += [whole(shape) + ".to(memory_format=torch.channels_last)"] * 2
    if may_repeat:
        forms.append(f"{whole([*outer, 1, columns])}.expand({shape})")
    return chance.choice(forms)


def probe(program: Program, values: list[str]) -> list[list[torch.Size]] | None:
    """The values' shapes at each probe, if the program runs and they are small."""
    trial = copy.copy(program)
    trial.results = values
    instance = Instance(trial)
    try:
        runs = [instance.model()(*instance.inputs(sizes)) for sizes in PROBES]
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
        return None
    if any(not 0 < x.numel() <= MOST_ELEMENTS or x.dim() > 5 for run in runs for x in run):
        return None
    return [[x.shape for x in run] for run in runs]


class Generator:
    def __init__(self, seed: int) -> None:
        self.chance = chance = random.Random(seed)
        shapes = [chance.choice(SHAPES)]
        for _ in range(chance.randrange(3)):
            shapes.append(chance.choice([shapes[0], shapes[0], shapes[0][-2:], *SHAPES[:2]]))
        self.program = Program(seed, shapes, [spell_tensor(shape, chance) for shape in shapes])
        self.values = [f"x{i}" for i in range(len(shapes))]
        self.unread = set(self.values)
        if chance.random() < 0.3:
            part = chance.choice(["", "[1]", ".t()", "[1:]", "[:, 2]"])
            self.program.attributes += [
                "self.state = nn.Buffer(whole(4, 4))",
                f"self.part = nn.Buffer(self.state{part})",
            ]
            self.values = ["self.state", "self.part", *self.values]
        self.shapes = probe(self.program, self.values) or []

    def pick(self) -> int:
        """Later values are likelier, so that steps form chains."""
        return max(self.chance.randrange(len(self.values)) for _ in range(2))

    def try_step(self, step: Step) -> bool:
        chance, program = self.chance, copy.deepcopy(self.program)
        a, b, y = self.pick(), self.pick(), f"v{len(program.body)}"
        rank, weight = len(self.shapes[0][a]), f"self.w{len(program.attributes)}"
        if rank < (2 if step.weight else 1):
            return False
        if step.weight:
            tensor = spell_tensor(list(step.weight(self.shapes[0][a])), chance, may_repeat=True)
            program.attributes.append(f"{weight} = nn.Parameter({tensor})")
        d, e, k = chance.randrange(rank), chance.randrange(rank), chance.choice([2, 3])
        line = step.text.format(y=y, a=self.values[a], b=self.values[b], d=d, e=e, k=k, w=weight)
        program.body.append(line)
        program.branches |= step.branches
        values = [*self.values, y] if "{y}" in step.text else self.values
        if (shapes := probe(program, values)) is None:
            return False
        self.program = program
        self.unread -= {self.values[a]}
        if step.rounds:
            program.results.append(f"{y}.to(half)")
        else:
            self.values, self.shapes = values, shapes
            self.unread.add(y if y in values else values[a])
        return True

    def add_step(self) -> None:
        (steps,) = self.chance.choices(*zip(*KINDS, strict=True))
        for _ in range(TRIES):
            step = self.chance.choice(steps)
            if any(self.try_step(step) for _ in range(2)):
                return


def generate(seed: int) -> Program:
    generator = Generator(seed)
    for _ in range(generator.chance.randint(3, 9)):
        generator.add_step()
    # An earlier value shows whether later writes reached it.
    returned = generator.unread | {generator.chance.choice(generator.values)}
    generator.program.results += [value for value in generator.values if value in returned]
    return generator.program
