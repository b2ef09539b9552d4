"""The abstract heap: the lists, dicts and objects that the program changes at compile time.

Each path of control mutates them freely, and an undo log records that. A join then rolls the
changes back, and stores what differs between the paths.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.values import NeedsStatic, Value, type_of
from dataflow.ir.pytree import Record, from_members, is_pytree_node, members
from dataflow.support.frozen import Frozen

# The code that made a value, through all calls and unrolled iterations: the same in each pass.
Site = tuple[ast.AST | int, ...]


@dataclass(eq=False)
class Mutable:
    """The heap's record of one list, dict or object."""

    thing: Any
    serial: int  # its position in the order of creation
    site: Site | None  # of a list that may get a run-time length

    def contents(self) -> Value:
        """Return a shallow snapshot of its items."""
        thing = self.thing
        if not is_pytree_node(thing):
            return ()
        return tuple(thing) if isinstance(thing, list) else dict(zip(*members(thing), strict=True))

    def fill(self, contents: Value) -> None:
        """Replace its items in place by a snapshot."""
        match self.thing:
            case list() as items:
                items[:] = contents
            case Record(entries) | (dict() as entries):
                if list(entries) != list(contents):  # else a loop over it may go on
                    entries.clear()
                entries.update(contents)


class Resized(NeedsStatic):
    """Raised when the lists made at `sites` need a run-time length, or a run-time index."""

    def __init__(self, sites: dict[Site, list[Value]]) -> None:
        super().__init__("Changing this list in a run-time loop or branch is not supported.")
        self.sites = sites  # each with some of its items


class Mark(Frozen):
    """A point in the heap's history: how many objects were made, and how many changes logged."""

    objects: int
    changes: int


class Outcome(Frozen):
    """The result of one path: a value, and the new contents of the older objects it changed."""

    value: Value
    changes: dict[Mutable, Value]


class Heap:
    """Tracks mutable objects by identity, with an undo log of their changes."""

    def __init__(self) -> None:
        self._tracked: dict[int, Mutable] = {}
        self._undo_log: list[tuple[Mutable, Value]] = []
        self.copied: list[Mutable] = []  # a change would not reach the copy
        self.clock = 0  # advanced by each change or read below, even one that is rolled back
        self.last_change: dict[int, int] = {}  # by the object's id, on any path
        self.last_read: dict[int, int] = {}  # likewise, for those in `follow_reads`
        self._consulted: list[Value] | None = None

    @contextmanager
    def consulting(self) -> Iterator[list[Value]]:
        """Collect the values, or the closure cells, of the variables that are read meanwhile."""
        outer, self._consulted = self._consulted, []
        try:
            yield self._consulted
        finally:
            self._consulted = None if outer is None else outer + self._consulted

    def note_consulted(self, value: Value) -> None:
        if self._consulted is not None:
            self._consulted.append(value)

    def follow_reads(self, things: Iterable[Any]) -> int:
        """Record from now on when some objects are read, and return the time."""
        self.last_read = dict.fromkeys(map(id, things), 0) | self.last_read
        return self.clock

    def note_read(self, value: Value) -> None:
        if id(value) in self.last_read:
            self.clock += 1
            self.last_read[id(value)] = self.clock

    def track(self, thing: Any, site: Site | None = None) -> Any:
        """Register a new mutable object, and return it."""
        self._tracked[id(thing)] = Mutable(thing, len(self._tracked), site)
        return thing

    def created_since(self, mark: Mark) -> list[Any]:
        return [mutable.thing for mutable in self._tracked.values()][mark.objects :]

    def site_of(self, thing: Any) -> Site | None:
        return self._tracked[id(thing)].site if id(thing) in self._tracked else None

    def mark(self) -> Mark:
        return Mark(len(self._tracked), len(self._undo_log))

    def change(self, thing: Any) -> None:
        """Log an object's contents before it is changed, or refuse if it must not change."""
        mutable = self._tracked.get(id(thing))
        if mutable is None or mutable in self.copied:
            kind = type_of(thing).__name__
            cause = (
                f"Changing this {kind} is not supported: it is a global, "
                "is held by a list of run-time length or by `cycle`, "
                "or was chosen by a run-time branch or loop."
            )
            error = UnsupportedError if mutable is None else NeedsStatic
            advice = (
                "Change a copy and return it, or update an array in it in place (`x[...] = y`)."
            )
            raise error(cause, advice=advice)
        self._undo_log.append((mutable, mutable.contents()))
        self.clock += 1
        self.last_change[id(thing)] = self.clock

    def is_older(self, thing: Any, mark: Mark) -> bool:
        return id(thing) in self._tracked and self._tracked[id(thing)].serial < mark.objects

    def is_tracked(self, thing: Any) -> bool:
        """Whether the program made an object, or was given it as an argument."""
        return id(thing) in self._tracked

    def is_copied(self, thing: Any) -> bool:
        return self._tracked.get(id(thing)) in self.copied

    def note_copy(self, thing: Any) -> None:
        """Record that an object was copied into run-time storage, so that it must not change."""
        if id(thing) in self._tracked:
            self.copied.append(self._tracked[id(thing)])

    def outcome(self, value: Value, since: Mark) -> Outcome:
        """Pair a value with the changes since a mark to the objects that are older than it."""
        changed = (m for m, _ in self._undo_log[since.changes :] if m.serial < since.objects)
        return Outcome(value, {mutable: mutable.contents() for mutable in dict.fromkeys(changed)})

    def frozen(self, outcome: Outcome, since: Mark) -> Outcome:
        """Copy an outcome, so that later changes to objects newer than a mark do not affect it."""
        changes = {m: self._snapshot(contents, since) for m, contents in outcome.changes.items()}
        return Outcome(self._snapshot(outcome.value, since), changes)

    def _snapshot(self, value: Value, since: Mark) -> Value:
        """Deep-copy the parts of a value that are newer than a mark."""
        mutable = self._tracked.get(id(value))
        if not is_pytree_node(value) or (mutable and mutable.serial < since.objects):
            return value
        keys, items = members(value)
        copies = [self._snapshot(item, since) for item in items]
        if not mutable and all(a is b for a, b in zip(items, copies, strict=True)):
            return value
        return from_members(type(value), keys, copies)

    def undo(self, since: Mark) -> None:
        """Roll back the changes since a mark to the objects that are older than it."""
        for mutable, contents in reversed(self._undo_log[since.changes :]):
            if mutable.serial < since.objects:
                mutable.fill(contents)
        del self._undo_log[since.changes :]
