"""Brings a graph into the small form that both modes of differentiation take.

It has no views, handles, jumps, copies or schedules, and writes no argument. Every active
accumulation is a sum. It is simplified and fused first, since a temporary that is gone needs no
derivative and no place on a tape.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from dataflow.analysis.accesses import overwritten
from dataflow.analysis.aliases import written
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite, rewrite_regions
from dataflow.ir.memory import Storage
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.differentiation import calls, reductions
from dataflow.transformations.differentiation.activity import Activity
from dataflow.transformations.differentiation.arrays import packed_like
from dataflow.transformations.differentiation.callback_guards import with_guarded_callbacks
from dataflow.transformations.differentiation.control_flow import structured
from dataflow.transformations.differentiation.handles import (
    Arena,
    alias_classes,
    with_arenas,
    with_values_for_handles,
)
from dataflow.transformations.differentiation.results import Results
from dataflow.transformations.framework.driver import everywhere
from dataflow.transformations.framework.passes import run_passes
from dataflow.transformations.loops.elementwise_fusion import fuse_elementwise
from dataflow.transformations.lower.copy_expansions import as_map
from dataflow.transformations.lower.library import expand_library
from dataflow.transformations.pipelines import optimize
from dataflow.transformations.pipelines.profitability import is_short
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.simplify.views import remove_views

# The passes of `optimize` that remove temporaries or find parallelism. Fusing maps that write
# different arrays would not: their adjoints are split apart again.
_FUSING = {"hold_by_value", "copy_to_map", "hoist_checks", "remove_counter_checks", "simplify"}
_FUSING |= {"check_extremes", "hoist_invariants", "loop_to_map", "collapse", "inline_producer"}
_FUSING |= {"merge_temporaries"}


@dataclass
class NormalForm:
    """A graph in normal form, with all that differentiation needs to know about it."""

    sdfg: SDFG  # it ends with its results in containers, and has no return
    names: Names
    results: Results
    activity: Activity
    arenas: list[Arena]


def fused(sdfg: SDFG, results: Results) -> SDFG:
    """Read a graph's results, and simplify it as far as that is independent of the inputs."""
    sdfg = _unscheduled(lower(fuse_elementwise(remove_views(sdfg))))
    sdfg = _with_private_arguments(with_values_for_handles(results.with_single_exit(sdfg)))
    sdfg = everywhere(_renamed_at_overwrites(sdfg), n.Library, _expand_thin_product)
    passes = (*optimize.PREPARE, *optimize.PARALLELIZE, *optimize.FUSE)
    chosen = (each for each in passes if each.name in _FUSING)
    sdfg = run_passes(simplify(sdfg), chosen, Target.of("cpu"))
    return _with_private_arguments(sdfg)  # those whose handles are gone now


def normal_form(
    sdfg: SDFG, results: Results, inputs: Collection[str], outputs: Collection[int]
) -> NormalForm:
    """Finish a `fused` graph. `inputs` name parameters, and `outputs` number results."""
    names = sdfg.fresh_names()
    sdfg, arenas = with_arenas(results.without_return(sdfg, names), names, inputs)

    def activity() -> Activity:
        ends = (name for k in outputs for name in results.outputs[k].value.names)
        return Activity(sdfg, sdfg.body, inputs, set(ends).intersection(sdfg.containers))

    sdfg = with_guarded_callbacks(sdfg, activity(), names)
    sdfg = calls.with_plain_operands(sdfg, activity(), arenas, names)
    sdfg = reductions.with_only_sums(sdfg, activity(), names)

    def as_maps(node: n.Node) -> n.Region | None:
        return as_map(sdfg, node, names) if isinstance(node, n.Copy | n.Fill) else None

    sdfg = sdfg.with_body(structured(rewrite(sdfg.body, as_maps), names))
    (final := activity()).require_differentiable(sdfg.containers, sdfg.body)
    return NormalForm(sdfg, names, results, final, arenas)


def _unscheduled(sdfg: SDFG) -> SDFG:
    """Forget every mapping to a target, and drop the write-back of the arguments' objects."""

    def plain(node: n.Node) -> list[n.Node] | None:
        match node:
            case n.Barrier() | n.Move() | n.Poll() | n.HostCall(routine="write_back" | "timer"):
                return []
            case n.Map():
                return [node.but(schedule=n.Schedule.UNSCHEDULED, threads=0, lanes=0)]
            case n.Nested():
                return [node.but(options=())]
            case n.Declare(container) if container.storage is not Storage.HANDLE:
                return [node.but(container=container.but(storage=Storage.HOST))]
        return None

    arguments = tuple(container.but(storage=Storage.HOST) for container in sdfg.arguments)
    return replace(sdfg, arguments=arguments, body=rewrite(sdfg.body, plain))


def _with_private_arguments(sdfg: SDFG) -> SDFG:
    """Work on a copy of each argument that is written, unless an arena will hold that copy."""
    names, changed = sdfg.fresh_names(), written(sdfg).difference(*alias_classes(sdfg))
    copies = {x: packed_like(x, names.fresh(x.name)) for x in sdfg.arguments if x.name in changed}
    start = [(n.Allocate(own), n.Copy(own.whole, given.whole)) for given, own in copies.items()]
    renaming = {given.name: own.name for given, own in copies.items()}
    body = (node.renamed(renaming) for node in sdfg.body)
    return sdfg.with_body((*(node for pair in start for node in pair), *body))


def _renamed_at_overwrites(sdfg: SDFG) -> SDFG:
    """Give a temporary a new name where all of it is overwritten, so that both values last."""
    names, shared = sdfg.fresh_names(), set[str]().union(*alias_classes(sdfg))

    def rename(region: n.Region) -> Iterator[n.Node]:
        local = {node.defines for node in region if isinstance(node, n.Allocate)} - shared
        renaming, seen = dict[str, str](), set[str]()
        for node in region:
            killed = overwritten(node)
            if killed and (name := killed.container) in (local & seen) - node.reads:
                if killed.shape and killed == sdfg.containers[name].whole:
                    renaming[name] = names.fresh(name)
                    own = sdfg.containers[name].but(name=renaming[name])
                    yield n.Allocate(own, source=node.source)
            seen |= node.writes
            yield node.renamed(renaming)

    return sdfg.with_body(rewrite_regions(sdfg.body, rename))


def _expand_thin_product(sdfg: SDFG, node: n.Library) -> SDFG:
    """Expand a product into loops, unless it is of two matrices that are worth a call to BLAS."""
    extents = (*node.output.shape, node.operands[0].shape[-1])
    return expand_library(sdfg, node) if len(extents) < 3 or any(map(is_short, extents)) else sdfg
