"""Scalar replacement of aggregates: a small array becomes a variable for each element."""

from __future__ import annotations

from dataflow.analysis.aliases import escaping
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import map_memlets, rewrite
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def split_into_scalars(sdfg: SDFG, node: n.Allocate) -> SDFG:
    """Replace an array whose every index is a constant by scalars, which can live in SIMD lanes.

    Safe when the array is only read and written by element, so nothing depends on its layout.
    """
    array, region = node.container, sdfg.place(node).region
    if not array.shape:
        raise Refused(f"{stem(array.name)} is a scalar already.", node.source, "Choose an array.")
    users = [x for x in n.walk(region) if array.name in x.own_names and x is not node]
    elements = [m for x in users for m in (*x.inputs, *x.outputs) if m.container == array.name]
    is_plain = all(x.value_fields and not isinstance(x, n.HostCall | n.Fill) for x in users)
    is_fixed = all(not m.shape and None not in (i.constant for i in m.index) for m in elements)
    if not (is_plain and is_fixed) or array.name in sdfg.derived(escaping):
        cause = f"{stem(array.name)} is not used only at constant indices."
        raise Refused(cause, node.source, "Try unroll first.")
    names = sdfg.fresh_names()
    indices = dict.fromkeys(memlet.index for memlet in elements)
    scalars = {index: Container(names.fresh(array.name), array.dtype) for index in indices}

    def to_scalar(memlet: Memlet) -> Memlet:
        return memlet.but(container=scalars[memlet.index].name, index=())

    def declared(inner: n.Node) -> list[n.Node] | None:
        if not (isinstance(inner, n.Allocate) and inner.defines == array.name):
            return None
        return [n.Allocate(scalar, source=node.source) for scalar in scalars.values()]

    changed = (map_memlets(x, [array.name], to_scalar) for x in rewrite(region, declared))
    return sdfg.replace_region(node, changed)
