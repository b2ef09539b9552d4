"""Strip-mines a vectorised map into vector loops and a scalar one, and combines partial results."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.cost import is_costly
from dataflow.analysis.simd import Uniformity
from dataflow.codegen.vector import ir
from dataflow.codegen.vector.bodies import BodyLowering
from dataflow.codegen.vector.values import applied
from dataflow.codegen.vector.widening import Parts
from dataflow.ir import nodes as n
from dataflow.ir.expr import apply, at_most, symbol
from dataflow.ir.index import INT64, ONE, ZERO, Index, minimum
from dataflow.ir.memory import Combiner
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG

_UNROLLED, _UNROLLED_IF_CHEAP = 4, 8  # trips, so that a tile of registers has constant indices
_SHORT_TAIL = 4  # lanes: what such a vector leaves over is cheap enough in scalar code


def vector_code(
    sdfg: SDFG, node: n.Map, axis: n.Axis, register_bytes: int, names: Names
) -> ir.Block:
    """Lower a map's last axis, or the part of it that `axis` gives."""
    return _StripMiner(Uniformity(sdfg, node), axis, register_bytes, names).code()


class _StripMiner:
    """Runs the iterations in ever shorter vectors, and what is then left one at a time.

    Positions count iterations from the start of the axis.
    """

    def __init__(
        self, uniformity: Uniformity, axis: n.Axis, register_bytes: int, names: Names
    ) -> None:
        self.uniformity, self.axis, self.names = uniformity, axis, names
        self.combiners = uniformity.partial_results
        self.one_register = max(register_bytes // uniformity.widths[-1], 2)
        self.size = axis.size if axis.size.constant is not None else Index.of(names.fresh("count"))
        self.partials: dict[str, Parts] = {}

    def stages(self) -> tuple[list[int], bool]:
        """Return the lanes of each vector loop, longest first, and whether the last overlaps."""
        longest = self.uniformity.node.lanes or self.one_register
        shortest, left = min(longest, self.one_register), self.size.constant
        if left is not None and (left < longest or left % longest == 0 or not self.may_repeat()):
            return _exact_stages(left, longest), False
        if self.may_repeat() and is_costly(self.uniformity.node):
            # One loop halves the time to compile, but partial results would be masked throughout.
            return [longest] * (2 if self.combiners else 1), True
        if self.may_repeat() and (shortest < longest or shortest > _SHORT_TAIL):
            return [longest, shortest], True
        lengths = {longest, shortest, shortest // 4 if shortest > 2 * _SHORT_TAIL else shortest}
        return sorted(lengths, reverse=True), False

    def may_repeat(self) -> bool:
        """Whether the last vector can be shifted back over iterations that are done.

        That needs a body which gives the same when it runs again. A repeated lane is left out of
        the partial results.
        """
        node, sdfg = self.uniformity.node, self.uniformity.sdfg
        if self.combiners.keys() != set(node.accumulated):
            return False
        written = memory_of(sdfg, node.writes - node.inner_names - self.combiners.keys())
        return written.isdisjoint(memory_of(sdfg, node.reads))

    def code(self) -> ir.Block:
        lengths, overlaps = self.stages()
        done, vectors = ZERO, list[ir.Statement]()
        for length in lengths[:-1] if overlaps else lengths:
            start, done = done, self.size - self.size % length
            vectors += self.whole_vectors(start, done, length)
        if overlaps:
            vectors += self.overlapping_loop(done, lengths[-1])
        if lengths:
            vectors += self.combine(lengths[-1])
        if self.size.symbol is None:
            block = vectors if overlaps else [*vectors, *self.scalar_loop(done)]
            return ir.without_dead_code(block, set())
        # The span of an empty range may overflow.
        count = n.Let(self.size.symbol, apply("select", self.axis.is_entered, self.axis.size, ZERO))
        fills_a_vector = at_most(lengths[-1], self.size)
        if overlaps:
            vectors = [ir.If(fills_a_vector, tuple(vectors), self.scalar_loop(ZERO))]
        elif self.combiners:
            vectors = [ir.If(fills_a_vector, tuple(vectors))]
        tail = () if overlaps else self.scalar_loop(done)
        return ir.without_dead_code([ir.Scalar(count), *vectors, *tail], set())

    def lowering(self, length: int) -> BodyLowering:
        """Start a stage of some length, with partial results that are as long."""
        body = BodyLowering(self.uniformity, length, self.names)
        for name, combiner in self.combiners.items():
            if name in self.partials:
                values = self.halved(body, combiner, self.partials[name], length)
            else:
                values = body.parts(combiner.neutral)
            body.declare(self.uniformity.sdfg.containers[name], values)
            self.partials[name] = body.vectors[name]
        return body

    def whole_vectors(self, start: Index, stop: Index, length: int) -> list[ir.Statement]:
        body, axis = self.lowering(length), self.axis
        span = axis.but(
            start=axis.value_at(start), stop=axis.value_at(stop), step=axis.step * length
        )
        trips = span.size.constant or 1
        most = _UNROLLED if is_costly(self.uniformity.node) else _UNROLLED_IF_CHEAP
        unroll = trips if trips <= most else 1
        return [*body.block, ir.For(span, body.lowered(self.uniformity.node.body), unroll)]

    def overlapping_loop(self, start: Index, length: int) -> list[ir.Statement]:
        """Run all the iterations from `start`, with a last vector that ends where the axis does."""
        body = self.lowering(length)
        span = n.Axis(self.names.fresh("done"), start, self.size, length)
        first = Index.of(name := self.names.fresh("first"))
        with body.nested() as inside:
            inside.append(ir.Scalar(n.Let(name, minimum(span.index, self.size - length))))
            inside.append(ir.Scalar(n.Let(self.axis.name, self.axis.value_at(first))))
            if self.combiners:
                kind = body.type(INT64)
                done = ir.Broadcast(kind, span.index)
                body.first_time = body.defined(
                    "is_new", applied("less_equal", done, ir.Ramp(kind, first, ONE))
                )
            body.region(self.uniformity.node.body)
        return [*body.block, ir.For(span, tuple(inside))]

    def scalar_loop(self, start: Index) -> ir.Block:
        if start == self.size:
            return ()
        steps = tuple(map(ir.Scalar, self.uniformity.node.body))
        return (ir.For(self.axis.but(start=self.axis.value_at(start)), steps),)

    def halved(self, body: BodyLowering, combiner: Combiner, parts: Parts, length: int) -> Parts:
        """Combine the two halves of a partial result, until it has no more than `length` lanes."""
        dtype = combiner.expression.dtype
        while (half := parts[0].type.lanes // 2) >= length:
            operands = {self.names.fresh("half"): first for first in (0, half)}
            step = BodyLowering(self.uniformity.with_varying(operands), half, self.names)
            for name, first in operands.items():
                step.vectors[name] = tuple(
                    ir.Slice(x.type.but(lanes=half), x, first) for x in parts
                )
            joined = step.parts(combiner(*(symbol(name, dtype) for name in operands)))
            parts = tuple(step.defined("partial", x) for x in joined)
            body.block += step.block
        return parts

    def combine(self, length: int) -> Iterator[ir.Statement]:
        """Reduce the partial results horizontally, into the accumulators."""
        body = BodyLowering(self.uniformity, min(length, 2), self.names)
        for name, combiner in self.combiners.items():
            values = body.extracted(self.halved(body, combiner, self.partials[name], 2))
            total = self.uniformity.sdfg.containers[name].whole
            body.block.append(ir.Scalar(n.Accumulate(total, combiner(*values), combiner)))
        yield from body.block


def _exact_stages(size: int, longest: int) -> list[int]:
    """Cover a constant size with ever shorter vectors, which leave at most one iteration."""
    shorter = (longest >> k for k in range(1, longest.bit_length() - 1))
    return [longest] * (size >= longest) + [length for length in shorter if size & length]
