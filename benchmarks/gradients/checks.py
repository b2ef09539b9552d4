"""Compares a gradient with another one, or with differences of the function."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.check import Mismatch
from benchmarks.gradients.objectives import leaves, with_leaves
from benchmarks.kernels import Arguments

# Looser than for the kernels: rounding grows over thousands of steps, there and back.
RELATIVE = 1e-7
OF_THE_LARGEST = 1e-9

# No one step suits every function: a long one crosses kinks, and a short one drowns in rounding.
STEPS = (1e-6, 1e-7, 1e-5, 1e-8)
DIFFERENCE_TOLERANCE = 1e-4


def check_close(actual: Any, expected: Any, where: str) -> None:
    """Raise `Mismatch` unless the leaves agree in number, dtype, shape and value."""
    found, wanted = leaves(actual), leaves(expected)
    if len(found) != len(wanted):
        raise Mismatch(f"{where} has {len(found)} parts, not {len(wanted)}")
    for a, b in zip(map(np.asarray, found), map(np.asarray, wanted), strict=True):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise Mismatch(f"{where} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}")
        close = np.isclose(a, b, RELATIVE, OF_THE_LARGEST * np.abs(b).max())
        if not close.all():
            raise Mismatch(f"{where} differs in {np.count_nonzero(~close)} of {b.size} elements")


def check_by_differences(gradient: Any, function: Callable[..., Any], inputs: Arguments) -> None:
    """Raise `Mismatch` unless the slope in a random direction is a central difference's."""
    point, parts = leaves(inputs[0]), leaves(gradient)
    if [np.shape(part) for part in parts] != [np.shape(x) for x in point]:
        raise Mismatch("the gradient has not the shape of the argument")
    rng = np.random.default_rng(0)
    direction = [rng.standard_normal(np.shape(x)) for x in point]
    slope = sum(np.vdot(part, d) for part, d in zip(parts, direction, strict=True))
    # The usual size of such a slope. This one may be far smaller by chance.
    size = np.sqrt(sum(np.vdot(part, part) for part in parts))
    if not np.isfinite(size):
        raise Mismatch("the gradient is not finite")

    def value_at(step: float) -> float:
        moved = (x + step * d for x, d in zip(point, direction, strict=True))
        return function(with_leaves(inputs[0], moved), *copy.deepcopy(inputs[1:]))

    differences = []
    for step in STEPS:
        ahead, behind = value_at(step), value_at(-step)
        differences.append((ahead - behind) / (2 * step))
        rounding = 4 * np.spacing(abs(ahead)) / step
        if abs(differences[-1] - slope) <= DIFFERENCE_TOLERANCE * size + rounding:
            return
    shown = ", ".join(f"{difference:.8g}" for difference in differences)
    raise Mismatch(f"the gradient gives a slope of {slope:.8g}, but differences give {shown}")
