"""Complex arithmetic as pairs of real numbers, which vector instructions can work on."""

from __future__ import annotations

import math
from functools import partial

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op, all_of, apply, cast, constant, value_of
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.operators import result_dtype
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.reductions import updates
from dataflow.transformations.registry import transformation

Pair = tuple[Expr, Expr]
_add, _subtract, _multiply, _select = (
    partial(apply, name) for name in ("add", "subtract", "multiply", "select")
)


@transformation
def split_complex(sdfg: SDFG, node: n.Map) -> SDFG:
    """Write a map's complex sums, products, `exp` and `abs` in real numbers, with no branches.

    Infinities and NaNs give what they gave. A sum into a scalar becomes two real sums.
    """
    if not any(isinstance(term, Op) and _is_complex(term) for term in node.walk()):
        raise Refused("The map computes nothing complex.", node.source, "Try another map.")
    splitter = _Splitter(sdfg)
    is_flat = not any(child.contains(n.Scope) for child in node.body)
    before, after, accumulators = [], [], []
    for name in node.accumulated:
        assert isinstance(node, n.Reduce)
        total = sdfg.containers[name].whole
        is_sum = _is_complex(total) and not total.shape and is_flat
        if not (is_sum and updates(sdfg, node, name)[0].name == "add"):
            accumulators.append(name)
            continue
        real = result_dtype("real", total.dtype)
        cells = splitter.sums[name] = [Container(splitter.names.fresh(name), real) for _ in "ri"]
        for cell in cells:
            before += [n.Allocate(cell), n.Tasklet(cell.whole, Combiner.of("add", real).neutral)]
            accumulators.append(cell.name)
        joined = apply("complex", *(cell.whole for cell in cells))
        after.append(n.Accumulate(total, joined, Combiner.of("add", total.dtype)))
    changed = node.but(body=splitter.region(node.body))
    changed = changed.but(accumulators=tuple(accumulators)) if accumulators else changed
    return sdfg.replace(node, *(x.but(source=node.source) for x in (*before, changed, *after)))


def _is_complex(expr: Expr) -> bool:
    return expr.dtype.kind == "c"


class _Splitter:
    def __init__(self, sdfg: SDFG) -> None:
        self.names = sdfg.fresh_names()
        self.sums: dict[str, list[Container]] = {}
        self.symbols: dict[Expr, Pair] = {}
        self.meanings: dict[Expr, Expr] = {}
        self.lets: list[n.Let] = []

    def region(self, region: n.Region) -> n.Region:
        done: list[n.Node] = []
        for node in region:
            new = [node := node.map_values(self.rewritten)]
            if isinstance(node, n.Let) and _is_complex(node.value):
                self.symbols[node.symbol] = self.pair(node.value)
            elif isinstance(node, n.Accumulate) and (cells := self.sums.get(node.output.container)):
                add, parts = Combiner.of("add", cells[0].dtype), self.pair(node.value)
                new = [
                    node.but(output=cell.whole, value=part, combiner=add, id=0)
                    for cell, part in zip(cells, parts, strict=True)
                ]
            done += [let.but(source=node.source) for let in self.lets]
            self.lets = []
            done += [x.map_regions(self.region) for x in new]
        return tuple(done)

    def named(self, value: Expr) -> Expr:
        if not isinstance(value, Op | Memlet):  # memory may change before a part is used
            return value
        self.lets.append(let := n.Let(self.names.fresh("part"), value))
        self.meanings[let.symbol] = value
        return let.symbol

    def pair(self, value: Expr) -> Pair:
        return self.symbols.get(value) or (
            self.named(apply("real", value)),
            self.named(apply("imag", value)),
        )

    def rewritten(self, expr: Expr) -> Expr:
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
                return [
                    _subtract(_multiply(a, c), _multiply(b, d)),
                    _add(_multiply(a, d), _multiply(b, c)),
                ]
            case "exp", (z,):
                return self.exponential(*self.pair(z))
        return None

    def exponential(self, x: Expr, y: Expr) -> list[Expr]:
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
            _select(all_of(is_lost, is_gone), size, _select(is_real, y, im)),
        ]

    def is_zero_or_nan(self, expr: Expr) -> bool:
        """True of the real part of `1j * x`, which is NaN where `x` is not finite."""
        match self.meanings.get(expr, expr):
            case Op("multiply", args):
                return any(map(self.is_zero_or_nan, args))
            case Op("add" | "subtract" | "negative" | "cast", args):
                return all(map(self.is_zero_or_nan, args))
        return bool(value_of(expr) == 0)
