"""Which parts repay their call and their compilation. No rule depends on a clock."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.steps.sites import LEAST_OPERATIONS, LOOPS, operations

_LARGE_ARRAY = 2**16  # elements, for code that runs once beside a loop
_MANY_MAPS = 8  # which one call of a function such as np.gradient may make
_LOOP = re.compile(r"^while\b|\bfor\b")


def has_loop(code: Sequence[ast.AST]) -> bool:
    return any(isinstance(node, LOOPS) for root in code for node in ast.walk(root))


def may_pay(code: Sequence[ast.AST]) -> bool:
    """Return whether some code could pay, before it is known what its values are."""
    has_call = any(isinstance(node, ast.Call) for root in code for node in ast.walk(root))
    return has_call or has_loop(code) or operations(code) >= LEAST_OPERATIONS


def are_large(values: Sequence[Any]) -> bool:
    """Return whether code without a loop could pay for these inputs, though it seldom runs."""
    return any(type(value) is np.ndarray and value.size >= _LARGE_ARRAY for value in values)


def pays(sdfg: SDFG) -> bool:
    """Return whether a graph has a loop of the user's, or several array operations to fuse."""
    loops = (node.source for node in sdfg.walk() if isinstance(node, n.Loop | n.While))
    if any(source and _LOOP.search(source.text) for source in loops):
        return True
    maps = [node for node in sdfg.walk() if isinstance(node, n.Map) and not sdfg.is_in_map(node)]
    return len({node.source for node in maps}) >= LEAST_OPERATIONS or len(maps) >= _MANY_MAPS
