"""Abstract interpretation of Python's expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from dataflow.api.callbacks import Callback
from dataflow.errors import UnsupportedError, too_deep
from dataflow.frontend import numpy
from dataflow.frontend.core.control import choose, each, each_of
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.environment import Environment
from dataflow.frontend.core.frames import Function, Variables, signature_of
from dataflow.frontend.core.protocols import is_object
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Collection,
    Dynamic,
    Generator,
    IndexedIterable,
    Method,
    OneShot,
    Proxy,
    Raises,
    RunTimeList,
    Unbound,
    Value,
    dtype_of,
    expr_of,
    is_key,
    is_number,
    is_static,
    number,
    statically,
    type_of,
)
from dataflow.frontend.interpret.recovery import require_unpoisoned
from dataflow.frontend.interpret.recursion import Activation
from dataflow.frontend.numpy.primitives.attributes import array_attribute
from dataflow.frontend.numpy.primitives.flat import replace_elements
from dataflow.frontend.numpy.primitives.layouts import ExpressionStart, as_if_elided
from dataflow.frontend.python import objects, operations, subscripts, text
from dataflow.frontend.python.operations import OPERATORS, is_plain, truth
from dataflow.frontend.sequences import methods
from dataflow.frontend.sequences.iterables import as_sequence, is_short, items, opened
from dataflow.frontend.sequences.list_arrays import tabulated
from dataflow.frontend.sequences.lists import new_list
from dataflow.frontend.source.desugaring import Comprehension, as_element_function, as_generator
from dataflow.frontend.source.liveness import assigned, liveness
from dataflow.frontend.source.syntax import Definition, Final, Refusal
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, FALSE, TRUE, all_of, any_of, equal, less, negate
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.pytree import is_library
from dataflow.ir.term import Expr


@dataclass
class Trace:
    """The state that all the frames of one pass over a program share."""

    emitter: Emitter
    environment: Environment
    active: dict[Hashable, Activation] = field(default_factory=dict)  # the calls under way
    map_axes: list[n.Axis] = field(default_factory=list)  # the loops that came from df.map
    ordered_updates: list[n.Node] = field(default_factory=list)  # in those, but not as WCR


class Expressions:
    """The part of a frame that evaluates expressions and assigns to targets."""

    def __init__(self, trace: Trace, function: Function, variables: Variables) -> None:
        self.trace = trace
        self.emitter = trace.emitter
        self.function = function
        self.variables = variables
        self.is_users = not is_library(function.home)
        self.is_guarded = self.is_users and self.emitter.strategy.unrolls  # see `condition`

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Attribute nodes and errors to a syntax node, or in library code to the user's call."""
        outer = self.emitter.source
        if self.is_users:
            self.emitter.source = self.function.file.source(node)
        self.emitter.path.append(node)
        try:
            yield
        except UnsupportedError as error:
            error.source = error.source or self.emitter.source
            error.advice = (
                error.advice or "Rewrite it with what docs/supported.md lists as supported."
            )
            raise
        except Raises as raised:
            self.emitter.check(FALSE, raised.error, raised.message)
        except RecursionError:
            raise too_deep(self.emitter.source) from None
        finally:
            self.emitter.source = outer
            self.emitter.path.pop()

    def evaluate(self, node: ast.expr | None) -> Value:
        """Evaluate an expression. If that gives a list or a dict, all of it counts as read."""
        value = self.reference(node)
        if self.is_users:
            self.trace.environment.reads.note_whole(value)
        return value

    def reference(self, node: ast.expr | None) -> Value:
        """Evaluate an expression that is only passed on, or of which only one item is used."""
        if node is None or isinstance(node, ast.Constant):
            return None if node is None else node.value
        with self.at(node):
            self.emitter.heap.note_read(value := self._evaluate(node))
            return value

    def _evaluate(self, node: ast.expr) -> Value:
        emitter = self.emitter
        match node:
            case Refusal():
                raise UnsupportedError(node.cause)
            case Final(name):
                return self.variables.get(name)
            case ast.Name(name):
                return self.lookup(name)
            case ast.BinOp(left, operator, right):
                return self._binary(OPERATORS[type(operator)][0], left, right)
            case ast.UnaryOp(ast.Not(), operand):
                return number(emitter.let(negate(self.test(operand))))
            case ast.UnaryOp(operator, operand):
                return operations.unary(
                    emitter, OPERATORS[type(operator)][0], self.evaluate(operand)
                )
            case ast.BoolOp(operator, values):
                terms = [partial(self.evaluate, value) for value in values]
                return self._short_circuit(isinstance(operator, ast.And), terms)
            case ast.Compare(left, operators, operands):
                return self._compare(self.evaluate(left), operators, operands)
            case ast.IfExp(test, then, otherwise):
                sides = (partial(self.evaluate, side) for side in (then, otherwise))
                return choose(emitter, self.condition(test), *sides)
            case ast.Subscript(value, key):
                return subscripts.get_item(emitter, self.reference(value), self.evaluate(key))
            case ast.Slice(start, stop, step):
                return slice(*map(self.evaluate, (start, stop, step)))
            case ast.Attribute(value, name):
                return self.attribute(self.reference(value), name)
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []) if self.lookup("zip") is zip:
                return each_of(emitter, [self.evaluate(rows)], self._unzipped)
            case ast.Call(function, args, keywords):
                callee = self.evaluate(function)
                values = self._spread(args, by_reference=_is_users_code(callee))
                return self.call(
                    callee, values, self._entries([(k.arg, k.value) for k in keywords], True)
                )
            case ast.Tuple(elements):
                return tuple(self._spread(elements))
            case ast.List(elements):
                return new_list(emitter, self._spread(elements))
            case ast.Set(elements) if is_plain(members := self._spread(elements)):
                return operations.read_only_set(statically(set, members))
            case ast.Dict(keys, values):
                return emitter.mutable(self._entries(list(zip(keys, values, strict=True))))
            case ast.ListComp():
                return self._list(node)
            case ast.GeneratorExp(_, [first, *_]):
                return self._generator_expression(node, self.evaluate(first.iter))
            case ast.DictComp(_, _, [first, *_]):
                return self.call(dict, [self._generator(node, self.evaluate(first.iter))], {})
            case ast.NamedExpr(target, value):
                self.assign(target, result := self.evaluate(value))
                return result
            case ast.JoinedStr(parts):
                return self.call(str.join, ["", tuple(map(self.evaluate, parts))], {})
            case ast.FormattedValue(value, conversion, style):
                fields = [self.evaluate(value), conversion, self.evaluate(style)]
                return self.call(text.field, fields, {})
            case ast.Lambda():
                return self.closure(node)
        raise UnsupportedError(f"This kind of expression ({type(node).__name__}) is not supported.")

    def _binary(self, operator: str, left: ast.expr, right: ast.expr) -> Value:
        """Evaluate a binary operator. In the user's code NumPy may reuse a temporary operand."""
        emitter = self.emitter
        since = ExpressionStart(len(emitter.names.log), emitter.heap.mark())
        operands = [self.evaluate(left), self.evaluate(right)]
        result = operations.binary(emitter, operator, *operands)
        return as_if_elided(emitter, operator, result, operands, since) if self.is_users else result

    def _unzipped(self, rows: Value) -> Value:
        """Evaluate `zip(*rows)`."""
        if isinstance(rows, RunTimeList):
            self.emitter.specialise(less(0, rows.length))
            return self.call(methods.transposed, [rows], {})
        return self.call(zip, items(self.emitter, rows), {})

    def test(self, node: ast.expr) -> Expr:
        """Evaluate the truth of an expression."""
        with self.at(node):
            if not isinstance(node, ast.BoolOp):
                return truth(self.emitter, self.evaluate(node))
            tests = [lambda v=value: number(self.test(v)) for value in node.values]
            return expr_of(self._short_circuit(isinstance(node.op, ast.And), tests))

    def condition(self, node: ast.expr) -> Expr:
        """Evaluate a branch's test. In a guarded frame, a guard resolves it where possible."""
        holds = self.test(node)
        return self.emitter.resolved(holds) if self.is_guarded else holds

    def _short_circuit(
        self, is_and: bool, operands: Sequence[Callable[..., Value]], is_trial: bool = False
    ) -> Value:
        """Evaluate `and` or `or`, as one condition if the later operands emit no nodes.

        A trial run finds that out. It stops at its first node, or else each operand would double
        the compile time.
        """
        emitter, first = self.emitter, operands[0]()
        if len(operands) == 1 or (is_trial and emitter.nodes):
            return first
        others = partial(self._short_circuit, is_and, operands[1:])
        holds = truth(emitter, first)
        goes_on = emitter.known(holds if is_and else negate(holds))
        if goes_on not in (TRUE, FALSE) and is_number(first) and dtype_of(first) == BOOL:
            # If the rest computes nothing, the whole is one condition, which proofs can use.
            restore = emitter.checkpoint()
            with emitter.region(emitter.facts.assuming(goes_on)) as nodes:
                reached, rest = emitter.attempt(partial(others, True))
            if reached and not nodes and is_number(rest) and type_of(rest) is type_of(first):
                both = (all_of if is_and else any_of)(holds, expr_of(rest))
                return number(emitter.let(both), type_of(first) is bool)
            restore()
        if is_trial and goes_on not in (TRUE, FALSE):
            return None
        return choose(emitter, goes_on, partial(others, is_trial), lambda: first)

    def _compare(
        self, left: Value, operators: Sequence[ast.cmpop], operands: Sequence[ast.expr]
    ) -> Value:
        """Evaluate a chain of comparisons."""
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
        """Read a variable, with a check if it may be unbound."""
        scope = self.variables.owner(name)
        if scope is None or name in liveness(self.function.definition).globals:
            return self.trace.environment.variable(self.function.home, name)
        value = scope.get(name)
        if self.emitter.strategy.recovers:
            require_unpoisoned(value)
        self.emitter.heap.note_consulted(scope.cells.get(name, value))
        message = f"cannot access local variable '{name}' where it is not associated with a value"
        if isinstance(value, Choice) and not value.common:
            value = self._narrowed(value, message)
        if value is Unbound:
            raise Raises(UnboundLocalError, message)
        return value

    def _narrowed(self, choice: Choice, message: str) -> Value:
        """Check that a variable is bound, and drop the options that cannot be its value."""
        emitter, kept = self.emitter, []
        for place, option in enumerate(choice.options):
            if option is Unbound:
                emitter.check(negate(equal(choice.tag, place)), UnboundLocalError, message)
            elif emitter.facts.holds(equal(choice.tag, place)):
                return option
            elif not emitter.facts.holds(negate(equal(choice.tag, place))):
                kept.append(place)
        if len(kept) in (0, len(choice.options)):
            return choice if kept else Unbound
        if len(kept) == 1:
            return choice.options[kept[0]]
        # Count the kept options that come before the tag.
        tag = sum((minimum(maximum(choice.tag - place, 0), 1) for place in kept), Index.of(0))
        return Choice(tag, tuple(choice.options[place] for place in kept))

    def attribute(self, value: Value, name: str) -> Value:
        """Evaluate `value.name`."""
        if isinstance(value, Choice):
            if all(callable(getattr(type_of(option), name, None)) for option in value.options):
                return Method(
                    name, value
                )  # resolved at the call, so that only its result is joined
            return each_of(self.emitter, [value], lambda option: self.attribute(option, name))
        if isinstance(value, Array) or is_number(value):
            return array_attribute(self.emitter, value, name)
        if isinstance(value, Proxy):
            return value.attribute(self.emitter, name)
        if isinstance(value, IndexedIterable) and name in ("start", "stop", "step"):
            return value.made_of[("start", "stop", "step").index(name)]
        if isinstance(value, slice):
            return statically(getattr, value, name)
        if isinstance(value, RunTimeList):
            return Method(statically(getattr, type_of(value), name), value)
        if isinstance(value, Dynamic) and not isinstance(value, objects.Super | Collection):
            raise UnsupportedError(f"The attribute `{name}` of this value is not supported.")
        if isinstance(value, ModuleType) and not self.is_users:
            return _of_library(value, name)
        return objects.attribute(self.emitter, value, name)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        """Evaluate `owner.name = value`."""
        if isinstance(owner, Choice):
            each_of(self.emitter, [owner], lambda option: self.set_attribute(option, name, value))
        elif isinstance(owner, Encoded):
            each(self.emitter, value, partial(owner.set_attribute, self.emitter, name))
        elif isinstance(owner, Array) and name in ("real", "imag"):
            if name == "imag" and owner.dtype.kind != "c":
                raise Raises(TypeError, "array does not have imaginary part to set")
            subscripts.set_item(self.emitter, self.attribute(owner, name), ..., value)
        elif isinstance(owner, Array) and name == "flat":
            self.call(replace_elements, [owner, value], {})
        elif isinstance(owner, Array) and not hasattr(type_of(owner), name):
            raise Raises(AttributeError, f"'numpy.ndarray' object has no attribute '{name}'")
        elif isinstance(owner, Array) and name == "shape":
            cause = (
                "Assigning to the `shape` of an array that others may refer to is not supported."
            )
            raise UnsupportedError(cause, advice="Write `a = a.reshape(...)`.")
        elif is_object(owner) or isinstance(owner, tuple):
            objects.set_attribute(self.emitter, owner, name, value)
        else:
            cause = f"Assigning to the attribute `{name}` of this value is not supported."
            raise UnsupportedError(cause, advice="Make a new value, and bind a variable to it.")

    def closure(self, definition: Definition) -> Function:
        """Evaluate a `def` or a lambda, which captures the current scope."""
        args = definition.args
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        defaults = list(map(self.evaluate, args.defaults))
        keywords = {arg.arg: self.evaluate(default) for arg, default in pairs if default}
        signature = signature_of(args, defaults, keywords)
        return Function(
            definition, self.function.file, self.function.home, signature, self.variables
        )

    def _spread(self, nodes: Sequence[ast.expr], by_reference: bool = False) -> list[Value]:
        """Evaluate a list of expressions, and expand the starred ones."""
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items(self.emitter, self.evaluate(node.value))
            else:
                values.append(self.reference(node) if by_reference else self.evaluate(node))
        return values

    def _entries(
        self, pairs: Sequence[tuple[ast.expr | str | None, ast.expr]], is_call: bool = False
    ) -> dict[Any, Value]:
        """Evaluate the items of a dict display or the keywords of a call, and expand `**`."""
        entries: dict[Any, Value] = {}
        for key, node in pairs:
            name = self.evaluate(key) if isinstance(key, ast.expr) else key
            value = self.evaluate(node)
            if key is None and isinstance(value, Collection):
                value = self.call(dict, [value], {})
            if not is_key(name) or (key is None and not isinstance(value, dict)):
                raise UnsupportedError("The keys of a dict must be known at compile time.")
            new = value if key is None else {name: value}
            if is_call and not new.keys().isdisjoint(entries):
                raise Raises(TypeError, "got multiple values for a keyword argument")
            entries |= new
        return entries

    def _generator(self, node: Comprehension, iterable: Value) -> Value:
        return self.call(self.closure(as_generator(node)), [iterable], {})

    def _generator_expression(self, node: ast.GeneratorExp, iterable: Value) -> Value:
        """Evaluate a generator expression. A simple one records that it is a `map`, for `zip`."""
        iterator, (clause, *others) = self._generator(node, iterable), node.generators
        source = iterable.source if isinstance(iterable, OneShot) else iterable
        if others or clause.ifs or isinstance(source, Generator | Choice) or is_object(source):
            return iterator
        mapping = self.closure(as_element_function(node)), iterable
        return iterator.but(source=iterator.source.but(mapping=mapping))

    def unrolls(self, over: IndexedIterable) -> bool:
        """Whether a comprehension is unrolled.

        Those in NumPy's functions, over axes, always are.
        """
        is_numpys = not self.is_users and self.function.home.__module__.startswith(numpy.__name__)
        return is_numpys or is_short(self.emitter, over.length)

    def _list(self, node: ast.ListComp) -> Value:
        """Evaluate a list comprehension, into preallocated arrays if its length is known first."""
        emitter, (clause, *others) = self.emitter, node.generators
        source = opened(emitter, self.evaluate(clause.iter))
        is_simple = not (others or clause.ifs or emitter.strategy.grows(tuple(emitter.path)))
        over = as_sequence(emitter, source) if is_simple else None

        def element(item: Value) -> Value:
            scope = Variables(assigned([clause.target]), outer=self.variables)
            inner = type(self)(self.trace, self.function, scope)
            inner.assign(clause.target, item)
            return inner.evaluate(node.elt)

        if over and not self.unrolls(over):
            if rows := tabulated(emitter, over, element):
                return rows
        result = new_list(emitter)
        self.call(list.extend, [result, self._generator(node, source)], {})
        return result

    def bind(self, name: str, value: Value) -> None:
        if (scope := self.variables.owner(name)) is None:
            cause = f"Assigning to the global variable `{name}` is not supported."
            raise UnsupportedError(cause, advice="Return the value, or store it in an array.")
        scope.set(self.emitter.heap, name, value)

    def assign(self, target: ast.expr, value: Value) -> None:
        """Assign to a name, an attribute, a subscript or a tuple of targets."""
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Attribute(owner, name):
                self.set_attribute(self.evaluate(owner), name, value)
            case ast.Subscript(container, key):
                subscripts.set_item(
                    self.emitter, self.reference(container), self.evaluate(key), value
                )
            case ast.Tuple(targets) | ast.List(targets):
                stars = [k for k, part in enumerate(targets) if isinstance(part, ast.Starred)]
                values = each_of(
                    self.emitter, [value], lambda v: self._unpacked(v, len(targets), stars)
                )
                for part, item in zip(targets, values, strict=True):
                    self.assign(part.value if isinstance(part, ast.Starred) else part, item)

    def _unpacked(self, value: Value, count: int, stars: Sequence[int]) -> tuple[Value, ...]:
        """Unpack an iterable into `count` values, with a list for the starred target."""
        message = f"wrong number of values to unpack (expected {count})"
        value = opened(self.emitter, value)
        if not stars and not is_static(value) and (sequence := as_sequence(self.emitter, value)):
            self.emitter.require_same(sequence.length, Index.of(count), message)
            return tuple(sequence.item(Index.of(k)) for k in range(count))
        values = items(self.emitter, value)
        if stars and (extra := len(values) - count + 1) >= 0:
            rest = slice(stars[0], stars[0] + extra)
            values[rest] = [new_list(self.emitter, values[rest])]
        if len(values) != count:
            raise Raises(ValueError, message)
        return tuple(values)


def _is_users_code(callee: Value) -> bool:
    """Whether a call runs the user's code, which records its own reads."""
    callee = callee.function if isinstance(callee, Method) else callee
    function = callee.home if isinstance(callee, Function) else callee
    return type(callee) is Callback or (type(function) is FunctionType and not is_library(function))


def _of_library(module: ModuleType, name: str) -> Value:
    """Read a module's attribute for a library implementation: unwatched, and never a patch."""
    value = getattr(module, name)
    is_replaced = isinstance(value, FunctionType) and not is_library(value)
    if is_replaced or type(value).__module__ == "unittest.mock":
        cause = f"`{module.__name__}.{name}` is patched, and this call compiles through it."
        raise UnsupportedError(cause, advice="Call the function once before it is patched.")
    return value
