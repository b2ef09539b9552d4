"""What lets another process compile a decorated function, whichever pickler sends it.

`pickle` sends a function by its name, which leads to the decorator's result. `cloudpickle` sends
those of scripts and notebooks as bytecode with no file name, which is not enough to compile.
"""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import WRAPPER_ASSIGNMENTS
from itertools import count
from types import FunctionType
from typing import Any, Self

_TWIN = "._twin"
_COPIED = (*WRAPPER_ASSIGNMENTS, "__code__", "__defaults__", "__kwdefaults__", "__dict__")
_MOST_RECEIVED = 1024

_received: dict[tuple[str, str], int] = {}
_arrivals = count()


class Decorated:
    """It pickles wherever its plain function would have, had it not been decorated."""

    __slots__ = ("_came_with", "_kept_twin")
    __wrapped__: Any
    _came_with: list[tuple[str, str]]  # sources, to send on as Dask's scheduler does
    _kept_twin: Any

    def _decorator(self) -> Callable[[Any], Decorated]:
        """What makes its like from the function. It must pickle."""
        raise NotImplementedError

    @property
    def _twin(self) -> FunctionType:
        """The function again, under a name that leads to it."""
        function = self.__wrapped__
        twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        twin = self._kept_twin = getattr(self, "_kept_twin", twin)
        for name in _COPIED:
            setattr(twin, name, getattr(function, name))
        twin.__qualname__ = function.__qualname__ + _TWIN
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(function := self.__wrapped__, FunctionType):
            return self._decorator(), (function,)
        sources = dict.fromkeys(getattr(self, "_came_with", ()))
        for each in _neighbours(function):
            own = _read([each.__code__.co_filename])
            sources |= dict.fromkeys(own or possible_sources(each))
        has_its_name = _owner(function) is self
        return _restored, (findable(function), self._decorator(), has_its_name, list(sources))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def findable(function: Any) -> Any:
    """A function, or its twin if a decorator has taken its name."""
    owner = _owner(function)
    return owner._twin if owner and owner.__wrapped__ is function else function


def possible_sources(function: FunctionType) -> list[tuple[str, str]]:
    """The name and text of each file or cell that may hold a function which has lost its own.

    That befalls the sender too: a class that comes back to it replaces the original's methods.
    """
    cells = [name for name, entry in linecache.cache.copy().items() if entry[1:2] == (None,)]
    here = _read([*cells, getattr(sys.modules.get("__main__"), "__file__", None) or ""])
    name = function.__code__.co_name.strip("<>")
    return [source for source in (*_latest_first(), *here) if name in source[1]]


def _read(files: list[str]) -> list[tuple[str, str]]:
    return [(file, "".join(lines)) for file in files if (lines := linecache.getlines(file))]


def _latest_first() -> list[tuple[str, str]]:
    arrivals = _received.copy()
    return sorted(arrivals, key=lambda source: -arrivals[source])


def _restored(
    function: FunctionType,
    decorator: Callable[[Any], Decorated],
    has_its_name: bool,
    sources: list[tuple[str, str]],
) -> Decorated:
    if (owner := _owner(function)) and owner._twin is function:  # it came by name
        return owner if has_its_name else decorator(owner.__wrapped__)
    for source in sources:
        _received[source] = next(_arrivals)
    for source in _latest_first()[_MOST_RECEIVED:]:
        _received.pop(source, None)
    function.__qualname__ = function.__qualname__.removesuffix(_TWIN)
    (restored := decorator(function))._came_with = sources
    return restored


def _owner(function: Any) -> Decorated | None:
    """What has the name of a function, if that is a decorated function."""
    if not isinstance(function, FunctionType):
        return None
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix(_TWIN).split("."):
        found = getattr(found, name, None)
    is_owner = isinstance(found, Decorated) and isinstance(found.__wrapped__, FunctionType)
    return found if is_owner else None


def _neighbours(function: FunctionType) -> Iterator[FunctionType]:
    """It, the functions and methods of its module or notebook, and the nameless ones there."""
    space, seen = function.__globals__, set()
    waiting: list[Any] = [function, *list(space.values())]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if type(value) is FunctionType and (
            value.__globals__ is space or "<" in value.__qualname__
        ):
            yield value
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    waiting.append(cell.cell_contents)
        elif issubclass(type(value), type) and value.__module__ == function.__module__:
            waiting += vars(value).values()
        elif issubclass(type(value), Decorated | staticmethod | classmethod):
            waiting.append(value.__wrapped__)
        elif type(value) is property:
            waiting.append(value.fget)
