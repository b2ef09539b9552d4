"""Abstract interpretation of Python's expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend import operations, text
from dataflow.frontend.control import choose, each
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.environment import Environment, is_library
from dataflow.frontend.frames import Function, Variables, signature_of
from dataflow.frontend.liveness import assigned
from dataflow.frontend.numpy.methods import array_attribute
from dataflow.frontend.operations import OPERATORS, is_plain, truth
from dataflow.frontend.sequences import Items, as_sequence, items, lazy_items
from dataflow.frontend.syntax import Definition
from dataflow.frontend.values import (
    Array,
    Choice,
    Dynamic,
    Method,
    Proxy,
    Raises,
    Unbound,
    Value,
    dtype_of,
    expr_of,
    is_number,
    is_static,
    number,
    statically,
    type_of,
)
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, FALSE, TRUE, all_of, any_of, apply, equal, less, negate
from dataflow.ir.index import Index
from dataflow.ir.structure import is_group
from dataflow.ir.term import Expr


@dataclass
class Trace:
    """What all the frames of one pass over a program share."""

    emitter: Emitter
    environment: Environment
    stack: list[Definition] = field(default_factory=list)
    map_axes: list[n.Axis] = field(default_factory=list)  # the loops that came from df.map
    ordered_updates: list[n.Node] = field(default_factory=list)  # in those, but not as WCR


class Expressions:
    def __init__(self, trace: Trace, function: Function, variables: Variables) -> None:
        self.trace = trace
        self.emitter = trace.emitter
        self.function = function
        self.variables = variables
        self.is_users = not is_library(function.home)

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Nodes and errors point at the user's code, even when they come from the library's."""
        outer = self.emitter.source
        if self.is_users:
            self.emitter.source = self.function.file.source(node)
        try:
            yield
        except UnsupportedError as error:
            error.source = error.source or self.emitter.source
            error.advice = (
                error.advice or "Rewrite it with what docs/frontend.md lists as supported."
            )
            raise
        except Raises as raised:
            self.emitter.check(FALSE, raised.error, raised.message)
        finally:
            self.emitter.source = outer

    def evaluate(self, node: ast.expr | None) -> Value:
        if node is None or isinstance(node, ast.Constant):
            return node and node.value
        with self.at(node):
            return self._evaluate(node)

    def _evaluate(self, node: ast.expr) -> Value:
        emitter = self.emitter
        match node:
            case ast.Name(name):
                return self.lookup(name)
            case ast.BinOp(left, operator, right):
                name = OPERATORS[type(operator)][0]
                return operations.binary(emitter, name, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return number(emitter.let(negate(self.test(operand))))
            case ast.UnaryOp(operator, operand):
                return operations.unary(
                    emitter, OPERATORS[type(operator)][0], self.evaluate(operand)
                )
            case ast.BoolOp(operator, values):
                return self._short_circuit(
                    isinstance(operator, ast.And), [self._later(v) for v in values]
                )
            case ast.Compare(left, operators, operands):
                return self._compare(self.evaluate(left), operators, operands)
            case ast.IfExp(test, then, otherwise):
                return choose(emitter, self.test(test), self._later(then), self._later(otherwise))
            case ast.Subscript(value, key):
                return operations.get_item(emitter, self.evaluate(value), self.evaluate(key))
            case ast.Slice(start, stop, step):
                return slice(*map(self.evaluate, (start, stop, step)))
            case ast.Attribute(value, name):
                return self.attribute(self.evaluate(value), name)
            case ast.Call(function, args, keywords):
                callee, values = self.evaluate(function), self._spread(args)
                return self.call(
                    callee, values, self._entries([(k.arg, k.value) for k in keywords])
                )
            case ast.Tuple(elements):
                return tuple(self._spread(elements))
            case ast.List(elements):
                return emitter.mutable(self._spread(elements))
            case ast.Dict(keys, values):
                return emitter.mutable(self._entries(list(zip(keys, values, strict=True))))
            case ast.ListComp(element, generators):
                return emitter.mutable(self._comprehension(element, generators))
            case ast.GeneratorExp(element, generators):
                return Items(self._comprehension(element, generators))
            case ast.JoinedStr(parts):
                return self.call(str.join, ["", tuple(map(self.evaluate, parts))], {})
            case ast.FormattedValue(value, conversion, style):
                fields = [self.evaluate(value), conversion, self.evaluate(style)]
                return self.call(text.field, fields, {})
            case ast.Lambda():
                return self.closure(node)
        raise UnsupportedError(f"This kind of expression ({type(node).__name__}) is not supported.")

    def _later(self, node: ast.expr) -> Callable[[], Value]:
        return lambda: self.evaluate(node)

    def test(self, node: ast.expr) -> Expr:
        """The truth of an expression."""
        with self.at(node):
            if not isinstance(node, ast.BoolOp):
                return truth(self.emitter, self.evaluate(node))
            tests = [lambda v=value: number(self.test(v)) for value in node.values]
            return expr_of(self._short_circuit(isinstance(node.op, ast.And), tests))

    def _short_circuit(self, is_and: bool, operands: Sequence[Callable[..., Value]]) -> Value:
        emitter, first = self.emitter, operands[0]()
        if len(operands) == 1:
            return first
        holds = truth(emitter, first)
        goes_on = emitter.known(holds if is_and else negate(holds))
        if goes_on not in (TRUE, FALSE) and is_number(first) and dtype_of(first) == BOOL:
            # If the rest computes nothing, the whole is one condition, which proofs can use.
            restore = emitter.checkpoint()
            with emitter.region(emitter.facts.assuming(goes_on)) as nodes:
                reached, rest = emitter.attempt(lambda: self._short_circuit(is_and, operands[1:]))
            if reached and not nodes and is_number(rest) and type_of(rest) is type_of(first):
                both = (all_of if is_and else any_of)(holds, expr_of(rest))
                return number(emitter.let(both), type_of(first) is bool)
            restore()
        return choose(
            emitter, goes_on, lambda: self._short_circuit(is_and, operands[1:]), lambda: first
        )

    def _compare(
        self, left: Value, operators: Sequence[ast.cmpop], operands: Sequence[ast.expr]
    ) -> Value:
        emitter, right = self.emitter, self.evaluate(operands[0])

        def first() -> Value:
            match operators[0]:
                case ast.Is() | ast.IsNot():
                    result = operations.identical(emitter, left, right)
                case ast.In() | ast.NotIn():
                    result = operations.contains(emitter, left, right)
                case operator:
                    return operations.binary(emitter, OPERATORS[type(operator)][0], left, right)
            is_negated = isinstance(operators[0], ast.IsNot | ast.NotIn)
            return number(emitter.let(negate(expr_of(result)))) if is_negated else result

        if len(operators) == 1:
            return first()
        return self._short_circuit(
            True, [first, lambda: self._compare(right, operators[1:], operands[1:])]
        )

    def lookup(self, name: str) -> Value:
        scope = self.variables.owner(name)
        if scope is None:
            return self.trace.environment.variable(self.function.home, name)
        value = scope.values.get(name, Unbound)
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        if value is Unbound:
            raise Raises(UnboundLocalError, message)
        if not isinstance(value, Choice) or not any(option is Unbound for option in value.options):
            return value
        place = next(k for k, option in enumerate(value.options) if option is Unbound)
        self.emitter.check(negate(equal(value.tag, place)), UnboundLocalError, message)
        rest = value.options[:place] + value.options[place + 1 :]
        if len(rest) == 1:
            return rest[0]
        return Choice(
            self.emitter.index(apply("select", less(value.tag, place), value.tag, value.tag - 1)),
            rest,
        )

    def attribute(self, value: Value, name: str) -> Value:
        if isinstance(value, Choice):
            if all(
                hasattr(type_of(o), name) and callable(getattr(type_of(o), name))
                for o in value.options
            ):
                return Method(name, value)  # settled at the call, so that only its result is joined
            return each(self.emitter, value, lambda option: self.attribute(option, name))
        if isinstance(value, Array) or is_number(value):
            return array_attribute(self.emitter, value, name)
        if name in getattr(value, "_fields", ()) and is_group(value):
            return getattr(value, name)
        if is_group(value) or value is None:
            return Method(statically(getattr, type(value), name), value)
        if isinstance(value, Proxy):
            return value.attribute(self.emitter, name)
        if isinstance(value, Dynamic):
            raise UnsupportedError(f"The attribute `{name}` of this value is not supported.")
        return self.trace.environment.attribute(value, name)

    def closure(self, definition: Definition) -> Function:
        args = definition.args
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        defaults = list(map(self.evaluate, args.defaults))
        keywords = {arg.arg: self.evaluate(default) for arg, default in pairs if default}
        signature = signature_of(args, defaults, keywords)
        return Function(
            definition, self.function.file, self.function.home, signature, self.variables
        )

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items(self.emitter, self.evaluate(node.value))
            else:
                values.append(self.evaluate(node))
        return values

    def _entries(self, pairs: Sequence[tuple[ast.expr | str | None, ast.expr]]) -> dict[Any, Value]:
        entries: dict[Any, Value] = {}
        for key, node in pairs:
            name = self.evaluate(key) if isinstance(key, ast.expr) else key
            value = self.evaluate(node)
            if not is_plain(name) or (key is None and not isinstance(value, dict)):
                raise UnsupportedError("The keys of a dict must be known at compile time.")
            entries |= value if key is None else {name: value}
        return entries

    def _comprehension(
        self, element: ast.expr, generators: Sequence[ast.comprehension]
    ) -> list[Value]:
        results: list[Value] = []

        def run(clauses: Sequence[ast.comprehension], iterable: Value) -> None:
            for item in lazy_items(self.emitter, iterable):
                inner.assign(clauses[0].target, item)
                if all(inner._static_test(test) for test in clauses[0].ifs):
                    if clauses[1:]:
                        run(clauses[1:], inner.evaluate(clauses[1].iter))
                    else:
                        results.append(inner.evaluate(element))

        scope = Variables(assigned(clause.target for clause in generators), outer=self.variables)
        inner = type(self)(self.trace, self.function, scope)
        run(generators, self.evaluate(generators[0].iter))
        return results

    def _static_test(self, node: ast.expr) -> bool:
        if (holds := self.emitter.decide(self.test(node))) is None:
            cause = "A comprehension that filters on run-time values is not supported."
            raise UnsupportedError(cause, advice="Use a loop that fills an array.")
        return holds

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.variables.values[name] = value
            case ast.Subscript(container, key):
                operations.set_item(
                    self.emitter, self.evaluate(container), self.evaluate(key), value
                )
            case ast.Tuple(targets) | ast.List(targets):
                stars = [k for k, part in enumerate(targets) if isinstance(part, ast.Starred)]
                if isinstance(value, Choice):
                    values = each(
                        self.emitter, value, lambda v: self._unpacked(v, len(targets), stars)
                    )
                else:
                    values = self._unpacked(value, len(targets), stars)
                for part, item in zip(targets, values, strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)
            case _:
                cause = "Assigning to an attribute is not supported."
                raise UnsupportedError(cause, advice="Return the value, or store it in an array.")

    def _unpacked(self, value: Value, count: int, stars: Sequence[int]) -> tuple[Value, ...]:
        message = f"wrong number of values to unpack (expected {count})"
        if not stars and not is_static(value) and (sequence := as_sequence(self.emitter, value)):
            self.emitter.require_same(sequence.length, Index.of(count), message)
            return tuple(sequence.item(Index.of(k)) for k in range(count))
        values = items(self.emitter, value)
        if stars and (extra := len(values) - count + 1) >= 0:
            rest = slice(stars[0], stars[0] + extra)
            values[rest] = [self.emitter.mutable(values[rest])]
        if len(values) != count:
            raise Raises(ValueError, message)
        return tuple(values)
