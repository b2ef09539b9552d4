"""Building a graph for the CPU."""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterable, Sequence

from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.c.printer import checks_of
from dataflow.codegen.cpu import draws, routines
from dataflow.codegen.cpu.exchange import host_calls
from dataflow.codegen.cpu.program import c_file
from dataflow.codegen.cpu.units import CFile, Function
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.runtime.cpu.support import flags_of_parts, support_object
from dataflow.codegen.toolchain import build, compilers
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config

_LEAST_COST = 4000  # for less, another compiler process does not pay


def binary(sdfg: SDFG) -> entry.Binary:
    """Generate C for a scheduled graph, and compile it to a shared library."""
    file = c_file(sdfg)
    support = support_object()
    with exact_arithmetic(sdfg):
        units = [_unit(file, functions) for functions in _partition(file.functions)]
        code = build.linked(units, flags_of_parts(), [support])
    raised = routines.failures(sdfg).values()
    return described(sdfg, code, raised)._replace(
        has_routines=any(map(routines.is_native, sdfg.walk())),
        has_draws=bool(sdfg.derived(draws.draws)),
        generators=tuple(call.function for call in draws.lent_generators(sdfg)),
    )


def described(sdfg: SDFG, code: bytes, raised: Iterable[n.Check] = ()) -> entry.Binary:
    """Add to a graph's shared library what is needed to call it.

    `raised` are the failures that are numbered after the graph's own checks.
    """
    leaving = (x for x in sdfg.walk() if isinstance(x, n.Return | n.HostCall | n.Library))
    most_values = 1 + max((len(node.parts) for node in leaving), default=0)  # and a call's number
    callbacks = tuple(call.function for call in host_calls(sdfg))
    checks = pickle.dumps([*checks_of(sdfg), *raised])
    return entry.Binary(sdfg.name, code, checks, callbacks, most_values)


def _unit(file: CFile, functions: Sequence[Function]) -> build.Unit:
    return build.Unit(file.unit(functions), flags_of_parts(*_level(functions[0])))


def _level(function: Function) -> tuple[str, ...]:
    """Return a function's own flags. Scheduling helps math routines, but spills a register tile."""
    scheduling = compilers.scheduling_flags() if "df_vector_" in function.text else []
    return (*(() if function.is_demanding else ("-O1",)), *scheduling)


def _partition(functions: Sequence[Function]) -> list[list[Function]]:
    """Divide the functions among compiler processes, so that all take about equally long.

    Only functions with the same flags share a process.
    """
    total = sum(map(_cost, functions))
    processes = max(min(config.threads, total // _LEAST_COST), 1)
    groups: dict[tuple[str, ...], list[Function]] = {}
    for function in functions:
        groups.setdefault(_level(function), []).append(function)
    parts: list[list[Function]] = []
    for group in groups.values():
        count = min(math.ceil(processes * sum(map(_cost, group)) / total - 0.2), len(group))
        bins: list[list[Function]] = [[] for _ in range(max(count, 1))]
        for function in sorted(group, key=_cost, reverse=True):
            min(bins, key=lambda held: sum(map(_cost, held))).append(function)
        parts += bins
    return parts


def _cost(function: Function) -> int:
    """A rough measure of the time that a function takes to compile."""
    text = function.text
    loops, calls = text.count("for ("), text.count("df_vector_")
    return (len(text) + 100 * loops + 1500 * calls) * (2 if function.is_demanding else 1)
