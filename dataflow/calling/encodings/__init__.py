"""Encodings: how a graph takes a value that is not a plain array, as plain arrays and constants.

An encoding is a named tuple, and so a node of the arguments' pytree. Its class is part of a call's
structure, which guards on it. The frontend turns it into a proxy, by the function that is
registered with `decodes`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Each gives the encoding of a value, or None if it has none for it.
_ENCODERS: tuple[Callable[[Any], tuple[Any, ...] | None], ...] = ()


def encoded(value: Any) -> tuple[Any, ...] | None:
    """Return the encoding of a value, or None if it has none."""
    return next(filter(None, (encode(value) for encode in _ENCODERS)), None)
