"""scipy.signal's `convolve2d`, which is a stencil for real floats, and `lfilter`."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from dataflow.frontend.core.values import Value, dtype_of, is_number
from dataflow.frontend.scipy import stencils
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.calls import Rule, Shapes, register_rules
from dataflow.ir.index import maximum

# SciPy's boundaries, by their names in `np.pad`.
_PADDINGS = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _convolved(call: Call) -> Shapes:
    pairs = list(zip(call["in1"].shape, call["in2"].shape, strict=True))
    if call["mode"] == "full":
        return [tuple(n + k - 1 for n, k in pairs)]
    if call["mode"] == "valid":
        return [tuple(maximum(n - k, k - n) + 1 for n, k in pairs)]
    return [call["in1"].shape]


def _convolve2d(call: Call) -> Value:
    a, kernel, fill = call["in1"], call["in2"], call["fillvalue"]
    is_real = np.result_type(a.dtype, kernel.dtype) in (np.float32, np.float64)
    is_real = is_real and is_number(fill) and dtype_of(fill).kind != "c"
    padding = _PADDINGS.get(call["boundary"])
    if not (is_real and padding and stencils.fits(call.emitter, kernel.shape, a.shape)):
        return None
    return call.inline(stencils.convolve2d, a, kernel, call["mode"], padding, fill)


def _filtered(call: Call) -> Shapes:
    shape = call["x"].shape
    if call["zi"] is None:
        return [shape]
    state = list(shape)
    state[call["axis"]] = maximum(call["a"].size, call["b"].size) - 1
    return [shape, tuple(state)]


def _matching_state(trial: dict[str, Any]) -> None:
    """Give the filter two delays, so that its state shows its layout, and a state to match."""
    if trial.get("zi") is None:
        return
    for name in ("a", "b"):
        if trial[name].shape == (2,):
            trial[name] = np.resize(trial[name], 3)
    shape = list(trial["zi"].shape)
    if -len(shape) <= (axis := trial.get("axis", -1)) < len(shape):
        shape[axis] = max(trial["a"].size, trial["b"].size, 1) - 1
    trial["zi"] = np.zeros_like(trial["zi"], shape=shape)


def register(module: ModuleType) -> None:
    rules = {
        "convolve2d": Rule(_convolved, expand=_convolve2d),
        "lfilter": Rule(_filtered, _matching_state),
    }
    register_rules(module, rules)
