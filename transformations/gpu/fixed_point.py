"""Reproducible float scatters, by integer atomics on sums in fixed point.

Integer addition is associative, so the order in which threads arrive cannot show in the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from dataflow.analysis.kernels import is_outermost
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rewrite
from dataflow.ir.expr import FLOAT64, all_of, apply, cast, constant, equal, less, negate
from dataflow.ir.index import INT64, ONE, ZERO, Index, maximum, minimum, product
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.gpu.scatters import is_atomic_type
from dataflow.transformations.loops.reductions import UpdatedPart

_INT32 = np.dtype(np.int32)
_FRACTION_BITS, _EXPONENT_MASK, _BIAS = 52, 0x7FF, 1023  # of a float64
_FRACTION_MASK = Index.of(2**_FRACTION_BITS - 1)
_LIMB_BITS = 62  # for the magnitude of a sum of digits
# An element's scale is the largest biased exponent of its terms, or one of these.
_UNTOUCHED = 0  # it has no term but -0.0, which changes nothing
_INFINITE = _EXPONENT_MASK  # it has the term +inf, and neither -inf nor NaN
_OTHER = _INFINITE + 1  # it has -inf or NaN. Its first limb counts the terms that are +inf or NaN


@transformation
def scatter_in_fixed_point(sdfg: SDFG, node: n.Reduce) -> SDFG:
    """Turn a scatter of float sums into two of integers, whose atomics give one result on any run.

    The first finds the largest exponent among the terms of each element. The second adds the terms
    in fixed point at that scale, which keeps all of the largest term for up to 2**34 updates. Safe
    when the updates may be reordered and are all that the reduction stores, so that its body can
    run again.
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
            return parallel(x.axes, x.body, own, x.schedule, x.source)
        return None

    return rewrite([node], rule)[0]


def _most_updates(node: n.Node, name: str, varying: frozenset[str]) -> Index | None:
    """Bound how often a node updates an accumulator, or give None if its loops' lengths vary."""
    if name not in node.writes:
        return ZERO
    sizes = [axis.size for axis in node.axes] if isinstance(node, n.Scope) else []
    inside = [_most_updates(child, name, varying) for child in node.children]
    if isinstance(node, n.While) or None in inside or any(size.names & varying for size in sizes):
        return None
    return product(sizes) * (sum(filter(None, inside), ZERO) if inside else ONE)


def _real(value: float) -> Expr:
    return constant(value, FLOAT64)


def _power_of_two(biased_exponent: Expr) -> Expr:
    bits = apply("left_shift", biased_exponent, Index.of(_FRACTION_BITS))
    return apply("bitcast", bits, dtype=FLOAT64)


def _bits(x: Expr) -> Expr:
    return apply("bitcast", x, dtype=INT64)


def _biased_exponent(x: Expr) -> Expr:
    shifted = apply("right_shift", _bits(x), Index.of(_FRACTION_BITS))
    return apply("bitwise_and", shifted, Index.of(_EXPONENT_MASK))


class _FixedPoint:
    """The sums of one accumulator, in digits of `width` bits: two for float64, one for float32.

    Each digit has an int64 limb, and the width leaves that room for the carries of all the updates:
    it is 39 for 2**22 of them.
    """

    def __init__(self, sdfg: SDFG, node: n.Reduce, part: UpdatedPart) -> None:
        self.node, self.part, self.names = node, part, sdfg.fresh_names()
        self.digits = part.original.dtype.itemsize // 4
        self.scales = Container.dense(self.names.fresh("scales"), _INT32, part.shape)
        shape = (*part.shape, Index.of(self.digits))
        self.limbs = Container.dense(self.names.fresh("limbs"), INT64, shape)
        self.width = Index.of(self.names.fresh("width"))

    def let(self, name: str, value: Expr) -> n.Let:
        return n.Let(self.names.fresh(name), value)

    def choosing_width(self) -> list[n.Node]:
        """Build the steps that define the width. Updates in ragged loops are counted first."""
        name = self.part.original.name
        count: Expr | None = _most_updates(self.node, name, self.node.inner_names)
        counting: list[n.Node] = []
        if count is None:
            count = (total := Container(self.names.fresh("updates"), INT64)).whole
            one_more = {"output": count, "value": ONE, "combiner": Combiner.of("add", INT64)}
            reduction = _with_updates(
                self.node, [name], [total.name], lambda x: [x.but(**one_more)]
            )
            counting = [n.Allocate(total), n.Tasklet(total.whole, ZERO)]
            counting += clone([reduction], self.names)
        bits = apply("subtract", _biased_exponent(cast(count, FLOAT64)), Index.of(_BIAS - 1))
        width = apply("subtract", Index.of(_LIMB_BITS), bits)
        return [
            *counting,
            n.Let(str(self.width), apply("minimum", width, Index.of(_FRACTION_BITS))),
        ]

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
        return [*self.choosing_width(), n.Allocate(self.scales), n.Allocate(self.limbs), *own]

    def term_of(self, update: n.Accumulate) -> tuple[n.Let, n.Let]:
        """Define an update's value as a float64, and its biased exponent."""
        term = self.let("term", cast(update.value, FLOAT64)).but(source=update.source)
        return term, self.let("exponent", _biased_exponent(term.symbol))

    def raising_scale(self, update: n.Accumulate) -> list[n.Node]:
        term, exponent = self.term_of(update)
        biased = Index.of(exponent.name)
        scale = apply("select", _has_bits_of(term, -0.0), Index.of(_UNTOUCHED), maximum(biased, 1))
        is_other = all_of(equal(biased, _INFINITE), negate(_has_bits_of(term, np.inf)))
        scale = cast(apply("select", is_other, Index.of(_OTHER), scale), _INT32)
        output = self.scales[self.part.position(update.output)]
        largest = Combiner.of("maximum", _INT32)
        return [term, exponent, update.but(output=output, value=scale, combiner=largest)]

    def adding_digits(self, update: n.Accumulate) -> list[n.Node]:
        """Cut a term's significand into digits by shifts, which no math mode can reassociate."""
        term, exponent = self.term_of(update)
        biased, position = Index.of(exponent.name), self.part.position(update.output)
        steps = [term, exponent]

        def defined(name: str, value: Expr) -> Index:
            steps.append(self.let(name, value))
            return Index.of(steps[-1].name)

        scale = defined("scale", cast(self.scales[position], INT64))
        fraction = defined("fraction", apply("bitwise_and", _bits(term.symbol), _FRACTION_MASK))
        significand = fraction + minimum(biased, 1) * 2**_FRACTION_BITS
        below = defined("below", _FRACTION_BITS + 1 - self.width + scale - maximum(biased, 1))
        first = defined("digit", apply("right_shift", significand, below))
        rest = apply("subtract", significand, apply("left_shift", first, below))
        rest = apply("left_shift", rest, maximum(self.width - below, 0))
        second = apply("right_shift", rest, maximum(below - self.width, 0))
        is_negative = apply("less", _bits(term.symbol), ZERO)
        digits = [apply("select", is_negative, apply("negative", x), x) for x in (first, second)]
        is_counted = all_of(equal(biased, _INFINITE), negate(_has_bits_of(term, -np.inf)))
        digits[0] = apply("select", less(scale, _INFINITE), digits[0], cast(is_counted, INT64))
        add = Combiner.of("add", INT64)
        additions = (
            update.but(output=self.limbs[*position, Index.of(k)], value=digit, combiner=add)
            for k, digit in enumerate(digits[: self.digits])
        )
        return [*steps, *additions]

    def rounding(self, index: tuple[Index, ...]) -> list[n.Node]:
        """Build the step that adds one sum to its element, unless that had no update."""
        defined = self.let("scale", cast(self.scales[index], INT64))
        scale, step = Index.of(defined.name), _power_of_two(_BIAS - self.width)
        limbs: list[Memlet] = [self.limbs[*index, Index.of(k)] for k in range(self.digits)]
        total = cast(limbs[0], FLOAT64)
        for limb in limbs[1:]:
            total = apply("add", total, apply("multiply", cast(limb, FLOAT64), step))
        total = apply("multiply", total, _power_of_two(_BIAS + 1 - self.width))
        total = apply("multiply", total, _power_of_two(scale))
        other = apply("select", apply("equal", limbs[0], ZERO), _real(-np.inf), _real(np.nan))
        special = apply("select", equal(scale, _INFINITE), _real(np.inf), other)
        total = apply("select", less(scale, _INFINITE), total, special)
        element = self.part.element(index)
        added = n.Tasklet(element, cast(apply("add", cast(element, FLOAT64), total), element.dtype))
        is_touched = all_of(less(_UNTOUCHED, scale), self.part.original.holds(element.index))
        return [defined, n.Branch(is_touched, (added,))]


def _has_bits_of(term: n.Let, value: float) -> Expr:
    """Build the test that a term has the very bits of a value."""
    return apply("equal", _bits(term.symbol), _bits(_real(value)))
