"""Recognises the random draws that the C runtime makes without the interpreter.

Those have scalar parameters and one of the common distributions. The runtime may still decline a
draw, so the call to Python stays as the slow path. routines.h has the C side.
"""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dataflow.codegen.cpu.routines import is_native
from dataflow.ir import nodes as n
from dataflow.ir.expr import FLOAT64, cast, constant
from dataflow.ir.host_functions import leaves_of
from dataflow.ir.index import INT64, ZERO
from dataflow.ir.memory import Memlet, dense_strides
from dataflow.ir.pytree import Group, Leaf, Static, parts_of, unflatten
from dataflow.ir.routines import static_generator
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

if TYPE_CHECKING:
    from dataflow.codegen.cpu.program import CPrinter

# The names of the parameters, by method. `draws.c` has a distribution for each.
_OF_BOTH = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential"), ""),
    "uniform": "low high",
    "normal": "loc scale",
    "exponential": "scale",
    "poisson": "lam",
    "choice": "a",
    **dict.fromkeys(("laplace", "logistic", "gumbel"), "loc scale"),
    "triangular": "left mode right",
    "shuffle": "",
}
_OF_GENERATOR = {
    **_OF_BOTH,
    **dict.fromkeys(("chisquare", "standard_t"), "df"),
    **dict.fromkeys(("weibull", "pareto", "power", "zipf"), "a"),
    **dict.fromkeys(("geometric", "logseries"), "p"),
    **dict.fromkeys(("binomial", "negative_binomial"), "n p"),
    "standard_gamma": "shape",
    "standard_cauchy": "",
    "f": "dfnum dfden",
    "wald": "mean scale",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "vonmises": "mu kappa",
    "lognormal": "mean sigma",
    "gamma": "shape scale",
    "beta": "a b",
    "rayleigh": "scale",
    "integers": "low high",
    "hypergeometric": "ngood nbad nsample",
}
_OF_RANDOM_STATE = {**_OF_BOTH, "random_sample": "", "rand": "", "randn": "", "randint": "low high"}
_SYNONYMS = {"random_sample": "random", "rand": "random", "randn": "standard_normal"}
_SYNONYMS |= {"randint": "integers", "choice": "integers"}
_GIVE_INTEGERS = [
    "poisson",
    "geometric",
    "zipf",
    "logseries",
    "binomial",
    "negative_binomial",
    "hypergeometric",
    "integers",
]
_SHOWN_BY_RESULT = ("self", "size", "args", "x")


class Draw(NamedTuple):
    """What goes into a `df_draw_call`."""

    distribution: str
    source: str
    generator: Any  # a Python object, the memlet of a state, or the expression of an address
    parameters: tuple[Expr, ...]
    out: Memlet


class _LeftToPython(Exception):
    """The call is no draw that the runtime has."""


def draws(sdfg: SDFG) -> dict[n.HostCall, Draw]:
    """Find the calls that are such draws."""
    found = {}
    for node in sdfg.walk():
        if isinstance(node, n.HostCall) and node.routine == "python" and node.written:
            try:
                found[node] = _draw(sdfg, node)
            except (_LeftToPython, TypeError, IndexError):  # Python will say what is wrong
                continue
    return found


def attempt(printer: CPrinter, node: n.HostCall) -> str:
    """Spell the runtime's attempt at a random draw."""
    distribution, source, generator, parameters, out = printer.draws[node]
    if isinstance(generator, Memlet):
        generator = printer.address(generator)
    elif isinstance(generator, Expr):
        generator = f"(void *)({printer.value(generator)})"
    else:
        generator = f"call->generators[{lent_generators(printer.sdfg).index(node)}]"
    given = (
        f".{'integer' if x.dtype == INT64 else 'real'} = {printer.value(x)}" for x in parameters
    )
    fields = ", ".join(f"{{{x}}}" for x in [*given, *"000"][:3])
    is_repeated = loop_of_loan(printer.sdfg, node) is not None
    kind = f"DF_{distribution.upper()}, DF_{source}, {is_repeated:d}, {generator}"
    result = f"{printer.value(out.size)}, (void *){printer.address(out)}"
    request = f"&(df_draw_call){{{kind}, {fields}, {result}}}"
    return f"(call->routines && call->routines->draw(call, {request}))"


def lent_generators(sdfg: SDFG) -> list[n.HostCall]:
    """List the draws from a Python object that is a constant of the graph."""
    found = sdfg.derived(draws).items()
    return [node for node, draw in found if not isinstance(draw.generator, Expr)]


def loop_of_loan(sdfg: SDFG, node: n.Node) -> n.Node | None:
    """Return the loop throughout which a draw keeps its generator, if there is one.

    No other thread can draw meanwhile, and a loan ends after a number of draws. So the loop must
    draw in each iteration, and do little else.
    """
    loop = next((x for x in sdfg.ancestors(node) if isinstance(x, n.Scope | n.While)), None)
    if not loop or any(x.contains(n.Scope, n.While, n.Library) for x in loop.children):
        return None
    if any(map(is_native, n.walk(loop.body))):
        return None
    return loop if any(x in sdfg.derived(draws) for x in _always_run(loop.body, loop)) else None


def _always_run(region: n.Region, loop: n.Node) -> Iterator[n.Node]:
    """Yield the nodes that run in each iteration of a loop but perhaps the last."""
    for node in region:
        yield from _always_run(node.body, loop) if isinstance(node, n.Nested) else [node]
        if node.exits - loop.exits:
            return


def ends_of_loans(sdfg: SDFG) -> set[n.Node]:
    """Return those loops, and the nested graphs that they may leave by a jump."""
    loops = {loop for node in sdfg.derived(draws) if (loop := loop_of_loan(sdfg, node))}
    return loops | {sdfg.binder(x) for loop in loops for x in loop.exits - {n.RETURN}}


def _draw(sdfg: SDFG, node: n.HostCall) -> Draw:
    callback: Any = sdfg.signature.callbacks[node.function]
    match getattr(getattr(callback, "arguments", None), "structure", None):
        case Group(items=(Group() as args, Group() as kwargs)) if kwargs.kind is dict:
            leaves = leaves_of(callback, node)
        case _:
            raise _LeftToPython
    function, out = callback.function, node.written[-1]
    if function is random.random or function is random.Random.uniform:
        return _of_standard_library(callback, [_plain(x, leaves) for x in args.items[1:]], out)
    method = function.args[-1] if isinstance(function, partial) and function.args else function
    kind, _, name = getattr(method, "__qualname__", "").partition(".")
    known = {"Generator": _OF_GENERATOR, "RandomState": _OF_RANDOM_STATE}.get(kind, {})
    if name not in known or method is not getattr(getattr(np.random, kind), name):
        raise _LeftToPython
    given = [_plain(item, leaves) for item in args.items[1:]]
    bound = inspect.signature(method).bind(None, *given, **_plain(kwargs, leaves))
    for key, value in bound.arguments.items():
        is_default = value is bound.signature.parameters[key].default
        if key == "dtype":  # a lone float32 comes as a Python float
            is_default = not isinstance(value, Expr) and np.dtype(value) == out.dtype
        if not (is_default or key in _SHOWN_BY_RESULT or key in known[name].split()):
            raise _LeftToPython
    bound.apply_defaults()
    distribution = _SYNONYMS.get(name, name)
    out = bound.arguments["x"] if name == "shuffle" else out
    if not isinstance(out, Memlet) or callback.result_count != (name != "shuffle"):
        raise _LeftToPython
    is_packed = sdfg.containers[out.container].strides_of(out) == dense_strides(out.shape)
    fits = out.dtype == (INT64 if distribution in _GIVE_INTEGERS else FLOAT64)
    if name == "shuffle":
        fits = len(out.shape) == 1 and out.dtype.itemsize == 8 and out.component is None
    if not (is_packed and fits):
        raise _LeftToPython
    parameters = _parameters(distribution, [bound.arguments[key] for key in known[name].split()])
    source = "GENERATOR" if kind == "Generator" else "RANDOM_STATE"
    match args.items[0]:
        case Leaf(position):
            return Draw(distribution, f"OWN_{source}", leaves[position], tuple(parameters), out)
        case Static(value=generator) if type(generator) is getattr(np.random, kind):
            return Draw(distribution, source, generator, tuple(parameters), out)
        case Group(items=(_, Group(items=(Leaf(position),)))) if kind == "Generator":
            return Draw(distribution, source, leaves[position], tuple(parameters), out)
    raise _LeftToPython


def _of_standard_library(callback: Any, ends: list[Any], out: Memlet) -> Draw:
    """Describe `random.random` or `random.uniform`, whose arithmetic must be that of floats."""
    name, (args, _) = callback.function.__name__, callback.arguments.structure.items
    are_floats = all(type(x) in (int, float) or getattr(x, "dtype", None) == FLOAT64 for x in ends)
    is_static = all(isinstance(x, Static) for x in args.items[:1])
    if not (is_static and are_floats and len(ends) == 2 * (name == "uniform")):
        raise _LeftToPython
    if type(generator := static_generator(callback)) is not random.Random:
        raise _LeftToPython
    return Draw(name, "PYTHON_RANDOM", generator, tuple(_parameters(name, ends)), out)


def _plain(structure: Any, leaves: list[Expr]) -> Any:
    """Rebuild an argument, unless it holds something that only Python can make."""
    kinds = {x.kind for x in parts_of(structure) if isinstance(x, Group)}
    if not kinds <= {tuple, list, dict}:
        raise _LeftToPython
    return unflatten(structure, leaves)


def _parameters(distribution: str, values: list[Any]) -> Iterator[Expr]:
    """Convert the parameters as NumPy does. A lone bound of integers is the upper one."""
    if distribution == "integers" and (len(values) == 1 or values[1] is None):
        values = [ZERO, values[0]]
    for position, value in enumerate(values):
        is_integer = distribution in ("integers", "hypergeometric")
        is_integer |= (distribution, position) == ("binomial", 0)
        if type(value) is float or (type(value) is int and abs(value) < 2**52):
            value = constant(value, np.dtype(type(value)))
        if not isinstance(value, Expr) or (isinstance(value, Memlet) and value.shape):
            raise _LeftToPython
        if value.dtype.kind not in ("i" if is_integer else "iuf"):
            raise _LeftToPython
        yield cast(value, INT64 if is_integer else FLOAT64)
