"""The graph itself: a signature, its argument containers and one region."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from dataflow.ir import text
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import Names
from dataflow.ir.nodes import Declare, Node, Region, View, same_nodes, walk
from dataflow.ir.signature import Signature

if TYPE_CHECKING:
    import networkx

    from dataflow.ir.states import State

T = TypeVar("T")


class Place(NamedTuple):
    """Where a node stands: `region[position]`, in a region of `parent` or of the graph."""

    parent: Node | None
    region: Region
    position: int


@dataclass(frozen=True, eq=False, repr=False)
class SDFG:
    """An immutable stateful dataflow graph. Every name in it is defined once."""

    name: str
    signature: Signature
    arguments: tuple[Container, ...]
    body: Region

    def walk(self) -> Iterator[Node]:
        return walk(self.body)

    @cached_property
    def declarations(self) -> dict[str, Declare]:
        return {node.container.name: node for node in self.walk() if isinstance(node, Declare)}

    @cached_property
    def containers(self) -> dict[str, Container]:
        declared = {name: node.container for name, node in self.declarations.items()}
        return {container.name: container for container in self.arguments} | declared

    def resolve(self, memlet: Memlet) -> Memlet:
        """The same elements, named by the container that holds them rather than by a view."""
        while isinstance(view := self.declarations.get(memlet.container), View):
            memlet = memlet.through(view.base)
        return memlet

    def fresh_names(self) -> Names:
        taken = [name for p in self.signature.parameters for name in (p.name, *p.symbols)]
        return Names(set(taken).union(self.signature.callbacks, *(n.names for n in self.body)))

    @cached_property
    def places(self) -> dict[Node, Place]:
        places: dict[Node, Place] = {}
        pending: list[tuple[Node | None, Region]] = [(None, self.body)]
        for parent, region in pending:
            for position, node in enumerate(region):
                places[node] = Place(parent, region, position)
                if node.region_fields:
                    pending += [(node, inner) for inner in node.regions]
        return places

    def ancestors(self, node: Node) -> list[Node]:
        """The nodes around `node`, from the innermost."""
        parent = self.places[node].parent
        return [parent, *self.ancestors(parent)] if parent else []

    def with_body(self, body: Iterable[Node]) -> SDFG:
        body = tuple(body)
        return self if same_nodes(body, self.body) else replace(self, body=body)

    def replace(self, node: Node, *new: Node) -> SDFG:
        """A graph with `new`, which may be no nodes at all, in the place of `node`."""
        _, region, position = self.places[node]
        return self.replace_region(node, (*region[:position], *new, *region[position + 1 :]))

    def replace_region(self, member: Node, new: Iterable[Node]) -> SDFG:
        """A graph with `new` in the place of the whole region that holds `member`."""
        parent, region, _ = self.places[member]
        if parent is None:
            return self.with_body(new)
        return self.replace(parent, parent.map_regions(lambda old: new if old is region else old))

    def derived(self, analysis: Callable[[SDFG], T]) -> T:
        """The result of an analysis, computed once for this graph."""
        if analysis not in self._derived:
            self._derived[analysis] = analysis(self)
        return self._derived[analysis]

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def state_machine(self) -> networkx.MultiDiGraph[State]:
        """The states, and the interstate edges with their conditions and assignments."""
        from dataflow.ir.states import state_machine  # networkx is slow to import

        return state_machine(self)

    @property
    def states(self) -> list[State]:
        return list(self.state_machine)

    def __repr__(self) -> str:
        return text.graph(self.name, self.signature, self.arguments, self.body)
