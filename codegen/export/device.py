"""Exports a GPU program: its kernels, and the C host code that launches them.

Each device array is mirrored by a host allocation, whose pages are touched only when the host needs
the data. So addresses, handles, results and callbacks are printed just as for a CPU.
"""

from __future__ import annotations

from dataclasses import replace

from dataflow.analysis.aliases import written
from dataflow.analysis.kernels import MOST_THREADS, THREADS, WARP, is_kernel
from dataflow.analysis.liveness import unread_arguments
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.c.printer import is_variable
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.program import Annotated, ProgramPrinter
from dataflow.codegen.export.text import braces, comment, string, tidied
from dataflow.codegen.gpu.kernels import KernelPrinter, preamble
from dataflow.codegen.gpu.launches import PER_THREAD, REPORT_SIZE, Kernel, copied_rows, kernels_of
from dataflow.ir import nodes as n
from dataflow.ir.memory import Memlet, Storage, loads
from dataflow.settings import config

_OPENCL_FAST = "-cl-fast-relaxed-math"


class _AnnotatedKernelPrinter(Annotated, KernelPrinter):
    """Prints kernels with the user's source lines as comments."""

    def kernel(self, node: n.Map, kernel: Kernel) -> None:
        self.shown = None
        super().kernel(node, kernel)


class DevicePrinter(ProgramPrinter):
    """Prints the host side of a GPU program: kernel launches, transfers and error checks."""

    memory = Storage.DEVICE

    def __init__(self, interface: Interface, target: str) -> None:
        super().__init__(interface)
        self.target, self.files = target, [f"{target}.h"]
        self.kernels = {  # with a prefix, so that several exports can be linked together
            node: replace(kernel, name=f"{interface.name}_kernel{k}")
            for k, (node, kernel) in enumerate(kernels_of(self.sdfg).items())
        }
        self.owners = {c.name: f"{self.spell.name(c.name)}owner" for c in self.sdfg.arguments}
        self.argument_owners = list(self.owners.values())

    def kernels_source(self) -> str:
        """Return the text of the file that holds the kernels."""
        sdfg, is_cuda = self.sdfg, self.target == "cuda"
        printer = _AnnotatedKernelPrinter(sdfg, DIALECTS[self.target])
        for node, kernel in self.kernels.items():
            printer.kernel(node, kernel)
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

    def allocation(self, size: str) -> str:
        return f"df_allocate_mirrored(call, &pool, {size})"

    def checked_call(self, function: str, *given: object) -> None:
        """Print a call to the runtime, and return from the program if it fails."""
        self.line(f"if ({function}({', '.join(['call', *map(str, given)])})) return;")

    def on_device(self, memlet: Memlet) -> bool:
        return self.sdfg.containers[memlet.container].storage is Storage.DEVICE

    def transfer_element(self, function: str, element: Memlet) -> None:
        """Print the upload or download of one element."""
        own = self.element(element)
        self.checked_call(function, self.owners[element.container], f"&{own}", f"sizeof {own}")

    def transfer_arrays(self, function: str, arrays: tuple[Memlet, ...]) -> None:
        """Print the upload or download of each of the arrays that lives on the device."""
        for name in dict.fromkeys(x.container for x in arrays if self.on_device(x)):
            self.checked_call(function, self.owners[name])

    def statement(self, node: n.Node) -> None:
        """Print a node, after downloading the device elements that it reads on the host."""
        fields = (getattr(node, name) for name in node.value_fields)
        values = [x for field in fields for x in (field if isinstance(field, tuple) else [field])]
        if n.combiner_of(node):
            values += node.outputs
        for element in dict.fromkeys(x for v in values for x in loads(v) if self.on_device(x)):
            self.transfer_element("df_read", element)
        match node:
            case n.Map() if is_kernel(node):
                self.launch(node, self.kernels[node])
            case n.Tasklet(output) | n.Accumulate(output) if self.on_device(output):
                self.checked_call("df_check_report")
                super().statement(node)
                self.transfer_element("df_write", output)
            case n.Copy(output, source):
                rows, width, *pitches = map(self.value, copied_rows(self.sdfg, node))
                ends = (
                    f"(df_rows){braces([self.owners[x.container], self.address(x), pitch])}"
                    for x, pitch in zip((output, source), pitches, strict=True)
                )
                self.checked_call("df_copy", *ends, width, rows)
            case n.Library(_, output, operands):
                self.files.append("cublas.h")
                function, given = self.matmul(output, *operands)
                owners = (
                    f"(void *[]){braces(self.owners[x.container] for x in (*operands, output))}"
                )
                self.checked_call(
                    "df_multiply_on_device", owners, function, f"'{output.dtype.char}'", given
                )
            case n.Move(array, to):
                function = "df_send" if to is Storage.DEVICE else "df_fetch"
                self.transfer_arrays(function, (self.sdfg.containers[array].whole,))
            case n.HostCall(_, arrays, _, changed):
                # The graph has no moves around a call that CuPy would make on the device.
                needs_transfers = node.callee.runs_on_device(self.target)
                self.checked_call("df_check_report")
                if needs_transfers:
                    self.transfer_arrays("df_fetch", arrays + changed)
                super().statement(node)
                if needs_transfers:
                    self.transfer_arrays("df_send", changed)
            case n.Return(arrays):
                self.transfer_arrays("df_fetch", arrays)
                super().statement(node)
            case _:
                super().statement(node)

    def launch(self, node: n.Map, kernel: Kernel) -> None:
        """Print a kernel launch, with its arguments in the order that `Kernel` describes."""
        name, given = self.spell.name, []
        for container in kernel.containers:
            if is_variable(container):
                given.append(f"DF_VALUE({name(container.name)})")
                continue
            owner = self.owners[container.name]
            given.append(f"DF_{'OUTPUT' if container.name in node.writes else 'INPUT'}({owner})")
            if container.name in kernel.shifted:
                given.append(f"DF_OFFSET({owner}, {name(container.name)})")
        given += [f"DF_VALUE({name(symbol)})" for symbol in kernel.symbols]
        sizes = (self.value(x) if x is not None else 0 for x in (kernel.iterations, kernel.width))
        number = list(self.kernels).index(node)
        self.checked_call(
            "df_launch", number, *sizes, f"(df_argument[]){braces([*given, 'DF_END'])}"
        )

    def tables(self) -> list[str]:
        """Return the definitions of the kernel table and of the runtime's `df_plan`."""
        name, count = self.interface.name, len(self.kernels)
        lines = ["", "static df_kernel df_kernels[] = {"]
        for node, kernel in self.kernels.items():
            described = {
                "name": string(kernel.name),
                "threads": kernel.threads,
                "has_blocks": int(kernel.width is not None),
                "reports": int(kernel.reports),
                "can_fail": int(bool(node.errors)),
                "private_bytes": kernel.private_bytes,
            }
            lines.append(f"    {braces(f'.{k} = {x}' for k, x in described.items() if x)},")
        lines += ["    {.name = 0},", "};"]
        settings = {"kernels": "df_kernels", "count": count, "report_size": REPORT_SIZE}
        settings |= {"warp": WARP, "threads": THREADS, "most_threads": MOST_THREADS}
        settings |= {"per_thread": PER_THREAD}
        if self.target == "cuda":
            lines.append(f"extern const void *const {name}_kernels[];")
            settings["functions"] = f"{name}_kernels"
        else:
            lines.append(
                'static const unsigned char df_source[] = {\n#include "kernels.inc"\n    0};'
            )
            options = [_OPENCL_FAST] if config.math == "fast" else []
            options += config.opencl_flags
            settings |= {"source": "(const char *)df_source", "options": string(" ".join(options))}
        fields = (f"    .{key} = {value}," for key, value in settings.items())
        return [*lines, "static const df_plan df_own_plan = {", *fields, "};"]

    def before(self) -> None:
        """Open the device, and give each array argument a device buffer."""
        unread = unread_arguments(self.sdfg)
        self.line("df_open(call, &df_own_plan);")
        for container, owner in zip(self.sdfg.arguments, self.argument_owners, strict=True):
            view, is_read = f"&{self.spell.name(container.name)}view", container.name not in unread
            self.line(f"void *{owner} = df_adopt(call, {view}, {str(is_read).lower()});")

    def after(self) -> None:
        """Download the arguments that were written, and free the device buffers."""
        changed = self.sdfg.derived(written)
        self.line("df_check_report(call);  // a kernel's failure precedes any other error")
        for container, owner in zip(self.sdfg.arguments, self.argument_owners, strict=True):
            if container.name in changed:
                self.line(f"if (!call->failure) df_fetch(call, {owner});")
            self.line(f"df_release(&{owner});")
        if count := self.interface.owners:
            self.line(
                f"for (int k = 0; k < {count}; k++) df_free_buffer(df_block_of(result->owners[k]));"
            )
        self.line("df_close(call);")
