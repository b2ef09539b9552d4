"""The lists, dicts and objects that change at compile time, with a trail to take changes back.

Each path of control changes them as it likes. A join then undoes that, and stores what differs.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.values import NeedsStatic, Value, type_of
from dataflow.ir.pytree import Record, from_members, is_pytree_node, members

# The code that made a value, through all calls and unrolled iterations: the same in each pass.
Site = tuple[ast.AST | int, ...]


@dataclass(eq=False)
class Mutable:
    thing: Any
    serial: int  # its position in the order of creation
    site: Site | None  # of a list that may get a run-time length

    def contents(self) -> Value:
        thing = self.thing
        if not is_pytree_node(thing):
            return ()
        return tuple(thing) if isinstance(thing, list) else dict(zip(*members(thing), strict=True))

    def fill(self, contents: Value) -> None:
        match self.thing:
            case list() as items:
                items[:] = contents
            case Record(entries) | (dict() as entries):
                if list(entries) != list(contents):  # else a loop over it may go on
                    entries.clear()
                entries.update(contents)


class Resized(NeedsStatic):
    """A run-time value decides the length of the lists made at `sites`, or which item changes."""

    def __init__(self, sites: dict[Site, list[Value]]) -> None:
        super().__init__("Changing this list in a run-time loop or branch is not supported.")
        self.sites = sites  # each with some of its items


@dataclass(frozen=True)
class Mark:
    births: int
    changes: int


@dataclass(frozen=True)
class Outcome:
    """What one path gives: a value, and new contents for what existed when it began."""

    value: Value
    changes: dict[Mutable, Value]


class Heap:
    def __init__(self) -> None:
        self._births: dict[int, Mutable] = {}
        self._trail: list[tuple[Mutable, Value]] = []
        self.copied: list[Mutable] = []  # a change would not reach the copy
        self.ever_changed: set[int] = set()  # by id, on any path
        self._consulted: list[Value] | None = None

    @contextmanager
    def consulting(self) -> Iterator[list[Value]]:
        """Collect the values, or the cells, of the variables that are read meanwhile."""
        outer, self._consulted = self._consulted, []
        try:
            yield self._consulted
        finally:
            self._consulted = None if outer is None else outer + self._consulted

    def note_consulted(self, value: Value) -> None:
        if self._consulted is not None:
            self._consulted.append(value)

    def track(self, thing: Any, site: Site | None = None) -> Any:
        self._births[id(thing)] = Mutable(thing, len(self._births), site)
        return thing

    def created_since(self, mark: Mark) -> list[Any]:
        return [mutable.thing for mutable in self._births.values()][mark.births :]

    def site_of(self, thing: Any) -> Site | None:
        return self._births[id(thing)].site if id(thing) in self._births else None

    def mark(self) -> Mark:
        return Mark(len(self._births), len(self._trail))

    def change(self, thing: Any) -> None:
        """Call this before changing a thing."""
        mutable = self._births.get(id(thing))
        if mutable is None or mutable in self.copied:
            kind = type_of(thing).__name__
            cause = (
                f"Changing this {kind} is not supported: it is a global, "
                "is held by a list of run-time length, or was chosen by a run-time branch or loop."
            )
            error = UnsupportedError if mutable is None else NeedsStatic
            advice = (
                "Change a copy and return it, or update an array in it in place (`x[...] = y`)."
            )
            raise error(cause, advice=advice)
        self._trail.append((mutable, mutable.contents()))
        self.ever_changed.add(id(thing))

    def is_older(self, thing: Any, mark: Mark) -> bool:
        return id(thing) in self._births and self._births[id(thing)].serial < mark.births

    def is_tracked(self, thing: Any) -> bool:
        """Whether the program made it, or was given it as an argument."""
        return id(thing) in self._births

    def is_copied(self, thing: Any) -> bool:
        return self._births.get(id(thing)) in self.copied

    def note_copy(self, thing: Any) -> None:
        if id(thing) in self._births:
            self.copied.append(self._births[id(thing)])

    def outcome(self, value: Value, since: Mark) -> Outcome:
        changed = (m for m, _ in self._trail[since.changes :] if m.serial < since.births)
        return Outcome(value, {mutable: mutable.contents() for mutable in dict.fromkeys(changed)})

    def frozen(self, outcome: Outcome, since: Mark) -> Outcome:
        """An outcome that later changes to what was born after a mark do not reach."""
        changes = {m: self._snapshot(contents, since) for m, contents in outcome.changes.items()}
        return Outcome(self._snapshot(outcome.value, since), changes)

    def _snapshot(self, value: Value, since: Mark) -> Value:
        mutable = self._births.get(id(value))
        if not is_pytree_node(value) or (mutable and mutable.serial < since.births):
            return value
        keys, items = members(value)
        copies = [self._snapshot(item, since) for item in items]
        if not mutable and all(a is b for a, b in zip(items, copies, strict=True)):
            return value
        return from_members(type(value), keys, copies)

    def undo(self, since: Mark) -> None:
        """Take back the changes to what is older than a mark."""
        for mutable, contents in reversed(self._trail[since.changes :]):
            if mutable.serial < since.births:
                mutable.fill(contents)
        del self._trail[since.changes :]
