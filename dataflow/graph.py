"""The user's view of a graph: immutable, with the steps that led to it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dataflow import arguments
from dataflow.errors import Refused, Source
from dataflow.executable import Executable, compiling, known_target, source_of
from dataflow.frontend.tracing import is_observed
from dataflow.interpreter import Interpreter
from dataflow.ir import text
from dataflow.ir.edit import numbered
from dataflow.ir.names import stem
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.ir.verify import Unreduced, unreduced, verify
from dataflow.settings import parse_settings
from dataflow.transformations import registry
from dataflow.transformations.optimize import optimize
from dataflow.transformations.simplify import lower, simplify
from dataflow.transformations.targets import scheduled

if TYPE_CHECKING:
    from dataflow.analysis.formulas import Cost


@dataclass(frozen=True)
class Match:
    """A transformation, and the nodes that it would be applied to."""

    name: str
    nodes: tuple[Node, ...]

    @property
    def source(self) -> Source | None:
        return next((node.source for node in self.nodes if node.source), None)

    def __repr__(self) -> str:
        where = " and ".join(f"`{text.headline(node)}`" for node in self.nodes) or "the whole graph"
        return f"{self.name} at {where}" + (f"    {self.source}" if self.source else "")


@dataclass(frozen=True)
class Explanation:
    """Why a transformation applies at one place, or does not."""

    match: Match
    refusal: Refused | None

    @property
    def applies(self) -> bool:
        return self.refusal is None

    def __repr__(self) -> str:
        return f"{self.match}\n  " + str(self.refusal or "It applies.").replace("\n", "\n  ")


@dataclass(frozen=True)
class Step:
    """One entry of a graph's history. `at` holds the ids of the nodes."""

    name: str
    at: tuple[int, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


class Graph:
    """An SDFG and its history. Every method that changes something gives a new graph."""

    def __init__(self, sdfg: SDFG) -> None:
        self._sdfg = numbered(sdfg)
        self._settings: dict[str, Any] = {}
        self._before: Graph | None = None
        self._history: tuple[Step, ...] = ()

    @staticmethod
    def _of(sdfg: SDFG, settings: dict[str, Any]) -> Graph:
        """With the global arrays as they are now, unless the caller can tell them from copies."""
        held = sdfg.signature.captured
        names = [p.name for p in sdfg.signature.parameters][
            len(sdfg.signature.parameters) - len(held) :
        ]
        frozen = (
            a if is_observed(sdfg, k) else _snapshot(a) for k, a in zip(names, held, strict=True)
        )
        graph = Graph(replace(sdfg, signature=replace(sdfg.signature, captured=tuple(frozen))))
        graph._settings = settings
        return graph

    @property
    def sdfg(self) -> SDFG:
        return self._sdfg

    @property
    def history(self) -> tuple[Step, ...]:
        return self._history

    def undo(self) -> Graph:
        """The graph before the last step."""
        if self._before is None:
            raise Refused("There is no step to undo.", advice="See `history` for the steps.")
        return self._before

    def _after(self, step: Step, sdfg: SDFG, settings: Mapping[str, Any] | None = None) -> Graph:
        graph = Graph(sdfg)
        graph._settings = self._settings | parse_settings(settings or {})
        graph._before, graph._history = self, (*self._history, step)
        return graph

    def _configured(self, **settings: Any) -> AbstractContextManager[None]:
        return compiling(self._settings | settings)

    def simplify(self, *, skip: Collection[str] = ()) -> Graph:
        """Repeat the simplifying passes, but for those named in `skip`, until none applies."""
        skip = (skip,) if isinstance(skip, str) else tuple(skip)
        with self._configured():
            step = Step("simplify", (), {"skip": skip} if skip else {})
            return self._after(step, simplify(self._sdfg, skip))

    def lower(self) -> Graph:
        """The Reduced IR."""
        with self._configured():
            return self._after(Step("lower"), lower(self._sdfg))

    def unreduced(self) -> list[Unreduced]:
        """What keeps this from being Reduced IR."""
        return unreduced(self._sdfg)

    def optimize(self, target: str = "cpu", **settings: Any) -> Graph:
        """The automatic pipeline that a decorated call uses. The new graph keeps the settings."""
        with self._configured(**settings):
            step = Step("optimize", (), {"target": target, **settings})
            return self._after(step, optimize(self._sdfg, known_target(target)), settings)

    def matches(self, name: str | None = None) -> list[Match]:
        """Every place where a transformation, or any, applies with its default options."""
        names = list(registry.REGISTRY) if name is None else [name]
        found = [e.match for each in names for e in self.explain(each) if e.applies]
        order = {node: position for position, node in enumerate(self._sdfg.walk())}
        return sorted(found, key=lambda match: [order[node] for node in match.nodes])

    def explain(self, name: str) -> list[Explanation]:
        """For each candidate, why a transformation applies or not."""
        with self._configured(debugprint=False):
            outcomes = self._outcomes(name, None, {})
            return [Explanation(m, r if isinstance(r, Refused) else None) for m, r in outcomes]

    def _outcomes(self, name: str, at: Any, options: Any) -> Iterator[tuple[Match, SDFG | Refused]]:
        transformation = registry.named(name)
        transformation.check_options(options)
        if isinstance(at, Match):
            by_id = {node.id: node for node in self._sdfg.walk()}
            nodes = tuple(by_id[node.id] for node in at.nodes if node.id in by_id)
            fitting = sum(map(isinstance, nodes, transformation.kinds))
            places = [nodes] if fitting == len(at.nodes) == len(transformation.kinds) else []
        else:
            places = [nodes for nodes in transformation.candidates(self._sdfg) if _is_at(nodes, at)]
        for nodes in places:
            try:
                yield Match(name, nodes), transformation(self._sdfg, *nodes, **options)
            except Refused as refusal:
                yield Match(name, nodes), refusal

    def apply(self, transformation: Match | str, /, at: Any = None, **options: Any) -> Graph:
        """Apply a match, or a transformation by name, or raise `Refused`.

        `at` is a node, a match, a loop variable's name or a source line number. It may be left
        out where the transformation applies at just one place.
        """
        if not isinstance(transformation, Match | str):
            raise TypeError(f"apply takes a name or one match, not {type(transformation).__name__}")
        name = transformation.name if isinstance(transformation, Match) else transformation
        at = transformation if isinstance(transformation, Match) else at
        with self._configured():
            outcomes = list(self._outcomes(name, at, options))
        applied = [(match, sdfg) for match, sdfg in outcomes if isinstance(sdfg, SDFG)]
        if len(applied) > 1:
            listed = "".join(f"\n  {match}" for match, _ in applied)
            advice = f"Say where with `at=`, or apply one of `matches({name!r})`."
            raise Refused(f"{name} applies at {len(applied)} places:{listed}", advice=advice)
        if not outcomes:
            where = "in this graph" if at is None else f"at {at!r}"
            listed = "".join(f"\n  {match}" for match in self.matches(name))
            advice = f"It applies here:{listed}" if listed else "See `matches()` for what applies."
            raise Refused(f"There is nothing for {name} {where}.", advice=advice)
        if not applied:
            raise outcomes[0][1]  # type: ignore[misc]
        ((match, sdfg),) = applied
        verify(sdfg)
        return self._after(Step(name, tuple(node.id for node in match.nodes), options), sdfg)

    def cost(self, at: Any = None) -> Cost:
        """Work, bytes moved and peak memory as sympy formulas: of the graph, or of one scope."""
        from dataflow.analysis.formulas import cost  # sympy is slow to import

        if at is None:
            return cost(self._sdfg.body)
        at = at.nodes[0] if isinstance(at, Match) and at.nodes else at
        for node in self._sdfg.walk():
            if (node.regions or isinstance(at, Node)) and _is_at((node,), at):
                return cost((node,))
        raise ValueError(f"there is no loop or map at {at!r}")

    def validate(self) -> None:
        """Raise if an invariant of the IR is broken."""
        verify(self._sdfg)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run in the reference interpreter."""
        sdfg = self._sdfg
        return arguments.checked_call(
            sdfg.signature, lambda *leaves: Interpreter(sdfg, leaves).run(), args, kwargs
        )

    def compile(self, target: str = "cpu", **settings: Any) -> Executable:
        """A callable. It lowers and maps to the target, and does not optimise."""
        with self._configured(**settings):
            return Executable(scheduled(self._sdfg, known_target(target)), target)

    def code(self, target: str = "cpu", **settings: Any) -> str:
        """The source: a C file, or all the kernels as one OpenCL or CUDA file."""
        with self._configured(**settings):
            return source_of(scheduled(self._sdfg, known_target(target)), target)

    def __repr__(self) -> str:
        return repr(self._sdfg)


def _is_at(nodes: tuple[Node, ...], at: Any) -> bool:
    if at is None or not nodes:
        return True
    if isinstance(at, Node):
        return nodes[0].id == at.id
    if isinstance(at, str):
        names = [*nodes[0].binds, *filter(None, [nodes[0].defines])]
        return at in names or at in map(stem, names)
    if isinstance(at, int | np.integer):
        return getattr(nodes[0].source, "line", None) == at
    raise TypeError(f"at must be a node, a match, a name or a line number, not {at!r}")


def _snapshot(array: arguments.Array) -> arguments.Array:
    """A copy with the same strides."""
    flat, (start,) = arguments.span([array])
    copy = np.ndarray(array.shape, array.dtype, flat.copy(), start * array.itemsize, array.strides)
    copy.flags.writeable = array.flags.writeable
    return copy
