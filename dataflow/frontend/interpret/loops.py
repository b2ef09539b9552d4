"""Abstract interpretation of Python's loops."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import control
from dataflow.frontend.core.heap import Resized
from dataflow.frontend.core.values import (
    Generator,
    IndexedIterable,
    NeedsStatic,
    PathEnds,
    Scalar,
    Value,
    dynamic_parts,
    number,
    type_of,
)
from dataflow.frontend.interpret import explicit_maps
from dataflow.frontend.interpret.statements import Code, Statements, Target
from dataflow.frontend.python.subscripts import MapRanges, get_item
from dataflow.frontend.sequences.iterables import (
    as_sequence,
    is_short,
    lazy_items,
    opened,
    too_long,
    unrollable,
)
from dataflow.frontend.sequences.lists import GrowingList
from dataflow.frontend.source import desugaring
from dataflow.frontend.source.liveness import Live, assigned
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, TRUE, negate
from dataflow.ir.index import Index

_MOST_UNROLLED = 300  # nodes that a loop over a list of numbers may add, which cost time to compile
_MOST_FOLDED = 1000  # the same for constants, since unrolling folds them


class Loops(Statements):
    """The part of a frame that emits loops, or unrolls them."""

    def _jumping(self, jump: type[ast.stmt], live: Live, code: Code) -> None:
        """Run code in a nested graph that `break` or `continue` leaves."""

        def run(label: str) -> Value:
            self.targets = outer | {jump: Target(label, tuple(self.variables.state(live)))}
            code()
            return self.variables.state(live)

        outer = self.targets
        try:
            self.variables.values = control.nested(self.emitter, jump.__name__.lower(), run)
        finally:
            self.targets = outer

    def loop(self, loop: ast.For | ast.While) -> None:
        if isinstance(loop, ast.While):
            self._breakable(loop, self._while, loop, self.targets)
            return
        iterable, before = self.evaluate(loop.iter), dict(self.variables.values)

        def over(option: Value) -> Value:
            self.variables.values, source = dict(before), opened(self.emitter, option)
            if isinstance(source, Generator):
                self._consume(loop, source)
            elif isinstance(source, MapRanges):
                loops = partial(self._map, loop, source, ())
                self._breakable(loop, explicit_maps.run, self.trace, loop, self.variables, loops)
            else:
                self._breakable(loop, self._for, loop, source)
            return self.variables.state(self.liveness.after[loop])

        self.variables.values = control.each_of(self.emitter, [iterable], over)

    def _breakable(
        self, loop: ast.For | ast.While, run: Callable[..., object], *args: Value
    ) -> None:
        """Run a loop and its `else` clause in the nested graph that `break` leaves."""

        def whole() -> None:
            run(*args)
            self.targets = outer  # a break in the else clause belongs to the loop around this one
            self.run(loop.orelse)

        outer = self.targets
        self._jumping(ast.Break, self.liveness.after[loop], whole)

    def _consume(self, loop: ast.For, generator: Generator) -> None:
        """Emit a loop over a generator, by inlining the body at each `yield`.

        The loop-carried variables move to the heap, which the generator's own joins merge.
        """
        variables, liveness = self.variables, self.liveness
        live = liveness.at_head[loop] | liveness.after[loop]
        carried = (live & assigned([loop.target, *loop.body])).difference(variables.cells)
        before = dict(variables.values)

        def iteration(item: Value) -> None:
            try:
                self._iteration(loop, item)
            finally:
                variables.values = dict(before)

        variables.move_to_heap(self.emitter.heap, carried)
        try:
            self._breakable(loop, generator.run, iteration)
        finally:
            variables.values |= {name: variables.cells.pop(name)[name] for name in carried}

    def _iteration(self, loop: ast.For | ast.While, item: Value = None) -> None:
        """Interpret the body once, in the nested graph that `continue` leaves."""
        if isinstance(loop, ast.For):
            self.assign(loop.target, item)
        self._jumping(ast.Continue, self.liveness.at_head[loop], lambda: self.run(loop.body))

    def _repeat(self, loop: ast.For | ast.While, axis: n.Axis | None, body: Code) -> Code:
        """Emit a run-time loop, and return the code that loads the variables after it."""
        bound = assigned([*loop.body, *([loop.target] if isinstance(loop, ast.For) else [])])
        carried, before = self.liveness.at_head[loop] & bound, dict(self.variables.values)

        def step(state: Value) -> Value:
            self.variables.values = before | state
            self._poll()
            body()
            return self.variables.state(carried)

        slot = control.repeat(self.emitter, axis, self.variables.state(carried), step)

        def resume() -> None:
            self.variables.values = before | slot.load()

        return resume

    def _poll(self) -> None:
        """Emit a safepoint, if this loop is one of the user's statements."""
        emitter = self.emitter
        is_statement = self.is_users and not self.liveness.is_generator
        if not (emitter.strategy.polls and is_statement) or emitter.map_depth:
            return
        restore = emitter.checkpoint()
        try:
            with emitter.region(emitter.facts) as nodes:
                emitter.attempt(emitter.exits.write_back)
        except UnsupportedError:  # for the time being, an argument holds what Python cannot
            restore()
        else:
            emitter.emit(n.Poll(tuple(nodes)))

    def _counted(
        self,
        loop: ast.For,
        name: ast.expr,
        sequence: IndexedIterable,
        body: Callable[[Value], None],
    ) -> n.Axis:
        """Emit a counted loop over a sequence, and return its axis."""
        item: Callable[[Index], Value]
        if sequence.bounds:
            fresh = self.emitter.names.fresh(name.id if isinstance(name, ast.Name) else "k")
            axis, item = n.Axis(fresh, *sequence.bounds), number
        else:
            fresh = self.emitter.names.fresh("k")
            axis, item = n.Axis.over(fresh, sequence.length), sequence.item
        if unrollable(self.emitter, sequence.length) and not self.emitter.map_depth:
            self.emitter.unrollable.add(fresh)
        try:
            self._repeat(loop, axis, lambda: body(item(Index.of(fresh))))()
        finally:
            self.emitter.unrollable.discard(fresh)
        return axis

    def _for(self, loop: ast.For, iterable: Value) -> None:
        """Emit a `for` as a counted loop if possible, and otherwise unroll it.

        Unrolling over numbers is abandoned if the first iteration shows it to be too
        large.
        """
        sequence = as_sequence(self.emitter, iterable)
        is_comprehension = self.function.name == desugaring.COMPREHENSION
        if sequence and not (is_comprehension and self.unrolls(sequence)):
            with _unmoved(sequence):
                if self._try_counted(loop, sequence):
                    return
        emitter, before = self.emitter, dict(self.variables.values)
        restore, start = emitter.checkpoint(), len(emitter.nodes)
        may_roll = not (is_comprehension or emitter.strategy.unrolls) and _is_sweep(iterable)
        items = tuple(iterable) if may_roll else ()
        with _unmoved(sequence):
            for count, item in enumerate(lazy_items(emitter, sequence or iterable)):
                emitter.path.append(count)  # so that its lists may differ from the others'
                try:
                    self._iteration(loop, item)
                finally:
                    emitter.path.pop()
                if may_roll and not count and items == tuple(iterable):
                    size = sum(1 for _ in n.walk(emitter.nodes[start:]))
                    most = _MOST_UNROLLED if isinstance(item, Scalar) else _MOST_FOLDED
                    if size * (len(items) - 1) > most:
                        restore()
                        self.variables.values = before
                        return self._rolled(loop, items)

    def _rolled(self, loop: ast.For, items: tuple[Value, ...]) -> None:
        """Emit a counted loop over static items, which are looked up in a table."""

        def item(place: Index) -> Value:
            return get_item(self.emitter, items, number(place))

        sequence = IndexedIterable(Index.of(len(items)), item, items)
        self._counted(loop, loop.target, sequence, partial(self._iteration, loop))

    def _try_counted(self, loop: ast.For, sequence: IndexedIterable) -> bool:
        """Emit a counted loop, or return False if its body can only be compiled unrolled."""
        emitter, before = self.emitter, dict(self.variables.values)
        restore, mark = emitter.checkpoint(), len(emitter.names.log)
        try:
            self._counted(loop, loop.target, sequence, lambda item: self._iteration(loop, item))
            return True
        except NeedsStatic as need:
            would_help = not need.names or not need.names.isdisjoint(emitter.names.log[mark:])
            is_able = is_short if isinstance(need, Resized) else unrollable
            if not (would_help and is_able(emitter, sequence.length)):
                length = sequence.length
                if would_help and length.constant and not unrollable(emitter, length):
                    need.advice += f" A loop around it cannot be unrolled: {too_long(length)}"
                raise
        restore()
        self.variables.values = before
        return False

    def _map(self, loop: ast.For, space: MapRanges, point: tuple[Value, ...]) -> None:
        """Emit the nest of loops of a df.map, inside those that have given `point`."""
        if len(point) == len(space.ranges):
            self._iteration(loop, point if space.is_tuple else point[0])
            return
        names = getattr(loop.target, "elts", [loop.target])
        name, sequence = names[min(len(point), len(names) - 1)], space.ranges[len(point)]
        axis = self._counted(
            loop, name, sequence, lambda item: self._map(loop, space, (*point, item))
        )
        self.trace.map_axes.append(axis)

    def _while(self, loop: ast.While, outer: dict[type[ast.stmt], Target]) -> None:
        """Emit a `while` as an endless loop with an exit at its head."""
        emitter, label = self.emitter, self.emitter.names.fresh("while")

        def end() -> None:
            self.targets = outer
            self.run(loop.orelse)
            self.jump(after)

        def body() -> None:
            mark, start, self.targets = emitter.heap.mark(), len(emitter.nodes), targets
            goes_on = emitter.known(self.test(loop.test))
            is_complex = any(node.contains(n.Nested) for node in emitter.nodes[start:])
            if is_complex or emitter.heap.outcome(None, mark).changes:
                # What the loop carries is out of date after such a test, so it ends as by a break.
                before = dict(self.variables.values)
                control.choose(emitter, negate(goes_on), end, lambda: None)
                self.variables.values, self.targets = before, targets
            elif goes_on != TRUE:
                emitter.emit(n.Branch(negate(goes_on), (n.Exit(label, source=emitter.source),)))
                emitter.facts = emitter.facts.assuming(goes_on)
            if goes_on == FALSE:
                raise PathEnds
            self._iteration(loop)

        targets, after = self.targets, self.targets[ast.Break]
        resume = self._repeat(loop, None, body)
        if label not in emitter.nodes[-1].exits:
            raise PathEnds
        emitter.emit(n.Nested(label, (emitter.nodes.pop(),)))
        resume()


def _is_sweep(iterable: Value) -> bool:
    """Whether these are floats or run-time numbers of one type, such as parameters to try."""
    return (
        type(iterable) in (list, tuple)
        and all(isinstance(item, Scalar) or type(item) is float for item in iterable)
        and len(set(map(type_of, iterable))) == 1
    )


@contextmanager
def _unmoved(sequence: IndexedIterable | None) -> Iterator[None]:
    """Refuse a loop that changes the length of a list that it iterates over."""
    pending: list[Value] = [sequence]
    moves: dict[GrowingList, int] = {}
    for value in pending:
        for part in dynamic_parts(value):
            if isinstance(part, IndexedIterable):
                pending.append(part.made_of)
            elif isinstance(part, GrowingList):
                moves[part] = part.moves
    try:
        yield
    finally:
        if any(items.moves != count for items, count in moves.items()):
            cause = "Adding to or removing from a list in a loop over it is not supported."
            raise UnsupportedError(cause, advice="Use `while k < len(items)`, or loop over a copy.")
