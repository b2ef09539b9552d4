"""CuPy: the kernel as written, with `cupy` in the place of `np`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import cupy
import numpy as np

from benchmarks.implementations import Outcome, Variant
from benchmarks.kernels import Arguments, Kernel


def variant(kernel: Kernel, device: str) -> Variant:
    """The helpers in the kernel's module get `cupy` too, and its tables move to the device."""
    original = kernel.function.__globals__
    names = original | {"np": cupy}
    for name, value in original.items():
        if isinstance(value, FunctionType) and value.__globals__ is original:
            names[name] = FunctionType(value.__code__, names, name, value.__defaults__)
        elif isinstance(value, np.ndarray):
            names[name] = cupy.asarray(value)
    return resident(kernel, names[kernel.name])


def _fetched(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_fetched, value))
    return value.get() if isinstance(value, cupy.ndarray) else value


def resident(kernel: Kernel, call: Callable[..., Any]) -> Variant:
    """A function of CuPy arrays."""

    def prepare(arguments: Arguments) -> Arguments:
        return tuple(cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments)

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        return _fetched(result), _fetched(arguments)

    return Variant(kernel.name, call, prepare, outcome)


def wait(result: Any) -> None:
    cupy.cuda.get_current_stream().synchronize()
