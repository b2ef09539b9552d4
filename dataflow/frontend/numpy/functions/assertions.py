"""The assertions of `np.testing` on arrays.

A compiled test accepts the usual case. NumPy itself is called for any other, so it decides about
NaNs and shapes, and writes the message.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.api.callbacks import Callback
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Value
from dataflow.frontend.registry import ON_IMPORT, implements, intrinsic

_IN_NUMPY: dict[str, Callback] = {}


@intrinsic
def _ask_numpy(emitter: Emitter, name: str, /, *args: Value, **kwargs: Value) -> None:
    """Emit a callback, so that the arguments are as Python leaves them if the assertion fails."""
    emitter.call(_IN_NUMPY[name], args, kwargs)


def _holds_everywhere(compare: Any, x: Any, y: Any) -> Any:
    """Whether two arrays match in shape, or one has no axes, and all their elements compare."""
    if x.ndim and y.ndim and x.shape != y.shape:
        return False
    return bool(np.all(compare(x, y)))


def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: Any = 1e-7,
    atol: Any = 0,
    equal_nan: Any = True,
    err_msg: Any = "",
    verbose: Any = True,
    *,
    strict: Any = False,
) -> None:
    x, y = np.asarray(actual), np.asarray(desired)
    is_usual = not (strict or np.ndim(rtol) or np.ndim(atol))
    if not (is_usual and _holds_everywhere(lambda a, b: np.isclose(a, b, rtol, atol), x, y)):
        options = rtol, atol, equal_nan, err_msg, verbose
        _ask_numpy("assert_allclose", x.copy(), y.copy(), *options, strict=strict)


def assert_array_equal(
    actual: Any, desired: Any, err_msg: Any = "", verbose: Any = True, *, strict: Any = False
) -> None:
    x, y = np.asarray(actual), np.asarray(desired)
    if strict or not _holds_everywhere(np.equal, x, y):
        _ask_numpy("assert_array_equal", x.copy(), y.copy(), err_msg, verbose, strict=strict)


def assert_array_less(
    x: Any, y: Any, err_msg: Any = "", verbose: Any = True, *, strict: Any = False
) -> None:
    x, y = np.asarray(x), np.asarray(y)
    if strict or not _holds_everywhere(np.less, x, y):
        _ask_numpy("assert_array_less", x.copy(), y.copy(), err_msg, verbose, strict=strict)


def _register(testing: Any) -> None:
    for ours in (assert_allclose, assert_array_equal, assert_array_less):
        theirs = getattr(testing._private.utils, ours.__name__)  # which a test does not patch
        _IN_NUMPY[ours.__name__] = Callback(theirs, None)
        implements(theirs)(ours)


ON_IMPORT["numpy.testing"] = _register
