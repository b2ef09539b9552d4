"""Checkpointing: past `max_tape_bytes`, a loop is reversed one segment at a time.

The forward sweep keeps only the loop's state at the start of each segment. The reverse sweep runs a
segment again from there with a tape, and then backwards. A segment has about the root of the
number of iterations. So memory grows with that root, for the price of one more forward sweep.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from itertools import chain

from dataflow.ir import nodes as n
from dataflow.ir.edit import clone
from dataflow.ir.effects import Effect
from dataflow.ir.expr import FLOAT64, any_of, apply, at_most, cast, negate
from dataflow.ir.index import INT64, ZERO, Index, maximum, minimum, when
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard
from dataflow.ir.term import Expr
from dataflow.settings import config
from dataflow.transformations.differentiation.arrays import packed_like
from dataflow.transformations.differentiation.control_flow import DoWhile, variable
from dataflow.transformations.differentiation.residuals import Context, Enclosure, Split, Sweeps
from dataflow.transformations.differentiation.tapes import (
    BranchTape,
    bytes_kept,
    taped_loop,
    taped_while,
)
from dataflow.transformations.simplify.dead_code import backward_slice

Resolve = Callable[[list[Sweeps], Context, Enclosure], Split]


class Checkpoints:
    """Builds the sweeps of loops. `example` may give the parameters' values in the next call."""

    def __init__(
        self,
        sdfg: SDFG,
        names: Names,
        resolve: Resolve,
        unbounded: Collection[str],
        example: Mapping[str, int],
    ) -> None:
        self.sdfg, self.names, self.resolve = sdfg, names, resolve
        self.unbounded, self.example = unbounded, example
        self.guards: list[Guard] = []  # for each choice that was made from the example

    def of_loop(self, loop: n.Loop, split: Split, context: Context) -> list[Sweeps]:
        """Tape a counted loop whole if that fits, and else in segments."""
        axis, size = loop.axis, bytes_kept(split, loop.axes)
        is_worth_it = not context.is_in_loop or loop.contains(n.Map, n.Library)
        room = config.max_tape_bytes - axis.size * size
        if not is_worth_it or context.facts.nonnegative(room):
            return [taped_loop(self.names, axis, split, loop.source)]
        first, count = (Index.of(self.names.fresh(like)) for like in ("first", "count"))
        part = axis.but(start=axis.value_at(first), stop=axis.value_at(first + count))
        replay, state = self._replay(taped_loop(self.names, part, split, loop.source), context)
        room = self._decided(room) if replay else ZERO
        taped, sweeps = when(room, axis.size, ZERO), []
        if room.constant is None:  # it is decided when the graph runs
            choice = apply("select", at_most(0, room), axis.size, ZERO)
            sweeps.append(Sweeps((let := n.Let(self.names.fresh("taped"), choice),), ()))
            taped = maximum(Index.of(let.name), 0)
            context = context.but(facts=context.facts.after(let))
        if taped != 0:
            whole = axis if taped == axis.size else axis.but(stop=axis.value_at(taped))
            sweeps.append(taped_loop(self.names, whole, split, loop.source))
        if taped == axis.size:
            return sweeps
        balance = n.Let(self.names.fresh("length"), _root_of_ratio(axis.size * state, size))
        length, rest = maximum(Index.of(balance.name), 1), axis.size - taped
        segments = n.Axis.over(self.names.fresh("segment"), (rest + length - 1) // length)
        start = taped + segments.index * length
        bounds = n.Let(str(first), start), n.Let(str(count), minimum(length, axis.size - start))
        steps = [Sweeps(bounds, replay), Sweeps(clone([loop.but(axes=(part,))], self.names), ())]
        inner = context.but(facts=context.facts.after(balance))
        body = self.resolve(steps, inner, Enclosure((segments,), repeats=True))
        forward, reverse = taped_loop(self.names, segments, body, loop.source)
        return [*sweeps, Sweeps((balance, *forward), reverse)]

    def of_while(self, loop: DoWhile, split: Split, context: Context) -> list[Sweeps]:
        """Tape a do-while loop as far as that fits. The rest runs in ever longer segments."""
        size, count = bytes_kept(split, ()), Index.of(self.names.fresh("count"))
        if context.is_in_loop or size == 0:
            return [taped_while(self.names, loop, split)]
        part = n.Axis.over(self.names.fresh("trip"), count)
        if not (
            replay := self._replay(taped_loop(self.names, part, split, loop.source), context)[0]
        ):
            return [taped_while(self.names, loop, split)]
        limit = maximum(
            Index.of(config.max_tape_bytes // 2) // maximum(size, 1), 1
        )  # it may double
        length, reset = variable(self.names, "length", limit // 2)
        trips, start = variable(self.names, "trips", ZERO)
        one = Index.of(1)
        counting = (*clone(loop.body, self.names), n.Tasklet(trips, apply("add", trips, one)))
        is_over = any_of(loop.is_done, apply("greater_equal", trips, length))
        segment = (
            n.Tasklet(length, apply("add", length, one)),
            *start,
            DoWhile(counting, is_over, loop.source).node(self.names),
            n.Let(str(count), trips),
        )
        inner = context.but(containers={**context.containers, **reset[0].containers})
        body = self.resolve(
            [Sweeps((), replay), Sweeps(segment, ())], inner, Enclosure(repeats=True)
        )
        forward, reverse = taped_while(self.names, loop, body)
        goes_on = n.Let(self.names.fresh("goes_on"), negate(loop.is_done))
        tape = BranchTape(self.names, goes_on.symbol, None)
        rest = tape.recorded(
            self.resolve([Sweeps((*reset, *forward), reverse)], context, Enclosure())
        )
        there, back = (n.Branch(goes_on.symbol, nodes, source=loop.source) for nodes in rest)
        later = Sweeps((goes_on, *tape.before, there, *tape.after), clone([back], self.names))
        return [taped_while(self.names, loop, split, limit), later]

    def _replay(self, sweeps: Sweeps, context: Context) -> tuple[n.Region, Index]:
        """Run both sweeps on a copy of the state. Return the nodes, and that state's bytes.

        There are no nodes if the forward sweep cannot run again, as when it draws random numbers.
        """
        if not (found := self.on_copies(sweeps, context)):
            return (), ZERO
        restore, body, state = found
        return clone((*restore, *body), self.names), state

    def on_copies(
        self, sweeps: Sweeps, context: Context
    ) -> tuple[n.Region, n.Region, Index] | None:
        """Return the nodes that copy the state, both sweeps on the copies, and the bytes copied."""
        needed = frozenset().union(*(node.names for node in sweeps.reverse))
        again = backward_slice(self.sdfg.with_body(sweeps.forward), needed).body
        if any(x.has(Effect.OPAQUE) or not x.names.isdisjoint(self.unbounded) for x in again):
            return None
        written = frozenset().union(*(node.writes for node in again)) & context.containers.keys()
        state = [context.containers[name] for name in sorted(written)]
        copies = {x: packed_like(x, self.names.fresh(x.name)) for x in state}
        restore = ((n.Allocate(own), n.Copy(own.whole, x.whole)) for x, own in copies.items())
        renaming = {x.name: own.name for x, own in copies.items()}
        body = tuple(node.renamed(renaming) for node in (*again, *sweeps.reverse))
        size = sum((x.size * x.dtype.itemsize for x in state), ZERO)
        return tuple(chain.from_iterable(restore)), body, size

    def _decided(self, room: Index) -> Index:
        """Decide the sign of an index by the example and a guard, if that is possible."""
        if not room.names <= self.example.keys():
            return room
        fits = room.evaluate(self.example) >= 0
        needs = f"sizes at which its tape {'fits' if fits else 'does not fit'} in max_tape_bytes"
        self.guards.append(Guard(at_most(0, room) if fits else negate(at_most(0, room)), needs))
        return Index.of(0 if fits else -1)


def _root_of_ratio(top: Index, bottom: Index) -> Expr:
    ratio = apply("divide", cast(top, FLOAT64), cast(maximum(bottom, 1), FLOAT64))
    return cast(apply("ceil", apply("sqrt", ratio)), INT64)
