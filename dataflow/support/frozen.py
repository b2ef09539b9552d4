"""Immutable records, which are what `@dataclass(frozen=True)` makes, at a fraction of its cost.

That decorator compiles six methods for each class, which would be a third of the time that the
compiler takes to import. Here all classes share all but `__init__`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar, dataclass_transform

T = TypeVar("T")


class cached(Generic[T]):
    """`functools.cached_property` without its lock, which costs more than most values here."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        return value


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """The base of immutable dataclasses. With `eq=False` their instances compare by identity."""

    _field_names: ClassVar[tuple[str, ...]]
    _key: ClassVar[Any]  # gives the values of the fields, and then the class
    _has_post_init: ClassVar[bool]

    def __init_subclass__(cls, eq: bool = True) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work one out
        dataclass(cls, init=False, repr=False, eq=False)
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]
        cls._field_names = tuple(each.name for each in fields(cls))  # type: ignore[arg-type]
        cls._key = attrgetter(*cls._field_names, "__class__")
        cls._has_post_init = hasattr(cls, "__post_init__")
        if "__init__" not in vars(cls):
            cls.__init__ = _initializer(cls)  # type: ignore[method-assign]

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        copy = object.__new__(type(self))
        state = copy.__dict__
        state.update(zip(self._field_names, self._key(self), strict=False), **changes)
        if len(state) > len(self._field_names) or self._has_post_init:
            return type(self)(**state)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields, without what is cached."""
        return dict(zip(self._field_names, self._key(self), strict=False))

    def __eq__(self, other: object) -> bool:
        return self._key(self) == self._key(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    @cached
    def _hash(self) -> int:
        return hash(self._key(self))

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise FrozenInstanceError(f"cannot change field {name!r}; `but` makes a changed copy")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self._field_names)
        return f"{type(self).__qualname__}({', '.join(shown)})"


def _initializer(cls: Any) -> Any:
    """Compile an `__init__` that stores the fields straight into the instance's dictionary."""
    defaults = {x.name: x.default for x in fields(cls) if x.default is not MISSING}
    keywords = [x.name for x in fields(cls) if x.kw_only]
    names = ["self", *cls.__match_args__, *(["*", *keywords] if keywords else [])]
    parameters = ", ".join(f"{name}={name}" if name in defaults else name for name in names)
    body = ["_state = self.__dict__", *(f"_state[{name!r}] = {name}" for name in cls._field_names)]
    if cls._has_post_init:
        body.append("self.__post_init__()")
    exec(f"def __init__({parameters}): {'; '.join(body)}", defaults)
    defaults["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return defaults["__init__"]
