"""Compiles `df.map`: augmented assignments become WCR, and independent loops become maps.

WCR is write-conflict resolution: a store that combines its value with what is there already.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping

import numpy as np

from dataflow.analysis.accesses import accesses
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.dependences import find_dependence, precedes
from dataflow.analysis.ordering import errors_conflict, raises_between_writes, shows_order
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.control import choose, each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.frames import Variables
from dataflow.frontend.core.scalars import convert, real
from dataflow.frontend.core.values import (
    Array,
    DType,
    Dynamic,
    Scalar,
    Value,
    dtype_of,
    is_number,
    is_weak,
    number_type,
)
from dataflow.frontend.interpret.expressions import Trace
from dataflow.frontend.numpy.primitives import indexing, ufuncs
from dataflow.frontend.numpy.primitives.elementwise import as_operand, copied, stretch
from dataflow.frontend.numpy.primitives.formulas import ON_BOOLEANS
from dataflow.frontend.python import operations
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.effects import Effect
from dataflow.ir.expr import BOOL, FALSE, FLOAT64, TRUE, all_of, apply, cast, equal
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Combiner, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen

_ACCUMULATING = (ast.Add, ast.Sub, ast.Mult, ast.BitAnd, ast.BitOr, ast.BitXor)


def _combine(emitter: Emitter, operator: str, target: Memlet, value: Expr) -> None:
    """Emit `target op= value` as a store with WCR."""
    if operator == "subtract":
        operator, value = "add", apply("negative", value)
    elif target.dtype == BOOL and operator != "bitwise_xor":
        operator = ON_BOOLEANS[operator]
    emitter.emit(n.Tasklet(target.but(wcr=Combiner.of(operator, target.dtype)), value))


def is_array_update(target: Value, key: Value) -> bool:
    return isinstance(target, Array) and indexing.is_basic(key)


def update(trace: Trace, operator: str, array: Array, key: Value, value: Value) -> None:
    """Emit `array[key] op= value` in a df.map, with WCR if that gives the same result."""
    each(trace.emitter, (key, value), lambda resolved: _update(trace, operator, array, *resolved))


def _update(trace: Trace, operator: str, array: Array, key: Value, value: Value) -> None:
    emitter = trace.emitter
    value = as_operand(emitter, value)
    emitter.for_writing(array)
    # The ordinary update shows what NumPy would refuse, and stays if WCR cannot express it.
    restore, start = emitter.checkpoint(), len(emitter.nodes)
    old = indexing.get_item(emitter, array, key)
    indexing.set_item(emitter, array, key, operations.in_place(emitter, operator, old, value))
    kinds = {array.dtype.kind, (dtype := ufuncs.result_type(array, value)).kind}
    is_exact = dtype == array.dtype and operator not in ("divide", "power", "matmul")
    if not (
        (kinds == {"f"} and operator != "matmul")
        or (is_exact and (kinds != {"b"} or operator in ON_BOOLEANS))
    ):
        trace.ordered_updates += emitter.nodes[start:]
        return
    restore()
    target = indexing.selected(emitter, array, key)[0]
    if is_number(value):
        source = convert(emitter, value, array.dtype, is_weak(value))
    else:  # a copy, since it may overlap the target
        source = stretch(emitter, copied(emitter, value, array.dtype).memlet, target.shape)
    emitter.map(
        target.shape,
        lambda i: _combine(
            emitter, operator, target.at(i), source.at(i) if isinstance(source, Memlet) else source
        ),
    )


class _Widen(Exception):
    """Raised to emit a map again, with a wider type for one of its accumulators."""


class Accumulator(Dynamic, Frozen, eq=False):
    """A reduction variable: a number that a map only ever updates, as in `total += x`."""

    variable: Memlet
    weak: bool
    touched: Memlet
    rough: Memlet  # the same total in floats, which shows whether a Python integer has wrapped

    @property
    def names(self) -> frozenset[str]:
        return self.variable.names

    def update(self, emitter: Emitter, operator: str, value: Value) -> None:
        """Emit one update, or raise _Widen if it changes the accumulator's type."""
        if not is_number(value):
            cause = "In a df.map, a number can only be updated with numbers of one type."
            raise UnsupportedError(cause, advice="Start from an array, or use a `range` loop.")
        restore = emitter.checkpoint()
        total = operations.binary(
            emitter, operator, Scalar(emitter.let(self.variable), self.weak), value
        )
        restore()
        if number_type(total) != (self.variable.dtype, self.weak):
            raise _Widen(self, dtype_of(total), is_weak(total))
        term = convert(emitter, value, self.variable.dtype, is_weak(value))
        _combine(emitter, operator, self.variable, term)
        _combine(emitter, "bitwise_or", self.touched, TRUE)
        if self.weak and self.variable.dtype == INT64 and not operator.startswith("bitwise"):
            _combine(emitter, operator, self.rough, cast(term, FLOAT64))

    @staticmethod
    def starting(
        emitter: Emitter, name: str, value: Value, dtype: DType, weak: bool
    ) -> Accumulator:
        """Allocate and initialise an accumulator."""
        emitter.hint = name
        starts = (
            convert(emitter, value, dtype, is_weak(value)),
            FALSE,
            convert(emitter, value, FLOAT64, False),
        )
        scalars = [emitter.allocate(start.dtype).memlet for start in starts]
        for variable, start in zip(scalars, starts, strict=True):
            emitter.emit(n.Tasklet(variable, start))
        return Accumulator(scalars[0], weak, *scalars[1:])

    def total(self, emitter: Emitter, initial: Value) -> Value:
        """Return the value after the map, which keeps its first type if no update ran."""
        if self.weak and self.variable.dtype == INT64:
            fits = apply("less", apply("absolute", self.rough), real(np.nextafter(2.0**63, 0)))
            emitter.check_fits(fits)
        total = Scalar(emitter.let(self.variable), self.weak)
        if number_type(initial) == (self.variable.dtype, self.weak):
            return total
        return choose(emitter, emitter.let(self.touched), lambda: total, lambda: initial)


def run(trace: Trace, loop: ast.For, variables: Variables, loops: Callable[[], None]) -> None:
    """Emit a df.map as ordinary loops, with accumulators for the numbers that it updates."""
    emitter, before = trace.emitter, dict(variables.values)
    inside = [node for statement in loop.body for node in ast.walk(statement)]
    updates = [
        u.target for u in inside if isinstance(u, ast.AugAssign) and isinstance(u.op, _ACCUMULATING)
    ]
    others = {node.id for node in inside if isinstance(node, ast.Name) and node not in updates}
    updated = {target.id for target in updates if isinstance(target, ast.Name)} - others
    if any(isinstance(node, ast.Break | ast.Return) for node in inside):
        updated = set()
    kinds = {name: number_type(v) for name in sorted(updated) if is_number(v := before.get(name))}
    while True:
        restore = emitter.checkpoint()
        scalars = {
            name: Accumulator.starting(emitter, name, before[name], *kinds[name]) for name in kinds
        }
        variables.values = before | scalars
        emitter.map_depth += 1
        try:
            loops()
            break
        except _Widen as widen:
            name = next((name for name in scalars if scalars[name] is widen.args[0]), None)
            if name is None:
                raise
            kinds[name] = widen.args[1:]
            restore()
        finally:
            emitter.map_depth -= 1
    variables.values |= {
        name: variable.total(emitter, before[name]) for name, variable in scalars.items()
    }


def parallelize(sdfg: SDFG, trace: Trace, example: Mapping[str, int]) -> SDFG:
    """Turn the loops that came from df.map into maps, where dependence analysis allows it.

    A conflict that is proved for the example arguments is refused. Otherwise the loop stays.
    """
    declared = {id(axis) for axis in trace.map_axes}
    ordered = {node.source for node in trace.ordered_updates}
    as_called = all_of(*(equal(Index.of(name), value) for name, value in example.items()))
    # A conflict for some value of these is not proved, since the data may never give that value.
    computed = {node.name for node in sdfg.walk() if isinstance(node, n.Let)}
    independent = set()
    for loop in sdfg.walk():
        if not (isinstance(loop, n.Loop) and id(loop.axis) in declared):
            continue
        facts, touched = facts_at(sdfg, loop), accesses(loop.body)
        question = (loop.axes, precedes(loop.axis), loop.writes)
        if loop.has(Effect.CALLS_PYTHON) or raises_between_writes(sdfg, loop):
            continue
        ends_early = loop.exits or shows_order(sdfg, loop, loop)
        if not find_dependence(sdfg, facts, touched, touched, *question):
            if not (ends_early or errors_conflict(loop.errors, loop.errors) or loop.axis.step < 0):
                independent.add(loop.axis.name)
            continue
        # Updates of different kinds are no conflict to refuse: they run in order.
        alike = Combiner.of("add", INT64)
        touched = [
            a.but(combiner=alike) if a.combiner or a.source in ordered else a
            for a in touched
            if not any(term.names & computed for term in (a.memlet, loop.axis, *a.domain))
        ]
        if conflict := find_dependence(
            sdfg, facts.assuming(as_called), touched, touched, *question, True
        ):
            advice = "Use a `range` loop, or an augmented assignment to combine the writes."
            raise UnsupportedError(
                f"The iterations of this df.map conflict. {conflict}", conflict.first.source, advice
            )

    def as_map(node: n.Node) -> list[n.Node] | None:
        if not (isinstance(node, n.Loop) and node.axis.name in independent):
            return None
        match node.body:
            case (n.Map(axes, body) as inner,) if (
                inner.source == node.source and axes[0].name in independent
            ):
                return [n.Map((*node.axes, *axes), body, source=node.source)]
        return [n.Map(node.axes, node.body, source=node.source)]

    return sdfg.with_body(rewrite(sdfg.body, as_map)) if independent else sdfg
