"""Calls of functions under `functools.cache` and `functools.lru_cache`.

Inlining one would lose what the cache holds: a result that all callers share and may have changed.
So the real cache is asked, at compile time and by a watch before each call, and its entry counts as
a global. That may fill the entry earlier than Python would, so the function must be pure.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.scalars import static_int
from dataflow.frontend.core.values import (
    Raises,
    Scalar,
    Value,
    is_key,
    is_plain,
    statically,
    type_of,
)
from dataflow.ir.effects import Effect

_WRAPPER = type(cache(abs))
_ADVICE = "Remove its cache, or call it outside and pass its result in."
_CONSTANTS = ("math.", "cmath.", "numpy.")  # the modules whose numbers never change


def is_memoized(function: Value) -> bool:
    return type(function) is _WRAPPER


def call(emitter: Emitter, wrapper: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """Return the cache's entry for some arguments, and watch it."""
    name = getattr(wrapper, "__name__", "function")
    args = [_key(emitter, name, value) for value in args]
    kwargs = {keyword: _key(emitter, name, value) for keyword, value in kwargs.items()}
    _require_pure(emitter, name, wrapper.__wrapped__, args, kwargs)
    look_up = partial(wrapper, *args, **kwargs)
    try:
        entry = statically(look_up)
    except Raises:
        raise _unsupported(name, "it raises an exception") from None
    if wrapper.cache_info().maxsize is not None and not _is_immutable(entry):
        raise _unsupported(name, "its result can be changed, and the cache may drop it")
    environment = emitter.environment
    return environment.imported(name, environment.read(wrapper, repr((args, kwargs)), look_up))


def _key(emitter: Emitter, name: str, value: Value) -> Value:
    """Return an argument's compile-time value. An integer is specialised on."""
    if type(value) is tuple:
        return tuple(_key(emitter, name, item) for item in value)
    if isinstance(value, Scalar) and type_of(value) is int:
        return static_int(emitter, value, f"An argument of the cached function `{name}`")
    if not (_is_immutable(value) and is_key(value)):
        raise _unsupported(name, "an argument is neither a constant nor an integer")
    return value


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return is_plain(value) and all(map(_is_immutable, value))
    return is_plain(value) and not isinstance(value, list | dict)


def _require_pure(
    emitter: Emitter, name: str, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> None:
    """Prove by a trial that a call ends, has no effects and depends only on its arguments."""
    reads, restore = emitter.environment.reads, emitter.checkpoint()
    start = reads.advance()
    with emitter.region(emitter.facts) as nodes:
        returns, _ = emitter.attempt(partial(emitter.call, function, args, kwargs))
    own = {x for node in nodes for x in (node.defines, *node.inner_names)}
    touched = emitter.memory_of(x for node in nodes for x in node.reads | node.writes)
    has_effects = any(node.has(Effect.OPAQUE, Effect.DIVERGES) for node in nodes)
    restore()
    if not returns:
        raise _unsupported(name, "it raises an exception")
    if has_effects or not own.issuperset(touched):
        raise _unsupported(name, "it has effects, reads a global array or may not end")
    if variable := next((x for x in reads.since(start) if _is_variable(x)), None):
        raise _unsupported(name, f"it reads `{variable.name}`, which may change")


def _is_variable(read: Any) -> bool:
    """Whether an outside value is data, as opposed to code or a library's constant."""
    if not isinstance(read, Probe):
        return True
    value = read.read()
    is_code = isinstance(value, ModuleType | FunctionType | type | np.ufunc) or is_memoized(value)
    is_native = type(value) in (type(abs), type(np.concatenate))
    return not (is_code or is_native or read.name.startswith(_CONSTANTS))


def _unsupported(name: str, reason: str) -> UnsupportedError:
    cause = f"Calling the cached function `{name}` is not supported: {reason}."
    return UnsupportedError(cause, advice=_ADVICE)
