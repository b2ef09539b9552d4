"""Lookup tables for math functions of a small integer, such as a lattice's Boltzmann factors."""

from __future__ import annotations

from collections.abc import Iterator

from dataflow.analysis.cost import is_costly
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import Op, all_of, at_most, cast, is_index_condition, with_operand
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container, Memlet, loads
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation


@transformation
def tabulate(sdfg: SDFG, loop: n.Loop, limit: int = 16) -> SDFG:
    """Look up a loop's math functions of one integer, in tables from `-limit` to `limit`.

    The tables are filled before the loop, and any other integer is computed as before. Safe because
    expressions are pure, and a function has the same bits wherever it is computed.
    """
    if not isinstance(limit, int) or limit < 1:
        raise ValueError(f"limit must be a positive integer, not {limit!r}")
    names, tables = sdfg.fresh_names(), list[n.Node]()

    def with_lookups(node: n.Node) -> list[n.Node] | None:
        steps: list[n.Node] = []

        def looked_up(expr: Expr) -> Expr:
            if not isinstance(expr, Op):
                return expr
            if (key := _sole_integer(expr, loop)) is None:
                return expr.rebuild(looked_up)
            entry = n.Axis.over(names.fresh("entry"), 2 * limit + 1)
            table = Container.dense(names.fresh("table"), expr.dtype, (entry.stop,))
            listed = with_operand(expr, key, cast(entry.index - limit, key.dtype))
            fill = n.Tasklet(table[entry.index,], listed, source=node.source)
            tables.extend([n.Allocate(table), n.Map((entry,), (fill,))])
            place, value = Index.of(name := names.fresh("key")), names.fresh("value")
            result = Container(value, expr.dtype)
            hit, miss = (n.Tasklet(result.whole, x) for x in (table[place + limit,], expr))
            is_listed = all_of(at_most(-limit, place), at_most(place, limit))
            steps.extend([n.Let(name, cast(key, INT64)), n.Allocate(result)])
            steps.append(n.Branch(is_listed, (hit,), (miss.but(source=node.source),)))
            return result.whole

        if _is_missed_lookup(sdfg, node):
            return None
        changed = node.map_values(looked_up)
        return [*(step.but(source=node.source) for step in steps), changed]

    changed = rewrite([loop], with_lookups)
    if not tables:
        cause = "No math function here varies with just one integer from the data."
        raise Refused(cause, loop.source, "Choose another loop.")
    return sdfg.replace(loop, *(x.but(source=loop.source) for x in tables), *changed)


def _sole_integer(expr: Expr, loop: n.Loop) -> Expr | None:
    """Return the integer that is all that varies in a costly expression, unless it is a counter."""

    def varying(part: Expr) -> Iterator[Expr]:
        if isinstance(part, Op) and (part.dtype.kind not in "iu" or is_costly(part)):
            yield from (x for arg in part.args for x in varying(arg))
        elif any(loads(part)) or not part.names.isdisjoint(loop.inner_names):
            yield part

    if not is_costly(expr) or len(found := set(varying(expr))) != 1:
        return None
    key, counters = found.pop(), {name for x in n.walk([loop]) for name in x.binds}
    is_counter = isinstance(key, Index) and not counters.isdisjoint(key.names)
    is_exact = key.dtype.kind == "i" or (key.dtype.kind == "u" and key.dtype.itemsize < 8)
    return key if is_exact and not is_counter else None


def _is_missed_lookup(sdfg: SDFG, node: n.Node) -> bool:
    """Return whether a node computes what the other arm of its branch looks up."""
    match sdfg.parents.get(node):
        case n.Branch(test, (n.Tasklet(output, Memlet(index=(place,))),), (n.Tasklet(same, _),)):
            return output == same and is_index_condition(test) and test.names == place.names
    return False
