"""The values that the names in a row's call stand for."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

Random = np.random.Generator
Shape = tuple[int, ...]


def _with_holes(rng: Random, shape: Shape) -> np.ndarray:
    """About a tenth of the values are NaN, but never a whole row or column."""
    values = rng.uniform(0.999, 1.001, shape)
    holes = rng.random(shape) < 0.1
    holes[0] = holes[..., 0] = False
    values[holes] = np.nan
    return values


def _positive_definite(rng: Random, side: int, stack: Shape = ()) -> np.ndarray:
    a = rng.uniform(-0.5, 0.5, (*stack, side, side))
    return a + a.mT + (side + 1) * np.eye(side)


def _ramp(rng: Random, shape: Shape) -> np.ndarray:
    return np.linspace(-1, 1, np.prod(shape)).reshape(shape)


# A name in lower case is a vector of side² elements, and in upper case a side-by-side matrix.
ELEMENTS: dict[str, Callable[[Random, Shape], np.ndarray]] = {
    **dict.fromkeys(("x", "y", "z"), lambda rng, shape: rng.uniform(-1, 1, shape)),
    **dict.fromkeys(("u", "v"), lambda rng, shape: rng.uniform(1, 9, shape)),
    **dict.fromkeys(("i", "j"), lambda rng, shape: rng.integers(1, 100, shape)),
    **dict.fromkeys(("mask", "flags"), lambda rng, shape: rng.random(shape) < 0.5),
    **dict.fromkeys(
        ("keys", "others"), lambda rng, shape: rng.integers(np.prod(shape), size=shape)
    ),
    **dict.fromkeys(("ramp", "same"), _ramp),
    "c": lambda rng, shape: rng.uniform(-1, 1, shape) + 1j * rng.uniform(-1, 1, shape),
    "small": lambda rng, shape: rng.integers(3, size=shape),
    "index": lambda rng, shape: rng.integers(shape[-1], size=shape),
    "order": lambda rng, shape: rng.permuted(np.indices(shape)[-1], axis=-1),
    "near_one": lambda rng, shape: rng.uniform(0.999, 1.001, shape),  # products stay finite
    "holes": _with_holes,
    "always": lambda rng, shape: np.full(shape, True),  # so that `all` and `any` cannot end early
    "never": lambda rng, shape: np.full(shape, False),
}
# These take the side. The integers vary, so that a loop cannot hoist a call that takes only a size.
SPECIAL: dict[str, Callable[[Random, int], Any]] = {
    "n": lambda rng, side: side * side - int(rng.integers(2)),
    "m": lambda rng, side: side - int(rng.integers(2)),
    "t": lambda rng, side: rng.uniform(1, 2),
    **dict.fromkeys(("row", "column"), lambda rng, side: rng.uniform(-1, 1, side)),
    "edges": lambda rng, side: np.sort(rng.uniform(-1, 1, side)),
    "picks": lambda rng, side: rng.integers(side, size=side),
    "starts": lambda rng, side: np.arange(side) * side + rng.integers(side, size=side),
    "taps": lambda rng, side: rng.uniform(1, 2, 5),
    "cube": lambda rng, side: rng.uniform(-1, 1, (side, side, 2)),
    **dict.fromkeys(("points", "arrows"), lambda rng, side: rng.uniform(-1, 1, (side * side, 3))),
    "padded": lambda rng, side: np.pad(rng.uniform(1, 9, side * side), side),
    "SPD": _positive_definite,
    "NEAR_EYE": lambda rng, side: np.eye(side) + rng.uniform(-1, 1, (side, side)) / side,
    "stack": lambda rng, side: _positive_definite(rng, 3, (side * side,)),
}
NAMES = {*ELEMENTS, *map(str.upper, ELEMENTS), *SPECIAL}
SCALARS = {"n", "m", "t"}


def draw(name: str, side: int, count: int = 1) -> list[Any]:
    """`count` values of an operand, which are the same in every run."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name in SPECIAL:
        return [SPECIAL[name](rng, side) for _ in range(count)]
    shape = (side, side) if name.isupper() else (side * side,)
    return [ELEMENTS[name.lower()](rng, shape) for _ in range(count)]


def strided_copy(array: np.ndarray) -> np.ndarray:
    """A copy in every second element of a buffer whose last axis is twice as long."""
    return np.repeat(array, 2, axis=-1)[..., ::2]
