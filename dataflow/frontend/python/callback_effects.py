"""Finds what a callback's source stores to, by name (a flow-insensitive mod analysis).

A graph cannot follow a change to what it has already read, but Python steps can. So a call takes
those if the names show such a change. Any that they miss is still caught when it happens.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from dataflow.cache.global_guards import Watches
from dataflow.errors import UnsupportedError
from dataflow.frontend.source.syntax import definition_of
from dataflow.ir.pytree import is_library

_MUTATORS = """add append appendleft clear discard extend extendleft insert pop popitem popleft
    remove reverse setdefault sort update"""


class Stores:
    """What a function, and the user's functions that it names, may store to."""

    def __init__(self, function: Any, classes: Iterable[type]) -> None:
        """`classes` are those of the objects that it is given, whose methods it may call."""
        self.names: set[str] = set()  # of attributes, outer variables and constant keys
        self.containers: set[str] = set()  # the last name in each path whose items change
        self.changes_parameter = False  # or anything that one leads to
        self.returns_held = False  # a parameter, or something that is stored outside
        self._holders: list[Any] = list(classes)
        self._attributes: set[str] = set()
        self._seen: set[FunctionType] = set()
        self._follow(function)
        while pending := [x for x in self._methods() if x not in self._seen]:
            for method in pending:
                self._follow(method)

    @property
    def is_empty(self) -> bool:
        return not (self.names or self.containers)

    def may_change(self, path: str, is_contents: bool) -> bool:
        """Whether it may assign to a path such as `sim.dt`, or change the items at or around it."""
        words = re.findall(r"\w+", path)
        is_item = path.endswith("]")
        holders = words[-1:] if is_contents else words[-2:-1] if is_item else []
        return not (self.names.isdisjoint(words[-1:]) and self.containers.isdisjoint(holders))

    def _methods(self) -> Iterator[FunctionType]:
        for holder in self._holders:
            for namespace in map(vars, getattr(holder, "__mro__", [holder])):
                for name in self._attributes & namespace.keys():
                    yield from _functions_in(namespace[name])

    def _follow(self, value: Any) -> None:
        """Analyse the functions that a value stands for, or remember where its methods are."""
        holder = value if isinstance(value, type | ModuleType) else type(value)
        if not is_library(holder) and holder not in self._holders:
            self._holders.append(holder)
        if isinstance(value, MethodType):
            self._follow(value.__self__)
        for function in _functions_in(value):
            if function not in self._seen:
                self._seen.add(function)
                with suppress(UnsupportedError):  # it has no source
                    self._analyse(function, list(ast.walk(definition_of(function)[0])))

    def _analyse(self, function: FunctionType, nodes: list[ast.AST]) -> None:
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own = {*function.__code__.co_varnames, *function.__code__.co_cellvars} - parameters
        for node in nodes:
            if changed := self._note_store(node):
                self.changes_parameter |= _root(changed) in parameters
            match node:
                case ast.Attribute(attr=name):
                    self._attributes.add(name)
                case ast.Name(name, ast.Load()) if name not in own | parameters:
                    self._follow(Watches().variable(function, name))
                case ast.Return(value) | ast.Lambda(body=value) if value:
                    self.returns_held |= _root(value) not in {None, *own}

    def _note_store(self, node: ast.AST) -> ast.expr | None:
        """Record what a node stores to, and return the object that it changes, if any."""
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                self.names.update(names)
            case ast.Attribute(owner, name, ast.Store() | ast.Del()) | ast.Call(
                ast.Name("setattr"), [owner, ast.Constant(str() as name), _]
            ):
                self.names.add(name)
                return owner
            case ast.Subscript(owner, key, ast.Store() | ast.Del()):
                is_named = isinstance(key, ast.Constant) and isinstance(key.value, str)
                self.names.update(_words(key)[-1:] if is_named else ())
                self.containers.update(_words(owner)[-1:])
                return owner
            case ast.Call(ast.Attribute(owner, name)) if name in _MUTATORS.split():
                self.containers.update(_words(owner)[-1:])
                return owner
        return None


def _functions_in(value: Any) -> Iterator[FunctionType]:
    """Yield the user's functions that a callable or a descriptor runs."""
    if isinstance(value, FunctionType):
        yield from () if is_library(value) else [value]
    elif isinstance(value, partial):
        yield from _functions_in(value.func)
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield from _functions_in(value.__func__)
    elif isinstance(value, property):
        yield from (x for part in (value.fget, value.fset) for x in _functions_in(part))
    elif callable(value) and not isinstance(value, type):
        yield from _functions_in(getattr(value, "__dict__", {}).get("__wrapped__"))
        if isinstance(hook := type(value).__call__, FunctionType):
            yield from _functions_in(hook)


def _root(node: ast.expr) -> str | None:
    """Return the variable at the start of a chain of attributes and subscripts."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _words(node: ast.expr) -> list[str]:
    return re.findall(r"\w+", ast.unparse(node))
