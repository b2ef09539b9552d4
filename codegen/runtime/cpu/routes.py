"""Describes to dispatch.c and patterns.c how the arguments of a call reach compiled code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from ctypes import py_object
from enum import IntEnum
from typing import Any

from dataflow.calling import float_errors
from dataflow.calling.encodings import EncodedArray, SparseMatrix, encoded
from dataflow.calling.flattening import Unreadable
from dataflow.codegen.runtime.cpu import entry
from dataflow.ir.pytree import Argument, Group, Leaf, Static, Structure, is_same, slots_of
from dataflow.ir.signature import Signature
from dataflow.settings import overrides, raw_settings

_BOUNDS = ("start", "stop", "step")


class _Tag(IntEnum):
    """The kinds of pattern, as in patterns.c."""

    LEAF, UNREAD, CONSTANT, ALIAS, ENCODED, GROUP = range(6)


class _NeedsPython(Exception):
    """Raised for a structure that no pattern describes."""


def route(
    signature: Signature, run: Callable[..., Any], watches: Any, lends: bool
) -> tuple[Any, ...] | None:
    """Describe how a call's arguments become those of `run`. None if that needs Python.

    With `lends`, `run` takes a list of the call's lists, dicts and objects before the leaves.
    """
    given = list(signature.python.parameters.values())
    if signature.shared or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in given):
        return None
    try:
        rows = tuple(
            (None if p.kind is p.POSITIONAL_ONLY else p.name, _pattern(item))
            + (() if p.default is p.empty else (p.default,))
            for p, item in zip(given, signature.structure.items, strict=True)
        )
    except (_NeedsPython, RecursionError):
        return None
    positional = sum(p.kind is not p.KEYWORD_ONLY for p in given)
    return run, len(signature.parameters), positional, rows, signature.captured, watches, lends


def _pattern(structure: Structure) -> tuple[Any, ...]:
    match structure:
        case Leaf():
            return (_Tag.LEAF,)
        case Static(value=value):
            return (_Tag.UNREAD,) if type(value) is Unreadable else _constant(value)
        case Group(kind, _, [Static(value=place)]) if kind is Argument:
            return _Tag.ALIAS, place
        case Group(kind) if kind in (EncodedArray, SparseMatrix):
            return _Tag.ENCODED, encoded, _group(structure)
    return _group(structure)


def _constant(value: Any) -> tuple[Any, ...]:
    if type(value) in (slice, range):  # which are made anew for each call
        parts = ((operator.attrgetter(x), _constant(getattr(value, x))) for x in _BOUNDS)
        return _Tag.GROUP, type(value), False, None, tuple(parts), None
    return _Tag.CONSTANT, value, operator.eq if type(value) in (str, int, bool) else is_same


def _group(group: Group) -> tuple[Any, ...]:
    kind, patterns = group.kind, tuple(map(_pattern, group.items))
    is_mutable = not issubclass(kind, tuple)
    if is_mutable and entry.IS_FREE_THREADED:  # only the GIL lets patterns.c walk it safely
        raise _NeedsPython
    has_entries = kind is dict or kind.__dictoffset__
    if issubclass(kind, tuple | list):
        return _Tag.GROUP, kind, is_mutable, patterns, (), () if has_entries else None
    slots = slots_of(kind)
    if group.keys[: len(slots)] != tuple(slots):  # some slot is empty
        raise _NeedsPython
    in_slots = tuple(zip((slot.__get__ for slot in slots.values()), patterns, strict=False))
    entries = tuple(zip(map(_constant, group.keys), patterns, strict=True))[len(slots) :]
    return _Tag.GROUP, kind, is_mutable, None, in_slots, entries if has_entries else None


def dispatcher(
    settings: tuple[Any, ...],
    routes: Sequence[Any],
    refused: Sequence[Any],
    fallback: list[Any],
    unrouted: Callable[..., Any],
    otherwise: Callable[..., Any],
) -> Callable[..., Any]:
    """Return a function that takes the first route that fits a call.

    Failing that, a call of a `refused` kind goes to the function in `fallback` while its watches
    hold, and any other to `unrouted`. All go to `otherwise` unless `raw_settings()` equals
    `settings` and NumPy only warns of errors.
    """
    errors = float_errors.STATE, float_errors.passive, float_errors.active
    state = overrides, *settings, raw_settings, *errors
    parts = *state, tuple(routes), tuple(refused), fallback, unrouted, otherwise
    return entry.runtime().df_dispatcher(py_object(parts))
