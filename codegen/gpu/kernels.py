"""Prints the kernels of a graph as one OpenCL or CUDA source file."""

from __future__ import annotations

from contextlib import nullcontext

from dataflow.analysis.cost import operations
from dataflow.analysis.kernels import (
    MOST_THREADS,
    THREADS,
    atomically_updated,
    block_maps,
    block_uniform_nodes,
    is_block_map,
    kernels,
)
from dataflow.codegen.c.dialects import CUDA, OPENCL, Dialect
from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.c.expressions import reciprocal, tag
from dataflow.codegen.c.printer import SHOWN_VALUES, Printer, is_variable
from dataflow.codegen.gpu import collectives
from dataflow.codegen.gpu.launches import STOP_FLAGS, VECTOR_ALIGNMENT, Kernel, kernels_of
from dataflow.codegen.gpu.software_float64 import SoftwareFloat64
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL
from dataflow.ir.index import ZERO, Index, product
from dataflow.ir.memory import Combiner, Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config

_FAIL = """\
{qualifiers} void df_fail({memory}df_i64 *report, int flag, int check, {parameters}) {{
    if ({compare_and_swap}(({memory}int *)report, 0, check)) return;
    {stores}
}}"""
_THREADS = f"""\
#ifndef DF_MOST_THREADS
#define DF_MOST_THREADS {MOST_THREADS}
#endif
#define DF_THREADS(wanted) ((wanted) < DF_MOST_THREADS ? (wanted) : DF_MOST_THREADS)"""
_ANY = Combiner.of("logical_or", BOOL)
_UNROLLED_ITERATIONS, _UNROLLED_OPERATIONS = 16, 48


def kernel_source(sdfg: SDFG, dialect: Dialect, is_narrow: bool = True) -> str:
    """Return the source of all the kernels of a graph, with 32-bit indices or without."""
    printer = KernelPrinter(sdfg, dialect)
    for kernel in sdfg.derived(kernels_of).values():
        if is_narrow:
            printer.spell.narrow = kernel.narrow
        printer.kernel(kernel)
    return "\n".join([*preamble(printer), *printer.lines, ""])


def preamble(printer: KernelPrinter) -> list[str]:
    """Return the pragmas and helper definitions that the printed kernels need."""
    head, dialect, nodes = [], printer.dialect, kernels(printer.sdfg)
    if dialect is OPENCL:
        head += [f"#pragma OPENCL EXTENSION {x} : enable" for x in sorted(printer.spell.extensions)]
        with exact_arithmetic(printer.sdfg):
            if config.math != "fast":
                head.append("#pragma OPENCL FP_CONTRACT OFF")
    if any(node.threads or block_maps(node) for node in nodes):
        head.append(_THREADS)
    head += printer.spell.definitions.values()
    if any(node.errors for node in nodes):
        parameters = ", ".join(f"df_i64 v{k}" for k in range(SHOWN_VALUES))
        stores = " ".join(f"report[{k + 1}] = v{k};" for k in range(SHOWN_VALUES))
        stores += f" report[{STOP_FLAGS + 1} - flag] = 1;"
        # If it is inlined, PoCL may give a divergent loop that holds a check barriers of its own.
        qualifiers = "__attribute__((noinline))" if dialect is OPENCL else dialect.inline
        words = {"qualifiers": qualifiers, "parameters": parameters, "stores": stores}
        head.append(_FAIL.format(**vars(dialect), **words))
    return head


class KernelPrinter(Printer):
    """Prints GPU kernels.

    An iteration of a kernel's map is one thread, or one block if the map contains block maps. In a
    block, the nodes outside the block maps are `block_uniform`: every thread executes them, and
    only thread 0 stores to arrays.
    """

    skip = ""  # the label at the end of the current block map, if a check in that may fail

    def __init__(self, sdfg: SDFG, dialect: Dialect) -> None:
        super().__init__(sdfg, dialect)
        if dialect is OPENCL and not config.native_float64:
            self.spell = SoftwareFloat64(dialect, self.spell.unnormalized)

    def kernel(self, kernel: Kernel) -> None:
        """Print one kernel: its signature, its thread or block index, and its body."""
        node, self.threads = kernel.node, kernel.threads
        self.atomic = atomically_updated(node)
        self.block_uniform = set(block_uniform_nodes(node.body) if block_maps(node) else ())
        dialect, most = self.dialect, f"DF_THREADS({kernel.threads})" if kernel.threads else THREADS
        self.line("")
        self.introduce(node)
        head = f"{dialect.kernel.format(threads=most)} {kernel.name}"
        with self.block(f"{head}({', '.join(self.parameters(node, kernel))})"):
            for symbol in filter(self.spell.narrow.symbols.__contains__, kernel.symbols):
                own = self.spell.name(symbol)
                self.line(f"const {self.spell.symbol_type(symbol)} {own} = {own}wide;")
            count_type = self.count_type(kernel.iterations)
            if self.block_uniform:
                self.line(f"const {count_type} df_place = df_first + {dialect.block};")
                self.line(f"const int df_thread = {dialect.thread};")
                self.line(f"enum {{ df_threads = {most} }};")
                if dialect is CUDA:  # NVRTC does not infer that from the launch bounds
                    self.line("__builtin_assume((df_u32)df_thread < df_threads);")
                self.shared_memory(node, kernel.threads)
            else:
                self.line(f"const {count_type} df_place = df_first + {dialect.place};")
                self.line(f"if (df_place >= {self.value(kernel.iterations)}) return;")
            if node.errors:
                with self.block(f"if (df_report[{STOP_FLAGS} + df_flag])"):
                    is_first = f"df_place == df_first && {dialect.thread} == 0"
                    self.line(f"if ({is_first}) df_report[{STOP_FLAGS + 1} - df_flag] = 1;")
                    self.line("return;")
            elif kernel.reports:
                self.line("if (df_report[0]) return;")
            for container in kernel.containers:
                if container.name in kernel.shifted:
                    self.shift(container)
            self.iteration(node, "df_place", count_type)

    def shift(self, array: Container) -> None:
        """Move a pointer to its first element. In bytes, the offset is not added at each access."""
        name, memory = self.spell.name(array.name), self.dialect.memory
        moved = f"({memory}char *){name} + {name}at"
        self.line(f"{name} = ({memory}{self.element_type(array)} *)({moved});")

    def count_type(self, count: Index) -> str:
        """Return the C type for a position among so many. Unsigned division is the cheapest."""
        return "df_u32" if count in self.spell.narrow.indices else "df_i64"

    def region(self, region: n.Region) -> None:
        """Print a region, with a trailing barrier where that works around a fault in PoCL.

        After a conditional barrier, PoCL may send all threads down the first thread's side of later
        branches. One more barrier makes them reconverge in time.
        """
        start = len(self.lines)
        super().region(region)
        if self.dialect is OPENCL and region and region[-1] in self.block_uniform:
            has_barrier = any("barrier(" in x or "df_scratch" in x for x in self.lines[start:])
            is_loop_body = isinstance(self.sdfg.parents[region[-1]], n.Loop | n.While)
            if has_barrier and not is_loop_body and not isinstance(region[-1], n.Barrier | n.Exit):
                self.line(self.dialect.barrier)

    def introduce(self, node: n.Node) -> None:
        if node.source:
            self.line(f"// line {node.source.line}")

    def parameters(self, node: n.Map, kernel: Kernel) -> list[str]:
        """Return a kernel's parameter declarations, in the order that `Kernel` describes."""
        found, spell = [], self.spell
        # A compiler may move an access through a restricted pointer across a barrier.
        exchanged = node.writes if node.contains(n.Barrier) else node.accumulated
        for container in kernel.containers:
            name = spell.name(container.name)
            if is_variable(container):
                found.append(f"const {self.element_type(container)} {name}")
            else:
                found.append(self.pointer_type(container, node, container.name in exchanged) + name)
                if container.name in kernel.shifted:
                    found.append(f"const df_i64 {name}at")
        for symbol, dtype in kernel.symbols.items():
            suffix = "wide" * (symbol in spell.narrow.symbols)
            found.append(f"const {spell.type(dtype)} {spell.name(symbol)}{suffix}")
        found += [f"const df_i64 {reciprocal(kernel.narrow, x)}" for x in kernel.narrow.divisors]
        if kernel.reports:
            found.append(f"{self.dialect.memory}df_i64 *df_report")
        if node.errors:
            found.append("const int df_flag")
        return [*found, "const df_i64 df_first"]

    def shared_memory(self, node: n.Map, threads: int) -> None:
        """Declare the shared arrays and reduction scratch. OpenCL requires them at kernel scope."""
        shared, aligned = self.dialect.shared, f"__attribute__((aligned({VECTOR_ALIGNMENT})))"
        for container in node.containers.values():
            if container.storage is Storage.SHARED:
                array = f"{self.spell.name(container.name)}[{container.size.constant or 1}]"
                self.line(f"{shared} {self.element_type(container)} {array} {aligned};")
        reduced = [c for inner in block_maps(node) for c in self.combiners(inner).values()]
        if any(inner.errors for inner in block_maps(node)):
            reduced.append(_ANY)
        size = collectives.scratch_size(self.spell, threads)
        for dtype in dict.fromkeys(combiner.expression.dtype for combiner in reduced):
            self.line(f"{shared} {self.spell.type(dtype)} df_scratch_{tag(dtype)}[{size}];")

    def node(self, node: n.Node) -> None:
        name = self.spell.name
        match node:
            case n.Allocate(Container(storage=Storage.SHARED)):
                pass
            case n.Allocate(Container(storage=Storage.THREAD, shape=(owners, *own)) as array):
                size = f"({owners} + df_threads - 1) / df_threads][{product(own)}"
                self.line(f"{self.element_type(array)} {name(array.name)}[{size}];")
            case n.Allocate(Container(storage=Storage.VECTOR) as vector):
                self.line(f"{self.vector_type(vector.whole)} {name(vector.name)};")
            case n.Copy():
                self.vector_copy(node)
            case n.Tasklet(output) | n.Accumulate(output):
                is_array = not is_variable(self.sdfg.containers[output.container])
                is_by_one = is_array and node in self.block_uniform
                with self.block("if (df_thread == 0)") if is_by_one else nullcontext():
                    self.store(node)
            case n.Barrier():
                self.line(self.dialect.barrier)
            case n.Map() if is_block_map(node):
                self.block_map(node)
            case _:
                super().node(node)

    def store(self, node: n.Tasklet | n.Accumulate) -> None:
        """Print a write, which is atomic if other threads accumulate into the same array."""
        if isinstance(node, n.Accumulate) and node.output.container in self.atomic:
            is_shared = self.sdfg.containers[node.output.container].storage is Storage.SHARED
            function = collectives.atomic(self.spell, node.combiner, is_shared)
            self.line(f"{function}(&{self.element(node.output)}, {self.value(node.value)});")
        else:
            super().node(node)

    def combiners(self, node: n.Map) -> dict[str, Combiner]:
        """Return the combiner of each variable that a block map reduces into."""
        own = set(node.accumulated) - self.atomic
        updates = (x for x in n.walk(node.body) if isinstance(x, n.Accumulate))
        return {x.output.container: x.combiner for x in updates if x.writes & own}

    def block_map(self, node: n.Map) -> None:
        """Print a block map as a block-stride loop, then an all-reduce of each reduction."""
        sizes, combiners = [axis.size for axis in node.axes], self.combiners(node)
        count, trip_count = self.value(product(sizes)), product(sizes).constant
        with self.block(""):
            for name, combiner in combiners.items():
                neutral = self.spell.packed(self.value(combiner.neutral), combiner.neutral.dtype)
                self.line(f"if (df_thread) {self.spell.name(name)} = {neutral};")
            if node.errors:
                self.line(f"{self.spell.type(BOOL)} df_failed = 0;")
                self.skip = f"df_skip{len(self.lines)}"
            if trip_count is not None and 0 < trip_count < 2**30:
                if trip_count <= _UNROLLED_ITERATIONS * self.threads:
                    self.line("#pragma unroll")
                head = f"for (int df_step = 0; df_step * df_threads < {count}; df_step++)"
                with self.block(head):
                    self.line("const df_u32 df_at = df_thread + df_step * df_threads;")
                    with self.block(f"if (df_at < {count})"):
                        self.iteration(node, "df_at", "df_u32")
            else:
                # Given the number of steps, a compiler unrolls with no exit between the loads.
                kind = self.count_type(product(sizes))
                steps = f"(({kind})({count}) + df_threads - 1 - df_thread) / df_threads"
                self.line(f"const {kind} df_steps = {steps};")
                self.before_innermost(node)
                with self.block(f"for ({kind} df_step = 0; df_step < df_steps; df_step++)"):
                    self.iteration(node, "df_thread + df_step * df_threads", kind)
            if self.skip:
                self.line(f"{self.skip}: if ({self.all_reduce('df_failed', _ANY)}) return;")
                self.skip = ""
            for name, combiner in combiners.items():
                variable = self.sdfg.containers[name].whole
                total = self.all_reduce(self.value(variable), combiner)
                self.line(f"{self.spell.name(name)} = {self.spell.packed(total, variable.dtype)};")

    def iteration(self, node: n.Map, position: str, kind: str) -> None:
        """Print the body of a map at a row-major position, whose C type is `kind`."""
        digits = self.unravel(position, [axis.size for axis in node.axes], kind)
        kinds = (self.spell.symbol_type(axis.name) for axis in node.axes)
        self.define_axes(node.axes, [f"({a}){b}" for a, b in zip(kinds, digits, strict=True)])
        self.region(node.body)

    def all_reduce(self, value: str, combiner: Combiner) -> str:
        """Return a call that combines a value over the block, and gives every thread the result."""
        function = collectives.block_reduction(self.spell, combiner)
        return f"{function}({value}, df_scratch_{tag(combiner.expression.dtype)}, df_threads)"

    def failure(self, report: str) -> str:
        """Return the code that reports a failed check.

        A thread in a block map cannot simply return, since it must still reach the block's
        barriers.
        """
        leave = f"df_failed = 1; goto {self.skip};" if self.skip else "return;"
        return f"{{ df_fail(df_report, df_flag, {report}); {leave} }}"

    def before_innermost(self, scope: n.Scope) -> None:
        """Print an unroll pragma where it pays.

        An unrolled loop can keep several loads in flight, and its arrays in registers.
        """
        if not isinstance(scope, n.Map) or scope.errors or scope.contains(n.Barrier):
            return
        inside = list(n.walk(scope.body))
        touched = (self.sdfg.containers[name] for name in scope.reads | scope.writes)
        uses_thread_storage = any(container.storage is Storage.THREAD for container in touched)
        if sum(map(operations, inside)) > _UNROLLED_OPERATIONS and not uses_thread_storage:
            return
        trip_count = scope.axes[-1].size.constant
        is_short = trip_count and (trip_count <= _UNROLLED_ITERATIONS or uses_thread_storage)
        if is_short and not is_block_map(scope):
            self.line("#pragma unroll")
        elif self.dialect is CUDA and not any(isinstance(x, n.Scope | n.While) for x in inside):
            self.line("#pragma unroll 4")

    def vector_copy(self, node: n.Copy) -> None:
        """Print a load or a store of a whole vector."""
        is_load = self.sdfg.containers[node.output.container].storage is Storage.VECTOR
        vector, run = (node.output, node.input) if is_load else (node.input, node.output)
        kind, address = self.vector_type(vector), f"&{self.element(run.first)}"
        form = collectives.VECTOR_COPIES[self.dialect, is_load]
        name = self.spell.name(vector.container)
        self.line(form.format(vector=name, address=address, kind=kind, lanes=vector.size))

    def vector_type(self, whole: Memlet) -> str:
        return collectives.vector_type(self.spell, whole.dtype, whole.size.constant or 0)

    def subscript(self, container: Container, memlet: Memlet) -> str:
        if container.storage is Storage.VECTOR:
            return f".{collectives.LANES[memlet.index[0].constant or 0]}"
        if container.storage is Storage.THREAD:
            return f"[df_step][{self.spell.index(container.offset((ZERO, *memlet.index[1:])))}]"
        return super().subscript(container, memlet)
