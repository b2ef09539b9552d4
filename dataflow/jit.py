"""The `program` decorator, which compiles a version for each kind of call and dispatches to it."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from dataflow.cache.global_guards import Watches
from dataflow.cache.versions import VersionCache
from dataflow.calling import arguments, float_errors, long_lists
from dataflow.codegen.runtime.cpu import entry
from dataflow.errors import PastLimit, PerformanceWarning, Source, UnsupportedError
from dataflow.frontend.registry import Inlinable
from dataflow.ir.pytree import parts_of
from dataflow.ir.signature import Signature
from dataflow.ir.target import known_target
from dataflow.settings import (
    code_settings,
    compiling,
    config,
    has_recipes,
    limit,
    parse_settings,
    raw_settings,
)
from dataflow.support import concurrency
from dataflow.support.pickling import Decorated

# The compiler is imported where it is used: that takes longer than to load a cached program.
if TYPE_CHECKING:
    from dataflow.graph import Graph

_KEPT = 64  # versions that are kept even though their globals have changed


class _Version:
    """A program compiled for one kind of arguments, and for the globals as they were."""

    def __init__(
        self,
        signature: Signature,
        run: Callable[..., Any],
        watches: Watches,
        is_implied: bool = False,
    ) -> None:
        """`is_implied` says that the target follows from device arrays, so a call needs some."""
        self.signature, self.run, self.watches = signature, run, watches
        self.mutates_arguments = arguments.mutates_arguments(signature)
        self.takes_long_lists = any(parts_of(signature.structure, long_lists.LongList))
        routed = functools.partial(run, needs_device_arrays=True) if is_implied else run
        is_direct = not self.takes_long_lists
        self.route = entry.route(signature, routed, watches.for_dispatch()) if is_direct else None

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run this version, or return NotImplemented if a guard or a watch fails."""
        if not self.watches.unchanged() or self.changes_a_global(args, kwargs):
            return NotImplemented
        if not self.takes_long_lists:
            return arguments.call(self.signature, self.run, args, kwargs)
        if (call := long_lists.packed(args, kwargs)) and call.fits(self.signature):
            return arguments.call(self.signature, self.run, call.args, call.kwargs)
        return NotImplemented

    def changes_a_global(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether it would mutate an argument that it also reads as a global, which is refused."""
        if not self.mutates_arguments:
            return False
        return any(
            map(self.watches.covers, arguments.mutable_arguments(self.signature, args, kwargs))
        )


class Program(Inlinable, Decorated):
    """A function that is compiled when it is called."""

    # Each program has its own `__call__`, written in C. functools.wraps would copy a `__dict__`.
    __slots__ = (
        "__call__",
        "_by_settings",
        "_has_warned",
        "_latest",
        "_lock",
        "_on_ranks",
        "_settings",
        "_target",
    )
    __call__: Callable[..., Any]

    def __init__(
        self, function: FunctionType, target: str | None, settings: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function)
        self._target, self._settings = target, settings
        self._by_settings: dict[tuple[Any, ...], list[_Version]] = {}
        self._on_ranks: dict[Any, Any] = {}
        self._latest: tuple[Any, list[_Version]] = (None, [])
        self._lock = concurrency.lock()
        self._has_warned = False
        self.__call__ = self._call

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Dispatch a call for which dispatch.c has no route."""
        if (modes := float_errors.active()) and not arguments.holds_device_arrays(args, kwargs):
            return self._call_plain_function(modes, args, kwargs)
        raw, versions = self._latest
        if raw != raw_settings():
            versions = self._reroute()
        for version in versions:
            if (result := version.call(args, kwargs)) is not NotImplemented:
                return result
        return self._call_slow_path(args, kwargs)

    def _call_plain_function(self, modes: str, args: Any, kwargs: Any) -> Any:
        """Run the function in Python, because NumPy is set to act on floating-point errors."""
        if arguments.distributed(args, kwargs):
            raise float_errors.refusal(modes)
        if not self._has_warned:
            self._has_warned = True
            message = (
                f"{self.__wrapped__.__qualname__} runs in Python while NumPy's error state has "
                f"{modes}. To compile it, call it under np.errstate(all='ignore')."
            )
            warnings.warn(message, PerformanceWarning, stacklevel=3)
        return self.__wrapped__(*args, **kwargs)

    def _reroute(self) -> list[_Version]:
        """Point the dispatcher at the versions for the current settings, and return them."""
        self._latest = raw, versions = raw_settings(), self._versions(self._target or "cpu")
        implied = [] if self._target else [*self._versions("cuda"), *self._versions("opencl")]
        routes = [version.route for version in (*versions, *implied) if version.route]
        self.__call__ = entry.dispatcher(routes, raw, self._call) if routes else self._call
        return versions

    def _call_slow_path(self, args: Any, kwargs: Any) -> Any:
        """Handle device arrays, distributed arrays and calls that need a new version."""
        function, target = self.__wrapped__, self._target or "cpu"
        if array := arguments.distributed(args, kwargs):
            from dataflow.mpi.programs import call_on_ranks

            with config.override(**self._settings):
                return call_on_ranks(function, self._on_ranks, target, array, args, kwargs)
        leaves = arguments.split(inspect.signature(function, follow_wrapped=False), args, kwargs)[1]
        versions = self._versions(target := arguments.target_for(leaves, self._target))
        tried: set[_Version] = set()
        while True:
            with self._lock:  # meanwhile another thread may have compiled what is needed
                if not (untried := [version for version in versions if version not in tried]):
                    with compiling(self._settings):
                        self._check_version_limit(versions)
                        new = self._new_version(len(versions), target, leaves, args, kwargs)
                    versions.insert(0, new)
                    versions[_KEPT:] = [old for old in versions[_KEPT:] if old.watches.unchanged()]
                    self._reroute()
                    break
            tried.update(untried)
            for version in untried:
                if (result := version.call(args, kwargs)) is not NotImplemented:
                    return result
        if new.takes_long_lists and (call := long_lists.packed(args, kwargs)):
            args, kwargs = call.args, call.kwargs
        return arguments.checked_call(new.signature, new.run, args, kwargs)

    def _check_version_limit(self, versions: list[_Version]) -> None:
        """Raise PastLimit if the program has `max_versions` valid versions already."""
        if sum(version.watches.unchanged() for version in versions) >= config.max_versions:
            code = self.__wrapped__.__code__
            raise PastLimit(
                f"Another version of {code.co_name} would be past {limit('max_versions')}.",
                Source(code.co_filename, code.co_firstlineno, f"def {code.co_name}(...)"),
                "Each new string, function or length of a list among the arguments needs one. "
                "Pass numbers and arrays in their place, or raise the setting.",
            )

    def _new_version(
        self, count: int, target: str, leaves: list[Any], args: Any, kwargs: Any
    ) -> _Version:
        """Load or compile a version, with loops over any long lists if that can be done."""
        specialise = count < arguments.SPECIALISED_VERSIONS
        # A recipe's steps are written for the graph that `graph` gives, which unrolls them.
        if target == "cpu" and not has_recipes() and (call := long_lists.packed(args, kwargs)):
            with suppress(UnsupportedError):
                if version := self._built(
                    target, specialise, [], call.args, call.kwargs, call.suits
                ):
                    return version
        version = self._built(target, specialise, leaves, args, kwargs)
        assert version
        return version

    def _built(
        self,
        target: str,
        specialise: bool,
        leaves: list[Any],
        args: Any,
        kwargs: Any,
        is_usable: Callable[[Signature], bool] = lambda signature: True,
    ) -> _Version | None:
        """Load a version from disk or compile it. Return None if `is_usable` rejects its graph."""
        function = self.__wrapped__
        stored = VersionCache.of(function, args, kwargs) if target == "cpu" and specialise else None
        if stored and (found := stored.load()):
            version = _Version(*found, stored.watches)
            if is_usable(version.signature) and not version.changes_a_global(args, kwargs):
                return version
        with entry.runtime_built_meanwhile():
            concurrency.import_whole("dataflow.calling.executable")
            concurrency.import_whole("dataflow.frontend.build_graph")
            from dataflow.calling.executable import Executable, device_settings, optimized
            from dataflow.frontend.build_graph import build_graph

            # A recipe's steps are written for a graph that has no safepoints.
            polls = target == "cpu" and not has_recipes()
            built = build_graph(function, args, kwargs, specialise, polls, may_recompile=True)
            if not is_usable(built.sdfg.signature):
                return None
            with config.override(**device_settings(target, leaves)):
                best = optimized(built.sdfg, target)
        executable = Executable(best, target, leaves)
        if stored:
            stored.store(best.signature, executable._binary, built.watches)
        is_implied = target != (self._target or "cpu")
        return _Version(best.signature, executable._run, built.watches, is_implied)

    def _versions(self, target: str) -> list[_Version]:
        """Return the versions for a target under the current settings, newest first."""
        with config.override(**self._settings):
            return self._by_settings.setdefault((target, *code_settings()), [])

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as written, for arguments of this kind, or as the annotations say."""
        concurrency.import_whole("dataflow.graph")
        from dataflow.frontend.annotated import build_annotated_graph
        from dataflow.frontend.build_graph import build_graph
        from dataflow.graph import Graph

        function = self.__wrapped__
        with config.override(**self._settings):
            if not (args or kwargs) and inspect.signature(function).parameters:
                return Graph._of(build_annotated_graph(function), self._settings, function)
            return Graph._of(build_graph(function, args, kwargs).sdfg, self._settings, function)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _decorator(self) -> Callable[[Any], Program]:
        return functools.partial(Program, target=self._target, settings=self._settings)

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
