"""Compiling and calling a decorated function that is given distributed arrays.

Rank 0 distributes the graph, so that all ranks pass the same messages whatever their machines. One
rank of each node then compiles it, and the others find it in the cache.
"""

from __future__ import annotations

import inspect
import io
import pickle
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from dataflow.calling import arguments
from dataflow.calling.executable import Executable, device_settings, optimized
from dataflow.errors import GuardError, Refused, UnsupportedError
from dataflow.frontend.build_graph import BuiltGraph, build_graph
from dataflow.ir.pytree import Group, Static, parts_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Signature
from dataflow.mpi.calls import Call
from dataflow.settings import code_settings, compiling, config, has_chosen_threads
from dataflow.transformations.distribution.distribute import distribute

_TIME_STEPS = 64  # time steps that a rank's interior may run ahead of its halo exchanges
# The passes to leave out before distributing. If fusion hides who owns what, it waits too.
_LATE = ("scheduling", "split_interior", "split_complex")
_FUSING = ("expand_library", "fuse_maps", "double_buffer", "move_loop_into_map", "sink_reduction")
_ATTEMPTS = _LATE, (*_LATE, *_FUSING, "shrink_buffer", "unroll")


class _Version(NamedTuple):
    """A compiled specialisation, with the graph of the whole arrays that holds its guards."""

    whole: BuiltGraph
    executable: Executable
    checksum: int  # of the distributed graph

    def fits(self, call: Call) -> bool:
        signature = self.whole.sdfg.signature
        if self.whole.watches.unchanged() and call.is_split_as(self.executable._signature):
            with suppress(GuardError):
                leaves = arguments.as_whole(arguments.leaves_for(signature, call.args, call.kwargs))
                arguments.bind(signature, arguments.realigned(leaves, signature.parameters))
                return True
        return False


def call_on_ranks(
    function: FunctionType,
    known: dict[Any, Any],
    asked: str | None,
    array: Any,
    args: Any,
    kwargs: Any,
) -> Any:
    """Call a function on all ranks, compiling it unless they all have the same version.

    `known` caches the function's versions. `asked` is its target, if it names one. `array` is one
    of the distributed arguments.
    """
    python = inspect.signature(function, follow_wrapped=False)
    name = f"{function.__qualname__} with math={config.math!r}" + f" on {asked}" * bool(asked)
    call = Call(array, python, args, kwargs, name)
    target = call.choose_target(asked)
    with config.override(**({} if has_chosen_threads() else {"threads": call.team.threads})):
        versions = known.setdefault((call.grid.shape, target, *code_settings()), [])
        version = next((each for each in versions if each.fits(call)), None)
        least, greatest = call.team.extremes(version.checksum if version else -1)
        if version is None or least != greatest:
            specialise = len(versions) < arguments.SPECIALISED_VERSIONS
            with compiling({}):
                version = _compiled(function, call, target, specialise)
            versions[:] = [version, *versions][: config.max_versions]
        return call.run(version.executable._signature, version.executable._run)


def _compiled(function: FunctionType, call: Call, target: str, specialise: bool) -> _Version:
    """Build the graph on all ranks, distribute it on rank 0, and compile it once on each node."""
    team = call.team
    whole = team.together(partial(build_graph, function, call.args, call.kwargs, specialise))
    advice = "The function, its globals and the layout of plain arrays must be the same on all."
    team.agree({"the graph": f"one with checksum {zlib.crc32(repr(whole.sdfg).encode())}"}, advice)
    if whole.sdfg.signature.has_aliases:
        cause = "On ranks, an object must not hold itself, nor be passed twice if any is changed."
        raise UnsupportedError(cause, advice="Pass a copy of it.")
    own = list(_of_this_process(whole.sdfg.signature))
    sent = team.from_first(lambda: _dumps(_distributed(whole.sdfg, call, target), own))

    def build() -> Executable:
        reader = pickle.Unpickler(io.BytesIO(sent))
        reader.persistent_load = own.__getitem__  # type: ignore[method-assign]
        with config.override(**device_settings(target, call.local_leaves)):
            best = optimized(reader.load(), target)
        return Executable(best, target, call.local_leaves)

    first = team.together(lambda: build() if team.leads_node else None)
    return _Version(whole, team.together(lambda: first or build()), zlib.crc32(sent))


def _distributed(written: SDFG, call: Call, target: str) -> SDFG:
    """Optimise a graph and distribute it along each direction. Retry without fusion if refused."""
    names = [parameter.name for parameter in written.signature.parameters]
    time_steps = _TIME_STEPS if target == "cpu" and len(call.directions) == 1 else 1
    for skip in _ATTEMPTS:
        sdfg = optimized(written, target, skip)
        try:
            for cuts in map(call.cuts, call.directions):
                firsts = {own.rows[-1]: own.rows for own in reversed(cuts.values())}
                apart = [names[k] for k, own in cuts.items() if own.rows != firsts[own.rows[-1]]]
                axes = [own.axis for own in cuts.values()]
                sdfg = distribute(sdfg, [names[k] for k in cuts], axes, apart, time_steps)
            return sdfg
        except Refused as refusal:
            last = refusal
    raise UnsupportedError(last.cause, last.source, last.advice)


def _of_this_process(signature: Signature) -> Iterator[object]:
    """Yield the user's objects in a graph. Each rank has its own, so only positions are sent."""
    yield from (signature.python, signature.structure, signature.captured, signature.exceptions)
    yield from signature.callbacks.values()
    for part in (x for result in signature.results for x in parts_of(result.structure)):
        if isinstance(part, Group):
            yield from (part.kind, part.keys)
        elif isinstance(part, Static):
            yield part


def _dumps(sdfg: SDFG, own: list[object]) -> bytes:
    """Pickle a graph, with the objects in `own` replaced by their positions."""
    positions = {id(thing): k for k, thing in enumerate(own)}
    writer = pickle.Pickler(stream := io.BytesIO())
    writer.persistent_id = lambda thing: positions.get(id(thing))  # type: ignore[method-assign]
    writer.dump(sdfg)
    return stream.getvalue()
