"""Launch descriptions: the parameters of each kernel, and how many threads run it."""

from __future__ import annotations

from dataflow.analysis.accesses import contiguous_axes
from dataflow.analysis.kernels import THREADS, WARP, block_maps, kernels, size_in_bytes
from dataflow.analysis.narrowing import narrowing
from dataflow.codegen.c.printer import SHOWN_VALUES, captured
from dataflow.ir import nodes as n
from dataflow.ir.index import Index, product
from dataflow.ir.memory import Storage
from dataflow.ir.sdfg import SDFG

# The error report is an array of int64: the failed check's number, its values, and two stop flags.
# A kernel stops at once if an earlier one has failed. One that can fail itself must not read what
# its other blocks may be writing, so it reads one flag and sets the other, and the host alternates.
STOP_FLAGS = 1 + SHOWN_VALUES
VECTOR_ALIGNMENT = 16  # bytes


class Kernel:
    """Describes how to launch one kernel.

    Its parameters are the containers, the symbols, the reciprocal of each of `narrow.divisors`, the
    error report if it `reports`, the stop flag to read if it can fail, and its first iteration. A
    scalar is passed by value. An array is passed as a buffer, followed by an offset in bytes if
    it is `shifted`. A grid that is too large for the device is launched in parts, each with its own
    first iteration.

    It has two versions. The usual one needs aligned `vectors`, and computes the `narrow` indices in
    32 bits. The general one takes any arguments.
    """

    def __init__(self, sdfg: SDFG, node: n.Map, number: int, name: str, reports: bool) -> None:
        self.node, self.number, self.name = node, number, name
        self.reports, self.narrow = reports, narrowing(sdfg, node)
        self.containers, self.symbols = captured(sdfg, node)
        names = (container.name for container in self.containers)
        self.shifted = {x for x in names if not isinstance(sdfg.declarations.get(x), n.Allocate)}
        # These must start at VECTOR_ALIGNMENT, unless DF_UNALIGNED is defined.
        copies = (x for x in n.walk(node.body) if isinstance(x, n.Copy))
        self.vectors = self.shifted.intersection(name for copy in copies for name in copy.names)

        self.iterations = product(axis.size for axis in node.axes)
        self.has_blocks = bool(block_maps(node))  # whether an iteration is a block, not a thread
        self.threads = _block_size(node)
        own = (c for c in node.containers.values() if c.storage is Storage.REGISTER)
        self.private_bytes = sum(map(size_in_bytes, own))  # of each thread


def kernels_of(sdfg: SDFG, prefix: str = "df") -> dict[n.Map, Kernel]:
    """Describe each kernel of a graph, with names that begin with `prefix`."""
    nodes = kernels(sdfg)
    reports = any(node.errors for node in nodes)
    # No name begins with another, or Oclgrind would count the local memory of both for the first.
    digits = len(str(len(nodes) - 1))
    return {
        node: Kernel(sdfg, node, k, f"{prefix}_kernel{k:0{digits}}", reports)
        for k, node in enumerate(nodes)
    }


def copied_rows(sdfg: SDFG, node: n.Copy) -> tuple[Index, ...]:
    """Describe a copy as a pitched 2-D copy: the row count, then width and two pitches in bytes."""
    ends, shape = [node.output, node.input], node.output.shape
    inside = contiguous_axes(sdfg, ends) or ()
    axis = next((k for k in range(len(shape)) if k not in inside), None)
    width = product(x for k, x in enumerate(shape) if k != axis) * node.output.dtype.itemsize
    if axis is None:
        return Index.of(1), width, width, width
    containers = [sdfg.containers[end.container] for end in ends]
    pairs = zip(containers, ends, strict=True)
    return shape[axis], width, *(c.steps(end)[axis] * c.dtype.itemsize for c, end in pairs)


def _block_size(kernel: n.Map) -> int:
    """Return the constant number of threads in a block, or 0 if the code does not depend on it."""
    if not (maps := block_maps(kernel)):
        return kernel.threads
    counts = (product(axis.size for axis in inner.axes).constant for inner in maps)
    widest = max(THREADS if count is None else count for count in counts)
    threads = kernel.threads or min(max(widest, 1), THREADS)
    has_shuffles = any(inner.accumulated or inner.errors for inner in maps)
    return threads + -threads % (WARP if has_shuffles else 1)
