"""Abstract interpretation of Python's statements."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend import control, desugaring, explicit_maps, operations
from dataflow.frontend.expressions import Expressions, Trace
from dataflow.frontend.frames import Function, Variables
from dataflow.frontend.heap import Resized
from dataflow.frontend.lists import Growing
from dataflow.frontend.liveness import Live, assigned, liveness
from dataflow.frontend.operations import OPERATORS, MapRanges, is_plain
from dataflow.frontend.sequences import as_sequence, is_short, lazy_items, opened, unrollable
from dataflow.frontend.values import (
    Generator,
    Method,
    NeedsStatic,
    PathEnds,
    Raises,
    Unbound,
    Value,
    dynamic_parts,
    number,
    statically,
)
from dataflow.frontend.values import Sequence as Iterable
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, TRUE, negate
from dataflow.ir.index import Index

Code = Callable[[], object]
_ADVICE = {
    "try": "Test for the condition with `if`, or catch the exception around the call.",
    "with": "Put the `with` around the call.",
    "class": "Define the class outside the function.",
    "match": "Use `if` and `elif`.",
}


class Target(NamedTuple):
    """Where a break or a continue goes, and which variables it takes along."""

    label: str
    live: tuple[str, ...]


class Statements(Expressions):
    def __init__(self, trace: Trace, function: Function, variables: Variables) -> None:
        super().__init__(trace, function, variables)
        self.liveness = liveness(function.definition)
        self.targets: dict[type[ast.stmt], Target] = {}
        self.finish: Callable[[Value], NoReturn]  # what `return` does
        self.consume: Callable[[Value], object]  # what `yield` does

    def run(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            with self.at(statement):
                if self.is_users:
                    self.emitter.hint = min(
                        assigned([statement]) if _is_simple(statement) else (), default="t"
                    )
                self._execute(statement)

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign(target, self.evaluate(value))
            case ast.AugAssign(target, operator, value):
                self._update(target, OPERATORS[type(operator)][0], value)
            case ast.Expr(ast.Yield(value)):
                self.consume(self.evaluate(value))
            case ast.Expr(ast.YieldFrom(value)):
                generator = opened(self.emitter, self.call(_each, [self.evaluate(value)], {}))
                generator.run(self.consume)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.If(test, then, otherwise):
                condition, live = self.condition(test), self.liveness.after[statement]
                sides = [self._path(lambda s=side: self.run(s), live) for side in (then, otherwise)]  # type: ignore[misc]
                self.variables.values = control.choose(self.emitter, condition, *sides)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Break() | ast.Continue():
                self._jump(self.targets[type(statement)])
            case ast.Return(value):
                self.finish(self.evaluate(value))
            case ast.Assert(test, message):
                if __debug__:
                    holds = self.test(test)
                    self.emitter.check(
                        holds, AssertionError, self._message([message] if message else [])
                    )
            case ast.Raise(ast.expr() as error):
                self._raise(error)
            case ast.FunctionDef(name):
                decorators = list(map(self.evaluate, statement.decorator_list))
                function = self.closure(statement)
                for decorator in reversed(decorators):
                    function = self.call(decorator, [function], {})
                self.bind(name, function)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.Import(names):
                for alias in names:
                    statically(importlib.import_module, alias.name)
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.bind(alias.asname or module, importlib.import_module(module))
            case ast.ImportFrom(str() as source, names, 0):
                for alias in names:
                    found = statically(__import__, source, fromlist=[alias.name])
                    self.bind(alias.asname or alias.name, self.attribute(found, alias.name))
            case ast.With([ast.withitem(ast.Call(manager), None)], body) if (
                self.evaluate(manager) is np.errstate
            ):
                self.run(body)  # floating-point warnings are not reproduced
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                keyword = type(statement).__name__.lower().removesuffix("def")
                advice = _ADVICE.get(keyword, "")
                raise UnsupportedError(
                    f"This `{keyword}` statement is not supported.", advice=advice
                )

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.lookup(name)
                self.bind(name, Unbound)
            case ast.Tuple(targets):
                for part in targets:
                    self._delete(part)
            case ast.Subscript(group, key) if not isinstance(key, ast.Slice):
                self.call(Method("__delitem__", self.evaluate(group)), [self.evaluate(key)], {})
            case _:
                raise UnsupportedError("Deleting a slice or an attribute is not supported.")

    def _path(self, code: Code, live: Live) -> Callable[[], Value]:
        """Code that starts from the variables as they are now, and ends with the live ones."""
        before = dict(self.variables.values)

        def run() -> Value:
            self.variables.values = dict(before)
            code()
            return self.variables.state(live)

        return run

    def _update(self, target: ast.expr, operator: str, node: ast.expr) -> None:
        emitter = self.emitter
        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(target.value), self.evaluate(target.slice)
            if self.emitter.map_depth and explicit_maps.is_array_update(container, key):
                explicit_maps.update(self.trace, operator, container, key, self.evaluate(node))
                return
            old = operations.get_item(emitter, container, key)
            operations.set_item(
                emitter,
                container,
                key,
                operations.in_place(emitter, operator, old, self.evaluate(node)),
            )
            return
        if isinstance(target, ast.Attribute):
            old = self.attribute(owner := self.evaluate(target.value), target.attr)
            new = operations.in_place(emitter, operator, old, self.evaluate(node))
            self.set_attribute(owner, target.attr, new)
            return
        old, value = self.evaluate(target), self.evaluate(node)
        if isinstance(old, explicit_maps.Accumulator):
            old.update(emitter, operator, value)
        elif self.emitter.map_depth and explicit_maps.is_array_update(old, ...):
            explicit_maps.update(self.trace, operator, old, ..., value)
        else:
            self.assign(target, operations.in_place(emitter, operator, old, value))

    def _raise(self, node: ast.expr) -> None:
        kind = self.evaluate(node.func if isinstance(node, ast.Call) else node)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise UnsupportedError("Only an exception class, or a call of one, can be raised.")
        raise Raises(kind, self._message(node.args if isinstance(node, ast.Call) else []))

    def _message(self, parts: Sequence[ast.expr]) -> str:
        """An exception's message. What is not known at compile time shows as its source."""

        def spelled(node: ast.expr) -> str:
            if isinstance(node, ast.JoinedStr):
                return "".join(map(spelled, node.values))
            inner = node.value if isinstance(node, ast.FormattedValue) else node
            scope = self.variables.owner(inner.id) if isinstance(inner, ast.Name) else None
            value = scope.get(inner.id) if scope else getattr(inner, "value", inner)  # type: ignore[attr-defined]
            if value is None or not is_plain(value):
                return f"{{{ast.unparse(inner)}}}"
            return repr(value) if getattr(node, "conversion", -1) == ord("r") else str(value)

        return ", ".join(map(spelled, parts))

    def _jump(self, target: Target) -> NoReturn:
        control.leave(self.emitter, target.label, {x: self.variables.get(x) for x in target.live})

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

    def _loop(self, loop: ast.For | ast.While) -> None:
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
        def whole() -> None:
            run(*args)
            self.targets = outer  # a break in the else clause belongs to the loop around this one
            self.run(loop.orelse)

        outer = self.targets
        self._jumping(ast.Break, self.liveness.after[loop], whole)

    def _consume(self, loop: ast.For, generator: Generator) -> None:
        """Run the body at each `yield`. The generator's own loops and branches carry the heap."""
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
        if isinstance(loop, ast.For):
            self.assign(loop.target, item)
        self._jumping(ast.Continue, self.liveness.at_head[loop], lambda: self.run(loop.body))

    def _repeat(self, loop: ast.For | ast.While, axis: n.Axis | None, body: Code) -> Code:
        """Emit a run-time loop. Gives the code that loads the variables after it."""
        bound = assigned([*loop.body, *([loop.target] if isinstance(loop, ast.For) else [])])
        carried, before = self.liveness.at_head[loop] & bound, dict(self.variables.values)

        def step(state: Value) -> Value:
            self.variables.values = before | state
            body()
            return self.variables.state(carried)

        slot = control.repeat(self.emitter, axis, self.variables.state(carried), step)

        def resume() -> None:
            self.variables.values = before | slot.load()

        return resume

    def _counted(
        self, loop: ast.For, name: ast.expr, sequence: Iterable, body: Callable[[Value], None]
    ) -> n.Axis:
        fresh = self.emitter.names.fresh(
            name.id if isinstance(name, ast.Name) and sequence.bounds else "k"
        )
        axis = (
            n.Axis(fresh, *sequence.bounds)
            if sequence.bounds
            else n.Axis.over(fresh, sequence.length)
        )
        item = (lambda k: number(k)) if sequence.bounds else sequence.item
        may_unroll = unrollable(self.emitter, sequence.length) and not self.emitter.map_depth
        self.emitter.unrollable |= {fresh} if may_unroll else set()
        try:
            self._repeat(loop, axis, lambda: body(item(Index.of(fresh))))()
        finally:
            self.emitter.unrollable.discard(fresh)
        return axis

    def _for(self, loop: ast.For, iterable: Value) -> None:
        sequence = as_sequence(self.emitter, iterable)
        is_comprehension = self.function.name == desugaring.COMPREHENSION
        if sequence and not (is_comprehension and self.unrolls(sequence)):
            with _unmoved(sequence):
                if self._try_counted(loop, sequence):
                    return
        with _unmoved(sequence):
            for item in lazy_items(self.emitter, sequence or iterable):
                self._iteration(loop, item)

    def _try_counted(self, loop: ast.For, sequence: Iterable) -> bool:
        """Emit a run-time loop, unless its body needs what only unrolling it gives."""
        emitter, before = self.emitter, dict(self.variables.values)
        restore, mark = emitter.checkpoint(), len(emitter.names.log)
        try:
            self._counted(loop, loop.target, sequence, lambda item: self._iteration(loop, item))
            return True
        except NeedsStatic as need:
            would_help = not need.names or not need.names.isdisjoint(emitter.names.log[mark:])
            is_able = is_short if isinstance(need, Resized) else unrollable
            if not (would_help and is_able(emitter, sequence.length)):
                raise
        restore()
        self.variables.values = before
        return False

    def _map(self, loop: ast.For, space: MapRanges, point: tuple[Value, ...]) -> None:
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
        emitter, label = self.emitter, self.emitter.names.fresh("while")

        def end() -> None:
            self.targets = outer
            self.run(loop.orelse)
            self._jump(after)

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


def _each(iterable: Value) -> Value:
    for item in iterable:  # noqa: UP028
        yield item


@contextmanager
def _unmoved(sequence: Iterable | None) -> Iterator[None]:
    """Refuse a loop that changes the length of a list that it goes through."""
    pending: list[Value] = [sequence]
    moves: dict[Growing, int] = {}
    for value in pending:
        for part in dynamic_parts(value):
            pending += [part.made_of] if isinstance(part, Iterable) else []
            moves |= {part: part.moves} if isinstance(part, Growing) else {}
    try:
        yield
    finally:
        if any(items.moves != count for items, count in moves.items()):
            cause = "Adding to or removing from a list in a loop over it is not supported."
            raise UnsupportedError(cause, advice="Use `while k < len(items)`, or loop over a copy.")


def _is_simple(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
