"""Exports a GPU program: its kernels, and the C host code that launches them."""

from __future__ import annotations

from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.program import Annotated, ProgramPrinter
from dataflow.codegen.export.text import braces, comment, string, tidied
from dataflow.codegen.gpu.host import HostPrinter
from dataflow.codegen.gpu.kernels import KernelPrinter, preamble
from dataflow.codegen.gpu.launches import kernels_of
from dataflow.ir import nodes as n
from dataflow.ir.memory import Container
from dataflow.settings import config

_OPENCL_FAST = "-cl-fast-relaxed-math"


class _AnnotatedKernelPrinter(Annotated, KernelPrinter):
    """Prints kernels with the user's source lines as comments."""


class DevicePrinter(HostPrinter, ProgramPrinter):
    """Prints the host side of a GPU program for an export, which has its own libraries."""

    def __init__(self, interface: Interface, target: str) -> None:
        super().__init__(interface)
        self.target, self.files = target, [f"{target}.h"]
        self.kernels = kernels_of(self.sdfg, interface.name)  # so that exports can link together

    def kernels_source(self) -> str:
        """Return the text of the file that holds the kernels."""
        sdfg, is_cuda = self.sdfg, self.target == "cuda"
        printer = _AnnotatedKernelPrinter(sdfg, DIALECTS[self.target])
        for kernel in self.kernels.values():
            printer.shown = None
            printer.kernel(kernel)
        title = f"The kernels of the Python function `{sdfg.name}`. program.c launches them."
        head = ["#define DF_UNALIGNED"] if is_cuda and self.may_be_unaligned() else []
        lines = [comment(title), *head, *preamble(printer), *tidied(printer.lines)]
        if is_cuda:
            addresses = "".join(f"    (const void *){x.name},\n" for x in self.kernels.values())
            lines.append(f'\nextern "C" const void *const {self.interface.name}_kernels[] = {{')
            lines.append(f"{addresses}    0,\n}};")
        return "\n".join([*lines, ""])

    def may_be_unaligned(self) -> bool:
        """Whether a vector access may be unaligned.

        The runtime aligns every device buffer, including those of arguments. But a handle may point
        into the middle of one.
        """
        sdfg, kernels = self.sdfg, self.kernels.values()
        targets = (node.target for node in sdfg.walk() if isinstance(node, n.Bind))
        is_shifted = any(sdfg.containers[x.container].offset(x.first.index) != 0 for x in targets)
        return is_shifted and any(x.vectors & sdfg.declarations.keys() for x in kernels)

    def node(self, node: n.Node) -> None:
        self.introduce(node)
        super().node(node)

    def view_argument(self, container: Container) -> str:
        return f"&{self.spell.name(container.name)}view"

    def can_batch(self, batch: n.Library) -> bool:
        return len(batch.output.shape) == 3

    def library_call(self, node: n.Library) -> None:
        self.files.append("cublas.h")
        function, layout = self.matmul_layout(node.output, *node.operands)
        matrices = f"(df_array[]){braces(map(self.place, (*node.operands, node.output)))}"
        letter = f"'{node.output.dtype.char}'"
        self.checked_call("df_multiply_on_device", function, letter, matrices, layout)

    def tables(self) -> list[str]:
        """Return the definitions of the kernel table and of the runtime's `df_plan`."""
        name = self.interface.name
        lines = ["", f"static df_function df_functions[{len(self.kernels) + 1}];"]
        if self.target == "cuda":
            lines.append(f"extern const void *const {name}_kernels[];")
            return [*lines, *self.plan(functions="df_functions", addresses=f"{name}_kernels")]
        lines.append('static const unsigned char df_source[] = {\n#include "kernels.inc"\n    0};')
        options = [_OPENCL_FAST] * (config.math == "fast") + list(config.opencl_flags)
        fields = {"source": "(const char *)df_source", "options": string(" ".join(options))}
        return [*lines, *self.plan(functions="df_functions", **fields)]
