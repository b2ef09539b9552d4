"""One module per implementation, named after its package, each with `variants(kernel)`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.kernels import Arguments, Kernel

BASELINE = "numpy"
PRODUCT = "dataflow"
IMPLEMENTATIONS = (BASELINE, PRODUCT, "numba", "jax", "dace", "pythran")

Outcome = tuple[Any, Arguments]  # what a call returned, and its arguments afterwards


@dataclass(frozen=True)
class Variant:
    """One way to run a kernel. Only `call` is timed, and it compiles on first use."""

    name: str
    call: Callable[..., Any]
    prepare: Callable[[Arguments], Arguments] = lambda arguments: arguments
    outcome: Callable[[Any, Arguments], Outcome] = lambda result, arguments: (result, arguments)
    # Seconds of compiling that the first call skipped, because an earlier run had done it.
    earlier_build: Callable[[], float] = lambda: 0.0


def sources(namespace: dict[str, Any], kernel: Kernel) -> dict[str, Any]:
    """Find a peer's sources for a kernel: `softmax`, and alternatives like `softmax__loops`."""
    return {name: item for name, item in namespace.items() if name.split("__")[0] == kernel.name}


def with_draws(kernel: Kernel, variant: Variant) -> Variant:
    """Give a peer's `ising_sweeps` its random numbers as an array, in the place of the seed.

    They must be NumPy's stream, so NumPy draws them, all at once and within the timed call.
    """

    def call(spins: Any, beta: float, sweeps: int, seed: int) -> Any:
        return variant.call(spins, beta, np.random.default_rng(seed).random((sweeps, *spins.shape)))

    return replace(variant, call=call) if kernel.name == "ising_sweeps" else variant


def latest_grid(current: Any, previous: Any, courant: float, steps: int) -> Any:
    """What `wave_2d` returns. It is an argument, which JAX and DaCe could return only as a copy."""
    return previous if steps % 2 else current
