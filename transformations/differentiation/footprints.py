"""Bounding boxes of accesses, by which a snapshot copies only the part of an array that is read."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.analysis.accesses import Access
from dataflow.ir import nodes as n
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Container, Memlet, Shape, positions
from dataflow.support.frozen import Frozen
from dataflow.transformations.differentiation.arrays import axis_order

Span = tuple[Index, Index]  # a first index, and one past the last


class Box(Frozen):
    """A range of indices for each axis of a container. It may reach past the container's ends."""

    container: Container
    spans: tuple[Span, ...]

    @staticmethod
    def around(container: Container, access: Access, hidden: frozenset[str]) -> Box:
        """Bound an access without the `hidden` names. Where that fails, take the whole axis."""
        found = _spans(access, (), hidden)
        pairs = zip(found, container.shape, strict=True)
        return Box(container, tuple(span or (ZERO, extent) for span, extent in pairs))

    @property
    def shape(self) -> Shape:
        return tuple(maximum(stop - start, 0) for start, stop in self.spans)

    def joined(self, other: Box) -> Box | None:
        """Return the hull of two boxes, if they are near each other whatever the sizes."""
        spans = []
        for ours, theirs in zip(self.spans, other.spans, strict=True):
            if any((a - b).constant is None for a, b in zip(ours, theirs, strict=True)):
                return None
            spans.append((minimum(ours[0], theirs[0]), maximum(ours[1], theirs[1])))
        return self.but(spans=tuple(spans))

    def snapshot(self, name: str) -> tuple[Container, n.Copy]:
        """Make a container for the box, and the copy of those of its elements that exist."""
        copy = Container.dense(name, self.container.dtype, self.shape, axis_order(self.container))
        firsts = [maximum(start, 0) for start, _ in self.spans]
        lasts = [
            minimum(x[1], size) for x, size in zip(self.spans, self.container.shape, strict=True)
        ]
        shape = tuple(maximum(last - first, 0) for first, last in zip(firsts, lasts, strict=True))
        index = [first + p for first, p in zip(firsts, positions(len(shape)), strict=True)]
        source = self.container.whole.at(index, shape)
        return copy, n.Copy(self.moved(source, name), source)

    def moved(self, memlet: Memlet, snapshot: str) -> Memlet:
        """Return the same elements in the box's snapshot."""
        index = (i - start for i, (start, _) in zip(memlet.index, self.spans, strict=True))
        return memlet.but(container=snapshot, index=tuple(index))


def is_tight(access: Access, outer: Sequence[n.Axis], hidden: frozenset[str]) -> bool:
    """Return whether an access over some outer axes fills its box, up to a constant factor."""
    whole = access.elementwise()
    axes = {axis.name for axis in (*outer, *whole.axes)}
    used = [name for index in whole.memlet.index for name in index.names & axes]
    return len(used) == len(set(used)) and all(_spans(access, outer, hidden))


def _spans(access: Access, outer: Sequence[n.Axis], hidden: frozenset[str]) -> list[Span | None]:
    whole = access.elementwise()
    return [_span(index, (*outer, *whole.axes), hidden) for index in whole.memlet.index]


def _span(index: Index, axes: Sequence[n.Axis], hidden: frozenset[str]) -> Span | None:
    """Bound an index that is affine in some axes, by substituting their ends from the innermost."""
    ends = [index, index]
    for axis in reversed(axes):
        last = axis.stop - 1 if axis.step > 0 else axis.stop + 1
        least, greatest = (axis.start, last) if axis.step > 0 else (last, axis.start)
        for side, end in enumerate(ends):
            if (slope := end.slope(axis.name)) is None or slope.constant is None:
                return None
            is_greatest = (slope.constant > 0) == bool(side)
            ends[side] = end.substitute({axis.name: greatest if is_greatest else least})
    return None if hidden & (ends[0].names | ends[1].names) else (ends[0], ends[1] + 1)
