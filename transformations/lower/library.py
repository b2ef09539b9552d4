"""Lowering of library nodes to loops, and packing of their operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.analysis.aliases import share_memory
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.cost import by_stride
from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, parallel, rectangular, reduction_nest
from dataflow.ir.expr import BOOL, apply, at_most, cast
from dataflow.ir.memory import Combiner, Container, Memlet, positions
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.framework.registry import transformation
from dataflow.transformations.lower.copy_expansions import as_map

_FEW_TERMS = 64  # that single precision can sum with no more error than BLAS makes
_LEAST_TILE = 8  # rows and columns: a product with fewer gets no tiles


def _running_dtype(sdfg: SDFG, node: n.Library) -> np.dtype[Any]:
    """Choose an accumulator dtype in which a product is as accurate as NumPy's, in any order."""
    dtype, shape = node.output.dtype, node.output.shape
    if dtype == np.float16:  # as in NumPy
        return np.dtype(np.float32)
    terms = node.operands[0].shape[-1]
    if dtype.char not in "fF" or facts_at(sdfg, node).holds(at_most(terms, _FEW_TERMS)):
        return dtype
    is_wide = len(shape) == 2 and all((x.constant or _LEAST_TILE) >= _LEAST_TILE for x in shape)
    if is_wide and dtype.kind == "f" and config.math != "strict":
        return dtype  # tiles sum it in blocks, as BLAS does
    return np.promote_types(dtype, np.float64)


@transformation
def expand_library(sdfg: SDFG, node: n.Library) -> SDFG:
    """Write a matrix product as a reduction, which can be fused and runs on every target."""
    (left, right), names, source = node.operands, sdfg.fresh_names(), node.source
    axes, (*outer, k) = axes_over((*node.output.shape, left.shape[-1]), names)
    rows = len(left.shape) - 1
    a, b = left.at((*outer[:rows], k)), right.at((k, *outer[rows:]))
    total, before = node.output, []
    after: n.Region = ()
    if (running := _running_dtype(sdfg, node)) != total.dtype:
        wide = Container.dense(names.fresh(total.container), running, total.shape)
        total, before = wide.whole, [n.Allocate(wide, source=source)]
        own, index = axes_over(total.shape, names)
        narrow = n.Tasklet(node.output.at(index), cast(total.at(index), a.dtype), source=source)
        after = parallel(own, [narrow], source=source)
    add, multiply = ("logical_or", "logical_and") if a.dtype == BOOL else ("add", "multiply")
    combiner, element = Combiner.of(add, total.dtype), total.at(outer)
    assert combiner.identity
    working = running if a.dtype == np.float16 else a.dtype
    term = cast(apply(multiply, cast(a, working), cast(b, working)), running)
    into = [sdfg.resolve(node.output).container if not before else total.container]
    # Where strides are not known, a matrix is taken to lie row by row.
    by_rows = axes if rows else axes[::-1]
    nest = reduction_nest(
        by_stride(sdfg, by_rows, [node.output.at(outer), a, b]),
        lambda axis: into if axis.index == k else (),
        [n.Accumulate(element, term, combiner, fused=working != running, source=source)],
        source,
    )
    fill = n.Fill(total, combiner.identity, source=source)
    start = [*before, fill] if before else as_map(sdfg, fill, names)
    return sdfg.replace(node, *start, *nest, *after)


def pack_operands(sdfg: SDFG, node: n.Library) -> SDFG:
    """Pass through a packed copy each operand that an address and strides cannot describe."""
    names = sdfg.fresh_names()
    before: list[n.Node] = []
    after: list[n.Node] = []

    def strided(memlet: Any) -> Memlet:
        if sdfg.containers[memlet.container].strides_of(memlet) is not None:
            return memlet
        packed = Container.dense(names.fresh(memlet.container), memlet.dtype, memlet.shape)
        before.append(n.Allocate(packed, source=node.source))
        if memlet is node.output:
            after.append(n.Copy(memlet, packed.whole, source=node.source))
        else:
            before.append(n.Copy(packed.whole, memlet, source=node.source))
        return packed.whole

    packed = node.map_terms(strided)
    return sdfg if packed is node else sdfg.replace(node, *before, packed, *after)


def pack_stacks(sdfg: SDFG, node: n.Library) -> SDFG:
    """Pack whole each stack of operands that strides cannot describe, before the map over it.

    The map is then one batched product.
    """
    stack = sdfg.parents[node]
    if type(stack) is not n.Map or stack.body != (node,):
        return sdfg
    if rectangular(stack.axes) < len(stack.axes) or share_memory(sdfg, node.reads, node.writes):
        return sdfg
    names, before = sdfg.fresh_names(), list[n.Node]()

    def strided(matrix: Memlet) -> Memlet:
        is_varying = any(extent.names & stack.inner_names for extent in matrix.shape)
        if is_varying or sdfg.containers[matrix.container].strides_of(matrix) is not None:
            return matrix
        axes = [axis for axis in stack.axes if axis.name in matrix.names]
        shape = (*(axis.size for axis in axes), *matrix.shape)
        packed = Container.dense(names.fresh(matrix.container), matrix.dtype, shape)
        own = [(axis.index - axis.start) // axis.step for axis in axes]
        layer = packed.whole.at((*own, *positions(len(matrix.shape))), matrix.shape)
        copy = n.Copy(layer, matrix, source=node.source)
        before.append(n.Allocate(packed, source=node.source))
        before.extend(clone(parallel(axes, [copy], source=node.source), names))
        return layer

    product = node.but(operands=tuple(map(strided, node.operands)))
    return sdfg.replace(stack, *before, stack.but(body=(product,))) if before else sdfg
