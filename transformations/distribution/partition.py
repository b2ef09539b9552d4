"""SPMD partitioning of a graph by the owner-computes rule. Control flow is replicated."""

from __future__ import annotations

from dataclasses import replace

from dataflow.ir import collectives
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.memory import Memlet, Storage, positions
from dataflow.ir.names import stem
from dataflow.transformations.distribution.blocks import Blocks
from dataflow.transformations.distribution.nests import Nest, Portion, broadcasts, relocated
from dataflow.transformations.distribution.products import product
from dataflow.transformations.distribution.reads import Reads
from dataflow.transformations.distribution.results import Results
from dataflow.transformations.distribution.splits import (
    Lengths,
    Owner,
    Splits,
    Stuck,
    called,
    owner_along,
    owner_of,
    touched,
)
from dataflow.transformations.distribution.time_blocks import in_blocks
from dataflow.transformations.loops.parallelize import as_loops

_SEQUENTIAL = (
    "Along a split axis, ranks can divide slices, shifts and reductions, but no scan, sweep, "
    "selection or array of indices. Pass a plain array, or call `.gather()`."
)


class Serial(Stuck):
    """A map would communicate in each iteration. Fission may avoid that."""


class Partition:
    """Translates the nodes of a graph over whole arrays into those of one rank."""

    def __init__(self, blocks: Blocks, given: Splits, time_steps: int, serial: set[n.Node]) -> None:
        """The maps in `serial` may become loops that communicate."""
        self.blocks, self.sdfg, self.splits = blocks, blocks.sdfg, blocks.splits
        self.lengths, self.time_steps, self.serial = Lengths(self.sdfg, given), time_steps, serial
        self.results = Results(blocks)
        self.nests = 0  # that have been partitioned so far

    def region(self, region: n.Region, portion: Portion) -> list[n.Node]:
        return [new for node in region for new in self.node(node, portion)]

    def node(self, node: n.Node, portion: Portion) -> list[n.Node]:
        """Translate one node, with the communication that it needs."""
        if node.names.isdisjoint(self.splits) and not (
            node.has(Effect.CALLS_PYTHON) or node.contains(n.Return)
        ):
            return [node]
        match node:
            case n.Declare():
                return self._declaration(node)
            case n.Bind(_, target):
                return [node.but(target=self._block(node, target))]
            case n.HostCall():
                return self._host_call(node)
            case n.Library():
                return product(self.blocks, node)
            case n.Map() | n.Tasklet() | n.Accumulate() if shared := self._nest(node, portion):
                return shared
        out: list[n.Node] = []
        new = self.results.returned(out, node) if isinstance(node, n.Return) else node
        own = self._with_broadcasts(out, node, new)
        if not node.regions:
            return [*out, own]
        nests = self.nests
        own = own.map_regions(lambda region: self.region(region, portion))
        if isinstance(own, n.Scope) and own.has(Effect.CALLS_PYTHON):
            own = self._in_order(node, own, self.nests > nests)
        if isinstance(node, n.Loop) and self.time_steps > 1 and portion.inset is None:
            return [*out, *in_blocks(self.blocks, node, own, self.time_steps, self.node)]
        return [*out, own]

    def _declaration(self, node: n.Declare) -> list[n.Node]:
        """Declare the local block of a split array."""
        out: list[n.Node] = []
        array, split = node.container, self.splits[node.container.name]
        if array.storage is Storage.HANDLE:
            return [node]
        leader, extent = self.sdfg.signature.parameters[split.leader].name, array.shape[split.axis]
        if self.lengths.is_long(split.scale * extent - self.blocks.extent(leader)):
            cause = f"{called(array.name)} is longer than {leader}, and one rank would get the rest"
            raise Stuck(cause, node, "Keep the parts as separate arrays.")
        self.blocks.spans[array.name] = self.blocks.span(out, split, extent)
        return [*out, node.but(container=self.blocks.container(array.name))]

    def _block(self, node: n.Node, memlet: Memlet) -> Memlet:
        """This rank's part of a whole array."""
        if memlet.container not in self.splits:
            return memlet
        if (
            memlet.index != positions(len(memlet.index))
            or memlet.dtype != self.sdfg.containers[memlet.container].dtype
        ):
            cause = f"a variable that changes holds a view of {called(memlet.container)}"
            raise Stuck(cause, node, "Keep a copy in the variable, not a view.")
        return self.blocks.container(memlet.container).whole

    def _host_call(self, node: n.HostCall) -> list[n.Node]:
        """Translate a call to Python. Every rank makes it, and takes rank 0's result."""
        callback = self.sdfg.signature.callbacks[node.function]
        if isinstance(callback, collectives.Step):  # along another direction
            arrays = tuple(self._block(node, m) for m in node.arrays)
            written = tuple(self._block(node, m) for m in node.written)
            return [node.but(arrays=arrays, written=written)]
        if shared := [m for m in (*node.arrays, *node.written) if m.container in self.splits]:
            cause = f"{stem(node.function)} needs all of {called(shared[0].container)} on one rank"
            raise Stuck(cause, node, "Call it outside, on `.local` or on what `.gather()` gives.")
        out: list[n.Node] = []
        out.append(self._with_broadcasts(out, node, node))
        if node.written:  # clocks and random numbers differ from rank to rank
            firsts = [collectives.FIRST] * len(node.written)
            out.append(self.blocks.all_reduce(node, firsts, node.written))
        return out

    def _with_broadcasts(self, out: list[n.Node], node: n.Node, new: n.Node) -> n.Node:
        """Broadcast the rows that a node's own expressions read. All ranks evaluate them."""
        values = [getattr(node, name) for name in node.value_fields]
        values = [x for value in values for x in (value if isinstance(value, tuple) else [value])]
        if all(value.names.isdisjoint(self.splits) for value in values):
            return new
        reader = n.Return((), tuple(values), source=node.source)
        reads = Reads(self.sdfg.replace(node, reader), self.splits, self.lengths, reader, None)
        places = broadcasts(self.blocks, out, node, reads.needed())
        return new.map_values(lambda value: relocated(self.blocks, value, places))

    def _nest(self, node: n.Node, portion: Portion) -> list[n.Node] | None:
        """Partition a nest. Give None if the owner changes only in a scope further inside."""
        if not node.inner_names.isdisjoint(self.splits):
            return None
        writes, inputs = touched(node, self.splits)
        owners = ((x, owner_along(self.sdfg, node, x, self.splits)) for x in _outer_axes(node))
        found = [(axis, owner) for axis, owner in owners if owner]
        reads = Reads(self.sdfg, self.splits, self.lengths, node, None)
        if found:
            axis, owner = min(found, key=lambda each: self._misfits(each[1], writes, inputs))
            self._require_owner(node, owner, writes)
            self.nests += 1
            needed = replace(reads, owner=owner, axis=axis.name).needed()
            return Nest(self.blocks, node, axis, owner).emit(needed, portion)
        if any(owner_of(m, self.splits).position.names & node.inner_names for m in writes + inputs):
            return None
        if not writes:
            out: list[n.Node] = []
            places = broadcasts(self.blocks, out, node, reads.needed())
            return [*out, relocated(self.blocks, node, places)]
        self._require_owner(node, owner := owner_of(writes[0], self.splits), writes)
        if not node.writes <= node.inner_names | self.splits.keys():
            raise Stuck("it writes to one row and to what all ranks hold", node, _SEQUENTIAL)
        axis = n.Axis.over(self.blocks.names.fresh("turn"), 1)  # the row's owner runs it
        single = Nest(self.blocks, n.Map((axis,), (node,), source=node.source), axis, owner)
        return single.emit(replace(reads, owner=owner).needed(), portion)

    def _misfits(self, owner: Owner, writes: list[Memlet], reads: list[Memlet]) -> tuple[int, int]:
        """Score an owner by its remote writes, then by the most axes of an array read remotely."""
        lost, sent = ([m for m in x if owner_of(m, self.splits) != owner] for x in (writes, reads))
        return len(lost), max((len(m.index) for m in sent), default=0)

    def _require_owner(self, node: n.Node, owner: Owner, writes: list[Memlet]) -> None:
        """Refuse a nest that writes a row which may belong to another rank."""
        if remote := [m for m in writes if owner_of(m, self.splits) != owner]:
            memlet = remote[0]
            cause = f"it writes rows of {called(memlet.container)} that other ranks may have"
            advice = "Compute each row from the rows that it needs, or pass a plain array."
            writer = next(x for x in n.walk([node]) if memlet in x.outputs)
            raise Stuck(cause, node, advice, writer)

    def _in_order(self, node: n.Node, own: n.Scope, has_nests: bool) -> n.Node:
        """Make a scope that communicates sequential. Refuse it if that serialises all the work."""
        calls = [x for x in n.walk(own.body) if isinstance(x, n.HostCall)]
        calls = [x for x in calls if self.blocks.exchange_of(x)]
        moving = [x for x in calls if any(s.names & own.inner_names for s in x.scalars)]
        is_long = any(axis.size.constant is None for axis in own.axes)
        if calls and is_long and not has_nests and (moving or isinstance(own, n.Map)):
            name = called((moving or calls)[0].arrays[0].container)
            cause = f"it goes through {name} in an order that no rank can follow alone"
            raise Stuck(cause, node, _SEQUENTIAL, (moving or calls)[0])
        if isinstance(own, n.Loop):
            return own
        if node not in self.serial:
            raise Serial("", node, "")
        return as_loops(own)


def _outer_axes(node: n.Node) -> list[n.Axis]:
    """List the axes that enclose all the work of a nest, and whose bounds are known before it."""
    axes, inner = list[n.Axis](), node
    while isinstance(inner, n.Map) and inner.body:
        axes += [x for x in inner.axes if x.names & node.inner_names == {x.name}]
        *lets, inner = inner.body
        if not all(isinstance(x, n.Let) for x in lets):
            break
    return axes
