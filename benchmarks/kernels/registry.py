"""What a kernel is, and the list of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Arguments = tuple[Any, ...]


class Work(NamedTuple):
    """What no implementation can avoid."""

    bytes: float  # each input read once and each output written once, however many steps there are
    flops: float  # a comparison, an integer operation and a call such as `exp` each count as one


@dataclass(frozen=True)
class Kernel:
    """A plain NumPy function, with fresh and repeatable arguments at two sizes."""

    function: Callable[..., Any]
    inputs: Callable[..., Arguments]
    large_sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]
    work: Callable[..., Work] | None = field(default=None, kw_only=True)  # given the sizes

    @property
    def name(self) -> str:
        return self.function.__name__

    def large(self) -> Arguments:
        """Arguments for timing."""
        return self.inputs(np.random.default_rng(0), *self.large_sizes)

    def small(self) -> Arguments:
        """Arguments for tests: tiny, and not square, so that a swapped axis shows."""
        return self.inputs(np.random.default_rng(0), *self.small_sizes)


KERNELS: dict[str, Kernel] = {}


def kernel(
    inputs: Callable[..., Arguments],
    *,
    large: tuple[int, ...],
    small: tuple[int, ...],
    work: Callable[..., Work],
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function, unchanged, whose arguments are `inputs(rng, *sizes)`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        KERNELS[function.__name__] = Kernel(function, inputs, large, small, work=work)
        return function

    return register
