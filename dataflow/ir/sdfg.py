"""The graph itself: a signature, its argument containers and one region."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from dataflow.ir import text
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.nodes import Declare, Map, Node, Region, View, same_nodes, walk
from dataflow.ir.signature import Signature
from dataflow.ir.term import cached
from dataflow.support.frozen import Frozen

if TYPE_CHECKING:
    import networkx

    from dataflow.ir.states import State

K = TypeVar("K")
T = TypeVar("T")


class Place(NamedTuple):
    """Where a node stands: `region[position]`, in a region of `parent` or of the graph."""

    parent: Node | None
    region: Region
    position: int


class SDFG(Frozen):
    """An immutable stateful dataflow graph. Every name in it is defined once."""

    name: str
    signature: Signature
    arguments: tuple[Container, ...]
    body: Region

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the graph without its cached analyses."""
        return SDFG, (self.name, self.signature, self.arguments, self.body)

    def walk(self) -> Iterator[Node]:
        return walk(self.body)

    def contains(self, *kinds: type[Node]) -> bool:
        """Whether the graph has a node of one of these classes."""
        return not self.union("kinds").isdisjoint(kinds)

    def union(self, summary: str) -> frozenset[Any]:
        """The union of a set that each node has, such as `writes`, over the whole graph."""
        if summary not in self._derived:
            self._derived[summary] = frozenset().union(*map(attrgetter(summary), self.body))
        found: frozenset[Any] = self._derived[summary]
        return found

    @cached
    def declarations(self) -> Mapping[str, Declare]:
        return self._table("declarations", {}, attrgetter("declarations"))

    @cached
    def containers(self) -> Mapping[str, Container]:
        given = {container.name: container for container in self.arguments}
        return self._table("containers", given, attrgetter("containers"))

    @cached
    def parents(self) -> Mapping[Node, Node | None]:
        return self._table("parents", {}, lambda node: {node: None, **node.parents})

    def _table(
        self, name: str, initial: dict[K, T], entries: Callable[[Node], Mapping[K, T]]
    ) -> dict[K, T]:
        """Merge the entries of all nodes, in no particular order.

        After an edit it updates the earlier graph's table, so that it visits only what changed.
        """
        old_body, table = self._tables.get(name, ((), initial))
        old, new, table = set(old_body), set(self.body), dict(table)
        for node in old - new:
            for key in entries(node):
                del table[key]
        size = len(table)
        for added in map(entries, filterfalse(old.__contains__, self.body)):
            table.update(added)
            size += len(added)
        if size == len(table):  # a key that two nodes hold would be deleted with the first
            self._tables[name] = self.body, table
        return table

    @cached
    def _tables(self) -> dict[str, tuple[Region, dict[Any, Any]]]:
        """The latest tables of this graph or one that it was edited from, each with its body."""
        return {}

    def resolve(self, memlet: Memlet) -> Memlet:
        """Rewrite a memlet on a view as a memlet on the container that holds the elements."""
        while isinstance(view := self.declarations.get(memlet.container), View):
            memlet = memlet.through(view.base)
        return memlet

    def base_of(self, name: str) -> str:
        """Return the name of the container that holds the elements of a container or a view."""
        while isinstance(view := self.declarations.get(name), View):
            name = view.base.container
        return name

    def fresh_names(self) -> Names:
        """Return a supply of names that this graph does not use."""
        taken = [name for p in self.signature.parameters for name in (p.name, *p.symbols)]
        return Names(set(taken).union(self.signature.callbacks, self.union("names")))

    def place(self, node: Node) -> Place:
        """Return the parent, the region and the position of a node."""
        parent = self.parents[node]
        region = next(r for r in parent.regions if node in r) if parent else self.body
        return Place(parent, region, region.index(node))

    def ancestors(self, node: Node) -> list[Node]:
        """Return the nodes around `node`, from the innermost."""
        parent = self.parents[node]
        return [parent, *self.ancestors(parent)] if parent else []

    def is_in_map(self, node: Node) -> bool:
        return any(isinstance(outer, Map) for outer in self.ancestors(node))

    def binder(self, name: str) -> Any:
        """Find the node that binds an axis or a label, for example after an edit."""
        return next(node for node in self.walk() if name in node.binds)

    def with_body(self, body: Iterable[Node]) -> SDFG:
        """Return a graph with another body, or this graph if the nodes are the same."""
        body = tuple(body)
        if same_nodes(body, self.body):
            return self
        edited = SDFG(self.name, self.signature, self.arguments, body)
        edited._tables.update(self._tables)
        return edited

    def replace(self, node: Node, *new: Node) -> SDFG:
        """Return a graph with `new`, which may be no nodes at all, in the place of `node`."""
        _, region, position = self.place(node)
        return self.replace_region(node, (*region[:position], *new, *region[position + 1 :]))

    def replace_region(self, member: Node, new: Iterable[Node]) -> SDFG:
        """Return a graph with `new` in the place of the whole region that holds `member`."""
        parent, region, _ = self.place(member)
        if parent is None:
            return self.with_body(new)
        return self.replace(parent, parent.map_regions(lambda old: new if old is region else old))

    def derived(self, analysis: Callable[[SDFG], T]) -> T:
        """Return the result of an analysis, computed once for this graph."""
        if analysis not in self._derived:
            self._derived[analysis] = analysis(self)
        return self._derived[analysis]

    @cached
    def _derived(self) -> dict[Any, Any]:
        return {}

    @cached
    def state_machine(self) -> networkx.MultiDiGraph[State]:
        """The states, and the interstate edges with their conditions and assignments."""
        from dataflow.ir.states import state_machine  # networkx is slow to import

        return state_machine(self)

    @property
    def states(self) -> list[State]:
        return list(self.state_machine)

    def __repr__(self) -> str:
        return text.graph(self.name, self.signature, self.arguments, self.body)
