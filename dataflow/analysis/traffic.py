"""The messages of a distributed graph, counted as sympy formulas."""

from __future__ import annotations

from typing import Any

import sympy

from dataflow.analysis.symbolic_cost import larger, repeated, to_sympy
from dataflow.ir import nodes as n
from dataflow.ir.collectives import EVERYONE, AllReduce, Exchange, Footprint, Halo
from dataflow.ir.effects import Effect
from dataflow.ir.index import product
from dataflow.ir.memory import Memlet
from dataflow.ir.sdfg import SDFG


def totals(sdfg: SDFG) -> list[Any]:
    """Return the bytes and the count of the halo exchanges, then those of the all-reduces."""

    def of_region(region: n.Region) -> list[Any]:
        found = [of_node(node) for node in region if node.has(Effect.CALLS_PYTHON)]
        return [sympy.Add(*(each[k] for each in found)) for k in range(4)]

    def of_node(node: n.Node) -> list[Any]:
        if not isinstance(node, n.HostCall):
            arms = zip(*map(of_region, node.regions), strict=True)
            return [repeated(node, larger(each[0], each[-1])) for each in arms]
        step = sdfg.signature.callbacks[node.function]
        if isinstance(step, Exchange):
            parts = step.parts((*node.arrays, *node.scalars))
            return [sum(_received(*part) for part in parts), 1, 0, 0]
        if isinstance(step, AllReduce):
            return [0, 0, sum(to_sympy(m.size) * m.dtype.itemsize for m in node.written), 1]
        return [0] * 4

    return [sympy.expand(total) for total in of_region(sdfg.body)]


def _received(halo: Halo, block: Memlet, footprint: Footprint) -> Any:
    """Return the bytes that a rank receives for one halo."""
    first, stop, low, high = map(to_sympy, footprint[1:])
    all_read, beyond = stop - first + high - low, larger(-low, 0) + larger(high, 0)
    if halo.reader == EVERYONE or (all_read.is_number and not beyond.is_number):
        positions = all_read
    elif beyond.is_number and not all_read.is_number:
        positions = beyond
    else:
        positions = sympy.Min(all_read, beyond)
    row = product(extent for k, extent in enumerate(block.shape) if k != halo.split.axis)
    return sympy.ceiling(positions / halo.split.scale) * to_sympy(row) * block.dtype.itemsize
