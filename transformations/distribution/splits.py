"""Distribution inference: which arrays are split, along which axis, and with what alignment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.collectives import Receive, Split
from dataflow.ir.edit import replace_factors
from dataflow.ir.index import Call, Index
from dataflow.ir.memory import Container, Memlet, Storage, dense_strides
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.loops.index_set_splitting import middle_piece

Splits = Mapping[str, Split]
_LONG = 2**20  # stands for the extent of a split axis


class Stuck(Refused):
    """A node cannot be distributed as it stands, with the arrays split as they are."""

    def __init__(self, cause: str, node: n.Node, advice: str, at: n.Node | None = None) -> None:
        source = next((x.source for x in n.walk([at or node, node]) if x.source), None)
        super().__init__(f"This cannot be distributed: {cause}.", source, advice)
        self.node = node


class Owner(NamedTuple):
    """The rank that runs some work: the one that owns `position`, by the edges of `leader`."""

    leader: int
    position: Index


def order_of(array: Container) -> tuple[int, ...] | None:
    """Give the axes of a packed array from the slowest, or None if it is not packed."""
    orders = permutations(range(len(array.shape)))
    return next((x for x in orders if dense_strides(array.shape, x) == array.strides), None)


def owner_of(memlet: Memlet, splits: Splits) -> Owner:
    """The owner of the row that a memlet accesses."""
    split = splits[memlet.container]
    return Owner(split.leader, split.position(memlet.index[split.axis]))


def unwrapped(row: Index, extent: Index) -> Index:
    """Remove the periodic wrapping from a row index. The result is equal modulo the extent."""

    def straight(factor: str) -> Index:
        if isinstance(factor, Call) and factor.function == "mod" and factor.args[1] == extent:
            return unwrapped(factor.args[0], extent)
        if isinstance(factor, Call) and factor.function == "when":
            arms = [unwrapped(arm, extent) for arm in factor.args[1:]]
            if arms[0] - arms[1] in (extent, -extent):
                return min(arms, key=lambda arm: (len(arm.terms), len(arm.text)))
        return Index.of(factor)

    return row.map_factors(straight)


def usual_row(sdfg: SDFG, memlet: Memlet, axis: int, name: str) -> Index:
    """The row of an access in the middle of a long axis, where nothing wraps or is clamped."""
    row = unwrapped(memlet.index[axis], sdfg.containers[memlet.container].shape[axis])
    return replace_factors(row, lambda call: (middle_piece(call, name) or [None])[0])


def steps_with(row: Index, name: str, varying: Collection[str]) -> int:
    """Give the positive stride of a row in a symbol, or 0 if anything else varies in it."""
    slope = row.slope(name)
    is_alone = row.names.isdisjoint(set(varying) - {name}) and "$" not in row.text
    return max(slope.constant or 0, 0) if slope is not None and is_alone else 0


def touched(node: n.Node, splits: Splits) -> tuple[list[Memlet], list[Memlet]]:
    """What a node writes and reads, at any depth, of the split arrays from outside it."""
    steps = [x for x in n.walk([node]) if not isinstance(x, n.Bind | n.Attach)]
    outside = splits.keys() - node.inner_names
    writes = [m for x in steps for m in x.outputs if m.container in outside]
    return writes, [m for x in steps for m in x.inputs if m.container in outside]


def owner_along(sdfg: SDFG, node: n.Node, axis: n.Axis, splits: Splits) -> Owner | None:
    """Choose the owner of an iteration: that of the row it writes, else of the median read."""
    for memlets in touched(node, splits):
        found = []
        for memlet in memlets:
            split = splits[memlet.container]
            row = usual_row(sdfg, memlet, split.axis, axis.name)
            if steps_with(row, axis.name, node.inner_names):
                found.append((len(memlet.index), Owner(split.leader, split.position(row))))
        if found:
            rank, first = max(found, key=lambda each: each[0])
            alike = {x for k, x in found if k == rank and x.leader == first.leader}
            ordered = sorted(alike, key=lambda x: (x.position.terms.get((), 0), x.position.text))
            return ordered[(len(ordered) - 1) // 2]
    return None


def groups_of(sdfg: SDFG) -> dict[str, set[str]]:
    """Group the containers that must be split alike, because they alias or one is a window."""
    groups: dict[str, set[str]] = {name: {name} for name in sorted(sdfg.containers)}
    callbacks = sdfg.signature.callbacks
    for node in sdfg.walk():
        match node:
            case n.Bind(handle, target):
                pair = handle.container, target.container
            case n.Attach(container, handle):
                pair = container.name, handle.container
            case n.HostCall(name, (block,), _, (window,)) if isinstance(callbacks[name], Receive):
                pair = block.container, window.container
            case _:
                continue
        joined = groups[pair[0]] | groups[pair[1]]
        groups |= dict.fromkeys(joined, joined)
    return groups


def infer_splits(sdfg: SDFG, given: Splits, whole: Collection[str]) -> tuple[Splits, set[str]]:
    """Propagate the arguments' splits to the other arrays.

    Arrays written row by row from split arrays must be split. Others that resemble them are split
    too, but could be replicated, as those in `whole` are. The second result names those.
    """
    groups = groups_of(sdfg)
    splits: dict[str, Split] = {}

    def assign(name: str, split: Split) -> None:
        arrays = [sdfg.containers[member] for member in sorted(groups[name])]
        for array in (x for x in arrays if x.storage is not Storage.HANDLE):
            if len(array.shape) != len(sdfg.containers[name].shape) or order_of(array) is None:
                cause = f"the layout of {called(array.name)} changes at run time"
                node = sdfg.declarations.get(array.name, sdfg.body[0])
                raise Stuck(cause, node, "Keep a copy in the variable, not a view.")
        splits.update(dict.fromkeys(groups[name], split))

    for seed, split in given.items():
        assign(seed, split)
    arguments = {container.name for container in sdfg.arguments}
    for bind in (x for x in sdfg.walk() if isinstance(x, n.Bind) and x.target.container in splits):
        members = sorted(groups[bind.target.container] & arguments)
        if len({given.get(name) for name in members}) > 1:
            cause = f"{' and '.join(members)} take each other's place, and are not split alike"
            raise Stuck(cause, bind, "Scatter them all, with the same shape and grid.")
    fixed = {name for kept in (*arguments, *whole) for name in groups.get(kept, ())}
    maps = [node for node in sdfg.walk() if isinstance(node, n.Map)]
    outside = [x.container for x in sdfg.walk() if type(x) is n.Allocate and not sdfg.is_in_map(x)]
    rank = max((len(sdfg.containers[seed].shape) for seed in given), default=0)

    def proposals() -> Iterator[tuple[str, Split, bool]]:
        """Yield arrays with a split, and whether that is optional, from the most binding."""
        for is_read in (False, True):
            for node in (x for x in maps if not x.names.isdisjoint(splits)):
                yield from ((*each, is_read) for each in _implied(sdfg, node, splits, is_read))
        # Those shaped like an argument, though no split array flows into them.
        for array in (x for x in outside if x.name not in splits and len(x.shape) >= rank):
            for seed, split in given.items():
                if array.shape[split.axis] == sdfg.containers[seed].shape[split.axis]:
                    yield array.name, split, True

    optional: set[str] = set()
    while found := next((each for each in proposals() if each[0] not in fixed), None):
        name, split, is_optional = found
        assign(name, split)
        optional.update(groups[name] if is_optional else ())
    return splits, optional


def _implied(sdfg: SDFG, node: n.Map, splits: Splits, read: bool) -> list[tuple[str, Split]]:
    """List the splits that would align a map's other arrays with its iterations."""
    known = [sdfg.containers[m.container] for side in touched(node, splits) for m in side]
    peers = ((x.shape, splits[x.name]) for x in known if x.shape)
    like = {(shape[split.axis], split.leader): split for shape, split in peers}
    rank = max((len(x.shape) for x in known), default=0) if read else 0
    others = [m for x in n.walk([node]) for m in (x.inputs if read else x.outputs)]
    others = [m for m in others if m.container not in splits and len(m.index) >= rank]
    alike, rest = [], []
    for axis in node.axes:
        if not (owner := owner_along(sdfg, node, axis, splits)):
            continue
        stride = steps_with(owner.position, axis.name, ())
        for memlet in (m for m in others if m.container not in node.inner_names):
            for k, extent in enumerate(sdfg.containers[memlet.container].shape):
                row = usual_row(sdfg, memlet, k, axis.name)
                if (step := steps_with(row, axis.name, node.inner_names)) and stride % step == 0:
                    scale, peer = stride // step, like.get((extent, owner.leader))
                    shift = (owner.position - scale * row).constant or 0
                    if peer and peer.scale == scale:
                        alike.append((memlet.container, replace(peer, axis=k)))
                    else:
                        rest.append((memlet.container, Split(k, owner.leader, scale, shift)))
    # An array as long as another is split like it, and the rest then follow the owners.
    return alike + rest


class Lengths:
    """Estimates indices, to distinguish those that grow with the split axes."""

    def __init__(self, sdfg: SDFG, given: Splits) -> None:
        extents = (sdfg.containers[name].shape[split.axis] for name, split in given.items())
        self.values = defaultdict(lambda: 1, {s: _LONG for x in extents for s in x.names})
        for node in sdfg.walk():
            if isinstance(node, n.Let) and isinstance(node.symbol, Index):
                known = node.value if isinstance(node.value, Index) else Index.of(_LONG)
                self.values[node.name] = known.evaluate(self.values)
            for axis in getattr(node, "axes", ()):
                greatest = axis.stop if axis.step > 0 else axis.start
                self.values[axis.name] = greatest.evaluate(self.values)

    def is_long(self, index: Index) -> bool:
        return index.evaluate(self.values) > _LONG // 16


def called(container: str) -> str:
    """How a message names an array. The frontend's temporaries are all `t`."""
    return "a distributed array" if stem(container) == "t" else stem(container)
