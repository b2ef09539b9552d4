"""Schedules for rows that are reduced and used again, as in a softmax or a normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from dataflow.analysis.aliases import share_memory
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import THREADS, WARP, is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import Op, at_most, less
from dataflow.ir.index import ZERO, Index, minimum
from dataflow.ir.memory import Container, Memlet, Storage, loads
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr, Term
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.reductions import in_partial_reductions, with_own_accumulators
from dataflow.transformations.gpu.thread_mapping import inner_work, map_to_blocks
from dataflow.transformations.loops.nests import merge_inner_map
from dataflow.transformations.memory.buffers import fission_with_expansion

_COLUMN = "#column"  # stands for the axis of every pass, so that their expressions compare equal
BATCH = 8  # elements that a thread loads together, or skips together past the end of the row


class RowReuse:
    """The values that several passes over a row compute, by available-expressions analysis.

    A pass is a straight-line map, directly in the body, over the same range as the first such.
    """

    def __init__(self, sdfg: SDFG, node: n.Map) -> None:
        plain = [x for x in node.body if isinstance(x, n.Map) and _is_straight(x)]
        self.length = plain[0].axes[0].stop if plain else Index.of(0)
        column = Index.of(_COLUMN)
        self.passes = {
            x: tuple(step.substitute({x.axes[0].name: column}) for step in x.body)
            for x in plain
            if x.axes[0].stop == self.length
        }
        # For each statement, the values that an earlier pass has had, and that pass.
        self.reused: dict[n.Node, dict[Expr, n.Node]] = {}
        available: dict[Expr, n.Node] = {}
        for child in node.body:
            computed: list[Expr] = []
            for step in self.passes.get(child, (child,)):  # type: ignore[call-overload]
                if child in self.passes:
                    found = list(_row_values(step.value, available))
                    self.reused[step] = {x: available[x] for x in found if x in available}
                    computed += (x for x in found if x not in available)
                stale = {x for x in available if share_memory(sdfg, x.names, step.writes)}
                available = {x: first for x, first in available.items() if x not in stale}
            varying = child.writes | child.inner_names
            available |= {x: child for x in computed if not share_memory(sdfg, x.names, varying)}
        if not any(self.reused.values()):
            cause = "No two passes over a row read or compute the same value."
            raise Refused(cause, node.source, "Try map_to_blocks.")

    @property
    def held(self) -> list[tuple[Expr, n.Node]]:
        """Each value that is reused, with the pass that has it first."""
        return list(dict.fromkeys(item for found in self.reused.values() for item in found.items()))


def _is_straight(node: n.Map) -> bool:
    axis, *others = node.axes
    is_plain = all(isinstance(x, n.Let | n.Tasklet | n.Accumulate) for x in node.body)
    return is_plain and not others and axis.start == 0 and axis.step == 1


def _row_values(value: Expr, available: dict[Expr, n.Node]) -> Iterator[Expr]:
    """Yield the subexpressions that load along the row, but none inside an available one."""
    if _row_loads(value):
        yield value
        if isinstance(value, Op) and value not in available:
            for operand in value.args:
                yield from _row_values(operand, available)


@transformation
def hold_rows_in_registers(sdfg: SDFG, node: n.Map, threads: int = THREADS, each: int = 32) -> SDFG:
    """Give each row a block, and keep in registers what its passes would load or compute again.

    The row must be known to have at most `threads * each` elements. Safe because a value is reused
    only while nothing that it is computed from has been written.
    """
    if threads < WARP or threads % WARP or each < 1:
        raise ValueError(f"threads must be a multiple of {WARP}, and each at least 1")
    sdfg = map_to_blocks(sdfg, node)
    kernel = sdfg.binder(node.axes[0].name)
    reuse, names = RowReuse(sdfg, kernel), sdfg.fresh_names()
    if not facts_at(sdfg, next(iter(reuse.passes))).holds(at_most(reuse.length, threads * each)):
        cause = f"A row is not known to have at most {threads * each} elements."
        raise Refused(cause, node.source, "Try map_to_blocks.")
    thread = n.Axis.over(names.fresh("thread"), threads)
    batch = n.Axis(names.fresh("batch"), ZERO, Index.of(each), BATCH)
    slot = n.Axis.over(names.fresh("k"), BATCH)
    shape = thread.size, Index.of(each + -each % BATCH)
    arrays = {key: Container.dense(names.fresh("row"), key[0].dtype, shape) for key in reuse.held}
    registers = {key: x[thread.index, batch.index + slot.index] for key, x in arrays.items()}
    column = thread.index + threads * (batch.index + slot.index)

    def over_row(like: n.Map, *body: n.Node) -> n.Region:
        """Build a block map that runs a body for each batch of a thread that the row reaches."""
        reached = n.Branch(less(threads * batch.index, reuse.length), body)
        own = like.but(axes=(batch,), body=(reached,), schedule=n.Schedule.SEQUENTIAL)
        return clone([like.but(axes=(thread,), body=(own,))], names)

    def storing(held: Memlet, value: Expr, user: n.Node) -> n.Region:
        """Fill some registers. Unguarded and first, a batch's loads are in flight together."""
        lets = {x: n.Let(names.fresh(x.container), x) for x in _row_loads(value)}
        store = n.Tasklet(held, _replaced(value, {x: let.symbol for x, let in lets.items()}))
        nearest = {_COLUMN: minimum(column, reuse.length - 1)}
        steps = [x.substitute(nearest).but(source=user.source) for x in (*lets.values(), store)]
        copies = [
            clone((step.substitute({slot.name: Index.of(k)}) for step in steps), names)
            for k in range(BATCH)
        ]
        interleaved = (step for alike in zip(*copies, strict=True) for step in alike)
        return over_row(n.Map((), (), n.Schedule.BLOCK, source=user.source), *interleaved)

    def reusing(step: n.Node) -> dict[Expr, Memlet]:
        return {value: registers[value, first] for value, first in reuse.reused[step].items()}

    body: list[n.Node] = [n.Allocate(x.but(storage=Storage.THREAD)) for x in arrays.values()]
    for child in kernel.body:
        if child not in reuse.passes:
            body.append(child)
            continue
        steps = reuse.passes[child]
        fresh = {value: held for (value, first), held in registers.items() if first is child}
        for value, held in fresh.items():
            user = next(step for step in steps if value in step.value.walk())
            body += storing(held, _replaced(value, reusing(user)), user)
        reloading = (x.but(value=_replaced(x.value, reusing(x) | fresh)) for x in steps)
        guarded = n.Branch(less(column, reuse.length), tuple(reloading))
        slots = child.but(axes=(slot,), body=(guarded,), schedule=n.Schedule.SEQUENTIAL)
        body += over_row(child, slots.substitute({_COLUMN: column}))
    return sdfg.replace(kernel, kernel.but(body=tuple(body), threads=threads))


def _row_loads(value: Expr) -> list[Memlet]:
    return list(dict.fromkeys(memlet for memlet in loads(value) if _COLUMN in memlet.names))


def _replaced(term: Term, new: Mapping[Any, Expr]) -> Expr:
    """Replace the outermost subexpressions that are keys of `new`."""
    return new[term] if term in new else term.rebuild(lambda part: _replaced(part, new))


def has_separate_passes(node: n.Map) -> bool:
    """Whether all the loops in a map are maps directly in its body, of one length in every row."""
    passes, varying = list(inner_work(node.body)), node.inner_names
    return bool(passes) and all(
        isinstance(x, n.Map)
        and x in node.body
        and not any(axis.names & varying - {axis.name} for axis in x.axes)
        for x in passes
    )


@transformation
def split_rows_across_grid(sdfg: SDFG, node: n.Map, parts: int = 64) -> SDFG:
    """Give each pass over the rows a kernel, in which `parts` blocks share a row's reduction.

    A few long rows then fill the device. Safe when `fission` and `split_across_grid` are.
    """
    if parts < 1:
        raise ValueError("parts must be at least 1")
    return split_rows(sdfg, node, Index.of(parts))


def split_rows(sdfg: SDFG, node: n.Map, parts: Index) -> SDFG:
    """`split_rows_across_grid`, with a symbolic number of parts."""
    if type(node) is not n.Map or not is_outermost(sdfg, node) or not has_separate_passes(node):
        cause = "This is not an outermost map whose body is a series of maps over equal rows."
        raise Refused(cause, node.source, "Try map_to_blocks.")
    name, (first, *others) = node.axes[0].name, inner_work(node.body)
    position = node.body.index(first)
    is_reduction = isinstance(first, n.Reduce)
    if not is_reduction and not all(isinstance(x, n.Let) for x in node.body[:position]):
        cut = position
    else:
        cut = position + 1 if others or not is_reduction else len(node.body)
    if cut < len(node.body):
        sdfg = fission_with_expansion(sdfg, node, cut)
        _, region, place = sdfg.place(sdfg.binder(name))
        rest = region[place + 1]
        if isinstance(rest, n.Map) and has_separate_passes(rest):
            sdfg = split_rows(sdfg, rest, parts)
    if cut == position:
        return sdfg
    if not is_reduction:
        return merge_inner_map(sdfg, sdfg.binder(name))
    return in_partial_reductions(*with_own_accumulators(sdfg, sdfg.binder(name)), parts, True)
