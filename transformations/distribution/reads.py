"""Classification of a nest's reads as local, halo or broadcast."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import Facts, facts_at
from dataflow.ir import nodes as n
from dataflow.ir.index import ZERO, Index, maximum, minimum
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import cached
from dataflow.transformations.distribution.splits import (
    Lengths,
    Owner,
    Splits,
    Stuck,
    called,
    owner_of,
    unwrapped,
    usual_row,
)

_GAP = 8  # single rows that are further apart travel apart
_NEAR = (
    "A rank can read the rows near its own, and single rows. Pass a plain array for what all ranks "
    "read freely, or call `.gather()`."
)


@dataclass
class Rows:
    """A group of reads of one array, of the rows `low` to `high`.

    If `is_halo`, those are offsets from the position of the iteration.
    """

    array: str
    is_halo: bool
    wraps: bool
    low: Index
    high: Index
    reads: dict[Index, Index]  # each row, before any wrapping


@dataclass
class Reads:
    """Analyses the reads of one nest. With no owner, the nest is replicated on all ranks."""

    sdfg: SDFG
    splits: Splits
    lengths: Lengths
    node: n.Node
    owner: Owner | None
    axis: str = ""  # along which the position of the work advances

    def needed(self) -> list[Rows]:
        """List the reads that may be of another rank's rows, in groups that share a message."""
        groups: dict[object, Rows] = {}
        written: set[str] = set()
        if self.node.contains(n.Loop, n.While):
            written = memory_of(self.sdfg, self.node.writes)
        for step in n.walk([self.node]):
            for memlet in (m for m in step.inputs if m.container in self.splits):
                if (rows := self._place(memlet, step)) is None:
                    continue
                if memlet.container in written and not self._is_elsewhere(rows):
                    cause = f"it may read a row of {called(rows.array)} that it has just changed"
                    raise Stuck(cause, self.node, "Read from a copy.", step)
                ends = (x - x.terms.get((), 0) for x in (rows.low, rows.high))
                vicinity = 0 if rows.is_halo else rows.low.terms.get((), 0) // _GAP
                key = rows.array, rows.is_halo, rows.wraps, vicinity, *ends
                group = groups.setdefault(key, rows)
                group.low, group.high = minimum(group.low, rows.low), maximum(group.high, rows.high)
                group.reads |= rows.reads
            written |= memory_of(self.sdfg, frozenset(m.container for m in step.outputs))
        return list(groups.values())

    def _is_elsewhere(self, rows: Rows) -> bool:
        """Whether the reads never touch the row that the same iteration writes."""
        low, high = rows.low.constant or 0, rows.high.constant or 0
        return rows.is_halo and not rows.wraps and (low > 0 or high < 0)

    def _place(self, memlet: Memlet, step: n.Node) -> Rows | None:
        """Classify one read as a halo or a broadcast. Give None if it is local."""
        name, varying = memlet.container, self.node.inner_names
        split = self.splits[name]
        row, extent = memlet.index[split.axis], self.sdfg.containers[name].shape[split.axis]
        if self.owner == owner_of(memlet, self.splits):
            return None
        is_single = "$" not in row.text
        if self.owner and is_single and not (self.axis and row.names.isdisjoint(varying)):
            straight = row if row.names.isdisjoint(varying) else unwrapped(row, extent)
            offset = split.position(straight) - self.owner.position
            if (ends := self._range(name, row, offset)) and self._is_near(memlet, ends):
                return Rows(name, True, straight != row, *ends, {row: straight})
        if is_single and (ends := self._range(name, row, row)):
            if (ends[1] - ends[0]).constant is not None:
                return Rows(name, False, False, *ends, {row: row})
        if is_single and (self._is_small(memlet, row) or self._meets_all_pairs(memlet, row)):
            return Rows(name, False, False, ZERO, extent - 1, {row: row})
        cause = f"it reads {called(name)} across all ranks"
        if any(isinstance(x, n.Let) and x.name in row.names for x in n.walk([self.node])):
            cause = f"the data decides which rows of {called(name)} it reads"
        raise Stuck(cause, self.node, _NEAR, step)

    def _range(self, array: str, row: Index, index: Index) -> tuple[Index, Index] | None:
        """Bound an index over all reads of a row, since they share one window. Else give None."""
        lows, highs = [], []
        for facts in self._facts_of_reads[array, row]:
            below, above = (facts.upper_bound(x, self.node.inner_names) for x in (-index, index))
            if below is None or above is None:
                return None
            lows.append(-facts.simplified(below))
            highs.append(facts.simplified(above))
        # A sole bound keeps its form, in which the width may be seen to be a constant.
        return reduce(minimum, dict.fromkeys(lows)), reduce(maximum, dict.fromkeys(highs))

    @cached
    def _facts_of_reads(self) -> dict[tuple[str, Index], list[Facts]]:
        """For each row of a split array, the facts at each node that reads it."""
        found = defaultdict(list)
        for step in n.walk([self.node]):
            read = (m for m in step.inputs if m.container in self.splits)
            for key in {(m.container, m.index[self.splits[m.container].axis]) for m in read}:
                found[key].append(facts_at(self.sdfg, step))
        return found

    def _is_near(self, memlet: Memlet, ends: tuple[Index, Index]) -> bool:
        """Whether a halo is narrow. Its width may be a symbol, if it moves with the iteration."""
        assert self.owner
        if (width := ends[1] - ends[0]).constant is not None:
            return True
        split = self.splits[memlet.container]
        usual = split.position(usual_row(self.sdfg, memlet, split.axis, self.axis))
        moves_along = self.axis and self.axis not in (usual - self.owner.position).names
        return bool(moves_along) and not self.lengths.is_long(width)

    def _is_small(self, memlet: Memlet, row: Index) -> bool:
        """Whether the array is no larger than a local array's row, like `x` in `a @ x`."""
        moving = row.names & self.node.inner_names
        for other in n.memlets([self.node]):
            if (split := self.splits.get(other.container)) and len(other.index) > len(memlet.index):
                is_own = self.owner == owner_of(other, self.splits)
                across = (x.names for k, x in enumerate(other.index) if k != split.axis)
                if is_own and moving <= frozenset().union(*across) and row.slope(min(moving)) == 1:
                    return True
        return False

    def _meets_all_pairs(self, memlet: Memlet, row: Index) -> bool:
        """Whether each local row meets all rows of a thin array, which is then cheap to send."""
        axis = self.splits[memlet.container].axis
        shape = self.sdfg.containers[memlet.container].shape
        scopes = (x for x in n.walk([self.node]) if isinstance(x, n.Scope))
        sweeps = any(n.Axis.over(str(row), shape[axis]) in scope.axes for scope in scopes)
        is_thin = not any(self.lengths.is_long(x) for k, x in enumerate(shape) if k != axis)
        return bool(self.owner and self.axis) and row.symbol != self.axis and sweeps and is_thin
