"""Compiles a version of a function for each kind of call, and dispatches calls to them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow.cache.global_guards import Watches
from dataflow.cache.versions import VersionCache
from dataflow.calling import arguments, flattening, float_errors, long_lists, write_back
from dataflow.calling.kinds import CallKind
from dataflow.codegen.runtime.cpu import entry, routes
from dataflow.errors import Error, PastLimit, Source, UnsupportedError
from dataflow.ir.pytree import (
    Argument,
    Group,
    Static,
    is_plain_class,
    leaf_positions,
    parts_of,
    unflatten,
)
from dataflow.ir.signature import Signature
from dataflow.settings import code_settings, compiling, config, has_recipes, limit, raw_settings
from dataflow.support import concurrency
from dataflow.support.pickling import Decorated

# The compiler is imported where it is used: that takes longer than to load a cached program.
if TYPE_CHECKING:
    from dataflow.frontend.build_graph import BuiltGraph
    from dataflow.graph import Graph

Attempt = Callable[[], Any]  # runs a version, or returns NotImplemented if a guard fails

_KEPT = 64  # versions that are kept even though their globals have changed
_FORMS_OF_OBJECTS = 3  # that are compiled whole, for one choice of classes
_LEAVES_OF_LINKED_OBJECTS = 64  # past which parts serve a call better
_DETAILED_REFUSALS = 8  # after these, a call is known by the types of its arguments alone


class Version:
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
        routed = run.routed(is_implied) if hasattr(run, "routed") else run
        if lends := arguments.needs_objects(signature):
            routed = partial(self._lend, routed)
        self.route = None
        if not self.takes_long_lists:
            self.route = routes.route(signature, routed, watches.for_dispatch(), lends)

    def attempt(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Attempt | None:
        """Prepare a call of this version, or return None if it plainly does not fit."""
        if not self.watches.unchanged():
            return None
        if not self.takes_long_lists:
            attempt = arguments.prepared(self.signature, self.run, args, kwargs)
        elif (call := long_lists.packed(args, kwargs)) and call.fits(self.signature):
            attempt = arguments.prepared(self.signature, self.run, call.args, call.kwargs)
        else:
            return None
        return None if not attempt or self.changes_a_global(args, kwargs) else attempt

    def is_needed(self) -> bool:
        """Whether a call can still use it, or a CUDA graph of the caller's can."""
        return self.watches.unchanged() or getattr(self.run, "is_captured", False)

    def changes_a_global(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether it would mutate an argument that it also reads as a global, which is refused."""
        if not self.mutates_arguments:
            return False
        return self.watches.covers(arguments.mutable_arguments(self.signature, args, kwargs))

    def _lend(self, run: Callable[..., Any], objects: list[Any], *leaves: Any) -> Any:
        """Make a call that dispatch.c has flattened, and that needs its objects."""
        if self.mutates_arguments and self.watches.covers(objects):
            return NotImplemented
        return write_back.lending(self.signature, objects, run, *leaves)


class _State:
    """What a dispatcher knows under one choice of settings."""

    def __init__(self) -> None:
        self.versions: list[Version] = []  # newest first
        self.refused: set[CallKind] = set()  # those that could not be compiled


class Dispatcher(Decorated):
    """A function that is compiled when it is called.

    A subclass says what becomes of a call that compiled code cannot serve.
    """

    # Each has its own `__call__`, written in C. functools.wraps would copy a `__dict__`.
    __slots__ = (
        "__call__",
        "_by_settings",
        "_example",
        "_fallback",
        "_latest",
        "_lock",
        "_on_ranks",
        "_settings",
        "_target",
    )
    __call__: Callable[..., Any]
    _may_unroll = True
    _may_pack_lists = True

    def __init__(self, target: str | None, settings: dict[str, Any]) -> None:
        self._target, self._settings = target, settings
        self._by_settings: dict[tuple[Any, ...], _State] = {}
        self._on_ranks: dict[Any, Any] = {}
        self._latest: tuple[Any, _State | None] = (None, None)
        self._example: Callable[[], tuple[Any, Any]] | None = None  # like the last compiled call
        self._lock = concurrency.lock()
        self._fallback: list[Any] = [None]
        self._redirect_refused(self._call_refused, Watches())
        self.__call__ = self._call

    def _call_checking_floats(self, modes: str, args: Any, kwargs: Any) -> Any:
        """Serve a call for which NumPy is set to act on floating-point errors."""
        raise NotImplementedError

    def _accept_refusal(self, error: UnsupportedError, args: Any, kwargs: Any) -> bool:
        """Return whether a call that cannot be compiled goes to `_call_refused`."""
        raise NotImplementedError

    def _call_refused(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _redirect_refused(self, function: Callable[..., Any], watches: Watches) -> None:
        """Have dispatch.c call a function in the place of `_call_refused`, while watches hold."""
        self._fallback[0] = function, watches.for_dispatch()

    def _admit(self, built: BuiltGraph) -> None:
        """Raise UnsupportedError for a graph that should not be compiled."""

    def _python_signature(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__, follow_wrapped=False)

    def _variant(self) -> object:
        """Say what is made of the function, for the key of a stored version. None stores none."""
        return ()

    def _build_graph(self, args: Any, kwargs: Any, specialise: bool, polls: bool) -> BuiltGraph:
        from dataflow.frontend.build_graph import build_graph

        options = {"may_recompile": True, "may_unroll": self._may_unroll}
        return build_graph(self.__wrapped__, args, kwargs, specialise, polls, None, **options)

    def _version(self, *parts: Any) -> Version:
        return Version(*parts)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Dispatch a call under settings or an error state that dispatch.c does not know."""
        raw, state = self._latest
        if raw != raw_settings() or (self.__call__ == self._call and _can_route(state)):
            state = self._reroute()
        if state is None:
            return self.__wrapped__(*args, **kwargs)
        if (modes := float_errors.active()) and not arguments.holds_device_arrays(args, kwargs):
            return self._call_checking_floats(modes, args, kwargs)
        return self._call_unrouted(state, *args, **kwargs)

    def _call_unrouted(self, state: _State, /, *args: Any, **kwargs: Any) -> Any:
        """Dispatch a call for which dispatch.c has no route."""
        kind = state.refused and CallKind.of(args, kwargs)
        if not (kind and state.refused & {kind, kind.without_details()}):
            attempts = self._attempts(state, args, kwargs)
            while attempt := self._next(attempts, state, args, kwargs):
                if (result := attempt()) is not NotImplemented:
                    return result
        return self._call_refused(*args, **kwargs)

    def _next(
        self, attempts: Iterator[Attempt], state: _State, args: Any, kwargs: Any
    ) -> Attempt | None:
        """Return the next attempt, or None after a refusal, which is remembered."""
        try:
            return next(attempts)
        except UnsupportedError as error:
            is_fault = isinstance(error.__cause__, Error)  # of the compiler, which must not hide
            if is_fault or not self._accept_refusal(error, args, kwargs):
                raise
        kind = CallKind.of(args, kwargs)
        has_room = len(state.refused) < _DETAILED_REFUSALS
        state.refused.add(kind if has_room else kind.without_details())
        self._reroute()
        return None

    def _reroute(self) -> _State | None:
        """Point dispatch.c at the versions for the current settings. None if they disable it."""
        with config.override(**self._settings):
            state = None if config.disable else self._state(self._target or "cpu")
        self._latest = raw, state = raw_settings(), state
        states = [state] if self._target else [state, self._state("cuda"), self._state("opencl")]
        known = [v.route for each in states if state and each for v in each.versions if v.route]
        self.__call__ = self._call
        if state and (known or _can_route(state)):
            rest = list(state.refused), self._fallback, partial(self._call_unrouted, state)
            self.__call__ = routes.dispatcher(raw, known, *rest, self._call)
        return state

    def _attempts(self, state: _State, args: Any, kwargs: Any) -> Iterator[Attempt]:
        """Yield a call of each version that may fit, and last of one that is compiled for it."""
        tried = list(state.versions)
        yield from filter(None, (version.attempt(args, kwargs) for version in tried))
        if array := arguments.distributed(args, kwargs):
            yield partial(self._call_on_ranks, array, args, kwargs)
        python = self._python_signature()
        structure, leaves = flattening.split(python, args, kwargs)
        versions = self._state(target := arguments.target_for(leaves, self._target)).versions
        while True:
            with self._lock:  # meanwhile another thread may have compiled what is needed
                if not (untried := [version for version in versions if version not in tried]):
                    with compiling(self._settings):
                        self._check_version_limit(versions)
                        _check_objects_settle(versions, structure)
                        _check_few_linked_objects(structure)
                        new = self._new_version(len(versions), target, leaves, args, kwargs)
                    versions.insert(0, new)
                    versions[_KEPT:] = [old for old in versions[_KEPT:] if old.is_needed()]
                    if new.signature.has_aliases:
                        structure, leaves = flattening.split(python, args, kwargs, aliases=True)
                    self._example = partial(_call_like, python, structure, [*map(_blank, leaves)])
                    self._reroute()
                    break
            tried += untried
            yield from filter(None, (version.attempt(args, kwargs) for version in untried))
        if new.takes_long_lists and (call := long_lists.packed(args, kwargs)):
            args, kwargs = call.args, call.kwargs
        if attempt := arguments.prepared(new.signature, new.run, args, kwargs):
            yield attempt
        yield partial(arguments.checked_call, new.signature, new.run, args, kwargs)  # says why not

    def _call_on_ranks(self, array: Any, args: Any, kwargs: Any) -> Any:
        from dataflow.mpi.programs import call_on_ranks

        with config.override(**self._settings):
            known = self._on_ranks
            return call_on_ranks(self.__wrapped__, known, self._target, array, args, kwargs)

    def _check_version_limit(self, versions: list[Version]) -> None:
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
    ) -> Version:
        """Load or compile a version, with loops over any long lists if that can be done."""
        specialise = count < arguments.SPECIALISED_VERSIONS
        # A recipe's steps are written for the graph that `graph` gives, which unrolls them.
        may_pack = self._may_pack_lists and target == "cpu" and not has_recipes()
        if may_pack and (call := long_lists.packed(args, kwargs)):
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
    ) -> Version | None:
        """Load a version from disk or compile it. Return None if `is_usable` rejects its graph."""
        stored = None
        if target == "cpu" and specialise and (variant := self._variant()) is not None:
            stored = VersionCache.of(self.__wrapped__, args, kwargs, variant)
        if stored and (found := stored.load()):
            version = self._version(*found)
            if is_usable(version.signature) and not version.changes_a_global(args, kwargs):
                return version
        with entry.runtime_built_meanwhile():
            concurrency.import_whole("dataflow.calling.executable")
            concurrency.import_whole("dataflow.frontend.build_graph")
            from dataflow.calling.executable import Executable, device_settings, optimized

            # A recipe's steps are written for a graph that has no safepoints.
            polls = target == "cpu" and not has_recipes()
            built = self._build_graph(args, kwargs, specialise, polls)
            if not is_usable(built.sdfg.signature):
                return None
            _check_few_linked_objects(built.sdfg.signature.structure)
            self._admit(built)
            with config.override(**device_settings(target, leaves)):
                best = optimized(built.sdfg, target)
        executable = Executable(best, target, leaves)
        if stored:
            stored.store(best.signature, executable._binary, built.watches)
        is_implied = target != (self._target or "cpu")
        return self._version(best.signature, executable._run, built.watches, is_implied)

    def _state(self, target: str) -> _State:
        """Return what is known for a target under the current settings."""
        with config.override(**self._settings):
            key = (target, config.python_steps, *code_settings())
            return self._by_settings.setdefault(key, _State())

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

    def _latest_graph(self) -> Graph:
        assert self._example
        args, kwargs = self._example()
        return self.graph(*args, **kwargs)


def _check_objects_settle(versions: list[Version], structure: Group) -> None:
    """Refuse a method whose object keeps changing its form, as by a growing list of history.

    Parts serve it better, since they read only the attributes that they use.
    """
    kinds = [getattr(item, "kind", None) for item in structure.items]
    if not (config.python_steps and any(kind and is_plain_class(kind) for kind in kinds)):
        return
    earlier = {version.signature.structure for version in versions} - {structure}
    alike = [x for x in earlier if [getattr(item, "kind", None) for item in x.items] == kinds]
    if len(alike) >= _FORMS_OF_OBJECTS:
        raise UnsupportedError("An object among the arguments has another form at each call.")


def _check_few_linked_objects(structure: Group) -> None:
    """Leave a large web of objects to parts, which read only the paths that they use.

    A whole graph would take all that the objects lead to, and unroll each loop over them. An
    attribute that no graph can take is a sign of such a web too.
    """
    statics = (part.value for part in parts_of(structure) if isinstance(part, Static))
    is_web = any(parts_of(structure, Argument)) or flattening.Unreadable in map(type, statics)
    is_large = len(leaf_positions(structure)) > _LEAVES_OF_LINKED_OBJECTS
    if config.python_steps and is_web and is_large:
        cause = "Its objects would cost more to pass whole than compiling gains."
        raise UnsupportedError(cause, advice="To compile it anyway, pass `python_steps=False`.")


def _can_route(state: _State | None) -> bool:
    """Return whether dispatch.c can take over refused calls, which alone do not repay its build."""
    return bool(state and state.refused and entry.is_started())


def _blank(leaf: Any) -> Any:
    """Replace an array by one of its shape and dtype that takes no memory."""
    is_array = isinstance(leaf, np.ndarray)
    return np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape) if is_array else leaf


def _call_like(python: inspect.Signature, structure: Any, blanks: list[Any]) -> tuple[Any, Any]:
    """Make the arguments of a call, with a packed array for each blank."""
    leaves = [np.empty(x.shape, x.dtype) if isinstance(x, np.ndarray) else x for x in blanks]
    flattening.link(given := unflatten(structure, leaves))
    bound = inspect.BoundArguments(python, given)
    return bound.args, bound.kwargs
