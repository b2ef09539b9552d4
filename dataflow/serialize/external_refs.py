"""References to what a file holds only by name: callbacks, and the user's classes and objects."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, EnumType
from typing import Any, ClassVar

from dataflow.api.callbacks import Callback
from dataflow.errors import Error
from dataflow.ir.names import Names
from dataflow.serialize import allowlist


@dataclass(frozen=True)
class Known:
    """A reference to an object on the allowlist."""

    name: str


@dataclass(frozen=True)
class Given:
    """A reference that only the user can bind. A graph calls only what is Known or Given."""

    name: str


@dataclass(frozen=True)
class Defined:
    """A reference to a class or a static argument. If not given, it is sought in loaded modules."""

    name: str
    module: str
    path: str


Reference = Known | Given | Defined


class Unbound(BaseException):
    """The base of the placeholders for missing functions, classes and exceptions.

    Calling a placeholder raises an error that names what is missing.
    """

    reference: ClassVar[Reference]

    def __new__(cls, *args: Any, **kwargs: Any) -> Unbound:
        advice = "Give it to df.load in `callbacks`."
        raise Error(f"This graph was opened without {cls.reference.name!r}.", advice=advice)


def is_unbound(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, Unbound)


class Namer:
    """Names objects as a graph is saved. Two of one name become `f` and `f.1`."""

    def __init__(self) -> None:
        self.things: dict[str, Any] = {}
        self._names, self._by_id = Names(), dict[int, str]()

    def reference(self, thing: Any, is_called: bool) -> Reference:
        """Return the reference that a file holds for an object."""
        if is_unbound(thing):
            return thing.reference
        if name := allowlist.name_of(thing):
            return Known(name)
        inner = thing.function if isinstance(thing, Callback) else thing
        if id(inner) not in self._by_id:
            self._by_id[id(inner)] = self._names.fresh(_plain_name(thing))
        self.things[name := self._by_id[id(inner)]] = thing
        module = str(getattr(thing, "__module__", ""))
        if isinstance(thing, Enum):
            path = f"{type(thing).__qualname__}.{thing.name}"
        else:
            path = str(getattr(thing, "__qualname__", ""))
        is_found = not is_called and _imported(module, path) is thing
        return Defined(name, module, path) if is_found else Given(name)


def _plain_name(thing: Any) -> str:
    name = thing.name if isinstance(thing, Enum) else getattr(thing, "__name__", None)
    return re.sub(r"\W", "", name) if isinstance(name, str) else f"{type(thing).__name__}_object"


class Binder:
    """Resolves references as a graph is loaded, and records those that are missing."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.missing: dict[Reference, type[Unbound]] = {}

    def bound(self, reference: Reference) -> Any:
        """Return the object for a reference, or a placeholder if it is missing."""
        match reference:
            case Known(name) if name in allowlist.by_name():
                return allowlist.by_name()[name]
            case Known(name) if not allowlist.optional_module(name):
                raise ValueError(f"{name!r:.80} is not among the functions that a graph may name")
            case Given(name) | Defined(name) if name in self.given:
                return self.given[name]
            case Defined(_, module, path) if (found := _imported(module, path)) is not None:
                return found
        placeholder = type(reference.name, (Unbound,), {"reference": reference})
        return self.missing.setdefault(reference, placeholder)

    def advice(self) -> str:
        """Say how the user can supply the missing objects."""
        modules = {x.name.rpartition(".")[0] for x in self.missing if isinstance(x, Known)}
        modules |= {x.module for x in self.missing if isinstance(x, Defined)} - {"__main__"}
        names = dict.fromkeys(x.name for x in self.missing if not isinstance(x, Known))
        items = ", ".join(f"{name!r}: ..." for name in names)
        steps = [f"Pass callbacks={{{items}}} to df.load."] if names else []
        steps += [f"Importing {module} first binds what it defines." for module in sorted(modules)]
        return " ".join(steps)


def _imported(module: str, path: str) -> Any:
    """Look up a function, class or enum member, without importing or running anything."""
    found: Any = sys.modules.get(module)
    if found is None:
        return None
    for name in path.split("."):
        if type(found) is EnumType:
            found = found.__members__.get(name)
        else:
            found = inspect.getattr_static(found, name, None)
    return found if callable(found) or issubclass(type(found), Enum) else None
