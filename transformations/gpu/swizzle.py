"""Swizzle: vector loads and stores on a GPU, in the loops that are marked for them."""

from __future__ import annotations

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes
from dataflow.analysis.kernels import block_maps, is_block_map, is_kernel, kernel_around
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, map_memlets, rewrite, split, within_tile
from dataflow.ir.expr import FALSE, TRUE, all_of, at_most, equal
from dataflow.ir.index import ZERO, Index
from dataflow.ir.memory import Container, Memlet, Storage, positions
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import note, transformation
from dataflow.transformations.gpu.memory import has_vector_type, placed

Aligned = dict[Memlet, Expr]  # accesses, each with what its alignment needs
_LANES = (2, 4)


def _lanes_of(node: n.Map) -> int:
    """Give the vector width, 2 or 4, of a straight-line map of so many iterations, else 0.

    The count may be smaller at the end of a range.
    """
    axis = node.axes[-1]
    ends = call.args if (call := axis.stop.call) and call.function == "min" else (axis.stop,)
    counts = [(end - axis.start).constant for end in ends]
    is_plain = all(
        isinstance(x, n.Let | n.Tasklet | n.Accumulate)
        or (isinstance(x, n.Allocate) and not x.container.shape)
        for x in node.body
    )
    return next((k for k in _LANES if k in counts and is_plain and axis.step == 1), 0)


@transformation
def pragma_swizzle(sdfg: SDFG, node: n.Map, lanes: int = 4) -> SDFG:
    """Mark an innermost map of 2 or 4 iterations for vector loads and stores on a GPU.

    A longer last axis is first split into runs of `lanes`. A map around such loops marks them all.
    """
    if lanes not in _LANES:
        raise ValueError(f"lanes must be 2 or 4, not {lanes!r}")
    if any(child.contains(n.Map) for child in node.body):
        return sdfg.replace(node, node.but(body=rewrite(node.body, _marked)))
    if not (is_kernel(node) or is_block_map(node)) and (marked := _marked(node)):
        return sdfg.replace(node, *marked)
    *outer, axis = node.axes
    runs = axis.but(name=sdfg.fresh_names().fresh(f"{stem(axis.name)}_run"), step=lanes)
    inner = within_tile(axis, runs)
    loop = node.but(axes=(inner,), schedule=n.Schedule.SWIZZLE, threads=0, id=0)
    if axis.step != 1:
        raise Refused(f"The step of {stem(axis.name)} is not 1.", node.source)
    if not _lanes_of(loop):
        what = "a branch" if node.contains(n.Branch) else "more than scalar code"
        if any(child.contains(n.Loop, n.While) for child in node.body):
            what = "a loop"
        raise Refused(f"The body holds {what}.", node.source, "Choose a straight-line map.")
    if node.schedule is n.Schedule.SWIZZLE:
        return sdfg
    return sdfg.replace(node, node.but(axes=(*outer, runs), body=(loop,)))


def _marked(node: n.Node) -> list[n.Node] | None:
    """Give a sequential map of 2 or 4 iterations the swizzle schedule. None for any other node."""
    serial = (n.Schedule.UNSCHEDULED, n.Schedule.SEQUENTIAL)
    if not (isinstance(node, n.Map) and node.schedule in serial and _lanes_of(node)):
        return None
    loop = node.but(axes=node.axes[-1:], schedule=n.Schedule.SWIZZLE)
    return [node.but(axes=node.axes[:-1], body=(loop.but(id=0),)) if node.axes[1:] else loop]


def alignment(sdfg: SDFG, node: n.Node, run: Memlet) -> Expr:
    """Give the condition on strides under which a run of elements is an aligned vector."""
    array, lanes = sdfg.containers[run.container], run.shape[0].constant
    is_plain = run.dtype == array.dtype and has_vector_type(run.dtype)
    if not is_plain or lanes not in _LANES or array.strides_of(run) != (1,):
        return FALSE

    def is_aligned(offset: Index) -> bool:
        for outer in sdfg.ancestors(node):
            for axis in reversed(getattr(outer, "axes", ())):
                offset = offset.substitute({axis.name: axis.value_at(axis.index)})
        return offset % lanes == 0

    if is_aligned(array.offset(run.first.index)):
        return TRUE
    known = tuple(ZERO if stride.constant is None else stride for stride in array.strides)
    if not is_aligned(array.but(strides=known).offset(run.first.index)):
        return FALSE
    return all_of(*(equal(s % lanes, 0) for s in array.strides if s.constant is None))


def is_vector_access(sdfg: SDFG, node: n.Node) -> bool:
    """Whether a node is a copy that one vector instruction can do."""
    if not isinstance(node, n.Copy) or len(node.output.shape) != 1 or config.disable_swizzle:
        return False
    kinds = {sdfg.containers[m.container].storage: m for m in (node.output, node.input)}
    run = kinds.get(Storage.DEVICE) or kinds.get(Storage.SHARED)
    if run is None or Storage.VECTOR not in kinds:
        return False
    return facts_at(sdfg, node).holds(alignment(sdfg, node, run))


def swizzle(sdfg: SDFG) -> SDFG:
    """Unroll the lanes of each marked loop, between vector loads and vector stores."""
    return sdfg if config.disable_swizzle else everywhere(sdfg, n.Map, _swizzle_if_marked)


def _swizzle_if_marked(sdfg: SDFG, node: n.Map) -> SDFG:
    is_forced = config.force_swizzle and node.schedule is n.Schedule.SEQUENTIAL
    parent = sdfg.parents[node]
    is_remainder = isinstance(parent, n.Branch) and parent.contains(n.Copy)
    if not (node.schedule is n.Schedule.SWIZZLE or (is_forced and not is_remainder)):
        return sdfg
    if len(node.axes) > 1 and _lanes_of(node):
        outer = split(node, len(node.axes) - 1).but(schedule=n.Schedule.SEQUENTIAL)
        return sdfg.replace(node, outer)
    kernel, around = kernel_around(sdfg, node), sdfg.ancestors(node)
    is_in_thread = kernel and (any(map(is_block_map, around)) or not block_maps(kernel))
    reads, writes = vector_accesses(sdfg, node) if is_in_thread else ({}, {})
    if reads or writes or not is_forced:
        place = f" at {node.source.place}" if node.source else ""
        note(f"swizzle{place}: {len(reads)} vector reads, {len(writes)} vector writes")
    return _with_vectors(sdfg, node, reads, writes) if reads or writes else sdfg


def vector_accesses(sdfg: SDFG, node: n.Map) -> tuple[Aligned, Aligned]:
    """Find the reads that can be hoisted above all lanes, and the writes that can sink below."""
    if not _lanes_of(node) or has_ordered_writes(sdfg, node.body):
        return {}, {}
    kernel = kernel_around(sdfg, node)
    held = placed(sdfg, kernel) if kernel else {}
    early: dict[Memlet, bool] = {}
    late: dict[Memlet, bool] = {}
    for position, step in enumerate(node.body):
        written = {name for x in node.body[:position] for name in memory_of(sdfg, x.writes)}
        used = {name for x in node.body[position + 1 :] for name in memory_of(sdfg, x.names)}
        early |= {memlet: memlet.container not in written for memlet in step.inputs}
        is_store = isinstance(step, n.Tasklet)
        late |= {memlet: is_store and memlet.container not in used for memlet in step.outputs}

    def aligned(can_move: dict[Memlet, bool]) -> Aligned:
        needs = {
            memlet: alignment(sdfg, node, _run(node, memlet))
            for memlet in filter(can_move.get, can_move)
            if memlet.names & node.inner_names == {node.axes[-1].name}
            and held.get(memlet.container, Storage.SHARED) is Storage.SHARED
        }
        return {memlet: need for memlet, need in needs.items() if need != FALSE}

    return aligned(early), aligned(late)


def _run(node: n.Map, element: Memlet) -> Memlet:
    """Widen an element's memlet to the elements that all lanes access."""
    axis = node.axes[-1]
    moved = element.substitute({axis.name: axis.start + positions(1)[0]})
    return moved.but(shape=(Index.of(_lanes_of(node)),))


def _with_vectors(sdfg: SDFG, node: n.Map, reads: Aligned, writes: Aligned) -> SDFG:
    """Replace a marked loop by vector code, with a scalar fallback if alignment is unproved."""
    names, lanes, (axis,) = sdfg.fresh_names(), _lanes_of(node), node.axes

    def vector_for(memlet: Memlet) -> Container:
        vector = Container.dense(names.fresh(memlet.container), memlet.dtype, (Index.of(lanes),))
        return vector.but(storage=Storage.VECTOR)

    loaded, stored = ({memlet: vector_for(memlet) for memlet in found} for found in (reads, writes))
    last = {x.output: x for x in node.body if isinstance(x, n.Tasklet) and x.output in stored}

    def in_lane(old: n.Node, lane: Index) -> n.Node:
        def held(memlet: Memlet) -> Memlet:
            return loaded[memlet][lane,] if memlet in loaded else memlet

        new = old.map_values(lambda value: map_memlets(value, old.reads, held))
        if isinstance(old, n.Tasklet) and last.get(old.output) is old:
            new = new.but(output=stored[old.output][lane,])
        return new.substitute({axis.name: axis.start + lane})

    steps: list[n.Node] = [n.Allocate(vector) for vector in (*loaded.values(), *stored.values())]
    steps += [n.Copy(vector.whole, _run(node, memlet)) for memlet, vector in loaded.items()]
    for lane in map(Index.of, range(lanes)):
        steps += clone([in_lane(old, lane) for old in node.body], names)
    steps += [n.Copy(_run(node, memlet), vector.whole) for memlet, vector in stored.items()]
    facts = facts_at(sdfg, node)
    needs = [at_most(axis.start + lanes, axis.stop), *reads.values(), *writes.values()]
    if unproved := [part for part in dict.fromkeys(needs) if not facts.holds(part)]:
        rest = node.but(schedule=n.Schedule.SEQUENTIAL)
        return sdfg.replace(node, n.Branch(all_of(*unproved), tuple(steps), (rest,)))
    sdfg = sdfg.replace(node, *steps)
    for name in sorted(node.names & sdfg.declarations.keys()):  # storage is checked again later
        small = (declaration := sdfg.declarations[name]).container
        if small.shape == (lanes,) and has_vector_type(small.dtype):
            vector = small.but(storage=Storage.VECTOR)
            sdfg = sdfg.replace(declaration, declaration.but(container=vector))
    return sdfg
