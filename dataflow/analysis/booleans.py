"""Finds the booleans whose byte may be neither 0 nor 1, which arithmetic must normalise."""

from __future__ import annotations

from collections.abc import Collection

from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Op, Symbol, may_be_any_byte
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr


def unnormalized(sdfg: SDFG) -> frozenset[str]:
    """Return the containers and symbols that may hold a boolean byte other than 0 or 1.

    Such a byte comes from Python or from memory used under two dtypes, and spreads by copying.
    """
    found = {container.name for container in sdfg.arguments if container.dtype == BOOL}
    copies: list[tuple[str, Expr]] = []
    shared: list[tuple[str, str]] = []  # a handle and an array that it may refer to, both ways
    for node in sdfg.walk():
        for memlet in (*node.inputs, *node.outputs):
            if (memlet.dtype == BOOL) != (sdfg.containers[memlet.container].dtype == BOOL):
                found.add(memlet.container)
        match node:
            case n.HostCall(_, arrays, _, written):
                found.update(x.container for x in (*arrays, *written) if x.dtype == BOOL)
            case n.Let(name, value):
                copies.append((name, value))
            case n.Tasklet(output, value) | n.Fill(output, value) | n.Copy(output, value):
                copies.append((output.container, value))
            case n.Accumulate(output, value, combiner):
                copies.append((output.container, combiner(output, value)))
            case n.Bind(handle, Memlet(other)) | n.Attach(Container(other), handle):
                shared += [(handle.container, other), (other, handle.container)]
    copies = [(name, value) for name, value in copies if may_be_any_byte(value)]
    while True:
        reached = {name for name, value in copies if is_unnormalized(value, found)}
        reached |= {name for name, other in shared if other in found}
        if reached <= found:
            return frozenset(found)
        found |= reached


def is_unnormalized(expr: Expr, names: Collection[str]) -> bool:
    """Return whether an expression may give such a byte, if only `names` may hold one."""
    match expr:
        case _ if not may_be_any_byte(expr):
            return False
        case Op("select", (_, yes, no)):
            return is_unnormalized(yes, names) or is_unnormalized(no, names)
        case Memlet(name) | Symbol(name):
            return name in names
    return True
