"""`Graph`, the public interface to an SDFG and its history."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from dataflow import history
from dataflow.analysis.legality import verify_parallelism
from dataflow.calling import arguments
from dataflow.calling.executable import Executable
from dataflow.display.code import Code
from dataflow.display.listings import Explanations, History, Matches
from dataflow.errors import Refused
from dataflow.frontend.build_graph import is_observed
from dataflow.history import Revision, Step
from dataflow.interpreter import Interpreter
from dataflow.ir.edit import numbered
from dataflow.ir.nodes import Node
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import known_target
from dataflow.ir.verify import Unreduced, unreduced, verify
from dataflow.matching import Explanation, Match, is_at
from dataflow.settings import compiling, overrides
from dataflow.tools.isolated_call import Trial
from dataflow.transformations.framework import registry
from dataflow.transformations.recipes.search import recipe_flags

# These are slow to import, so each method imports what it needs.
if TYPE_CHECKING:
    from dataflow.analysis.symbolic_cost import Cost
    from dataflow.display.difference import Difference
    from dataflow.display.explorer import Explorer
    from dataflow.display.profiles import Profile
    from dataflow.tools.check import Verdict

_graphs: WeakValueDictionary[Revision, Graph] = WeakValueDictionary()


def graph_of(revision: Revision) -> Graph:
    """Return the one `Graph` of a revision, so that `g.lower().undo() is g`."""
    graph = Graph.__new__(Graph)
    graph._revision = revision
    return _graphs.setdefault(revision, graph)


class Graph:
    """An SDFG and its history. It is immutable: every method that transforms returns a new one."""

    def __init__(self, sdfg: SDFG) -> None:
        self._revision = Revision(numbered(sdfg))
        _graphs[self._revision] = self

    @staticmethod
    def _of(sdfg: SDFG, settings: dict[str, Any], function: Callable[..., Any]) -> Graph:
        """Start the history of a function's SDFG, with a snapshot of the global arrays it reads.

        An array is not copied if the caller could tell the copy from the original.
        """
        captured = sdfg.signature.captured
        parameters = sdfg.signature.parameters[len(sdfg.signature.parameters) - len(captured) :]
        snapshots = tuple(
            array if is_observed(sdfg, p.name) else arguments.snapshot(array)
            for p, array in zip(parameters, captured, strict=True)
        )
        sdfg = replace(sdfg, signature=replace(sdfg.signature, captured=snapshots))
        return graph_of(Revision(numbered(sdfg), settings, function=function))

    @property
    def sdfg(self) -> SDFG:
        return self._revision.sdfg

    @property
    def history(self) -> tuple[Step, ...]:
        """The steps that led to this graph, from the first."""
        return History._of(self._revision)

    @property
    def report(self) -> str:
        """The notes of the last step, such as the recipes that it used or skipped."""
        return "\n".join(self._revision.notes)

    def undo(self) -> Graph:
        """Return the graph before the last step."""
        if self._revision.previous is None:
            raise Refused("There is no step to undo.", advice="See `history` for the steps.")
        return graph_of(self._revision.previous)

    def simplify(self, *, skip: Collection[str] = ()) -> Graph:
        """Run the simplifying passes to a fixed point, except those named in `skip`."""
        return graph_of(self._revision.simplify(skip))

    def lower(self) -> Graph:
        """Lower the graph to the Reduced IR."""
        return graph_of(self._revision.lower())

    def unreduced(self) -> list[Unreduced]:
        """List the features of this graph that the Reduced IR lacks."""
        return unreduced(self.sdfg)

    def optimize(
        self, target: str = "cpu", *, skip: Collection[str] = (), **settings: Any
    ) -> Graph:
        """Run the automatic pipeline that a decorated call uses. The result keeps the settings.

        `skip` names passes, or the stage "forming" or "scheduling". No recipe is used with it.
        """
        return graph_of(self._revision.optimize(target, skip, **settings))

    def tune(
        self, /, *args: Any, target: str | None = None, budget: float = 30, **kwargs: Any
    ) -> Graph:
        """Search for `budget` seconds, and return the fastest schedule found for these arguments.

        It runs on copies, and checks each candidate's result. `report` says what was gained.
        """
        from dataflow.tools.tune import tune

        if not budget > 0:
            raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
        trial = Trial(self.sdfg.signature, args, kwargs)
        return graph_of(tune(self._revision, target, trial, budget))

    def matches(self, name: str | None = None) -> list[Match]:
        """List every place where a transformation, or any, applies with its default options.

        `differentiate`, which changes the result, is listed only by name.
        """
        names = registry.keeping_result() if name is None else [name]
        found = [match for each in names for match in self._revision.matches(each)]
        order = {node: position for position, node in enumerate(self.sdfg.walk())}
        return Matches(sorted(found, key=lambda match: [order[node] for node in match.nodes]))

    def explain(self, name: str) -> list[Explanation]:
        """Say for each candidate place whether a transformation applies, and if not, why."""
        return Explanations(self._revision.explain(name))

    def apply(self, transformation: Match | str, /, at: Any = None, **options: Any) -> Graph:
        """Apply a match, or a transformation by name, or raise `Refused`.

        `at` is a node, a match, a loop variable's name or a source line number. It may be left
        out where the transformation applies at just one place.
        """
        if isinstance(transformation, Match):
            transformation, at = transformation.name, transformation
        elif not isinstance(transformation, str):
            raise TypeError(f"apply takes a name or one match, not {type(transformation).__name__}")
        return graph_of(self._revision.apply(transformation, at, options))

    def recipe(
        self, at: Any = None, *, target: str = "cpu", path: str | os.PathLike[str] | None = None
    ) -> dict[str, Any]:
        """Return the history as a recipe, or with `at` a template for that kernel.

        With `path`, it is saved too. A template is for the target that the graph was optimised
        for, else for `target`.
        """
        if at is None:
            data = history.history_recipe(self._revision)
        else:
            data = history.kernel_recipe(self._revision, _first_node(at), known_target(target))
        return history.save_recipe(data, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its history as JSON, for `df.load`. The write is atomic."""
        from dataflow.serialize import documents

        documents.save(Path(path), history.to_stages(self._revision))

    def __reduce__(self) -> tuple[Any, ...]:
        return graph_of, (self._revision,)

    def cost(self, at: Any = None) -> Cost:
        """Return the work, bytes moved and peak memory of the graph or a scope, as formulas."""
        from dataflow.analysis.symbolic_cost import cost

        if at is None:
            return cost(self.sdfg.body)
        at = _first_node(at)
        for node in self.sdfg.walk():
            if (node.regions or isinstance(at, Node)) and is_at((node,), at):
                return cost((node,))
        raise ValueError(f"there is no loop or map at {at!r}")

    def validate(self, *, deep: bool = False) -> None:
        """Raise if an invariant of the IR is broken. `deep` also analyses each map for races."""
        verify(self.sdfg)
        if deep:
            verify_parallelism(self.sdfg)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph in the reference interpreter."""
        return self._revision.run(Interpreter, *args, **kwargs)

    def check(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Verdict:
        """Compare with the plain function, on copies. A difference is traced to its step and pass.

        The verdict is true if they agree. `target` is by default that of the last `optimize`.
        """
        from dataflow.tools.check import Checker

        trial = Trial(self.sdfg.signature, args, kwargs)
        return Checker(self._revision, history.target_of(self.history, target), trial).verdict()

    def profile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Profile:
        """Measure each kernel's time, bytes and arithmetic against the roofline, on copies.

        Like `compile` it does not optimise. `target` is by default that of the last `optimize`.
        """
        from dataflow.display.profiles import Profile
        from dataflow.tools.profiling.kernels import measured

        trial = Trial(self.sdfg.signature, args, kwargs)
        target = history.target_of(self.history, target)
        with self._revision.configured():
            sdfg = numbered(self._revision.scheduled(target))
            return Profile(sdfg, target, *measured(sdfg, target, trial))

    def compile(self, target: str = "cpu", **settings: Any) -> Executable:
        """Compile the graph to a callable. It lowers and maps to the target, without optimising."""
        return self._revision.compile(target, **settings)

    def code(self, target: str = "cpu", **settings: Any) -> str:
        """Return the generated source: a C file, or all the kernels as one OpenCL or CUDA file."""
        return Code._of(self._revision.code(target, **settings), target)

    def export(
        self,
        folder: str | os.PathLike[str],
        target: str = "cpu",
        *,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        """Write a C project that needs no Python: program.h, its sources, CMakeLists.txt, main.c.

        It lowers and maps to the target, and does not optimise. `name` is the prefix of each C
        name, by default the function's. It replaces only unedited files of an earlier export.
        """
        from dataflow.codegen.export.project import PORTABLE_CHUNKS, export

        last = self._revision
        in_force = {
            "threads": overrides.get().get("threads", PORTABLE_CHUNKS),
            **last.settings,
            **settings,
        }
        if last.previous and last.overrides is not None and "threads" not in last.overrides:
            # It was optimised for this machine's cores, which the project must not depend on.
            if target == last.step.options["target"] == "cpu":
                options = {**last.step.options, **last.overrides}
                last = last.previous.optimize(**options, threads=in_force["threads"])
        with compiling(in_force):
            sdfg = last.scheduled(target, settings)
            with recipe_flags(sdfg, target):
                export(sdfg, Path(folder), target, name)

    def explore(self) -> Explorer[Graph]:
        """Return a notebook widget that shows and transforms this graph. See its `graph`."""
        from dataflow.display.explorer import Explorer

        return Explorer(self._revision, graph_of)

    def __repr__(self) -> str:
        return repr(self.sdfg)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from dataflow.display.drawing import Drawing

        return Drawing(self.sdfg).bundle(repr(self))


def diff(before: Graph, after: Graph, /) -> Difference:
    """Return what changed from one graph to another. The result is false if nothing did."""
    from dataflow.display.difference import Difference

    for graph in (before, after):
        if not isinstance(graph, Graph):
            raise TypeError(f"diff takes two graphs, not {type(graph).__name__}")
    return Difference(before.sdfg, after.sdfg)


def load(path: str | os.PathLike[str], callbacks: Mapping[str, Any] | None = None) -> Graph:
    """Read a saved graph with its history. `callbacks` binds what the file holds only by name."""
    if not isinstance(callbacks, Mapping | None):
        raise TypeError(f"callbacks must be a dict by name, not a {type(callbacks).__name__}")
    return opened(Path(path), callbacks or {})


def opened(path: Path, callbacks: Mapping[str, Any] | None) -> Graph:
    """Read a saved graph. If `callbacks` is None, a missing one fails only when it is called."""
    from dataflow.serialize import documents

    with compiling({}):
        return graph_of(history.from_stages(documents.load(path, callbacks)))


def _first_node(at: Any) -> Any:
    """Replace a match by its first node, and leave any other selector as it is."""
    return at.nodes[0] if isinstance(at, Match) and at.nodes else at
