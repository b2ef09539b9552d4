"""Turns off fast math for a graph that calls a routine of `dataflow.elementary`.

The routines compute their own rounding errors, which reassociation or contraction would fold to
zero. So neither is allowed, whatever `math="fast"` or the user's own flags say.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from dataflow.elementary import ROUTINES
from dataflow.ir.expr import Op, value_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Term
from dataflow.settings import config

# These come last, and undo -ffast-math. A GPU's compiler has no such flags, so there it is removed.
_EXACT_C = ["-fno-unsafe-math-optimizations", "-fno-associative-math", "-fno-reciprocal-math"]
_EXACT_C += ["-fsigned-zeros", "-fno-finite-math-only", "-fno-trapping-math", "-ffp-contract=off"]
_RELAXED = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations", "-cl-finite-math-only"}
_RELAXED |= {"-cl-mad-enable", "--use_fast_math", "-use_fast_math", "--fmad=true"}


def exact_arithmetic(sdfg: SDFG) -> AbstractContextManager[object]:
    """Return a context with the settings under which a graph must be built."""
    if not any(map(_calls_routine, sdfg.body)):
        return nullcontext()
    return config.override(
        math="default" if config.math == "fast" else config.math,
        cpu_flags=[*config.cpu_flags, *_EXACT_C],
        opencl_flags=[flag for flag in config.opencl_flags if flag not in _RELAXED],
        cuda_flags=[flag for flag in config.cuda_flags if flag not in _RELAXED],
    )


def _calls_routine(term: Term) -> bool:
    """Whether a term has an operator that is implemented by an elementary routine."""
    if isinstance(term, Op) and (kind := term.args[0].dtype.kind) in "fc":
        is_square = term.operator == "power" and value_of(term.args[1]) == 2 and kind == "f"
        if term.operator in ROUTINES and not is_square:
            return True
        if kind == "c" and term.operator in ("absolute", "sqrt"):
            return True
    return any(map(_calls_routine, term.parts))
