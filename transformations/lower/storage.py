"""Storage assignment: choosing the memory space of each container."""

from __future__ import annotations

from dataclasses import replace

from dataflow.analysis.kernels import kernels, size_in_bytes
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG
from dataflow.transformations.gpu.memory import placed
from dataflow.transformations.memory.buffers import is_small

_STACK = 2**17  # bytes, for all local arrays together: a thread may have as little as 512 KB


def assign_storage(sdfg: SDFG, on_device: bool) -> SDFG:
    """Make small temporaries local variables, and put all other memory on the host or the device.

    A scalar is passed to a kernel by value, so one that a kernel writes needs memory.
    """
    memory = Storage.DEVICE if on_device else Storage.HOST
    launches = (n.Schedule.THREADS, n.Schedule.GRID)
    tasks = [node for node in sdfg.walk() if getattr(node, "schedule", None) in launches]
    private = frozenset().union(*(task.inner_names for task in tasks))
    shared = frozenset().union(*(task.writes for task in tasks)) - private
    held = {k: v for kernel in kernels(sdfg) for k, v in placed(sdfg, kernel).items()}
    crowded_out = set() if on_device else _past_the_stack(sdfg)
    results = set() if on_device else _scalar_results(sdfg)

    def place(node: n.Node) -> list[n.Node] | None:
        if not isinstance(node, n.Declare) or node.container.storage is Storage.HANDLE:
            return None
        container = node.container
        is_local = not (on_device if container.shape else container.name in shared)
        is_local &= container.name not in crowded_out
        fits = is_small(sdfg, container) or container.name in results
        storage = Storage.REGISTER if is_local and fits else memory
        if on_device and container.name in private:
            storage = held.get(container.name, memory)
        if storage is container.storage:
            return None
        return [node.but(container=container.but(storage=storage))]

    given = tuple(container.but(storage=memory) for container in sdfg.arguments)
    return replace(sdfg, arguments=given, body=rewrite(sdfg.body, place))


def _scalar_results(sdfg: SDFG) -> set[str]:
    """Find the scalars that escape only as results of a library, which keeps no reference."""
    results, others = set[str](), set[str]()
    for node in (x for x in sdfg.walk() if x.exposed and not x.children):
        if isinstance(node, n.HostCall) and (node.routine == "python" or node.callee.is_pure):
            results.update(memlet.container for memlet in node.written)
            others.update(memlet.container for memlet in node.arrays)
        else:
            others.update(node.exposed)
    return {name for name in results - others if not sdfg.containers[name].shape}


def _past_the_stack(sdfg: SDFG) -> set[str]:
    """Find the small arrays that do not fit on the stack. The most deeply nested have priority."""
    nodes = [x for x in sdfg.walk() if isinstance(x, n.Allocate) and x.container.shape]
    small = [node for node in nodes if is_small(sdfg, node.container)]
    left_out, used = set(), 0
    for node in sorted(small, key=lambda node: -len(sdfg.ancestors(node))):
        used += size_in_bytes(node.container)
        if used > _STACK:
            left_out.add(node.container.name)
    return left_out
