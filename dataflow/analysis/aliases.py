"""Alias and escape analysis: which containers may share memory, through handles and views."""

from __future__ import annotations

from collections import defaultdict

from dataflow.ir import nodes as n
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG

Pairs = frozenset[frozenset[str]]
_FLOW = frozenset([n.Bind, n.Attach, n.Exit])
_NOTHING = ""  # what a new handle refers to


def aliases(sdfg: SDFG) -> dict[str, set[str]]:
    """Map each container to the others that may share its memory while both are in scope.

    The analysis is flow-sensitive, so two buffers that are only ever swapped do not alias.
    """
    return {name: others - {_NOTHING} for name, others in sdfg.derived(_sharing).items() if name}


def may_be_unbound(sdfg: SDFG, name: str) -> bool:
    """Return whether a container may be attached to a null handle.

    A read of it is then safe only after the checks that precede it.
    """
    return sdfg.base_of(name) in sdfg.derived(_sharing).get(_NOTHING, ())


def _sharing(sdfg: SDFG) -> dict[str, set[str]]:
    """Compute the may-alias pairs by forward data-flow analysis."""
    analysis = HandleFlow(sdfg)
    if sdfg.contains(n.Attach):
        analysis.follow(sdfg.body, frozenset())
    return dict(analysis.found)


class HandleFlow:
    """The transfer functions. The state is the set of pairs of names that may share memory."""

    def __init__(self, sdfg: SDFG) -> None:
        self.sdfg = sdfg
        self.found: dict[str, set[str]] = defaultdict(set)
        self.at_exit: dict[str, Pairs] = defaultdict(frozenset)

    def follow(self, region: n.Region, pairs: Pairs) -> Pairs:
        for node in region:
            if isinstance(node, n.Allocate) and node.container.storage is Storage.HANDLE:
                pairs |= {frozenset([node.container.name, _NOTHING])}
            elif self.is_relevant(node):
                pairs = self.after(node, pairs)
                pairs = _without(pairs, node.inner_names) if node.regions else pairs
        return pairs

    def is_relevant(self, node: n.Node) -> bool:
        return not _FLOW.isdisjoint(node.kinds)

    def after(self, node: n.Node, pairs: Pairs) -> Pairs:
        match node:
            case n.Bind(handle, target):
                pairs = _assigned(pairs, handle.container, self.sdfg.base_of(target.container))
            case n.Attach(container, handle):
                pairs = _assigned(pairs, container.name, handle.container)
                for first, second in (pair for pair in pairs if container.name in pair):
                    self.found[first].add(second)
                    self.found[second].add(first)
            case n.Exit(label):
                self.at_exit[label] |= pairs
            case n.Nested(label, body):
                pairs = self.follow(body, pairs) | self.at_exit.pop(label, frozenset())
            case n.Branch(_, then, otherwise):
                pairs = self.follow(then, pairs) | self.follow(otherwise, pairs)
            case n.Scope(_, body) | n.While(body):
                while not (new := _without(self.follow(body, pairs), node.inner_names)) <= pairs:
                    pairs |= new
        return pairs


def _without(pairs: Pairs, names: frozenset[str]) -> Pairs:
    return frozenset(filter(names.isdisjoint, pairs))


def _assigned(pairs: Pairs, new: str, old: str) -> Pairs:
    """Return the state after `new` is made to refer to the memory of `old`."""
    others = {name for pair in pairs if old in pair for name in pair} | {old}
    return _without(pairs, frozenset([new])) | {frozenset([new, x]) for x in others - {new}}


def escaping(sdfg: SDFG) -> frozenset[str]:
    """Return the containers whose memory escapes, to Python or through a handle.

    Their layout is fixed.
    """
    exposed = sdfg.union("exposed")
    return frozenset([*(c.name for c in sdfg.arguments), *(sdfg.base_of(name) for name in exposed)])


def observable(sdfg: SDFG) -> frozenset[str]:
    """Return the escaping containers that may be read without a node that names them."""
    retained = sdfg.union("retained")
    return frozenset(
        [*(c.name for c in sdfg.arguments), *(sdfg.base_of(name) for name in retained)]
    )


def memory_of(sdfg: SDFG, names: frozenset[str]) -> set[str]:
    """Return the containers whose memory may be touched under these names."""
    shared = sdfg.derived(aliases)
    bases = {sdfg.base_of(name) for name in names} if sdfg.derived(has_views) else set(names)
    return bases.union(*(shared[name] for name in bases & shared.keys())) if shared else bases


def share_memory(sdfg: SDFG, first: frozenset[str], second: frozenset[str]) -> bool:
    """Return whether any container among some names may overlap one among others."""
    return not memory_of(sdfg, first).isdisjoint(map(sdfg.base_of, second))


def has_views(sdfg: SDFG) -> bool:
    return sdfg.contains(n.View)


def written(sdfg: SDFG) -> set[str]:
    """Return the containers that a run may write to."""
    return memory_of(sdfg, sdfg.union("writes"))


def writes_arguments(sdfg: SDFG, node: n.Node) -> bool:
    """Return whether a node may write to memory of the caller's."""
    memory = memory_of(sdfg, node.writes)
    return any(container.name in memory for container in sdfg.arguments)
