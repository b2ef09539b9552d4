"""`zip`, which must interleave generators although the frontend cannot suspend any.

One generator drives the loop. Any other is indexed if it is an expression over a sequence.
Otherwise it is run to its end beforehand, provided that this cannot be observed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dataflow.calling.flattening import mutable_objects
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter, needs_static
from dataflow.frontend.core.values import Generator, IndexedIterable, OneShot, Value, names_in
from dataflow.frontend.python.operations import truth
from dataflow.frontend.registry import primitive
from dataflow.frontend.sequences.iterables import one_shot, opened
from dataflow.frontend.sequences.iterators import ENDLESS, at, columns_of, indexable, positional
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import at_most
from dataflow.ir.index import Index, minimum

_UNEQUAL = "zip() arguments have different lengths"


@primitive(zip)
def zip_(emitter: Emitter, *iterables: Value, strict: Value = False) -> Value:
    is_strict = emitter.decide(truth(emitter, strict))
    if is_strict is None:
        raise needs_static("The `strict` of a zip", names_in(strict))
    sources = [opened(emitter, iterable) for iterable in iterables]
    if not any(isinstance(source, Generator) for source in sources):
        return _of_sequences(emitter, sources, is_strict)
    return one_shot(emitter, Generator(partial(_interleave, emitter, sources, is_strict), sources))


def _of_sequences(emitter: Emitter, sources: Sequence[Value], strict: bool) -> Value:
    """Zip iterables that can all be indexed."""
    columns, lengths = columns_of(emitter, sources)
    if strict:
        for other in lengths[1:]:
            emitter.require_same(lengths[0], other, _UNEQUAL)
    shortest = minimum(*lengths or [Index.of(0)])
    known = min((len(c) for c in columns if not isinstance(c, IndexedIterable)), default=None)
    if known is not None and emitter.decide(at_most(known, shortest)):
        shortest = Index.of(known)
    return positional(
        emitter, shortest, lambda k: tuple(at(emitter, c, k) for c in columns), columns
    )


def _interleave(
    emitter: Emitter, sources: Sequence[Value], strict: bool, consume: Callable[[Value], object]
) -> None:
    """Call `consume` with each row, where at least one of the sources is a generator."""
    generators = [k for k, source in enumerate(sources) if isinstance(source, Generator)]
    place = next((k for k in generators if not sources[k].mapping), generators[0])
    early = _EagerGenerators(emitter)

    def as_input(source: Value) -> tuple[Value, Value]:
        """Return a function, or None, and the column that it maps to the source's items."""
        if isinstance(source, Generator) and source.mapping:
            function, iterable = source.mapping
            return function, emitter.call(indexable, [iterable], {})
        if isinstance(source, Generator):
            return None, early.items(source)
        return None, columns_of(emitter, [source])[0][0]

    before, after = (tuple(map(as_input, part)) for part in (sources[:place], sources[place + 1 :]))
    reads_ahead = any(function is not None or not _is_range(column) for function, column in before)
    rows = emitter.call(_interleaved, [before, sources[place], after, reads_ahead, strict], {})
    try:
        opened(emitter, rows).run(consume)
    finally:
        early.check_unobservable()


def _is_range(column: Value) -> bool:
    return isinstance(column, IndexedIterable) and bool(column.bounds)


def _interleaved(before: Any, driver: Any, after: Any, reads_ahead: bool, strict: bool) -> Any:
    """Yield the rows. The inputs before the driver are evaluated first, where the order shows."""
    if not (strict or _has_row(before, 0)):
        return
    ahead = _row(before, 0) if reads_ahead and (not strict or _has_row(before, 0)) else ()
    count = 0
    for item in driver:
        if (strict and not _has_row(before, count, False)) or not _has_row(after, count):
            if strict:
                raise ValueError("zip() arguments have different lengths")
            return
        row = [ahead[k] for k in range(len(before))] if reads_ahead else _row(before, count)
        yield *row, item, *_row(after, count)
        count += 1
        if _has_row(before, count):
            ahead = _row(before, count) if reads_ahead else ()
        elif not strict:
            return
    if strict and any(len(column) > count for _, column in before + after):
        raise ValueError("zip() arguments have different lengths")


def _row(inputs: Any, k: Any) -> Any:
    return tuple([column[k] if f is None else f(column[k]) for f, column in inputs])


def _has_row(inputs: Any, k: Any, advances: bool = True) -> Any:
    """Whether all inputs have an item `k`. If not, those before the first to end still advance."""
    for count, (_, column) in enumerate(inputs):
        if k >= len(column):
            if advances:
                _row(inputs[:count], k)
            return False
    return True


class _EagerGenerators:
    """Runs generators to their end ahead of time, and checks that this cannot be observed."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.region, self.mark = emitter, emitter.nodes, emitter.heap.mark()
        self.read: set[str] = set()  # containers
        self.consulted: list[Value] = []  # variables, lists, dicts and objects
        self.end = len(self.region)

    def items(self, generator: Generator) -> Value:
        """Collect a generator's items.

        It is refused if it has effects, may raise or may not end.
        """
        emitter, heap, start = self.emitter, self.emitter.heap, len(self.region)
        mark = heap.mark()
        with heap.consulting() as consulted:
            column = emitter.call(indexable, [generator], {})
        nodes, self.end = self.region[start:], len(self.region)
        own = {name for node in nodes for name in (node.defines, *node.inner_names)}
        axes = (axis for node in n.walk(nodes) if isinstance(node, n.Loop) for axis in node.axes)
        states = {id(x.is_unused) for x in consulted if isinstance(x, OneShot)}
        changed = [m for m in heap.outcome(None, mark).changes if id(m.thing) not in states]
        if changed or not self._memory(nodes, "writes") <= own:
            raise _refusal("One of them has side effects")
        if any(node.errors - {n.LIMIT} for node in nodes):
            raise _refusal("One of them may raise an exception")
        if any(x.has(Effect.DIVERGES) for x in nodes) or any(x.size == ENDLESS for x in axes):
            raise _refusal("One of them may not end")
        self.read |= self._memory(nodes, "reads") - own
        self.consulted += mutable_objects(consulted)
        return column

    def check_unobservable(self) -> None:
        """Refuse the loop if it may change anything that the generators have already read."""
        if not (self.read or self.consulted):
            return
        later = self.region[self.end :]
        changed = {id(m.thing) for m in self.emitter.heap.outcome(None, self.mark).changes}
        if (
            any(node.has(Effect.OPAQUE) for node in later)
            or self.read & self._memory(later, "writes")
            or changed.intersection(map(id, self.consulted))
        ):
            raise _refusal("What one of them reads may change meanwhile")

    def _memory(self, nodes: Sequence[n.Node], access: str) -> set[str]:
        return self.emitter.memory_of(name for node in nodes for name in getattr(node, access))


def _refusal(reason: str) -> UnsupportedError:
    cause = f"The generators of this `zip` cannot be interleaved in compiled code. {reason}."
    return UnsupportedError(cause, advice="Make all but one of them lists, or write one loop.")
