"""`df.callback`, and the clocks and random numbers of Python's own library."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dataflow.callbacks import Callback
from dataflow.errors import UnsupportedError
from dataflow.frontend import host
from dataflow.frontend.emitter import Emitter
from dataflow.frontend.registry import primitive
from dataflow.frontend.values import Array, Proxy, Value, is_number, is_static, statically
from dataflow.ir.structure import Structure, flatten, unflatten
from dataflow.pickling import findable


class Undescribed(Proxy):
    """The result of a callback without `returns`, which can only be dropped."""

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = "The result of this callback is used, but its type is not known."
        raise UnsupportedError(cause, advice="Describe it, as in df.callback(f, returns=float).")

    is_none = get_item = set_item = attribute = refuse

    @property
    def names(self) -> frozenset[str]:
        return frozenset()


@dataclass(frozen=True)
class Checked:
    """Calls the user's function on memory that it may keep, and checks what it did."""

    function: Callable[..., Any]
    outside: list[Any]  # all other lists, dicts and objects that it gets are copies

    runs_user_code = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Checked, (findable(self.function), self.outside)

    def _parts(self, value: Any, leaves: list[Any]) -> Structure:
        def is_leaf(x: Any) -> bool:
            return isinstance(x, np.ndarray) or any(x is thing for thing in self.outside)

        return flatten(value, is_leaf, leaves, objects=True)

    def _state(self, value: Any) -> tuple[Structure, list[int]]:
        leaves: list[Any] = []
        return self._parts(value, leaves), list(map(id, leaves))

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "callback")

    def __call__(self, arguments: Any, expected: Any) -> Any:
        leaves: list[Any] = []
        structure = self._parts(arguments, leaves)
        borrowed = [x for x in leaves if isinstance(x, np.ndarray) and not x.flags.owndata]
        copies = {id(x): _copy(x) for x in borrowed}
        args, kwargs = given = unflatten(structure, [copies.get(id(x), x) for x in leaves])
        before = self._state(given)
        originals = [(x, copies[id(x)], x.tobytes()) for x in borrowed]
        try:
            result = self.function(*args, **kwargs)
        finally:
            for original, copy, contents in originals:
                if copy.tobytes() != contents:  # else it could undo a write to one that overlaps
                    original[...] = copy
        if self._state(given) != before:
            advice = "Let it change a global or a variable of a closure instead."
            raise TypeError(f"{self.__name__} changed a list, dict or object it got. {advice}")
        if expected is not None and (got := _types(result)) != (wanted := _types(expected)):
            raise TypeError(f"{self.__name__} returned {got}, but `returns` describes {wanted}")
        return result


def _copy(array: Any) -> Any:
    copy = array.copy("K")
    copy.flags.writeable = array.flags.writeable
    return copy


def _types(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_types, value))})"
    if isinstance(value, dict):
        return str({key: _types(item) for key, item in value.items()})
    if is_number(value) or type(value) is np.ndarray:
        return f"{np.asarray(value).dtype}{list(np.shape(value)) or ''}"
    return type(value).__name__


@primitive(Callback.__call__)
def call_back(emitter: Emitter, callback: Callback, /, *args: Value, **kwargs: Value) -> Value:
    def example(returns: Value) -> Value:
        if isinstance(returns, tuple):
            return tuple(map(example, returns))
        if isinstance(returns, type) and is_number(zero := statically(returns, 0)):
            return zero
        return None if returns is None else emitter.call(returns, args, kwargs)

    structure, leaves = host.split(example(callback.returns))
    fresh = [emitter.allocate(x.dtype, x.shape) if isinstance(x, Array) else x for x in leaves]
    result = unflatten(structure, fresh)
    given = dict.fromkeys(host.split((args, kwargs))[1])
    changes = [x for x in given if isinstance(x, Array) and x.writeable]
    checked = Checked(callback.function, host.outside_objects((args, kwargs)))
    value = host.call(emitter, checked, ((args, kwargs), result), {}, result, changes)
    return Undescribed() if result is None else value


@primitive(Callback)
def wrap(emitter: Emitter, function: Value, returns: Value) -> Value:
    if not is_static(function):
        cause = "A function that is defined in compiled code cannot be a callback."
        raise UnsupportedError(cause, advice="Define it outside.")
    return statically(Callback, function, returns)


def _giving(example: Any, function: Any, emitter: Emitter, /, *args: Value, **kwargs: Value) -> Any:
    return host.call(emitter, function, args, kwargs, example)


_FLOATS = ("random", "uniform", "gauss", "normalvariate", "lognormvariate", "expovariate")
for _example_result, _functions in (
    (0.0, [time.time, time.perf_counter, time.monotonic, time.process_time]),
    (0.0, [getattr(random, name) for name in _FLOATS]),
    (0, [random.randint, random.randrange]),
    (None, [random.seed, time.sleep]),
):
    for _function in _functions:
        _function = getattr(_function, "__func__", _function)
        primitive(_function)(partial(_giving, _example_result, _function))
