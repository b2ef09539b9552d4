"""Encodes objects as a flat table of JSON entries, and decodes them by their fields' types.

An entry refers to others as `{"#": position}`, and only to earlier ones. So there are no cycles,
and what several graphs share is stored once.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Iterable, Mapping
from enum import EnumType
from functools import cache
from itertools import repeat
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from dataflow.errors import Error
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.serialize import validate
from dataflow.serialize.external_refs import Binder, Namer, Reference
from dataflow.serialize.schema import CALLABLE, DTYPES, FORMS, tag_of
from dataflow.settings import config, limit, past_the_stack

_PLAIN = (NoneType, bool, int, str)
_HAS_IDENTITY = ("array", "list", "dict")  # equal ones are distinct objects, never shared
_WORDS: dict[Any, str] = {NoneType: "null", bool: "true or false", int: "an integer"}
_WORDS |= {str: "a string", bytes: "hexadecimal digits", tuple: "a list", Mapping: "an object"}
_WORDS |= {Any: "a value", Callable: "a function", type: "a class of exceptions"}


class Malformed(Exception):
    """A fault in a document. Its arguments are the location and the cause."""


@cache
def _parsed(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint) or hint, get_args(hint)


def _item_hints(inner: tuple[Any, ...]) -> Iterable[Any]:
    """Return the type of each item of a tuple, from the arguments of its annotation."""
    return repeat(inner[0]) if inner[-1] is Ellipsis else inner


class Writer:
    """Builds the table of entries, in which equal values are stored once."""

    def __init__(self) -> None:
        self.entries: list[str] = []
        self.namer = Namer()
        self._by_text: dict[str, int] = {}
        self._by_id: dict[int, tuple[int, object]] = {}  # an id is unique while its object lives

    def written(self, value: Any, hint: Any) -> Any:
        """Return the JSON for a value of the type `hint`, adding entries for the objects in it."""
        kind, inner = _parsed(hint)
        if kind in (Any, UnionType) and type(value) in _PLAIN:
            return value
        if kind is tuple or (kind is Any and type(value) is tuple):
            return list(map(self.written, value, _item_hints(inner or (Any, ...))))
        if kind is Mapping:
            return {key: self.written(item, inner[1]) for key, item in value.items()}
        if kind is str or isinstance(kind, EnumType):
            return str(value)
        if kind is np.dtype:
            return value.name
        if kind is bytes:
            return value.hex()
        if kind in (int, bool):
            return operator.index(value) if kind is int else bool(value)
        if (tag := tag_of(value)) is None:
            value = self.namer.reference(value, is_called=kind is Callable)
            tag = type(value).__name__
        if id(value) not in self._by_id:
            form = FORMS[tag]
            fields = map(self.written, form.split(value), form.fields.values())
            entry = {"type": tag} | dict(zip(form.fields, fields, strict=True))
            self._by_id[id(value)] = self._position(entry), value
        return {"#": self._by_id[id(value)][0]}

    def _position(self, entry: dict[str, Any]) -> int:
        """Add an entry unless an equal one can be shared, and return its position."""
        text = json.dumps(entry, separators=(",", ":"))
        if text not in self._by_text or entry["type"] in _HAS_IDENTITY:
            self._by_text[text] = len(self.entries)
            self.entries.append(text)
        return self._by_text[text]


class _Entry(NamedTuple):
    """A decoded entry of the table."""

    tag: str
    value: Any
    name: str  # if it was bound by one
    depth: int
    size: int  # as a tree: a few entries that each refer twice to the last could fill any memory


class Reader:
    """Decodes and validates the entries of a table, one at a time."""

    def __init__(self, binder: Binder, budget: int) -> None:
        """`budget` bounds the total size of the objects expanded as trees, so time and memory."""
        self.binder, self.budget, self._deepest = binder, budget, config.max_file_nesting
        self.entries: list[_Entry] = []
        self._depth = self._size = 0  # of the entry being decoded

    def add(self, entry: Any) -> None:
        """Decode the next entry. Raises Malformed, with its location, if it is invalid."""
        place = own = f"objects[{len(self.entries)}]"
        self._depth = self._size = 0
        try:
            tag = entry.get("type") if type(entry) is dict else None
            if type(tag) is not str or tag not in FORMS:
                raise _unexpected(tag or entry, "an object with a known type")
            form, fields = FORMS[tag], {}
            require_keys(entry, ["type", *form.fields])
            for name, hint in form.fields.items():
                place = f"{own}.{name}"
                fields[name] = self.read(entry[name], hint)
            place = f"{own} ({tag})"
            if not issubclass(form.kind, Node | SDFG):  # these count when their Stage is verified
                self._charge(self._size)
            validate.check(value := form.join(**fields))
            name = value.name if isinstance(value, Reference) else ""
            value = self.binder.bound(value) if name else value
        except RecursionError:
            raise Malformed(place, past_the_stack()) from None
        except Exception as error:  # a constructor may raise anything for invalid values
            raise Malformed(
                place, error.cause if isinstance(error, Error) else str(error)
            ) from None
        self.entries.append(_Entry(tag, value, name, self._depth + 1, self._size + 1))

    def whole(self, reference: Any, kind: type) -> Any:
        """Return an object that the caller will traverse, and charge its size to the budget."""
        self._size = 0
        value = self.read(reference, kind)
        self._charge(self._size)
        return value

    def _charge(self, size: int) -> None:
        self.budget -= size
        if self.budget < 0:
            raise ValueError(f"the objects expand past what {limit('max_nodes')} allows this file")

    def read(self, data: Any, hint: Any, depth: int = 0) -> Any:
        """Decode JSON as a value of the type `hint`. Raises ValueError if it does not fit."""
        (kind, inner), found = _parsed(hint), type(data)
        self._size += 1 + (min(len(data), validate.LONGEST_NAME) // 8 if found is str else 0)
        self._check_depth(depth)
        if found in _PLAIN and (kind in (found, Any) or (kind is UnionType and found in inner)):
            return data
        if found is list and kind in (tuple, Any):
            if inner and inner[-1] is not Ellipsis and len(inner) != len(data):
                raise _unexpected(data, f"a list of {len(inner)}")
            hints = _item_hints(inner or (Any, ...))
            return tuple(map(self.read, data, hints, repeat(depth + (kind is Any))))
        if found is dict and kind is Mapping:
            return {key: self.read(item, inner[1]) for key, item in data.items()}
        if found is str and kind is bytes:
            return bytes.fromhex(data)
        if kind is np.dtype or isinstance(kind, EnumType):
            choices = _choices(kind)
            if found is not str or data not in choices:
                raise _unexpected(data, f"one of {', '.join(choices)}")
            return choices[data]
        if found is not dict or list(data) != ["#"] or kind in (*_PLAIN, tuple, bytes):
            raise _unexpected(data, _described(hint))
        if type(data["#"]) is not int or not 0 <= data["#"] < len(self.entries):
            raise _unexpected(data["#"], "the position of an earlier object")
        entry = self.entries[data["#"]]
        if entry.name and kind is Callable and not callable(entry.value):
            raise ValueError(f"what is given for {entry.name!r} must be a function")
        if not _fits(entry, hint):
            raise ValueError(f"expected {_described(hint)}, not the {entry.tag} at {data['#']}")
        self._size += entry.size
        self._check_depth(depth + entry.depth)
        return entry.value

    def _check_depth(self, depth: int) -> None:
        if depth > self._depth:
            self._depth = depth
            if depth > self._deepest:
                raise ValueError(f"it is nested deeper than {limit('max_file_nesting')}")


def _choices(kind: Any) -> Mapping[str, Any]:
    return DTYPES if kind is np.dtype else {str(member): member for member in kind}


def _fits(entry: _Entry, hint: Any) -> bool:
    """Whether an entry is a value of the type `hint`."""
    kind, inner = _parsed(hint)
    if kind is Callable:
        return entry.tag in CALLABLE
    if kind is UnionType:
        return any(_fits(entry, each) for each in inner)
    if kind is type:
        return isinstance(entry.value, type) and issubclass(entry.value, inner[0])
    # What is bound by name has passed no check, and so cannot be part of the graph itself.
    return kind is Any or (isinstance(entry.value, kind) and not entry.name)


def _described(hint: Any) -> str:
    """Describe a type for an error message."""
    kind, inner = _parsed(hint)
    if kind is UnionType:
        return " or ".join(map(_described, inner))
    return _WORDS.get(kind) or f"a reference to a {kind.__name__}"


def _unexpected(data: Any, wanted: str) -> ValueError:
    return ValueError(f"expected {wanted}, not {json.dumps(data):.60}")


def require_keys(data: dict[str, Any], keys: list[str]) -> None:
    """Raise ValueError unless `data` has exactly these keys."""
    if unknown := [key for key in data if key not in keys]:
        raise ValueError(f"the key {unknown[0]!r:.60} is not one of {', '.join(keys)}")
    if missing := [key for key in keys if key not in data]:
        raise ValueError(f"the key {missing[0]!r} is missing")
