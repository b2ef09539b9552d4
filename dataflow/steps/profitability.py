"""Which parts repay their call and their compilation. No rule depends on a clock."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.routines import Family
from dataflow.ir.sdfg import SDFG
from dataflow.steps.sites import LEAST_OPERATIONS, LOOPS, operations

_LARGE_ARRAY = 2**16  # elements, for code that runs once beside a loop
_MANY_MAPS = 8  # which one call of a function such as np.gradient may make
_LAPACK = (Family.SOLVER, Family.FACTORIZATION)
_LOOP = re.compile(r"^while\b|\bfor\b")


def has_loop(code: Sequence[ast.AST]) -> bool:
    return any(isinstance(node, LOOPS) for root in code for node in ast.walk(root))


def may_pay(code: Sequence[ast.AST]) -> bool:
    """Return whether some code could pay, before it is known what its values are."""
    has_call = any(isinstance(node, ast.Call) for root in code for node in ast.walk(root))
    return has_call or has_loop(code) or operations(code) >= LEAST_OPERATIONS


def are_large(values: Iterable[Any]) -> bool:
    """Return whether code without a loop could pay for these inputs, though it seldom runs."""
    return any(isinstance(value, np.ndarray) and value.size >= _LARGE_ARRAY for value in values)


def pays(sdfg: SDFG) -> bool:
    """Return whether a graph has a loop of the user's, or several array operations to fuse."""
    loops = (node.source for node in sdfg.walk() if isinstance(node, n.Loop | n.While))
    if any(source and _LOOP.search(source.text) for source in loops):
        return True
    maps = [node for node in sdfg.walk() if isinstance(node, n.Map) and not sdfg.is_in_map(node)]
    in_lapack = {node.source for node in sdfg.walk() if _always_calls_lapack(sdfg, node)}
    maps = [node for node in maps if node.source not in in_lapack]
    count = len({node.source for node in maps}) + any(map(_reduces_an_axis, maps))
    return count >= LEAST_OPERATIONS or len(maps) >= _MANY_MAPS


def _always_calls_lapack(sdfg: SDFG, node: n.Node) -> bool:
    """Return whether a node calls LAPACK, other than as the fallback of a compiled solver.

    The maps of such an operation, as of `pinv`, gain no more than the call back to Python costs.
    """
    if not (isinstance(node, n.HostCall) and node.callee.family in _LAPACK):
        return False
    return not any(
        isinstance(x, n.Branch) and x.source == node.source for x in sdfg.ancestors(node)
    )


def _reduces_an_axis(node: n.Map) -> bool:
    """Return whether a nest reduces some axes and keeps others.

    That counts as two operations, since NumPy restarts its inner loop for every row.
    """
    return {n.Map, n.Reduce} <= {type(each) for each in n.walk([node])}
