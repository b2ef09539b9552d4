"""Returning from the program: its value, and what it has changed in the groups it was given."""

from __future__ import annotations

from collections.abc import MappingView
from typing import Any, NoReturn

from dataflow.arguments import Argument, Changed, changeable_groups
from dataflow.errors import UnsupportedError
from dataflow.frontend.control import each
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.host import kind_of, with_tables
from dataflow.frontend.values import Array, Dynamic, PathEnds, Scalar, Value, is_plain
from dataflow.ir import nodes as n
from dataflow.ir.signature import Result
from dataflow.ir.structure import Record, flatten, is_group, members, regroup


class Results:
    def __init__(self, emitter: Emitter, arguments: list[Value]) -> None:
        self.emitter, self.groups = emitter, changeable_groups(arguments)
        self.places = {id(emitter.mutable(group)): k for k, group in enumerate(self.groups)}
        self.lengths = [len(members(group)[1]) for group in self.groups]
        self.start = emitter.heap.mark()

    def finish(self, value: Value) -> NoReturn:
        changes = self.emitter.heap.outcome(None, self.start).changes
        changes = {m: new for m, new in changes.items() if id(m.thing) in self.places}
        updates = tuple((self.places[id(m.thing)], new) for m, new in changes.items())
        if any(isinstance(new, tuple) and len(new) != self.lengths[k] for k, new in updates):
            cause = "Changing the length of a list that is an argument is not supported."
            raise UnsupportedError(cause, advice="Return the new items, and add them outside.")
        each(self.emitter, self._exported((value, updates)), self._return)
        raise PathEnds

    def _exported(self, value: Value) -> Value:
        """A value that names the groups among the arguments by their place."""
        if id(value) in self.places:
            return Argument(self.places[id(value)])
        if not is_group(value):
            return value
        keys, items = members(value)
        return regroup(type(value), keys, [self._exported(item) for item in items])

    def _return(self, settled: Value) -> NoReturn:
        emitter, (value, updates) = self.emitter, with_tables(self.emitter, self._exported(settled))
        value = Changed(value, updates) if updates or _refers(value) else value
        leaves: list[Any] = []
        structure = flatten(value, _is_leaf, leaves)
        if any(not isinstance(leaf, Array | Scalar) for leaf in leaves):
            cause = "Returning an iterator, a deque, a slice or an inner function is not supported."
            advice = "Return arrays and numbers, or tuples, lists, dicts and dataclasses of them."
            raise UnsupportedError(cause, advice=advice)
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
    found: list[Argument] = []
    flatten(value, lambda part: isinstance(part, Argument), found)
    return bool(found)


def _is_leaf(value: Value) -> bool:
    if isinstance(value, Record):
        return value.kind.__module__.startswith("dataflow.")
    is_slice = isinstance(value, slice) and not is_plain(value)
    return is_slice or isinstance(value, Dynamic | MappingView)
