"""Work, data movement and memory as sympy formulas, for people to read."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import sympy

from dataflow.analysis.liveness import last_uses
from dataflow.ir import nodes as n
from dataflow.ir.expr import Op
from dataflow.ir.index import ZERO, Call, Index
from dataflow.ir.memory import Memlet, Storage
from dataflow.ir.term import Expr, Term


class Cost(NamedTuple):
    """The cost of a region, for sizes at which no loop is empty.

    A branch counts as its costlier arm.
    """

    work: Any  # scalar operations
    bytes_moved: Any  # by every read and write of an array, with no credit for caches
    peak_memory: Any  # bytes of temporaries and results, with one iteration of a map at a time

    def _repr_latex_(self) -> str:
        def typeset(formula: Any) -> str:
            names = {s: re.sub(r"[^\w.]", "", s.name) for s in formula.atoms(sympy.Symbol)}
            names = {s: r"\mathtt{" + name.replace("_", r"\_") + "}" for s, name in names.items()}
            return sympy.latex(formula, symbol_names=names, mul_symbol="dot")

        labels = (name.replace("_", " ") for name in self._fields)
        rows = (rf"\text{{{k}}} &= {typeset(v)}" for k, v in zip(labels, self, strict=True))
        return r"$\displaystyle \begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}$"


def size_symbol(name: str) -> Any:
    return sympy.Symbol(name, integer=True, nonnegative=True)


def to_sympy(index: Index) -> Any:
    """Convert an index to a sympy formula."""

    def factor(of: str) -> Any:
        if not isinstance(of, Call):
            return size_symbol(of)
        first, *others = args = [to_sympy(arg) for arg in of.args]
        if of.function == "when":
            return sympy.Piecewise((others[0], first >= 0), (others[1], True))
        if of.function == "max":  # a clamp at zero matters only when something is empty
            return sympy.Max(*(arg for arg in args if arg != 0))
        if of.function == "min":
            return sympy.Min(*args)
        return sympy.floor(first / others[0]) if of.function == "floordiv" else first % others[0]

    return sympy.Add(*(w * sympy.Mul(*map(factor, m)) for m, w in index.terms.items()))


def from_sympy(formula: Any) -> Index:
    """Convert a sympy polynomial with integer coefficients to an index."""
    if not isinstance(formula, sympy.Expr):
        raise ValueError(f"a size must be made of integers and df.symbol, not {formula!r}")
    if formula.is_Integer or formula.is_Symbol:
        return Index.of(int(formula) if formula.is_Integer else formula.name)
    symbols = sorted(formula.free_symbols, key=str)
    polynomial = formula.as_poly(*symbols) if symbols else None
    if polynomial is None or not all(weight.is_Integer for weight in polynomial.coeffs()):
        raise ValueError(f"a size must be a polynomial with integer coefficients, not {formula}")
    terms = {}
    for powers, weight in polynomial.terms():
        factors = zip(symbols, powers, strict=True)
        terms[tuple(s.name for s, power in factors for _ in range(power))] = int(weight)
    return Index(terms)


def cost(region: n.Region) -> Cost:
    """Compute the work, bytes moved and peak memory of a region."""
    work = moved = held = peak = sympy.Integer(0)
    allocated = (node.container for node in region if isinstance(node, n.Allocate))
    sizes = {x.name: _bytes(x.whole) for x in allocated if x.storage is not Storage.HANDLE}
    dying = last_uses(region, sizes)
    for node in region:
        if node.defines in sizes:
            held += sizes[node.defines]
        own = _node_cost(node)
        work, moved = work + own.work, moved + own.bytes_moved
        peak = larger(peak, held + own.peak_memory)
        held -= sum(sizes[name] for name in dying.get(node, ()))
    known = {
        size_symbol(x.name): to_sympy(x.value)
        for x in region
        if isinstance(x, n.Let) and isinstance(x.value, Index)
    }
    definitions = list(known.items())[::-1]
    return Cost(*(sympy.expand(total.subs(definitions)) for total in (work, moved, peak)))


def _node_cost(node: n.Node) -> Cost:
    arms = [cost(region) for region in node.regions] or [Cost(*[sympy.Integer(0)] * 3)]
    work, moved, peak = (larger(of[0], of[-1]) for of in zip(*arms, strict=True))
    work, moved = repeated(node, work), repeated(node, moved)
    for axis in reversed(getattr(node, "axes", ())):
        peak = _highest(peak, axis)
    work += own_work(node) + 2 * to_sympy(multiply_adds(node))
    if not isinstance(node, n.Declare | n.Bind | n.Return):
        read_back = node.outputs if n.combiner_of(node) else ()
        for memlet in (*node.inputs, *read_back, *node.outputs):
            moved += _bytes(memlet)
    return Cost(work, moved, peak)


def repeated(node: n.Node, each: Any) -> Any:
    """Sum a formula over all the iterations of a node."""
    for axis in reversed(getattr(node, "axes", ())):
        each = _summed(each, axis)
    if isinstance(node, n.While):
        return size_symbol(f"trips_{node.source.line if node.source else node.id}") * each
    return each


def own_work(node: n.Node) -> int:
    """Count the scalar operations of one run of a node, without the nodes inside it."""
    return _operations(node) + (n.combiner_of(node) is not None)


def multiply_adds(node: n.Node) -> Index:
    """Return the number of multiply-adds of a matrix product, or 0 for any other node."""
    return node.output.size * node.operands[0].shape[-1] if isinstance(node, n.Library) else ZERO


def _bytes(memlet: Memlet) -> Any:
    """Return the bytes of a memlet. A scalar lives in a register, and counts as 0."""
    return to_sympy(memlet.size) * (memlet.dtype.itemsize if memlet.index else 0)


def _operations(term: Term) -> int:
    if isinstance(term, Memlet | n.Check):
        return 0
    inner = sum(_operations(part) for part in term.parts if isinstance(part, Expr))
    return inner + (isinstance(term, Op) and "cast" not in term.operator)


def _summed(each: Any, axis: n.Axis) -> Any:
    """Sum a formula over an axis, in closed form if it is a polynomial."""
    i, k, count = size_symbol(axis.name), sympy.Dummy(integer=True), to_sympy(axis.size)
    if not each.has(i):
        return each * count
    term = each.subs(i, to_sympy(axis.start) + axis.step * k)
    return (sympy.summation if term.is_polynomial(k) else sympy.Sum)(term, (k, 0, count - 1))


def _highest(each: Any, axis: n.Axis) -> Any:
    """Return the larger of a formula's values at the two ends of an axis."""
    ends = (axis.start, axis.value_at(axis.size - 1))
    return larger(*(each.subs(size_symbol(axis.name), to_sympy(end)) for end in ends))


def larger(first: Any, second: Any) -> Any:
    """Return the formula that is plainly larger for all large sizes, else their sympy Max."""
    gap = sympy.expand(first - second)
    weights = [term.as_coeff_Mul()[0] for term in sympy.Add.make_args(gap) if not term.is_number]
    if len(symbols := gap.free_symbols) and gap.is_polynomial():
        terms = gap.as_poly(*symbols).terms()
        weights = [
            w for p, w in terms if not any(q != p and all(map(int.__ge__, q, p)) for q, _ in terms)
        ]
    if all(weight >= 0 for weight in weights or [gap]):
        return first
    return second if all(weight <= 0 for weight in weights or [gap]) else sympy.Max(first, second)
