"""The run-time checks around a callback, that compiled code can follow what it does."""

from __future__ import annotations

import copy
import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from functools import partial
from operator import gt
from typing import Any

import numpy as np

from dataflow.calling import float_errors, write_back
from dataflow.calling.flattening import has_members
from dataflow.calling.write_back import Entry, Updates
from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.values import is_number, is_weak
from dataflow.ir.pytree import is_same, members, unflatten
from dataflow.support.pickling import findable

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
        lent = write_back.current.get()
        (args, kwargs), probes = arguments, self.probes
        handed = [*args, *kwargs.values()]
        if lent.objects:
            write_back.write_back(updates)
            overwritten = lent.overwritten()
            entries = [*map(Entry._make, self.entries), *overwritten]
            probes = (*(Probe(x.name, partial(lent.read, x)) for x in entries), *probes)
            handed += map(lent.read, overwritten)
        watched = list(_parts(handed, lent.ids.union(map(id, self.outside))))
        copies = []
        if self.later_use:
            copies = list(filter(_holds_a_copy, watched))
            copies += [vars(x) for x in copies if type(x).__dictoffset__]
        for earlier in [*self.kept.values()]:
            watched += earlier
        values, states = [probe.read() for probe in probes], list(map(_state, watched))
        probed_states, was_active = list(map(_layout, values)), float_errors.active()
        references = list(map(sys.getrefcount, copies))
        if lent.objects or self.error_modes:
            # A program that it calls has its own argument containers.
            with write_back.lending(), _error_states(self.error_modes):
                result = self.function(*args, **kwargs)
        else:
            result = self.function(*args, **kwargs)
        lent.is_up_to_date = False
        result = None if expected is None else result
        if copies and _has_gained(copies, references):
            self._note_kept(copies, references)
        for probe, value, layout in zip(probes, values, probed_states, strict=True):
            if not is_same(probe.read(), value) or (layout and _layout(value) != layout):
                raise self._refusal(f"changed {probe.name}", _RETURN_IT)
        if not was_active and (modes := float_errors.active()):
            raise float_errors.refusal(modes)
        for part, state in zip(watched, states, strict=True):
            now = _state(part)
            if not (now == state if type(part) is np.ndarray else is_same(now, state)):
                what = f"a {type(part).__name__} that the program made"
                what = "an array's shape or flags" if _layout(part) else what
                place = f"At {self.source.place}, " if self.source else ""
                raise TypeError(f"{place}{self.__name__} changed {what}. {_RETURN_IT}")
        if expected is not None:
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
        if type(result) is type(expected) is np.ndarray:  # as a rule, and quicker than its text
            if (result.dtype, result.shape) == (expected.dtype, expected.shape):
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


def _has_gained(objects: list[Any], references: list[int]) -> bool:
    return any(map(gt, list(map(sys.getrefcount, objects)), references))


def _holds_a_copy(part: Any) -> bool:
    if isinstance(part, tuple):
        return any(_holds_a_copy(item) for item in part if has_members(item))
    return type(part) is not np.ndarray


def _layout(value: Any) -> tuple[Any, ...] | None:
    if type(value) is np.ndarray:
        return value.shape, value.strides, value.dtype, value.flags.writeable
    return None


def _state(part: Any) -> tuple[Any, ...]:
    """Return a shallow snapshot of a container, or an array's layout."""
    if type(part) is deque:
        return tuple(part)
    return _layout(part) or tuple(map(tuple, members(part)))


@contextmanager
def _error_states(modes: Iterable[tuple[str, str]]) -> Iterator[None]:
    """Enter `np.errstate` for each pair of a kind of error and its mode, in order."""
    with ExitStack() as entered:
        for kind, mode in modes:
            entered.enter_context(np.errstate(**{kind: mode}))  # type: ignore[arg-type]
        yield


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
