"""The `distribute` transformation: prepare a graph, partition it, and fall back where stuck."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.collectives import Split, layouts
from dataflow.ir.edit import rewrite
from dataflow.ir.names import stem
from dataflow.ir.routines import LAPACK_RECHECK
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.fallbacks import fallback
from dataflow.transformations.distribution.messages import optimize_messages
from dataflow.transformations.distribution.nests import Portion
from dataflow.transformations.distribution.partition import Partition, Serial
from dataflow.transformations.distribution.products import Irregular
from dataflow.transformations.distribution.signature import Entry
from dataflow.transformations.distribution.splits import Splits, Stuck, infer_splits, order_of
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.registry import hint, transformation
from dataflow.transformations.loops.nests import unflatten
from dataflow.transformations.lower.copy_expansions import copy_to_map
from dataflow.transformations.lower.library import expand_library
from dataflow.transformations.pipelines.cpu_stencils import profitable_staging, ready_for_time_tiles
from dataflow.transformations.pipelines.optimize import parallelize
from dataflow.transformations.pipelines.profitability import inline_if_cheap
from dataflow.transformations.pipelines.simplify import lower, simplify


@transformation
def distribute(
    sdfg: SDFG,
    arrays: Sequence[str] | None = None,
    axis: int | Sequence[int] = 0,
    apart: Sequence[str] = (),
    turns: int = 1,
) -> SDFG:
    """Block-distribute some arguments along `axis` over a line of ranks, and partition the work.

    The owner of a row computes it, and halo exchanges and all-reduces are inserted. By default
    `arrays` are the first with the most axes and those as long as it. Arrays of one extent are cut
    at the same rows, unless they are `apart`. A loop of stencils may run up to `turns` time steps
    in its interior before any at the edges. Apply it again for each further direction of a grid.
    Given plain arrays, the graph runs as one rank.
    """
    given = _seeds(sdfg, arrays, axis, apart)
    sdfg = _prepared(sdfg, turns) if given else lower(sdfg)
    own, splits = frozenset(sdfg.containers), given
    whole: set[str] = set()
    serial: set[n.Node] = set()
    while True:
        optional: set[str] = set()
        try:
            # A product says how its output is split as its loops would.
            as_loops = everywhere(sdfg, n.Library, expand_library)
            splits, optional = infer_splits(as_loops, given, whole)
            return _partitioned(sdfg, given, splits, turns, serial)
        except Irregular as irregular:
            sdfg = expand_library(sdfg, *irregular.args)
        except Stuck as stuck:
            if rewritten := fallback(sdfg, stuck.node, splits, own):
                sdfg = rewritten
            elif isinstance(stuck, Serial):
                serial.add(stuck.node)
            elif blamed := optional & stuck.node.names or optional:
                whole |= blamed
            else:
                raise Refused(stuck.cause, stuck.source, stuck.advice) from None


def _seeds(
    sdfg: SDFG, names: Sequence[str] | None, axis: int | Sequence[int], apart: Sequence[str]
) -> Splits:
    """Validate the options, and give the split of each chosen argument."""
    arguments = {x.name: x for x in sdfg.arguments}
    parameters = [p.name for p in sdfg.signature.parameters]
    if names is None and isinstance(axis, int):
        given = parameters[: len(parameters) - len(sdfg.signature.captured)]
        fit = [x for x in sdfg.arguments if x.name in given and 0 <= axis < len(x.shape)]
        if first := max(fit, key=lambda x: len(x.shape), default=None):
            names = [x.name for x in fit if x.shape[axis] == first.shape[axis]]
    if names is None:
        raise Refused(f"No argument has an axis {axis}.", advice="Choose `arrays` and `axis`.")
    if sdfg.signature.shared:
        group = next(iter(sdfg.signature.shared))
        cause = f"{' and '.join(parameters[k] for k in group)} overlap, and one is written."
        raise Refused(cause, advice="Distribute a copy of one.")
    names = [names] if isinstance(names, str) else names
    axes = [axis] * len(names) if isinstance(axis, int) else list(axis)
    done = {
        (parameters[k], split.axis)
        for step in layouts(sdfg.signature.callbacks)
        for k, split in zip(step.parameters, step.splits, strict=True)
    }
    leaders: dict[object, int] = {}
    seeds = {}
    for name, own in zip(names, axes, strict=True):
        if name not in arguments:
            suggestion = hint(name, arguments)
            raise ValueError(f"there is no array {name!r} among the arguments{suggestion}")
        array = arguments[name]
        if not 0 <= own < len(array.shape):
            raise Refused(f"{name} has no axis {own}.", advice="Choose another axis.")
        if (name, own) in done:
            raise Refused(f"Axis {own} of {name} is split already.", advice="Choose another axis.")
        if order_of(array) is None:
            raise Refused(f"{name} is not a packed array.", advice="Pass a contiguous copy.")
        key = name if name in apart else array.shape[own]
        seeds[name] = Split(own, leaders.setdefault(key, parameters.index(name)))
    return seeds


def _prepared(sdfg: SDFG, turns: int) -> SDFG:
    """Normalise a graph, so that unscheduled maps and matrix products do all the work."""

    def unscheduled(node: n.Node) -> list[n.Node] | None:
        if isinstance(node, n.Map) and node.schedule is not n.Schedule.SEQUENTIAL:
            return [node.but(schedule=n.Schedule.UNSCHEDULED, threads=0)]
        return [] if isinstance(node, n.Barrier | n.Move) else None

    def expand_thin(sdfg: SDFG, node: n.Library) -> SDFG:
        return expand_library(sdfg, node) if len(node.output.shape) < 2 else sdfg

    def without_recheck(node: n.Node) -> list[n.Node] | None:
        """Drop the LAPACK fallback of a solver, which would need all the matrices on one rank."""
        return [] if isinstance(node, n.Nested) and stem(node.label) == LAPACK_RECHECK else None

    sdfg = lower(sdfg.with_body(rewrite(sdfg.body, without_recheck)))
    sdfg = everywhere(sdfg.with_body(rewrite(sdfg.body, unscheduled)), n.Library, expand_thin)
    sdfg = everywhere(sdfg, n.Copy | n.Fill, copy_to_map)
    sdfg = everywhere(sdfg, n.Loop, parallelize)
    while (rows := everywhere(sdfg, n.Map, unflatten)) is not sdfg:
        sdfg = rows
    # An array that is never made needs no halo.
    inline = partial(inline_if_cheap, target=Target.of("cpu"))
    while (inlined := everywhere(sdfg, n.Map, inline)) is not sdfg:
        sdfg = simplify(inlined)
    for name in [x.axis.name for x in sdfg.walk() if isinstance(x, n.Loop) and turns > 1]:
        with suppress(Refused):
            # The new buffers are kept only if the loop can then be staged.
            sdfg = profitable_staging(*ready_for_time_tiles(sdfg, sdfg.binder(name))).sdfg
    return sdfg


def _partitioned(
    sdfg: SDFG, given: Splits, splits: Splits, turns: int, serial: set[n.Node]
) -> SDFG:
    """Build the graph of one rank for the given splits, or raise `Stuck`."""
    blocks = Blocks(sdfg, splits, len(layouts(sdfg.signature.callbacks)))
    entry, partition = Entry(blocks, given), Partition(blocks, given, turns, serial)
    body = partition.region(sdfg.body, Portion())
    sdfg = optimize_messages(entry.finish(body, partition.results.forms), blocks)
    used = [x.function for x in sdfg.walk() if isinstance(x, n.HostCall)]
    calls = dict(sdfg.signature.callbacks)
    calls.update((name, step) for name, step in blocks.callbacks.items() if name in used)
    return replace(sdfg, signature=replace(sdfg.signature, callbacks=calls))
