"""Data layout transformations: packing into local storage, transposition and blocking."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import may_be_unbound, memory_of
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.dependences import apart, find_dependence
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets
from dataflow.ir.effects import Effect
from dataflow.ir.expr import constant
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet, positions
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.memory.buffers import require_temporary

_BLOCK = 16


@transformation
def local_storage(
    sdfg: SDFG, scope: n.Scope, array: str | None = None, outside: bool = False
) -> SDFG:
    """Pack the bounding box of what one iteration reads of an array into a local copy.

    With `outside`, it packs what all iterations read, once. Safe when the loop does not write the
    array.
    """
    if scope.has(Effect.CALLS_HOST):
        raise Refused("The loop makes a call, which could change the array.", scope.source)
    if scope.contains(n.View):
        raise Refused("The loop holds a view.", scope.source, "Simplify first.")
    if scope.contains(n.Bind, n.Return):
        what = "returns" if scope.contains(n.Return) else "rebinds an array variable"
        raise Refused(f"The loop {what}.", scope.source)
    region = (scope,) if outside else scope.body
    reads, changed = accesses(region), memory_of(sdfg, scope.writes)
    fitting = [
        name
        for name in dict.fromkeys(access.memlet.container for access in reads)
        if array in (None, name, stem(name))
        and sdfg.containers[name].strides
        and name not in scope.inner_names
        and not may_be_unbound(sdfg, name)
        and changed.isdisjoint(memory_of(sdfg, frozenset([name])))
    ]
    if not fitting:
        cause = f"The loop does not just read {array or 'any array'}."
        raise Refused(cause, scope.source, "Name an array that it reads and never writes.")
    return _staged(sdfg, scope, sdfg.containers[fitting[0]], outside)


@transformation
def stage_updates(sdfg: SDFG, scope: n.Scope) -> SDFG:
    """Run a scope on a local copy of the box that it updates in an array, and copy that back.

    A small constant box then lives in registers. Safe when the scope has no effects, reaches the
    array by one name only, and no other iteration of an enclosing map touches the box.
    """
    if scope.effects or scope.contains(n.View, n.Bind, n.Attach):
        raise Refused("The loop has effects or aliases.", scope.source, "Try hoist_checks first.")
    written = [sdfg.containers[name] for name in sorted(scope.writes - scope.inner_names)]
    if len(written) != 1 or not written[0].strides or may_be_unbound(sdfg, written[0].name):
        raise Refused(
            "The loop does not update just one array.", scope.source, "Try fission first."
        )
    name, maps = written[0].name, [x for x in sdfg.ancestors(scope) if isinstance(x, n.Map)]
    has_alias = any(name in memory_of(sdfg, frozenset([x])) for x in scope.reads - {name})
    if has_alias or any(name in x.accumulated or x.has_wcr for x in maps):
        raise Refused(f"Something else may update {stem(name)} too.", scope.source)
    result = _staged(sdfg, scope, written[0], outside=True)
    for outer in (result.binder(x.axes[0].name) for x in maps if name not in x.inner_names):
        memory = memory_of(result, frozenset([name]))
        touched = [a for a in accesses(outer.body) if result.base_of(a.memlet.container) in memory]
        facts, others = facts_at(result, outer), apart(outer.axes)
        if conflict := find_dependence(result, facts, touched, touched, outer.axes, others):
            cause = "Another iteration of an outer map may touch the box."
            raise Refused(cause, scope.source, "Try map_to_loop on that map first.", conflict)
    return result


def _staged(sdfg: SDFG, scope: n.Scope, original: Container, outside: bool) -> SDFG:
    """Redirect the accesses to an array to a copy of their bounding box, which is copied back."""
    region, facts = (scope,) if outside else scope.body, facts_at(sdfg, scope)
    facts = facts if outside else facts.within(scope.axes)
    uses = [a.elementwise() for a in accesses(region) if a.memlet.container == original.name]
    spans = [_span(facts, uses, k, extent) for k, extent in enumerate(original.shape)]
    lows = [low for low, _ in spans]
    shape = tuple(facts.simplified(maximum(high - low, 0)) for low, high in spans)
    local = Container.dense(sdfg.fresh_names().fresh(original.name), original.dtype, shape)
    box = original.whole.at(list(map(add, lows, positions(len(shape)))), shape)

    def shifted(memlet: Memlet) -> Memlet:
        return memlet.but(index=tuple(i - low for i, low in zip(memlet.index, lows, strict=True)))

    moved = (map_memlets(node, [original.name], shifted) for node in region)
    before = n.Allocate(local), n.Copy(local.whole, box)
    after = [n.Copy(box, local.whole)] if original.name in scope.writes else []
    steps = [
        *(node.but(source=scope.source) for node in before),
        *(node.renamed({original.name: local.name}) for node in moved),
        *(node.but(source=scope.source) for node in after),
    ]
    return sdfg.replace(scope, *(steps if outside else [scope.but(body=tuple(steps))]))


def _span(facts: Facts, reads: list[Access], axis: int, extent: Index) -> tuple[Index, Index]:
    """Bound the indices of some reads on one axis, by a range within its extent."""
    lows, highs = [], []
    for read in reads:
        index, inner = read.memlet.index[axis], facts.within(read.axes)
        varying = frozenset(index.names.union(*(a.names for a in read.axes)) - facts.bounds.keys())
        low, high = inner.upper_bound(-index, varying), inner.upper_bound(index, varying)
        lows.append(ZERO if low is None else -low)
        highs.append(extent if high is None else high + 1)
    low, high = maximum(minimum(*lows), 0), minimum(maximum(*highs), extent)
    return facts.simplified(low), facts.simplified(high)


@transformation
def change_layout(
    sdfg: SDFG, allocation: n.Allocate, layout: str | Sequence[int] = "transposed"
) -> SDFG:
    """Store a temporary "transposed", with its axes in a given order, or "blocked".

    Blocked, `[..., m, n]` lies at `[..., n // 16, m // 16, m % 16, n % 16]`, and padding is zero.
    For an argument, apply local_storage with `outside=True` first.
    """
    old, rank = allocation.container, len(allocation.container.shape)
    order = tuple(range(rank))[::-1] if layout in ("transposed", "blocked") else layout
    if isinstance(order, str):
        raise ValueError(
            f'layout must be "transposed", "blocked" or an order of axes, not {layout!r}'
        )
    require_temporary(sdfg, allocation)
    if rank < 2 or sorted(order) != list(range(rank)):
        cause = f"{stem(old.name)} has {rank} axes, which this layout does not fit."
        advice = "Choose an array with two or more axes, and list each once."
        raise Refused(cause, allocation.source, advice)

    def placed(index: Sequence[Index]) -> tuple[Index, ...]:
        if layout != "blocked":
            return tuple(index[k] for k in order)
        *batch, row, column = index
        return (*batch, column // _BLOCK, row // _BLOCK, row % _BLOCK, column % _BLOCK)

    shape = placed(old.shape)
    if layout == "blocked":
        blocks = ((extent + _BLOCK - 1) // _BLOCK for extent in old.shape[:-3:-1])
        shape = (*old.shape[:-2], *blocks, Index.of(_BLOCK), Index.of(_BLOCK))
    new = Container.dense(old.name, old.dtype, shape).but(storage=old.storage)
    steps: list[n.Node] = [allocation.but(container=new)]
    if layout == "blocked":
        steps.append(n.Fill(new.whole, constant(0, new.dtype), source=allocation.source))
    _, region, position = sdfg.place(allocation)
    for node in region[position + 1 :]:
        steps.append(map_memlets(node, [old.name], lambda m: m.but(index=placed(m.index))))
    return sdfg.replace_region(allocation, (*region[:position], *steps))
