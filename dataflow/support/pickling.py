"""Pickles decorated functions with their source, so that another process can compile them.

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

_ALIAS = "._alias"
_COPIED = (*WRAPPER_ASSIGNMENTS, "__code__", "__defaults__", "__kwdefaults__", "__dict__")
_MOST_RECEIVED = 1024

_received: dict[tuple[str, str], int] = {}
_arrivals = count()


class Decorated:
    """A base class for a decorator's result, which pickles wherever its plain function would."""

    __slots__ = ("_received_sources", "_cached_alias")
    __wrapped__: Any
    _received_sources: list[tuple[str, str]]  # kept to send on, as Dask's scheduler does
    _cached_alias: Any

    def _decorator(self) -> Callable[[Any], Decorated]:
        """Return a picklable decorator that rebuilds this object from the plain function."""
        raise NotImplementedError

    @property
    def _alias(self) -> FunctionType:
        """A copy of the plain function, with a qualified name by which `pickle` finds it."""
        function = self.__wrapped__
        alias = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        alias = self._cached_alias = getattr(self, "_cached_alias", alias)  # pickle checks identity
        for name in _COPIED:
            setattr(alias, name, getattr(function, name))
        alias.__qualname__ = function.__qualname__ + _ALIAS
        return alias

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(function := self.__wrapped__, FunctionType):
            return self._decorator(), (function,)
        sources = dict.fromkeys(getattr(self, "_received_sources", ()))
        for each in _related_functions(function):
            own = _read([each.__code__.co_filename])
            sources |= dict.fromkeys(own or possible_sources(each))
        has_its_name = _owner(function) is self
        return _restored, (findable(function), self._decorator(), has_its_name, list(sources))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def findable(function: Any) -> Any:
    """Return a function that pickles by name: itself, or its alias if a decorator took its name."""
    owner = _owner(function)
    return owner._alias if owner and owner.__wrapped__ is function else function


def possible_sources(function: FunctionType) -> list[tuple[str, str]]:
    """List the name and text of each file or notebook cell that may define a function.

    It is for a function that lost its file name in pickling. That happens to the sender too: a
    class that comes back to it replaces the original's methods.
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
    """Unpickle a decorated function, and remember the sources that came with it."""
    if (owner := _owner(function)) and owner._alias is function:  # it came by name
        return owner if has_its_name else decorator(owner.__wrapped__)
    for source in sources:
        _received[source] = next(_arrivals)
    for source in _latest_first()[_MOST_RECEIVED:]:
        _received.pop(source, None)
    function.__qualname__ = function.__qualname__.removesuffix(_ALIAS)
    (restored := decorator(function))._received_sources = sources
    return restored


def _owner(function: Any) -> Decorated | None:
    """Return the decorated object that the function's qualified name leads to, if any."""
    if not isinstance(function, FunctionType):
        return None
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix(_ALIAS).split("."):
        found = getattr(found, name, None)
    is_owner = isinstance(found, Decorated) and isinstance(found.__wrapped__, FunctionType)
    return found if is_owner else None


def _related_functions(function: FunctionType) -> Iterator[FunctionType]:
    """Yield a function, those of its module or notebook, and the local functions they hold."""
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
