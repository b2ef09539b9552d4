"""The graph builder, with the facts that hold at its insertion point."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from dataflow.analysis.bounds import Facts, decided, inequalities
from dataflow.analysis.cost import TYPICAL_EXTENT
from dataflow.errors import PastLimit, Source, UnsupportedError
from dataflow.frontend.core.guards import Assumptions
from dataflow.frontend.core.heap import Heap, Mark, Outcome, Site
from dataflow.frontend.core.values import (
    TOO_BIG,
    Array,
    DType,
    NeedsStatic,
    PathEnds,
    Raises,
    Value,
    supported,
)
from dataflow.frontend.passes.predication import Compaction
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, reduction_nest
from dataflow.ir.effects import Effect
from dataflow.ir.expr import (
    FALSE,
    TRUE,
    all_of,
    at_most,
    conjuncts,
    equal,
    is_trivial,
    negate,
    normalized,
)
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, Memlet, Shape, Storage
from dataflow.ir.names import Names
from dataflow.ir.routines import routine_for
from dataflow.ir.signature import Result
from dataflow.ir.term import Expr
from dataflow.settings import config, limit
from dataflow.support.frozen import Frozen

if TYPE_CHECKING:
    from dataflow.frontend.core.environment import Environment
    from dataflow.frontend.core.results import Results


class Jump(Frozen):
    """A jump to the end of a nested graph that is still being built, and the value it carries."""

    exit: n.Exit
    value: Value
    outcome: Outcome  # unlike `value`, safe from what other paths change


class UncertainCopy(Frozen):
    """A copy that NumPy may have made as a view, and the loop depth at which it was made."""

    copy: str
    source: str
    loop_depth: int


class _LoggedNames(Names):
    """A supply of fresh names that can be rolled back."""

    def __init__(self) -> None:
        super().__init__()
        self.log: list[str] = []

    def fresh(self, like: str) -> str:
        self.log.append(super().fresh(like))
        return self.log[-1]

    def forget(self, count: int) -> None:
        self._taken.difference_update(self.log[count:])
        self._next.clear()
        del self.log[count:]


@dataclass
class Strategy:
    """The options of a pass over the program, and what earlier passes have learnt."""

    polls: bool = False  # give the user's loops safepoints
    may_recompile: bool = False  # a decorated call compiles again if a guard or a watch fails
    unrolls: bool = False  # resolve loops and branches by guards wherever that can be done
    growing: dict[Site, list[Any]] = field(default_factory=dict)  # the forms of each list's items
    recursions: dict[Site, Any] = field(default_factory=dict)  # the Mode that each call took
    recovers: bool = False  # go on past a refused statement, and add it to `blockers`
    blockers: dict[Source | None, UnsupportedError] = field(default_factory=dict)
    restarts: int = 2  # that may yet cut a pass short. Any number would take quadratic time
    is_outdated: bool = False  # this pass has found a new form

    def grows(self, site: Site) -> bool:
        """Whether the list made at a site has a run-time length.

        If it has in one unrolled iteration, it is taken to have in all, which saves passes.
        """
        return _code(site) in map(_code, self.growing)


def _code(site: Site) -> list[ast.AST]:
    """Return a site without the numbers of unrolled iterations."""
    return [part for part in site if isinstance(part, ast.AST)]


class Emitter:
    """Appends nodes to the current region, and holds the state of one pass over a program."""

    def __init__(self, assumptions: Assumptions, strategy: Strategy) -> None:
        self.strategy = strategy
        self.assume = assumptions
        self.names = _LoggedNames()
        self.nodes: list[n.Node] = []
        self.facts = Facts()
        self.source: Source | None = None
        self.hint = "t"  # what to call temporaries: the variable being assigned
        self.error_modes: tuple[tuple[str, str], ...] = ()  # of the `np.errstate` blocks around it
        self.map_depth = 0  # how many df.map loops enclose the current code
        self.is_unchecked = False  # in the library's own kernels, which need no checks
        self.jumps: list[Jump] = []
        self.results: list[Result] = []
        self.exceptions: dict[str, type[BaseException]] = {}
        self.callbacks: dict[str, Callable[..., object]] = {}
        self.typical: dict[str, int] = {}  # estimates of stride symbols, which give the axis order
        self.maybe_views: set[str] = set()  # copies that may be views in NumPy, and their sources
        self.uncertain_copies: tuple[UncertainCopy, ...] = ()  # the same, in pairs
        self.outdated: frozenset[str] = frozenset()  # those copies whose source was written since
        self.self_overlapping: set[str] = set()  # writeable views whose elements may coincide
        self.caught: tuple[type[BaseException], ...] = ()  # by the `try` statements around it
        # The latest check that always fails, its region, and the facts before it.
        self.last_raise: tuple[n.Node, list[n.Node], Facts] | None = None
        self.allocated: set[str] = set()  # the containers that are neither arguments nor handles
        self.declarations: dict[str, n.Declare] = {}  # in the order of their emission
        self.compactions: list[Compaction] = []
        self.call: Callable[..., Value]  # (function, args, kwargs), as if the program called it
        self.environment: Environment
        self.exits: Results
        self.heap = Heap()
        self.compares_arguments = False  # by `is`, so it matters which objects are the same
        self.marks: dict[str, Mark] = {}  # of the heap, where each nested graph began
        self.path: list[ast.AST | int] = []  # the Site of the current code
        self.unrollable: set[str] = set()  # the symbols of the loops that could be unrolled
        self.pools: list[tuple[str, str, str]] = []  # (container, role, list): see list_aliasing
        self.clock = 0  # the nodes emitted so far, even if rolled back, to bound compile time
        self.loop_start = 0  # when the outermost enclosing loop began: see Reads
        self.loop_marks: tuple[Mark, ...] = ()  # of the heap, where each enclosing loop began
        self.weakly_promoted: set[str] = set()  # Python's numbers that took a narrower dtype
        self.converted: set[str] = set()  # numbers that are Python's, whatever they are made of
        self.retained_copies: dict[object, list[Any]] = {}  # that callbacks keep, at run time
        self.assigned: set[str] = set()  # the arrays that the program writes, other than by a call
        self.at_end: list[Callable[[], None]] = []  # what needs the whole program to be known
        self._refers_to: dict[str, set[str]] = {}  # for each view, handle and attached array
        self._max_nodes = config.max_nodes

    @property
    def loop_depth(self) -> int:
        return len(self.loop_marks)

    def emit(self, node: n.Node) -> n.Node:
        """Append a node, with the current source location, and update the known facts."""
        self.clock += 1
        if self.clock > self._max_nodes:
            raise PastLimit(
                f"Inlining calls and unrolling loops takes more nodes than {limit('max_nodes')}.",
                advice="Loop over ranges and arrays, which are not unrolled, or raise the setting.",
            )
        if self.outdated and not node.regions:  # the nodes inside were tested in their turn
            if self.outdated & self.memory_of(node.reads | node.exposed):
                raise _view_or_copy_shows()
        self.nodes.append(node := node.but(source=self.source))
        before, self.facts = self.facts, self.facts.after(node)
        if isinstance(node, n.Declare):
            self.declarations[node.container.name] = node
        match node:
            case n.Check(condition, is_limit=False) if condition == FALSE:
                self.last_raise = node, self.nodes, before
            case n.View(named, memlet) | n.Attach(named, memlet):
                self._refers_to[named.name] = {memlet.container}
            case n.Bind(handle, target):
                self._refers_to.setdefault(handle.container, set()).add(target.container)
        return node

    def memory_of(self, names: Iterable[str]) -> set[str]:
        """Return the containers that own the memory which some names may refer to, on any path."""
        return self._reached_from(names).difference(self._refers_to)

    def _reached_from(self, names: Iterable[str]) -> set[str]:
        """Return some names, and the views, handles and containers that they may refer to."""
        reached, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += self._refers_to.get(name, ())
        return reached

    def has_effects(self, nodes: Sequence[n.Node]) -> bool:
        """Whether some nodes call the user's code, or write memory that they did not allocate."""
        own = {name for node in nodes for name in (node.defines, *node.inner_names)}
        written = self.memory_of(name for node in nodes for name in node.writes)
        return not own.issuperset(written) or any(x.has(Effect.RUNS_USER_CODE) for x in nodes)

    def let(self, expr: Expr, name: str = "") -> Expr:
        """Bind the current value of an expression to a symbol, unless it is trivial."""
        if is_trivial(expr):
            return expr
        if isinstance(expr, Memlet):  # a scalar does not keep the byte of a boolean element
            expr = normalized(expr)
        self.emit(node := n.Let(self.names.fresh(name or self.hint), expr))
        return node.symbol

    def index(self, expr: Expr, name: str = "") -> Index:
        named = self.let(expr, name)
        assert isinstance(named, Index)
        return named

    def check(
        self, condition: Expr, error: type[BaseException], message: str, **shown: Index
    ) -> None:
        """Emit a check that raises `error` unless the condition holds, if it cannot be proved."""
        if self.assume.speculates and self.loop_depth:
            parts = ((part, inequalities(part)) for part in conjuncts(condition))
            condition = all_of(
                *(p for p, gaps in parts if len(gaps) != 1 or not self.presumes(*gaps))
            )
        if (self.is_unchecked and condition != FALSE) or self.facts.holds(condition):
            return
        name = self._exception_name(error)
        self.emit(n.Check(condition, name, message, tuple(shown), tuple(shown.values())))
        if condition == FALSE:
            raise PathEnds

    def raise_precisely(self, error: type[BaseException], message: str) -> NoReturn:
        """Emit the program's own `raise`, which must leave arrays exactly as Python would."""
        self.emit(n.Check(FALSE, self._exception_name(error), message, is_precise=True))
        raise PathEnds

    def _exception_name(self, error: type[BaseException]) -> str:
        """Register an exception class, and return the name by which a check refers to it."""
        name = error.__name__
        if getattr(builtins, name, None) is not error:
            name = f"{error.__module__}.{error.__qualname__}"
            if self.exceptions.setdefault(name, error) is not error:
                raise UnsupportedError(
                    f"Two exception classes are named {name}.", advice="Rename one."
                )
        return name

    def exception(self, name: str) -> type[BaseException]:
        """Return the exception class that a check names."""
        return self.exceptions.get(name) or getattr(builtins, name)

    def expect(self, condition: Expr, error: type[BaseException], message: str) -> None:
        """Emit a check that only extreme values fail. It becomes a guard where possible."""
        if (condition := self.resolved(condition)) != TRUE:
            self.check(condition, error, message)

    def check_fits(self, condition: Expr) -> None:
        """Emit a check that a Python integer stays within 64 bits."""
        if not (self.is_unchecked or self.facts.holds(condition)):
            self.emit(n.Check(condition, "OverflowError", TOO_BIG, is_limit=True))
        if condition == FALSE:
            raise PathEnds

    def call_host(
        self,
        name: str,
        function: Callable[..., object],
        arrays: Sequence[Array] = (),
        scalars: Sequence[Expr] = (),
        written: Sequence[Array] = (),
    ) -> None:
        """Emit a call of `function(*arrays, *scalars, *written)` in Python."""
        routine = routine_for(function)
        # Equal calls of a pure routine share a name, so that CSE can merge them.
        shared = (k for k, known in self.callbacks.items() if k in self.names and known == function)
        name = (routine.is_pure and next(shared, None)) or self.names.fresh(name)
        self.callbacks[name] = function
        read, outputs = tuple(a.memlet for a in arrays), tuple(map(self._writeable, written))
        self.emit(n.HostCall(name, read, tuple(scalars), outputs, routine=routine.name))

    def allocate(
        self, dtype: DType, shape: Shape = (), order: Sequence[int] | None = None
    ) -> Array:
        """Emit a new dense array, with its axes in `order` from the slowest to the fastest."""
        container = Container.dense(self.names.fresh(self.hint), supported(dtype), shape, order)
        self.emit(n.Allocate(container))
        self.allocated.add(container.name)
        return Array.of(container)

    def variable(self, name: str, dtype: DType, storage: Storage = Storage.HOST) -> Memlet:
        """Emit a scalar variable or a handle for the compiler's own use."""
        container = Container(self.names.fresh(name), dtype, storage=storage)
        self.emit(n.Allocate(container))
        return container.whole

    def view(self, array: Array, memlet: Memlet, writeable: bool = True) -> Array:
        """Emit a view of `array`, given as a memlet on it."""
        container = Container(self.names.fresh(array.memlet.container), memlet.dtype, memlet.shape)
        self.emit(n.View(container, memlet))
        base = memlet.through(array.base)
        return Array(container.whole, base, array.storage, array.writeable and writeable)

    def for_writing(self, array: Array) -> Memlet:
        """Check that an array may be assigned to, record that, and return its memlet."""
        self.assigned.add(array.storage.name)
        return self._writeable(array)

    def _writeable(self, array: Array) -> Memlet:
        if not array.writeable and issubclass(ValueError, self.caught):  # NumPy may only warn
            raise UnsupportedError("A `try` around a write to a read-only array is not supported.")
        if not array.writeable:
            raise Raises(ValueError, "assignment destination is read-only")
        self._require_distinct_elements(array)
        if array.storage.name in self.maybe_views:
            self._outdate_copies_of(array.storage.name)
        return array.memlet

    def note_maybe_view(self, source: Array, copy: Array) -> None:
        """Record that where the graph makes a copy, NumPy may make a view."""
        self.maybe_views |= {source.storage.name, copy.storage.name}
        made = UncertainCopy(copy.storage.name, source.storage.name, self.loop_depth)
        self.uncertain_copies += (made,)

    def _outdate_copies_of(self, source: str) -> None:
        """Allow a write to the source of uncertain copies, by refusing any later use of those.

        Inside a loop that began after a copy was made, an earlier use would be a later one too.
        """
        if any(x.copy == source for x in self.uncertain_copies):
            raise _view_or_copy_shows()
        reached = {source}
        for made in self.uncertain_copies:  # a copy of a copy comes after that
            if made.source in reached:
                if made.loop_depth < self.loop_depth:
                    raise _view_or_copy_shows()
                reached.add(made.copy)
        self.outdated |= reached - {source}

    def require_returnable(self, arrays: Sequence[Array]) -> None:
        """Refuse to return an array if the caller could tell whether it is a view or a copy.

        That takes access to its source too, as an argument or as another result.
        """
        reached = {array.storage.name for array in arrays} | (self.maybe_views - self.allocated)
        for array in arrays:
            if len(reached & self.maybe_views) > 1 or array.storage.name not in self.allocated:
                self.require_unambiguous(array)

    def require_unambiguous(self, array: Array) -> None:
        """Refuse an array of which it is not known which elements a write to it would change."""
        self._require_distinct_elements(array)
        if array.storage.name in self.maybe_views:
            raise _view_or_copy_shows()

    def _require_distinct_elements(self, array: Array) -> None:
        if self.self_overlapping & self._reached_from([array.memlet.container]):
            raise UnsupportedError(
                "The elements of a result of as_strided may overlap, and here it could be written.",
                advice="Pass writeable=False, or copy it.",
            )

    @contextmanager
    def region(self, facts: Facts, loop: bool = False) -> Iterator[list[n.Node]]:
        """Collect the nodes of an inner region."""
        outer = self.nodes, self.facts, self.source, self.loop_marks
        if loop and not self.loop_marks:
            self.loop_start = self.environment.reads.advance()
        self.nodes, self.facts = [], facts
        self.loop_marks += (self.heap.mark(),) if loop else ()
        try:
            yield self.nodes
        finally:
            self.nodes, self.facts, self.source, self.loop_marks = outer

    def attempt(self, code: Callable[[], Value]) -> tuple[bool, Value]:
        """Interpret some code, and return whether control falls through it and its value."""
        try:
            try:
                return True, code()
            except Raises as raised:
                self.check(FALSE, raised.error, raised.message)
        except PathEnds:
            pass
        return False, None

    def map(
        self,
        shape: Shape,
        body: Callable[[tuple[Index, ...]], object],
        order: Sequence[int] | None = None,
        reducing: Sequence[int] = (),
        into: Sequence[str] = (),
    ) -> None:
        """Emit `body` for each index of a shape. The `reducing` axes accumulate `into` arrays."""
        axes, index = axes_over(shape, self.names, order)
        with self.region(self.facts.within(axes), loop=True) as nodes:
            self.attempt(lambda: body(index))
        reduced = {index[position].symbol for position in reducing}
        self.nodes += reduction_nest(
            axes, lambda a: into if a.name in reduced else (), nodes, self.source
        )

    def simplified(self, index: Index) -> Index:
        """Simplify an index by the known facts, and by new guards if speculation is on."""
        index = self.facts.simplified(index)
        return decided(index, self.presumes, divisions=False) if self.assume.speculates else index

    def presumes(self, gap: Index) -> bool:
        """Whether `gap >= 0`, by a proof or by a guard that covers every iteration."""
        if self.facts.nonnegative(gap):
            return True
        example = self.assume.example
        varying = frozenset(gap.names | self.facts.bounds.keys()).difference(example)
        worst = self.facts.upper_bound(-gap, varying)
        if worst is None or not worst.names or worst.evaluate(example) > 0:
            return False
        largest = 2 ** (60 // max(map(len, worst.terms)))  # guards are evaluated in 64 bits
        integers = [Index.of(s) for s in sorted(worst.names - self.assume.spelling.keys())]
        if any(abs(integer.evaluate(example)) > largest for integer in integers):
            return False
        small = (all_of(at_most(-largest, k), at_most(k, largest)) for k in integers)
        for condition in (*small, at_most(worst, 0)):
            self.assume.guard(condition)
            self.facts = self.facts.assuming(condition)
        return True

    def decide(self, condition: Expr) -> bool | None:
        """Resolve a condition by a proof or a guard, or return None if neither can."""
        if self.facts.holds(condition) or self.facts.holds(negate(condition)):
            return self.facts.holds(condition)
        return self.assume.decide(condition)

    def resolved(self, condition: Expr) -> Expr:
        """Fold a condition to TRUE or FALSE if a proof or a guard decides it."""
        if (holds := self.decide(condition)) is None:
            return condition
        return TRUE if holds else FALSE

    def specialise(self, condition: Expr) -> bool:
        """Whether a condition holds by a proof or a guard. If so, it is added to the facts."""
        if holds := bool(self.decide(condition)):
            self.facts = self.facts.assuming(condition)
        return holds

    def same_extent(self, first: Index, second: Index) -> bool:
        """Whether two extents are equal, by a proof or a guard."""
        if first == second or self.facts.holds(equal(first, second)):
            return True
        return self.assume.equate(first, second)

    def require_same(self, first: Index, second: Index, message: str) -> None:
        """Unify two extents, or else emit a check that raises ValueError if they differ."""
        if not self.same_extent(first, second):
            self.decide(equal(first, second))  # so that calls that pass get a version of their own
            self.check(equal(first, second), ValueError, message, size=first, against=second)

    def static(self, index: Index, what: str) -> int:
        """Return an integer's compile-time value, under a guard if need be, or refuse it."""
        if index.constant is not None:
            return index.constant
        if (value := self.assume.fix(index)) is None:
            raise needs_static(what, index.names)
        return value

    def known(self, condition: Expr) -> Expr:
        """Fold a condition to TRUE or FALSE if the facts prove that. It adds no guard."""
        if condition == FALSE:  # even that holds in a loop that never runs
            return FALSE
        if self.facts.holds(condition):
            return TRUE
        return FALSE if self.facts.holds(negate(condition)) else condition

    def extent(self, expr: Expr) -> Index:
        """Bind a value that is known not to be negative to a symbol, and record its range."""
        assert expr.dtype == INT64
        extent = self.index(expr, "n")
        if extent.symbol and extent is not expr:
            self.facts = self.facts.defining(extent.symbol, [0], [2**48])
        return extent

    def spacing(self, array: Array) -> list[int]:
        """Estimate the size of each stride, for ordering the axes. An axis of extent 1 gets 0."""

        def typical(stride: Index) -> int:
            total = 0
            for monomial, weight in stride.terms.items():
                for factor in monomial:
                    weight *= self.typical.get(factor, TYPICAL_EXTENT)
                total += abs(weight)
            return total

        strides = array.storage.strides_of(array.base)
        sizes = list(map(typical, strides)) if strides else range(array.ndim, 0, -1)
        return [0 if extent == 1 else size for extent, size in zip(array.shape, sizes, strict=True)]

    def axis_order(self, rank: int, arrays: Sequence[Array]) -> list[int]:
        """Return NumPy's order of axes for a result: its operands', or else row-major."""
        spacings = [[0] * (rank - a.ndim) + self.spacing(a) for a in arrays] if rank > 1 else []
        fastest_first: list[int] = []
        for axis in reversed(range(rank)):
            place = len(fastest_first)
            for position, other in reversed(list(enumerate(fastest_first))):
                votes = [s[axis] < s[other] for s in spacings if s[axis] and s[other]]
                if not all(votes):
                    break
                place = position if votes else place
            fastest_first.insert(place, axis)
        return fastest_first[::-1]

    def mutable(self, container: Any) -> Any:
        """Track a list, a dict or an object that the program has made and may change."""
        return self.heap.track(container)

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that rolls back everything emitted from now on."""
        logs: list[list[Any]] = [self.nodes, self.jumps, self.results, self.compactions]
        logs += [self.assume.guards, self.assume.solved, self.pools, self.heap.copied]
        lengths, names = [len(log) for log in logs], len(self.names.log)
        facts, maybe_views, mark = self.facts, set(self.maybe_views), self.heap.mark()
        uncertain = self.uncertain_copies, self.outdated

        def restore() -> None:
            self.heap.undo(mark)
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]
            for name in self.names.log[names:]:
                self.typical.pop(name, None)
                self.declarations.pop(name, None)
                self.allocated.discard(name)
                self.self_overlapping.discard(name)
            self.names.forget(names)
            self.facts, self.maybe_views = facts, set(maybe_views)
            self.uncertain_copies, self.outdated = uncertain

        return restore


def _view_or_copy_shows() -> UnsupportedError:
    return UnsupportedError(
        "Whether NumPy gives a view or a copy of this array, as in a reshape, is not known at "
        "compile time, and here the difference would show.",
        advice="Copy the array first.",
    )


def needs_static(what: str, names: frozenset[str]) -> NeedsStatic:
    """Return the error for a value, made of `names`, that is needed at compile time."""
    advice = "Make it a constant, or compute it from the integer arguments and the shapes alone."
    error = NeedsStatic(f"{what} must be known when the function is compiled.", advice=advice)
    error.names = names
    return error
