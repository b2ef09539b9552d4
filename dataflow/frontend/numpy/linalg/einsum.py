"""`np.einsum`, lowered to pairwise contractions: matrix products where possible, else sums."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from dataflow.analysis.cost import TYPICAL_EXTENT
from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import Array, Raises, Value, is_static, statically
from dataflow.frontend.numpy.linalg.products import matmul
from dataflow.frontend.numpy.primitives.creation import as_dtype
from dataflow.frontend.numpy.primitives.elementwise import (
    as_array,
    broadcast_extents,
    into,
    stretch,
    tabulate,
)
from dataflow.frontend.numpy.primitives.reductions import fold
from dataflow.frontend.numpy.primitives.shapes import permuted, regrouped
from dataflow.frontend.numpy.primitives.ufuncs import operate
from dataflow.frontend.registry import primitive
from dataflow.ir.expr import apply, constant
from dataflow.ir.index import Index, product
from dataflow.ir.memory import Shape, positions
from dataflow.ir.term import Expr

# A letter's code, or a number of the sublist form. An ellipsis stands for ..., -2, -1.
Labels = Sequence[int]


@dataclass(frozen=True, eq=False)
class Factor:
    """An operand or an intermediate result, with a label for each axis."""

    array: Array
    labels: Labels

    def arranged(self, emitter: Emitter, labels: Labels) -> Array:
        """Return a view with the axes in the order of `labels`."""
        return permuted(emitter, self.array, [self.labels.index(label) for label in labels])


@primitive(np.einsum)
def einsum(
    emitter: Emitter, *args: Value, out: Value = None, dtype: Value = None, optimize: Value = False
) -> Value:
    """Emit `np.einsum`. The contraction order is chosen greedily, whatever `optimize` says."""
    arrays, inputs, output = _parsed(emitter, args)
    own = np.result_type(*(array.dtype for array in arrays))
    if not np.can_cast(own, common := as_dtype(dtype, own)):
        raise Raises(TypeError, f"einsum: the operands cannot be cast safely to {common}")
    extents: dict[int, Index] = {}
    for array, labels in zip(arrays, inputs, strict=True):
        for label, extent in zip(labels, array.shape, strict=True):
            emitter.require_same(array.shape[labels.index(label)], extent, "unequal diagonal axes")
            extents[label] = broadcast_extents(emitter, extents.get(label, extent), extent)
    # As in NumPy, one operand with nothing to sum gives a view, whatever the dtype.
    is_view = len(arrays) == 1 and len(output) == len(extents) and out is None
    factors = [
        _factor(emitter, array if is_view else as_array(emitter, array, common), labels, extents)
        for array, labels in zip(arrays, inputs, strict=True)
    ]
    if not is_view:
        while len(factors) > 2 and len(output) < len(extents):
            pair = _cheapest_pair(emitter, factors, extents)
            if tuple(pair) != tuple(factors[:2]) and optimize is False and common.char in "efF":
                # NumPy multiplies from the left. Doubles keep another order within range.
                wide = np.promote_types(common, np.float64)
                widened = {f: Factor(as_array(emitter, f.array, wide), f.labels) for f in factors}
                factors, pair = list(widened.values()), [widened[f] for f in pair]
            factors = [factor for factor in factors if factor not in pair]
            needed = {*output, *(label for factor in factors for label in factor.labels)}
            kept = [label for label in _labels(pair) if label in needed]
            factors.insert(0, _contracted(emitter, pair, kept, extents))
        last = _contracted(emitter, factors, output, extents)
        factors = [Factor(as_array(emitter, last.array, common), last.labels)]
    return into(emitter, out, decayed(emitter, factors[0].arranged(emitter, output)))


def _parsed(emitter: Emitter, args: Sequence[Value]) -> tuple[list[Array], list[Labels], Labels]:
    """Parse either calling form into the operands, their labels and the output's labels."""
    if isinstance(args[0], str):
        operands, sides = args[1:], args[0].replace(" ", "").replace("...", "*").split("->")
        terms = [
            [... if letter == "*" else ord(letter) for letter in term]
            for term in sides[0].split(",") + sides[1:]
        ]
    else:
        operands, terms = args[:-1:2], [*args[1::2], *args[len(args) // 2 * 2 :]]
        if not is_static(terms):
            cause = "The subscripts of np.einsum must be known at compile time."
            raise UnsupportedError(cause, advice="Write them as a string.")
    arrays = [as_array(emitter, operand) for operand in operands]
    # NumPy finds the faults in the subscripts, given operands of one element.
    placeholders = iter(np.ones((1,) * array.ndim) for array in arrays)
    places = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
    trial_args = [next(placeholders) if k in places else arg for k, arg in enumerate(args)]
    rank = np.ndim(statically(np.einsum, *trial_args))
    inputs = [_expanded(term, array.ndim) for term, array in zip(terms, arrays, strict=False)]
    if len(terms) > len(arrays):
        return arrays, inputs, _expanded(terms[-1], rank)
    seen = [label for labels in inputs for label in labels]
    return arrays, inputs, sorted({k for k in seen if k < 0 or seen.count(k) == 1})


def _expanded(term: Sequence[Value], rank: int) -> Labels:
    """Replace the ellipsis of a term by negative labels."""
    return [k for part in term for k in (range(len(term) - 1 - rank, 0) if part is ... else [part])]


def _factor(emitter: Emitter, array: Array, labels: Labels, extents: dict[int, Index]) -> Factor:
    """Broadcast an operand to its full extents, and take the diagonal where a label repeats."""
    distinct = list(dict.fromkeys(labels))
    index = [positions(len(distinct))[distinct.index(label)] for label in labels]
    memlet = stretch(emitter, array.memlet, tuple(extents[label] for label in labels))
    shape = tuple(extents[label] for label in distinct)
    return Factor(emitter.view(array, memlet.at(index, shape)), distinct)


def _labels(factors: Sequence[Factor]) -> Labels:
    return list(dict.fromkeys(label for factor in factors for label in factor.labels))


def _cheapest_pair(
    emitter: Emitter, factors: Sequence[Factor], extents: dict[int, Index]
) -> Sequence[Factor]:
    """Return the pair that is cheapest to contract at the example's sizes, outer products last."""

    sizes = {label: emitter.assume.estimate(x, TYPICAL_EXTENT) for label, x in extents.items()}

    def cost(pair: Sequence[Factor]) -> tuple[bool, int]:
        is_outer = set(pair[0].labels).isdisjoint(pair[1].labels)
        return is_outer, prod(sizes[label] for label in _labels(pair))

    return min(itertools.combinations(factors, 2), key=cost)


def _contracted(
    emitter: Emitter, factors: Sequence[Factor], kept: Labels, extents: dict[int, Index]
) -> Factor:
    """Emit the product of some factors, summed over the labels that are not kept."""
    if len(factors) == 2 and (result := _as_matmul(emitter, factors, kept, extents)):
        return result
    labels = [*kept, *(label for label in _labels(factors) if label not in kept)]
    shape, dtype = tuple(extents[label] for label in labels), factors[0].array.dtype

    def element(index: Shape) -> Expr:
        place = dict(zip(labels, index, strict=True))
        values: list[Expr] = [f.array.memlet.at([place[k] for k in f.labels]) for f in factors]
        return reduce(lambda x, y: operate(emitter, "multiply", x, y), values)

    def added_to_zero(index: Shape) -> Expr:
        """Add the element to zero as NumPy does, which turns -0.0 into 0.0."""
        value = element(index)
        return apply("add", value, constant(0, dtype)) if dtype.kind in "fc" else value

    if len(labels) == len(kept):
        return Factor(tabulate(emitter, shape, dtype, added_to_zero), kept)
    # Go through the operand with the most axes in the order that it is stored.
    largest = max(factors, key=lambda factor: factor.array.ndim)
    stored = [largest.labels[k] for k in emitter.axis_order(largest.array.ndim, [largest.array])]
    order = [labels.index(label) for label in dict.fromkeys([*stored, *labels])]
    summed = range(len(kept), len(labels))
    return Factor(fold(emitter, "add", dtype, shape, summed, element, order), kept)


def _as_matmul(
    emitter: Emitter, pair: Sequence[Factor], kept: Labels, extents: dict[int, Index]
) -> Factor | None:
    """Emit a contraction as a (batched) matrix product, or return None if that does not suit it."""
    left, right = pair
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [k for k in kept if k in shared], [k for k in shared if k not in kept]
    rows, columns = ([k for k in f.labels if k not in shared] for f in (left, right))
    # Batches of dot products, or of products with a vector, are better off as sums that can fuse.
    is_plain = not batch and len(inner) == 1 and len(rows + columns) < 2
    is_matrix_product = (rows and columns) or is_plain
    if not (inner and is_matrix_product and set(rows + columns) <= set(kept)):
        return None
    if rows and columns and kept.index(columns[0]) < kept.index(rows[0]):
        left, right, rows, columns = right, left, columns, rows

    def matrices(factor: Factor, *groups: Labels) -> Array:
        merged = [product(extents[label] for label in group) for group in groups if group]
        array = factor.arranged(emitter, [*batch, *groups[0], *groups[1]])
        return regrouped(emitter, array, (*array.shape[: len(batch)], *merged))

    result = matmul(emitter, matrices(left, rows, inner), matrices(right, inner, columns))
    labels = batch + rows + columns
    shape = tuple(extents[label] for label in labels)
    return Factor(regrouped(emitter, as_array(emitter, result), shape), labels)
