"""The decorator."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, overload

from dataflow import arguments
from dataflow.executable import Executable, compiling, device_settings, known_target, optimized
from dataflow.frontend.annotated import trace_annotated
from dataflow.frontend.calls import Inlinable
from dataflow.frontend.tracing import Traced, trace
from dataflow.graph import Graph
from dataflow.ir.structure import Leaf
from dataflow.settings import code_settings, config, parse_settings, raw_settings

_SPECIALISED, _KEPT = 8, 64  # versions: that may be tied to short axes, and in all


class _Version:
    """A program compiled for one kind of arguments, and for the globals as they were."""

    def __init__(self, traced: Traced, target: str, leaves: Sequence[Any]) -> None:
        self.signature = signature = traced.sdfg.signature
        self.is_current = traced.watches.unchanged
        with config.override(**device_settings(target, leaves)):
            best = optimized(traced.sdfg, target)
        self.run = Executable(best, target, leaves)._run
        is_flat = not signature.shared and all(
            isinstance(item, Leaf) and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            for item, parameter in zip(
                signature.structure.items, signature.python.parameters.values(), strict=True
            )
        )
        # So many positional arguments are the graph's parameters as they stand.
        self.flat_count = len(signature.structure.items) if is_flat else -1

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return arguments.call(self.signature, self.run, args, kwargs)


class Program(Inlinable):
    """A function that is compiled when it is called."""

    def __init__(
        self, function: FunctionType, target: str | None, settings: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self._target, self._settings = target, settings
        self._by_settings: dict[tuple[Any, ...], list[_Version]] = {}
        self._latest: tuple[Any, list[_Version]] = (None, [])
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raw, versions = self._latest
        if raw != raw_settings():
            versions = self._versions(self._target or "cpu")
            self._latest = raw_settings(), versions
        for version in versions:
            if version.is_current():
                if len(args) == version.flat_count and not kwargs:
                    result = version.run(*args, *version.signature.captured)
                else:
                    result = version.call(args, kwargs)
                if result is not NotImplemented:
                    return result
        return self._call_carefully(args, kwargs)

    def _call_carefully(self, args: Any, kwargs: Any) -> Any:
        """The way for unaligned and device arrays, and for arguments that no version may fit."""
        leaves = arguments.split(
            inspect.signature(self.__wrapped__, follow_wrapped=False), args, kwargs
        )[1]
        versions = self._versions(target := arguments.target_for(leaves, self._target))
        tried: set[_Version] = set()
        while True:
            with self._lock:  # meanwhile another thread may have compiled what is needed
                untried = [version for version in versions if version not in tried]
                if not untried:
                    new = self._compile(versions, target, leaves, args, kwargs)
                    break
            tried.update(untried)
            for version in (each for each in untried if each.is_current()):
                if (result := version.call(args, kwargs)) is not NotImplemented:
                    return result
        return arguments.checked_call(new.signature, new.run, args, kwargs)

    def _versions(self, target: str) -> list[_Version]:
        with config.override(**self._settings):
            return self._by_settings.setdefault((target, *code_settings()), [])

    def _compile(
        self, versions: list[_Version], target: str, leaves: list[Any], args: Any, kwargs: Any
    ) -> _Version:
        with compiling(self._settings):
            traced = trace(self.__wrapped__, args, kwargs, len(versions) < _SPECIALISED)
            versions.insert(0, version := _Version(traced, target, leaves))
            del versions[_KEPT:]
        return version

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as written, for arguments of this kind, or as the annotations say."""
        with config.override(**self._settings):
            if not (args or kwargs) and inspect.signature(self.__wrapped__).parameters:
                return Graph._of(trace_annotated(self.__wrapped__), self._settings)
            return Graph._of(trace(self.__wrapped__, args, kwargs).sdfg, self._settings)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__wrapped__.__qualname__

    def __repr__(self) -> str:
        return f"<dataflow program {self.__wrapped__.__qualname__}>"


@overload
def program(
    function: Callable[..., Any], /, *, target: str | None = None, **settings: Any
) -> Program: ...
@overload
def program(
    *, target: str | None = None, **settings: Any
) -> Callable[[Callable[..., Any]], Program]: ...
def program(function: Any = None, /, *, target: str | None = None, **settings: Any) -> Any:
    """Compile a NumPy function. Use it as `@program`, `@program(target=...)` or `program(f)`.

    `target` is "cpu", "opencl" or "cuda". Other keywords are settings, as in `config`.
    """
    target, settings = target and known_target(target), parse_settings(settings)
    if function is None:
        return functools.partial(program, target=target, **settings)
    if isinstance(function, Program):
        function = function.__wrapped__
    if inspect.ismethod(function):
        return MethodType(program(function.__func__, target=target, **settings), function.__self__)
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"program takes a Python function, not a {type(function).__name__}; "
            "call it from a function and decorate that"
        )
    return Program(function, target, settings)
