"""Common-subexpression elimination (CSE) of whole arrays and of loop-carried integers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any

from dataflow.analysis.aliases import escaping, has_views, memory_of, observable
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite_regions
from dataflow.ir.effects import FENCE, Effect
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr
from dataflow.transformations.framework.registry import transformation

_INDIRECT = (n.Bind, n.Attach, n.View, n.Move)


@transformation
def merge_temporaries(sdfg: SDFG) -> SDFG:
    """Replace a temporary by an earlier one that the same nodes compute from the same data.

    This is common-subexpression elimination (CSE) on arrays. Safe when both are only read once they
    are complete, and that data does not change meanwhile.
    """
    if sdfg.derived(has_views):
        return sdfg
    return sdfg.with_body(rewrite_regions(sdfg.body, partial(_merged, sdfg), n.Allocate))


def _merged(sdfg: SDFG, region: n.Region) -> list[n.Node]:
    """Return a region without the definitions of temporaries that repeat an earlier one."""
    earlier: dict[Hashable, list[list[int]]] = defaultdict(list)
    nodes, renamed, dropped = list(region), dict[str, str](), set[int]()
    for name, places in _definitions(sdfg, region):
        steps = [nodes[k].renamed(renamed) for k in places]
        given = frozenset().union(*(x.names - x.inner_names for x in steps)) - {name}
        inputs = memory_of(sdfg, given)
        for other in earlier[key := (given, *map(type, steps))]:
            is_changed = any(
                x.has(*FENCE) or inputs & memory_of(sdfg, x.writes)
                for x in region[min(other[1], places[1]) : places[-1]]
            )
            is_finished = other[-1] < places[-1]
            if is_finished and not is_changed and _are_alike([nodes[k] for k in other], steps):
                renamed[name] = str(region[other[0]].defines)
                dropped.update(places)
                break
        else:
            earlier[key].append(places)
            for k, step in zip(places, steps, strict=True):
                nodes[k] = step
    return [node.renamed(renamed) for k, node in enumerate(nodes) if k not in dropped]


def _definitions(sdfg: SDFG, region: n.Region) -> list[tuple[str, list[int]]]:
    """List a region's temporaries, each with the positions of its allocation and writes.

    Only those count that are completely written before any read. They are in the order of their
    last writes.
    """
    users: dict[str, list[int]] = {
        x.container.name: []
        for x in region
        if isinstance(x, n.Allocate) and x.container.storage is not Storage.HANDLE
    }
    for position, node in enumerate(region if len(users) > 1 else ()):
        for name in node.names & users.keys():
            users[name].append(position)
    found = []
    for name in users.keys() - sdfg.derived(observable):
        writers = [k for k in users[name] if name in region[k].writes]
        if (
            writers
            and writers == users[name][1 : len(writers) + 1]
            and all(_only_writes(region[k], name) for k in writers)
        ):
            found.append((name, [users[name][0], *writers]))
    return sorted(found, key=lambda definition: definition[1][-1])


def _only_writes(node: n.Node, name: str) -> bool:
    """Return whether a node writes only this container, with no jump, fence or indirection."""
    return node.writes - node.inner_names == {name} and not (
        node.has(Effect.JUMPS, *FENCE) or node.contains(*_INDIRECT)
    )


def _are_alike(first: list[n.Node], second: list[n.Node]) -> bool:
    """Return whether two lists of nodes are equal up to the names that they define."""
    names = dict(zip(n.defined_names(second), n.defined_names(first), strict=False))
    return _form(tuple(first)) == _form(tuple(node.renamed(names) for node in second))


def _form(part: Any) -> Any:
    """Return a node as nested tuples that compare by structure, without sources and ids."""
    if isinstance(part, n.Node):
        return type(part), *map(_form, part.but(source=None, id=0).__getstate__().values())
    return tuple(map(_form, part)) if isinstance(part, tuple) else part


@transformation
def merge_carried_integers(sdfg: SDFG, loop: n.Loop | n.While) -> SDFG:
    """Merge the loop-carried integers that are equal at the start of every iteration.

    This is optimistic value numbering of induction variables: they start equal, and an iteration
    keeps them so. Most are the lengths of arrays that the loop rebinds, which then need no
    broadcasting.
    """
    if sdfg.derived(has_views):
        raise Refused("The graph holds views.", loop.source, "Try remove_views first.")
    carried = _carried(sdfg, loop)
    assumed = {let.name: start for let, start, _ in carried}
    while True:
        values: dict[str, Expr] = dict(assumed)
        for node in loop.body if carried else ():
            if isinstance(node, n.Let) and node.name not in assumed:
                if isinstance(value := node.value.substitute(values), Index):
                    values[node.name] = value
        leaders: dict[Hashable, Index] = {(start, start): start for _, start, _ in carried}
        refined = {
            let.name: leaders.setdefault(
                (assumed[let.name], end.substitute(values)), Index.of(let.name)
            )
            for let, _, end in carried
        }
        if refined == assumed:
            break
        assumed = refined
    new: dict[n.Node, n.Node] = {
        let: let.but(value=assumed[let.name])
        for let, _, _ in carried
        if assumed[let.name].symbol != let.name
    }
    if not new:
        cause = "No integer that the loop carries is always equal to another, or to its start."
        raise Refused(cause, loop.source, "Simplify first.")
    return sdfg.replace(loop, loop.but(body=tuple(new.get(node, node) for node in loop.body)))


def _carried(sdfg: SDFG, loop: n.Loop | n.While) -> list[tuple[n.Let, Index, Index]]:
    """List the integers that each iteration loads and then stores once.

    Each entry holds the load, the value before the loop and the stored value.
    """
    parent = sdfg.parents[loop]
    outer = parent if isinstance(parent, n.Nested) and parent.body[0] is loop else loop
    _, region, position = sdfg.place(outer)
    found = []
    for k, let in enumerate(loop.body):
        if not (isinstance(let, n.Let) and isinstance(scalar := let.value, Memlet)) or scalar.index:
            continue
        before = [x for x in region[:position] if scalar.container in x.writes][-1:]
        inside = [x for x in loop.body if scalar.container in x.writes]
        match before, inside:
            case [n.Tasklet(first, Index() as start)], [n.Tasklet(second, Index() as end) as store]:
                is_private = scalar.container not in sdfg.derived(escaping)
                if is_private and first == second == scalar and store in loop.body[k:]:
                    found.append((let, start, end))
    return found
