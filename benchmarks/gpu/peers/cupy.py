"""CuPy: the kernel as written, with `cupy` in the place of `np`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import cupy
import numpy as np

from benchmarks.implementations import Outcome, Variant
from benchmarks.kernels import Arguments, Kernel


def variant(kernel: Kernel, device: str) -> Variant:
    function = kernel.function
    return resident(kernel, FunctionType(function.__code__, function.__globals__ | {"np": cupy}))


def resident(kernel: Kernel, call: Callable[..., Any]) -> Variant:
    """A function of CuPy arrays."""

    def prepare(arguments: Arguments) -> Arguments:
        return tuple(cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        first, *rest = (x.get() if isinstance(x, cupy.ndarray) else x for x in (result, *arguments))
        return first, tuple(rest)

    return Variant(kernel.name, call, prepare, outcome)


def wait(result: Any) -> None:
    cupy.cuda.get_current_stream().synchronize()
