"""Tapes: the storage that carries residuals from a forward iteration to the reverse one.

A value of fixed shape gets an array with an axis for each of the scope's, which grows in a do-while
loop. A value whose shape varies is appended to a flat buffer, and its offset is stored like any
number. A local array is not copied: it is allocated in its slot.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.expr import any_of, apply
from dataflow.ir.index import ZERO, Index, maximum
from dataflow.ir.memory import Container, Memlet, positions
from dataflow.ir.names import Names, stem
from dataflow.ir.term import Expr
from dataflow.transformations.differentiation.arrays import (
    Growable,
    packed_like,
    slice_of,
    stack_of,
)
from dataflow.transformations.differentiation.control_flow import DoWhile, variable
from dataflow.transformations.differentiation.residuals import Split, Sweeps
from dataflow.transformations.simplify.views import redirected

_GUESSED_EXTENT = Index.of(16)


def bytes_kept(split: Split, axes: Sequence[n.Axis]) -> Index:
    """Return how much one iteration stores. An extent that varies is guessed."""
    total = sum((x.size * x.dtype.itemsize for x in map(_as_container, split.kept)), ZERO)
    return total.substitute(dict.fromkeys(_varying(split, axes), _GUESSED_EXTENT))


def _as_container(node: n.Let | n.Declare) -> Container:
    return Container(node.name, node.value.dtype) if isinstance(node, n.Let) else node.container


def _varying(split: Split, axes: Sequence[n.Axis]) -> set[str]:
    return {*(axis.name for axis in axes), *(x.name for x in split.forward if isinstance(x, n.Let))}


class Tape:
    """The tape of a map or a counted loop over some axes."""

    def __init__(self, names: Names, axes: Sequence[n.Axis]) -> None:
        self.names, self.axes = names, axes
        self.before: list[n.Node] = []  # they go before the forward scope
        self.start: list[n.Node] = []  # at the start of each forward iteration
        self.after: list[n.Node] = []  # after the forward scope
        self.is_sequential = False  # whether the forward iterations must run in order

    def slot(self, value: Container) -> tuple[Memlet, Memlet]:
        """Make room for a value of fixed shape. Return its place in the two sweeps."""
        name = self.names.fresh(f"{stem(value.name)}_tape")
        stack = stack_of(value, name, tuple(axis.size for axis in self.axes))
        self.before.append(n.Allocate(stack))
        counts = [(axis.index - axis.start) // axis.step for axis in self.axes]
        return (place := slice_of(stack, counts, value.shape)), place

    def recorded(self, split: Split) -> Sweeps:
        """Return the sweeps of the body, with the stores to the tape and the loads from it."""
        varying, kept = _varying(split, self.axes), set(split.kept)
        forward: list[n.Node] = []
        last: list[n.Node] = []
        loads: list[n.Node] = []
        written: dict[str, Memlet] = {}
        read: dict[str, Memlet] = {}

        def keep(let: n.Let) -> None:
            there, back = self.slot(_as_container(let))
            forward.extend([let, n.Tasklet(there, let.symbol, source=let.source)])
            loads.append(let.but(value=back))

        for node in split.forward:
            if isinstance(node, n.Let) and node in kept:
                keep(node)
            elif isinstance(node, n.Declare) and node in kept:
                value = node.container
                if any(extent.names & varying for extent in value.shape):
                    offset, steps, there, read[value.name] = self._appended(value)
                    keep(offset)
                    forward += steps
                else:
                    there, read[value.name] = self.slot(value)
                if isinstance(node, n.Allocate) and value.shape:
                    written[value.name] = there
                else:  # a variable is better off in a register, and a handle's memory is elsewhere
                    forward.append(node)
                    last.append(n.Copy(there, value.whole, source=node.source))
            else:
                forward.append(node)
        body = redirected((*self.start, *forward, *last), written)
        return Sweeps(body, (*loads, *redirected(split.reverse, read)))

    def _appended(self, value: Container) -> tuple[n.Let, n.Region, Memlet, Memlet]:
        """Append a value to a flat buffer. Return its offset, the nodes, and its two places."""
        self.is_sequential = True
        buffer = Growable.flat(self.names, f"{stem(value.name)}_tape", value.dtype)
        used, start = variable(self.names, "used", ZERO)
        offset = Index.of(self.names.fresh("offset"))
        end = offset + maximum(value.size, 0)
        (current, attach), (final, finish) = buffer.attach(), self._filled(buffer, used)
        self.before += [*buffer.create(), *start]
        self.after += finish
        index = [offset + packed_like(value, "").offset(positions(len(value.shape)))]
        steps = n.Tasklet(used, end), *buffer.reserve(end), *attach
        there, back = (array.whole.at(index, value.shape) for array in (current, final))
        return n.Let(str(offset), used), steps, there, back

    def _filled(self, buffer: Growable, count: Memlet) -> tuple[Container, n.Region]:
        """Name the part of a buffer that has been filled."""
        rows = n.Let(self.names.fresh("rows"), count)
        array = buffer.with_rows(Index.of(rows.name))
        return array, (rows, n.Attach(array, buffer.handle.whole))


class BranchTape(Tape):
    """The tape of one arm, which is allocated before the branch but is empty unless it is taken.

    In a loop, that would make every slot vary in size. So there it holds only for the extents that
    depend on a `varying` symbol, whose value may mean nothing outside the arm.
    """

    def __init__(self, names: Names, is_taken: Expr, varying: Collection[str] | None) -> None:
        super().__init__(names, ())
        self.is_taken, self.varying = is_taken, varying

    def slot(self, value: Container) -> tuple[Memlet, Memlet]:
        shape = tuple(map(self._extent, value.shape))
        place = super().slot(value.but(shape=shape))[0].but(shape=value.shape)
        return place, place

    def _extent(self, extent: Index) -> Index:
        if not (extent.names if self.varying is None else extent.names.intersection(self.varying)):
            return extent
        choice = apply("select", self.is_taken, extent, ZERO)
        self.before.append(let := n.Let(self.names.fresh("n"), choice))
        return Index.of(let.name)


class GrowingTape(Tape):
    """The tape of a do-while loop, whose number of iterations is known only afterwards."""

    def __init__(self, names: Names) -> None:
        super().__init__(names, ())
        self.counter, start = variable(names, "trips", ZERO)
        self.trip = Index.of(names.fresh("trip"))
        self.before += start
        self.start += [n.Let(str(self.trip), self.counter), n.Tasklet(self.counter, self.trip + 1)]

    def slot(self, value: Container) -> tuple[Memlet, Memlet]:
        buffer = Growable(self.names, value.but(name=f"{stem(value.name)}_tape"))
        (current, attach), (final, finish) = buffer.attach(), self._filled(buffer, self.counter)
        self.before += buffer.create()
        self.start += [*buffer.reserve(self.trip + 1), *attach]
        self.after += finish
        return slice_of(current, [self.trip], value.shape), slice_of(
            final, [self.trip], value.shape
        )


def backwards(axis: n.Axis) -> n.Axis:
    """Return an axis over the same values in the opposite order."""
    last = axis.stop - axis.step if abs(axis.step) == 1 else axis.value_at(axis.size - 1)
    return n.Axis(axis.name, last, axis.start - axis.step, -axis.step)


def taped_loop(names: Names, axis: n.Axis, split: Split, source: Source | None) -> Sweeps:
    """Build the sweeps of a counted loop from those of its body."""
    tape = Tape(names, [axis])
    forward, reverse = tape.recorded(split)
    there = n.Loop((axis,), forward, source=source)
    back = clone([n.Loop((backwards(axis),), reverse, source=source)], names) if reverse else ()
    return Sweeps((*tape.before, there, *tape.after), back)


def taped_while(names: Names, loop: DoWhile, split: Split, limit: Index | None = None) -> Sweeps:
    """Build the sweeps of a do-while loop, which stops early after `limit` iterations."""
    tape = GrowingTape(names)
    forward, reverse = tape.recorded(split)
    is_done = loop.is_done
    if limit is not None:
        is_done = any_of(is_done, apply("greater_equal", tape.counter, limit))
    there = DoWhile(forward, is_done, loop.source).node(names)
    trips = n.Let(names.fresh("trips"), tape.counter)
    axis = backwards(n.Axis.over(str(tape.trip), Index.of(trips.name)))
    back = clone([n.Loop((axis,), reverse, source=loop.source)], names) if reverse else ()
    return Sweeps((*tape.before, there, *tape.after, trips), back)
