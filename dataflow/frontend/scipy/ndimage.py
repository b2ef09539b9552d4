"""scipy.ndimage's linear and rank filters, and which of them become stencils.

SciPy computes the others. Its uniform filter keeps a running sum, which carries a NaN to the end of
the line. What its rank filters make of a NaN depends on their algorithm. `correlate1d` takes
weights that are nearly symmetric to be exactly so. And an integer result is truncated, so that the
last bit of a sum shows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

from dataflow.frontend.core.values import Value, dtype_of, is_number, is_static, statically
from dataflow.frontend.scipy import stencils
from dataflow.frontend.scipy.arguments import Call
from dataflow.frontend.scipy.calls import Rule, Shapes, register_rules
from dataflow.ir.expr import at_most
from dataflow.ir.routines import ROUTINES

# SciPy's boundary modes, by their names in `np.pad`.
_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
_PADDINGS |= {"wrap": "wrap", "constant": "constant"}
_PADDINGS |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}
# SciPy skips weights of zero and a stencil does not, so a large sparse kernel is faster in SciPy.
_MOST_WEIGHTS = 125
_BY_RANK = ("median_filter", "rank_filter", "percentile_filter")


def _like_input(call: Call) -> Shapes:
    return [call["input"].shape]


def _screen_dtypes(call: Call) -> None:
    """Refuse the dtypes for which a trial call is misleading or unsafe."""
    a = call["input"]
    output = a.dtype if call["output"] is None else statically(np.dtype, call["output"])
    # SciPy accepts these two only if the values of the options leave it nothing to do.
    if np.float16 in (a.dtype, output):
        raise call.refusal("for float16", "Convert to float32.")
    if a.dtype.kind == "c" and output.kind != "c":
        raise call.refusal("with a real `output` for complex input", "Leave `output` out.")
    # SciPy 1.17 writes these in the input's dtype, past the end of a narrower result.
    if call.function.__name__ in _BY_RANK and a.ndim == 1 and output != a.dtype:
        raise call.refusal("with an `output` of another dtype for one axis", "Use `astype`.")


def _boundary(call: Call) -> tuple[str, Value] | None:
    """Return the mode and the value of the padding, or None if the call is not a plain stencil."""
    a, fill = call["input"], call["cval"]
    is_plain = call["output"] is None and call["axes"] is None and call["mode"] in _PADDINGS
    is_centred = is_static(call["origin"]) and not np.any(call["origin"])
    is_real = a.dtype in (np.float32, np.float64) and is_number(fill) and dtype_of(fill).kind != "c"
    if not (is_plain and is_centred and is_real and a.ndim):
        return None
    if not all(call.emitter.specialise(at_most(1, extent)) for extent in a.shape):
        return None
    return _PADDINGS[call["mode"]], fill


def _correlate(is_flipped: bool, call: Call) -> Value:
    a, weights = call["input"], call["weights"]
    if weights.dtype.kind == "c" or weights.ndim != a.ndim or not (boundary := _boundary(call)):
        return None
    if not stencils.fits(call.emitter, weights.shape, a.shape):
        return None
    if not call.emitter.specialise(at_most(weights.size, _MOST_WEIGHTS)):
        return None
    return call.inline(stencils.correlate, a, weights, is_flipped, *boundary)


def _edges(centre: float, call: Call) -> Value:
    if not (boundary := _boundary(call)):
        return None
    a = call["input"]
    return call.inline(stencils.edges, a, int(call["axis"]) % a.ndim, centre, *boundary)


def _laplace(call: Call) -> Value:
    boundary = _boundary(call)
    return boundary and call.inline(stencils.laplace, call["input"], *boundary)


def _gaussian(call: Call) -> Value:
    a, sigma, truncate = call["input"], call["sigma"], call["truncate"]
    sigmas = sigma if isinstance(sigma, tuple) else (sigma,) * a.ndim
    is_blur = not np.any(call["order"]) and call["radius"] is None
    is_blur = is_blur and type(truncate) in (int, float) and truncate > 0
    is_double = all(is_number(x) and dtype_of(x) in (np.int64, np.float64) for x in sigmas)
    if not (is_blur and is_double and (boundary := _boundary(call))):
        return None
    return call.inline(stencils.gaussian, a, sigmas, truncate, *boundary)


_STENCILS: dict[str, Callable[[Call], Value]] = {
    "gaussian_filter": _gaussian,
    "correlate": partial(_correlate, False),
    "convolve": partial(_correlate, True),
    "sobel": partial(_edges, 2.0),
    "prewitt": partial(_edges, 1.0),
    "laplace": _laplace,
}


def register(module: ModuleType) -> None:
    names = [x.function for x in ROUTINES.values() if x.module == module.__name__]
    rules = {x: Rule(_like_input, expand=_STENCILS.get(x), screen=_screen_dtypes) for x in names}
    register_rules(module, rules)
