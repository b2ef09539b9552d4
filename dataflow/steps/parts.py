"""A part: a run of statements, or an expression, outlined into a function and compiled.

An exception in a part is raised again by Python wherever that can be arranged, so that its message,
its traceback and the variables are exactly Python's. A part that has changed nothing is simply
declined, and Python runs its statements. Where a handler could look, a part first copies the arrays
that it writes, and restores them.
"""

from __future__ import annotations

import ast
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dataflow.dispatch import Attempt, Dispatcher, Version
from dataflow.errors import Error, UnsupportedError
from dataflow.frontend.source import syntax
from dataflow.frontend.source.liveness import assigned, own_nodes
from dataflow.ir import nodes as n
from dataflow.ir.routines import ROUTINES
from dataflow.ir.signature import Signature
from dataflow.steps import profitability
from dataflow.steps.account import Account
from dataflow.steps.inputs import UNREADABLE, Lifter, is_passable, read
from dataflow.steps.liveness import FullLiveness
from dataflow.steps.outline import Outline, Site
from dataflow.steps.trees import compiled, function_def, located, map_children
from dataflow.support.frozen import cached

if TYPE_CHECKING:
    from dataflow.frontend.build_graph import BuiltGraph

_MOST_VERSIONS = 6  # a part that needs more depends on something that keeps changing
_MOST_DECLINED = 16  # calls, if they are also most of the calls
_COPYING_SECONDS, _COPYING_SHARE = 0.02, 0.8  # past both, the copies cost more than the part gains


class Unprofitable(UnsupportedError):
    """A part has too little work."""


class Shared(NamedTuple):
    """What the parts of one function have in common."""

    outline: Outline
    code: CodeType
    globals: dict[str, Any]
    account: Account
    target: str | None
    settings: dict[str, Any]


class Part(Dispatcher):
    """Compiled code for some sites, and for the `head` of the statement after them.

    A call gives a tuple of the outputs, followed by the value of any expression. If the code
    returns, it gives a list of those and the returned value. It gives NotImplemented if it
    declines, and has then changed nothing.
    """

    def __init__(
        self, shared: Shared, statements: Sequence[Site], head: Site | None, capture: Any
    ) -> None:
        """`capture` is a function whose closure holds the current variables."""
        super().__init__(shared.target, shared.settings)
        self.shared, self.statements, self.head = shared, statements, head
        self.sites = [*statements, *filter(None, [head])]
        self.code = [site.node for site in self.sites]
        cells = {name: k for k, name in enumerate(capture.__code__.co_freevars)}
        liveness, bound = shared.outline.liveness, _bound(self.code)
        outputs = sorted(bound & self._live_after() & cells.keys())
        self.outputs = [cells[name] for name in outputs]
        # An inner function may outlive an exception, and see the variables.
        self._captured = bound & liveness.closed_over
        self.is_guarded = self.sites[0].is_guarded or bool(self._captured)
        body = [*self.code[: len(statements)], *([ast.Expr(head.node)] if head else [])]
        exposed = FullLiveness(function_def("", [], body), reads_text=False).on_entry
        lifter = Lifter(
            self.code, {x: cells[x] for x in exposed & cells.keys()}, capture.__closure__
        )
        self._definition = self._outlined([*map(lifter.lifted, self.code)], outputs, lifter)
        self.inputs = list(lifter.inputs.values())
        self.is_replayable = True  # a failed call of any version has changed nothing
        self.refusal: UnsupportedError | None = None
        self.attempts = self.versions = self.calls = self.declined = 0
        self.seconds = self._copying_seconds = 0.0
        self.delay = ""  # why it last declined though it may be sound
        self._fault: BaseException | None = None  # of the compiler

    def _live_after(self) -> frozenset[str]:
        if not self.statements:
            return frozenset()
        liveness, last = self.shared.outline.liveness, self.statements[-1]
        if self.head:
            return liveness.after_head[last.block[last.block.index(last) + 1].node]
        return liveness.after[last.node] | liveness.closed_over

    def _outlined(self, code: list[Any], outputs: list[str], lifter: Lifter) -> ast.FunctionDef:
        """Build the definition of the part's function."""
        home = self.shared.outline.definition

        def finals() -> list[ast.expr]:
            return [located(syntax.Final(name, ast.Load()), home) for name in outputs]

        def with_outputs(node: Any) -> Any:
            if isinstance(node, ast.Return):
                value = ast.Assign(
                    [ast.Name("<value>", ast.Store())], node.value or ast.Constant(None)
                )
                kept = finals() if self.is_guarded else []
                result = ast.List([*kept, ast.Name("<value>", ast.Load())], ast.Load())
                return located(ast.If(ast.Constant(True), [value, ast.Return(result)], []), node)
            is_scope = isinstance(node, ast.FunctionDef | ast.expr)
            return node if is_scope else map_children(node, with_outputs)

        body, value = code[: len(self.statements)], code[len(self.statements) :]
        end = ast.Return(ast.Tuple([*finals(), *value], ast.Load()))
        names = [each.name for each in lifter.inputs.values()]
        return located(
            function_def(self.shared.code.co_name, names, [*map(with_outputs, body), end]), home
        )

    @cached
    def __wrapped__(self) -> FunctionType:
        """The outlined function, which is made late since many parts are never called."""
        shared = self.shared
        function = FunctionType(compiled(self._definition, shared.code), shared.globals)
        syntax.generated[function] = self._definition, shared.outline.file
        return function

    def pays_once(self, cells: Sequence[CellType]) -> bool:
        """Return whether it is worth compiling for the current variables, though it seldom runs."""
        try:
            return profitability.pays_once(self.code, read(self.inputs, cells))
        except UNREADABLE:
            return False

    def run(self, cells: Sequence[CellType]) -> Any:
        """Call the part on the current variables, or decline if Python should run its code."""
        try:
            values = read(self.inputs, cells)
        except UNREADABLE:
            return self._decline("An attribute or an item that it reads is no longer plain data.")
        if self.is_guarded and _warnings_raise():
            return self._decline("A handler could catch NumPy's warnings, which are set to raise.")
        account = self.shared.account
        start = perf_counter() - account.in_compiler
        try:
            result = self.__call__(*values)
        except Exception as error:
            has_run = self.versions and error is not self._fault
            if not (has_run and self.is_replayable and _is_from_library(error)):
                raise
            result = self._decline("It keeps raising exceptions.")
        else:
            self.calls += result is not NotImplemented
        seconds = perf_counter() - account.in_compiler - start
        self.seconds += seconds
        account.in_parts += seconds
        return result

    def _decline(self, reason: str) -> Any:
        self.declined, self.delay = self.declined + 1, reason
        return NotImplemented

    def why_useless(self) -> str:
        """Say why the part should be given up, if it mostly declines or copies."""
        if self._copying_seconds > max(_COPYING_SECONDS, _COPYING_SHARE * self.seconds):
            return "For a handler's sake, it would copy much more than it computes."
        return self.delay if self.declined > _MOST_DECLINED + 4 * self.calls else ""

    def _call_checking_floats(self, modes: str, args: Any, kwargs: Any) -> Any:
        return self._decline(f"NumPy's error state has {modes}, which compiled code cannot honour.")

    def _accept_refusal(self, error: UnsupportedError, args: Any, kwargs: Any) -> bool:
        self.refusal = error.with_traceback(None)
        return True

    def _call_refused(self, args: Any, kwargs: Any) -> Any:
        return self._decline(self.refusal.cause if self.refusal else "")

    def _attempts(self, state: Any, args: Any, kwargs: Any) -> Iterator[Attempt]:
        if not all(map(is_passable, args)):
            raise UnsupportedError("It is given a value that a part does not take.")
        yield from super()._attempts(state, args, kwargs)

    def _new_version(self, *request: Any) -> Version:
        if self.attempts == _MOST_VERSIONS:
            raise UnsupportedError("It would have to be compiled again and again.")
        self.attempts += 1
        try:
            with self.shared.account.compiling():
                return super()._new_version(*request)
        except Exception as error:
            self._fault = None if isinstance(error, Error) else error
            raise

    def _admit(self, built: BuiltGraph) -> None:
        for node in built.sdfg.walk():
            if isinstance(node, n.HostCall) and not self._allows(node.routine):
                raise UnsupportedError("This call has effects, and is left to Python.", node.source)
        if not profitability.pays(built.sdfg):
            raise Unprofitable("It has too little array work.")

    def _allows(self, routine: str) -> bool:
        return routine != "callback" and (_can_be_repeated(routine) or not self.is_guarded)

    def _version(self, *parts: Any) -> Version:
        signature, run, watches, *_ = parts
        if not all(map(self._allows, signature.routines)):  # as for a version from the cache
            raise UnsupportedError("It has effects, which a handler could see.")
        if any(type(key) is tuple and key[1] in self._captured for key in watches.keys):
            raise UnsupportedError("It calls a function that may read a variable which it assigns.")
        writes = any(parameter.written for parameter in signature.parameters)
        if writes and self.is_guarded:
            run = partial(self._transaction, signature, run)
        elif writes or not all(map(_can_be_repeated, signature.routines)):
            self.is_replayable = False
        self.versions += 1
        return Version(signature, run, watches)

    def _transaction(self, signature: Signature, run: Callable[..., Any], *leaves: Any) -> Any:
        """Call compiled code, and restore the arrays that it writes if it fails."""
        start, pairs = perf_counter(), zip(signature.parameters, leaves, strict=True)
        written = (x for parameter, x in pairs if parameter.written and type(x) is np.ndarray)
        saved = [(array, array.copy("K")) for array in written if array.flags.writeable]
        self._copying_seconds += perf_counter() - start
        try:
            return run(*leaves)
        except BaseException:
            for array, contents in saved:
                array[...] = contents
            raise


def _bound(code: Sequence[ast.AST]) -> frozenset[str]:
    walruses = (node.target for node in own_nodes(code) if isinstance(node, ast.NamedExpr))
    return assigned([*code, *walruses])


def _can_be_repeated(routine: str) -> bool:
    return ROUTINES[routine].is_pure or routine == "raise"


def _warnings_raise() -> bool:
    """Return whether NumPy's warnings, which compiled code does not give, would be exceptions."""
    return any(x[0] == "error" and issubclass(RuntimeWarning, x[2]) for x in warnings.filters)


def _is_from_library(error: Exception) -> bool:
    """Return whether compiled code or a routine raised an error, and not a signal's handler."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
    return packages <= {"dataflow", "numpy", "scipy"} and not isinstance(error, Error)
