"""The kernels of a graph, as one OpenCL or CUDA file."""

from __future__ import annotations

from dataclasses import dataclass

from dataflow.codegen.dialects import OPENCL, Dialect
from dataflow.codegen.expressions import DType
from dataflow.codegen.printer import SHOWN_VALUES, Printer, captured, is_variable
from dataflow.ir import nodes as n
from dataflow.ir.index import product
from dataflow.ir.memory import Container
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config

_FAIL = """\
{inline} void df_fail({memory}df_i64 *report, int check, {parameters}) {{
    if ({compare_and_swap}(({memory}int *)report, 0, check)) return;
    {stores}
}}"""


@dataclass(frozen=True)
class Kernel:
    """It takes the containers, then the symbols, then the buffer for a failure if it has checks.

    An array is a buffer and an offset in elements.
    """

    name: str
    containers: list[Container]
    symbols: dict[str, DType]
    private_bytes: int  # of each thread's own arrays


def kernels_of(sdfg: SDFG) -> dict[n.Map, Kernel]:
    grids = [x for x in sdfg.walk() if isinstance(x, n.Map) and x.schedule is n.Schedule.GRID]
    return {
        node: Kernel(f"df_kernel{k}", *captured(sdfg, node), _private_bytes(node))
        for k, node in enumerate(grids)
    }


def _private_bytes(node: n.Map) -> int:
    own = (x.container for x in n.walk(node.body) if isinstance(x, n.Allocate))
    return sum((container.size.constant or 0) * container.dtype.itemsize for container in own)


def kernel_source(sdfg: SDFG, dialect: Dialect) -> str:
    printer = _KernelPrinter(sdfg, dialect)
    for node, kernel in (kernels := kernels_of(sdfg)).items():
        printer.kernel(node, kernel)
    head = []
    if dialect is OPENCL:
        head += ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] * printer.spell.uses_doubles
        head += ["#pragma OPENCL FP_CONTRACT OFF"] * (config.math != "fast")
    head += printer.spell.definitions.values()
    if any(node.errors for node in kernels):
        parameters = ", ".join(f"df_i64 v{k}" for k in range(SHOWN_VALUES))
        stores = " ".join(f"report[{k + 1}] = v{k};" for k in range(SHOWN_VALUES))
        head.append(_FAIL.format(**vars(dialect), parameters=parameters, stores=stores))
    return "\n".join([*head, *printer.lines, ""])


class _KernelPrinter(Printer):
    def kernel(self, node: n.Map, kernel: Kernel) -> None:
        parameters, arrays = [], []
        for container in kernel.containers:
            name = self.spell.name(container.name)
            if is_variable(container):
                parameters.append(f"const {self.element_type(container)} {name}")
            else:
                parameters += [self.pointer_type(container, node) + name, f"const df_i64 {name}at"]
                arrays.append(name)
        parameters += [
            f"const {self.spell.type(t)} {self.spell.name(s)}" for s, t in kernel.symbols.items()
        ]
        parameters += [f"{self.dialect.memory}df_i64 *df_report"] * bool(node.errors)
        sizes = [axis.size for axis in node.axes]
        self.line("")
        with self.block(f"{self.dialect.kernel} {kernel.name}({', '.join(parameters)})"):
            self.line(f"const df_i64 df_thread = {self.dialect.thread};")
            self.line(f"if (df_thread >= {self.value(product(sizes))}) return;")
            for name in arrays:
                self.line(f"{name} += {name}at;")
            self.define_axes(node.axes, self.unravel("df_thread", sizes))
            self.region(node.body)

    def failure(self, report: str) -> str:
        return f"{{ df_fail(df_report, {report}); return; }}"
