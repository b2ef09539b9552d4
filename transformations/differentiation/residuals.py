"""Decides how the reverse of a region gets its residuals: the values of the forward sweep.

A value may still be there, be computed again, or be stored. What is overwritten too early is copied
to a snapshot first. For the body of a loop, a map or a branch, the cheapest choice is a minimum cut
in the graph of the values.

Take the loop body `t = exp(u[i]); u[i] = t * u[i]`. A *position* counts the forward nodes that have
run, and a *version* of `u` is its contents between two writes. The reverse of the product reads `t`
and `u[i]` at position 1. That element is not *intact* there, since a later node overwrites it, so
it needs a snapshot. The cut then either stores both values, or stores only the snapshot and repeats
the task that computes `t` from it. What is intact and not local is left to the region around.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import networkx

from dataflow.analysis.accesses import Access, accesses, node_accesses
from dataflow.analysis.bounds import Facts
from dataflow.analysis.cost import is_costly, magnitude, work
from dataflow.analysis.dependences import find_dependence, precedes
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rewrite
from dataflow.ir.expr import FALSE, TRUE, Symbol, is_index_condition
from dataflow.ir.index import product
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.names import Names
from dataflow.ir.sdfg import SDFG
from dataflow.support.frozen import Frozen
from dataflow.transformations.differentiation.footprints import Box, is_tight
from dataflow.transformations.simplify.dead_code import without_stores

_STORE_COST = 3  # in additions, to write a byte to a tape and to read it back
_SERIAL_PENALTY = 1000  # a tape that grows makes a map sequential


class Sweeps(NamedTuple):
    """The forward and the reverse of some nodes. The reverse is written as if it ran next."""

    forward: n.Region
    reverse: n.Region


class Split(NamedTuple):
    """The sweeps of a body, and what its forward sweep defines that a tape must keep."""

    forward: n.Region
    reverse: n.Region
    kept: list[n.Let | n.Declare]


class Context(Frozen):
    """Where a region stands. An error in `volatile` costs time, but one in `dead` the result."""

    facts: Facts
    containers: Mapping[str, Container]  # those that are declared outside it
    volatile: frozenset[str] = frozenset()  # those of them that may be written after it has run
    dead: frozenset[str] = frozenset()  # those whose cotangents nothing reads after its reverse
    is_in_loop: bool = False  # or in a map


class Enclosure(Frozen):
    """What holds a region: a branch, a map or a loop over some axes, or a do-while loop."""

    axes: tuple[n.Axis, ...] = ()
    repeats: bool = False  # whether a later iteration may overwrite what this one read
    is_parallel: bool = False


@dataclass(eq=False)
class _Snapshot:
    """A copy of a box of one version of a container, made before the node at `position`."""

    box: Box
    position: int
    name: str = ""


@dataclass(eq=False)
class _Task:
    """Some nodes that the reverse sweep runs, or may run, and the values that those need."""

    nodes: list[tuple[int, n.Node]]  # each reads memory as it is after so many forward nodes
    needs: list[Any] = field(default_factory=list)  # names, snapshots and tasks
    moved: dict[tuple[int, Memlet], _Snapshot] = field(default_factory=dict)  # by node and memlet
    is_resolved: bool = False  # whether `needs` is known


class Residuals:
    """The residuals of one region, given the sweeps of its nodes."""

    def __init__(
        self,
        sdfg: SDFG,
        names: Names,
        steps: list[Sweeps],
        context: Context,
        scope: Enclosure,
        unbounded: Collection[str],
    ) -> None:
        """The `unbounded` containers are too large for a box."""
        self.sdfg, self.names, self.context, self.scope = sdfg, names, context, scope
        self.unbounded = unbounded
        self.forward: list[n.Node] = []
        reverse: list[tuple[int, n.Node]] = []
        for step in steps:
            self.forward += step.forward
            reverse += ((len(self.forward), node) for node in reversed(step.reverse))
        self.reverse = _Task(reverse[::-1])
        self.defined = {x.defines: x for x in self.forward if isinstance(x, n.Let | n.Declare)}
        self.symbols = frozenset(k for k, x in self.defined.items() if isinstance(x, n.Let))
        local = {k: x.container for k, x in self.defined.items() if isinstance(x, n.Declare)}
        self.local, self.containers = local.keys(), {**context.containers, **local}
        self.writers: dict[str, list[int]] = defaultdict(list)
        for position, node in enumerate(self.forward):
            for name in sorted(node.writes & self.containers.keys()):
                self.writers[name].append(position)
        self.facts = reduce(Facts.after, self.forward, context.facts.within(scope.axes))
        self.snapshots: dict[tuple[str, int], list[_Snapshot]] = defaultdict(list)
        self.producers: dict[str, _Task] = {}

    def in_place(self) -> Sweeps:
        """Resolve a region whose reverse runs in the same scope, and so needs only snapshots."""
        self._find_needs(self.reverse)
        return Sweeps(self._with_snapshots([self.reverse]), self._redirected(self.reverse))

    def split(self) -> Split:
        """Resolve a region whose reverse runs in another scope."""
        if not self.reverse.nodes:
            return Split(tuple(self.forward), (), [])
        self.producers = dict(self._producers())
        repeated, stored = self._minimum_cut()
        forward = self._with_snapshots([self.reverse, *repeated])
        again = [
            (position, node)
            for task in repeated
            for (position, _), node in zip(task.nodes, self._redirected(task), strict=True)
        ]
        again += self._checks({name for name, task in self.producers.items() if task in repeated})
        prologue = (node for _, node in sorted(again, key=lambda pair: pair[0]))
        reverse = (*prologue, *self._redirected(self.reverse))
        kept = {value.name if isinstance(value, _Snapshot) else value for value in stored}
        definitions = (x for x in forward if isinstance(x, n.Let | n.Declare))
        return Split(forward, reverse, [x for x in definitions if x.defines in kept])

    def _producers(self) -> Iterator[tuple[str, _Task]]:
        """Yield each local name that can be computed again, with the task that does that."""
        outputs = {
            node.value.name: (position, node.output)
            for position, node in enumerate(self.forward)
            if isinstance(node, n.Tasklet) and isinstance(node.value, Symbol)
        }
        groups = networkx.utils.UnionFind(self.local)
        for position, node in enumerate(self.forward):
            if isinstance(node, n.Let):
                if is_costly(node) and self._is_reloadable(*outputs.get(node.name, (0, None))):
                    load = node.but(value=outputs[node.name][1])
                    yield node.name, _Task([(position, load)], is_resolved=True)
                else:
                    yield node.name, _Task([(position, node)])
            elif written := sorted(node.writes & self.local):
                groups.union(*written)
        members: dict[str, list[tuple[int, n.Node]]] = defaultdict(list)
        for position, node in enumerate(self.forward):
            made = [node.defines] if isinstance(node, n.Declare) else node.writes & self.local
            for name in sorted(made)[:1]:
                members[groups[name]].append((position, node))
        tasks = {group: self._repeating(nodes) for group, nodes in members.items()}
        yield from ((name, task) for name in self.local if (task := tasks[groups[name]]))

    def _is_reloadable(self, position: int, output: Memlet | None) -> bool:
        """Whether a stored element can be loaded again, which is cheaper than a math function."""
        if output is None or output.container in self.local or output.names & self.symbols:
            return False
        is_stable = output.container not in self.context.volatile
        return is_stable and self._is_intact(Access(output, False, None, None), position + 1)

    def _repeating(self, nodes: list[tuple[int, n.Node]]) -> _Task | None:
        """Make the task that computes some local containers again, with no other effect."""
        harmless = []
        for position, node in nodes:
            others = node.writes - self.local - node.inner_names
            is_read = any(m.container in others for x in n.walk([node]) for m in x.inputs)
            if is_read or node.contains(n.HostCall, n.Library):
                return None
            (kept,) = rewrite(without_stores([node], others), _unless_value_check, n.Check)
            harmless.append((position, kept))
        return _Task(harmless)

    def _find_needs(self, task: _Task) -> None:
        if task.is_resolved:
            return
        own, task.is_resolved = {node.defines for _, node in task.nodes}, True
        for place, (position, node) in enumerate(task.nodes):
            task.needs += sorted(node.names & self.symbols - own)
            for access in node_accesses(node):
                name = access.memlet.container
                if access.writes or name in own or name not in self.containers:
                    continue
                is_intact = self._is_intact(access, position)
                if name in self.local and is_intact:
                    task.needs.append(name)
                elif name in self.producers and task is not self.reverse:
                    task.needs.append(self.producers[name])  # which passes through each version
                elif not (is_intact and self._is_left_to_outer(access, node)):
                    snapshot = self._snapshot(access, position, node)
                    task.moved[place, access.memlet] = snapshot
                    task.needs.append(snapshot)

    def _is_intact(self, access: Access, position: int) -> bool:
        """Whether nothing from a position on, in this iteration or a later one, overwrites it."""
        name = access.memlet.container

        def writes(first: int) -> list[Access]:
            nodes = tuple(self.forward[k] for k in self.writers.get(name, ()) if k >= first)
            return [x for x in accesses(nodes) if x.writes and x.memlet.container == name]

        if (later := writes(position)) and find_dependence(self.sdfg, self.facts, [access], later):
            return False
        if not self.scope.repeats or name in self.local or not (anywhere := writes(0)):
            return True
        axes, facts = self.scope.axes, self.context.facts
        is_later = precedes(axes[0]) if axes else TRUE
        return not find_dependence(self.sdfg, facts, [access], anywhere, axes, is_later)

    def _is_left_to_outer(self, access: Access, node: n.Node) -> bool:
        """Whether what is around the region can provide an outer container at no undue cost.

        One that is overwritten later needs a snapshot there, which a gather would make wasteful.
        """
        if (name := access.memlet.container) in self.unbounded:
            return False
        hidden = self.symbols | node.inner_names
        return name not in self.context.volatile or is_tight(access, self.scope.axes, hidden)

    def _snapshot(self, access: Access, position: int, node: n.Node) -> _Snapshot:
        """Find a snapshot of the same version that can be widened to an access, or start one."""
        name = access.memlet.container
        later = {x.defines for x in self.forward[position:] if x.defines}
        own = {x.defines for _, x in self.reverse.nodes if x.defines}
        box = Box.around(self.containers[name], access, node.inner_names | later | own)
        known = self.snapshots[name, sum(k < position for k in self.writers.get(name, ()))]
        for snapshot in known:
            if joined := snapshot.box.joined(box):
                snapshot.box, snapshot.position = joined, min(snapshot.position, position)
                return snapshot
        known.append(_Snapshot(box, position))
        return known[-1]

    def _minimum_cut(self) -> tuple[list[_Task], list[Any]]:
        """Return the tasks to repeat and the values to store, at the least estimated cost.

        The sink's side of the cut holds the values that the reverse sweep has, and the tasks that
        it runs. An edge without a capacity cannot be cut.
        """
        graph = networkx.DiGraph()
        source, pending = object(), [self.reverse]
        graph.add_nodes_from([source, self.reverse])
        seen: set[Any] = set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if isinstance(item, _Task):
                self._find_needs(item)
                needs = item.needs
                cost = sum(magnitude(work(node)) for _, node in item.nodes)
                graph.add_edge(source, item, capacity=0 if item is self.reverse else cost)
            else:
                needs = self._sizes(item)
                pending += filter(None, [self.producers.get(item)])
            graph.add_edges_from((need, item) for need in needs)
            pending += needs
        values = [item for item in graph if item in seen and not isinstance(item, _Task)]
        for value in values:
            graph.add_edge(self.producers.get(value, source), value, **self._cost_to_store(value))
        _, (_, reached) = networkx.minimum_cut(graph, source, self.reverse)
        return self._used(reached)

    def _used(self, reached: set[Any]) -> tuple[list[_Task], list[Any]]:
        """List the tasks and the stored values that the reverse sweep uses, given the cut."""
        items: list[Any] = [self.reverse]
        for item in items:  # grows
            if isinstance(item, _Task):
                needs = item.needs
            elif self.producers.get(item) in reached:
                needs = [self.producers[item]]
            else:
                needs = self._sizes(item)
            items += [need for need in dict.fromkeys(needs) if need not in items]
        tasks = [item for item in items[1:] if isinstance(item, _Task)]
        values = (item for item in items if not isinstance(item, _Task))
        return tasks, [value for value in values if self.producers.get(value) not in reached]

    def _shape(self, value: str | _Snapshot) -> tuple[Any, ...]:
        if isinstance(value, _Snapshot):
            return value.box.shape
        return self.containers[value].shape if value in self.local else ()

    def _sizes(self, value: str | _Snapshot) -> list[str]:
        """List the local symbols in a value's shape, which are needed wherever it is."""
        return sorted(self.symbols & {x for extent in self._shape(value) for x in extent.names})

    def _cost_to_store(self, value: str | _Snapshot) -> dict[str, int]:
        """Return the capacity of a value's edge, or none if it cannot be stored."""
        if isinstance(value, _Snapshot):
            dtype = value.box.container.dtype
        elif value in self.symbols:
            dtype = self.defined[value].symbol.dtype  # type: ignore[union-attr]
        elif self.containers[value].storage is Storage.HANDLE:
            return {}
        else:
            dtype = self.containers[value].dtype
        size = product(self._shape(value))
        is_ragged = size.names & self.symbols.union(axis.name for axis in self.scope.axes)
        penalty = _SERIAL_PENALTY if is_ragged and self.scope.is_parallel else 1
        return {"capacity": magnitude(size) * dtype.itemsize * _STORE_COST * penalty}

    def _checks(self, repeated: set[str]) -> Iterator[tuple[int, n.Node]]:
        """Yield the checks of indices that are computed again.

        They cannot fail, but they keep the accesses that they guard behind a check.
        """
        own = repeated.union(axis.name for axis in self.scope.axes)
        for position, node in enumerate(self.forward):
            if (
                isinstance(node, n.Check)
                and _is_index_check(node)
                and not own.isdisjoint(node.names)
            ):
                if node.names & self.symbols <= repeated:
                    yield position, node.but(is_precise=False)

    def _with_snapshots(self, tasks: list[_Task]) -> n.Region:
        """Return the forward sweep, with the snapshots that some tasks read."""
        before: dict[int, list[n.Node]] = defaultdict(list)
        for snapshot in dict.fromkeys(x for task in tasks for x in task.moved.values()):
            snapshot.name = self.names.fresh(snapshot.box.container.name)
            source = self.forward[min(snapshot.position, len(self.forward) - 1)].source
            container, copy = snapshot.box.snapshot(snapshot.name)
            before[snapshot.position] += [n.Allocate(container), copy.but(source=source)]
        steps = ((*before[k], *self.forward[k : k + 1]) for k in range(len(self.forward) + 1))
        return tuple(node for step in steps for node in step)

    def _redirected(self, task: _Task) -> n.Region:
        """Return the nodes of a task, reading from their snapshots."""
        moved: dict[int, dict[Memlet, Memlet]] = defaultdict(dict)
        for (place, memlet), snapshot in task.moved.items():
            moved[place][memlet] = snapshot.box.moved(memlet, snapshot.name)
        return tuple(_with_memlets(node, moved[k]) for k, (_, node) in enumerate(task.nodes))


def _with_memlets(node: n.Node, new: Mapping[Memlet, Memlet]) -> n.Node:
    return map_memlets(node, {old.container for old in new}, lambda old: new.get(old, old))


def _is_index_check(check: n.Check) -> bool:
    return is_index_condition(check.condition) and check.condition != FALSE


def _unless_value_check(node: n.Node) -> list[n.Node] | None:
    return [] if isinstance(node, n.Check) and not _is_index_check(node) else None
