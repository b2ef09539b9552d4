"""Promotion of a small loop-carried array from a handle to a value."""

from __future__ import annotations

from dataflow.analysis.aliases import has_views
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.memory import Container, Storage
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.framework.registry import transformation


@transformation
def hold_by_value(sdfg: SDFG, allocation: n.Allocate) -> SDFG:
    """Replace a handle by an array of constant shape, and its binds and attaches by copies.

    Safe when no array that it refers to is written afterwards, or is reachable in any other way.
    """
    handle = allocation.container

    def refuse(cause: str) -> Refused:
        return Refused(cause, allocation.source, "Choose the handle of a small array in a loop.")

    is_handle = handle.storage is Storage.HANDLE
    users = [x for x in sdfg.walk() if handle.name in x.own_names] if is_handle else []
    binds = [x for x in users if isinstance(x, n.Bind)]
    attached = [x.container for x in users if isinstance(x, n.Attach)]
    if not (binds and attached) or len(binds) + len(attached) + 1 < len(users):
        raise refuse(f"{stem(handle.name)} is not a handle that is only bound and attached.")
    value = Container.dense(handle.name, handle.dtype, attached[0].shape)
    bound = [sdfg.containers[bind.target.container] for bind in binds]
    if (
        value.size.constant is None
        or any(array.but(name=value.name) != value for array in (*attached, *bound))
        or any(bind.target != array.whole for bind, array in zip(binds, bound, strict=True))
    ):
        raise refuse(f"The arrays of {stem(handle.name)} are not of one constant, packed shape.")
    written = sdfg.union("writes")
    if any(array.name in written for array in attached):
        raise refuse(f"What {stem(handle.name)} refers to may change through the handle.")
    if not all(_binds_final_value(sdfg, bind) for bind in binds):
        raise refuse(f"What {stem(handle.name)} refers to may change under another name.")
    names = {array.name for array in attached}
    exposing = [x for x in sdfg.walk() if not x.children and x not in users and names & x.exposed]
    if any(not isinstance(x, n.Return) or len(names & x.exposed) > 1 for x in exposing):
        raise refuse(f"What {stem(handle.name)} refers to is passed on.")

    def copy(node: n.Node) -> list[n.Node] | None:
        if node not in users:
            return None
        if isinstance(node, n.Bind):
            return [n.Copy(value.whole, node.target, source=node.source)]
        if isinstance(node, n.Attach):
            steps = n.Allocate(node.container), n.Copy(node.container.whole, value.whole)
            return [step.but(source=node.source) for step in steps]
        return [allocation.but(container=value)]

    return sdfg.with_body(rewrite(sdfg.body, copy))


def _binds_final_value(sdfg: SDFG, bind: n.Bind) -> bool:
    """Whether a bind's target is a local temporary with no other alias and no later write."""
    name, (_, region, position) = bind.target.container, sdfg.place(bind)
    declared = sdfg.declarations.get(name)
    return (
        isinstance(declared, n.Allocate)
        and declared in region
        and not any(name in node.exposed for node in region if node is not bind)
        and not any(name in node.writes for node in region[position:])
        and not sdfg.derived(has_views)
    )
