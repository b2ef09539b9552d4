"""A graph's kernels, with their times and their work against the machine's roofline."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dataflow.analysis.symbolic_cost import own_work
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.tools import roofline
from dataflow.tools.isolated_call import Trial
from dataflow.tools.profiling.counts import Counts
from dataflow.tools.profiling.times import times

_ROUTINES = (n.Library, n.HostCall, n.Copy, n.Fill)
_LAUNCHED = (n.Schedule.THREADS, n.Schedule.GRID)
# Kernels that a loop calls more often than this are timed only if each call does this much work.
_FEW_CALLS, _WORTH_TIMING = 2_000, 20_000
_MINOR = 0.01  # a line with a smaller share of a kernel's work is not listed


@dataclass(frozen=True)
class Kernel:
    """One kernel's measurements, summed over its calls, and the machine's peaks per second."""

    node: n.Node
    sources: tuple[Source, ...]  # the busiest line first
    calls: int
    seconds: float
    bytes_moved: int
    operations: int
    peak_bytes: float
    peak_operations: float

    @property
    def id(self) -> int:
        return self.node.id

    @property
    def bound(self) -> str:
        """What limits the kernel in the roofline model: "memory" or "arithmetic"."""
        memory = self.bytes_moved / self.peak_bytes
        return "memory" if memory >= self.operations / self.peak_operations else "arithmetic"

    @property
    def share_of_peak(self) -> float:
        """The least time that the roofline allows, divided by the measured time."""
        least = max(self.bytes_moved / self.peak_bytes, self.operations / self.peak_operations)
        return least / self.seconds if self.seconds else 0.0


def measured(sdfg: SDFG, target: str, trial: Trial) -> tuple[list[Kernel], float]:
    """Profile a scheduled graph. Return the kernels that ran, slowest first, and the total time."""
    device = None if target == "cpu" else device_for(target)
    counts = Counts(sdfg, trial)
    nodes = _kernels(sdfg.body, counts, may_join=device is None)
    *seconds, outside = times(sdfg, target, nodes, trial)
    kernels = [
        Kernel(
            node,
            _sources(node, counts),
            counts.runs(node),
            own,
            counts.bytes_moved(node),
            counts.operations(node),
            roofline.peak(device),
            roofline.peak(device, _precision(node)),
        )
        for node, own in zip(nodes, seconds, strict=True)
    ]
    return sorted(kernels, key=lambda kernel: -kernel.seconds), sum(seconds) + outside


def _kernels(region: n.Region, counts: Counts, may_join: bool) -> list[n.Node]:
    """Choose the nodes to time: the outermost maps and routines.

    With `may_join`, a loop counts as one kernel if it holds none, or calls them too often to time.
    """
    found: list[n.Node] = []
    for node in filter(counts.runs, region):
        if isinstance(node, _ROUTINES) or (isinstance(node, n.Map) and not _launches(node)):
            found.append(node)
            continue
        inner = _kernels(node.children, counts, may_join)
        is_loop = may_join and isinstance(node, n.Scope | n.While)
        found += [node] if is_loop and not _are_worth_timing(inner, counts) else inner
    return found


def _launches(node: n.Map) -> bool:
    """Return whether a map is sequential and holds parallel ones."""
    inner = (getattr(x, "schedule", None) for x in n.walk(node.body))
    is_serial = node.schedule is n.Schedule.SEQUENTIAL and not node.accumulated
    return is_serial and any(schedule in _LAUNCHED for schedule in inner)


def _are_worth_timing(kernels: list[n.Node], counts: Counts) -> bool:
    """Return whether the clock's overhead would be small beside these kernels' work."""
    calls = sum(map(counts.runs, kernels))
    work = sum(counts.operations(x) + counts.accesses(x).total() // 8 for x in kernels)
    return bool(calls) and (calls <= _FEW_CALLS or work >= calls * _WORTH_TIMING)


def _sources(kernel: n.Node, counts: Counts) -> tuple[Source, ...]:
    """Return the source lines that do a notable part of a kernel's work, the busiest first."""
    weights, sources = Counter[tuple[str, int]](), dict[tuple[str, int], Source]()
    for node in n.walk([kernel]):
        if node.source and (weight := own_work(node) + len(node.inputs + node.outputs)):
            sources.setdefault(line := (node.source.file, node.source.line), node.source)
            weights[line] += weight * counts.runs(node)
    busy = (
        sources[line]
        for line, weight in weights.most_common()
        if weight >= _MINOR * weights.total()
    )
    return tuple(busy) or tuple(filter(None, [kernel.source]))


def _precision(node: n.Node) -> type:
    is_double = any(isinstance(x, Memlet) and x.dtype.char in "dD" for x in node.walk())
    return np.float64 if is_double else np.float32
