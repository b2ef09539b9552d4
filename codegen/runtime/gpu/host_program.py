"""Builds the host side of a GPU program as a library that entry.c calls from Python."""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.codegen.c.sources import packaged
from dataflow.codegen.cpu.exchange import host_calls, operands_of
from dataflow.codegen.gpu.host import HostPrinter
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.runtime.cpu.binary import described
from dataflow.codegen.runtime.cpu.support import flags_of_parts, support_object
from dataflow.codegen.runtime.gpu.functions import BATCH_WORDS
from dataflow.codegen.toolchain import build
from dataflow.ir import nodes as n
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.pytree import Table, leaf_positions, parts_of
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr

_HEADERS = ("cpu/call.h", "cpu/services.h", "cpu/views.h", "gpu/device.h")
_RUNTIME = (
    *("gpu/driver.h", "gpu/buffers.h", "gpu/launches.h"),
    *("runtime/gpu/session.h", "runtime/gpu/driver.c"),
)
_DEFINED_BY_DRIVER = """\
DF_INTERNAL int df_lend(df_call *call, df_value *value, df_array first, int itemsize, int writes);
DF_INTERNAL int df_library_matmul(df_call *call);
DF_INTERNAL int df_library_routine(df_call *call, int *is_done);
DF_INTERNAL int df_fetch_result(df_call *call, df_array array);
DF_INTERNAL void df_give_result(df_value *value, df_array first);"""


def binary(sdfg: SDFG, target: str) -> entry.Binary:
    """Generate C for the host side of a scheduled graph, and compile it to a shared library."""
    printer = _CallPrinter(sdfg, target)
    printer.program()
    printer.entry()
    common = list(map(packaged, _HEADERS))
    own = [_DEFINED_BY_DRIVER, *printer.definitions(), *printer.plan(), *printer.lines]
    batch_size = f"enum {{ DF_BATCH_WORDS = {BATCH_WORDS} }};"
    runtime = "\n".join([*common, batch_size, *map(packaged, _RUNTIME)])
    objects = support_object(), build.object_code(build.Unit(runtime, flags_of_parts("-O2")))
    # The host does little but call the runtime, so optimising it would only take time.
    unit = build.Unit("\n".join([*common, *own, ""]), flags_of_parts("-O0"))
    return described(sdfg, build.linked([unit], flags_of_parts(), objects))


class _CallPrinter(HostPrinter):
    """Prints the host side for a call from Python, whose libraries take arrays on the device."""

    def __init__(self, sdfg: SDFG, target: str) -> None:
        super().__init__(sdfg)
        self.target = target
        self.device_results: set[Memlet] = set()  # those that need not come to the host

    def array_argument(self, container: Container, slot: int) -> str:
        rank = len(container.shape)
        layout = (f"(const void *)(slots + {slot + 1 + k * rank})" for k in range(2))
        fields = f"(char *)slots[{slot}]", 0, container.dtype.itemsize, rank, *layout
        return f"&(df_view){{{', '.join(map(str, fields))}}}"

    def library_call(self, node: n.Library) -> None:
        self.lend([(Kind.ARRAY, x) for x in (node.output, *node.operands)], node.outputs)
        self.checked_call(f"df_library_{node.routine}")

    def host_call(self, node: n.HostCall) -> None:
        """Print a call to Python. The device's library goes first, if it has the routine."""
        self.device_results = set()  # its operands are no results
        if not node.callee.runs_on_device(self.target):
            self.checked_call("df_device_flush")
            return super().host_call(node)
        if not node.callee.is_pure:  # what it does must not follow a failed check
            self.checked_call("df_check_report")
        number = Index.of(host_calls(self.sdfg).index(node))
        with self.block(""):
            self.lend([(Kind.PYTHON, number), *operands_of(node)], node.written)
            self.line("int df_is_done;")
            self.checked_call("df_library_routine", "&df_is_done")
            with self.block("if (!df_is_done)"):
                super().host_call(node)

    def lend(self, values: Sequence[tuple[Kind, Expr]], outputs: Sequence[Memlet]) -> None:
        """Print the operands of a library, with the arrays left on the device."""
        for k, (kind, value) in enumerate(values):
            with self.value_for_python(k, kind, value):
                if kind is Kind.ARRAY and isinstance(value, Memlet):
                    use = value.dtype.itemsize, int(value in outputs)
                    self.checked_call("df_lend", "out", self.place(value), *use)
        self.line(f"call->count = {len(values)};")

    def fetch_results(self, node: n.Return) -> None:
        """A list of run-time length is put together on the host, from NumPy arrays."""
        result = self.sdfg.signature.results[node.form]
        in_tables = leaf_positions(*parts_of(result.structure, Table))
        positions = {result.leaves[leaf][1] for leaf in in_tables}
        listed = tuple(array for k, array in enumerate(node.arrays) if k in positions)
        self.device_results = set(node.arrays) - set(listed)
        self.on_each("df_fetch", listed)
        self.on_each("df_fetch_result", node.arrays)

    def hand_over_memory(self, array: Memlet, is_lent: bool) -> None:
        if array in self.device_results:
            return self.line(f"df_give_result(out, {self.place(array)});")
        super().hand_over_memory(array, is_lent)
