"""Scalar promotion: holding an array's element in a variable for the length of a loop."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.accesses import accesses
from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.dependences import apart, find_dependence
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rewrite
from dataflow.ir.expr import apply
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation


@transformation
def promote_to_scalars(sdfg: SDFG, loop: n.Loop) -> SDFG:
    """Load the array elements that a loop updates before it, and store them after it.

    A complex number becomes two real variables. Safe when the loop touches just one element of
    such an array, which exists, and which no other iteration of an enclosing map touches.
    """
    if loop.effects or loop.contains(
        n.View, n.Bind, n.Attach, n.Copy, n.Fill, n.Transfer, n.Library
    ):
        raise Refused(
            "The loop has effects, aliases or copies.", loop.source, "Try hoist_checks first."
        )
    if not (elements := list(_fixed_elements(sdfg, loop))):
        raise Refused("The loop updates no fixed element.", loop.source, "Choose another loop.")
    names, before, after = sdfg.fresh_names(), list[n.Node](), list[n.Node]()
    body = loop.body
    for element in elements:
        held = _Variable(element, names)
        before += [*map(n.Allocate, held.parts), *held.assigned(element)]
        after.append(n.Tasklet(element, held.value))
        body = held.replacing_element(body)
    steps = [x.but(source=loop.source) for x in (*before, loop.but(body=body), *after)]
    result = sdfg.replace(loop, *steps)
    for outer in (x for x in result.ancestors(steps[0]) if isinstance(x, n.Map)):
        arrays = {element.container for element in elements} - outer.inner_names
        touched = [a for a in accesses(outer.body) if a.memlet.container in arrays]
        facts = facts_at(result, outer)
        if conflict := find_dependence(
            result, facts, touched, touched, outer.axes, apart(outer.axes)
        ):
            cause = "Another iteration of an outer map may touch the element."
            raise Refused(cause, loop.source, "Try map_to_loop on that map first.", conflict)
    return result


def _fixed_elements(sdfg: SDFG, loop: n.Loop) -> Iterator[Memlet]:
    """Yield each element that a loop plainly stores to, if it touches no other of that array."""
    touched, facts = accesses(loop.body), facts_at(sdfg, loop)
    for element in dict.fromkeys(x.output for x in n.walk(loop.body) if isinstance(x, n.Tasklet)):
        array, memory = sdfg.containers[element.container], memory_of(sdfg, element.names)
        uses = (a for a in touched if sdfg.base_of(a.memlet.container) in memory)
        if (
            element.index
            and element == array[element.index]
            and element.names.isdisjoint(loop.inner_names)
            and not isinstance(sdfg.declarations.get(array.name), n.View)
            and all(a.memlet == element and not a.combiner for a in uses)
            and facts.holds(array.holds(element.index))
        ):
            yield element


class _Variable:
    """The scalars that stand for one element."""

    def __init__(self, element: Memlet, names: Names) -> None:
        self.element, self.names = element, names
        self.is_complex = element.dtype.kind == "c"
        dtype = element.dtype.type(0).real.dtype
        count = 1 + self.is_complex
        self.parts = [Container(names.fresh(element.container), dtype) for _ in range(count)]
        wholes = [part.whole for part in self.parts]
        self.value = apply("complex", *wholes) if self.is_complex else wholes[0]

    def assigned(self, value: Expr) -> list[n.Node]:
        if not self.is_complex:
            return [n.Tasklet(self.parts[0].whole, value)]
        # Both parts are computed before either changes.
        lets = [n.Let(self.names.fresh(x), apply(x, value)) for x in ("real", "imag")]
        return [
            *lets,
            *(n.Tasklet(x.whole, y.symbol) for x, y in zip(self.parts, lets, strict=True)),
        ]

    def replacing_element(self, region: n.Region) -> n.Region:
        def read(expr: Expr) -> Expr:
            return map_memlets(expr, [self.element.container], lambda _: self.value)

        def replaced(node: n.Node) -> list[n.Node]:
            node = node.map_values(read)
            if isinstance(node, n.Tasklet) and node.output == self.element:
                return [step.but(source=node.source) for step in self.assigned(node.value)]
            return [node]

        return rewrite(region, replaced)
