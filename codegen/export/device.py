"""Exports a GPU program: its kernels, and the C host code that launches them."""

from __future__ import annotations

from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.c.printer import braces
from dataflow.codegen.export.device_interface import DeviceInterface
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Item
from dataflow.codegen.export.program import Annotated, ProgramPrinter
from dataflow.codegen.export.text import comment, string, tidied
from dataflow.codegen.gpu.host import HostPrinter
from dataflow.codegen.gpu.kernels import KernelPrinter, preamble
from dataflow.codegen.gpu.launches import kernels_of
from dataflow.ir import nodes as n
from dataflow.ir.memory import Container
from dataflow.settings import config

_OPENCL_FAST = "-cl-fast-relaxed-math"
_VERSIONS = {  # by the stem of its file, in the order of DF_GENERAL and DF_USUAL
    "general_kernels": "These serve arrays that are too large for 32-bit indices, or unaligned.",
    "kernels": "These have 32-bit indices and aligned vectors.",
}


class _AnnotatedKernelPrinter(Annotated, KernelPrinter):
    """Prints kernels with the user's source lines as comments."""


class DevicePrinter(HostPrinter, ProgramPrinter):
    """Prints the host side of a GPU program for an export, which has its own libraries."""

    def __init__(self, interface: Interface, target: str) -> None:
        super().__init__(interface)
        self.target, self.files = target, [f"{target}.h"]
        self.kernels = kernels_of(self.sdfg, interface.name)  # so that exports can link together
        self.on_device = DeviceInterface(interface, target)

    def passed_on(self) -> list[str]:
        """Add the second entry point's result. One of the two results is null."""
        own = [f"{self.on_device.result_type} *on_device"] if self.interface.has_result else []
        return [*super().passed_on(), *own]

    def kernel_files(self) -> dict[str, str]:
        """Return the text of the file for each version of the kernels, by its name."""
        suffix = "cu" if self.target == "cuda" else "cl"
        return {f"{version}.{suffix}": self.kernels_source(version) for version in _VERSIONS}

    def kernels_source(self, version: str) -> str:
        sdfg, is_cuda, is_usual = self.sdfg, self.target == "cuda", version == "kernels"
        printer, kernels = _AnnotatedKernelPrinter(sdfg, DIALECTS[self.target]), self.kernels
        if is_cuda and not is_usual:  # both versions are linked into one library
            kernels = kernels_of(sdfg, f"df_general_{self.interface.name}")
        for kernel in kernels.values():
            printer.shown = None
            if is_usual:
                printer.spell.narrow = kernel.narrow
            printer.kernel(kernel)
        title = f"The kernels of the Python function `{sdfg.name}`. program.c launches them."
        lines = [comment(title), comment(_VERSIONS[version])]
        lines += ["#define DF_UNALIGNED"] * (not is_usual)
        lines += [*preamble(printer), *tidied(printer.lines)]
        if is_cuda:
            addresses = "".join(f"    (const void *){x.name},\n" for x in kernels.values())
            lines.append(f'\nextern "C" const void *const {self.table_of(version)}[] = {{')
            lines.append(f"{addresses}    0,\n}};")
        return "\n".join([*lines, ""])

    def table_of(self, version: str) -> str:
        """Return the name of the C array that holds a version's addresses or its source."""
        return f"df_{version}_of_{self.interface.name}"

    def node(self, node: n.Node) -> None:
        self.introduce(node)
        super().node(node)

    def fetch_results(self, node: n.Return) -> None:
        """`leave` fetches them, unless the caller wants them on the device."""

    def leave(self, node: n.Return) -> None:
        if self.interface.has_result:
            form = self.interface.returns[node]
            with self.block("if (on_device)"):
                self.fill("on_device", form, self.item_on_device)
                for name in dict.fromkeys(x.array.container for x in form.items if x.is_array):
                    self.line(f"df_give_to_caller(call, {self.spell.name(name)});")
                self.line("return;")
        super().fetch_results(node)
        super().leave(node)

    def item_on_device(self, item: Item) -> str:
        """Return the C value of a field of the second entry point's result."""
        if not item.is_array:
            return self.item(item)
        location = f"DF_LOCATION({self.place(item.array)}, {item.array.dtype.itemsize})"
        kind = self.on_device.field_type(item).strip()
        return f"({kind}){braces([location, *self.layout(item)])}"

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
        """Return the definitions of the kernel table, and of the runtime's plan and code."""
        lines, tables = [*self.plan(), ""], list(map(self.table_of, _VERSIONS))
        if self.target == "cuda":
            lines += (f"extern const void *const {table}[];" for table in tables)
            fields = [f".addresses = {braces(tables)}"]
        else:
            for version, table in zip(_VERSIONS, tables, strict=True):
                lines.append(f"static const unsigned char {table}[] = {{")
                lines.append(f'#include "{version}.inc"\n    0}};')
            options = [_OPENCL_FAST] * (config.math == "fast") + list(config.opencl_flags)
            fields = [f".sources = {braces(f'(const char *){table}' for table in tables)}"]
            fields.append(f".options = {string(' '.join(options))}")
        return [
            *lines,
            "static const df_code df_own_code = {",
            *(f"    {x}," for x in fields),
            "};",
        ]
