"""Prints the host side of a GPU program as C: its control flow, launches and transfers.

Decorated calls and exports share this printer and the runtime that device.h declares.
"""

from __future__ import annotations

from functools import cached_property

from dataflow.analysis import liveness
from dataflow.analysis.aliases import written
from dataflow.analysis.batches import as_batched
from dataflow.analysis.kernels import MOST_THREADS, THREADS, is_kernel
from dataflow.analysis.narrowing import Bound
from dataflow.codegen.c.printer import is_variable
from dataflow.codegen.cpu.program import CPrinter
from dataflow.codegen.gpu.launches import Kernel, copied_rows, kernels_of
from dataflow.ir import nodes as n
from dataflow.ir.effects import Effect
from dataflow.ir.expr import TRUE, all_of, less
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet, Storage, loads


class HostPrinter(CPrinter):
    """Prints what the host does. Each array and each handle is a `df_array`.

    A subclass says how the device's libraries are called.
    """

    target: str
    can_be_interrupted = False  # by polls; `df_next_iteration` takes their place
    calls_numpy = lends_arrays = False

    @cached_property
    def kernels(self) -> dict[n.Map, Kernel]:
        return self.sdfg.derived(kernels_of)

    @cached_property
    def elements(self) -> dict[tuple[str, tuple[Index, ...]], str]:
        """The variable for each element of a device array that the current statement uses."""
        return {}

    def plan(self) -> list[str]:
        """Return the definitions of the kernel table and of `df_own_plan`."""
        lines = ["", "static const df_kernel df_kernels[] = {"]
        for node, kernel in self.kernels.items():
            described = {
                "name": f'"{kernel.name}"',
                "threads": kernel.threads,
                "has_blocks": int(kernel.has_blocks),
                "reports": int(kernel.reports),
                "can_fail": int(bool(node.errors)),
                "private_bytes": kernel.private_bytes,
            }
            lines.append(f"    {{{', '.join(f'.{k} = {x}' for k, x in described.items() if x)}}},")
        lines += ["    {.name = 0},", "};", "static const df_plan df_own_plan = {"]
        sizes = {"threads": THREADS, "most_threads": MOST_THREADS}
        table = {"kernels": "df_kernels", "count": len(self.kernels)}
        lines += (f"    .{key} = {value}," for key, value in (table | sizes).items())
        return [*lines, "};"]

    def call_program(self, given: list[str]) -> None:
        self.line("df_device device = {.plan = &df_own_plan};")
        with self.block("if (!df_open(call, &device))"):
            super().call_program(given)
            self.line("df_close(call);")

    def array_parameter(self, container: Container) -> str:
        return f"const df_view *{self.spell.name(container.name)}view"

    def start_function(self, body: n.Region) -> None:
        """Give each argument its buffer."""
        unread, changed = liveness.unread_arguments(self.sdfg), self.sdfg.derived(written)
        positions = {p.name: k for k, p in enumerate(self.sdfg.signature.parameters)}
        for container in self.sdfg.arguments:
            own = self.declare(container)
            uses = int(container.name not in unread), int(container.name in changed)
            self.checked_call("df_adopt", f"&{own}", f"{own}view", positions[container.name], *uses)

    def declare(self, container: Container) -> str:
        """Print the declaration of an array or a handle, and return its variable."""
        own = self.spell.name(container.name)
        self.owners[container.name] = f"df_host_owner({own})"
        self.line(f"DF_AT_EXIT(df_drop) df_array {own} = {{0, 0}};")
        return own

    def checked_call(self, function: str, *given: object) -> None:
        """Print a call to the runtime, and return from the program if it fails."""
        self.line(f"if ({function}({', '.join(['call', *map(str, given)])})) return;")

    def on_each(self, function: str, arrays: tuple[Memlet, ...]) -> None:
        """Print a call to the runtime for each array that some memlets are of."""
        for name in dict.fromkeys(array.container for array in arrays):
            self.checked_call(function, self.spell.name(name))

    def region(self, region: n.Region) -> None:
        """Print a region. Each array is dropped after its last use, as in NumPy."""
        ending = self.sdfg.derived(liveness.last_uses_on_host)
        for group in _read_together(region):
            self.read_operands(group)
            for node in group:
                self.node(node)
                for name in ending.get(node, ()) if node is not region[-1] else ():
                    if not is_variable(self.sdfg.containers[name]):
                        self.line(f"df_drop(&{self.spell.name(name)});")

    def start_iteration(self, loop: str | n.Node) -> None:
        if not isinstance(loop, n.Check):
            self.checked_call("df_next_iteration")

    def before_innermost(self, scope: n.Scope) -> None:
        """No loop on the host is worth a pragma."""

    def node(self, node: n.Node) -> None:
        name = self.spell.name
        match node:
            case n.Map() if is_kernel(node):
                self.launch(self.kernels[node])
            case n.Map() if (batch := as_batched(self.sdfg, node)) and self.can_batch(batch):
                self.library_call(batch)
            case n.Allocate(container) if container.storage is Storage.HANDLE:
                self.line(f"df_assign(&{self.declare(container)}, df_unbound(call));")
            case n.Allocate(container) if not is_variable(container):
                own = self.declare(container)
                self.checked_call("df_new_array", f"&{own}", self.size_in_bytes(container))
            case n.Attach(container, handle):
                self.line(f"df_assign(&{self.declare(container)}, {name(handle.container)});")
            case n.Bind(handle, target):
                self.line(f"df_assign(&{name(handle.container)}, {self.place(target)});")
            case n.Tasklet(output) | n.Accumulate(output) if self.is_on_device(output):
                self.variable_for(output)
                super().node(node)
                own = self.element(output)
                self.checked_call("df_write", self.place(output), f"&{own}", f"sizeof {own}")
            case n.Copy(output, source):
                rows, width, *pitches = map(self.value, copied_rows(self.sdfg, node))
                ends = zip(map(self.place, (output, source)), pitches, strict=True)
                given = (f"(df_rows){{{first}, {pitch}}}" for first, pitch in ends)
                self.checked_call("df_copy", *given, width, rows)
            case n.Move(array, to):
                function = "df_send" if to is Storage.DEVICE else "df_move_to_host"
                self.on_each(function, (self.sdfg.containers[array].whole,))
            case n.Library():
                self.library_call(node)
            case n.HostCall():
                self.host_call(node)
            case n.Return():
                self.checked_call("df_check_report")
                self.fetch_results(node)
                super().node(node)
            case _:
                super().node(node)

    def can_batch(self, batch: n.Library) -> bool:
        """Whether `library_call` takes a product of stacks of this rank."""
        return True

    def library_call(self, node: n.Library) -> None:
        raise NotImplementedError

    def host_call(self, node: n.HostCall) -> None:
        """Print a call that works on the host's copies of its arrays."""
        arrays, is_users = (*node.arrays, *node.written), node.has(Effect.RUNS_USER_CODE)
        self.checked_call("df_check_report")
        if is_users:
            self.checked_call("df_update_kept")
        self.on_each("df_fetch", arrays)
        for array in arrays if is_users else ():
            self.line(f"df_hold_for_callback({self.spell.name(array.container)});")
        super().node(node)
        if is_users:
            self.checked_call("df_send_kept")
        if node.callee.runs_on_device(self.target):  # so the graph has no moves around it
            self.on_each("df_send", node.written)

    def fetch_results(self, node: n.Return) -> None:
        self.on_each("df_fetch", node.arrays)

    def launch(self, kernel: Kernel) -> None:
        """Print a kernel launch, with its arguments in the order that `Kernel` describes."""
        given = []
        for container in kernel.containers:
            own = self.spell.name(container.name)
            if is_variable(container):
                given.append(f"DF_VALUE({own})")
                continue
            uses = ["DF_WRITTEN"] * (container.name in kernel.node.writes)
            uses += ["DF_IN_VECTORS"] * (container.name in kernel.vectors)
            given.append(f"DF_BUFFER({own}, {' | '.join(uses) or 0})")
            if container.name in kernel.shifted:
                given.append(f"DF_VALUE({own}.start)")
        given += [f"DF_VALUE({self.spell.name(symbol)})" for symbol in kernel.symbols]
        given += [f"DF_RECIPROCAL({self.value(divisor)})" for divisor in kernel.narrow.divisors]
        arguments = f"(df_argument[]){{{', '.join([*given, 'DF_END'])}}}"
        largest_index = self.bound(kernel.narrow.bound)
        iterations = self.value(kernel.iterations)
        self.checked_call("df_launch", kernel.number, iterations, largest_index, arguments)

    def bound(self, bound: Bound) -> str:
        """Spell a bound in floating point, where it cannot wrap."""
        terms = []
        for powers, weight in bound.items():
            factors = (
                f" {'*' if power > 0 else '/'} df_magnitude({self.spell.name(name)})" * abs(power)
                for name, power in powers
            )
            terms.append(f"{min(weight, 2.0**63)!r}{''.join(factors)}")
        return " + ".join(terms)

    def is_on_device(self, memlet: Memlet) -> bool:
        return self.sdfg.containers[memlet.container].storage is Storage.DEVICE

    def read_operands(self, nodes: list[n.Node]) -> None:
        """Print one download of the elements of device arrays that some nodes themselves read."""
        fields = (getattr(node, name) for node in nodes for name in node.value_fields)
        values = [x for field in fields for x in (field if isinstance(field, tuple) else [field])]
        values += (output for node in nodes if n.combiner_of(node) for output in node.outputs)
        self.elements.clear()
        reads = []
        for load in (x for value in values for x in loads(value) if self.is_on_device(x)):
            if (load.container, load.index) not in self.elements:
                own, whole = self.variable_for(load), self.sdfg.containers[load.container]
                reads.append(f"{{{self.place(whole[load.index])}, &{own}, sizeof {own}}}")
        if reads:
            self.checked_call("df_read", f"(df_load[]){{{', '.join(reads)}}}", len(reads))

    def variable_for(self, element: Memlet) -> str:
        """Return the variable for an element of a device array, which is declared if it is new."""
        if (key := (element.container, element.index)) not in self.elements:
            self.elements[key] = f"df_element{len(self.lines)}"
            kind = self.element_type(self.sdfg.containers[element.container])
            self.line(f"{kind} {self.elements[key]};")
        return self.elements[key]

    def whole_element(self, memlet: Memlet) -> str:
        if self.is_on_device(memlet):
            return self.elements[memlet.container, memlet.index]
        return super().whole_element(memlet)

    def place(self, memlet: Memlet) -> str:
        """Spell a slice's first element as a `df_array`. An empty one gets the array's origin."""
        container, own = self.sdfg.containers[memlet.container], self.spell.name(memlet.container)
        offset = container.offset(memlet.first.index) * container.dtype.itemsize
        if (offset := offset + (memlet.component or 0) * memlet.dtype.itemsize) == 0:
            return own
        has_any = all_of(*(less(0, extent) for extent in memlet.shape))
        distance = self.value(offset)
        distance = distance if has_any == TRUE else f"({self.value(has_any)}) ? {distance} : 0"
        return f"df_after({own}, {distance})"

    def address(self, memlet: Memlet) -> str:
        return f"df_on_host({self.place(memlet)})"


def _read_together(region: n.Region) -> list[list[n.Node]]:
    """Group a region's nodes so that each group's operands can be downloaded with one wait.

    Consecutive `Let`s share a group, unless one loads from a place that depends on another. A check
    among them that depends on none, such as that of an index, moves before the group.
    """
    groups: list[list[n.Node]] = []
    defined: set[str] = set()  # by the last group, if it is of `Let`s
    for node in region:
        match node:
            case n.Let(name, value) if defined and all(
                defined.isdisjoint(load.names) for load in loads(value)
            ):
                groups[-1].append(node)
                defined.add(name)
            case n.Check() if defined and defined.isdisjoint(node.names) and not loads(node):
                groups.insert(-1, [node])
            case _:
                groups.append([node])
                defined = {node.name} if isinstance(node, n.Let) else set()
    return groups
