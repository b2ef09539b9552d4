"""A part: a run of statements, or an expression, compiled as a function of its own.

Where it can be arranged, a part that fails is undone and declined, so that Python runs the same
code. The exception, its traceback and the variables are then exactly Python's.
"""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from dataflow.calling import write_back
from dataflow.calling.arguments import mutates_arguments
from dataflow.dispatch import Attempt, Dispatcher, Version
from dataflow.errors import Error, UnsupportedError
from dataflow.frontend.source import syntax
from dataflow.ir import nodes as n
from dataflow.ir.pytree import Group, Table, parts_of
from dataflow.ir.routines import ROUTINES
from dataflow.ir.signature import Result, Signature
from dataflow.steps import profitability
from dataflow.steps.account import Account
from dataflow.steps.inputs import is_passable
from dataflow.steps.outlining import Outlined
from dataflow.steps.paths import UNREADABLE, Path, paths_in, read, readable
from dataflow.steps.sites import Heat, Site, SiteTable
from dataflow.steps.trees import compiled
from dataflow.support.frozen import cached

if TYPE_CHECKING:
    from dataflow.calling.mirrors import Mirrors
    from dataflow.frontend.build_graph import BuiltGraph

_MOST_VERSIONS = 6  # a part that needs more depends on something that keeps changing
_MOST_DECLINED = 16  # calls, if they are also most of the calls
_COPYING_SECONDS, _COPYING_SHARE = 0.02, 0.8  # past both, the copies cost more than the part gains
_SMALL_COPY = 2**20  # bytes, which a loop saves even if no handler could look
_harmless_filters: list[Any] = []  # the last filters of warnings that were found not to raise
# Those that the running part may use, if its target is a GPU.
usable_mirrors: ContextVar[Mirrors | None] = ContextVar("mirrors", default=None)


class _Final(Exception):
    """Carries an error after which Python must not run the part's code again."""


class Unprofitable(UnsupportedError):
    """A part has too little work."""


class Shared(NamedTuple):
    """What the parts of one function have in common."""

    table: SiteTable
    code: CodeType
    globals: dict[str, Any]
    account: Account
    target: str | None
    settings: dict[str, Any]


class Part(Dispatcher):
    """Compiled code for some statements, and for the `head` of the statement after them."""

    # What each call reads or counts. Slots are quicker than a large `__dict__`.
    __slots__ = (
        "__dict__",
        "account",
        "calls",
        "following",
        "has_handler",
        "head",
        "inputs",
        "outputs",
        "returned",
        "seconds",
        "versions",
    )
    _may_unroll = False  # Python can run such a loop, without the wait

    def __init__(self, shared: Shared, statements: Sequence[Site], head: Site | None) -> None:
        super().__init__(shared.target, shared.settings)
        self.shared, self.statements, self.head = shared, statements, head
        self.account = shared.account
        self.sites = [*statements, *filter(None, [head])]
        self.code = [site.node for site in self.sites]
        self.following = (statements or self.sites)[-1].end  # the number of the next statement
        self.refusal: UnsupportedError | None = None
        self.decline_reason = ""
        self.attempts = self.versions = self.calls = self.declined = 0
        self.seconds = self._copying_seconds = 0.0
        self._writes_unsaved = False  # so that a failure cannot be undone
        self._paths: list[Path] | None = None
        self._has_loop = profitability.has_loop(self.code)

    def outline(self, capture: Any) -> None:
        """Prepare it to run, by the current variables. Many parts never come this far."""
        if hasattr(self, "inputs"):
            return
        outline = partial(Outlined, self.shared.table, self.statements, self.head, capture)
        outlined = outline()
        # To pass objects whole costs much more, which an outermost loop repays.
        may_take = not any(site.avoids_objects or site.heat is Heat.HOT for site in self.sites)
        self.takes_objects = may_take and outlined.loops_on_objects
        self._outlined = outlined = outline(takes_objects=True) if self.takes_objects else outlined
        self.has_handler, self.returned = outlined.has_handler, outlined.returned
        self.outputs, self.inputs = list(enumerate(outlined.outputs)), outlined.inputs

    @cached
    def __wrapped__(self) -> FunctionType:
        """The outlined function."""
        shared, definition = self.shared, self._outlined.definition
        function = FunctionType(compiled(definition, shared.code), shared.globals)
        syntax.generated[function] = definition, shared.table.file
        return function

    def pays_once(self, capture: Any) -> bool:
        """Return whether it is worth compiling for the current variables, though it seldom runs."""
        if self._has_loop:
            return True
        if self._paths is None:
            self._paths = paths_in(self.code, capture.__code__.co_freevars)
        return profitability.are_large(readable(self._paths, capture.__closure__))

    def run(self, cells: Sequence[CellType]) -> Any:
        """Call the part on the current variables, and return its outputs.

        If Python should run the code instead, give NotImplemented, with nothing changed.
        """
        try:
            values = read(self.inputs, cells)
        except UNREADABLE:
            return self._decline("An attribute or an item that it reads is no longer plain data.")
        if self.has_handler and _warnings_raise():
            return self._decline("A handler could catch NumPy's warnings, which are set to raise.")
        start = perf_counter()
        try:
            result = self.__call__(*values)
        except Exception as error:
            result = self._failed(error)
        seconds = perf_counter() - start
        self.seconds += seconds
        self.account.in_parts += seconds
        if result is not NotImplemented:
            if type(result) is _Final:  # raised here, so that it has no context
                raise result.args[0]
            self.calls += 1
        return result

    def _failed(self, error: Exception) -> Any:
        """Decline after an error that Python should meet for itself. Return a _Final as it is."""
        if type(error) is _Final:
            return error
        if not (self.versions and _is_from_library(error)):
            raise error
        return (
            _Final(error) if self._writes_unsaved else self._decline("It keeps raising exceptions.")
        )

    def _decline(self, reason: str) -> Any:
        self.declined, self.decline_reason = self.declined + 1, reason
        return NotImplemented

    def why_useless(self) -> str:
        """Say why the part should be given up, if it mostly declines or copies."""
        if self.has_handler and self._copies_too_much():
            return "For a handler's sake, it would copy much more than it computes."
        return self.decline_reason if self.declined > _MOST_DECLINED + 4 * self.calls else ""

    def _copies_too_much(self) -> bool:
        return self._copying_seconds > max(_COPYING_SECONDS, _COPYING_SHARE * self.seconds)

    def _call_checking_floats(self, modes: str, args: Any, kwargs: Any) -> Any:
        return self._decline(f"NumPy's error state has {modes}, which compiled code cannot honour.")

    def _accept_refusal(self, error: UnsupportedError, args: Any, kwargs: Any) -> bool:
        self.refusal = error.with_traceback(None)
        return True

    def _call_refused(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._decline(self.refusal.cause if self.refusal else "")

    def _next(self, *request: Any) -> Attempt | None:
        start = perf_counter()
        try:
            with self.account.compiling():
                return super()._next(*request)
        finally:  # `run` is about to charge this time to the part as well
            self.seconds -= (seconds := perf_counter() - start)
            self.account.in_parts -= seconds

    def _attempts(self, state: Any, args: Any, kwargs: Any) -> Iterator[Attempt]:
        _return_to_host()  # since this way may pass copies of the arrays
        if not (self.takes_objects or all(map(is_passable, args))):
            raise UnsupportedError("It is given a value that a part does not take.")
        yield from super()._attempts(state, args, kwargs)

    def _new_version(self, *request: Any) -> Version:
        if self.attempts == _MOST_VERSIONS:
            raise UnsupportedError("It would have to be compiled again and again.")
        self.attempts += 1
        try:
            return super()._new_version(*request)
        except Error:
            raise
        except Exception as fault:  # of the compiler, which must not hide
            raise _Final(fault) from None

    def _admit(self, built: BuiltGraph) -> None:
        for node in built.sdfg.walk():
            if isinstance(node, n.HostCall) and not _is_allowed(node.routine):
                raise UnsupportedError("This call has effects, and is left to Python.", node.source)
        if not profitability.pays(built.sdfg):
            raise Unprofitable("It has too little array work.")

    def _version(self, *parts: Any) -> Version:
        signature, run, watches, *_ = parts
        if any(type(key) is tuple and key[1] in self._outlined.captured for key in watches.keys):
            raise UnsupportedError("It calls a function that may read a variable which it assigns.")
        if watches.has_tables and any(map(_holds_container, signature.results)):
            raise UnsupportedError("It could leave a copy of a global list or dict in a variable.")
        written = [k for k, parameter in enumerate(signature.parameters) if parameter.written]
        if mutates_arguments(signature) and self.has_handler:
            raise UnsupportedError("It changes an object, which a handler could see.")
        if self.shared.target not in (None, "cpu"):
            run = partial(_on_mirrors, signature, run)
        if mutates_arguments(signature) or (written and (self.has_handler or self._has_loop)):
            run = partial(self._transaction, run, written)
        elif written:
            self._writes_unsaved = True
        self.versions += 1
        return Version(signature, run, watches)

    def _transaction(self, run: Callable[..., Any], written: list[int], *leaves: Any) -> Any:
        """Call code that writes. If it fails, restore any arrays that were saved."""
        may_save = self.has_handler or self._has_loop
        saved = self._saved(written, leaves) if may_save else None
        try:
            return run(*leaves)
        except BaseException as error:
            is_interrupt = not (isinstance(error, Exception) and _is_from_library(error))
            if is_interrupt and not self.has_handler:  # keep the work that has been done
                raise
            if saved is None or write_back.current.get().is_up_to_date:  # objects have changed
                raise _Final(error) from None
            for array, contents in saved:
                array[...] = contents
            raise

    def _saved(self, written: list[int], leaves: Sequence[Any]) -> list[tuple[Any, Any]] | None:
        """Pair the written arrays with copies, if a handler needs that or it costs little."""
        given = (leaves[k] for k in written)
        arrays = [x for x in given if type(x) is np.ndarray and x.flags.writeable]
        if not self.has_handler:
            if sum(x.nbytes for x in arrays) > _SMALL_COPY or self._copies_too_much():
                return None
        _return_to_host()
        start = perf_counter()
        saved = [(array, array.copy("K")) for array in arrays]
        self._copying_seconds += perf_counter() - start
        return saved


def _on_mirrors(signature: Signature, run: Callable[..., Any], *leaves: Any) -> Any:
    mirrors = usable_mirrors.get()
    return mirrors.call(signature, run, leaves) if mirrors else run(*leaves)


def _return_to_host() -> None:
    """Have the running part work on the host's arrays, brought up to date."""
    if mirrors := usable_mirrors.get():
        mirrors.flush()
        usable_mirrors.set(None)


def _holds_container(result: Result) -> bool:
    """Return whether the values in a result hold a list, a dict or an object that it builds."""
    kinds = [part.kind for part in parts_of(result.structure) if isinstance(part, Group)][1:]
    return any(kind is Table or not issubclass(kind, tuple) for kind in kinds)


def _is_allowed(routine: str) -> bool:
    """Return whether a part may call a routine. Python may have to run it all over again."""
    return ROUTINES[routine].is_pure or routine == "write_back"


def _warnings_raise() -> bool:
    """Return whether NumPy's warnings, which compiled code does not give, would be exceptions."""
    if (filters := cast(Any, warnings.filters)) == _harmless_filters:
        return False
    for action, _, kind, _, _ in filters:
        is_related = issubclass(RuntimeWarning, kind) or issubclass(kind, RuntimeWarning)
        if action == "error" and is_related:
            return True
    _harmless_filters[:] = filters
    return False


def _is_from_library(error: Exception) -> bool:
    """Return whether compiled code or a routine raised an error, and not a signal's handler."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
    return packages <= {"dataflow", "numpy", "scipy"} and not isinstance(error, Error)
