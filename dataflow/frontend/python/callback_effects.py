"""Finds what a callback may change, from its source and from the objects that it can reach.

A graph cannot follow a change to what it has already read, but Python steps can. So a call takes
those if this flow-insensitive analysis shows such a change. One that it misses is still caught when
it happens.
"""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from dataflow.cache.global_guards import Unbound, Watches
from dataflow.calling.write_back import Entry
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.source.syntax import definition_of
from dataflow.ir.pytree import is_library
from dataflow.support.installation import is_installed

_METHODS = """add append appendleft clear discard extend extendleft insert pop popitem popleft
    remove reverse setdefault sort update"""  # that change their object
_FUNCTIONS = "heapify heappop heappush insort shuffle"  # that change their first argument
_REFLECTION = {"setattr", "delattr", "vars", "globals", "__dict__"}
_BREADTH = 64  # items of a container that are followed


class Effects:
    """What a function may store to, itself or through the user's code that it can reach."""

    def __init__(self, function: Any, classes: Iterable[type]) -> None:
        """`classes` are those of the objects that it is given, whose methods it may call."""
        self.names: set[str] = set()  # all variables and attributes that it mentions
        self.assigned: set[str] = set()  # attributes, outer variables and constant keys
        self.changed: set[str] = set()  # the last name in each path whose items it changes
        self.changes_unknown = False  # something that a parameter or a local variable leads to
        self.returns_held = False  # a parameter, or something that is stored outside
        self._escaped: dict[int, Any] = {}  # the objects that it does more with than read from
        self._pending: list[Any] = [function, *classes]
        self._namespaces: list[Any] = []  # whose members it may use by name
        while self._pending:
            self._escape(self._pending.pop())
            self._pending = self._pending or self._named_members()

    @property
    def stores_anything(self) -> bool:
        return bool(self.assigned or self.changed)

    def may_change(self, read: Probe | Entry) -> bool:
        """Whether it may change a value that the graph uses."""
        *holder, name = re.findall(r"\w+", read.name)
        if read.is_contents or read.name.endswith("]"):
            if isinstance(read, Probe) and id(read.container) in self._escaped:
                return True
            if not self.changed.isdisjoint([name] if read.is_contents else holder[-1:]):
                return True
        return name in self.assigned or not self.names.isdisjoint(_REFLECTION)

    def _named_members(self) -> list[Any]:
        named = self.names | {"__call__"}
        found = (space[name] for space in self._namespaces for name in named & space.keys())
        return [member for member in found if id(member) not in self._escaped]

    def _escape(self, value: Any) -> None:
        """Note that anything may be done with a value, and so with all that it leads to."""
        if id(value) in self._escaped:
            return
        self._escaped[id(value)] = value
        self._pending += _held_by(value)
        if isinstance(value, BuiltinMethodType):
            self.names.add(value.__name__)
        elif isinstance(value, type | ModuleType):
            spaces = value.__mro__ if isinstance(value, type) else [value]
            self._namespaces += [vars(space) for space in spaces if _is_followed(space)]
        elif isinstance(value, FunctionType):
            with suppress(UnsupportedError):  # it has no source
                if _is_followed(value):
                    self._analyse(value, list(ast.walk(definition_of(value)[0])))
        elif type(value).__dictoffset__:
            self._namespaces.append(object.__getattribute__(value, "__dict__"))
            self._pending.append(type(value))

    def _analyse(self, function: FunctionType, nodes: list[ast.AST]) -> None:
        code = function.__code__
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own = {*code.co_varnames, *code.co_cellvars} - parameters
        read_from = {x.value for x in nodes if isinstance(x, ast.Subscript) and _is_load(x)}
        self._pending += [function.__defaults__, function.__kwdefaults__]
        for node in nodes:
            if changed := self._note_store(node):
                self.changes_unknown |= _root(changed) in own | parameters
            match node:
                case ast.Attribute(attr=name):
                    self.names.add(name)
                case ast.Name(name) if name not in own | parameters:
                    self.names.add(name)
                    value = Watches().variable(function, name)
                    self._pending += _held_by(value) if node in read_from else [value]
                    if isinstance(value, type):
                        self._pending.append(inspect.getattr_static(value, "__init__"))
                case ast.Return(value) | ast.Lambda(body=value) if value:
                    self.returns_held |= _root(value) not in {None, *own}

    def _note_store(self, node: ast.AST) -> ast.expr | None:
        """Record what a node stores to, and return the object that it changes, if any."""
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                self.assigned.update(names)
            case ast.Attribute(owner, name, ast.Store() | ast.Del()):
                self.assigned.add(name)
                return owner
            case ast.Subscript(owner, key, ast.Store() | ast.Del()):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    self.assigned.update(_last_name(key))
                self.changed.update(_last_name(owner))
                return owner
            case ast.Call(ast.Attribute(owner, name)) if name in _METHODS.split():
                self.changed.update(_last_name(owner))
                return owner
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), [first, *_]):
                if name in _FUNCTIONS.split():
                    self.changed.update(_last_name(first))
                    return first
        return None


def _is_followed(thing: type | ModuleType | FunctionType) -> bool:
    """Whether code is the user's own. An installed package knows nothing of the program's state."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    return not (is_library(thing) or is_installed(getattr(module, "__file__", None) or ""))


def _held_by(value: Any) -> Iterator[Any]:
    """Yield what a container, a wrapper or a descriptor holds."""
    if isinstance(value, dict | list | tuple):
        yield from islice(dict.values(value) if isinstance(value, dict) else value, _BREADTH)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, property):
        yield from (value.fget, value.fset)
    elif isinstance(value, MethodType | BuiltinMethodType | staticmethod | classmethod):
        yield from (getattr(value, name, Unbound) for name in ("__func__", "__self__"))
    elif callable(value):
        yield getattr(value, "__dict__", {}).get("__wrapped__")


def _is_load(node: ast.Subscript) -> bool:
    return isinstance(node.ctx, ast.Load)


def _root(node: ast.expr) -> str | None:
    """Return the variable at the start of a chain of attributes and subscripts."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _last_name(node: ast.expr) -> list[str]:
    return re.findall(r"\w+", ast.unparse(node))[-1:]
