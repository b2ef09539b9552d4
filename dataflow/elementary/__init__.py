"""The elementary functions, as sequences of exactly rounded operations.

Each routine is written once. Given NumPy scalars it computes, which is how constants are folded and
how the interpreter runs. Given `Symbolic` values it is printed, in any dialect. IEEE 754 fixes the
result of every step, so both ways give the same bits, in a vector lane as in a scalar.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataflow.elementary import error_functions, exponentials, logarithms, powers, trigonometry

# By the names of the IR's operators. Each takes float32 or float64 operands.
ROUTINES: dict[str, Callable[..., Any]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "log1p": logarithms.log1p,
    "arcsinh": logarithms.arcsinh,
    "arccosh": logarithms.arccosh,
    "arctanh": logarithms.arctanh,
    "power": powers.power,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "erf": error_functions.erf,
    "erfc": error_functions.erfc,
}
