"""Several turns of a time loop on a few rows at once, while those are in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.cost import magnitude, work
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import ZERO, Index, maximum, minimum, product
from dataflow.ir.memory import Container
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.memory.ring_buffers import attachments, keeps_positions

_BOOKKEEPING = n.Let | n.Attach | n.Bind


@dataclass(frozen=True)
class _Stage:
    """A statement of the loop, each of whose stores needs only rows near its own."""

    node: n.Node
    reaches: list[tuple[Access, int]]  # what it touches of the arrays that change, and how far off
    row: Index | None  # that an iteration of its first axis writes, if that is how it goes


def _refusal(node: n.Node) -> Refused:
    cause = "The turns do more than update rows from their neighbours."
    return Refused(cause, node.source, "Simplify first, and try rotate_buffers.")


def _stage(loop: n.Loop, node: n.Node, changed: set[str]) -> _Stage:
    touched = [a for a in accesses((node,)) if a.memlet.container in changed]
    is_guarded = isinstance(node, n.Branch) and node.condition.names.isdisjoint(changed)
    if not (is_guarded or isinstance(node, n.Map | n.Tasklet)):
        raise _refusal(node)
    if not all(a.memlet.index for a in touched):
        raise _refusal(node)
    rows = {access.memlet.index[0] for access in touched if access.writes}
    if len(rows) == 1:
        (row,) = rows
        distances = [(access.memlet.index[0] - row).constant for access in touched]
        if None in distances or row.names & loop.inner_names - node.inner_names:
            raise _refusal(node)
        reaches = [(a, abs(d or 0)) for a, d in zip(touched, distances, strict=True)]
        if type(node) is n.Map and node.axes[0].step == 1:
            if not (row - node.axes[0].index).names & node.inner_names:
                return _Stage(node, reaches, row)
    # Else it must be an edge: plain stores, each done by the tile that has its row.
    steps = [x for x in n.walk(node.children if is_guarded else [node]) if type(x) is not n.Map]
    steps = [x for x in steps if x.inputs or not isinstance(x, n.Let)]
    stores = [x for x in steps if isinstance(x, n.Tasklet) and x.writes <= changed]
    if stores != steps or not stores:
        raise _refusal(node)
    if len(stores) == 1:
        return _Stage(node, reaches, None)
    if any(
        m.index[0] != x.output.index[0] for x in stores for m in x.inputs if m.container in changed
    ):
        raise _refusal(node)
    return _Stage(node, [(access, 0) for access in touched], None)


def _stages(sdfg: SDFG, loop: n.Loop) -> list[_Stage]:
    """Through handles, any two arrays may be one. Their rows then are the same rows."""
    changed = memory_of(sdfg, loop.writes)
    changed |= {x.container.name for x in loop.body if isinstance(x, n.Attach)}
    changed = memory_of(sdfg, frozenset(changed))
    attached = attachments(loop)
    steps = [x for x in loop.body if not isinstance(x, _BOOKKEEPING)]
    if (
        loop.axis.step != 1
        or loop.errors
        or loop.exits
        or not steps
        or any(x.contains(n.Bind, n.Attach, n.Library) for x in steps)
        or any(isinstance(x, n.Let) and x.reads & changed for x in loop.body)
        or any(isinstance(x, n.Bind) and x.handle not in attached for x in loop.body)
        or any(c.names & loop.inner_names != {c.name} for c in attached.values())
        or not keeps_positions(sdfg, loop)
    ):
        raise _refusal(loop)
    stages = [_stage(loop, node, changed) for node in steps]
    sizes = [
        [magnitude(work(x.node)) for x in stages if (x.row is None) == is_edge]
        for is_edge in (0, 1)
    ]
    if not sizes[0] or max(sizes[1], default=0) >= max(sizes[0]):
        raise _refusal(loop)
    return stages


def _depths(sdfg: SDFG, stages: list[_Stage]) -> list[int]:
    """How far each stage of a turn must keep from a tile's edges, and last the next turn."""

    def gap(first: _Stage, second: _Stage) -> Iterator[int]:
        for a, near in first.reaches:
            memory = memory_of(sdfg, frozenset([a.memlet.container]))
            for b, far in second.reaches:
                if (a.writes or b.writes) and b.memlet.container in memory:
                    yield max(near, far)

    depths: list[int] = []
    for stage in stages:
        after = (
            depth + x
            for other, depth in zip(stages, depths, strict=False)
            for x in gap(other, stage)
        )
        depths.append(max(after, default=0))
    return [*depths, max(depths) + max(1, *(reach for x in stages for _, reach in x.reaches))]


@dataclass(frozen=True)
class Staging:
    """A loop of stencils as stages, each of which keeps further from the edges of a tile."""

    sdfg: SDFG
    stages: list[_Stage]
    depths: dict[n.Node, int]
    slope: int  # rows from one turn to the next

    @staticmethod
    def of(sdfg: SDFG, loop: n.Loop) -> Staging:
        stages = _stages(sdfg, loop)
        *depths, slope = _depths(sdfg, stages)
        return Staging(
            sdfg, stages, {x.node: k for x, k in zip(stages, depths, strict=True)}, slope
        )

    @property
    def arrays(self) -> list[Container]:
        touched = {a.memlet.container for x in self.stages for a in accesses((x.node,))}
        return [self.sdfg.containers[name] for name in sorted(touched)]

    def rows_in_cache(self, target: Target) -> Index:
        rank = max(len(x.shape) for x in self.arrays)
        sizes = (
            product(x.shape[1:]) * x.dtype.itemsize for x in self.arrays if len(x.shape) == rank
        )
        return Index.of(target.l2_bytes * 3 // 4) // maximum(sum(sizes, ZERO), 1)

    def turns(self, height: Index) -> Index:
        """Until nothing is left of a tile."""
        return (height - self.slope) // (2 * self.slope)

    def with_own_handles(self, loop: n.Loop, names: Names) -> list[n.Node]:
        """So that it leaves the buffers where they were, for another pass over the same turns."""
        own: list[n.Node] = []
        for handle, array in attachments(loop).items():
            first = array.but(name=names.fresh(array.name))
            copy = self.sdfg.containers[handle.container].but(name=names.fresh(handle.container))
            own += [n.Attach(first, handle), n.Allocate(copy), n.Bind(copy.whole, first.whole)]
            loop = loop.renamed({handle.container: copy.name})
        return [*own, loop]


@transformation
def tile_time(sdfg: SDFG, loop: n.Loop, rows: int = 0) -> SDFG:
    """Run several turns of a loop of stencils on `rows` rows at a time; by default, a cacheful.

    Tiles shrink in each step and need nothing from outside. A second phase fills the gaps.
    """
    if not isinstance(rows, int) or rows < 0:
        raise ValueError(f"rows must not be negative, not {rows!r}")
    return time_tiled(sdfg, loop, Target.of("cpu"), rows)


def time_tiled(sdfg: SDFG, loop: n.Loop, target: Target, rows: int = 0) -> SDFG:
    """`tile_time`, by default with tiles that fit a target's L2 cache."""
    staging, names = Staging.of(sdfg, loop), sdfg.fresh_names()
    stages, slope = staging.stages, staging.slope
    written = {a.memlet.container for x in stages for a, _ in x.reaches if a.writes}
    total = maximum(*(array.shape[0] for array in staging.arrays if array.name in written))
    fitting = minimum(staging.rows_in_cache(target), total // (2 * target.threads))
    height = n.Let(names.fresh("height"), Index.of(rows or fitting))
    high = Index.of(height.name)
    turns = n.Let(names.fresh("turns"), minimum(staging.turns(high), loop.axis.size))
    many = Index.of(turns.name)
    block, phase, tile = (
        n.Axis.over(names.fresh(name), size)
        for name, size in [
            ("block", (loop.axis.size + many - 1) // many),
            ("phase", Index.of(2)),
            ("tile", total // high + 2),
        ]
    )
    start = loop.axis.start + block.index * many
    part = loop.but(axes=(loop.axis.but(start=start, stop=minimum(start + many, loop.axis.stop)),))

    def clipped(stage: _Stage, depth: int) -> n.Region:
        inset = (loop.axis.index - start) * slope + depth
        low = tile.index * high + (1 - 2 * phase.index) * inset
        stop = (tile.index + 1 - phase.index) * high - (1 - 2 * phase.index) * inset
        if isinstance(node := stage.node, n.Map) and stage.row is not None:
            axis, shift = node.axes[0], stage.row - node.axes[0].index
            own = axis.but(
                start=maximum(axis.start, low - shift), stop=minimum(axis.stop, stop - shift)
            )
            return (node.but(axes=(own, *node.axes[1:]), schedule=n.Schedule.UNSCHEDULED),)

        def guarded(x: n.Node) -> list[n.Node] | None:
            row = x.outputs[0].index[0] if x.outputs else None
            return (
                None
                if row is None
                else [n.Branch(all_of(at_most(low, row), less(row, stop)), (x,))]
            )

        return rewrite([node], guarded)

    new = {x.node: clipped(x, staging.depths[x.node]) for x in stages}
    inner = part.but(body=tuple(y for x in loop.body for y in new.get(x, [x])))
    tiles = n.Map((tile,), clone(staging.with_own_handles(inner, names), names), source=loop.source)
    keeping = part.but(body=tuple(x for x in loop.body if isinstance(x, _BOOKKEEPING)))
    steps = (n.Loop((phase,), (tiles,)), *clone([keeping] * loop.contains(n.Attach), names))
    tiled = n.Loop((block,), steps, source=loop.source)
    return sdfg.replace(loop, height, turns, n.Branch(less(1, many), (tiled,), (loop,)))
