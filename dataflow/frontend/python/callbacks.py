"""Compiles calls of `df.callback`, and of the standard library's clocks and random numbers."""

from __future__ import annotations

import copy
import random
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dataflow.api.callbacks import Callback
from dataflow.calling import float_errors, write_back
from dataflow.calling.write_back import Entry, MutableArguments, Updates
from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.control import each
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.reads import Probe
from dataflow.frontend.core.values import Array, Proxy, Value, is_number, is_static, statically
from dataflow.frontend.registry import primitive
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.pytree import Structure, flattened, is_same, unflatten
from dataflow.support.pickling import findable


class Undescribed(Proxy):
    """The result of a callback without `returns`, which can only be dropped."""

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = "The result of this callback is used, but its type is not known."
        raise UnsupportedError(cause, advice="Describe it, as in df.callback(f, returns=float).")

    is_none = get_item = set_item = attribute = as_result = refuse


@dataclass
class Checked:
    """Calls a callback at run time, after writing back the arguments, and checks its effects.

    The callback must not change a copy, nor a value that the graph has already read for later use.
    """

    function: Callable[..., Any]
    outside: list[Any]  # objects that are passed by reference, like containers among the arguments
    entries: tuple[tuple[str, int, tuple[Any, ...]], ...] = ()  # each an Entry that is read later
    source: Source | None = None
    needs_own_result: bool = False  # else the graph's copy and the original could come to differ
    error_modes: tuple[tuple[str, str], ...] = ()  # of each `with np.errstate` around the call

    routine = "callback"

    def __post_init__(self) -> None:
        self.probes: tuple[Probe, ...] = ()  # the globals read later, which no file can hold

    def __reduce__(self) -> tuple[Any, ...]:
        rest = self.outside, self.entries, self.source, self.needs_own_result, self.error_modes
        return Checked, (findable(self.function), *rest)

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "callback")

    def __call__(self, arguments: Any, expected: Any, updates: Updates = ()) -> Any:
        lent = write_back.current.get()
        write_back.write_back(updates)
        entries = [*map(Entry._make, self.entries), *lent.overwritten()]
        probes = [*(Probe(x.name, partial(lent.read, x)) for x in entries), *self.probes]
        values, copies = [probe.read() for probe in probes], self._copies(arguments, lent)
        (args, kwargs), was_active = arguments, float_errors.active()
        # A program that it calls has its own argument containers.
        with write_back.lending(), _error_states(self.error_modes):
            result = self.function(*args, **kwargs)
        lent.is_up_to_date = False
        for probe, value in zip(probes, values, strict=True):
            if not is_same(probe.read(), value):
                raise UnsupportedError(
                    f"The callback {self.__name__} changed {probe.name}, "
                    "and compiled code cannot see that in the middle of a call.",
                    self.source,
                    "Return the new value, with `returns`, or keep it in an array.",
                )
        if not was_active and (modes := float_errors.active()):
            raise float_errors.refusal(modes)
        if self._copies(arguments, lent) != copies:
            advice = "Return the new value, with `returns`, or keep it in an array."
            raise TypeError(f"{self.__name__} changed a list, dict or object it got. {advice}")
        if expected is not None and (got := _types(result)) != (wanted := _types(expected)):
            raise TypeError(f"{self.__name__} returned {got}, but `returns` describes {wanted}")
        if not self.needs_own_result:
            return result
        structure, leaves = host_calls.split(result)
        owners = [weakref.ref(_owner(x)) for x in leaves if isinstance(x, np.ndarray)]
        leaves = list(map(copy.copy, leaves))  # drops the references to the originals
        result = unflatten(structure, leaves)
        if any(owner() is not None for owner in owners):
            raise UnsupportedError(
                f"The callback {self.__name__} returned an array that is also held elsewhere, "
                "and compiled code would use a copy of it after one of the two may have changed.",
                self.source,
                "Return a copy, or pass the array to the program and let the callback fill it.",
            )
        return result

    def _copies(self, value: Any, lent: MutableArguments) -> tuple[Structure, list[int]]:
        """Snapshot the lists, dicts and objects that were made for this call alone."""
        real = {*map(id, self.outside), *map(id, lent.objects)}
        structure, leaves = flattened(value, lambda x: type(x) is np.ndarray or id(x) in real, True)
        return structure, list(map(id, leaves))


@contextmanager
def _error_states(modes: Iterable[tuple[str, str]]) -> Iterator[None]:
    """Enter `np.errstate` for each pair of a kind of error and its mode, in order."""
    with ExitStack() as entered:
        for kind, mode in modes:
            entered.enter_context(np.errstate(**{kind: mode}))  # type: ignore[arg-type]
        yield


def _owner(array: Any) -> Any:
    """Return the array that owns a view's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _types(value: Any) -> str:
    """Describe the structure, dtypes and shapes of a value."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_types, value))})"
    if isinstance(value, dict):
        return str({key: _types(item) for key, item in value.items()})
    if is_number(value) or type(value) is np.ndarray:
        return f"{np.asarray(value).dtype}{list(np.shape(value)) or ''}"
    return type(value).__name__


@primitive(Callback.__call__)
def call_back(emitter: Emitter, callback: Callback, /, *args: Value, **kwargs: Value) -> Value:
    """Emit a call of a callback, with a result shaped as its `returns` describes."""

    def example(returns: Value) -> Value:
        if isinstance(returns, tuple):
            return tuple(map(example, returns))
        if isinstance(returns, type) and is_number(zero := statically(returns, 0)):
            return zero
        return None if returns is None else emitter.call(returns, args, kwargs)

    function, described = (emitter.environment.stored(callback, x) for x in ("function", "returns"))
    structure, leaves = host_calls.split(example(described))
    fresh = [emitter.allocate(x.dtype, x.shape) if isinstance(x, Array) else x for x in leaves]
    result = unflatten(structure, fresh)
    results = emitter.exits

    def finish(checked: Checked, since: int, node: n.Node) -> None:
        """Once the graph is built, record what it reads after the call."""
        reads = emitter.environment.reads.since(since)
        checked.entries = tuple((x.name, x.place, x.keys) for x in reads if isinstance(x, Entry))
        checked.probes = tuple(x for x in reads if isinstance(x, Probe))
        copies = {x.storage.name for x in fresh if type(x) is Array}
        checked.needs_own_result = bool(copies) and _may_diverge(emitter, node, copies)

    def call(updates: Value) -> Value:
        updates = results.exported(updates)
        given = dict.fromkeys(host_calls.split((args, kwargs, updates))[1])
        changes = [x for x in given if isinstance(x, Array) and x.writeable]
        outside = host_calls.outside_objects((args, kwargs))
        checked = Checked(function, outside, source=emitter.source, error_modes=emitter.error_modes)
        handed: tuple[Value, ...] = (results.lent((args, kwargs)), result)
        if updates:
            handed += (updates,)
        value = host_calls.call(emitter, checked, handed, {}, result, changes)
        node = next(x for x in reversed(emitter.nodes) if isinstance(x, n.HostCall))
        # In a loop, what is read before the call is read after it too.
        since = emitter.loop_start if emitter.loop_depth else emitter.environment.reads.advance()
        emitter.at_end.append(partial(finish, checked, since, node))
        return value

    value = each(emitter, results.updates(), call)
    return Undescribed() if result is None else value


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
def wrap(emitter: Emitter, function: Value, returns: Value) -> Value:
    if not is_static(function):
        cause = "A function that is defined in compiled code cannot be a callback."
        raise UnsupportedError(cause, advice="Define it outside.")
    return statically(Callback, function, returns)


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
