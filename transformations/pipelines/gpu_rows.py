"""The GPU's heuristics for maps over rows: how many threads each row gets, by its length."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np

from dataflow.analysis.cost import is_shorter_than
from dataflow.analysis.kernels import THREADS, WARP
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.versioning import Step, multiversion
from dataflow.transformations.gpu.mapping import launches
from dataflow.transformations.gpu.reductions import (
    BLOCKS,
    GRAIN,
)
from dataflow.transformations.gpu.rows import (
    BATCH,
    RowReuse,
    has_separate_passes,
    hold_rows_in_registers,
    split_rows,
)
from dataflow.transformations.gpu.thread_mapping import inner_work, map_to_blocks
from dataflow.transformations.pipelines.gpu_shapes import (
    is_along_rows,
    is_segment,
    row_width,
    trip_count,
)

_LONG_ROW = 2**14  # elements that one block takes as long for as a few launches do
_LONG_ROW_FOR_THREAD = 1000  # likewise
_FEW_COLUMNS = BLOCKS * THREADS // 32  # that leave a large GPU nearly idle with a thread each
_FEW_ROWS = BLOCKS // 2  # that leave a large GPU idle if each has one block
_PER_THREAD = 32  # elements of a row, past which it gets more threads
_SEGMENT_PER_THREAD = 4  # likewise on average, where some rows may be far longer
_SHORT_SEGMENT = 8  # elements on average, below which a sparse row gets one thread
_HELD_BYTES = 256  # of a row, in the registers of one thread


def split_long_rows(sdfg: SDFG, node: n.Map) -> SDFG:
    """Where the rows are few and long, give each several blocks."""
    if not (has_separate_passes(node) and is_along_rows(sdfg, node)):
        return sdfg
    rows, width = trip_count(node), row_width(sdfg, node)
    parts = minimum(Index.of(2 * BLOCKS) // maximum(rows, 1), width // GRAIN)
    pays = all_of(less(rows, _FEW_ROWS), less(_PER_THREAD * THREADS, width))
    return multiversion(sdfg, node, (pays, partial(split_rows, parts=parts)))


def serialize_few_rows(sdfg: SDFG, node: n.Map) -> SDFG:
    """Where a few long rows cannot be split, loop over them on the host and give each the grid."""
    scopes = list(inner_work(node.body))
    is_split = has_separate_passes(node) and (len(scopes) == 1 or is_along_rows(sdfg, node))
    if type(node) is n.Map and is_split:
        return sdfg
    try:
        map_to_blocks(sdfg, node)
        if node.contains(n.Loop) and not is_along_rows(sdfg, node):
            return sdfg
        least = _LONG_ROW
    except Refused:  # so a row would get one thread
        if not all(isinstance(x, n.Map) for x in scopes):
            raise
        least = _LONG_ROW_FOR_THREAD
    pays = less(maximum(trip_count(node), 1) * least, row_width(sdfg, node))
    return multiversion(sdfg, node, (pays, _on_host))


def _on_host(sdfg: SDFG, node: n.Map) -> SDFG:
    return sdfg.replace(node, node.but(schedule=n.Schedule.SEQUENTIAL))


def block_for_each_row(sdfg: SDFG, node: n.Map) -> SDFG:
    """Give each row a warp or a larger block by its length, and keep it in registers if it fits."""
    width, scopes = row_width(sdfg, node), list(inner_work(node.body))
    on_warp, on_block = (partial(_on_blocks, threads=x) for x in (WARP, THREADS))
    if not (is_along_rows(sdfg, node) or is_shorter_than(trip_count(node), BLOCKS)):
        if len(scopes) < 2:  # it has been split as a column reduction, if that pays
            return sdfg
        # Strided accesses waste less than a grid that is nearly empty.
        pays = all_of(at_most(trip_count(node), _FEW_COLUMNS), at_most(THREADS, width))
        return multiversion(sdfg, node, (pays, on_block))
    if any(isinstance(scope, n.Loop) for scope in scopes):  # a scan is written for a whole block
        return multiversion(sdfg, node, (at_most(WARP, width), on_block))
    if any(isinstance(scope, n.Scope) and is_segment(node, scope) for scope in scopes):
        # Segments differ in length, and one long one would keep a single thread for long.
        is_long = less(_SEGMENT_PER_THREAD * WARP, width)
        return multiversion(
            sdfg, node, (is_long, on_block), (at_most(_SHORT_SEGMENT, width), on_warp)
        )
    with suppress(Refused):
        return _in_registers(sdfg, node)
    is_long = less(_PER_THREAD * WARP, width)
    return multiversion(sdfg, node, (is_long, on_block), (at_most(WARP, width), on_warp))


def _in_registers(sdfg: SDFG, node: n.Map) -> SDFG:
    """Schedule rows whose passes have values in common, or refuse."""
    reuse = RowReuse(sdfg, node)
    width, held = reuse.length, sum(value.dtype.itemsize for value, _ in reuse.held)
    if (each := min(_HELD_BYTES // held, _PER_THREAD)) < BATCH:
        raise Refused("A row has too many values for the registers.")
    if any(value.dtype == np.float16 for value, _ in reuse.held):
        raise Refused("Unrolled, the conversions of float16 take too long to compile.")

    def holding(threads: int) -> Step:
        return lambda sdfg, node: _within_memory(
            hold_rows_in_registers(sdfg, node, threads, each), node
        )

    return multiversion(
        sdfg,
        node,
        (less(each * THREADS, width), partial(_on_blocks, threads=THREADS)),
        (less(each * 2 * WARP, width), holding(THREADS)),
        (less(each * WARP, width), holding(2 * WARP)),
        (at_most(WARP, width), holding(WARP)),
    )


def _on_blocks(sdfg: SDFG, node: n.Map, threads: int) -> SDFG:
    sdfg = map_to_blocks(sdfg, node)
    kernel = sdfg.binder(node.axes[0].name)
    return _within_memory(sdfg.replace(kernel, kernel.but(threads=threads)), node)


def _within_memory(sdfg: SDFG, node: n.Map) -> SDFG:
    """Launch the kernel that a map has become in batches, if its temporaries need that."""
    kernel = sdfg.binder(node.axes[0].name)
    return sdfg.replace(kernel, *launches(sdfg, kernel))
