"""The registry of transformations, and the logging and recipe options around each step.

A transformation is a function that returns a new graph or raises `Refused`.
"""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.verify import verify
from dataflow.settings import config
from dataflow.support import progress
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.dumps import dump

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., SDFG])
SEE_MATCHES = "See `matches()` for what applies."


class Transformation(Frozen):
    """A registered function, with the node classes and options from its signature."""

    function: Callable[..., SDFG]
    kinds: tuple[Any, ...]  # the class of each node that it takes
    options: Mapping[str, Any]  # with their defaults
    keeps_result: bool = True  # whether the new graph computes what the old one did

    @property
    def name(self) -> str:
        return self.function.__name__

    def candidates(self, sdfg: SDFG) -> Iterator[tuple[n.Node, ...]]:
        """Yield the nodes or pairs to try, in program order. A pair lies in one region."""
        if not self.kinds:
            yield ()
            return
        for node in sdfg.walk():
            if isinstance(node, self.kinds[0]) and len(self.kinds) == 1:
                yield (node,)
            elif isinstance(node, self.kinds[0]):
                _, region, position = sdfg.place(node)
                later = [x for x in region[position + 1 :] if isinstance(x, self.kinds[1])]
                yield from ((node, o) for o in later if o is later[0] or shares_data(node, o))

    def check_options(self, options: Mapping[str, Any]) -> None:
        if option := min(options.keys() - self.options.keys(), default=None):
            raise TypeError(f"{self.name} has no option {option!r}{hint(option, self.options)}")

    def __call__(self, sdfg: SDFG, *nodes: n.Node, **options: Any) -> SDFG:
        """Apply the transformation. The cause of a refusal is rewritten in the user's names."""
        try:
            result = self.function(sdfg, *nodes, **options)
        except Refused as refusal:
            refusal.cause = sdfg.signature.in_user_names(refusal.cause)
            refusal.args = (refusal.cause,)
            raise
        if not isinstance(result, SDFG):
            raise TypeError(f"{self.name} must return a graph or raise Refused, not {result!r}")
        if result is sdfg:
            cause = f"{self.name} finds nothing to change."
            source = nodes[0].source if nodes else None
            raise Refused(cause, source, SEE_MATCHES)
        return log_and_verify(self.name, sdfg, result)


REGISTRY: dict[str, Transformation] = {}


def transformation(function: F) -> F:
    """Register `function(sdfg, *nodes, **options)` under its name.

    It takes up to two nodes, each annotated with its class, and every option has a default.
    It returns a new graph, or raises `Refused`.
    """
    name = function.__name__
    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    options = {p.name: p.default for p in parameters if p.default is not p.empty}
    kinds = tuple(p.annotation for p in parameters if p.default is p.empty)
    classes = [c for kind in kinds for c in getattr(kind, "__args__", [kind])]
    if len(kinds) > 2 or not all(isinstance(c, type) and issubclass(c, n.Node) for c in classes):
        raise TypeError(
            f"{name} must take a graph, then up to two nodes annotated with classes from "
            "dataflow.ir, then options with defaults"
        )
    if name in REGISTRY and REGISTRY[name].function.__module__.startswith("dataflow."):
        raise ValueError(f"{name} is the name of a built-in transformation; choose another")
    REGISTRY[name] = Transformation(function, kinds, options)
    return function


def changing_result(function: F) -> F:
    """Register a transformation that makes a graph of another function, such as its derivative."""
    name = transformation(function).__name__
    REGISTRY[name] = REGISTRY[name].but(keeps_result=False)
    return function


def keeping_result() -> list[str]:
    """List the transformations that leave a graph's result as it is."""
    return [name for name, each in REGISTRY.items() if each.keeps_result]


def named(name: str) -> Transformation:
    """Look up a transformation, or raise ValueError with the nearest names."""
    if name not in REGISTRY:
        raise ValueError(f"there is no transformation {name!r}{hint(name, REGISTRY)}")
    return REGISTRY[name]


def hint(name: str, known: Collection[str]) -> str:
    """Return a "did you mean" suffix for the message about an unknown name."""
    near = difflib.get_close_matches(name, known) or sorted(set(known))
    return f"; did you mean {' or '.join(near)}?" if near else ""


def log_and_verify(name: str, before: SDFG, after: SDFG) -> SDFG:
    """Log, dump and verify one step, if the settings ask for that."""
    progress.report(f"in the pass {_running.get() or name}")
    if after is before:
        return after
    if config.debugprint:
        changes = difflib.unified_diff(repr(before).splitlines(), repr(after).splitlines(), n=0)
        lines = [line for line in list(changes)[2:] if line[0] in "+-"]
        print(f"{name} changed {before.name}:", *lines, sep="\n  ", file=sys.stderr)
    if config.dump_ir:
        dump(after.name, f"{name}.txt", f"{after!r}\n")
    if config.validate:
        verify(after)
    if watcher := _watcher.get():
        watcher(name, after)
    return after


_watcher: ContextVar[Callable[[str, SDFG], object] | None] = ContextVar("watcher", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: T) -> Iterator[T]:
    """Give a context variable a value inside a `with` block."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def watching(watcher: Callable[[str, SDFG], object]) -> AbstractContextManager[object]:
    """Call `watcher` with the name and result of each step, and of each pass after its steps."""
    return _setting(_watcher, watcher)


_running: ContextVar[str] = ContextVar("running", default="")


def run_pass(name: str, step: Callable[[SDFG], SDFG], sdfg: SDFG) -> SDFG:
    """Run a pass under the name by which a recipe can disable it for a kernel."""
    with _setting(_running, name):
        return log_and_verify(name, sdfg, step(sdfg))


def kernel_options(sdfg: SDFG, node: n.Node, step: str = "") -> AbstractContextManager[None]:
    """Put in force the settings that a recipe gave the kernel around a node.

    It refuses if the recipe has disabled the running pass or this step.
    """
    around = (dict(x.options) for x in sdfg.ancestors(node) if isinstance(x, n.Nested))
    if not (options := next(filter(None, around), None)):
        return nullcontext()
    is_optional = getattr(node, "schedule", None) is n.Schedule.UNSCHEDULED
    if _running.get() in options["disable"] or (is_optional and step in options["disable"]):
        raise Refused("A recipe has disabled this pass.", node.source)
    return config.override(**dict(options["attrs"]))


def has_kernel_options(sdfg: SDFG) -> bool:
    """Return whether a recipe has given settings to any kernel."""
    return sdfg.contains(n.Nested) and any(getattr(node, "options", ()) for node in sdfg.walk())


_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(text: str) -> None:
    """Add a line to the step's report, for something that the new graph does not show."""
    if (notes := _notes.get()) is not None:
        notes.append(text)
    if config.debugprint:
        print(text, file=sys.stderr)


def is_taking_notes() -> bool:
    """Return whether `note` has a reader, for a report that is costly to work out."""
    return _notes.get() is not None or config.debugprint


def taking_notes() -> AbstractContextManager[list[str]]:
    """Collect in a list what `note` reports inside a `with` block."""
    return _setting(_notes, list[str]())


def shares_data(first: n.Node, second: n.Node) -> bool:
    """Return whether two nodes read or write a common container."""
    return not (first.reads | first.writes).isdisjoint(second.reads | second.writes)
