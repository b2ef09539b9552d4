"""The nodes of a graph. A region is a tuple of them, in a valid order of execution."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from enum import StrEnum
from operator import is_
from typing import Any, ClassVar, Self

from dataflow.errors import Source
from dataflow.ir.effects import Effect, Effects
from dataflow.ir.expr import FALSE, all_of, at_most, equal, less, symbol
from dataflow.ir.index import ZERO, Index, maximum
from dataflow.ir.memory import Combiner, Container, Memlet, Storage, loads
from dataflow.ir.routines import ROUTINES, Routine
from dataflow.ir.term import Expr, Term, cached

RETURN = "<return>"  # the label that a Return leaves by
LIMIT = "<limit>"  # stands for the error of any check that is a limit
LANES = (2, 4, 8, 16, 32, 64, 128, 256)  # the lengths that a map's vectors can have


class Axis(Term):
    """A symbol that takes the values of `range(start, stop, step)`."""

    name: str
    start: Index
    stop: Index
    step: int = 1

    name_fields = ("name",)

    def __post_init__(self) -> None:
        # range(0, max(n, 0)) is range(0, n), which is affine.
        if self.step > 0 and (call := self.stop.call) and call.function == "max":
            object.__setattr__(self, "stop", maximum(*(a for a in call.args if a != self.start)))

    @cached
    def index(self) -> Index:
        return Index.of(self.name)

    @cached
    def size(self) -> Index:
        span = self.stop - self.start if self.step > 0 else self.start - self.stop
        return maximum((span + abs(self.step) - 1) // abs(self.step), 0)

    @cached
    def safe_size(self) -> Index:
        """`size`, in a form that int64 also gets right if the bounds are reversed and far apart."""
        low, high = (self.start, self.stop) if self.step > 0 else (self.stop, self.start)
        if low.constant is not None or self.size.constant is not None:
            return self.size
        return (maximum(low, high) - low + abs(self.step) - 1) // abs(self.step)

    @cached
    def is_entered(self) -> Expr:
        """The condition that there is at least one iteration."""
        return less(self.start, self.stop) if self.step > 0 else less(self.stop, self.start)

    @cached
    def condition(self) -> Expr:
        """The condition that the symbol meets in every iteration."""
        i = self.index
        on_grid = equal((i - self.start) % abs(self.step), 0)
        if self.step > 0:
            return all_of(at_most(self.start, i), less(i, self.stop), on_grid)
        return all_of(at_most(i, self.start), less(self.stop, i), on_grid)

    def value_at(self, iteration: Index | int) -> Index:
        """Return the value of the symbol in an iteration, counted from 0."""
        return self.start + self.step * iteration

    @staticmethod
    def over(name: str, extent: Index | int) -> Axis:
        return Axis(name, ZERO, Index.of(extent))


class Schedule(StrEnum):
    """How a map's iterations are assigned to hardware."""

    UNSCHEDULED = "unscheduled"
    SEQUENTIAL = "sequential"
    THREADS = "threads"
    VECTOR = "vector"
    GRID = "grid"
    BLOCK = "block"
    SWIZZLE = "pragma_swizzle"  # sequential, and marked for vector loads and stores
    DYNAMIC_BLOCK = "dynamic_block"  # not in the Reduced IR
    PERSISTENT = "persistent"  # not in the Reduced IR


class Node(Term, eq=False):
    """The base class of all statements. Nodes compare by identity.

    `id` identifies a node across edits, and is 0 until one is assigned.
    """

    source: Source | None = field(default=None, kw_only=True)
    id: int = field(default=0, kw_only=True)

    region_fields: ClassVar[tuple[str, ...]] = ()
    output_fields: ClassVar[tuple[str, ...]] = ()
    value_fields: ClassVar[tuple[str, ...]] = ()

    @cached
    def regions(self) -> tuple[Region, ...]:
        return tuple(getattr(self, name) for name in self.region_fields)

    @cached
    def children(self) -> Region:
        return tuple(child for region in self.regions for child in region)

    def map_regions(self, change: Callable[[Region], Iterable[Node]]) -> Self:
        """Change each region of the node. If none changes, return the same node."""
        if not self.region_fields:
            return self
        changed = {}
        for name, old in zip(self.region_fields, self.regions, strict=True):
            if not same_nodes(new := tuple(change(old)), old):
                changed[name] = new
        return self.but(**changed) if changed else self

    def map_terms(self, change: Callable[[Term], Term]) -> Self:
        """Change what the node itself holds, and leave the nodes inside it alone."""
        return self.rebuild(lambda part: part if isinstance(part, Node) else change(part))

    def map_values(self, change: Callable[[Expr], Expr]) -> Self:
        """Change the scalar expressions that the node itself evaluates."""
        changed = {}
        for name in self.value_fields:
            old = getattr(self, name)
            new = tuple(map(change, old)) if isinstance(old, tuple) else change(old)
            if new != old:
                changed[name] = new
        return self.but(**changed) if changed else self

    @cached
    def own_names(self) -> frozenset[str]:
        """The names that the node itself uses, not counting the nodes inside it."""
        return frozenset().union(*(p.names for p in self.parts if not isinstance(p, Node)))

    @cached
    def outputs(self) -> tuple[Memlet, ...]:
        """The memlets that the node itself writes."""
        return tuple(getattr(self, name) for name in self.output_fields)

    @cached
    def inputs(self) -> tuple[Memlet, ...]:
        """The memlets that the node itself reads, not counting what a combiner reads."""
        found = [m for part in self.parts if not isinstance(part, Node) for m in loads(part)]
        for output in self.outputs:
            found.remove(output)
        return tuple(found)

    @cached
    def reads(self) -> frozenset[str]:
        """The containers read at any depth, by name."""
        combined = self.outputs if combiner_of(self) else ()
        own = frozenset(memlet.container for memlet in (*self.inputs, *combined))
        return own.union(*(child.reads for child in self.children))

    @cached
    def writes(self) -> frozenset[str]:
        own = frozenset(memlet.container for memlet in self.outputs)
        return own.union(*(child.writes for child in self.children))

    @property
    def defines(self) -> str | None:
        """The name that this node makes visible to those after it in its region."""
        return None

    @property
    def binds(self) -> tuple[str, ...]:
        """The names that this node makes visible to those inside it."""
        return ()

    @cached
    def inner_names(self) -> frozenset[str]:
        """The names that exist only inside this node."""
        defined = [child.defines for child in self.children if child.defines]
        return frozenset([*self.binds, *defined]).union(*(c.inner_names for c in self.children))

    @cached
    def exits(self) -> frozenset[str]:
        """The labels outside this node that it may jump to."""
        return frozenset().union(*(child.exits for child in self.children)) - set(self.binds)

    @cached
    def errors(self) -> frozenset[str]:
        """The exceptions that it may raise, by name."""
        return frozenset().union(*(child.errors for child in self.children))

    @property
    def own_effects(self) -> Effects:
        """The side effects of the node itself, not counting the nodes inside it."""
        return frozenset()

    @cached
    def effects(self) -> Effects:
        """The side effects at any depth. A jump that stays inside the node is none."""
        found = self.own_effects.union(*(child.effects for child in self.children))
        return found - {Effect.JUMPS} if Effect.JUMPS in found and not self.exits else found

    def has(self, *effects: Effect) -> bool:
        """Return whether this node, or one inside it, has one of these effects."""
        return not self.effects.isdisjoint(effects)

    @cached
    def kinds(self) -> frozenset[type]:
        """The classes of this node and of all inside it, with their base classes."""
        return frozenset(type(self).__mro__).union(*(child.kinds for child in self.children))

    def contains(self, *kinds: type[Node]) -> bool:
        """Return whether this node, or one inside it, is of one of these classes."""
        return not self.kinds.isdisjoint(kinds)

    @cached
    def parents(self) -> dict[Node, Node]:
        """For each node inside this one, the node that holds it."""
        return merged(dict.fromkeys(self.children, self), (c.parents for c in self.children))

    @cached
    def declarations(self) -> dict[str, Declare]:
        own = {self.container.name: self} if isinstance(self, Declare) else {}
        return merged(own, (child.declarations for child in self.children))

    @cached
    def containers(self) -> dict[str, Container]:
        own = {self.container.name: self.container} if isinstance(self, Declare) else {}
        return merged(own, (child.containers for child in self.children))

    @cached
    def exposed(self) -> frozenset[str]:
        """The containers whose memory escapes to Python or to a handle, at any depth."""
        arrays = [*getattr(self, "arrays", ()), *getattr(self, "written", ())]
        arrays += [self.target] if isinstance(self, Bind) else []
        names = [self.container.name] if isinstance(self, Attach) else [m.container for m in arrays]
        return frozenset(names).union(*(child.exposed for child in self.children))

    @cached
    def retained(self) -> frozenset[str]:
        """Those of `exposed` that may be read later too: all but the operands of pure routines."""
        if self.children:
            return frozenset().union(*(child.retained for child in self.children))
        return frozenset() if isinstance(self, HostCall) and self.callee.is_pure else self.exposed


Region = tuple[Node, ...]


class Let(Node):
    """Defines an immutable symbol, as in SSA form. A mutable variable is a container."""

    name: str
    value: Expr

    name_fields = ("name",)
    value_fields = ("value",)

    @property
    def defines(self) -> str:
        return self.name

    @property
    def symbol(self) -> Expr:
        return symbol(self.name, self.value.dtype)


class Declare(Node):
    """Defines a container until the end of the region. Inside a map it is private."""

    container: Container

    @property
    def defines(self) -> str:
        return self.container.name


class Allocate(Declare):
    """Allocates packed memory with undefined contents."""


class View(Declare):
    """Another name for the elements of `base`. Not in the Reduced IR."""

    base: Memlet


class Attach(Declare):
    """Declares a container, with a shape and strides, on the memory that a handle refers to."""

    handle: Memlet


class Bind(Node):
    """Makes a handle refer to the first element of `target`, and keeps its memory alive."""

    handle: Memlet
    target: Memlet

    output_fields = ("handle",)


class Tasklet(Node):
    """Writes one element. The memlets in `value` are its inputs."""

    output: Memlet
    value: Expr

    output_fields = ("output",)
    value_fields = ("value",)


class Accumulate(Node):
    """Combines a value into one element of an accumulator of an enclosing Reduce."""

    output: Memlet
    value: Expr
    combiner: Combiner
    # A term of a matrix product. As in BLAS, it may be added unrounded, and a block of such terms
    # may be summed in the precision of their factors.
    fused: bool = field(default=False, kw_only=True)

    output_fields = ("output",)
    value_fields = ("value",)


class Transfer(Node):
    """An array-to-array edge, whose memlet has an `other_subset`. Not in the Reduced IR.

    Elements pair up in row-major order, and all are read before any is written.
    """

    output: Memlet
    other_subset: Memlet

    output_fields = ("output",)


class Copy(Node):
    """Copies between memlets of one shape and dtype that do not overlap."""

    output: Memlet
    input: Memlet

    output_fields = ("output",)


class Fill(Node):
    """Sets every element of a memlet to one value."""

    output: Memlet
    value: Expr

    output_fields = ("output",)
    value_fields = ("value",)


class Library(Node):
    """A named routine on whole operands, which do not overlap its output."""

    routine: str
    output: Memlet
    operands: tuple[Memlet, ...]

    output_fields = ("output",)


class Check(Node):
    """Raises `error` unless the condition holds. The message ends with the labelled values."""

    condition: Expr
    error: str
    message: str
    labels: tuple[str, ...] = ()
    values: tuple[Index, ...] = ()
    is_limit: bool = False  # of the compiler, not of Python: it has no order among other errors
    is_precise: bool = False  # the program's own `raise`: no write to an argument moves across it

    value_fields = ("condition",)

    @cached
    def errors(self) -> frozenset[str]:
        return frozenset([LIMIT if self.is_limit else self.error])

    @property
    def own_effects(self) -> Effects:
        shown = [Effect.SHOWS_ARGUMENTS] if self.is_precise else []
        return frozenset([Effect.RAISES, *shown])


class Poll(Node):
    """A safepoint. If an interrupt is waiting, the body runs and the program ends.

    Only the graph of a decorated call on a CPU has these.
    """

    body: Region = ()

    region_fields = ("body",)

    own_effects = frozenset([Effect.SHOWS_ARGUMENTS])

    # No other node runs after the body, so what the body does is no obstacle to any.
    effects = own_effects
    errors = frozenset()


class HostCall(Node):
    """Calls the signature's callback `function(*arrays, *scalars, *written)` on the host.

    It may also read what it writes. `routine` names its entry in the routine table, which gives
    its effects and says whether the interpreter is needed. By default it may do anything, and
    nothing moves across it.
    """

    function: str
    arrays: tuple[Memlet, ...] = ()
    scalars: tuple[Expr, ...] = ()
    written: tuple[Memlet, ...] = ()
    routine: str = field(default="callback", kw_only=True)

    value_fields = ("scalars",)

    @property
    def callee(self) -> Routine:
        return ROUTINES[self.routine]

    @property
    def own_effects(self) -> Effects:
        dtypes = (memlet.dtype for memlet in (*self.arrays, *self.written))
        in_python = [] if self.callee.is_native_for(dtypes) else [Effect.CALLS_PYTHON]
        return self.callee.effects.union([Effect.CALLS_HOST], in_python)

    @cached
    def outputs(self) -> tuple[Memlet, ...]:
        return self.written

    @cached
    def inputs(self) -> tuple[Memlet, ...]:
        return tuple(memlet for part in self.parts for memlet in loads(part))

    @cached
    def errors(self) -> frozenset[str]:
        return self.callee.errors


class Barrier(Node):
    """Synchronises the threads of a GPU block. Nothing moves across it."""

    own_effects = frozenset([Effect.SYNCHRONIZES])


class Move(Node):
    """Copies an array between host and device. It does nothing if they share one memory."""

    array: str
    to: Storage

    name_fields = ("array",)


class Scope(Node):
    """Runs its body once for each point of its axes. An axis may depend on earlier ones."""

    axes: tuple[Axis, ...]
    body: Region

    region_fields = ("body",)

    @property
    def binds(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)


class Loop(Scope):
    """A sequential loop over one axis."""

    @property
    def axis(self) -> Axis:
        return self.axes[0]


class Map(Scope):
    """A parallel loop nest. Its iterations are independent, except for writes with WCR."""

    schedule: Schedule = Schedule.UNSCHEDULED
    threads: int = field(default=0, kw_only=True)  # in a block of a grid; 0 leaves it to the host
    # The iterations that a vectorised map runs at once, a power of two; 0 fills one register.
    lanes: int = field(default=0, kw_only=True)

    @property
    def accumulated(self) -> tuple[str, ...]:
        return ()

    @cached
    def has_wcr(self) -> bool:
        return any(memlet.wcr for node in walk(self.body) for memlet in node.outputs)


class Reduce(Map):
    """A map whose iterations may also accumulate into the same elements of some containers.

    They fold into what is already there: in any order if the combiner has an identity, else in
    index order. Any index may be used, so this is a full, a partial and a scatter reduction.
    """

    accumulators: tuple[str, ...] = ()
    atomic: bool = field(default=False, kw_only=True)  # on the grid, it may use atomics

    name_fields = ("accumulators",)

    @property
    def accumulated(self) -> tuple[str, ...]:
        return self.accumulators


class While(Node):
    """Repeats its body until an Exit or a Return leaves it."""

    body: Region

    region_fields = ("body",)
    own_effects = frozenset([Effect.DIVERGES])


class Branch(Node):
    """Runs `then` if the condition holds, else `otherwise`."""

    condition: Expr
    then: Region
    otherwise: Region = ()

    region_fields = ("then", "otherwise")
    value_fields = ("condition",)


class Nested(Node):
    """A nested graph. It shares the names around it, and an Exit with its label leaves it."""

    label: str
    body: Region
    options: tuple[tuple[str, Any], ...] = ()  # that a recipe gives to the kernel inside

    region_fields = ("body",)
    name_fields = ("label",)

    @property
    def binds(self) -> tuple[str, ...]:
        return (self.label,)


class Exit(Node):
    """Leaves a nested graph: Python's break and continue, and a helper's return."""

    label: str

    name_fields = ("label",)
    own_effects = frozenset([Effect.JUMPS])

    @cached
    def exits(self) -> frozenset[str]:
        return frozenset([self.label])


class Return(Node):
    """Ends the program. The signature's result number `form` arranges the values.

    An array is returned as a memlet, not copied, so it still aliases its container.
    """

    arrays: tuple[Memlet, ...] = ()
    scalars: tuple[Expr, ...] = ()
    form: int = 0

    value_fields = ("scalars",)
    own_effects = frozenset([Effect.JUMPS])

    @cached
    def exits(self) -> frozenset[str]:
        return frozenset([RETURN])


def merged(first: dict[Any, Any], others: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
    """Update `first` in place with the other dicts, and return it."""
    for other in filter(None, others):
        first.update(other)
    return first


def combiner_of(node: Node) -> Combiner | None:
    """Return the combiner with which a node updates its output, or None if it overwrites."""
    if isinstance(node, Accumulate):
        return node.combiner
    return node.outputs[0].wcr if node.outputs else None


def never_falls_through(region: Region) -> bool:
    """Return whether control never gets past the last node of a region."""
    match region[-1:]:
        case (Branch(_, then, otherwise),):
            return never_falls_through(then) and never_falls_through(otherwise)
        case (Check(condition),):
            return condition == FALSE
    return bool(region) and isinstance(region[-1], Exit | Return)


def walk(region: Iterable[Node]) -> Iterator[Node]:
    """Yield every node at any depth, in program order."""
    pending = list(region)[::-1]
    while pending:
        yield (current := pending.pop())
        pending += current.children[::-1]


def defined_names(region: Iterable[Node]) -> list[str]:
    """List the names that the nodes define or bind at any depth, in program order."""
    return [name for node in walk(region) for name in (node.defines, *node.binds) if name]


def memlets(region: Iterable[Node]) -> Iterator[Memlet]:
    """Yield every memlet that is read or written at any depth, in program order."""
    return (memlet for node in walk(region) for memlet in (*node.inputs, *node.outputs))


def same_nodes(first: Sequence[Node], second: Sequence[Node]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))
