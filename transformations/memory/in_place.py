"""In-place updates: writing a result over its operand, which halves the memory in use."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.analysis.aliases import may_be_unbound, memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.liveness import is_dead_after
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, map_memlets, parallel, rectangular, split
from dataflow.ir.expr import all_of, less
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation


def _can_overwrite(sdfg: SDFG, node: n.Node, new: Container, old: Container) -> bool:
    """Whether a map reads each element of `old` only to compute the same element of `new`.

    The outer map of a nest may also load any element of a row, before it overwrites that row.
    """
    steps = list(n.walk(node.children))
    match [x for x in steps if new.name in x.writes and not x.children]:
        case [n.Tasklet(output) as store]:
            nest = [x for x in n.walk([node]) if store in n.walk(x.children)]
            before, after = steps[: steps.index(store) + 1], steps[steps.index(store) + 1 :]
            others = (x for x in before if not _loads_from_own_row(x, nest, old, output))
            read = (m for x in others for m in x.inputs if m.container in (old.name, new.name))
            return (
                old.but(name=new.name) == new
                and all(isinstance(x, n.Map) for x in nest)
                and {name for x in nest for name in x.binds} <= {x.symbol for x in output.index}
                and old.name not in node.writes | node.exposed
                and all(m == output.but(container=old.name) for m in read)
                and not any(old.name in x.names for x in after)
                and not any(isinstance(sdfg.declarations.get(x), n.View) for x in node.names)
            )
    return False


def _loads_from_own_row(node: n.Node, nest: list[n.Node], old: Container, output: Memlet) -> bool:
    """Whether a node of a nest's outer map loads an element that only that iteration overwrites."""
    match node:
        case n.Let(_, Memlet() as read) if len(nest) > 1 and node in nest[0].children:
            return read.container == old.name and _is_in_same_row(read, output, nest[0].binds)
    return False


def _is_in_same_row(element: Memlet, other: Memlet, axes: Collection[str]) -> bool:
    """Whether some axes each index one dimension of an element, and the same one of another."""
    shared = {x.symbol for x, y in zip(element.index, other.index, strict=True) if x == y}
    return shared >= set(axes)


@transformation
def compute_in_place(sdfg: SDFG, node: n.Map) -> SDFG:
    """Compute an elementwise map in place, over the temporary that it reads.

    Safe when the temporary has the same type and layout as the result, and is dead after the map.
    """
    _, region, position = sdfg.place(node)
    own = {x.container.name: x for x in region[:position] if isinstance(x, n.Allocate)}
    for name in sorted(node.writes & own.keys()):
        if [x for x in region[:position] if name in x.names] != [own[name]]:
            continue
        for old in sorted(node.reads & own.keys() - node.writes):
            is_dead = is_dead_after(sdfg, node, old)
            if is_dead and _can_overwrite(sdfg, node, own[name].container, own[old].container):
                rest = (x.renamed({name: old}) for x in region if x is not own[name])
                return sdfg.replace_region(node, rest)
    cause = "The map is not the last to read a temporary like the array that it fills."
    raise Refused(cause, node.source, "Choose an elementwise map that is the last to read one.")


@transformation
def update_in_place(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Update in place a loop-carried array that each iteration replaces, as in `x = x + v`.

    The array starts as a copy. Safe when an iteration needs an old element only for the same new
    one.
    """
    if loop.exits:
        raise Refused("The loop may end early.", loop.source)
    names, body, renames = sdfg.fresh_names(), loop.body, {}
    before: list[n.Node] = []
    after: list[n.Node] = []
    for bind in (x for x in loop.body if isinstance(x, n.Bind)):
        if found := _carried(sdfg, loop, bind):
            attach, allocation = found
            old, new = attach.container, allocation.container
            axes, index = axes_over(new.shape, names)
            copy = parallel(axes, [n.Tasklet(new[index], old[index])], source=bind.source)
            before += [attach, allocation, *copy]
            after.append(bind)
            renames[old.name] = new.name
            body = tuple(x for x in body if x not in (attach, allocation, bind))
    if not before:
        cause = "No array is computed, element by element, from that of the last iteration."
        raise Refused(cause, loop.source, "Choose a loop with an update such as `x = x + v`.")
    updating = loop.but(body=body).renamed(renames)
    runs = less(0, loop.axis.size)
    return sdfg.replace(loop, n.Branch(runs, (*before, updating, *after), source=loop.source))


def _carried(sdfg: SDFG, loop: n.Loop, bind: n.Bind) -> tuple[n.Attach, n.Allocate] | None:
    """Find the attach of the old array and the allocation of the new, if they can be merged."""
    handle, name = bind.handle.container, bind.target.container
    match [x for x in loop.body if handle in x.names], [x for x in loop.body if name in x.names]:
        case [n.Attach(old) as attach, n.Bind()], [n.Allocate(new) as allocation, writer, *_]:
            others = [x for x in loop.body if x not in (attach, bind)]
            later = others[others.index(writer) + 1 :] if writer in others else others
            memory = memory_of(sdfg, frozenset([old.name]))
            rest = (x for x in others if x is not writer)
            is_private = not any({name, old.name} & x.exposed or memory & x.writes for x in rest)
            is_legal = (
                is_private
                and not may_be_unbound(sdfg, old.name)
                and handle not in loop.inner_names
                and bind.target == new.whole
                and new.names & loop.inner_names == {name}
                and not any(old.name in x.names for x in later)
                and memory & writer.writes <= {name}
                and name not in writer.exposed
                and _can_overwrite(sdfg, writer, new, old)
            )
            return (attach, allocation) if is_legal else None
    return None


def _broadcasts(node: n.Map) -> list[Memlet]:
    """List the elements that a map always reads and that are invariant along one of its axes."""
    inner, axes = node.inner_names - set(node.binds), set(node.binds)
    read = (m for x in node.body if isinstance(x, n.Let | n.Tasklet) for m in x.inputs)
    elements = (m for m in dict.fromkeys(read) if m.index and not m.shape)
    return [m for m in elements if m.names.isdisjoint(inner) and not axes <= m.names]


@transformation
def copy_broadcasts(sdfg: SDFG, node: n.Map) -> SDFG:
    """Copy out the rows and columns that a map broadcasts from an array that it also reads whole.

    In `a -= np.outer(a[:, k], a[k])`, this removes the dependence that prevents an update in place.
    An element of each row is loaded as that row begins, so that only the row's thread touches it.
    """
    repeated = _broadcasts(node)
    whole = {m.container for x in node.body for m in x.inputs if m not in repeated}
    chosen = [m for m in repeated if m.container in whole - memory_of(sdfg, node.writes)]
    if not chosen:
        cause = "The map does not broadcast a part of an array that it reads."
        advice = "Choose a map like that of `a - np.outer(a[:, k], a[k])`."
        raise Refused(cause, node.source, advice)
    if node.errors or node.exits:
        raise Refused("The map may end early.", node.source)
    if rectangular(node.axes) < len(node.axes) or any(axis.step != 1 for axis in node.axes):
        raise Refused("The map's iterations do not form a dense rectangle.", node.source)
    names, allocations = sdfg.fresh_names(), []
    places: dict[Memlet, Expr] = {}
    copies: n.Region = ()
    loads: list[n.Let] = []
    for memlet in chosen:
        if _is_of_each_row(sdfg, node, memlet):
            loads.append(n.Let(names.fresh(memlet.container), memlet, source=node.source))
            places[memlet] = loads[-1].symbol
            continue
        axes = [axis for axis in node.axes if axis.name in memlet.names]
        shape = tuple(axis.size for axis in axes)
        array = Container.dense(names.fresh(memlet.container), memlet.dtype, shape)
        places[memlet] = element = array[[axis.index - axis.start for axis in axes]]
        allocations.append(n.Allocate(array))
        copies += clone(parallel(axes, [n.Tasklet(element, memlet)], source=node.source), names)
    runs = all_of(*(less(0, axis.size) for axis in node.axes))
    redirected = map_memlets(node, whole, lambda m: places.get(m, m))
    if loads:
        redirected = split(redirected, 1)
        redirected = redirected.but(body=(*loads, *redirected.body))
    return sdfg.replace(node, *allocations, n.Branch(runs, copies), redirected)


def _is_of_each_row(sdfg: SDFG, node: n.Map, memlet: Memlet) -> bool:
    """Whether a broadcast element lies in its iteration's own row, and is always in bounds."""
    first = node.binds[:1]
    whole = (m for x in node.body for m in x.inputs if set(node.binds) <= m.names)
    rows = (m for m in whole if m.container == memlet.container)
    exists = sdfg.containers[memlet.container].holds(memlet.index)
    return (
        memlet.names.isdisjoint(node.binds[1:])
        and any(_is_in_same_row(memlet, m, first) for m in rows)
        and facts_at(sdfg, node).within(node.axes[:1]).holds(exists)
    )
