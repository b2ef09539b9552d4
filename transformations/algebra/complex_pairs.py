"""Complex lowering: complex arithmetic on pairs of real numbers, which can be vectorised."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from dataflow.analysis.aliases import escaping
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, all_of, apply, cast, constant, value_of
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.operators import result_dtype
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.loops.reductions import updates

Pair = tuple[Expr, Expr]
_WITH_FORMULAS = ("add", "cast", "exp", "multiply", "negative", "select", "subtract")
_add, _subtract, _multiply, _select = (
    partial(apply, name) for name in ("add", "subtract", "multiply", "select")
)


@transformation
def split_complex(sdfg: SDFG, node: n.Map) -> SDFG:
    """Lower a map's complex sums, products, `exp` and `abs` to branch-free real arithmetic.

    Infinities and NaNs give the same results as before. A sum into a scalar becomes two real sums,
    and a local variable becomes two real ones (scalar replacement).
    """
    operations = (x for x in node.walk() if isinstance(x, Op))
    if not any(_is_complex(x) or _is_modulus(x) for x in operations):
        raise Refused("The map computes nothing complex.", node.source, "Try another map.")
    splitter = _Splitter(sdfg)
    for variable in _variables(sdfg, node):
        splitter.variables[variable.whole] = splitter.halves(variable)
    sums = complex_sums(sdfg, node)
    before, after, accumulators = [], [], [name for name in node.accumulated if name not in sums]
    for name in sums:
        total = sdfg.containers[name].whole
        components = splitter.sums[name] = splitter.halves(sdfg.containers[name])
        for scalar in components:
            zero = Combiner.of("add", scalar.dtype).neutral
            before += [n.Allocate(scalar), n.Tasklet(scalar.whole, zero)]
            accumulators.append(scalar.name)
        joined = apply("complex", *(scalar.whole for scalar in components))
        after.append(n.Accumulate(total, joined, Combiner.of("add", total.dtype)))
    changed = node.but(body=splitter.region(node.body))
    changed = changed.but(accumulators=tuple(accumulators)) if accumulators else changed
    return sdfg.replace(node, *(x.but(source=node.source) for x in (*before, changed, *after)))


def complex_sums(sdfg: SDFG, node: n.Map) -> list[str]:
    """The complex scalars that an innermost reduction adds to."""
    if not isinstance(node, n.Reduce) or any(child.contains(n.Scope) for child in node.body):
        return []
    totals = (sdfg.containers[name] for name in node.accumulators)
    scalars = (x.name for x in totals if x.dtype.kind == "c" and not x.shape)
    return [name for name in scalars if updates(sdfg, node, name)[0].name == "add"]


def _is_complex(expr: Expr) -> bool:
    return expr.dtype.kind == "c"


def has_real_formula(node: n.Map) -> bool:
    """Whether a map computes something that `split_complex` would write in real arithmetic."""
    steps = (
        x for x in n.walk(node.body) if isinstance(x, n.Let | n.Tasklet | n.Accumulate | n.Branch)
    )
    values = (getattr(x, field) for x in steps for field in x.value_fields)
    operations = (x for value in values for x in value.walk() if isinstance(x, Op))
    return any(
        _is_modulus(x) or (_is_complex(x) and x.operator in _WITH_FORMULAS) for x in operations
    )


def _is_modulus(operation: Op) -> bool:
    return operation.operator == "absolute" and _is_complex(operation.args[0])


def _variables(sdfg: SDFG, node: n.Map) -> Iterator[Container]:
    """Yield the local complex scalars of a map that are only assigned and read whole."""
    steps = list(n.walk(node.body))
    allocated = (x.container for x in steps if isinstance(x, n.Allocate))
    for scalar in (x for x in allocated if x.dtype.kind == "c" and not x.shape):
        users = [x for x in steps if scalar.name in x.own_names][1:]
        touched = {m for x in users for m in (*x.inputs, *x.outputs) if scalar.name in m.names}
        is_plain = all(isinstance(x, n.Let | n.Tasklet | n.Branch) for x in users)
        if is_plain and touched == {scalar.whole} and scalar.name not in sdfg.derived(escaping):
            yield scalar


class _Splitter:
    """Rewrites complex expressions as real and imaginary parts, which it binds to new symbols."""

    def __init__(self, sdfg: SDFG) -> None:
        self.names = sdfg.fresh_names()
        self.sums: dict[str, list[Container]] = {}
        self.variables: dict[Expr, list[Container]] = {}
        self.symbols: dict[Expr, Pair] = {}
        self.definitions: dict[Expr, Expr] = {}
        self.lets: list[n.Let] = []

    def halves(self, scalar: Container) -> list[Container]:
        """Make the two real scalars that replace a complex one."""
        real = result_dtype("real", scalar.dtype)
        return [Container(self.names.fresh(scalar.name), real) for _ in ("real", "imag")]

    def region(self, region: n.Region) -> n.Region:
        """Rewrite a region, with the new definitions ahead of the node that needs them."""
        done: list[n.Node] = []
        for node in region:
            new = self.split(node.map_values(self.rewritten))
            done += [let.but(source=node.source) for let in self.lets]
            self.lets = []
            done += [x.map_regions(self.region) for x in new]
        return tuple(done)

    def split(self, node: n.Node) -> list[n.Node]:
        """Give a node for each part of the complex scalar that a node declares or writes."""
        match node:
            case n.Let(_, value) if _is_complex(value):
                self.symbols[node.symbol] = self.pair(value)
            case n.Allocate(scalar) if halves := self.variables.get(scalar.whole):
                return [node.but(container=half, id=0) for half in halves]
            case n.Tasklet(output, value) if halves := self.variables.get(output):
                return self.stores(node, halves, value)
            case n.Accumulate(output, value) if halves := self.sums.get(output.container):
                add = Combiner.of("add", halves[0].dtype)
                return self.stores(node.but(combiner=add), halves, value)
        return [node]

    def stores(self, like: n.Node, halves: list[Container], value: Expr) -> list[n.Node]:
        parts = zip(halves, self.pair(value), strict=True)
        return [like.but(output=half.whole, value=part, id=0) for half, part in parts]

    def named(self, value: Expr) -> Expr:
        """Bind a value to a new symbol, unless it is a symbol or a constant already."""
        if not isinstance(value, Op | Memlet):  # memory may change before a part is used
            return value
        self.lets.append(let := n.Let(self.names.fresh("part"), value))
        self.definitions[let.symbol] = value
        return let.symbol

    def pair(self, value: Expr) -> Pair:
        """Give the real and imaginary parts of a value."""
        if value in self.symbols:
            return self.symbols[value]
        return self.named(apply("real", value)), self.named(apply("imag", value))

    def rewritten(self, expr: Expr) -> Expr:
        """Rewrite an expression, from its leaves up."""
        if components := self.variables.get(expr):
            return apply("complex", *(self.named(scalar.whole) for scalar in components))
        if not isinstance(expr := expr.rebuild(self.rewritten), Op):
            return expr
        match expr.operator, expr.args:
            case "absolute", (z,) if _is_complex(z):
                return apply("hypot", *self.pair(z))
            case "real" | "imag", (z,) if z in self.symbols:
                return self.symbols[z][expr.operator == "imag"]
        parts = self.formula(expr) if _is_complex(expr) else None
        return apply("complex", *map(self.named, parts)) if parts else expr

    def formula(self, expr: Op) -> list[Expr] | None:
        """Give the two parts of a complex operation, or None if it has no real formula here."""
        real = result_dtype("real", expr.dtype)
        match expr.operator, expr.args:
            case "cast", (x,):
                parts = self.pair(x) if _is_complex(x) else (x, constant(0, real))
                return [cast(part, real) for part in parts]
            case "add" | "subtract" | "negative", args:
                return list(map(partial(apply, expr.operator), *map(self.pair, args)))
            case "select", (test, *args):
                return list(map(partial(_select, self.named(test)), *map(self.pair, args)))
            case "multiply", args:
                (a, b), (c, d) = map(self.pair, args)
                re = _subtract(_multiply(a, c), _multiply(b, d))
                return [re, _add(_multiply(a, d), _multiply(b, c))]
            case "exp", (z,):
                return self.exponential(*self.pair(z))
        return None

    def exponential(self, x: Expr, y: Expr) -> list[Expr]:
        """Give the two parts of `exp(x + iy)`, including the cases of infinity and NaN."""
        zero, one, half, infinity = (constant(k, x.dtype) for k in (0, 1, 0.5, math.inf))
        cos, sin = self.named(apply("cos", y)), self.named(apply("sin", y))
        is_real = apply("equal", y, zero)
        if self.is_zero_or_nan(x):
            size = self.named(_add(one, x))
            return [_multiply(size, cos), _select(is_real, y, _multiply(size, sin))]
        # Where exp(x) overflows, its product with a sine need not: take it in two halves.
        is_large = self.named(apply("greater", x, constant(64, x.dtype)))
        size = self.named(apply("exp", _select(is_large, _multiply(x, half), x)))
        rest = self.named(_select(is_large, size, one))
        re, im = (_multiply(_multiply(size, part), rest) for part in (cos, sin))
        is_lost = self.named(all_of(apply("isinf", x), apply("isnan", cos)))
        is_gone = apply("less", size, infinity)
        return [
            _select(is_lost, size, re),
            _select(all_of(is_lost, is_gone), apply("copysign", size, y), _select(is_real, y, im)),
        ]

    def is_zero_or_nan(self, expr: Expr) -> bool:
        """Whether an expression is provably zero or NaN, as the real part of `1j * x` is."""
        match self.definitions.get(expr, expr):
            case Op("multiply", args):
                return any(map(self.is_zero_or_nan, args))
            case Op("add" | "subtract" | "negative" | "cast", args) if expr.dtype.kind == "f":
                return all(map(self.is_zero_or_nan, args))
        return bool(value_of(expr) == 0)
