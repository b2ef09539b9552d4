"""The abstract values of encodings, and the hook by which they take over an operation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.values import Array, IndexedIterable, Proxy, Value
from dataflow.frontend.registry import DECODERS
from dataflow.ir.pytree import map_members, members
from dataflow.support.frozen import Frozen

if TYPE_CHECKING:
    from dataflow.frontend.core.emitter import Emitter


class Operation(NamedTuple):
    """An operator or a call of a library's function, with no Choice among its arguments."""

    function: Callable[..., Any]  # what Python would call
    name: str  # for an operator, that of its ufunc
    run: Callable[..., Value]  # emits it for plain arguments
    args: Sequence[Value]
    kwargs: dict[str, Value]
    is_pure: bool = True  # it touches only its arguments, and so may be tried on placeholders

    def emit(self, emitter: Emitter) -> Value:
        """Run the operation, through its encoded operand of the highest priority if it has one."""
        if found := list(operands_in((tuple(self.args), self.kwargs))):
            return max(found, key=lambda operand: operand.priority).apply(emitter, self)
        return self.run(*self.args, **self.kwargs)


class Encoded(Proxy, Frozen, eq=False):
    """A value that is held as plain arrays and numbers, in `data`. Its other fields are static.

    It supports only what its methods model exactly, and refuses the rest.
    """

    data: Value
    priority = 0

    @property
    def is_mutable(self) -> bool:
        """Whether an augmented assignment changes it in place."""
        return True

    @property
    def form(self) -> tuple[Any, ...]:
        """All but its data. Values of one form can share a slot at a join."""
        return type(self), *(v for k, v in self.__getstate__().items() if k != "data")

    @property
    def description(self) -> str:
        raise NotImplementedError

    def refusal(self, use: str) -> UnsupportedError:
        cause = f"{use} is not supported for {self.description}."
        return UnsupportedError(cause, advice="Do that outside, and pass plain arrays of numbers.")

    def apply(self, emitter: Emitter, operation: Operation) -> Value:
        """Emit an operation that has this value among its operands, like `__array_function__`."""
        raise self.refusal(f"`{operation.name}`")

    def as_sequence(self, emitter: Emitter) -> IndexedIterable:
        raise self.refusal("Iteration or `len`")

    def static_items(self, emitter: Emitter) -> Iterator[Value] | None:
        """Return its items if they differ in type, so that a loop over them must be unrolled."""
        return None

    def set_attribute(self, emitter: Emitter, name: str, value: Value) -> None:
        """Allow only the second half of `x.name += y`, which stores what is there already."""
        if self.attribute(emitter, name) is not value or not isinstance(value, Array):
            raise self.refusal(f"Assigning to `{name}`")

    def restoration(self) -> tuple[Callable[..., Any], tuple[Value, ...]]:
        """Return the function and the arguments from which Python makes this value."""
        raise self.refusal("Handing the value to Python")


def operands_in(value: Value) -> Iterator[Any]:
    """Yield the encoded values in nested tuples, lists and dicts."""
    if isinstance(value, Encoded):
        yield value
    elif type(value) in (tuple, list, dict):
        for item in members(value)[1]:
            yield from operands_in(item)


def map_operands(function: Callable[[Any], Value], value: Value) -> Value:
    """Replace each value that `operands_in` would yield."""
    if isinstance(value, Encoded):
        return function(value)
    is_nested = type(value) in (tuple, list, dict)
    return map_members(partial(map_operands, function), value) if is_nested else value


def decoded(emitter: Emitter, value: Value) -> Value:
    """Replace each encoding in a pytree, such as a long list's columns, by its value."""
    if decode := DECODERS.get(type(value)):
        return decode(emitter, value)
    return map_members(partial(decoded, emitter), value)
