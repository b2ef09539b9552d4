"""`df.callback`: calls from a compiled function back to Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from operator import attrgetter
from typing import Any

from dataflow.support.pickling import Decorated


class Callback(Decorated):
    """A function marked by `callback`. Outside compiled code it behaves as the function itself."""

    def __init__(self, function: Callable[..., Any], returns: Any, vjp: Any = None) -> None:
        if not callable(function):
            raise TypeError(f"df.callback takes a function, not a {type(function).__name__}")
        if vjp is not None and not callable(vjp):
            raise TypeError(f"vjp must be a function, not a {type(vjp).__name__}")
        update_wrapper(self, function, updated=())
        self._function, self._returns, self._vjp = function, returns, vjp

    # These cannot be assigned to, so compiled code need not watch them.
    function = property(attrgetter("_function"))
    returns = property(attrgetter("_returns"))
    vjp = property(attrgetter("_vjp"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def _decorator(self) -> Callable[[Any], Callback]:
        return partial(Callback, returns=self.returns, vjp=self.vjp)


def callback(
    function: Callable[..., Any] | None = None,
    /,
    *,
    returns: Any = None,
    vjp: Callable[..., Any] | None = None,
) -> Any:
    """Mark a function that a program calls in Python instead of compiling it.

    Calls happen in program order, and what they raise passes through. The function sees all that
    the program has changed so far, and may change the elements of arrays. If it changes a global,
    an attribute or an item that the program reads afterwards, the program needs Python steps.
    Without those that is an error, which names the value.

    To use the result, describe it with `returns`: a type of number such as `float` or `np.int32`,
    a tuple of those, or a function of the same arguments that builds a value of the right types
    and shapes, such as `np.empty_like`. A result that does not fit raises TypeError.

    `vjp` gives it a derivative. It takes the same arguments and then the result's cotangent. It
    returns the cotangent of the one positional argument, or a tuple with that of each, and None
    for what is not a float or a complex number.
    """
    if function is None:
        return partial(callback, returns=returns, vjp=vjp)
    return Callback(function, returns, vjp)
