"""Decides whether results are right, by their error against PyTorch in f64."""

import functools
import math
from dataclasses import dataclass, field

import torch

from tools.accuracy import allowed_error

from .manifest import Json
from .reference import (
    SINGLES,
    Program,
    Step,
    Values,
    cast,
    find_op,
    keep_probability,
    to_single,
    widen,
)
from .tensors import Inputs

# For each op that gives indices into its first operand: which result, and the position and the
# default of its `dim`.
SELECTIONS: dict[str, tuple[int, int, int | None]] = {
    **dict.fromkeys(["argmax", "argmin"], (0, 1, None)),
    **dict.fromkeys(["max", "min", "median", "cummax", "cummin", "sort"], (1, 1, -1)),
    **dict.fromkeys(["topk", "kthvalue"], (1, 2, -1)),
    "argsort": (0, 1, -1),
}
SIGMAS = 6


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)
    error_share: float = 0.0  # The greatest share of its allowed error that an element used.


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def worst_error(tensor: torch.Tensor, wide: torch.Tensor) -> float:
    """The largest absolute difference, over the elements at which both are finite."""
    errors = (widen(tensor) - wide).abs().double().nan_to_num(0, 0, 0)
    return float(errors.max()) if errors.numel() else 0.0


def hidden_errors(program: Program, inputs: Inputs, masks: Values, values: list[str]) -> Values:
    """Estimates eager's errors in f64: its errors in f32, times the ratio of the epsilons."""
    if not values:
        return {}
    program = program.in_single_precision()
    rounded = {name: to_single(value) for name, value in inputs.copies().items()}
    single = program.run({name: to_single(value) for name, value in rounded.items()}, masks)
    double = program.run({name: widen(value) for name, value in rounded.items()}, masks, single)
    ratio = torch.finfo(torch.float64).eps / torch.finfo(torch.float32).eps
    return {v: ratio * worst_error(as_real(single[v]), as_real(double[v])) for v in values}


def unit_in_last_place(wide: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    info = torch.finfo(dtype)
    exponent_bits = 0x7FF << 52
    magnitude = wide.abs().clamp(info.smallest_normal, info.max)
    return (magnitude.view(torch.int64) & exponent_bits).view(torch.float64) * info.eps


def describe(wrong: torch.Tensor, actual: torch.Tensor, wide: torch.Tensor) -> str:
    position = int(wrong.flatten().to(torch.uint8).argmax())
    place = [position // math.prod(wrong.shape[i + 1 :]) % n for i, n in enumerate(wrong.shape)]
    got, wanted = (tensor[tuple(place)].item() for tensor in (actual, wide))
    return f"wrong in {int(wrong.sum())} of {wrong.numel()}; {place} is {got:.9g}, not {wanted:.9g}"


def compare(
    actual: torch.Tensor, eager: torch.Tensor, wide: torch.Tensor, hidden_error: float
) -> tuple[str, float]:
    """A fault or "", and the share of the allowed error that was used.

    Each float is held to its own last place. Other values must equal eager's or the wide run's.
    """
    if actual.dtype == torch.bool:
        actual = actual.view(torch.uint8)  # Poison is not a valid bool.
    actual, eager, wide = as_real(actual), widen(as_real(eager)), as_real(wide)
    dtype, rounded, actual = actual.dtype, widen(cast(wide, actual.dtype)), widen(actual)
    agrees = (actual == rounded) | (actual == eager)
    if not dtype.is_floating_point:
        return "" if agrees.all() else describe(~agrees, actual, wide), 0.0
    agrees |= actual.isnan() & (wide.isnan() | eager.isnan())
    allowed = allowed_error(worst_error(eager, wide), unit_in_last_place(wide, dtype), hidden_error)
    shares = ((actual - wide).abs() / allowed).nan_to_num(math.inf, math.inf)
    worst = float(shares.masked_fill_(agrees, 0).max())
    if worst <= 1:
        return "", worst
    return f"{describe(shares > 1, actual, wide)} ({worst:.3g} times the allowed error)", worst


def compare_selection(indices: torch.Tensor, step: Step, eager: Values, wide: Values) -> str:
    """Tied indices are right if they select the right values."""
    result, position, default = SELECTIONS[step.name]
    dim = step.argument(position, "dim", default)
    source, wanted = wide[step.args[0].name], wide[str(step.results[result])]
    allowed = 2 * worst_error(eager[step.args[0].name], source) if source.is_floating_point() else 0
    if dim is None or source.dim() == 0:
        source, indices, wanted, dim = source.flatten(), indices.flatten(), wanted.flatten(), 0
    elif indices.dim() < source.dim():
        indices, wanted = indices.unsqueeze(dim), wanted.unsqueeze(dim)
    if (outside := (indices < 0) | (indices >= source.shape[dim])).any():
        return describe(outside, indices, wanted)
    if not step.name.startswith("cum") and (indices.sort(dim).values.diff(dim=dim) == 0).any():
        return "an index is repeated"
    got, best = (source.gather(dim, i).double() for i in (indices, wanted))
    wrong = (indices != wanted) & (got != best) & ~((got - best).abs() <= allowed)
    return describe(wrong, indices, wanted) if wrong.any() else ""


def compare_distribution(actual: torch.Tensor, eager: torch.Tensor) -> str:
    """Compares the first two moments, if the tensor is large enough to estimate them."""
    if actual.numel() < 1000:
        return ""
    for power in (1, 2):
        a, b = (as_real(tensor).double() ** power for tensor in (actual, eager))
        got, wanted = float(a.mean()), float(b.mean())
        allowed = SIGMAS * float(b.std()) * math.sqrt(2 / b.numel()) + 1e-3 * abs(wanted)
        if not abs(got - wanted) <= allowed:
            return f"moment {power} is {got:.4g}, not {wanted:.4g}"
    return ""


def compare_mask(mask: torch.Tensor, kept: float) -> str:
    count, trues = mask.numel(), int(mask.view(torch.uint8).sum())
    is_likely = abs(trues - count * kept) <= SIGMAS * math.sqrt(count * kept * (1 - kept)) + 1
    return "" if is_likely else f"keeps {trues} of {count}, not about {kept:.0%}"


def is_random(step: Step) -> bool:
    packet = find_op(".".join(step.path.split(".")[:2]))
    tags = (tag for overload in packet.overloads() for tag in getattr(packet, overload).tags)
    return torch.Tag.nondeterministic_seeded in tags


class Judge:
    """Judges any number of builds on the same inputs, by runs of PyTorch that they share."""

    def __init__(self, program: Program, inputs: Inputs) -> None:
        self.program, self.inputs = program, inputs

    def _run(self, masks: Values) -> tuple[Values, Values]:
        """Every value, as eager gives it and in f64."""
        eager = self.program.run(self.inputs.copies(), masks)
        return eager, self.program.run(self.inputs.copies(wide=True), masks, eager)

    @functools.cached_property
    def _unmasked_runs(self) -> tuple[Values, Values]:
        return self._run({})

    def verdict(self, manifest: Json, results: Values) -> Verdict:
        """`results` holds the outputs and the updated inputs, by their names in the manifest."""
        program, inputs = self.program, self.inputs
        sources = dict(zip((o["name"] for o in manifest["outputs"]), program.outputs, strict=True))
        drawn = {value: results[name] for name, value in sources.items()}
        dropouts = {
            str(step.results[-1]): step
            for step in program.steps
            if step.name == "native_dropout" and step.results[-1] in drawn
        }
        masks = {name: drawn[name].view(torch.uint8) != 0 for name in dropouts}
        draws_afresh = manifest["uses_random"] and sum(map(is_random, program.steps)) > len(
            dropouts
        )
        selections = {
            step.results[result]: step
            for step in program.steps
            if step.name in SELECTIONS and (result := SELECTIONS[step.name][0]) < len(step.results)
        }
        eager, wide = self._run(masks) if masks else self._unmasked_runs
        values = [sources.get(name, name) for name in results]
        doubles = [value for value in values if getattr(eager[value], "dtype", None) in SINGLES]
        hidden = hidden_errors(program, inputs, masks, doubles)

        verdict = Verdict()
        for name, actual in results.items():
            value = sources.get(name, name)
            expected = torch.as_tensor(eager[value], device=actual.device)
            # The CPU build gives a few ops other result types than CUDA's, which fusec follows.
            checks_type = program.device != "cpu" and torch.is_tensor(eager[value])
            if actual.shape != expected.shape or (checks_type and actual.dtype != expected.dtype):
                fault = f"{actual.dtype}{[*actual.shape]}, not {expected.dtype}{[*expected.shape]}"
            elif actual.numel() == 0:
                fault = ""
            elif value in dropouts:
                fault = compare_mask(actual, keep_probability(dropouts[value]))
            elif draws_afresh:
                fault = compare_distribution(actual, expected)
            elif value in selections:
                fault = compare_selection(actual, selections[value], eager, wide)
            else:
                exact = (
                    wide[value] if torch.is_tensor(wide[value]) else actual.new_tensor(wide[value])
                )
                fault, share = compare(actual, expected, widen(exact), hidden.get(value, 0))
                verdict.error_share = max(verdict.error_share, share)
            if fault:
                verdict.faults.append(f"{name}: {fault}")
        return verdict
