"""Unique names. A second `i` becomes `i.1`, which no Python name can collide with."""

from __future__ import annotations

from collections.abc import Iterable


class Names:
    """A supply of names that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = {}

    def fresh(self, like: str) -> str:
        """Take and return an unused name with the same stem as `like`."""
        name = base = stem(like)
        while name in self._taken:
            self._next[base] = self._next.get(base, 0) + 1
            name = f"{base}.{self._next[base]}"
        self._taken.add(name)
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def copy(self) -> Names:
        names = Names(self._taken)
        names._next = dict(self._next)
        return names


def stem(name: str) -> str:
    """Return the name as the user wrote it."""
    return name.partition(".")[0]
