"""Moving temporaries: array contraction, allocation hoisting and buffer reuse."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from dataflow.analysis.aliases import escaping, memory_of, observable
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import magnitude
from dataflow.analysis.liveness import is_dead_after, live_across
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rectangular, split
from dataflow.ir.index import Index, maximum
from dataflow.ir.memory import Container, Memlet, Storage, is_position
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.iterations import fission

_SMALL = 2048  # bytes


def require_temporary(
    sdfg: SDFG, allocation: n.Allocate, seen: Callable[[SDFG], frozenset[str]] = escaping
) -> None:
    """Refuse an allocation that is a handle, or is among those `seen` from outside."""
    name = allocation.container.name
    if allocation.container.storage is Storage.HANDLE:
        cause = f"{stem(name)} is a handle, which has no memory of its own."
        raise Refused(cause, allocation.source, "Choose an array.")
    if name in sdfg.derived(seen):
        cause = f"The memory of {stem(name)} is seen from outside."
        advice = "Choose an array that is not returned or shown to Python."
        raise Refused(cause, allocation.source, advice)


def is_small(sdfg: SDFG, container: Container) -> bool:
    """Whether a container can be a local variable: small, of fixed size, and not escaping."""
    size = container.size.constant
    fits = size is not None and size * container.dtype.itemsize <= _SMALL
    is_memory = container.storage is not Storage.HANDLE
    return fits and is_memory and container.name not in sdfg.derived(escaping)


def _slowest_first(container: Container, kept: list[int]) -> list[int]:
    """Order the positions in `kept` by falling stride, to preserve the container's layout."""
    return sorted(range(len(kept)), key=lambda k: -magnitude(container.strides[kept[k]]))


@transformation
def shrink_buffer(sdfg: SDFG, allocation: n.Allocate) -> SDFG:
    """Contract a temporary: move it into the one loop that uses it, and drop that loop's axes.

    Safe when each iteration accesses only its own slice.
    """
    require_temporary(sdfg, allocation, observable)  # a pure routine takes any layout
    container, region = allocation.container, sdfg.place(allocation).region
    name = container.name
    _, *users = _using(region, name)  # the first is the allocation
    if len(users) != 1 or not isinstance(scope := users[0], n.Scope):
        cause = f"{stem(name)} is not used by just one loop or map."
        raise Refused(cause, allocation.source, "Fuse its users first." if users[1:] else "")
    touched = [m for m in n.memlets(_using(scope.body, name)) if m.container == name]
    indices = [{memlet.index[k] for memlet in touched} for k in range(len(container.shape))]
    common = {k: index for k, (index, *others) in enumerate(filter(None, indices)) if not others}
    count, inner = 0, set(scope.inner_names)
    for axis in scope.axes:
        slopes = (i.slope(axis.name) for i in common.values() if _is_fixed(i, inner - {axis.name}))
        if not any(slope is not None and slope.constant for slope in slopes):
            break
        count, inner = count + 1, inner - {axis.name}
    if not count:
        cause = f"Iterations may share elements of {stem(name)}."
        raise Refused(cause, scope.source, "Choose a temporary that the loop's variable indexes.")
    dropped = [k for k, index in common.items() if _is_fixed(index, inner)]
    kept = [k for k in range(len(container.shape)) if k not in dropped]
    shape = tuple(container.shape[k] for k in kept)
    smaller = Container.dense(name, container.dtype, shape, _slowest_first(container, kept))

    def shorten(memlet: Memlet) -> Memlet:
        return memlet.but(index=tuple(memlet.index[k] for k in kept))

    outer = map_memlets(split(scope, count) if isinstance(scope, n.Map) else scope, [name], shorten)
    if isinstance(outer, n.Reduce):
        outer = outer.but(accumulators=tuple(a for a in outer.accumulators if a != name))
    outer = outer.but(body=(allocation.but(container=smaller), *outer.body))
    nodes = (outer if x is scope else x for x in region if x is not allocation)
    return sdfg.replace_region(allocation, nodes)


def _using(region: n.Region, name: str) -> list[n.Node]:
    return [node for node in region if name in node.names]


def _is_fixed(index: Index, varying: set[str]) -> bool:
    return not any(name in varying or is_position(name) for name in index.names)


@transformation
def hoist_buffer(sdfg: SDFG, allocation: n.Allocate) -> SDFG:
    """Hoist an allocation out of the node around it.

    Out of a map, the array gains a dimension for each axis (array expansion), so the iterations
    stay independent.
    """
    require_temporary(sdfg, allocation)
    container, parent = allocation.container, sdfg.parents[allocation]
    if parent is None:
        cause = "The array is already outside every loop."
        raise Refused(cause, allocation.source, "Choose one inside a loop.")
    axes = parent.axes if isinstance(parent, n.Map) else ()
    facts = facts_at(sdfg, allocation)
    largest = [facts.upper_bound(extent, parent.inner_names) for extent in container.shape]
    if rectangular(axes) < len(axes):
        raise Refused("The bounds of the map's axes depend on each other.", parent.source)
    if None in largest:
        cause = f"The size of {stem(container.name)} is not known before the loop."
        raise Refused(cause, allocation.source, "Try a loop whose bounds do not vary.")
    shape = (*(axis.size for axis in axes), *(maximum(e, 0) for e in largest if e is not None))
    inner_order = _slowest_first(container, list(range(len(largest))))
    order = [*range(len(axes)), *(len(axes) + k for k in inner_order)]
    larger = Container.dense(container.name, container.dtype, shape, order)
    own = tuple((axis.index - axis.start) // axis.step for axis in axes)
    inner = parent.map_regions(lambda region: (node for node in region if node is not allocation))
    inner = map_memlets(inner, [container.name], lambda m: m.but(index=own + m.index))
    return sdfg.replace(parent, allocation.but(container=larger), inner)


def fission_with_expansion(sdfg: SDFG, node: n.Map, after: int) -> SDFG:
    """Apply `fission` to a map, after array expansion of the temporaries that both parts use."""
    shared = live_across(node.body, after)
    for array in shared:
        sdfg = hoist_buffer(sdfg, cast(n.Allocate, sdfg.declarations[array.name]))
    return fission(sdfg, sdfg.binder(node.axes[0].name), after - len(shared))


@transformation
def reuse_buffer(sdfg: SDFG, allocation: n.Allocate) -> SDFG:
    """Store a temporary in an earlier buffer of the same type and layout, which is dead by then."""
    require_temporary(sdfg, allocation)
    container, (_, region, position) = allocation.container, sdfg.place(allocation)
    name, later = container.name, range(position + 1, len(region))
    first_use = next((k for k in later if name in memory_of(sdfg, region[k].names)), 0)
    for earlier in region[:position] if first_use else ():
        if isinstance(earlier, n.Allocate) and earlier.container.but(name=name) == container:
            if is_dead_after(sdfg, region[first_use - 1], free := earlier.container.name):
                rest = (node for node in region if node is not allocation)
                return sdfg.replace_region(allocation, (x.renamed({name: free}) for x in rest))
    cause = f"No earlier array like {stem(container.name)} is free."
    advice = "Choose an array that is first used after the last use of another like it."
    raise Refused(cause, allocation.source, advice)
