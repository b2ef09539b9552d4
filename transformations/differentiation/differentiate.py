"""The transformation `differentiate`."""

from __future__ import annotations

from collections.abc import Mapping

from dataflow.ir.sdfg import SDFG
from dataflow.transformations.differentiation.gradient_graphs import with_gradient
from dataflow.transformations.differentiation.parameters import (
    Argnums,
)
from dataflow.transformations.differentiation.problem import Problem
from dataflow.transformations.differentiation.tangent_graphs import with_tangents
from dataflow.transformations.framework.registry import changing_result

MODES = ("grad", "value_and_grad", "vjp", "jvp")


@changing_result
def differentiate(
    sdfg: SDFG, mode: str = "grad", argnums: Argnums = 0, has_aux: bool = False
) -> SDFG:
    """Replace a graph by its derivative with respect to the arguments at `argnums`.

    The modes "grad" and "value_and_grad" give the results of the functions of those names. With
    "jvp" the graph takes a further argument `tangents`, and gives the result and its tangent. With
    "vjp" it takes `cotangent`, and gives the result and the cotangents of the arguments. Unlike
    other transformations, it changes what the graph computes. The new graph writes no argument.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return derivative(Problem(sdfg, mode, argnums, has_aux), mode, {})


def derivative(problem: Problem, mode: str, example: Mapping[str, int]) -> SDFG:
    """Build a derivative. It is specialised to the sizes in `example`, under guards."""
    return with_tangents(problem) if mode == "jvp" else with_gradient(problem, mode, example)
