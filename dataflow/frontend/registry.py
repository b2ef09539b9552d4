"""The registry of supported library functions.

A primitive emits IR directly. An implementation is written in the compiled subset of Python and
NumPy, and is inlined at each call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, TypeVar

from dataflow.support import concurrency

F = TypeVar("F", bound=Callable[..., Any])

PRIMITIVES: dict[Any, Callable[..., Any]] = {}
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
DECODERS: dict[type, Callable[..., Any]] = {}
PURE: set[Any] = set()  # constant-folded when all their arguments are static
# The modules whose functions have effects or choose their own layout, so need no trial call.
WITHOUT_TRIAL_CALL: set[str] = set()
# By a module's name, what registers its functions. This package never imports those modules.
ON_IMPORT: dict[str, Callable[[Any], None]] = {}
_registering = concurrency.lock()


class Inlinable:
    """A wrapper, such as a `df.program`, whose calls inline its `__wrapped__` function."""

    __wrapped__: Any


class GraphTransformation(Protocol):
    """Differentiation, as the frontend sees it. Its code lies in a layer above."""

    def positions(self, count: int) -> list[int]:
        """List which of so many positional arguments are its inputs."""

    def apply(self, sdfg: Any) -> Any: ...


class Transformed:
    """A wrapper, such as a `df.grad`, whose calls inline a transformed graph of its function."""

    __wrapped__: Any
    _transformation: GraphTransformation


def register_imported() -> None:
    """Register the functions of each optional module that the user has imported."""
    for name in filter(sys.modules.__contains__, list(ON_IMPORT)):
        with _registering:
            if name in ON_IMPORT:  # removed only afterwards, in case of an interrupt
                ON_IMPORT[name](import_module(name))
                del ON_IMPORT[name]


def _code(function: Any) -> Any:
    function = getattr(function, "func", function)
    return getattr(function, "__code__", function)


def _registrar(table: dict[Any, Any]) -> Callable[..., Callable[[F], F]]:
    """Return a decorator factory that registers a function in `table` for its targets."""

    def register(*targets: Any, pure: bool = False) -> Callable[[F], F]:
        def decorate(function: F) -> F:
            for target in targets:
                earlier = PRIMITIVES.get(target) or IMPLEMENTATIONS.get(target, function)
                assert _code(earlier) is _code(function), f"{target} is defined twice"
            table.update(dict.fromkeys(targets, function))
            PURE.update(targets if pure else ())
            return function

        return decorate

    return register


# `@primitive(np.f)`: takes the emitter and then f's arguments, none of which is a Choice.
primitive = _registrar(PRIMITIVES)
# `@implements(np.f)`: plain NumPy code that is inlined wherever f is called.
implements = _registrar(IMPLEMENTATIONS)
# `@decodes(kind)`: takes the emitter and a node of the arguments' pytree, and gives its value.
decodes = _registrar(DECODERS)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Register a primitive that has no NumPy counterpart.

    Only compiled code can call the result.
    """
    PRIMITIVES[name := object()] = function
    return name
