"""scipy.fft: the shapes of its transforms, and the helpers that it shares with NumPy."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from dataflow.frontend.core.values import Value
from dataflow.frontend.registry import implements
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.calls import Rule, Shapes, register_rules
from dataflow.ir.index import maximum, when

_TO_HALF = ("rfft", "ihfft")  # they give half of a spectrum along the last axis transformed
_FROM_HALF = ("irfft", "hfft")
_TRIGONOMETRIC = ("dct", "idct", "dst", "idst")


def _as_tuple(value: Value) -> tuple[Value, ...] | None:
    return value if value is None or isinstance(value, tuple) else (value,)


def _transformed(kind: str, is_single: bool, call: Call) -> Shapes:
    x = call["x"]
    lengths = _as_tuple(call["n" if is_single else "s"])
    axes = _as_tuple(call["axis" if is_single else "axes"])
    if axes is None:
        axes = tuple(range(-len(x.shape if lengths is None else lengths), 0))
    if kind in _TRIGONOMETRIC and lengths is not None:
        _require_known_layout(call)
    shape = list(x.shape)
    for axis, length in zip(axes, map(call.index, lengths or ()), strict=False):
        shape[axis] = length if is_single else when(length, length, shape[axis])  # -1 keeps it
    if kind in _TO_HALF:
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    if kind in _FROM_HALF:
        last = shape[axes[-1]]
        shape[axes[-1]] = maximum(2 * (last - 1) if lengths is None else last, 1)
    return [tuple(shape)]


def _require_known_layout(call: Call) -> None:
    """Refuse a transform whose layout depends on whether its input is padded or truncated."""
    x = call["x"]
    is_row_major = call.emitter.axis_order(x.ndim, [x]) == list(range(x.ndim))
    if not is_row_major and x.dtype not in (np.float32, np.float64):
        advice = "Pass it through `np.ascontiguousarray`."
        raise call.refusal(f"with a new length for {x.dtype} that is not in C order", advice)


def _frequencies(function: Any, n: Any, d: Any = 1.0) -> Any:
    return function(n, d)


def _shifted(function: Any, x: Any, axes: Any = None) -> Any:
    return function(x, axes)


def register(module: ModuleType) -> None:
    rules = {"next_fast_len": Rule(lambda call: [()])}
    for kind in ("fft", "ifft", *_TO_HALF, *_FROM_HALF, *_TRIGONOMETRIC):
        for suffix in ("", "n") if kind in _TRIGONOMETRIC else ("", "2", "n"):
            rules[kind + suffix] = Rule(partial(_transformed, kind, not suffix))
    register_rules(module, rules)
    for name in ("fftfreq", "rfftfreq"):
        implements(getattr(module, name))(partial(_frequencies, getattr(np.fft, name)))
    for name in ("fftshift", "ifftshift"):
        implements(getattr(module, name))(partial(_shifted, getattr(np.fft, name)))
