"""The tables of the routines' derivatives: solvers, factorisations, FFTs and filters.

Each has a rule for its tangents, which is linear in those of its operands. The reverse mode
transposes that rule, as it would any code. It needs the transposes of only the routines that a rule
calls on a tangent. A routine that is in neither table has no derivative.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TypeVar

from dataflow.errors import Refused
from dataflow.ir.memory import Memlet
from dataflow.ir.routines import Family
from dataflow.transformations.differentiation import (
    fft_rules,
    filter_rules,
    linalg_rules,
    scipy_linalg_rules,
)
from dataflow.transformations.differentiation.callback_rules import rule_of
from dataflow.transformations.differentiation.routine_calls import Call, Transposed

__all__ = ["TANGENTS", "TRANSPOSES", "Call", "emit_tangents", "transposed"]

T = TypeVar("T")

_FAMILIES = linalg_rules, scipy_linalg_rules, fft_rules, filter_rules
TANGENTS = {name: rule for family in _FAMILIES for name, rule in family.TANGENTS.items()}
TRANSPOSES = {name: rule for family in _FAMILIES for name, rule in family.TRANSPOSES.items()}
# SciPy's options that change a result by rounding at most. The front end refuses to overwrite.
_INCIDENTAL = {"check_finite", "driver", "lapack_driver", "lwork", "output", "plan", "workers"}
_INCIDENTAL |= {f"overwrite_{operand}" for operand in ("a", "ab", "b", "x")}


def emit_tangents(call: Call, shadow: Callable[[Memlet], Memlet | None]) -> None:
    """Emit the code that computes the tangents of a call's active results."""
    if (rule := TANGENTS.get(call.node.routine)) is None:
        if rule_of(call.builder.callbacks[call.node.function]):
            cause = f"The rule of `{call.name}` serves only the reverse mode."
            raise Refused(cause, call.node.source, "Use `df.grad` or `df.vjp`.")
        raise call.refuse(f"`{call.name}`")
    _require_passive_numbers(call)
    for result, tangent in zip(call.node.written, _applied(rule, call), strict=True):
        if place := shadow(result):
            call.builder.store(place, tangent or call.builder.full((), 0, place.dtype))


def transposed(call: Call) -> Transposed | None:
    """Return a call's one active operand and what it adds to its cotangent, if a rule gives that.

    The cotangent may have the shape of the result's stack, over which the operand was broadcast.
    """
    _require_passive_numbers(call)
    rule = TRANSPOSES.get(call.node.routine)
    return _applied(rule, call) if rule else None


def _applied(rule: Callable[..., T], call: Call) -> T:
    """Apply a rule. An option that it does not name, as a later SciPy may have, is refused."""
    args, given = call.arguments
    kwargs = {name: value for name, value in given.items() if name not in _INCIDENTAL}
    if unknown := kwargs.keys() - inspect.signature(rule).parameters.keys():
        raise call.refuse(f"`{call.name}` with `{min(unknown)}`", "Leave it out.")
    return rule(call, *args, **kwargs)


def _require_passive_numbers(call: Call) -> None:
    """Only filters take numbers that their results follow smoothly. A cutoff has no derivative."""
    if call.node.callee.family is Family.FILTER and call.has_active_number:
        what = f"A number that `{call.name}` takes, such as a width or a value to pad with,"
        raise call.refuse(what, "Compute the weights or the padding with NumPy.")
