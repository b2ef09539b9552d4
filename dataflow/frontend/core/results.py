"""The exits of a program: its return value, and the write-back of its mutable arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, MappingView
from itertools import count
from typing import NoReturn

from dataflow.calling.flattening import has_members, mutable_objects, require_readable
from dataflow.calling.write_back import Changed, Entry, Unchanged, lent, raise_, write_back
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.control import each
from dataflow.frontend.core.copies import Copies
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.host_calls import kind_of, with_tables
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.values import (
    Array,
    Choice,
    Dynamic,
    PathEnds,
    Proxy,
    RunTimeList,
    Scalar,
    Value,
    is_plain,
)
from dataflow.ir import nodes as n
from dataflow.ir.pytree import (
    Argument,
    Record,
    Shared,
    Static,
    flattened,
    is_pytree_node,
    is_same,
    map_members,
    members,
)
from dataflow.ir.signature import Result


class Results:
    """Emits returns and raises, with the changes to the lists, dicts and objects passed in."""

    def __init__(self, emitter: Emitter, arguments: Mapping[str, Value]) -> None:
        self.emitter, self.objects = emitter, mutable_objects(arguments.values())
        self.places = {id(emitter.mutable(argument)): k for k, argument in enumerate(self.objects)}
        self._numbers, self.copies = count(), Copies(emitter)
        emitter.at_end.append(self.copies.check)
        self.on_entry = [dict(zip(*members(argument), strict=True)) for argument in self.objects]
        for name, value in arguments.items():
            self._name(value, name)

    def _name(self, value: Value, path: str) -> None:
        """Register each mutable argument in a value, under the first path that leads to it."""
        reads = self.emitter.environment.reads
        if has_members(value) and not reads.is_argument(value):
            if id(value) in self.places:
                reads.add_argument(value, self.places[id(value)], path)
            is_named = isinstance(value, Record) or hasattr(value, "_fields")
            for key, item in zip(*members(value), strict=True):
                self._name(item, f"{path}.{key}" if is_named else f"{path}[{key!r}]")

    @property
    def changes_arguments(self) -> bool:
        """Whether any path so far stores to a mutable argument, if only temporarily."""
        return not self.emitter.heap.last_change.keys().isdisjoint(self.places)

    def updates(self) -> tuple[tuple[int, Value], ...]:
        """Return the new contents of each mutable argument that differs from its state on entry."""
        found: list[tuple[int, Value]] = []
        for place, (argument, before) in enumerate(zip(self.objects, self.on_entry, strict=True)):
            now = {
                key: Unchanged if key in before and is_same(before[key], item) else item
                for key, item in zip(*members(argument), strict=True)
            }
            if list(now) != list(before) or any(item is not Unchanged for item in now.values()):
                found.append((place, tuple(now.values()) if isinstance(argument, list) else now))
        return tuple(found)

    def written(self) -> Iterator[Probe | Entry]:
        """Yield each item of a mutable argument that differs from its state on entry."""
        reads = self.emitter.environment.reads
        for place, contents in self.updates():
            for key, item in zip(*members(contents), strict=True):
                if item is not Unchanged:
                    yield reads.entry(self.objects[place], key)

    def finish(self, value: Value) -> NoReturn:
        """Emit the program's `return`."""
        for argument, before in zip(self.objects, self.on_entry, strict=True):
            if isinstance(argument, list) and len(argument) != len(before):
                cause = "Changing the length of a list that is an argument is not supported."
                raise UnsupportedError(cause, advice="Return the new items, and add them outside.")
        self.copies.note_result(result := (value, self.updates()))
        each(self.emitter, self.exported(result), self._return)
        raise PathEnds

    def declare_comparisons(self) -> None:
        """Make calls check which objects are the same, even if no path that compares returns."""
        forms = (getattr(result.structure, "kind", None) for result in self.emitter.results)
        if self.emitter.compares_arguments and Changed not in forms:
            self.emitter.results.append(Result(flattened(Changed(None, ()), _is_leaf)[0]))

    def write_back(self) -> None:
        """Emit the write-back of the arguments, on a path that is about to raise."""

        def call(updates: Value) -> None:
            given = host_calls.with_restorations(self.exported(updates))
            host_calls.call(self.emitter, write_back, [given])

        if self.changes_arguments:
            each(self.emitter, self.exported(self.updates()), call)

    def raise_in_python(self, error: type, args: list[Value], kwargs: dict[str, Value]) -> None:
        """Emit a write-back, and a call to Python that builds an exception and raises it."""

        def call(given: Value) -> None:
            host_calls.call(self.emitter, raise_, [error, *self.lent(given)])

        self.write_back()
        each(self.emitter, (tuple(args), kwargs), call)

    def made_in(self, value: Value) -> Iterator[Value]:
        """Yield each occurrence of a list, a dict or an object of which Python would get a copy."""
        is_node = is_pytree_node(value) and id(value) not in self.places
        if isinstance(value, RunTimeList) or (is_node and not isinstance(value, tuple)):
            yield value
        options = value.options if isinstance(value, Choice) else ()
        for item in members(value)[1] if is_node else options:
            yield from self.made_in(item)

    def exported(self, value: Value) -> Value:
        """Mark the identities that must survive a value's way to Python.

        A mutable argument becomes a reference to its position, and a global one to itself. Any
        other list, dict or object that occurs twice is numbered, so that Python builds it once.
        """
        counts, reads = Counter(map(id, self.made_in(value))), self.emitter.environment.reads
        numbers = {key: next(self._numbers) for key, times in counts.items() if times > 1}

        def marked(part: Value) -> Value:
            require_readable(part)
            if isinstance(part, Choice):
                return part.but(options=tuple(map(marked, part.options)))
            if id(part) in self.places:
                return Argument(self.places[id(part)])
            if self.emitter.strategy.may_recompile and reads.is_from_outside(part):
                return Static(reads.original(part))
            copy = map_members(marked, part)
            return Shared(numbers[id(part)], copy) if id(part) in numbers else copy

        return marked(value)

    def lent(self, value: Value) -> Value:
        """Replace each mutable argument in a value by a run-time lookup of the original."""
        if id(value) in self.places:
            return host_calls.Deferred(lent, (self.places[id(value)], value))
        if (reads := self.emitter.environment.reads).is_from_outside(value):
            if self.emitter.strategy.may_recompile:
                return Static(reads.original(value))
            reads.note_whole(value)  # Python gets a copy
        return map_members(self.lent, value)

    def _return(self, resolved: Value) -> NoReturn:
        """Emit a Return of a value and its updates, in which no Choice is left."""
        emitter, (value, updates) = self.emitter, with_tables(self.emitter, self.exported(resolved))
        # With that form, a call checks which objects among the arguments are the same.
        if self.changes_arguments or emitter.compares_arguments or _refers(value):
            value = Changed(value, updates)
        structure, leaves = flattened(value, _is_leaf)
        others = [x for x in leaves if not isinstance(x, Array | Scalar | Encoded)]
        if proxy := next((leaf for leaf in others if isinstance(leaf, Proxy)), None):
            proxy.as_result()
        if others:
            cause = "Returning an iterator, a set, a deque, a slice or a closure is not supported."
            advice = "Return arrays and numbers, or tuples, lists, dicts and dataclasses of them."
            raise UnsupportedError(cause, advice=advice)
        if any(isinstance(leaf, Encoded) for leaf in leaves):
            structure, leaves = host_calls.flattened_with_restorations(value)
        arrays = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Array)))
        scalars = [leaf for leaf in leaves if isinstance(leaf, Scalar)]
        emitter.require_returnable(arrays)
        order = [*arrays, *scalars]
        result = Result(structure, tuple((kind_of(leaf), order.index(leaf)) for leaf in leaves))
        if result not in emitter.results:
            emitter.results.append(result)
        memlets, exprs = tuple(a.memlet for a in arrays), tuple(s.expr for s in scalars)
        emitter.emit(n.Return(memlets, exprs, emitter.results.index(result)))
        raise PathEnds


def _refers(value: Value) -> bool:
    """Whether a value refers to a mutable argument."""
    return bool(flattened(value, lambda part: isinstance(part, Argument))[1])


def _is_leaf(value: Value) -> bool:
    if isinstance(value, Record):
        return host_calls.is_internal(value)
    is_slice = isinstance(value, slice) and not is_plain(value)
    return is_slice or isinstance(value, Dynamic | MappingView)
