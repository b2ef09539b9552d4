"""Choosing where each container lives."""

from __future__ import annotations

from dataclasses import replace

from dataflow.analysis.aliases import escaping
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.memory import Container, Storage
from dataflow.ir.sdfg import SDFG

_SMALL = 2048  # bytes


def is_small(sdfg: SDFG, container: Container) -> bool:
    """Whether it can be a local variable."""
    size = container.size.constant
    fits = size is not None and size * container.dtype.itemsize <= _SMALL
    is_memory = container.storage is not Storage.HANDLE
    return fits and is_memory and container.name not in sdfg.derived(escaping)


def assign_storage(sdfg: SDFG, on_device: bool) -> SDFG:
    """Make small temporaries local variables, and put all other memory on the host or the device.

    A scalar is passed to a kernel by value, so one that a kernel writes needs memory.
    """
    memory = Storage.DEVICE if on_device else Storage.HOST
    launches = (n.Schedule.THREADS, n.Schedule.GRID)
    kernels = [node for node in sdfg.walk() if getattr(node, "schedule", None) in launches]
    private = frozenset().union(*(kernel.inner_names for kernel in kernels))
    shared = frozenset().union(*(kernel.writes for kernel in kernels)) - private

    def place(node: n.Node) -> list[n.Node] | None:
        if not isinstance(node, n.Declare) or node.container.storage is Storage.HANDLE:
            return None
        container = node.container
        if container.shape:
            is_reachable = not on_device or container.name in private
        else:
            is_reachable = container.name not in shared
        storage = Storage.REGISTER if is_reachable and is_small(sdfg, container) else memory
        return (
            None
            if storage is container.storage
            else [node.but(container=container.but(storage=storage))]
        )

    given = tuple(container.but(storage=memory) for container in sdfg.arguments)
    return replace(sdfg, arguments=given, body=rewrite(sdfg.body, place))
