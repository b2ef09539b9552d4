"""Which containers may share memory through handles."""

from __future__ import annotations

from collections import defaultdict

from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG

Pairs = frozenset[frozenset[str]]


def aliases(sdfg: SDFG) -> dict[str, set[str]]:
    """For each container, the others that may share its memory while both are in scope.

    It follows the flow of control, so two buffers that are only ever swapped do not alias.
    """
    found: dict[str, set[str]] = defaultdict(set)
    at_exit: dict[str, Pairs] = defaultdict(frozenset)

    def forget(pairs: Pairs, names: frozenset[str]) -> Pairs:
        return frozenset(pair for pair in pairs if pair.isdisjoint(names))

    def share(pairs: Pairs, new: str, old: str) -> Pairs:
        others = {name for pair in pairs if old in pair for name in pair} | {old}
        return forget(pairs, frozenset([new])) | {frozenset([new, o]) for o in others - {new}}

    def follow(region: n.Region, pairs: Pairs) -> Pairs:
        for node in region:
            match node:
                case n.Bind(handle, target):
                    pairs = share(pairs, handle.container, sdfg.resolve(target).container)
                case n.Attach(container, handle):
                    pairs = share(pairs, container.name, handle.container)
                    for first, second in (pair for pair in pairs if container.name in pair):
                        found[first].add(second)
                        found[second].add(first)
                case n.Exit(label):
                    at_exit[label] |= pairs
                case n.Nested(label, body):
                    pairs = follow(body, pairs) | at_exit.pop(label, frozenset())
                case n.Branch(_, then, otherwise):
                    pairs = follow(then, pairs) | follow(otherwise, pairs)
                case n.Scope() | n.While() if node.contains(n.Bind, n.Attach, n.Exit):
                    while not (new := forget(follow(node.body, pairs), node.inner_names)) <= pairs:
                        pairs |= new
            if node.regions:
                pairs = forget(pairs, node.inner_names)
        return pairs

    if any(node.contains(n.Attach) for node in sdfg.body):
        follow(sdfg.body, frozenset())
    return dict(found)


def escaping(sdfg: SDFG) -> frozenset[str]:
    """The containers whose memory is seen other than by name: by Python, or through a handle.

    Their layout is fixed, and a write to one is never dead just because nothing names it later.
    """
    names = {container.name for container in sdfg.arguments}
    for node in sdfg.walk():
        match node:
            case n.Attach(container):
                names.add(container.name)
            case n.Bind(_, target):
                names.add(sdfg.resolve(target).container)
            case n.Return(arrays):
                names.update(sdfg.resolve(memlet).container for memlet in arrays)
            case n.HostCall(_, arrays, _, written):
                names.update(sdfg.resolve(memlet).container for memlet in (*arrays, *written))
    return frozenset(names)


def memory_of(sdfg: SDFG, names: frozenset[str]) -> set[str]:
    """The containers whose memory may be touched under these names."""
    shared = sdfg.derived(aliases)
    bases = set()
    for name in names:
        while isinstance(view := sdfg.declarations.get(name), n.View):
            name = view.base.container
        bases.add(name)
    return bases.union(*(shared.get(name, ()) for name in bases))


def written(sdfg: SDFG) -> set[str]:
    """The containers that a run may write to."""
    return memory_of(sdfg, frozenset().union(*(node.writes for node in sdfg.body)))
