"""Reproducible float scatters, by integer atomics on sums in fixed point.

Integer addition is associative, so the order in which threads arrive cannot show in the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from dataflow.analysis.bounds import facts_at
from dataflow.analysis.kernels import is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rewrite
from dataflow.ir.expr import FLOAT64, all_of, apply, cast, constant, equal, less, negate
from dataflow.ir.index import INT64, ONE, ZERO, Index, maximum
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.scatters import is_atomic_type
from dataflow.transformations.loops.reductions import UpdatedPart

_INT32 = np.dtype(np.int32)
_FRACTION_BITS = 52
# An element's scale is the largest biased exponent of its terms, or one of these.
_UNTOUCHED = 0  # it has no term but -0.0, which changes nothing
_INFINITE = 2047  # it has the term +inf, and neither -inf nor NaN
_OTHER = 2048  # it has -inf or NaN. Its first limb then counts the terms that are +inf or NaN


@transformation
def scatter_in_fixed_point(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Turn a scatter of float sums into two of integers, whose atomics give one result on any run.

    The first finds the largest exponent among the terms of each element. The second adds the terms
    in fixed point at that scale, with more digits than their dtype has. Safe when the updates may
    be reordered and are all that the reduction stores, so that its body can run twice.
    """
    if not is_outermost(sdfg, node):
        raise Refused("The reduction is inside a map.", node.source, "Choose an outermost one.")
    parts = [UpdatedPart.of(sdfg, node, name) for name in node.accumulators]
    sums = [x for x in parts if x.combiner.name == "add" and x.original.dtype.kind == "f"]
    if not sums:
        raise Refused("This is not a sum of floats.", node.source, "Try use_atomics.")
    if not is_atomic_type(INT64):
        raise Refused("There are no atomics for int64.", node.source, "Try sort_scatter.")
    if not node.writes <= {*node.accumulators, *node.inner_names}:
        raise Refused("The reduction stores more than its sums.", node.source, "Try fission first.")

    names = sdfg.fresh_names()
    steps = [step for part in sums for step in clone(_FixedPoint(sdfg, node, part).steps(), names)]
    if others := [part.original.name for part in parts if part not in sums]:
        steps.append(_with_updates(node, others, others, lambda update: [update]))
    return sdfg.replace(node, *(step.but(source=node.source) for step in steps))


def _with_updates(
    node: n.Reduce,
    kept: list[str],
    into: list[str],
    new: Callable[[n.Accumulate], Iterable[n.Node]],
) -> n.Node:
    """Replace the updates of some accumulators by updates `into` others, and drop the rest."""

    def rule(x: n.Node) -> Iterable[n.Node] | None:
        if isinstance(x, n.Accumulate) and x.output.container in node.accumulators:
            return new(x) if x.output.container in kept else []
        if isinstance(x, n.Reduce):
            named = dict.fromkeys([*x.accumulators, *into])
            own = tuple(name for name in named if name in x.writes)
            return [x.but(accumulators=own)] if own else []
        return None

    return rewrite([node], rule)[0]


def _most_updates(sdfg: SDFG, node: n.Reduce, name: str) -> Index:
    """Bound how often a reduction updates an accumulator, by sizes that the host knows."""

    def count(inner: n.Node) -> Index:
        if name not in inner.writes:
            return ZERO
        total = sum(map(count, inner.children), ZERO) if inner.children else ONE
        axes = inner.axes if isinstance(inner, n.Scope) else ()
        facts = facts_at(sdfg, inner).within(axes)
        for axis in axes:
            if (most := facts.upper_bound(axis.size, node.inner_names)) is None:
                raise Refused("The number of updates depends on the data.", inner.source)
            total *= most
        if isinstance(inner, n.While):
            raise Refused("An update is inside a `while` loop.", inner.source)
        return total

    return count(node)


def _real(value: float) -> Expr:
    return constant(value, FLOAT64)


def _power_of_two(biased_exponent: Expr) -> Expr:
    bits = apply("left_shift", biased_exponent, Index.of(_FRACTION_BITS))
    return apply("bitcast", bits, dtype=FLOAT64)


def _bits(x: Expr) -> Expr:
    return apply("bitcast", x, dtype=INT64)


def _biased_exponent(x: Expr) -> Expr:
    shifted = apply("right_shift", _bits(x), Index.of(_FRACTION_BITS))
    return apply("bitwise_and", shifted, Index.of(_INFINITE))


class _FixedPoint:
    """The sums of one accumulator, as digits in base `radix`: two for float64, one for float32.

    Each digit has an int64 limb. The radix is a power of two that leaves a limb room for the
    carries of all the updates: 2**40 for four million of them.
    """

    def __init__(self, sdfg: SDFG, node: n.Reduce, part: UpdatedPart) -> None:
        self.node, self.part, self.names = node, part, sdfg.fresh_names()
        self.digits = part.original.dtype.itemsize // 4
        self.scales = Container.dense(self.names.fresh("scales"), _INT32, part.shape)
        shape = (*part.shape, Index.of(self.digits))
        self.limbs = Container.dense(self.names.fresh("limbs"), INT64, shape)
        count = maximum(_most_updates(sdfg, node, part.original.name), 1)
        room = apply("divide", _real(2.0**62), cast(count, FLOAT64))
        self.radix = self.let("radix", _power_of_two(_biased_exponent(room)))

    def let(self, name: str, value: Expr) -> n.Let:
        return n.Let(self.names.fresh(name), value)

    def steps(self) -> list[n.Node]:
        name = self.part.original.name
        axes, index = axes_over(self.part.shape, self.names)
        clearing = [n.Tasklet(self.scales[index], constant(_UNTOUCHED, _INT32))]
        clearing += (n.Tasklet(self.limbs[*index, Index.of(k)], ZERO) for k in range(self.digits))
        phases = (
            parallel(axes, clearing),
            [_with_updates(self.node, [name], [self.scales.name], self.raising_scale)],
            [_with_updates(self.node, [name], [self.limbs.name], self.adding_digits)],
            parallel(axes, self.rounding(index)),
        )
        own = (step for phase in phases for step in clone(phase, self.names))
        return [self.radix, n.Allocate(self.scales), n.Allocate(self.limbs), *own]

    def term_of(self, update: n.Accumulate) -> tuple[n.Let, n.Let]:
        """Define an update's value as a float64, and its biased exponent."""
        term = self.let("term", cast(update.value, FLOAT64)).but(source=update.source)
        return term, self.let("exponent", _biased_exponent(term.symbol))

    def raising_scale(self, update: n.Accumulate) -> list[n.Node]:
        term, exponent = self.term_of(update)
        biased = Index.of(exponent.name)
        scale = apply("select", _is(term, -0.0), Index.of(_UNTOUCHED), maximum(biased, 1))
        is_other = all_of(equal(biased, _INFINITE), negate(_is(term, np.inf)))
        scale = cast(apply("select", is_other, Index.of(_OTHER), scale), _INT32)
        output = self.scales[self.part.position(update.output)]
        largest = Combiner.of("maximum", _INT32)
        return [term, exponent, update.but(output=output, value=scale, combiner=largest)]

    def adding_digits(self, update: n.Accumulate) -> list[n.Node]:
        (term, exponent), position = self.term_of(update), self.part.position(update.output)
        scale, radix = self.let("scale", cast(self.scales[position], INT64)), self.radix.symbol
        # This factor is a normal number at every scale, and leaves each term below 4.
        reduced = apply("multiply", term.symbol, _power_of_two(_INFINITE - Index.of(scale.name)))
        scaled = self.let("scaled", apply("multiply", reduced, apply("divide", radix, _real(4))))
        whole = self.let("whole", apply("rint", scaled.symbol))
        fraction = apply("multiply", apply("subtract", scaled.symbol, whole.symbol), radix)
        is_counted = all_of(equal(Index.of(exponent.name), _INFINITE), negate(_is(term, -np.inf)))
        is_finite = less(Index.of(scale.name), _INFINITE)
        first = apply("select", is_finite, cast(whole.symbol, INT64), cast(is_counted, INT64))
        additions = (
            update.but(
                output=self.limbs[*position, Index.of(k)],
                value=digit,
                combiner=Combiner.of("add", INT64),
            )
            for k, digit in enumerate([first, cast(fraction, INT64)][: self.digits])
        )
        return [term, exponent, scale, scaled, whole, *additions]

    def rounding(self, index: tuple[Index, ...]) -> list[n.Node]:
        """Build the step that adds one sum to its element, unless that had no update."""
        defined = self.let("scale", cast(self.scales[index], INT64))
        scale, radix = Index.of(defined.name), self.radix.symbol
        limbs: list[Memlet] = [self.limbs[*index, Index.of(k)] for k in range(self.digits)]
        total = cast(limbs[0], FLOAT64)
        for limb in limbs[1:]:
            total = apply("add", total, apply("divide", cast(limb, FLOAT64), radix))
        total = apply("multiply", total, apply("divide", _real(2), radix))
        total = apply("multiply", total, _power_of_two(scale))
        other = apply("select", apply("equal", limbs[0], ZERO), _real(-np.inf), _real(np.nan))
        special = apply("select", equal(scale, _INFINITE), _real(np.inf), other)
        total = apply("select", less(scale, _INFINITE), total, special)
        element = self.part.element(index)
        added = n.Tasklet(element, cast(apply("add", cast(element, FLOAT64), total), element.dtype))
        is_touched = all_of(less(_UNTOUCHED, scale), self.part.original.holds(element.index))
        return [defined, n.Branch(is_touched, (added,))]


def _is(term: n.Let, value: float) -> Expr:
    """Build the test that a term has the very bits of a value."""
    return apply("equal", _bits(term.symbol), _bits(_real(value)))
