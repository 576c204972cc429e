"""Checks a fusion's outputs, as `FusionDefinition.validate` does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..binding import Binding
from ..emulator import EmulatedLaunch
from ..kernel import Kernel, Launch
from ..program import Program
from ..state import State

TOLERANCES = {8: 1e-7, 4: 1e-5}
"""By the bytes of a float. A narrower one may be two units of its last place off."""


class InterpretedLaunch(EmulatedLaunch):
    DEVICE = "reference"


class InterpretedKernel(Kernel):
    def _new_launch(self, binding: Binding, _state: State | None) -> Launch:
        return InterpretedLaunch(self.program, self.manifest, binding)


def interpret(program: Program, values: Sequence[Any]) -> list[torch.Tensor]:
    """The reference interpreter's outputs. It updates only copies of the inputs."""
    copies = tree_map_only(torch.Tensor, lambda x: x.detach().to("cpu", copy=True), list(values))
    return InterpretedKernel(program, device="cpu").run(copies, {})


def check_output(number: int, actual: torch.Tensor, expected: torch.Tensor) -> None:
    """The rounding of a sum grows with its terms, so the largest element sets the tolerance."""
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    if actual.dtype != expected.dtype:
        raise AssertionError(f"output {number} is {actual.dtype}, and not {expected.dtype}")
    tolerance = 0.0
    if expected.numel() and (expected.is_floating_point() or expected.is_complex()):
        limits = torch.finfo(expected.dtype)
        wide = torch.complex128 if expected.is_complex() else torch.float64
        actual, expected = actual.to(wide), expected.to(wide)
        largest = expected.abs().nan_to_num(0, 0).max().item()
        tolerance = TOLERANCES.get(limits.bits // 8, 2 * limits.eps) * largest
    torch.testing.assert_close(
        actual,
        expected,
        rtol=0,
        atol=tolerance,
        equal_nan=True,
        msg=lambda text: f"output {number}: {text}",
    )
