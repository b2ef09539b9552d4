"""Finds results in which Python could tell a copy of a list, a dict or an object from the original.

A list of run-time length, and a join of paths, hold their items by value. Within the graph no one
can tell, since what has been copied cannot change. But Python may compare or change the results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.columns import Rows
from dataflow.frontend.core.heap import Mark
from dataflow.frontend.core.values import Choice, RunTimeList, Value
from dataflow.ir.pytree import Column, is_pytree_node, members
from dataflow.settings import config

if TYPE_CHECKING:
    from dataflow.frontend.core.emitter import Emitter


class _Role(Enum):
    """How a result holds an object."""

    ITEM = auto()  # in a list of run-time length
    LOADED = auto()  # it was read from such a list, or from a join
    STORED = auto()  # it is an original, of which such a copy was made


class Copies:
    """What has been copied, by its form: a class and keys. It ignores the order of events."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._arguments: set[Hashable] = set()
        self._shared: set[Hashable] = set()  # a global, or one that may be copied more than once
        self._moved: set[Hashable] = set()  # itself a copy, as when a list is filtered
        self._results: list[dict[Hashable, list[_Role]]] = []

    def note_item(self, item: Value, loop: Mark | None = None) -> None:
        """Record that a value, and all in it, is about to be copied into a list.

        `loop` is where the loop that does so began, if that is not the current one.
        """
        heap, marks = self._emitter.heap, [*self._emitter.loop_marks, *filter(None, [loop])]
        if form := _form(item):
            if heap.is_copied(item) or (marks and heap.is_older(item, marks[-1])):
                self._shared.add(form)
            elif self._is_loaded(item):
                self._moved.add(form)
        self.note_joined(item)
        for part in _parts(item):
            self.note_item(part, loop)

    def note_joined(self, value: Value) -> None:
        """Record that one value is about to be copied, without what is in it."""
        reads = self._emitter.environment.reads
        if reads.is_from_outside(value):
            (self._arguments if reads.is_argument(value) else self._shared).add(_form(value))
        self._emitter.heap.note_copy(value)

    def note_result(self, result: Value) -> None:
        """Record all that one `return` hands to Python."""
        roles: dict[Hashable, list[_Role]] = defaultdict(list)
        for form, role in self._roles(result, set()):
            roles[form].append(role)
        self._results.append(roles)

    def check(self) -> None:
        """Refuse if a result has a copy of an argument, or any copy that Python steps can avoid."""
        has_steps = self._emitter.strategy.may_recompile and config.python_steps
        for form, roles in (entry for result in self._results for entry in result.items()):
            has_copy = set(roles) != {_Role.STORED}
            if form in self._arguments and has_copy:
                cause = "A result would hold a copy of a list, a dict or an object that was passed."
                raise UnsupportedError(cause, advice="Return positions, and look them up outside.")
            has_twin = len(set(roles)) > 1 or (len(roles) > 1 and form in self._moved)
            if has_steps and has_copy and (has_twin or form in self._shared):
                raise UnsupportedError("It could leave two copies of one list, dict or object.")

    def _is_loaded(self, value: Value) -> bool:
        if isinstance(value, Rows):
            return value.site is None
        is_outside = self._emitter.environment.reads.is_from_outside(value)
        return not (is_outside or self._emitter.heap.is_tracked(value))

    def _roles(self, value: Value, seen: set[int]) -> Iterator[tuple[Hashable, _Role]]:
        emitter = self._emitter
        if id(value) in seen:
            return
        if form := _form(value):
            seen.add(id(value))
            if self._is_loaded(value):
                yield form, _Role.LOADED
            elif emitter.heap.is_copied(value):
                yield form, _Role.STORED
        if isinstance(value, RunTimeList):
            with emitter.region(emitter.facts):  # whose nodes are dropped
                templates = value.rows(emitter).templates
            yield from ((form, _Role.ITEM) for form in set(_forms_in(templates)))
        for part in _parts(value):
            yield from self._roles(part, seen)


def _parts(value: Value) -> Sequence[Value]:
    if isinstance(value, Choice):
        return value.options
    return members(value)[1] if is_pytree_node(value) else ()


def _form(value: Value) -> Any:
    """Return what a mutable value has in common with its copies, or None for any other."""
    if isinstance(value, RunTimeList):
        return None if value.is_tuple else RunTimeList
    is_mutable = is_pytree_node(value) and not isinstance(value, tuple)
    return (type(value), members(value)[0]) if is_mutable else None


def _forms_in(template: Value) -> Iterator[Hashable]:
    if isinstance(template, Column):
        yield from [RunTimeList] * bool(template.lists)
    elif is_pytree_node(template):
        yield from filter(None, [_form(template)])
        for part in members(template)[1]:
            yield from _forms_in(part)
