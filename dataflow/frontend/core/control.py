"""Structured control flow over abstract values: branches, early exits and loops.

Each construct interprets its paths separately, and merges their values and heap changes in a Join.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from dataflow.analysis.bounds import Facts
from dataflow.frontend.core.emitter import Emitter, Jump
from dataflow.frontend.core.heap import Mark, Outcome
from dataflow.frontend.core.join_storage import Planner
from dataflow.frontend.core.joins import Join, require_same_keys
from dataflow.frontend.core.values import (
    Choice,
    NeedsStatic,
    PathEnds,
    Value,
    dynamic_parts,
)
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import FALSE, TRUE, equal, negate
from dataflow.ir.pytree import map_members
from dataflow.ir.term import Expr

Code = Callable[[], Value]
PASSES = 8  # over a loop's body, for its loop-carried types to reach a fixed point


class _Side(NamedTuple):
    """One side of a branch, after it has been interpreted."""

    condition: Expr
    nodes: list[n.Node]
    falls_through: bool
    outcome: Outcome
    facts: Facts


def choose(emitter: Emitter, condition: Expr, then: Code, otherwise: Code) -> Value:
    """Emit an if-else, and return the joined value of its two sides.

    If the condition is known, only one side is interpreted.
    """
    condition = emitter.known(condition)
    if condition in (TRUE, FALSE):
        return then() if condition == TRUE else otherwise()
    mark, heap, sides = len(emitter.names.log), emitter.heap, []
    before = heap.mark()
    for code, taken in ((then, condition), (otherwise, negate(condition))):
        start = heap.mark()
        with emitter.region(emitter.facts.assuming(taken)) as nodes:
            falls_through, value = emitter.attempt(code)
            outcome = heap.outcome(value, start)
            sides.append(_Side(taken, nodes, falls_through, outcome, emitter.facts))
        heap.undo(start)
    if all(side.falls_through for side in sides):
        join = _plan(emitter, mark, before, [side.outcome for side in sides])
        regions = [(*side.nodes, *_stores(emitter, join, side.outcome)) for side in sides]
        emitter.emit(n.Branch(condition, *regions))
        return join.load()

    # One side leaves, so the other simply follows it, and what that defines stays in scope.
    leaving, rest = reversed(sides) if sides[0].falls_through else sides
    if len(leaving.nodes) == 1 and isinstance(leaving.nodes[0], n.Check):
        emitter.nodes.append(leaving.nodes[0].but(condition=negate(leaving.condition)))
    else:
        emitter.emit(n.Branch(leaving.condition, tuple(leaving.nodes)))
    emitter.nodes += rest.nodes
    emitter.facts = rest.facts
    if not rest.falls_through:
        raise PathEnds
    for mutable, contents in rest.outcome.changes.items():
        heap.change(mutable.thing)
        mutable.fill(contents)
    return rest.outcome.value


def each(emitter: Emitter, value: Value, use: Callable[[Value], Value]) -> Value:
    """Call `use` with every Choice in a value resolved, by branching on their tags."""
    choice = next((part for part in dynamic_parts(value) if isinstance(part, Choice)), None)
    if choice is None:
        return use(value)

    def options_from(place: int) -> Value:
        def this() -> Value:
            return each(emitter, _resolved(value, choice, choice.options[place]), use)

        if place == len(choice.options) - 1:
            return this()
        return choose(emitter, equal(choice.tag, place), this, lambda: options_from(place + 1))

    return options_from(0)


def each_of(emitter: Emitter, values: Sequence[Value], use: Callable[..., Value]) -> Value:
    """Like `each` on several values, but leave the Choices nested inside them unresolved."""
    if (choice := next((value for value in values if isinstance(value, Choice)), None)) is None:
        return use(*values)

    def resolved(option: Value) -> Value:
        return each_of(emitter, [option if value is choice else value for value in values], use)

    places = Choice(choice.tag, tuple(range(len(choice.options))))
    return each(emitter, places, lambda place: resolved(choice.options[place]))


def _resolved(value: Value, choice: Choice, option: Value) -> Value:
    """Return a value with one Choice replaced by one of its options, at any depth."""
    if value is choice:
        return option
    if choice not in dynamic_parts(value):
        return value
    if isinstance(value, slice):
        return slice(*_resolved((value.start, value.stop, value.step), choice, option))
    return map_members(lambda item: _resolved(item, choice, option), value)


def leave(emitter: Emitter, label: str, value: Value) -> NoReturn:
    """Emit a jump to the end of the nested graph `label`, with `value` as its result."""
    exit = emitter.emit(n.Exit(label))
    assert isinstance(exit, n.Exit)
    heap, start = emitter.heap, emitter.marks[label]
    emitter.jumps.append(Jump(exit, value, heap.frozen(heap.outcome(value, start), start)))
    raise PathEnds


def nested(emitter: Emitter, name: str, code: Callable[[str], Value]) -> Value:
    """Emit code that may `leave` by the label it is given, and return its joined result.

    No Nested node is needed if the only exit is at the end.
    """
    mark, start = len(emitter.names.log), len(emitter.nodes)
    facts, source = emitter.facts, emitter.source
    label = emitter.names.fresh(name)
    emitter.marks[label] = emitter.heap.mark()
    emitter.attempt(lambda: leave(emitter, label, code(label)))
    emitter.source = source
    jumps = [jump for jump in emitter.jumps if jump.exit.label == label]
    emitter.jumps[:] = [jump for jump in emitter.jumps if jump.exit.label != label]
    if not jumps:
        raise PathEnds
    if len(jumps) == 1 and jumps[0].exit is emitter.nodes[-1]:
        emitter.nodes.pop()
        return jumps[0].value
    body, emitter.facts = emitter.nodes[start:], facts
    del emitter.nodes[start:]
    emitter.heap.undo(emitter.marks[label])
    join = _plan(emitter, mark, emitter.marks[label], [jump.outcome for jump in jumps])
    ends: dict[n.Node, n.Region] = {
        a.exit: (*_stores(emitter, join, a.outcome), a.exit) for a in jumps
    }
    emitter.emit(n.Nested(label, rewrite(body, ends.get)))
    return join.load()


def repeat(
    emitter: Emitter, axis: n.Axis | None, carried: Value, body: Callable[[Value], Value]
) -> Join:
    """Emit a loop over an axis, or an endless one, and return the Join of its carried values.

    `body` maps the loop-carried values to their next ones. It is interpreted again, with a wider
    Join, until their types reach a fixed point.
    """
    samples, inner = [Outcome(carried, {})], frozenset([axis.name] if axis else [])
    if type(carried) is dict:  # each iteration gives a new one, which need not cost a pass
        samples.append(Outcome(dict(carried), {}))
    before = emitter.heap.mark()
    for _ in range(PASSES):
        restore, mark, start = emitter.checkpoint(), len(emitter.names.log), emitter.heap.mark()
        join = Join(Planner(emitter, inner, before, numbers_vary=True), samples, emitter.hint)
        join.store(samples[0])
        with emitter.region(emitter.facts.within([axis] if axis else []), loop=True) as nodes:
            falls_through, value = emitter.attempt(lambda: body(join.load()))  # noqa: B023
            outcome = emitter.heap.outcome(value, start)
            emitter.heap.undo(start)
            fits = not falls_through or join.accepts(outcome)
            if fits and falls_through:
                emitter.attempt(partial(join.store, outcome))
        if fits:
            emitter.emit(n.Loop((axis,), tuple(nodes)) if axis else n.While(tuple(nodes)))
            return join
        require_same_keys({m: (m.contents(), new) for m, new in outcome.changes.items()})
        samples.append(outcome)
        inner |= set(emitter.names.log[mark:])
        restore()
    cause = "A variable of this loop takes a new type or rank in every iteration."
    raise NeedsStatic(
        cause, advice="Give it one type and rank throughout, and grow a list by append."
    )


def _plan(emitter: Emitter, mark: int, since: Mark, outcomes: Sequence[Outcome]) -> Join:
    """Plan the Join of some paths, in which the names made since `mark` are not visible."""
    return Join(
        Planner(emitter, frozenset(emitter.names.log[mark:]), since), outcomes, emitter.hint
    )


def _stores(emitter: Emitter, join: Join, outcome: Outcome) -> n.Region:
    """Return the nodes that store one path's outcome in a Join."""
    with emitter.region(emitter.facts) as nodes:
        emitter.attempt(lambda: join.store(outcome))
    return tuple(nodes)
