"""Recursion: inlined while static values or guards bound it, and otherwise run on a stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum, auto
from functools import partial
from typing import NoReturn

from dataflow.errors import UnsupportedError
from dataflow.frontend.core import control
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.frames import Function
from dataflow.frontend.core.heap import Outcome
from dataflow.frontend.core.join_storage import Planner
from dataflow.frontend.core.joins import Join
from dataflow.frontend.core.values import Array, PathEnds, Value, dynamic_parts, is_static
from dataflow.frontend.interpret.stack_machine import emit_machine
from dataflow.ir import nodes as n

Arguments = dict[str, Value]
Finish = Callable[[Value], NoReturn]
Body = Callable[[Arguments, Finish, bool], object]  # the flag says to resolve branches by guards
_DEEPEST_INLINED = 14
_MOST_INLINED, _MOST_UNROLLED = 16, 128  # calls: before a stack is tried, and if that is refused


class Mode(Enum):
    """How a recursive call is compiled."""

    INLINE = auto()
    GUARDED = auto()  # as in multigrid, where the shapes of the arguments decide the depth
    STACK = auto()


class _Restart(Exception):
    """Raised to compile an activation again in another mode."""


def inline(emitter: Emitter, name: str, body: Body, arguments: Arguments, guarded: bool) -> Value:
    """Inline a function's body, in a nested graph that `return` leaves."""
    return control.nested(
        emitter,
        name,
        lambda label: body(arguments, partial(control.leave, emitter, label), guarded),
    )


def call(
    emitter: Emitter,
    active: dict[Hashable, Activation],
    function: Function,
    body: Body,
    arguments: Arguments,
) -> Value:
    """Emit a call of one of the user's functions, which may turn out to be recursive."""
    # A function that is given other functions, as in a nested integral, is another function.
    given = (id(a) for a in arguments.values() if isinstance(a, Function) or callable(a))
    key = (function.definition, function.home, function.outer, *given)
    if key in active:
        return active[key].call_again(arguments)
    active[key] = activation = Activation(emitter, function.name, body, arguments)
    try:
        while True:
            restore = emitter.checkpoint()
            try:
                return activation.start()
            except _Restart as restart:
                if restart.args[0] is not activation:
                    raise
                restore()
    finally:
        del active[key]


class Activation:
    """The outermost call of a function, which decides how its recursive calls are compiled."""

    def __init__(self, emitter: Emitter, name: str, body: Body, arguments: Arguments) -> None:
        self.emitter, self.name, self.body, self.arguments = emitter, name, body, arguments
        self.site = tuple(emitter.path)
        self.mode = emitter.strategy.recursions.get(self.site, Mode.INLINE)

    def start(self) -> Value:
        self.depth = self.count = 0
        if self.mode is Mode.STACK:
            self.stacked = _Stacked(self.emitter, self.name, self.arguments)
            return self.stacked.emit(self.body)
        return inline(self.emitter, self.name, self.body, self.arguments, self.mode is Mode.GUARDED)

    def call_again(self, arguments: Arguments) -> Value:
        """Emit a recursive call, or start again in a mode that can bound the recursion."""
        if self.mode is Mode.STACK:
            return self.stacked.call(arguments)
        changed = [value for name, value in arguments.items() if value is not self.arguments[name]]
        if self.mode is Mode.INLINE and not is_static(changed):
            has_arrays = any(isinstance(x, Array | Encoded) for x in dynamic_parts(changed))
            self._start_again(
                Mode.GUARDED if has_arrays or self.emitter.strategy.unrolls else Mode.STACK
            )
        most = _MOST_UNROLLED if self.emitter.strategy.unrolls else _MOST_INLINED
        if self.depth >= _DEEPEST_INLINED or self.count >= most:
            self._start_again(Mode.STACK)
        self.depth, self.count = self.depth + 1, self.count + 1
        try:
            return inline(self.emitter, self.name, self.body, arguments, self.mode is Mode.GUARDED)
        finally:
            self.depth -= 1

    def _start_again(self, mode: Mode) -> NoReturn:
        self.mode = self.emitter.strategy.recursions[self.site] = mode
        raise _Restart(self)


class _Stacked:
    """One copy of a function's body, which takes its arguments and its result through joins."""

    def __init__(self, emitter: Emitter, name: str, arguments: Arguments) -> None:
        self.emitter, self.name = emitter, name
        self.samples: dict[str, list[Outcome]] = {"call": [Outcome(arguments, {})], "result": []}
        self.inner: frozenset[str] = frozenset()

    def emit(self, body: Body) -> Value:
        """Emit the body as a stack machine, once its argument and result types are stable."""
        emitter, before = self.emitter, self.emitter.heap.mark()
        for _ in range(2 * control.PASSES):
            restore, self.mark = emitter.checkpoint(), len(emitter.names.log)
            self.start, self.calls, self.fits = emitter.heap.mark(), set[str](), True
            self.joins = {
                role: Join(Planner(emitter, self.inner, before), samples, self.name)
                for role, samples in self.samples.items()
                if samples
            }
            self.joins["call"].store(self.samples["call"][0])
            self.label = emitter.names.fresh(self.name)
            with emitter.region(emitter.facts, loop=True) as nodes:
                emitter.attempt(lambda: body(self.joins["call"].load(), self._finish, False))
            emitter.heap.undo(self.start)
            if self.fits:
                emit_machine(emitter, n.Nested(self.label, tuple(nodes)), self.calls, self.start)
                return self._result()
            restore()
        cause = f"The arguments or the result of {self.name} take a new type in every call."
        raise UnsupportedError(cause, advice="Give them the same type and rank throughout.")

    def call(self, arguments: Arguments) -> Value:
        """Emit a recursive call as an empty nested graph, which `emit_machine` replaces."""
        self._store("call", arguments)
        # The call runs the rest of the body too, which may write to the source of any such copy.
        self.emitter.outdated |= {made.copy for made in self.emitter.uncertain_copies}
        self.calls.add(label := self.emitter.names.fresh("call"))
        self.emitter.emit(n.Nested(label, ()))
        return self._result()

    def _finish(self, value: Value) -> NoReturn:
        self._store("result", value)
        self.emitter.emit(n.Exit(self.label))
        raise PathEnds

    def _result(self) -> Value:
        if "result" not in self.joins:
            raise PathEnds
        return self.joins["result"].load()

    def _store(self, role: str, value: Value) -> None:
        """Store the arguments or the result, or record a new sample if the join cannot hold it."""
        heap = self.emitter.heap
        outcome = heap.outcome(value, self.start)
        if role in self.joins and self.joins[role].accepts(outcome):
            self.joins[role].store(outcome)
            return
        if role in self.joins and _forms(value) != _forms(self.samples[role][0].value):
            cause = f"An array that {self.name} takes or returns may change its class or dtype."
            raise UnsupportedError(cause, advice="Convert it with np.asarray first.")
        self.samples[role].append(heap.frozen(outcome, self.start))
        self.inner = self.inner.union(self.emitter.names.log[self.mark :])
        self.fits = False
        raise PathEnds


def _forms(value: Value) -> list[object]:
    return [part.form for part in dynamic_parts(value) if isinstance(part, Encoded)]
