"""Abstract interpretation of Python's statements."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import NamedTuple, NoReturn

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import control
from dataflow.frontend.core.frames import Function, Variables
from dataflow.frontend.core.guards import Restart
from dataflow.frontend.core.protocols import is_object
from dataflow.frontend.core.values import (
    Raises,
    Unbound,
    Value,
    statically,
)
from dataflow.frontend.interpret import explicit_maps, handlers
from dataflow.frontend.interpret.expressions import Expressions, Trace
from dataflow.frontend.interpret.recovery import recovering
from dataflow.frontend.numpy.primitives.layouts import ExpressionStart, is_unshared
from dataflow.frontend.numpy.primitives.shapes import reshaped_in_place
from dataflow.frontend.python import objects, operations, subscripts, text
from dataflow.frontend.python.operations import OPERATORS, is_plain
from dataflow.frontend.sequences.iterables import opened
from dataflow.frontend.source.escapes import sole_definitions
from dataflow.frontend.source.liveness import Live, assigned, liveness, own_nodes, used
from dataflow.ir.expr import negate
from dataflow.support import progress

Code = Callable[[], object]
_ADVICE = {
    "with": "Put the `with` around the call.",
    "class": "Define the class outside the function.",
    "raise": "Raise a new exception, with no cause or `from None`.",
    "match": "Use `if` and `elif`.",
}


class Target(NamedTuple):
    """The destination of a `break` or a `continue`, and the variables that are live there."""

    label: str
    live: tuple[str, ...]


class Statements(Expressions):
    """The part of a frame that executes statements other than loops."""

    def __init__(self, trace: Trace, function: Function, variables: Variables) -> None:
        super().__init__(trace, function, variables)
        self.liveness = liveness(function.definition)
        self.sole_definitions = sole_definitions(function.definition) if self.is_users else {}
        self.is_unshared: dict[ast.stmt, bool] = {}  # for each of those, whether its array was new
        self.targets: dict[type[ast.stmt], Target] = {}
        self.finish: Callable[[Value], NoReturn]  # what `return` does
        self.consume: Callable[[Value], object]  # what `yield` does

    def loop(self, loop: ast.For | ast.While) -> None:
        raise NotImplementedError

    def run(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            with self.at(statement):
                if not self.is_users:
                    self._execute(statement)
                    continue
                progress.report(f"at line {statement.lineno} of {self.function.name}")
                targets = assigned([statement]) if _is_simple(statement) else ()
                self.emitter.hint = min(targets, default="t")
                with self.trace.environment.reads.statement():
                    if self.emitter.strategy.recovers:
                        recovering(self.emitter, self.variables, statement, self._execute, self.run)
                    else:
                        self._execute(statement)
                if self.emitter.assume.solved and self.emitter.strategy.restarts:
                    raise Restart(self.emitter.assume.next_replacements())

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) if statement in self.sole_definitions.values():
                self._define_reshapeable(statement, name, value)
            case ast.Assign([ast.Attribute(ast.Name(name))], value) if self._may_reshape(statement):
                shape = self.evaluate(value)
                reshape = partial(reshaped_in_place, self.emitter)
                self.bind(name, control.each_of(self.emitter, [self.lookup(name), shape], reshape))
            case ast.Assign(targets, value):
                is_alias = all(isinstance(target, ast.Name) for target in targets)
                result = self.reference(value) if is_alias else self.evaluate(value)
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
                sides = [self._path(partial(self.run, side), live) for side in (then, otherwise)]
                self.variables.values = control.choose(self.emitter, condition, *sides)
            case ast.For() | ast.While():
                self.loop(statement)
            case ast.Break() | ast.Continue():
                self.jump(self.targets[type(statement)])
            case ast.Return(value):
                self.finish(self.evaluate(value))
            case ast.Assert(test, message):
                if __debug__:
                    fail = partial(self._fail, AssertionError, [message] if message else [])
                    control.choose(self.emitter, negate(self.test(test)), fail, lambda: None)
            case ast.Raise(ast.expr() as error, None | ast.Constant(None)):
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
                    self.bind(alias.asname or module, self.trace.environment.module(module))
            case ast.ImportFrom(str() as source, names, 0):
                for alias in names:
                    statically(__import__, source, fromlist=[alias.name])
                    found = self.trace.environment.module(source)
                    self.bind(alias.asname or alias.name, self.attribute(found, alias.name))
            case ast.With([ast.withitem(ast.Call(manager, _, options), None)], body) if (
                self.evaluate(manager) is np.errstate
            ):
                self._with_error_state(self._entries([(o.arg, o.value) for o in options]), body)
            case ast.Try():
                self._try(statement)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                keyword = type(statement).__name__.lower().removesuffix("def")
                advice = _ADVICE.get(keyword, "")
                raise UnsupportedError(
                    f"This `{keyword}` statement is not supported.", advice=advice
                )

    def _define_reshapeable(self, statement: ast.stmt, name: str, value: ast.expr) -> None:
        """Assign to a variable whose `shape` is set later, and record if nothing else has it."""
        emitter, start = self.emitter, len(self.emitter.nodes)
        since = ExpressionStart(len(emitter.names.log), emitter.heap.mark())
        result = self.reference(value)
        self.is_unshared[statement] = is_unshared(emitter, result, since, emitter.nodes[start:])
        self.bind(name, result)

    def _may_reshape(self, statement: ast.stmt) -> bool:
        """Whether a statement sets the shape of an array that only its variable refers to."""
        definition = self.sole_definitions.get(statement)
        return definition is not None and self.is_unshared[definition]

    def _try(self, statement: ast.Try) -> None:
        """Run the body of a `try`, and then the one handler or `else` clause that follows it."""
        if statement.finalbody:
            raise handlers.unsupported("it has a `finally` clause")
        if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in own_nodes(statement.body)):
            raise handlers.unsupported("its body yields")
        classes = [self._caught_by(handler) for handler in statement.handlers]
        body = partial(self.run, statement.body)
        error = handlers.raised_by(self.emitter, body, sum(classes, ()))
        if error is None:
            self.run(statement.orelse)
            return
        handler = statement.handlers[[issubclass(error, x) for x in classes].index(True)]
        if any(isinstance(x, ast.Raise) and not x.cause for x in own_nodes(handler.body)):
            raise handlers.unsupported("its handler raises, with the first error as the context")
        if handler.name:
            if handler.name in used(*handler.body) | self.liveness.captured:
                raise handlers.unsupported(f"its handler uses the exception `{handler.name}`")
            if handler.name in assigned(handler.body):
                raise handlers.unsupported(f"its handler assigns to `{handler.name}`")
            self.bind(handler.name, Unbound)  # as it is when the handler ends
        self.run(handler.body)

    def _caught_by(self, handler: ast.ExceptHandler) -> handlers.Errors:
        """Evaluate a handler's classes. Python does so after the body, which must not matter."""
        if handler.type is None:
            return (BaseException,)
        parts = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        is_global = not any(map(self.variables.owner, used(handler.type)))
        if not (is_global and all(isinstance(x, ast.Name | ast.Attribute) for x in parts)):
            raise handlers.unsupported("a handler's classes are not given by global names")
        with self.emitter.region(self.emitter.facts) as nodes:
            _, value = self.emitter.attempt(partial(self.evaluate, handler.type))
        return handlers.exception_classes(None if nodes else value)

    def _with_error_state(self, modes: dict[str, Value], body: Sequence[ast.stmt]) -> None:
        """Run a block under `np.errstate`. Only callbacks see it: compiled code does not warn."""
        if any(mode not in ("ignore", "warn") for mode in modes.values()):
            cause = 'np.errstate can only be given "ignore" or "warn".'
            raise UnsupportedError(cause, advice="Test the result with np.isfinite.")
        statically(np.errstate, **modes)
        outer = self.emitter.error_modes
        self.emitter.error_modes += tuple(sorted(modes.items()))  # `all` comes first
        try:
            self.run(body)
        finally:
            self.emitter.error_modes = outer

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.lookup(name)
                self.bind(name, Unbound)
            case ast.Tuple(targets) | ast.List(targets):
                for part in targets:
                    self._delete(part)
            case ast.Subscript(container, key):
                subscripts.delete_item(self.emitter, self.evaluate(container), self.evaluate(key))
            case ast.Attribute(owner, name) if is_object(value := self.evaluate(owner)):
                objects.delete_attribute(self.emitter, value, name)
            case _:
                raise UnsupportedError("Deleting an attribute of this value is not supported.")

    def _path(self, code: Code, live: Live) -> Callable[[], Value]:
        """Wrap a branch to start from the current variables, and to return the live ones."""
        before = dict(self.variables.values)

        def run() -> Value:
            self.variables.values = dict(before)
            code()
            return self.variables.state(live)

        return run

    def _update(self, target: ast.expr, operator: str, node: ast.expr) -> None:
        """Execute an augmented assignment."""
        emitter = self.emitter
        if isinstance(target, ast.Subscript):
            container, key = self.reference(target.value), self.evaluate(target.slice)
            if self.emitter.map_depth and explicit_maps.is_array_update(container, key):
                explicit_maps.update(self.trace, operator, container, key, self.evaluate(node))
                return
            old = subscripts.get_item(emitter, container, key)
            new = operations.in_place(emitter, operator, old, self.evaluate(node))
            subscripts.set_item(emitter, container, key, new)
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
        arguments, keywords = (node.args, node.keywords) if isinstance(node, ast.Call) else ([], [])
        self._fail(kind, arguments, keywords)

    def _fail(
        self,
        error: type[BaseException],
        arguments: Sequence[ast.expr],
        keywords: Sequence[ast.keyword] = (),
    ) -> NoReturn:
        """Emit a `raise`. In a library implementation, it is an ordinary check.

        An exception that carries more than a message is built by Python, for a handler to inspect.
        """
        emitter, message = self.emitter, self._message(arguments)
        if not self.is_users:
            raise Raises(error, message)
        is_plain_message = not keywords and _takes_only_a_message(error)
        if issubclass(error, emitter.caught):  # the program goes on, so nothing is written back
            if not (is_plain_message and is_plain(tuple(self._spread(arguments)))):
                raise handlers.unsupported("it catches an exception that carries run-time values")
            raise Raises(error, message)
        restore = emitter.checkpoint()
        try:
            if is_plain_message and self._is_message(arguments):
                emitter.exits.write_back()
            else:
                given = self._spread(arguments), self._entries([(k.arg, k.value) for k in keywords])
                emitter.exits.raise_in_python(error, *given)
        except UnsupportedError:  # most of what cannot be compiled here makes text
            restore()
            emitter.exits.write_back()
        emitter.raise_precisely(error, message)

    def _is_message(self, arguments: Sequence[ast.expr]) -> bool:
        """Whether an exception's arguments are none, or one string that is made without effects."""
        if len(arguments) != 1 or isinstance(arguments[0], ast.Starred):
            return not arguments
        emitter = self.emitter
        restore, mark = emitter.checkpoint(), emitter.heap.mark()
        try:
            with emitter.region(emitter.facts) as nodes:
                goes_on, value = emitter.attempt(partial(self.evaluate, arguments[0]))
            has_effects = emitter.heap.outcome(None, mark).changes or emitter.has_effects(nodes)
            return goes_on and text.is_text(value) and not has_effects
        finally:
            restore()

    def _message(self, parts: Sequence[ast.expr]) -> str:
        """Return an exception's message, with the source text of any part that is not static."""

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

    def jump(self, target: Target) -> NoReturn:
        control.leave(self.emitter, target.label, {x: self.variables.get(x) for x in target.live})


def _takes_only_a_message(error: type[BaseException]) -> bool:
    """Whether making an exception does no more than store its arguments."""
    has_own_code = any(isinstance(x, FunctionType) for x in (error.__new__, error.__init__))
    return not (has_own_code or issubclass(error, SystemExit | StopIteration))


def _each(iterable: Value) -> Value:
    for item in iterable:  # noqa: UP028
        yield item


def _is_simple(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
