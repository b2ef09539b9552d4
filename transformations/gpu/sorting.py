"""Sorting on the device, in place of a call to NumPy."""

from __future__ import annotations

import numpy as np

from dataflow.errors import Refused, Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel
from dataflow.ir.expr import all_of, apply, at_most, less, negate
from dataflow.ir.index import INT64, ONE, ZERO, Index, minimum
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.routines import Family
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation

_MOST_PASSES = 62


def _precedes(x: Expr, y: Expr) -> Expr:
    """Build the test that `x` sorts strictly before `y`, with NaN last."""
    if x.dtype.kind == "b":  # NumPy orders booleans by their bytes
        x, y = (apply("bitcast", each, dtype=np.dtype(np.uint8)) for each in (x, y))
    if x.dtype.kind != "f":
        return apply("less", x, y)
    return all_of(negate(apply("greater_equal", x, y)), apply("equal", x, x))


@transformation
def expand_sort(sdfg: SDFG, node: n.HostCall) -> SDFG:
    """Expand a call to NumPy's sort or argsort into a stable parallel merge sort."""
    gives_order = node.routine in ("argsort", "argpartition")
    # Each works along the last axis of its first operand. Sorted is partitioned at every place.
    is_sort = node.callee.family is Family.SORT
    lines = (node.arrays if gives_order else node.written)[0] if is_sort else None
    if lines is None or lines.dtype.kind == "c":
        raise Refused("This is not a sort of real numbers.", node.source, "Choose another call.")
    steps = merge_sort(sdfg.fresh_names(), lines, node.written[0], gives_order, node.source)
    return sdfg.replace(node, *steps)


def merge_sort(
    names: Names, lines: Memlet, output: Memlet, gives_order: bool, source: Source | None
) -> list[n.Node]:
    """Build a stable sort along the last axis, which writes the values or else their order.

    In each pass, an element finds its place by a binary search of the run that its own run merges
    with.
    """
    length = lines.shape[-1]
    axes, (*row, i) = axes_over(lines.shape, names)
    # Each pass reads one half of these, and writes the other.
    halves = (Index.of(2), *lines.shape)
    values = Container.dense(names.fresh("values"), lines.dtype, halves)
    origins = Container.dense(names.fresh("origins"), INT64, halves)
    moving: dict[Container, Expr] = {values: lines.at((*row, i))}
    moving |= {origins: i} if gives_order else {}

    def each(*body: n.Node) -> n.Region:
        return clone(parallel(axes, body, source=source), names)

    def let(name: str, value: Expr) -> tuple[n.Let, Index]:
        return (new := n.Let(names.fresh(name), value)), Index.of(new.name)

    done, count = (Container(names.fresh(name), INT64) for name in ("passes", "count"))
    merge, label = n.Axis.over(names.fresh("pass"), _MOST_PASSES), names.fresh("sorted")
    half, probe = merge.index % 2, n.Axis.over(names.fresh("probe"), merge.index + 1)
    set_width, width = let("width", apply("left_shift", ONE, merge.index))
    set_within, within = let("within", apply("bitwise_and", i, width - 1))
    set_other, other = let("other", apply("bitwise_xor", i - within, width))
    stride = apply("right_shift", width, probe.index)
    set_next, ahead = let("ahead", apply("add", count.whole, stride))
    set_place, place = let("place", apply("add", count.whole, minimum(i - within, other) + within))
    set_last, last = let("passes", done.whole)
    mine, theirs = values[half, *row, i], values[half, *row, other + ahead - 1]
    is_not_after = negate(_precedes(mine, theirs))  # of equals, that of the earlier run goes first
    is_before = apply("select", less(other, i), is_not_after, _precedes(theirs, mine))
    step = n.Tasklet(count.whole, apply("select", is_before, ahead, count.whole))
    exists = all_of(at_most(ahead, width), at_most(other + ahead, length))
    merging = each(
        set_within,
        set_other,
        n.Allocate(count),
        n.Tasklet(count.whole, ZERO),
        n.Loop((probe,), (set_next, n.Branch(exists, (step,)))),
        set_place,
        *(n.Tasklet(array[1 - half, *row, place], array[half, *row, i]) for array in moving),
    )
    finished = n.Branch(at_most(length, width), (n.Exit(label),))
    counting = n.Tasklet(done.whole, merge.index + 1)
    passes = n.Loop((merge,), (set_width, finished, *merging, counting))
    result: Memlet = (origins if gives_order else values)[last % 2, *row, i]
    steps = [
        *map(n.Allocate, (*moving, done)),
        *each(*(n.Tasklet(array[ZERO, *row, i], value) for array, value in moving.items())),
        n.Tasklet(done.whole, ZERO),
        n.Nested(label, (passes,)),
        set_last,
        *each(n.Tasklet(output.at((*row, i)), result)),
    ]
    return [step.but(source=source) for step in steps]
