"""`df.map`: an explicitly parallel loop range that also runs as plain Python."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any


class MapSpace:
    """`for i, j in df.map[0:n, 0:m]`: a loop whose iterations are declared independent.

    An augmented assignment in its body is a write with conflict resolution (WCR).
    """

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Iterable[Any]:
        if isinstance(key, tuple):
            return itertools.product(*(self[part] for part in key))
        if not isinstance(key, slice) or key.stop is None:
            raise TypeError("df.map takes slices with an end, as in df.map[0:n, 0:m]")
        return range(key.start or 0, key.stop, 1 if key.step is None else key.step)

    def __repr__(self) -> str:
        return "df.map"


map = MapSpace()
