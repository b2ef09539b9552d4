"""Placement of a kernel's arrays in registers, per-thread storage and shared memory."""

from __future__ import annotations

from dataflow.analysis.aliases import escaping
from dataflow.analysis.kernels import block_maps, block_uniform_nodes, is_block_map, size_in_bytes
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import FLOAT64
from dataflow.ir.index import ZERO, product
from dataflow.ir.memory import Container, Storage, dense_strides
from dataflow.ir.operators import DType
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config
from dataflow.transformations.memory.buffers import hoist_buffer, is_small

SHARED_BYTES = 28 * 1024  # OpenCL promises 32 KB, and reductions need some


def padded(extent: int) -> int:
    """Pad the last extent of a shared tile against bank conflicts: odd, unless it is aligned."""
    extent |= 1
    return extent + -extent % (config.shared_vector_align or 1)


def has_vector_type(dtype: DType) -> bool:
    """Whether the device has vectors of a dtype."""
    return dtype.kind != "c" and (config.native_float64 or dtype != FLOAT64)


def placed(sdfg: SDFG, kernel: n.Map) -> dict[str, Storage]:
    """Choose the storage of each container that a kernel declares and has room for."""
    maps, room = block_maps(kernel), SHARED_BYTES
    copies = (x for x in n.walk(kernel.body) if isinstance(x, n.Copy | n.Fill))
    ends = [{sdfg.containers[name].storage for name in x.reads | x.writes} for x in copies]
    is_of_blocks = maps or any(Storage.SHARED in x and Storage.VECTOR not in x for x in ends)
    together = set(block_uniform_nodes(kernel.body)) if is_of_blocks else set()
    written = {name for inner in maps for name in inner.writes - set(inner.accumulated)}
    found: dict[str, Storage] = {}
    for name, node in kernel.declarations.items():
        container = node.container
        if node not in together or not (container.shape or name in written):
            if is_small(sdfg, container):
                is_vector = container.storage is Storage.VECTOR and _has_fixed_lanes(kernel, name)
                found[name] = Storage.VECTOR if is_vector else Storage.REGISTER
        elif container.size.constant is None or name in sdfg.derived(escaping):
            continue
        elif container.storage is Storage.THREAD and _stays_in_thread(kernel, container):
            found[name] = Storage.THREAD
        elif size_in_bytes(container) <= room:
            found[name], room = Storage.SHARED, room - size_in_bytes(container)
    return found


def _has_fixed_lanes(kernel: n.Map, name: str) -> bool:
    """Whether a vector is only copied whole or accessed at constant lanes."""
    vector = kernel.containers[name]
    lanes = range(vector.size.constant or 0)
    return has_vector_type(vector.dtype) and all(
        m == vector.whole if isinstance(node, n.Copy) else m.index[0].constant in lanes
        for node in n.walk(kernel.body)
        for m in (*node.inputs, *node.outputs)
        if m.container == name
    )


def _stays_in_thread(kernel: n.Map, container: Container) -> bool:
    """Whether each thread accesses only its own row of an array, which can then be private.

    The first index must always be the thread's position in a block map of the same extent.
    """

    def is_own(inner: n.Map) -> bool:
        position = ZERO
        for axis in inner.axes:
            position = position * axis.size + (axis.index - axis.start) // axis.step
        return product(axis.size for axis in inner.axes) == container.shape[0] and all(
            m.index[0] == position for m in n.memlets(inner.body) if m.container == container.name
        )

    nodes = (x for x in block_uniform_nodes(kernel.body) if x.defines != container.name)
    users = (x for x in nodes if container.name in (x.names if is_block_map(x) else x.own_names))
    is_packed = container.strides == dense_strides(container.shape)
    is_private = all(isinstance(node, n.Map) and is_own(node) for node in users)
    return bool(kernel.threads) and is_packed and is_private


def oversized_allocations(sdfg: SDFG, kernel: n.Node) -> list[n.Allocate]:
    """List the allocations in a node for which a kernel would have no room."""
    inside = [node for node in kernel.declarations.values() if isinstance(node, n.Allocate)]
    if isinstance(kernel, n.Map):
        held = placed(sdfg, kernel)
        return [node for node in inside if node.container.name not in held]
    return [node for node in inside if not is_small(sdfg, node.container)]


def fits_in_kernel(sdfg: SDFG, node: n.Node) -> bool:
    """Whether a node can run inside a kernel.

    A kernel cannot jump out, call Python or a library, or rebind a handle. It cannot allocate
    either, so its large temporaries must be hoistable.
    """
    if node.has(Effect.JUMPS, Effect.CALLS_HOST) or node.contains(n.Library, n.Bind, n.Attach):
        return False
    for inner in oversized_allocations(sdfg, node):
        trial, name = sdfg, inner.container.name
        try:
            for _ in range([inner, *sdfg.ancestors(inner)].index(node)):
                trial = hoist_buffer(trial, trial.declarations[name])  # type: ignore[arg-type]
        except Refused:
            return False
    return True
