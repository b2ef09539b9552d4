"""The simplify pipeline, and lowering to the Reduced IR."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.ir.sdfg import SDFG
from dataflow.ir.verify import unreduced, verify
from dataflow.transformations.framework.registry import hint, log_and_verify
from dataflow.transformations.lower.device_maps import (
    lower_dynamic_block_maps,
    lower_persistent_maps,
)
from dataflow.transformations.lower.wcr import wcr_to_reduction
from dataflow.transformations.simplify.control_flow import (
    branch_to_select,
    fold_conditions,
    inline_nested,
    merge_branches,
)
from dataflow.transformations.simplify.copies import insert_copies, remove_copies
from dataflow.transformations.simplify.dead_code import remove_dead_code, remove_overwritten
from dataflow.transformations.simplify.value_numbering import inline_symbols, propagate_values
from dataflow.transformations.simplify.views import remove_views

# Each lowers the number of views, jumps, branches, copies, reads of memory or nodes, and raises
# none that comes earlier in this list. So the pipeline ends.
PASSES = {
    step.__name__: step
    for step in (
        remove_views,
        inline_nested,
        propagate_values,
        fold_conditions,
        merge_branches,
        branch_to_select,
        remove_copies,
        remove_overwritten,
        remove_dead_code,
        inline_symbols,
    )
}
LOWERINGS = (lower_persistent_maps, lower_dynamic_block_maps, wcr_to_reduction, insert_copies)


def simplify(sdfg: SDFG, skip: Collection[str] = ()) -> SDFG:
    """Repeat the passes until none changes the graph."""
    if name := min(set(skip) - PASSES.keys(), default=None):
        raise ValueError(f"simplify has no pass {name!r}{hint(name, PASSES)}")
    while True:
        before = sdfg
        for name, step in PASSES.items():
            if name not in skip and step not in (at_fixed_point := sdfg.derived(_exhausted)):
                if (changed := step(sdfg)) is sdfg:
                    at_fixed_point.add(step)
                sdfg = log_and_verify(name, sdfg, changed)
        if sdfg is before:
            return sdfg


def _exhausted(sdfg: SDFG) -> set[object]:
    """Make the set of passes known to leave a graph unchanged, for `SDFG.derived` to keep."""
    return set()


def lower(sdfg: SDFG) -> SDFG:
    """Simplify a graph and lower it to the Reduced IR."""
    sdfg = simplified = simplify(sdfg)
    for step in LOWERINGS:
        sdfg = log_and_verify(step.__name__, sdfg, step(sdfg))
    if sdfg is not simplified:
        sdfg = simplify(sdfg)
    verify(sdfg)
    assert not unreduced(sdfg)
    return sdfg
