"""Buffer rotation: a ring of buffers for the arrays that a loop carries between iterations."""

from __future__ import annotations

from dataclasses import replace

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import aliases, has_views, memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.dependences import find_dependence
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import less
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation

_OLDEST = 2  # iterations for which an array may stay live after the one that allocates it


@transformation
def rotate_buffers(sdfg: SDFG, allocation: n.Allocate) -> SDFG:
    """Replace an allocation in each iteration of a loop by a ring of buffers, allocated once.

    Safe because the ring has a buffer for each iteration in which the array is live.
    """
    loop, array = sdfg.parents[allocation], allocation.container
    if not isinstance(loop, n.Loop) or array.storage is Storage.HANDLE or not array.shape:
        cause = "This is not an array of a loop body."
        raise Refused(cause, allocation.source, "Try another array.")
    count = _lifetime(loop, allocation)
    if array.names & loop.inner_names != {array.name}:
        raise Refused("The size of the array changes between iterations.", allocation.source)
    if count is None:
        cause = f"Could not prove that the array is dead {_OLDEST + 1} iterations later."
        raise Refused(cause, allocation.source)
    names = sdfg.fresh_names()
    slots = [array.but(name=names.fresh(array.name)) for _ in range(count)]
    ring = [Container(names.fresh("ring"), array.dtype, storage=Storage.HANDLE) for _ in slots]
    seen = [array, *(array.but(name=names.fresh(array.name)) for _ in slots[1:])]
    before = [*map(n.Allocate, slots + ring)]
    binds = [n.Bind(handle.whole, slot.whole) for handle, slot in zip(ring, slots, strict=True)]
    rotation: list[n.Node] = [n.Attach(x, h.whole) for x, h in zip(seen, ring, strict=True)]
    rotation += [n.Bind(h.whole, x.whole) for h, x in zip(ring, seen[1:] + seen[:1], strict=True)]
    body = tuple(x for node in loop.body for x in (rotation if node is allocation else [node]))
    return sdfg.replace(loop, *before, *binds, loop.but(body=body))


def _lifetime(loop: n.Loop, allocation: n.Allocate) -> int | None:
    """Count the iterations in which an array is live, or give None if that is unknown."""
    is_nested = any(x.children and x.contains(n.Bind, n.Attach) for x in loop.body)
    if is_nested or loop.has(Effect.CALLS_HOST) or loop.contains(n.View):
        return None
    ages: dict[str, int] = {}  # of the array's instance that a name refers to, or -1 for another
    oldest = 0
    for _ in range(2 * _OLDEST + 3):
        ages = {k: age + 1 for k, age in ages.items() if age >= 0 and k not in loop.inner_names}
        for node in loop.body:
            if node is allocation:
                oldest = max([oldest, *ages.values()])
                ages[node.container.name] = 0
            elif isinstance(node, n.Attach):
                ages[node.container.name] = ages.get(node.handle.container, -1)
            elif isinstance(node, n.Bind):
                ages[node.handle.container] = ages.get(node.target.container, -1)
    is_short = oldest <= _OLDEST and sum(x.contains(n.Bind) for x in loop.body) <= 2 * _OLDEST + 2
    return oldest + 1 if is_short else None


def attachments(loop: n.Loop) -> dict[Memlet, Container]:
    """Give the array that the loop body attaches to each handle."""
    return {x.handle: x.container for x in loop.body if isinstance(x, n.Attach)}


def keeps_positions(sdfg: SDFG, loop: n.Loop) -> bool:
    """Whether an element has the same index under all its aliases, in every iteration."""
    shared, binds = sdfg.derived(aliases), [x for x in sdfg.walk() if isinstance(x, n.Bind)]
    pairs = [(a, b) for a in loop.names & shared.keys() for b in shared[a] & loop.names]
    for bind in (x for x in binds if x in loop.body):
        users = (x for x in loop.body if isinstance(x, n.Attach) and x.handle == bind.handle)
        pairs += [(bind.target.container, x.container.name) for x in users]
    arrays = ((sdfg.containers[a], sdfg.containers[b]) for a, b in pairs)
    shaped = ((a, b) for a, b in arrays if a.shape and b.shape)
    is_alike = all((a.shape, a.strides) == (b.shape, b.strides) for a, b in shaped)
    is_whole = all(index == 0 for x in binds for index in x.target.first.index)
    return is_alike and is_whole and not sdfg.derived(has_views)


@transformation
def skip_settled_copies(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Copy the margins of swapped buffers only in the first iterations, until each has them.

    Safe when nothing else in the loop writes to those positions.
    """
    attached = attachments(loop)
    binds = [x for x in loop.body if isinstance(x, n.Bind)]
    steps = [x for x in loop.body if not isinstance(x, n.Attach | n.Bind)]
    wholes = {array.whole: array for array in attached.values()}
    is_swapping = (
        loop.axis.step == 1
        and not loop.exits
        and keeps_positions(sdfg, loop)
        and not any(x.has(Effect.CALLS_HOST) or x.contains(n.Bind, n.Attach) for x in steps)
        and len(attached) == sum(isinstance(x, n.Attach) for x in loop.body)
        and len({x.handle for x in binds}) == len(binds)
        and all(x.handle in attached and x.target in wholes for x in binds)
        and len({array.but(name="") for array in attached.values()}) == 1
        and all(array.names & loop.inner_names == {array.name} for array in attached.values())
    )
    guards: dict[n.Node, n.Node] = {}
    for bind in binds if is_swapping else ():
        new, old = wholes[bind.target].name, attached[bind.handle].name
        copies = [x for x in steps if _only_copies(x, new, old, loop)]
        memory = memory_of(sdfg, frozenset(array.name for array in wholes.values()))
        others = accesses(tuple(x for x in steps if x not in copies))
        written = [x for x in others if x.writes and x.memlet.container in memory]
        if any(sdfg.containers[x.memlet.container].whole not in wholes for x in written):
            continue
        # The buffers take each other's place, so a write to any of them counts as one to `new`.
        written = [replace(x, memlet=x.memlet.but(container=new)) for x in written]
        for copy in copies:
            copied = [x for x in accesses((copy,)) if x.writes]
            if not find_dependence(sdfg, facts_at(sdfg, loop), copied, written):
                is_early = less(loop.axis.index - loop.axis.start, len(attached))
                guards[copy] = n.Branch(is_early, (copy,), source=copy.source)
    if not guards:
        cause = "The loop does not copy fixed margins from one swapped buffer to the next."
        raise Refused(cause, loop.source, "Choose a loop that double_buffer has changed.")
    return sdfg.replace(loop, loop.but(body=tuple(guards.get(x, x) for x in loop.body)))


def _only_copies(node: n.Node, new: str, old: str, loop: n.Loop) -> bool:
    """Whether a node copies the same elements from `old` to `new` in each iteration."""
    return node.names & loop.inner_names - node.inner_names == {new, old} and all(
        isinstance(x, n.Tasklet) and x.writes == {new} and x.value == x.output.but(container=old)
        for x in n.walk([node])
        if type(x) is not n.Map
    )
