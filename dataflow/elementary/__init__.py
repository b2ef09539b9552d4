"""The elementary functions, as sequences of exactly rounded operations.

Each routine is written once. Given NumPy scalars it computes, which is how constants are folded and
how the interpreter runs. Given `Symbolic` values it is printed, in any dialect. IEEE 754 fixes the
result of every step, so both ways give the same bits, in a vector lane as in a scalar.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.elementary.error_functions import erf, erfc
from dataflow.elementary.exponentials import cosh, exp, exp2, expm1, sinh, tanh
from dataflow.elementary.logarithms import arccosh, arcsinh, arctanh, log, log1p, log2, log10
from dataflow.elementary.powers import cbrt, hypot, power
from dataflow.elementary.trigonometry import arccos, arcsin, arctan, arctan2, cos, sin, tan

_FAMILIES: tuple[tuple[Callable[..., Any], ...], ...] = (
    (exp, exp2, expm1, sinh, cosh, tanh),
    (log, log2, log10, log1p, arcsinh, arccosh, arctanh),
    (power, cbrt, hypot),
    (sin, cos, tan, arcsin, arccos, arctan, arctan2),
    (erf, erfc),
)
# Each has the name of its operator in the IR, and takes float32 or float64 operands.
ROUTINES = {routine.__name__: routine for family in _FAMILIES for routine in family}
