"""Alias analysis that refuses programs which could observe that run-time lists copy their arrays.

Python's lists refer to arrays, but a list of run-time length holds copies. The difference shows if
an item is written, if an item is read after its original was written, or if the caller gets an item
whose original it can also reach.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dataflow.analysis.aliases import memory_of
from dataflow.errors import UnsupportedError
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG


class Fact(NamedTuple):
    """A dataflow fact about the list `owner`.

    Either `container` may refer to an "original" or an "item" of it, or the list is "stale" (an
    original has been written) or "shared" (an original is reachable in another way).
    """

    role: str
    owner: str
    container: str = ""


Facts = frozenset[Fact]
_HELD = "an array in a list of run-time length or in a recursive call's frame"


def check_copies(sdfg: SDFG, pools: Sequence[tuple[str, str, str]]) -> None:
    """Raise UnsupportedError if a program could observe the copies in its lists.

    `pools` names the containers by which arrays go "in" to each list and come "out".
    """
    if pools:
        _AliasAnalysis(sdfg, pools).follow(sdfg.body, frozenset())


class _AliasAnalysis:
    """A forward may-analysis of Facts, iterated to a fixed point in loops."""

    def __init__(self, sdfg: SDFG, pools: Sequence[tuple[str, str, str]]) -> None:
        self.sdfg = sdfg
        self.owners = {(container, role): owner for container, role, owner in pools}
        self.at_exit: dict[str, Facts] = defaultdict(frozenset)
        self.handles: dict[str, set[str]] = defaultdict(set)  # that may refer to each container
        for node in sdfg.walk():
            if isinstance(node, n.Bind):
                self.handles[sdfg.base_of(node.target.container)].add(node.handle.container)
            elif isinstance(node, n.Attach):
                self.handles[node.container.name].add(node.handle.container)

    def follow(self, region: n.Region, facts: Facts) -> Facts:
        """Check each node of a region, and return the facts at its end."""
        for node in region:
            if not isinstance(node, n.Declare | n.Bind):
                self.check(node, facts)
            facts = _without(self.after(node, facts), node.inner_names)
        return facts

    def after(self, node: n.Node, facts: Facts) -> Facts:
        """Return the facts after a node (the transfer function)."""
        match node:
            case n.Allocate(container):  # of a list's length: it is a new list
                facts = _without(facts, {container.name})
                if any(f.owner == container.name and f.role == "item" for f in facts):
                    return facts
                return frozenset(fact for fact in facts if fact.owner != container.name)
            case n.Bind(handle, target):
                return _assigned(facts, handle.container, self.sdfg.base_of(target.container))
            case n.Attach(container, handle):
                owner = self.owners.get((container.name, "out"))
                own = {Fact("item", owner, container.name)} if owner else set()
                return _assigned(facts, container.name, handle.container) | own
            case n.Transfer(output, source) if owner := self.owners.get((output.container, "in")):
                return facts | self.copied(owner, self.sdfg.base_of(source.container), facts)
            case n.Exit(label):
                self.at_exit[label] |= facts
                return frozenset()
            case n.Nested(label, body):
                return self.follow(body, facts) | self.at_exit.pop(label, frozenset())
            case n.Branch(_, then, otherwise):
                return self.follow(then, facts) | self.follow(otherwise, facts)
            case n.Scope() | n.While():
                while True:
                    new = _without(self.follow(node.body, facts), node.inner_names)
                    if new <= facts:
                        return facts
                    facts |= new
        changed = {self.sdfg.base_of(memlet.container) for memlet in node.outputs}
        return facts | {Fact("stale", f.owner) for f in facts if f.container in changed}

    def copied(self, owner: str, source: str, facts: Facts) -> set[Fact]:
        """Return the facts that arise from copying `source` into the list `owner`."""
        inherited = {
            fact.owner for fact in facts if fact.container == source and fact.role == "item"
        }
        memory = memory_of(self.sdfg, frozenset([source]))
        if inherited:  # what holds of the list that it comes from now holds of this one too
            found = {
                f._replace(owner=owner) for f in facts if f.owner in inherited and f.role != "item"
            }
            return found | {Fact("shared", owner)}
        is_shared = any(fact.container == source for fact in facts) or any(
            argument.name in memory for argument in self.sdfg.arguments
        )
        reaching = memory.union(*(self.handles[name] for name in memory))
        found = {Fact("original", owner, name) for name in reaching}
        return found | {Fact("shared", owner)} if is_shared else found

    def check(self, node: n.Node, facts: Facts) -> None:
        """Refuse a node that could observe a copy."""
        read = {self.sdfg.base_of(memlet.container) for memlet in node.inputs}
        changed = {self.sdfg.base_of(memlet.container) for memlet in node.outputs}
        for _, owner, name in (fact for fact in facts if fact.role == "item"):
            if name in changed:
                cause = f"Writing to {_HELD} is not supported."
                raise UnsupportedError(
                    cause, node.source, "Copy it first, or use one larger array."
                )
            if name in read and Fact("stale", owner) in facts:
                cause = f"This reads {_HELD}, whose original has since been changed in place."
                raise UnsupportedError(cause, node.source, "Keep a copy instead: `x.copy()`.")
            if name in read and isinstance(node, n.Return):
                shared = (Fact("shared", owner), *(Fact("original", owner, x) for x in read))
                if not facts.isdisjoint(shared):
                    cause = f"This returns {_HELD}, which may also be an argument or a result."
                    advice = "Keep a copy instead, or return one: `np.array(items)`."
                    raise UnsupportedError(cause, node.source, advice)


def _without(facts: Facts, names: Iterable[str]) -> Facts:
    return frozenset(fact for fact in facts if fact.container not in names)


def _assigned(facts: Facts, new: str, old: str) -> Facts:
    """Return the facts after `new` is made to refer to what `old` does."""
    return _without(facts, {new}) | {f._replace(container=new) for f in facts if f.container == old}
