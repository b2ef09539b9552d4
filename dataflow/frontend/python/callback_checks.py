"""The run-time checks around a callback, that compiled code can follow what it does."""

from __future__ import annotations

import copy
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import chain
from operator import attrgetter, gt
from typing import Any

import numpy as np

from dataflow.calling import float_errors, write_back
from dataflow.calling.flattening import has_members
from dataflow.calling.write_back import NO_OBJECTS, Updates
from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.values import is_number, is_weak
from dataflow.ir.pytree import is_same, members, unflatten
from dataflow.support.pickling import findable

_SCALARS = {np.float64, np.int64, float, int, bool, str}  # the commonest
_layout = attrgetter("shape", "strides", "dtype", "flags.writeable")
_RETURN_IT = "Return the new value, with `returns`, or keep it in an array."


@dataclass
class Checked:
    """Calls a callback at run time, after writing back the arguments, and checks its effects.

    The callback must not change a copy, nor a value that the graph has already read for later use.
    """

    function: Callable[..., Any]
    outside: list[Any]  # objects that are passed by reference, like containers among the arguments
    entries: tuple[tuple[str, int, tuple[Any, ...]], ...] = ()  # each an Entry that is read later
    source: Source | None = None
    needs_own_result: bool = False  # else the graph's copy and the original could come to differ
    error_modes: tuple[tuple[str, str], ...] = ()  # of each `with np.errstate` around the call
    later_use: str = ""  # "read" or "write", if it goes on to use a container that it hands over
    needs_python_numbers: bool = False  # NumPy's own in the result would promote differently

    routine = "callback"

    def __post_init__(self) -> None:
        self.probes: tuple[Probe, ...] = ()  # the globals read later, which no file can hold
        self.kept: dict[object, list[Any]] = {}  # the first and last copies that each call kept

    def __reduce__(self) -> tuple[Any, ...]:
        _, *rest = (getattr(self, field.name) for field in fields(self))
        return Checked, (findable(self.function), *rest)

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "callback")

    def __call__(self, arguments: Any, expected: Any, updates: Updates = ()) -> Any:
        """Call the function. It has plain loops, and no helper on its usual path, for speed."""
        (args, kwargs), lent = arguments, write_back.current.get()
        handed = (*args, *kwargs.values()) if kwargs else args
        probed, entries, arrays, containers = [], [], [], []
        if lent.objects:
            write_back.write_back(updates)
            overwritten = lent.overwritten()
            for entry in (*self.entries, *overwritten):
                value = lent.read(entry[1], entry[2])
                entries.append((entry, value, type(value) is np.ndarray and _layout(value)))
            for entry in overwritten:
                handed += (lent.read(entry.place, entry.keys),)
        for probe in self.probes:
            value = probe.read()
            probed.append((probe, value, type(value) is np.ndarray and _layout(value)))
        for value in handed:
            if type(value) is np.ndarray:
                arrays.append((value, _layout(value)))
            elif type(value) not in _SCALARS:
                containers.append(value)
        float_state = float_errors.STATE.get()

        if containers or self.kept:
            result = self._call_on_containers(args, kwargs, containers, expected is None)
        elif lent.objects or self.error_modes:
            result = self._call_in_context(args, kwargs)
        else:
            result = self.function(*args, **kwargs) if kwargs else self.function(*args)

        for (name, place, keys), value, layout in entries:
            if (now := lent.read(place, keys)) is not value or layout:
                self._require_same(name, now, value, layout)
        for probe, value, layout in probed:
            if (now := probe.read()) is not value or layout:
                self._require_same(probe.name, now, value, layout)
        if float_errors.STATE.get() is not float_state:
            float_errors.require_no_new_modes(float_state)
        for value, layout in arrays:
            if _layout(value) != layout:
                raise self._changed(value)
        if expected is None:
            return None
        is_array = type(result) is type(expected) is np.ndarray
        if not (is_array and result.dtype is expected.dtype and result.shape == expected.shape):
            self._check_types(result, expected)
        if not self.needs_own_result:
            return result
        structure, leaves = host_calls.split(result)
        owners = [weakref.ref(_owner(x)) for x in leaves if isinstance(x, np.ndarray)]
        leaves = list(map(copy.copy, leaves))  # drops the references to the originals
        result = unflatten(structure, leaves)
        if any(owner() is not None for owner in owners):
            raise UnsupportedError(
                f"The callback {self.__name__} returned an array that is also held elsewhere, "
                "and compiled code would use a copy of it after one of the two may have changed.",
                self.source,
                "Return a copy, or pass the array to the program and let the callback fill it.",
            )
        return result

    def _call_on_containers(
        self, args: Any, kwargs: Any, containers: list[Any], drops_result: bool
    ) -> Any:
        """Call the function, and check that it changes and keeps none that the program made."""
        originals = write_back.current.get().ids.union(map(id, self.outside))
        parts = list(_parts(containers, originals))
        copies = _copies_among(parts) if self.later_use else []
        parts += chain.from_iterable([*self.kept.values()])
        states, references = list(map(_state, parts)), list(map(sys.getrefcount, copies))
        result = self._call_in_context(args, kwargs)
        result = None if drops_result else result
        if copies and _has_gained(copies, references):
            self._note_kept(copies, references)
        for part, state in zip(parts, states, strict=True):
            now = _state(part)
            if not (now == state if type(part) is np.ndarray else is_same(now, state)):
                raise self._changed(part)
        return result

    def _call_in_context(self, args: Any, kwargs: Any) -> Any:
        """Call the function in each `np.errstate` around it, and without the program's objects."""
        lent, token = write_back.current.get(), write_back.current.set(NO_OBJECTS)
        try:
            function = self.function
            for kind, mode in reversed(self.error_modes):
                function = np.errstate(**{kind: mode})(function)  # type: ignore[arg-type]
            result = function(*args, **kwargs)
        finally:
            write_back.current.reset(token)
        lent.is_up_to_date = False
        return result

    def _require_same(self, name: str, now: Any, before: Any, layout: Any) -> None:
        if not is_same(now, before) or (layout and _layout(before) != layout):
            raise self._refusal(f"changed {name}", _RETURN_IT)

    def _changed(self, part: Any) -> TypeError:
        what = f"a {type(part).__name__} that the program made"
        what = "an array's shape or flags" if type(part) is np.ndarray else what
        place = f"At {self.source.place}, " if self.source else ""
        return TypeError(f"{place}{self.__name__} changed {what}. {_RETURN_IT}")

    def _note_kept(self, copies: list[Any], references: list[int]) -> None:
        """Watch some copies that the callback has kept, or refuse if they will be outdated."""
        if self.later_use != "write":
            self.kept.setdefault((id(self), "first"), copies)
            self.kept[id(self), "last"] = copies
            return
        gc.collect()  # garbage may refer to them
        if _has_gained(copies, references):
            deed = "kept a list, dict or object that the program changes afterwards"
            raise self._refusal(deed, "Keep a copy of it, or make it an argument of the program.")

    def _refusal(self, deed: str, advice: str) -> UnsupportedError:
        unseen = "and compiled code cannot see that in the middle of a call"
        return UnsupportedError(
            f"The callback {self.__name__} {deed}, {unseen}.", self.source, advice
        )

    def _check_types(self, result: Any, expected: Any) -> None:
        if type(result) is type(expected) is float:  # as a rule, and quicker than its text
            return
        if (got := _types(result)) != (wanted := _types(expected)):
            raise TypeError(f"{self.__name__} returned {got}, but `returns` describes {wanted}")
        if self.needs_python_numbers:
            pairs = zip(host_calls.split(result)[1], host_calls.split(expected)[1], strict=True)
            for number, example in pairs:
                if is_weak(example) and not is_weak(number):
                    raise TypeError(
                        f"{self.__name__} returned np.{number.dtype}, which gives results another "
                        f"dtype than Python's {type(example).__name__}. Say so in `returns`, or "
                        "convert it in the callback."
                    )


def _parts(values: Iterable[Any], originals: set[int]) -> Iterator[Any]:
    """Yield the arrays and the containers in some values, but for the originals among those."""
    for value in values:
        if type(value) in (np.ndarray, deque) and id(value) not in originals:
            yield value
        elif id(value) not in originals and has_members(value):
            yield value
            yield from _parts(members(value)[1], originals)


def _copies_among(parts: Iterable[Any]) -> list[Any]:
    """List the containers of which the program has its own version, and their `__dict__`s."""
    copies = list(filter(_holds_a_copy, parts))
    return copies + [vars(x) for x in copies if type(x).__dictoffset__]


def _has_gained(objects: list[Any], references: list[int]) -> bool:
    return any(map(gt, list(map(sys.getrefcount, objects)), references))


def _holds_a_copy(part: Any) -> bool:
    if isinstance(part, tuple):
        return any(_holds_a_copy(item) for item in part if has_members(item))
    return type(part) is not np.ndarray


def _state(part: Any) -> tuple[Any, ...]:
    """Return a shallow snapshot of a container, or an array's layout."""
    if type(part) is np.ndarray:
        return _layout(part)
    return tuple(part) if type(part) is deque else tuple(map(tuple, members(part)))


def _owner(array: Any) -> Any:
    """Return the array that owns a view's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _types(value: Any) -> str:
    """Describe the structure, dtypes and shapes of a value."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_types, value))})"
    if isinstance(value, dict):
        return str({key: _types(item) for key, item in value.items()})
    if is_number(value) or type(value) is np.ndarray:
        return f"{np.asarray(value).dtype}{list(np.shape(value)) or ''}"
    return type(value).__name__
