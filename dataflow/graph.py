"""The user's view of a graph: immutable, with the steps that led to it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dataflow.analysis.legality import verify_parallelism
from dataflow.calling import arguments
from dataflow.calling.executable import Executable, source_of
from dataflow.display.code import Code
from dataflow.display.listings import Explanations, History, Matches
from dataflow.errors import Refused, Source
from dataflow.frontend.build_graph import is_observed
from dataflow.interpreter import Interpreter
from dataflow.ir import text
from dataflow.ir.edit import numbered
from dataflow.ir.names import stem
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target, known_target
from dataflow.ir.verify import Unreduced, unreduced, verify
from dataflow.settings import compiling, overrides, parse_settings
from dataflow.transformations.framework import registry
from dataflow.transformations.pipelines.legalize import scheduled
from dataflow.transformations.pipelines.optimize import optimize
from dataflow.transformations.pipelines.simplify import lower, simplify
from dataflow.transformations.recipes.files import current_recipes
from dataflow.transformations.recipes.format import VERSION, Recipe
from dataflow.transformations.recipes.search import optimize_with_recipes, recipe_flags, template
from dataflow.transformations.recipes.steps import recorded

if TYPE_CHECKING:
    from dataflow.analysis.symbolic_cost import Cost
    from dataflow.display.difference import Difference
    from dataflow.display.explorer import Explorer
    from dataflow.display.profiles import Profile
    from dataflow.serialize.schema import Stage
    from dataflow.tools.check import Verdict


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


class _Origin(NamedTuple):
    """The plain function. It stays behind when a graph is pickled: its name is its program's."""

    function: Callable[..., Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Origin, ()


class Graph:
    """An SDFG and its history. Every method that changes something gives a new graph."""

    def __init__(self, sdfg: SDFG) -> None:
        self._sdfg = numbered(sdfg)
        self._settings: dict[str, Any] = {}
        self._before: Graph | None = None
        self._origin = _Origin()  # of the first graph in a history
        self._history: tuple[Step, ...] = ()
        self._notes: tuple[str, ...] = ()
        self._recipes: Sequence[Recipe] = ()  # that guided the last step
        self._overrides: Mapping[str, Any] | None = None  # under which that step optimised it

    @staticmethod
    def _of(sdfg: SDFG, settings: dict[str, Any], function: Callable[..., Any]) -> Graph:
        """With the global arrays as they are now, unless the caller can tell them from copies."""
        held = sdfg.signature.captured
        names = [p.name for p in sdfg.signature.parameters][
            len(sdfg.signature.parameters) - len(held) :
        ]
        frozen = (
            a if is_observed(sdfg, k) else arguments.snapshot(a)
            for k, a in zip(names, held, strict=True)
        )
        graph = Graph(replace(sdfg, signature=replace(sdfg.signature, captured=tuple(frozen))))
        graph._settings, graph._origin = settings, _Origin(function)
        return graph

    @property
    def sdfg(self) -> SDFG:
        return self._sdfg

    @property
    def history(self) -> tuple[Step, ...]:
        return History._of(self)

    @property
    def report(self) -> str:
        """What the last step had to say: the recipes that it used or passed over, and the like."""
        return "\n".join(self._notes)

    def undo(self) -> Graph:
        """The graph before the last step."""
        if self._before is None:
            raise Refused("There is no step to undo.", advice="See `history` for the steps.")
        return self._before

    def _after(self, step: Step, sdfg: SDFG, notes: Sequence[str] = ()) -> Graph:
        graph = Graph(sdfg)
        graph._settings, graph._notes = self._settings, tuple(notes)
        graph._before, graph._history = self, (*self._history, step)
        return graph

    @property
    def _is_automatic(self) -> bool:
        """Whether the last step was the whole automatic pipeline."""
        return any(s.name == "optimize" and "skip" not in s.options for s in self._history[-1:])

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

    def optimize(
        self, target: str = "cpu", *, skip: Collection[str] = (), **settings: Any
    ) -> Graph:
        """The automatic pipeline that a decorated call uses. The new graph keeps the settings.

        `skip` names passes, or the stage "forming" or "scheduling". No recipe is used with it.
        """
        skip, target = (skip,) if isinstance(skip, str) else tuple(skip), known_target(target)
        with self._configured(**settings), registry.taking_notes() as notes:
            if skip:
                sdfg, used = optimize(self._sdfg, Target.of(target), skip), list[Recipe]()
            else:
                sdfg, used = optimize_with_recipes(self._sdfg, Target.of(target), current_recipes())
            in_force = dict(overrides.get())
        options = {"target": target, **({"skip": skip} if skip else {}), **settings}
        graph = self._after(Step("optimize", (), options), sdfg, notes)
        graph._settings, graph._recipes = self._settings | parse_settings(settings), used
        graph._overrides = in_force
        return graph

    def tune(
        self, /, *args: Any, target: str | None = None, budget: float = 30, **kwargs: Any
    ) -> Graph:
        """The fastest schedule for these arguments that a search finds in `budget` seconds.

        It runs on copies, and checks each candidate's result. `report` says what was gained.
        """
        from dataflow.tools.isolated_call import Trial
        from dataflow.tools.tune import Search

        if not budget > 0:
            raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
        start, trial = self, Trial(self._sdfg.signature, args, kwargs)
        if self._is_automatic:
            start, target = copy(self.undo()), target or self._history[-1].options["target"]
            start._settings = self._settings
        with self._configured():
            best, notes = Search(start, target or "cpu", trial, budget).finish()
        best._notes = tuple(notes)
        return best

    def matches(self, name: str | None = None) -> list[Match]:
        """Every place where a transformation, or any, applies with its default options."""
        names = list(registry.REGISTRY) if name is None else [name]
        found = [e.match for each in names for e in self.explain(each) if e.applies]
        order = {node: position for position, node in enumerate(self._sdfg.walk())}
        return Matches(sorted(found, key=lambda match: [order[node] for node in match.nodes]))

    def explain(self, name: str) -> list[Explanation]:
        """For each candidate, why a transformation applies or not."""
        return Explanations(self._explained(name, None))

    def _explained(self, name: str, at: Match | None) -> list[Explanation]:
        with self._configured(debugprint=False, dump_ir=False):
            outcomes = self._outcomes(name, at, {})
            return [Explanation(m, r if isinstance(r, Refused) else None) for m, r in outcomes]

    def _tried(self, name: str, nodes: tuple[Node, ...]) -> Explanation:
        return self._explained(name, Match(name, nodes))[0]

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
        outcomes, said = [], {}
        with self._configured(), registry.taking_notes() as notes:
            for match, result in self._outcomes(name, at, options):
                outcomes.append((match, result))
                said[match], notes[:] = tuple(notes), []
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
        step = Step(name, tuple(node.id for node in match.nodes), options)
        return self._after(step, sdfg, said[match])

    def recipe(
        self, at: Any = None, *, target: str = "cpu", path: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """The history as a recipe, or with `at` a template for that kernel. `path` saves it too.

        A template is for the target that the graph was optimised for, else for `target`.
        """
        data = self._steps() if at is None else self._template(at, known_target(target))
        data = json.loads(text := json.dumps({"version": VERSION} | data, indent=2))
        if path is not None:
            Path(path).write_text(f"{text}\n", "utf-8")
        return data

    def _steps(self) -> dict[str, Any]:
        graph, steps = self, list[Any]()
        while before := graph._before:
            if graph._recipes:
                cause = f"The recipe {graph._recipes[0].name!r} is part of this history."
                raise Refused(cause, advice="Keep that one, or export a kernel with `at=`.")
            step, graph = graph._history[-1], before
            steps.insert(0, recorded(before._sdfg, step.name, step.at, step.options))
        return {"name": self._sdfg.name, "operator": self._sdfg.name, "steps": steps}

    def _template(self, at: Any, target: str) -> dict[str, Any]:
        start, at = self, at.nodes[0] if isinstance(at, Match) and at.nodes else at
        if self._is_automatic:
            start, target = self.undo(), self._history[-1].options["target"]
        if any(step.name not in ("simplify", "lower") for step in start._history):
            return self._steps()  # only they lead to this kernel
        at = at.source.line if isinstance(at, Node) and at.source else at
        with self._configured(debugprint=False, dump_ir=False):
            data = template(
                start._sdfg, Target.of(target), self._recipes, lambda node: _is_at((node,), at)
            )
        if data is None:
            advice = "Give the line of a statement that becomes a loop nest."
            raise Refused(f"There is no kernel at {at!r}.", advice=advice)
        return data

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its history as JSON, for `df.load`. All of it is written, or none."""
        from dataflow.serialize import documents

        documents.save(Path(path), [graph._stage() for graph in self._lineage()])

    def _lineage(self) -> list[Graph]:
        """The graph as written, and the one after each step."""
        graphs = [self]
        while before := graphs[-1]._before:
            graphs.append(before)
        return graphs[::-1]

    def __getstate__(self) -> tuple[list[Graph], dict[str, Any]]:
        """The earliest graphs go first, so that a long history needs no deep recursion."""
        return self._lineage()[:-1], vars(self)

    def __setstate__(self, state: tuple[list[Graph], dict[str, Any]]) -> None:
        vars(self).update(state[1])

    def _stage(self) -> Stage:
        from dataflow.serialize.schema import Stage

        step = self._history[-1] if self._history else Step("")
        said = self._notes, tuple(self._recipes)
        return Stage(self._sdfg, self._settings, step.name, step.at, step.options, *said)

    def cost(self, at: Any = None) -> Cost:
        """Work, bytes moved and peak memory as sympy formulas: of the graph, or of one scope."""
        from dataflow.analysis.symbolic_cost import cost  # sympy is slow to import

        if at is None:
            return cost(self._sdfg.body)
        at = at.nodes[0] if isinstance(at, Match) and at.nodes else at
        for node in self._sdfg.walk():
            if (node.regions or isinstance(at, Node)) and _is_at((node,), at):
                return cost((node,))
        raise ValueError(f"there is no loop or map at {at!r}")

    def validate(self, *, deep: bool = False) -> None:
        """Raise if an invariant of the IR is broken. `deep` also analyses each map for races."""
        verify(self._sdfg)
        if deep:
            verify_parallelism(self._sdfg)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run in the reference interpreter."""

        def interpret(*leaves: Any) -> Any:
            with self._configured():  # the math mode says which reductions keep their order
                interpreter = Interpreter(self._sdfg, leaves)
            return interpreter.run()

        return arguments.checked_call(self._sdfg.signature, interpret, args, kwargs)

    def check(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Verdict:
        """Compare with the plain function, on copies. A difference is traced to its step and pass.

        The verdict is true if they agree. `target` is by default that of the last `optimize`.
        """
        from dataflow.tools.check import Inquiry
        from dataflow.tools.isolated_call import Trial

        trial = Trial(self._sdfg.signature, args, kwargs)
        return Inquiry(self, self._target(target), trial).verdict()

    def profile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Profile:
        """Time, bytes and arithmetic for each kernel, against the roofline. It runs on copies.

        Like `compile` it does not optimise. `target` is by default that of the last `optimize`.
        """
        from dataflow.display.profiles import Profile
        from dataflow.tools.isolated_call import Trial
        from dataflow.tools.profiling.kernels import measured

        trial, target = Trial(self._sdfg.signature, args, kwargs), self._target(target)
        with self._configured():
            sdfg = numbered(self._scheduled(target, {}))
            return Profile(sdfg, target, *measured(sdfg, target, trial))

    def _target(self, asked: str | None) -> str:
        targets = [step.options["target"] for step in self._history if step.name == "optimize"]
        return known_target(asked or ["cpu", *targets][-1])

    def _with(self, sdfg: SDFG) -> Graph:
        """What one of the passes of a step made of this graph."""
        return self._after(Step("pass"), sdfg)

    def compile(self, target: str = "cpu", **settings: Any) -> Executable:
        """A callable. It lowers and maps to the target, and does not optimise."""
        with self._configured(**settings):
            return Executable(self._scheduled(target, settings), target)

    def code(self, target: str = "cpu", **settings: Any) -> str:
        """The source: a C file, or all the kernels as one OpenCL or CUDA file."""
        with self._configured(**settings):
            return Code._of(source_of(self._scheduled(target, settings), target), target)

    def export(
        self,
        folder: str | os.PathLike[str],
        target: str = "cpu",
        *,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        """Write a C project that needs no Python: program.h, its sources, CMakeLists.txt, main.c.

        It lowers and maps to the target, and does not optimise. `name` begins each C name, in the
        place of the function's. No file is replaced but one that an export left as it is.
        """
        from dataflow.codegen.export.project import SHARES, export

        graph, shares = self, {"threads": overrides.get().get("threads", SHARES)}
        graph_settings = shares | self._settings | settings
        if self._overrides is not None and "threads" not in self._overrides:
            if target == self._history[-1].options["target"] == "cpu":  # for this machine's cores
                again = {**self._history[-1].options, **self._overrides}
                graph = self.undo().optimize(**again, threads=graph_settings["threads"])
        with compiling(graph_settings):
            sdfg = graph._scheduled(target, settings)
            with recipe_flags(sdfg, target):
                export(sdfg, Path(folder), target, name)

    def _scheduled(self, target: str, settings: Mapping[str, Any]) -> SDFG:
        """A graph that has a history keeps it, unless this very call names a recipe."""
        is_open = not self._history or not settings.keys().isdisjoint(("recipe", "recipe_dir"))
        if recipes := current_recipes() if is_open else ():
            sdfg, used = optimize_with_recipes(self._sdfg, Target.of(target), recipes)
            if used:
                return sdfg
        return registry.log_and_verify(
            "schedule", self._sdfg, scheduled(self._sdfg, Target.of(target))
        )

    def explore(self) -> Explorer:
        """A notebook widget that shows this graph and transforms it. Its `graph` is the result."""
        from dataflow.display.explorer import Explorer  # networkx is slow to import

        return Explorer(self)

    def __repr__(self) -> str:
        return repr(self._sdfg)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from dataflow.display.drawing import Drawing

        return Drawing(self._sdfg).bundle(repr(self))


def diff(before: Graph, after: Graph, /) -> Difference:
    """What changed from one graph to another. It is false if nothing did."""
    from dataflow.display.difference import Difference

    for graph in (before, after):
        if not isinstance(graph, Graph):
            raise TypeError(f"diff takes two graphs, not {type(graph).__name__}")
    return Difference(before.sdfg, after.sdfg)


def load(path: str | os.PathLike[str], callbacks: Mapping[str, Any] | None = None) -> Graph:
    """A saved graph, with its history. `callbacks` binds what the file holds only by name."""
    if not isinstance(callbacks, Mapping | None):
        raise TypeError(f"callbacks must be a dict by name, not a {type(callbacks).__name__}")
    return opened(Path(path), callbacks or {})


def opened(path: Path, callbacks: Mapping[str, Any] | None) -> Graph:
    """With None for `callbacks`, it serves for all but running them."""
    from dataflow.serialize import documents

    with compiling({}):
        first, *others = documents.load(path, callbacks)
    graph = Graph(first.sdfg)
    graph._settings = dict(first.settings)
    for stage in others:
        graph = graph._after(Step(stage.step, stage.at, stage.options), stage.sdfg, stage.notes)
        graph._settings, graph._recipes = dict(stage.settings), stage.recipes
    return graph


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
