"""Abstract interpretation of Python's statements."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend import control, explicit_maps, operations
from dataflow.frontend.expressions import Expressions, Trace
from dataflow.frontend.frames import Function, Variables
from dataflow.frontend.liveness import Live, assigned, liveness
from dataflow.frontend.operations import OPERATORS, MapRanges, is_plain
from dataflow.frontend.sequences import as_sequence, lazy_items, unrollable
from dataflow.frontend.values import NeedsStatic, PathEnds, Raises, Unbound, Value, number
from dataflow.frontend.values import Sequence as Iterable
from dataflow.ir import nodes as n
from dataflow.ir.expr import FALSE, TRUE, negate
from dataflow.ir.index import Index

Code = Callable[[], object]


class Target(NamedTuple):
    """Where a break or a continue goes, and which variables it takes along."""

    label: str
    live: Live


class Statements(Expressions):
    def __init__(self, trace: Trace, function: Function, variables: Variables) -> None:
        super().__init__(trace, function, variables)
        self.liveness = liveness(function.definition)
        self.targets: dict[type[ast.stmt], Target] = {}
        self.finish: Callable[[Value], NoReturn]  # what `return` does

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
            case ast.Expr(value):
                self.evaluate(value)
            case ast.If(test, then, otherwise):
                condition, live = self.test(test), self.liveness.after[statement]
                sides = [self._path(lambda s=side: self.run(s), live) for side in (then, otherwise)]  # type: ignore[misc]
                self.variables.values = control.choose(self.emitter, condition, *sides)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Break() | ast.Continue():
                label, live = self.targets[type(statement)]
                control.leave(self.emitter, label, self.variables.state(live))
            case ast.Return(value):
                self.finish(self.evaluate(value))
            case ast.Assert(test, message):
                if __debug__:
                    holds = self.test(test)
                    self.emitter.check(
                        holds, AssertionError, self._message([message] if message else [])
                    )
            case ast.Raise(ast.expr() as error, None):
                self._raise(error)
            case ast.FunctionDef(name, decorator_list=[]):
                self.variables.values[name] = self.closure(statement)
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for name in sorted(assigned(targets)):
                    self.lookup(name)
                    self.variables.values[name] = Unbound
            case ast.Import(names):
                for alias in names:
                    importlib.import_module(alias.name)
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.variables.values[alias.asname or module] = importlib.import_module(module)
            case ast.With([ast.withitem(ast.Call(manager), None)], body) if (
                self.evaluate(manager) is np.errstate
            ):
                self.run(body)  # floating-point warnings are not reproduced
            case ast.Pass():
                pass
            case _:
                cause = f"This `{type(statement).__name__.lower()}` statement is not supported."
                raise UnsupportedError(cause)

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
            value = scope.values.get(inner.id) if scope else getattr(inner, "value", inner)  # type: ignore[attr-defined]
            if value is None or not is_plain(value):
                return f"{{{ast.unparse(inner)}}}"
            return repr(value) if getattr(node, "conversion", -1) == ord("r") else str(value)

        return ", ".join(map(spelled, parts))

    def _jumping(self, jump: type[ast.stmt], live: Live, code: Code) -> None:
        """Run code in a nested graph that `break` or `continue` leaves."""

        def run(label: str) -> Value:
            self.targets = outer | {jump: Target(label, live)}
            code()
            return self.variables.state(live)

        outer = self.targets
        try:
            self.variables.values = control.nested(self.emitter, jump.__name__.lower(), run)
        finally:
            self.targets = outer

    def _loop(self, loop: ast.For | ast.While) -> None:
        def whole() -> None:
            if isinstance(loop, ast.While):
                self._while(loop)
            elif isinstance(iterable := self.evaluate(loop.iter), MapRanges):
                explicit_maps.run(
                    self.trace, loop, self.variables, lambda: self._map(loop, iterable, ())
                )
            else:
                self._for(loop, iterable)
            self.targets = outer  # a break in the else clause belongs to the loop around this one
            self.run(loop.orelse)

        outer = self.targets
        self._jumping(ast.Break, self.liveness.after[loop], whole)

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
        self._repeat(loop, axis, lambda: body(item(Index.of(fresh))))()
        return axis

    def _for(self, loop: ast.For, iterable: Value) -> None:
        if sequence := as_sequence(self.emitter, iterable):
            restore, mark = self.emitter.checkpoint(), len(self.emitter.names.log)
            before = dict(self.variables.values)
            try:
                self._counted(loop, loop.target, sequence, lambda item: self._iteration(loop, item))
                return
            except NeedsStatic as need:
                would_help = not need.names or not need.names.isdisjoint(
                    self.emitter.names.log[mark:]
                )
                if not (would_help and unrollable(self.emitter, sequence.length)):
                    raise
            restore()
            self.variables.values = before
        for item in lazy_items(self.emitter, iterable):
            self._iteration(loop, item)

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

    def _while(self, loop: ast.While) -> None:
        emitter, label = self.emitter, self.emitter.names.fresh("while")

        def body() -> None:
            if (goes_on := emitter.known(self.test(loop.test))) != TRUE:
                emitter.emit(n.Branch(negate(goes_on), (n.Exit(label, source=emitter.source),)))
                emitter.facts = emitter.facts.assuming(goes_on)
            if goes_on == FALSE:
                raise PathEnds
            self._iteration(loop)

        resume = self._repeat(loop, None, body)
        if label not in emitter.nodes[-1].exits:
            raise PathEnds
        emitter.emit(n.Nested(label, (emitter.nodes.pop(),)))
        resume()


def _is_simple(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
