"""The footprint of a node: which elements it reads and writes, and under what conditions."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.expr import is_index_condition, negate
from dataflow.ir.index import ONE, ZERO, Index
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen


class Access(Frozen):
    """A read or a write of `memlet`, at each point of `axes` where the conditions hold.

    It is a must-access if it is `certain`, and else a may-access.
    """

    memlet: Memlet
    writes: bool
    combiner: Combiner | None
    source: Source | None
    axes: tuple[n.Axis, ...] = ()
    conditions: tuple[Expr, ...] = ()
    certain: bool = True

    @property
    def domain(self) -> tuple[Expr, ...]:
        return (*(axis.condition for axis in self.axes), *self.conditions)

    def elementwise(self) -> Access:
        """Return the same access to one element, with an axis for each position of the memlet."""
        if not self.memlet.shape:
            return self
        axes = [n.Axis.over(f"#{k}", extent) for k, extent in enumerate(self.memlet.shape)]
        element = self.memlet.at([Index.of(axis.name) for axis in axes])
        return self.but(memlet=element, axes=(*self.axes, *axes))


_known: WeakKeyDictionary[n.Node, tuple[Access, ...]] = WeakKeyDictionary()


def accesses(region: n.Region) -> list[Access]:
    """List the accesses of some nodes in order, except to containers that they allocate."""
    found: list[Access] = []
    private: set[str] = set()
    views: dict[str, Memlet] = {}
    certain = True
    for node in region:
        if isinstance(node, n.Allocate):
            private.add(node.container.name)
        elif isinstance(node, n.View):
            views[node.container.name] = node.base
        for access in node_accesses(node):
            while access.memlet.container in views:
                access = access.but(memlet=access.memlet.through(views[access.memlet.container]))
            if access.memlet.container not in private:
                found.append(access if certain else access.but(certain=False))
        certain = certain and not node.exits
    return found


def node_accesses(node: n.Node) -> tuple[Access, ...]:
    """Return the accesses of one node at any depth. The result is cached."""
    if node not in _known:
        _known[node] = tuple(_collect(node))
    return _known[node]


def _collect(node: n.Node) -> Iterator[Access]:
    if not isinstance(node, n.View):
        yield from (Access(memlet, False, None, node.source) for memlet in node.inputs)
    for memlet in node.outputs:
        certain = not isinstance(node, n.HostCall)
        yield Access(memlet, True, n.combiner_of(node), node.source, certain=certain)
    if isinstance(node, n.Bind):  # whoever attaches to the handle may write there
        yield Access(node.target, True, None, node.source, certain=False)
    for region in node.regions:
        for access in accesses(region):
            if isinstance(node, n.Branch) and is_index_condition(node.condition):
                taken = node.condition if region is node.then else negate(node.condition)
                yield access.but(conditions=(taken, *access.conditions))
            elif isinstance(node, n.Scope):
                certain = access.certain and not node.exits
                yield access.but(axes=(*node.axes, *access.axes), certain=certain)
            else:
                yield access.but(certain=False)


def overwritten(node: n.Node) -> Memlet | None:
    """Return the elements that a node is sure to overwrite (its kill set), if that is plain."""
    match node:
        case n.Tasklet() | n.Fill() | n.Copy() | n.Transfer() | n.Library():
            return None if node.output.wcr else node.output
        case n.Map(axes, (*_, last)) if (inner := overwritten(last)) and not node.accumulated:
            if inner.names & node.inner_names != set(node.binds):
                return None
            if any(axis.step != 1 or axis.names & node.inner_names != {axis.name} for axis in axes):
                return None
            # Positions are numbered in the order of the container's axes, as in a slice.
            spans = {axis.name: (axis.start, axis.size) for axis in axes}
            spans |= {f"${k}": (ZERO, extent) for k, extent in enumerate(inner.shape)}
            order = list(
                dict.fromkeys(s for i in inner.index for s in sorted(i.names) if s in spans)
            )
            shape = tuple(spans[name][1] for name in order)
            if len(order) == len(spans) and not any(e.names & node.inner_names for e in shape):
                moved = {name: spans[name][0] + Index.of(f"${k}") for k, name in enumerate(order)}
                return inner.but(index=tuple(i.substitute(moved) for i in inner.index), shape=shape)
    return None


def contiguous_axes(sdfg: SDFG, ends: list[Memlet]) -> list[int] | None:
    """List the axes that are contiguous in all these memlets alike. None if one is unstrided."""
    strides = [sdfg.containers[end.container].strides_of(end) for end in ends]
    if None in strides or any(end.component is not None for end in ends):
        return None
    shape, length = ends[0].shape, ONE
    common = {
        s[0]: k
        for k, s in enumerate(zip(*strides, strict=True))
        if len(set(s)) == 1 and shape[k] != 1
    }
    found = [axis for axis, extent in enumerate(shape) if extent == 1]
    while length in common:
        found.append(common.pop(length))
        length *= shape[found[-1]]
    return found
