"""Time tiling: running several time steps of a stencil loop on a few rows that stay in cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dataflow.analysis.accesses import Access, accesses
from dataflow.analysis.aliases import memory_of
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, rewrite
from dataflow.ir.expr import all_of, at_most, less
from dataflow.ir.index import ZERO, Index, maximum, minimum, product
from dataflow.ir.memory import Container
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.memory.ring_buffers import attachments, keeps_positions

_BOOKKEEPING = n.Let | n.Attach | n.Bind


class _Stage(Frozen):
    """A statement of the time loop whose stores each depend only on nearby rows."""

    node: n.Node
    radii: list[tuple[Access, int]]  # accesses to arrays that change, with row distances
    row: Index | None  # the row that an iteration of the first axis writes; None for a boundary


def _refusal(node: n.Node, cause: str) -> Refused:
    advice = "Choose a loop whose statements update rows from their neighbours."
    return Refused(cause, node.source, advice)


def _stage(loop: n.Loop, node: n.Node, changed: set[str]) -> _Stage:
    """Classify a statement as a sweep over rows or a boundary update, and find its radii."""
    touched = [a for a in accesses((node,)) if a.memlet.container in changed]
    is_guarded = isinstance(node, n.Branch) and node.condition.names.isdisjoint(changed)
    if not (is_guarded or isinstance(node, n.Map | n.Tasklet)):
        raise _refusal(node, "A statement of the loop is not a map or a store.")
    if not all(a.memlet.index for a in touched):
        raise _refusal(node, "A statement uses a scalar that the loop changes.")
    rows = {access.memlet.index[0] for access in touched if access.writes}
    if len(rows) == 1:
        (row,) = rows
        distances = [(access.memlet.index[0] - row).constant for access in touched]
        if None in distances:
            raise _refusal(node, "A row is read at no constant distance from the row written.")
        if row.names & loop.inner_names - node.inner_names:
            raise _refusal(node, "The row that is written depends on the time step.")
        radii = [(a, abs(d or 0)) for a, d in zip(touched, distances, strict=True)]
        if type(node) is n.Map and node.axes[0].step == 1:
            if not (row - node.axes[0].index).names & node.inner_names:
                return _Stage(node, radii, row)
    # Else it must be a boundary update: plain stores, each done by the tile that has its row.
    steps = [x for x in n.walk(node.children if is_guarded else [node]) if type(x) is not n.Map]
    steps = [x for x in steps if x.inputs or not isinstance(x, n.Let)]
    stores = [x for x in steps if isinstance(x, n.Tasklet) and x.writes <= changed]
    if stores != steps or not stores:
        raise _refusal(node, "A statement neither sweeps the rows nor just stores to a boundary.")
    if len(stores) == 1:
        return _Stage(node, radii, None)
    read = ((m, x.output) for x in stores for m in x.inputs if m.container in changed)
    if any(memlet.index[0] != output.index[0] for memlet, output in read):
        raise _refusal(node, "A boundary update with several stores reads another row.")
    return _Stage(node, [(access, 0) for access in touched], None)


def _stages(sdfg: SDFG, loop: n.Loop) -> list[_Stage]:
    """Check that a loop can be time-tiled, and give its stages.

    Arrays behind handles may alias. If they do, equal row numbers are the same rows.
    """
    changed = memory_of(sdfg, loop.writes)
    changed |= {x.container.name for x in loop.body if isinstance(x, n.Attach)}
    changed = memory_of(sdfg, frozenset(changed))
    attached = attachments(loop)
    steps = [x for x in loop.body if not isinstance(x, _BOOKKEEPING)]
    if loop.axis.step != 1:
        raise _refusal(loop, "The step of the loop is not 1.")
    if loop.errors or loop.exits:
        raise _refusal(loop, "The loop may raise." if loop.errors else "The loop may end early.")
    if any(x.contains(n.Library) for x in steps):
        raise _refusal(loop, "The loop calls a library routine.")
    if any(isinstance(x, n.Let) and x.reads & changed for x in loop.body):
        raise _refusal(loop, "A value for the whole time step is read from an array that changes.")
    if (
        any(x.contains(n.Bind, n.Attach) for x in steps)
        or any(isinstance(x, n.Bind) and x.handle not in attached for x in loop.body)
        or any(c.names & loop.inner_names != {c.name} for c in attached.values())
        or not keeps_positions(sdfg, loop)
    ):
        raise _refusal(loop, "The arrays are not a fixed set of buffers with one layout.")
    stages = [_stage(loop, node, changed) for node in steps]
    if all(stage.row is None for stage in stages):
        raise _refusal(loop, "No statement of the loop sweeps the rows of an array.")
    return stages


def _depths(sdfg: SDFG, stages: list[_Stage]) -> dict[n.Node, int]:
    """Give each stage's inset from the edges of a tile."""

    def gap(first: _Stage, second: _Stage) -> Iterator[int]:
        for a, near in first.radii:
            memory = memory_of(sdfg, frozenset([a.memlet.container]))
            for b, far in second.radii:
                if (a.writes or b.writes) and b.memlet.container in memory:
                    yield max(near, far)

    depths: dict[n.Node, int] = {}
    for k, stage in enumerate(stages):
        after = (depths[other.node] + x for other in stages[:k] for x in gap(other, stage))
        depths[stage.node] = max(after, default=0)
    return depths


class Staging(Frozen):
    """The stages of a stencil loop, each inset further from a tile's edges than those it needs."""

    sdfg: SDFG
    stages: list[_Stage]
    depths: dict[n.Node, int]
    slope: int  # rows by which each edge of a tile moves in a time step

    @staticmethod
    def of(sdfg: SDFG, loop: n.Loop) -> Staging:
        """Analyse a loop, or refuse it if time tiling would be illegal."""
        stages = _stages(sdfg, loop)
        depths, widest = _depths(sdfg, stages), max(1, *(r for x in stages for _, r in x.radii))
        return Staging(sdfg, stages, depths, max(depths.values()) + widest)

    @property
    def arrays(self) -> list[Container]:
        touched = {a.memlet.container for x in self.stages for a in accesses((x.node,))}
        return [self.sdfg.containers[name] for name in sorted(touched)]

    def rows_in_cache(self, target: Target) -> Index:
        """How many rows of all the arrays fit in three quarters of L2."""
        rank = max(len(x.shape) for x in self.arrays)
        largest = (x for x in self.arrays if len(x.shape) == rank)
        sizes = (product(x.shape[1:]) * x.dtype.itemsize for x in largest)
        return Index.of(target.l2_bytes * 3 // 4) // maximum(sum(sizes, ZERO), 1)

    def time_steps(self, height: Index) -> Index:
        """How many time steps a tile of this height lasts before it has shrunk to nothing."""
        return (height - self.slope) // (2 * self.slope)

    def inset(self, node: n.Node, time: n.Axis) -> Index:
        """How far a node's rows lie from a tile's edges, in the current step of a block."""
        return (time.index - time.start) * self.slope + self.depths.get(node, 0)

    def with_own_handles(self, loop: n.Loop, names: Names) -> list[n.Node]:
        """Give a loop private handles, so that another pass can replay the same buffer swaps."""
        own: list[n.Node] = []
        for handle, array in attachments(loop).items():
            first = array.but(name=names.fresh(array.name))
            copy = self.sdfg.containers[handle.container].but(name=names.fresh(handle.container))
            own += [n.Attach(first, handle), n.Allocate(copy), n.Bind(copy.whole, first.whole)]
            loop = loop.renamed({handle.container: copy.name})
        return [*own, loop]


def in_time_blocks(
    loop: n.Loop, steps: Index, names: Names, block: Callable[[n.Loop], n.Region], plain: n.Node
) -> list[n.Node]:
    """Strip-mine a time loop into blocks of `steps`, or run `plain` if that is less than two.

    `block` builds the code for one block from the loop over its time steps.
    """
    many = Index.of(names.fresh("turns"))
    blocks = n.Axis.over(names.fresh("block"), (loop.axis.size + many - 1) // many)
    start = loop.axis.start + blocks.index * many
    within = loop.axis.but(start=start, stop=minimum(start + many, loop.axis.stop))
    blocked = n.Loop((blocks,), block(loop.but(axes=(within,))), source=loop.source)
    choice = n.Branch(less(1, many), (blocked,), (plain,), source=loop.source)
    return [n.Let(str(many), steps), choice]


@transformation
def tile_time(sdfg: SDFG, loop: n.Loop, rows: int = 0) -> SDFG:
    """Time-tile a loop of stencils: run several time steps on `rows` rows at a time.

    By default a tile fills the L2 cache. The tiles are trapezoids that shrink in each step, so they
    are independent. A second phase of growing tiles fills the gaps (split tiling). Safe when each
    store depends only on rows at a constant distance.
    """
    if not isinstance(rows, int) or rows < 0:
        raise ValueError(f"rows must not be negative, not {rows!r}")
    return time_tiled(Staging.of(sdfg, loop), loop, Target.of("cpu"), rows)


def time_tiled(staging: Staging, loop: n.Loop, target: Target, rows: int = 0) -> SDFG:
    """`tile_time`, by default with tiles that fit a target's L2 cache."""
    sdfg, names = staging.sdfg, staging.sdfg.fresh_names()
    written = {a.memlet.container for x in staging.stages for a, _ in x.radii if a.writes}
    total = maximum(*(array.shape[0] for array in staging.arrays if array.name in written))
    fitting = minimum(staging.rows_in_cache(target), total // (2 * target.threads))
    height = n.Let(names.fresh("height"), Index.of(rows or fitting))
    high = Index.of(height.name)
    phase = n.Axis.over(names.fresh("phase"), 2)
    tile = n.Axis.over(names.fresh("tile"), total // high + 2)

    def clipped(stage: _Stage, time: n.Axis) -> n.Region:
        """Restrict a stage to the rows of the current tile."""
        inset = staging.inset(stage.node, time)
        low = tile.index * high + (1 - 2 * phase.index) * inset
        stop = (tile.index + 1 - phase.index) * high - (1 - 2 * phase.index) * inset
        if isinstance(node := stage.node, n.Map) and stage.row is not None:
            axis, shift = node.axes[0], stage.row - node.axes[0].index
            first, last = maximum(axis.start, low - shift), minimum(axis.stop, stop - shift)
            own = axis.but(start=first, stop=last)
            return (node.but(axes=(own, *node.axes[1:]), schedule=n.Schedule.UNSCHEDULED),)

        def guarded(x: n.Node) -> list[n.Node] | None:
            if not x.outputs:
                return None
            row = x.outputs[0].index[0]
            return [n.Branch(all_of(at_most(low, row), less(row, stop)), (x,))]

        return rewrite([node], guarded)

    def block(part: n.Loop) -> n.Region:
        new = {x.node: clipped(x, part.axis) for x in staging.stages}
        inner = part.but(body=tuple(y for x in loop.body for y in new.get(x, [x])))
        own = clone(staging.with_own_handles(inner, names), names)
        phases = n.Loop((phase,), (n.Map((tile,), own, source=loop.source),))
        # The tiles swap only their private handles.
        swaps = part.but(body=tuple(x for x in loop.body if isinstance(x, _BOOKKEEPING)))
        return (phases, *clone([swaps], names)) if loop.contains(n.Attach) else (phases,)

    steps = minimum(staging.time_steps(high), loop.axis.size)
    return sdfg.replace(loop, height, *in_time_blocks(loop, steps, names, block, loop))
