"""Compiles calls of `df.callback`, and of the standard library's clocks and random numbers."""

from __future__ import annotations

import random
import time
from functools import partial
from typing import Any, NoReturn

from dataflow.api.callbacks import Callback
from dataflow.calling.flattening import mutable_objects
from dataflow.calling.write_back import Entry
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.control import each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.values import (
    Array,
    Proxy,
    Scalar,
    Value,
    is_number,
    is_static,
    statically,
)
from dataflow.frontend.python.callback_checks import Checked
from dataflow.frontend.python.callback_effects import Effects
from dataflow.frontend.registry import primitive
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.pytree import Record, members, unflatten
from dataflow.settings import config


class Undescribed(Proxy):
    """The result of a callback without `returns`, which can only be dropped."""

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = "The result of this callback is used, but its type is not known."
        raise UnsupportedError(cause, advice="Describe it, as in df.callback(f, returns=float).")

    is_none = get_item = set_item = attribute = as_result = refuse


@primitive(Callback.__call__)
def call_back(emitter: Emitter, callback: Callback, /, *args: Value, **kwargs: Value) -> Value:
    """Emit a call of a callback, with a result shaped as its `returns` describes."""

    def example(returns: Value) -> Value:
        if isinstance(returns, tuple):
            return tuple(map(example, returns))
        if isinstance(returns, type) and is_number(zero := statically(returns, 0)):
            return zero
        return None if returns is None else emitter.call(returns, args, kwargs)

    function = callback if callback.vjp else callback.function  # so that its rule can be found
    structure, leaves = host_calls.split(example(callback.returns))
    fresh = [emitter.allocate(x.dtype, x.shape) if isinstance(x, Array) else x for x in leaves]
    result = unflatten(structure, fresh)
    results, heap = emitter.exits, emitter.heap
    stored = tuple(item for _, contents in results.updates() for item in members(contents)[1])
    made = list(results.made_in((args, tuple(kwargs.values()), stored)))
    carried = {id(x.thing) for mark in emitter.loop_marks for x in heap.outcome(None, mark).changes}
    is_reused = any(heap.is_older(x, mark) for x in made for mark in emitter.loop_marks)
    now, written = heap.follow_reads(made), list(results.written())
    containers = mutable_objects([*args, *kwargs.values()]) + made

    def finish(checked: Checked, since: int, node: n.Node) -> None:
        """Once the graph is built, record what it reads after the call."""
        reads = emitter.environment.reads.since(since)
        checked.entries = tuple((x.name, x.place, x.keys) for x in reads if isinstance(x, Entry))
        checked.probes = tuple(x for x in reads if isinstance(x, Probe))
        copies = {x.storage.name for x in fresh if type(x) is Array}
        checked.needs_own_result = bool(copies) and _may_diverge(emitter, node, copies)
        if any(id(x) in carried or heap.last_change.get(id(x), 0) > now for x in made):
            checked.later_use = "write"
        elif is_reused or any(heap.last_read[id(x)] > now for x in made):
            checked.later_use = "read"
        numbers = {output.container for output in node.outputs if not output.shape}
        checked.needs_python_numbers = _reaches(emitter, numbers, emitter.weakly_promoted)
        checked.kept = emitter.retained_copies
        if emitter.strategy.may_recompile and config.python_steps:
            _leave_conflicts_to_steps(checked, [*reads, *written], containers, bool(made))

    def call(updates: Value) -> Value:
        updates = results.exported(updates)
        given = dict.fromkeys(host_calls.split((args, kwargs, updates))[1])
        changes = [x for x in given if isinstance(x, Array) and x.writeable]
        lent = results.lent((args, kwargs))
        outside = host_calls.outside_objects((lent, updates))
        checked = Checked(function, outside, source=emitter.source, error_modes=emitter.error_modes)
        handed = (lent, result, updates) if updates else (lent, result)
        value = host_calls.call(emitter, checked, handed, {}, result, changes)
        node = next(x for x in reversed(emitter.nodes) if isinstance(x, n.HostCall))
        # In a loop, what is read before the call is read after it too.
        since = emitter.loop_start if emitter.loop_depth else emitter.environment.reads.advance()
        emitter.at_end.append(partial(finish, checked, since, node))
        return value

    value = each(emitter, results.exported(results.updates()), call)
    return Undescribed() if result is None else value


def _leave_conflicts_to_steps(
    checked: Checked, used: list[Probe | Entry], handed: list[Value], hands_copies: bool
) -> None:
    """Refuse a callback whose source shows a change that the graph could not follow.

    `used` is what the graph has written or reads afterwards, and `handed` the containers it passes.
    """
    function = checked.function.function if type(checked.function) is Callback else checked.function
    effects = Effects(function, [x.kind for x in handed if isinstance(x, Record)])
    reads_items = any(x.is_contents or x.name.endswith("]") for x in used)
    if changed := next(filter(effects.may_change, used), None):
        deed = f"change {changed.name}"
    elif handed and effects.changes_unknown and (hands_copies or reads_items):
        deed = "change a list, a dict or an object that it is given"
    elif checked.later_use == "write" and effects.stores_anything:
        deed = "keep a list, a dict or an object that the program changes afterwards"
    elif checked.needs_own_result and (effects.returns_held or effects.stores_anything):
        deed = "return an array that is also held elsewhere"
    elif "seterr" in effects.names:
        deed = "change NumPy's error state"
    else:
        return
    raise UnsupportedError(f"The callback {checked.__name__} may {deed}.", checked.source)


def _reaches(emitter: Emitter, sources: set[str], targets: set[str]) -> bool:
    """Whether one of some numbers flows into another, with no conversion to Python's on the way."""
    flows = [
        (emitter.memory_of(x.names), {x.defines} if x.defines else emitter.memory_of(x.writes))
        for x in (n.walk(emitter.nodes) if targets else ())
        if isinstance(x, n.Let | n.Tasklet | n.Transfer) and x.defines not in emitter.converted
    ]
    reached = set(sources)
    while new := {y for used, made in flows if used & reached for y in made} - reached:
        reached |= new
    return not reached.isdisjoint(targets)


def converted(emitter: Emitter, value: Value) -> Value:
    """Mark the result of `float`, `int` or `math` as Python's number, whatever it was given."""
    if not (emitter.callbacks and isinstance(value, Scalar)) or emitter.assume.knows(value.expr):
        return value
    emitter.emit(let := n.Let(emitter.names.fresh(emitter.hint), value.expr))
    emitter.converted.add(let.name)
    return Scalar(let.symbol, value.weak)


def _may_diverge(emitter: Emitter, call: n.Node, copies: set[str]) -> bool:
    """Whether the copy of a callback's result, or its original, may change while it is in use."""

    memory = emitter.memory_of

    def changes_what_python_holds(node: n.Node) -> bool:
        return bool(memory(node.writes) & visible) or node.has(Effect.RUNS_USER_CODE)

    if copies & memory(emitter.assigned):
        return True
    nodes = list(n.walk(emitter.nodes))
    regions = [emitter.nodes, *(region for node in nodes for region in node.regions)]
    if not (region := next((region for region in regions if call in region), None)):
        return False  # it was emitted by an attempt that was rolled back
    later = region[region.index(call) + 1 :]
    parameters = {container.name for container in emitter.environment.parameters.containers}
    visible = parameters | memory(
        x for node in nodes if Effect.RUNS_USER_CODE in node.own_effects for x in node.exposed
    )
    if any(isinstance(x, n.Bind) and copies & memory(x.exposed) for x in n.walk(later)):
        outermost = next(k for k, x in enumerate(emitter.nodes) if x is call or call in x.parents)
        return any(map(changes_what_python_holds, emitter.nodes[outermost:]))  # it may be anywhere
    uses = [k for k, node in enumerate(later) if copies & memory(node.reads | node.exposed)]
    in_use = later[: max(uses, default=-1) + 1]
    if in_use and isinstance(in_use[-1], n.Map):  # an array operation reads before it writes
        in_use = in_use[:-1]
    return any(map(changes_what_python_holds, in_use))


@primitive(Callback)
def wrap(emitter: Emitter, function: Value, returns: Value, vjp: Value = None) -> Value:
    if not (is_static(function) and is_static(vjp)):
        cause = "A function that is defined in compiled code cannot be a callback."
        raise UnsupportedError(cause, advice="Define it outside.")
    return statically(Callback, function, returns, vjp)


def _call_returning(
    example: Any, function: Any, emitter: Emitter, /, *args: Value, **kwargs: Value
) -> Any:
    """Emit a call to Python whose result has the type of `example`."""
    return host_calls.call(emitter, function, args, kwargs, example)


_FLOATS = ("random", "uniform", "gauss", "normalvariate", "lognormvariate", "expovariate")
for _example_result, _functions in (
    (0.0, [time.time, time.perf_counter, time.monotonic, time.process_time]),
    (0.0, [getattr(random, name) for name in _FLOATS]),
    (0, [random.randint, random.randrange]),
    (None, [random.seed, time.sleep]),
):
    for _function in _functions:
        _function = getattr(_function, "__func__", _function)
        primitive(_function)(partial(_call_returning, _example_result, _function))
