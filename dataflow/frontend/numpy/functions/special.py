"""scipy.special. The common ufuncs are compiled as formulas, and the others call SciPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Value, is_static, statically
from dataflow.frontend.numpy.primitives import ufuncs
from dataflow.frontend.numpy.primitives.elementwise import as_array, broadcast_shapes
from dataflow.frontend.numpy.primitives.formulas import formula, operation, plus_zero, select
from dataflow.frontend.numpy.primitives.intrinsics import refuse
from dataflow.frontend.registry import ON_IMPORT, implements, intrinsic, primitive
from dataflow.ir.expr import equal
from dataflow.ir.index import product

erfc, gamma, log_gamma = (partial(operation, name) for name in ("erfc", "tgamma", "lgamma"))


def _in_double(name: str, function: Callable[..., Any]) -> None:
    """Register a formula that is evaluated in float64 and rounded to its first operand's dtype."""
    formula(name)(lambda *xs: function(*(x.astype(float) for x in xs)).astype(xs[0].dtype))


def _unless_zero(x: Any, y: Any, logarithm: Any) -> Any:
    product = x * logarithm
    return select((x == 0) & ~np.isnan(y), plus_zero(0, product), product)


def _relative_exponential(x: Any) -> Any:
    quotient = select(x == 0, 1, select(x == np.inf, x, np.expm1(x) / x))
    # Near 0 the quotient's derivative cancels, so the series supplies it. The two values are a
    # whole number of units apart, which `rint` keeps without its derivative.
    series = 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))
    units = np.rint((quotient - series) * 2.0**53)
    return select(abs(x) < 1e-3, series + units * 2.0**-53, quotient)


def _log_expit(x: Any) -> Any:
    # At 0 `maximum` takes -x, and the exponent must take the same side.
    return -(np.maximum(-x, 0) + np.log1p(np.exp(select(x == 0, x, -abs(x)))))


def _relative_entropy(x: Any, y: Any) -> Any:
    ratio = x / y
    is_near, is_normal = (ratio > 0.5) & (ratio < 2), (ratio > 1e-300) & (ratio < np.inf)
    far = select(is_normal, np.log(ratio), np.log(x) - np.log(y))
    inside = x * select(is_near, np.log1p((x - y) / y), far)
    return select((x < 0) | (y < 0), np.inf, select(x == 0, 0, inside)) + _nan_if_any(x, y)


def _nan_if_any(x: Any, y: Any) -> Any:
    return select(np.isnan(x) | np.isnan(y), np.nan, 0)


def _logit(p: Any) -> Any:
    return select(abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


_IN_DOUBLE: dict[str, Callable[..., Any]] = {
    "gamma": gamma,
    "gammaln": lambda x: select(np.isinf(x), x, log_gamma(x)),
    "ndtr": lambda x: erfc(x * -np.sqrt(0.5)) / 2,
    "logit": _logit,
    "xlogy": lambda x, y: _unless_zero(x, y, np.log(y)),
    "xlog1py": lambda x, y: _unless_zero(x, y, np.log1p(y)),
    "entr": lambda x: select(x < 0, -np.inf, select(x == 0, 0, -x * np.log(x))),
    "rel_entr": _relative_entropy,
    "exprel": _relative_exponential,
}
for _name, _function in _IN_DOUBLE.items():
    _in_double(_name, _function)
formula("expit")(lambda x: 1 / (1 + np.exp(-x)))
formula("log_expit")(_log_expit)
formula("exp10")(lambda x: 10**x)


def _peak(x: Any, axis: Any) -> Any:
    """Return the maximum to subtract before taking exponentials, so that they do not overflow."""
    peak = np.max(x, axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(peak), peak, 0)


def _floats(x: Any) -> Any:
    if np.iscomplexobj(x):
        refuse("This function of complex numbers is not supported.", "Write it out with np.exp.")
    return np.asarray(x, np.result_type(np.asarray(x), 1.0))


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    x = np.atleast_1d(_floats(a))
    if b is None:
        peak = _peak(x, axis)
        terms = np.exp(x - peak)
    else:
        weights = b if isinstance(b, (int, float)) else np.asarray(b)
        dtype = np.result_type(np.asarray(a), weights, 1.0)
        peak = _peak(np.where(weights == 0, -np.inf, x).astype(dtype), axis)
        # A weight of zero hides an infinity or a NaN. A finite power stays, as its derivative.
        powers = np.exp(x.astype(dtype) - peak)
        is_hidden = (weights == 0) & ~np.isfinite(powers)
        terms = np.where(is_hidden, 0, powers) * _floats(b).astype(dtype)
    result = np.log(np.sum(terms, axis, keepdims=True)) + peak
    return result if keepdims else np.sum(result, axis)


def softmax(x: Any, axis: Any = None) -> Any:
    terms = np.exp(x - np.max(x, axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    peak = np.max(x, axis, keepdims=True)
    shifted = x - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def _register(special: Any) -> None:
    for function in vars(special).values():
        if isinstance(function, np.ufunc) and not function.signature:
            ufuncs.register(function)
    for function in (logsumexp, softmax, log_softmax):
        implements(getattr(special, function.__name__))(function)
    for name, count in _BROADCASTING.items():
        function = getattr(special, name)
        if name == "perm":
            implements(function)(partial(_perm, intrinsic(partial(_broadcasting, function, count))))
        else:
            primitive(function)(partial(_broadcasting, function, count))


def _perm(in_python: Any, N: Any, k: Any, exact: Any = False) -> Any:
    """Call SciPy's `perm`. Outside its domain, a scalar result is float64 for any operands."""
    result = in_python(N, k, exact=exact)
    return np.float64(0) if isinstance(result, np.float32) and not 0 <= k <= N else result


def _broadcasting(
    function: Any, count: int, emitter: Emitter, *args: Value, **kwargs: Value
) -> Value:
    """Emit a call of a function that broadcasts `count` operands but is not a ufunc."""
    if kwargs.get("exact") and is_static((args, kwargs)):
        return statically(function, *args, **kwargs)
    if kwargs.get("exact") or len(args) > count or "out" in kwargs:
        cause = f"This call of `{function.__name__}` is not supported."
        raise UnsupportedError(cause, advice="Pass options by name, and use `math` for integers.")
    shape = broadcast_shapes(
        emitter, [as_array(emitter, x).shape for x in (*args, *kwargs.values())]
    )
    example = host_calls.trial_call(function, *args, **kwargs)
    if len(args) == 1 and is_static(kwargs) and emitter.decide(equal(product(shape), 0)):
        # The factorials of no numbers have another dtype.
        example = statically(function, np.empty(0, as_array(emitter, args[0]).dtype), **kwargs)
    is_array = isinstance(example, np.ndarray)
    result = emitter.allocate(example.dtype, shape) if is_array else example
    return host_calls.call(emitter, function, args, kwargs, result)


# Functions that broadcast this many operands without being ufuncs.
_BROADCASTING = {"factorial": 1, "factorial2": 1, "comb": 2, "perm": 2, "zeta": 2, "polygamma": 2}
_BROADCASTING |= dict.fromkeys((f"spherical_{kind}n" for kind in "jyik"), 2) | {"lambertw": 2}
primitive(np.i0)(partial(_broadcasting, np.i0, 1))
ON_IMPORT["scipy.special"] = _register
