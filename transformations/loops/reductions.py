"""Reduction privatisation: partial reductions in a register, in SIMD lanes or on threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import aliases
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.analysis.combiners import may_reorder
from dataflow.analysis.cost import work
from dataflow.analysis.dependences import apart, find_dependence
from dataflow.analysis.overflow import are_far_from_overflow
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rewrite, split
from dataflow.ir.expr import less
from dataflow.ir.index import ZERO, Index, maximum, minimum, product
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.names import Names, stem
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation

_COST_OF_A_COPY = 16  # for each element of a private accumulator: to fill it and to fold it in
_COST_OF_A_SPARE_COPY = 512  # likewise, for a copy that may have no thread of its own


def accumulation(sdfg: SDFG, node: n.Reduce, name: str) -> tuple[Combiner, list[Access]]:
    """Return an accumulator's combiner and accesses. Refuse unless all use that combiner."""
    shared = {name, *sdfg.derived(aliases).get(name, ())}
    found = [a for a in accesses(node.body) if sdfg.resolve(a.memlet).container in shared]
    combiner = found[0].combiner if found else None
    if node.contains(n.View):
        raise Refused("The reduction holds a view.", node.source, "Try remove_views first.")
    expected = (combiner, name, sdfg.containers[name].dtype, None)
    uses = ((a.combiner, a.memlet.container, a.memlet.dtype, a.memlet.wcr) for a in found)
    if not combiner or any(use != expected for use in uses):
        cause = f"The reduction does more with {stem(name)} than accumulate in one way."
        raise Refused(cause, node.source, "Simplify first.")
    return combiner, found


def updates(sdfg: SDFG, node: n.Reduce, name: str) -> tuple[Combiner, list[Access]]:
    """Like `accumulation`, but refuse also unless the updates may be reassociated."""
    combiner, found = accumulation(sdfg, node, name)
    if not may_reorder(combiner):
        cause = f"The order in which {stem(name)} is combined must be kept."
        with config.override(math="fast"):
            advice = (
                'The setting math="fast" allows another order.' if may_reorder(combiner) else ""
            )
        raise Refused(cause, node.source, advice)
    return combiner, found


def _redirected(body: n.Region, place: Callable[[Memlet], Memlet | None]) -> n.Region:
    """Send each Accumulate to the element that `place` gives, unless it gives None."""

    def redirect(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Accumulate) and (output := place(node.output)):
            return [node.but(output=output)]
        if isinstance(node, n.Reduce):  # what was one accumulator may now be several
            inside = (m.container for child in n.walk(node.body) for m in child.outputs)
            new = [name for name in inside if moved.get(name) in node.accumulators]
            kept = [name for name in node.accumulators if name in node.writes]
            return [node.but(accumulators=tuple(dict.fromkeys([*kept, *new])))]
        return None

    outputs = [node.output for node in n.walk(body) if isinstance(node, n.Accumulate)]
    moved = {new.container: old.container for old in outputs if (new := place(old))}
    return rewrite(body, redirect)


@transformation
def accumulate_locally(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Accumulate into a scalar, and combine that into the array's element at the end.

    This is scalar replacement of the accumulator, which can then live in a register. Safe when the
    updates may be reassociated.
    """
    names, facts = sdfg.fresh_names(), facts_at(sdfg, node)
    scalars: dict[Memlet, Memlet] = {}
    before: list[n.Node] = []
    after: list[n.Node] = []
    for name in node.accumulators:
        container = sdfg.containers[name]
        if not container.shape and sdfg.declarations.get(name) in sdfg.place(node).region:
            continue
        combiner, found = updates(sdfg, node, name)
        for memlet in dict.fromkeys(access.memlet for access in found):
            if memlet.names.isdisjoint(node.inner_names):
                scalars[memlet] = (scalar := Container(names.fresh(name), memlet.dtype)).whole
                before += [n.Allocate(scalar), n.Tasklet(scalar.whole, combiner.neutral)]
                fold = n.Accumulate(memlet, scalar.whole, combiner, source=node.source)
                # The element need not exist if nothing was accumulated.
                exists = container.holds(memlet.index)
                after.append(fold if facts.holds(exists) else n.Branch(exists, (fold,)))
    if not scalars:
        cause = "No accumulator is one fixed element of an array."
        raise Refused(cause, node.source, "Try split_reduction.")
    return _with_folds(sdfg, node, [*before, *_redirected((node,), scalars.get), *after])


def _with_folds(sdfg: SDFG, node: n.Reduce, steps: list[n.Node]) -> SDFG:
    """Replace a reduction by `steps`, or refuse if those race in an enclosing map.

    The final combining step may touch elements that the reduction itself did not.
    """
    result = sdfg.replace(node, *steps)
    for outer in result.ancestors(steps[0]):
        if not isinstance(outer, n.Map) or outer.schedule is n.Schedule.SEQUENTIAL:
            continue
        if shared := set(node.accumulators) - outer.inner_names - set(outer.accumulated):
            facts, touched = facts_at(result, outer), accesses(outer.body)
            folds = [a for a in touched if a.writes and a.memlet.container in shared]
            if conflict := find_dependence(
                result, facts, folds, touched, outer.axes, apart(outer.axes)
            ):
                cause = "Folding the result in could clash with another iteration of an outer map."
                raise Refused(cause, node.source, "Try map_to_loop on that map first.", conflict)
    return result


@transformation
def split_reduction(
    sdfg: SDFG,
    node: n.Reduce,
    parts: int = 64,
    grain: int = 1,
    interleaved: bool = False,
    schedule: n.Schedule = n.Schedule.UNSCHEDULED,
) -> SDFG:
    """Split the first axis into up to `parts` partial reductions that run in parallel.

    Each chunk gets private accumulators, which are combined at the end. There are fewer chunks if
    one would get less than `grain` operations. A chunk is a contiguous range, or with `interleaved`
    a cyclic one. The result does not depend on the number of threads. Safe when the updates may be
    reassociated.
    """
    if parts < 1 or grain < 1:
        raise ValueError("parts and grain must be at least 1")
    return split_in_chunks(sdfg, node, parts, grain, interleaved, schedule)


def split_in_chunks(
    sdfg: SDFG,
    node: n.Reduce,
    parts: int,
    grain: int,
    interleaved: bool,
    schedule: n.Schedule,
    limits_copies: bool = False,
) -> SDFG:
    """Split a reduction into partial reductions, as `split_reduction` describes.

    With `limits_copies`, there are more than two chunks only while their private accumulators cost
    next to nothing.
    """
    names, facts = sdfg.fresh_names(), facts_at(sdfg, node)
    count, part = Index.of(names.fresh("parts")), Index.of(names.fresh("part"))
    copies = PrivateCopies(sdfg, node, names, count, parts)
    size = copies.size
    chunks = minimum(work(node) // (grain + _COST_OF_A_COPY * size), node.axes[0].size, parts)
    if limits_copies:
        pairs = work(node) // (2 * (grain + _COST_OF_A_SPARE_COPY * size))
        chunks = minimum(chunks, 2 * maximum(pairs, 1))
    whole = split(node.but(schedule=n.Schedule.UNSCHEDULED), 1)
    length = n.Let(names.fresh("share"), (node.axes[0].safe_size + count - 1) // count)
    if interleaved:
        chunk = cyclic_chunk(whole, part, count, names)
    else:
        chunk = contiguous_chunk(facts, whole, part, length.name)
    body = (*copies.fills(part), *copies.redirected(chunk, part))
    steps = [
        *([] if interleaved else [length]),
        *copies.allocations(),
        n.Map((n.Axis.over(str(part), count),), body, n.Schedule(schedule)),
        *copies.folds(facts, n.Schedule.SEQUENTIAL),
    ]
    steps = [step.but(source=node.source) for step in steps]
    if size.constant is None:  # the copies may cost more than all the work
        serial = clone([split(node, 1).but(schedule=n.Schedule.SEQUENTIAL)], names)
        steps = [n.Branch(less(1, count), tuple(steps), serial, source=node.source)]
    number = n.Let(str(count), facts.simplified(maximum(chunks, 1)), source=node.source)
    return _with_folds(sdfg, node, [number, *steps])


def cyclic_chunk(node: n.Map, part: Index, count: Index, names: Names) -> n.Map:
    """Restrict a map over one axis to every `count`-th iteration, from iteration `part`."""
    (axis,) = node.axes
    iteration = n.Axis.over(names.fresh(axis.name), (axis.safe_size - part + count - 1) // count)
    value = {axis.name: axis.value_at(iteration.index * count + part)}
    return node.but(axes=(iteration,), body=tuple(child.substitute(value) for child in node.body))


def contiguous_chunk(facts: Facts, node: n.Map, part: Index, length: str) -> n.Map:
    """Restrict a map over one axis to its `part`-th range of `length` iterations."""
    (axis,) = node.axes
    start = axis.start + part * (span := axis.step * Index.of(length))
    if axis.start.constant is None and not are_far_from_overflow(facts, axis.stop):
        # The range may end just below 2**63, and the last chunk must not pass that.
        stop = minimum(start, maximum(axis.start, axis.stop) - span) + span
    else:
        stop = minimum(start + span, axis.stop)
    return node.but(axes=(axis.but(start=start, stop=stop),))


class UpdatedPart(NamedTuple):
    """The part of an accumulator that a reduction may update: the axes along which it moves."""

    original: Container
    combiner: Combiner
    first: tuple[Index, ...]  # the index of one update
    moving: list[int]  # the axes on which the updates differ

    @staticmethod
    def of(sdfg: SDFG, node: n.Reduce, name: str) -> UpdatedPart:
        """Refuse unless the updates may be reassociated."""
        combiner, found = updates(sdfg, node, name)
        first = found[0].memlet.index
        moving = [
            k
            for k, index in enumerate(first)
            if index.names & node.inner_names or any(a.memlet.index[k] != index for a in found)
        ]
        return UpdatedPart(sdfg.containers[name], combiner, first, moving)

    @property
    def shape(self) -> tuple[Index, ...]:
        return tuple(self.original.shape[k] for k in self.moving)

    def position(self, update: Memlet) -> tuple[Index, ...]:
        """Return the index within the part of an element that is updated."""
        return tuple(update.index[k] for k in self.moving)

    def element(self, position: Sequence[Index]) -> Memlet:
        """Return the accumulator's element at an index within the part. It need not exist."""
        index = dict(enumerate(self.first)) | dict(zip(self.moving, position, strict=True))
        return self.original[list(index.values())]


class PrivateCopies:
    """The privatised accumulators of a reduction: a copy of each updated part for each chunk."""

    def __init__(self, sdfg: SDFG, node: n.Reduce, names: Names, count: Index, most: int) -> None:
        self.names, self.count = names, count
        self.copies: dict[str, tuple[UpdatedPart, Container]] = {}
        for name in node.accumulators:
            updated = UpdatedPart.of(sdfg, node, name)
            copies = count if updated.moving else Index.of(most)  # a constant size needs no heap
            shape, dtype = (copies, *updated.shape), updated.original.dtype
            self.copies[name] = updated, Container.dense(names.fresh(name), dtype, shape)
        self.size = sum((product(updated.shape) for updated, _ in self.copies.values()), ZERO)

    def allocations(self) -> list[n.Node]:
        return [n.Allocate(array) for _, array in self.copies.values()]

    def fills(self, part: Index) -> Iterator[n.Node]:
        """Yield the nodes that set the copies of one chunk to the identity."""
        for updated, array in self.copies.values():
            axes, index = axes_over(updated.shape, self.names)
            yield from parallel(axes, [n.Tasklet(array[part, *index], updated.combiner.neutral)])

    def redirected(self, chunk: n.Node, part: Index) -> n.Region:
        """Make a chunk accumulate into its own copies."""

        def place(memlet: Memlet) -> Memlet | None:
            if memlet.container not in self.copies:
                return None
            updated, array = self.copies[memlet.container]
            return array[part, *updated.position(memlet)]

        return _redirected((chunk,), place)

    def folds(self, facts: Facts, schedule: n.Schedule) -> Iterator[n.Node]:
        """Yield the nodes that combine all the copies into the original accumulators."""
        for updated, array in self.copies.values():
            axes, position = axes_over(updated.shape, self.names)
            part = n.Axis.over(self.names.fresh("part"), self.count)
            element = updated.element(position)
            fold = n.Accumulate(element, array[part.index, *position], updated.combiner)
            nest = parallel([part], [fold], [element.container], schedule)
            exists = updated.original.holds(element.index)
            is_known = facts.within(axes).holds(exists)
            yield from parallel(axes, nest if is_known else [n.Branch(exists, nest)])
