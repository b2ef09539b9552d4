"""Copy insertion and copy propagation for arrays."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.aliases import escaping, memory_of
from dataflow.analysis.bounds import Facts
from dataflow.analysis.dependences import may_overlap
from dataflow.analysis.ordering import guards_rest, shows_order
from dataflow.analysis.solver import proves
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.effects import FENCE
from dataflow.ir.expr import equal
from dataflow.ir.index import ZERO
from dataflow.ir.memory import Container, Memlet, Shape, positions
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.driver import rewrite_with_facts
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.simplify.views import without_views


@transformation
def insert_copies(sdfg: SDFG) -> SDFG:
    """Replace each array-to-array edge by a copy node, or by two where its ends may overlap."""
    names = sdfg.fresh_names()

    def insert(facts: Facts, node: n.Node) -> list[n.Node] | None:
        if not isinstance(node, n.Transfer):
            return None
        output, source = node.output, _paired(facts, node.other_subset, node.output.shape)
        if not may_overlap(sdfg, facts, output, source):
            return [n.Copy(output, source, source=node.source, id=node.id)]
        old = Container.dense(names.fresh(source.container), source.dtype, source.shape)
        steps = [n.Allocate(old), n.Copy(old.whole, source), n.Copy(output, old.whole)]
        return [step.but(source=node.source) for step in steps]

    return rewrite_with_facts(sdfg, insert, n.Transfer)


def _paired(facts: Facts, memlet: Memlet, shape: Shape) -> Memlet:
    """Reshape a memlet to the shape of the other end of its edge, in row-major order."""
    if _are_alike(facts, memlet.shape, shape):
        return memlet.but(shape=shape)
    ours, theirs = (tuple(extent for extent in s if extent != 1) for s in (memlet.shape, shape))
    if not _are_alike(facts, ours, theirs):
        return memlet.reshaped(shape)
    moving = (p for p, extent in zip(positions(len(shape)), shape, strict=True) if extent != 1)
    return memlet.at([ZERO if extent == 1 else next(moving) for extent in memlet.shape], shape)


def _are_alike(facts: Facts, first: Shape, second: Shape) -> bool:
    """Return whether two shapes of equal size are equal. All extents but one need a proof."""
    if len(first) != len(second):
        return False
    others = [equal(a, b) for a, b in zip(first, second, strict=True) if a != b]
    return len(others) <= 1 or sum(not proves(facts, same) for same in others) <= 1


@transformation
def remove_copies(sdfg: SDFG) -> SDFG:
    """Remove a temporary array that is only a copy of another, or is only made to be copied.

    This is copy propagation, forwards and backwards. Safe when the other array is not written (or,
    backwards, not touched) while the temporary is live.
    """
    bases: dict[str, Memlet] = {}
    is_written: dict[str, bool] = {}
    regions = [sdfg.body, *(region for node in sdfg.walk() for region in node.regions)]
    for region in regions:
        for temporary, other, writes in _redundant(sdfg, region):
            # Each is proved on the graph as it is: two may share an array only in the same role.
            memory = memory_of(sdfg, frozenset([other.container]))
            agree = all(is_written.get(m, writes) == writes and m not in bases for m in memory)
            if agree and temporary not in is_written and temporary not in bases:
                bases[temporary] = other
                is_written |= dict.fromkeys(memory, writes)
    if not bases:
        return sdfg
    return sdfg.with_body(rewrite(without_views(sdfg, bases).body, _unless_in_place))


def _unless_in_place(node: n.Node) -> list[n.Node] | None:
    """Remove a copy of a memlet onto itself."""
    return [] if _is_copy(node) and node.inputs == node.outputs else None


def _is_copy(node: n.Node) -> bool:
    """Return whether a node copies an array or a scalar variable."""
    if isinstance(node, n.Tasklet) and isinstance(node.value, Memlet):
        return not (node.value.index or node.output.index or node.output.wcr)
    return isinstance(node, n.Copy | n.Transfer)


def _redundant(sdfg: SDFG, region: n.Region) -> Iterator[tuple[str, Memlet, bool]]:
    """Yield each temporary that a memlet can replace, the memlet, and whether it is written."""
    if not (copies := [k for k, node in enumerate(region) if _is_copy(node)]):
        return
    seen_outside = sdfg.derived(escaping)
    defined = {node.defines: k for k, node in enumerate(region)}
    last_use = {name: k for k, node in enumerate(region) for name in memory_of(sdfg, node.names)}

    def is_temporary(memlet: Memlet, other: Memlet) -> bool:
        name = memlet.container
        return (
            name in defined
            and isinstance(region[defined[name]], n.Allocate)
            and name not in seen_outside
            and name not in memory_of(sdfg, other.names)
            and memlet == sdfg.containers[name].whole
            and memlet.shape == other.shape
            and sdfg.containers[(base := sdfg.resolve(other)).container].strides_of(base)
            is not None
        )

    def is_left_alone(nodes: n.Region, memlet: Memlet, even_read: bool) -> bool:
        memory = memory_of(sdfg, frozenset([memlet.container]))
        return not any(
            node.has(*FENCE)
            or not memory.isdisjoint(memory_of(sdfg, node.names if even_read else node.writes))
            for node in nodes
        )

    for k in copies:
        (source,), (output,) = region[k].inputs, region[k].outputs
        if is_temporary(source, output) and last_use[source.container] == k:
            born = defined[source.container]
            used = (source.container in memory_of(sdfg, x.names) for x in region[born + 1 : k + 1])
            life = region[(start := born + 1 + list(used).index(True)) : k]
            is_visible = all(defined.get(name, -1) < start for name in sdfg.resolve(output).names)
            # It may start as a copy of what it ends as: then it is that array all along.
            ends = (*life[0].inputs, *life[0].outputs) if life and _is_copy(life[0]) else ()
            if ends == (output, source):
                life = life[1:]
            is_reached = not any(guards_rest(x) if output.index else x.exits for x in life)
            is_reached = is_reached and not any(shows_order(sdfg, x, region[k]) for x in life)
            if is_visible and is_reached and is_left_alone(life, output, True):
                yield source.container, sdfg.resolve(output), True
        elif is_temporary(output, source):
            before = region[defined[output.container] + 1 : k]
            life = region[k + 1 : last_use[output.container] + 1]
            if not any(output.container in node.names for node in before):
                if is_left_alone(life, source, False) and is_left_alone(life, output, False):
                    yield output.container, sdfg.resolve(source), False
