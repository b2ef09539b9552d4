"""Prints the body of program.c, with typed results and callbacks and no calls to Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dataflow.codegen.c.expressions import tag
from dataflow.codegen.c.printer import Printer, braces
from dataflow.codegen.cpu.program import CPrinter
from dataflow.codegen.export import routines
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Form, Item
from dataflow.codegen.export.text import comment, string
from dataflow.errors import Source
from dataflow.ir import nodes as n
from dataflow.ir.memory import Container, Memlet
from dataflow.ir.names import stem
from dataflow.ir.pytree import unflatten
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr


class Annotated(Printer):
    """A mixin that prints each of the user's source lines as a comment before its code."""

    shown: str | None = None

    def introduce(self, node: n.Node) -> None:
        if node.source and (text := comment(str(node.source))) != self.shown:
            self.line(text)
            self.shown = text

    def node(self, node: n.Node) -> None:
        self.introduce(node)
        super().node(node)


class ProgramPrinter(Annotated, CPrinter):
    """The C printer for exports. `files` collects the runtime headers that the code needs."""

    can_be_interrupted = calls_numpy = False

    def __init__(self, interface: Interface) -> None:
        super().__init__(interface.sdfg)
        self.interface, self.spell = interface, interface.spell
        self.files = ["run.h"]  # of the runtime
        for dtype in map(np.dtype, "FD"):
            name = f"df_{tag(dtype)}"
            self.spell.definitions[name] = f"typedef df_{dtype.name} {name};"

    def passed_on(self) -> list[str]:
        """Return the parameters that the program's body takes before its arguments."""
        return self.interface.passed_on()

    def symbols(self) -> dict[str, str]:
        """Return only the symbols that the program uses."""
        used = frozenset().union(*(x.names for x in (*self.sdfg.body, *self.sdfg.arguments)))
        return {name: kind for name, kind in super().symbols().items() if name in used}

    def plan_outlining(self, body: n.Region) -> None:
        """An export is built once, and is easier to read with its loops in place."""

    def iterate_over_range(self, node: n.Map) -> None:
        self.shown = None
        self.introduce(node)
        super().iterate_over_range(node)
        self.shown = None

    def node(self, node: n.Node) -> None:
        self.introduce(node)
        match node:
            case n.Return():
                self.leave(node)
            case n.HostCall() if node in self.interface.calls:
                self.call_back(node)
            case n.HostCall():
                self.call_routine(node)
            case n.Library(_, output, operands):
                self.files.append("blas.h")
                function, given = self.matmul(output, *operands)
                self.line(f"df_multiply(call, {function}, '{output.dtype.char}', {given});")
            case _:
                super().node(node)

    def leave(self, node: n.Return) -> None:
        """Print a return, which fills the result struct and hands over ownership of its arrays."""
        form = self.interface.returns[node]
        self.fill("result", form, self.item)
        for k, array in enumerate(item.array for item in form.items if item.is_array):
            self.line(f"result->owners[{k}] = df_hand_over({self.owners[array.container]});")
        self.line("return;")

    def fill(self, result: str, form: Form, spell: Callable[[Item], str]) -> None:
        """Print the assignments to the public fields of a result struct."""
        if len(self.interface.forms) > 1:
            self.line(f"{result}->form = {list(self.interface.forms).index(form.key)};")
        for item in form.items:
            self.line(f"{result}->{item.name} = {spell(item)};")

    def call_back(self, node: n.HostCall) -> None:
        """Print a call through one of the user's function pointers."""
        name, form = self.interface.calls[node]
        given = ", ".join(["callbacks->context", *map(self.item, form.items + form.outputs)])
        message = string(f"The callback `{stem(node.function)}` failed.{place(node.source)}")
        self.line(f"if (callbacks->{name}({given}))")
        self.line(f'    return (void)df_raise(call, DF_CALLBACK_ERROR, "%s", {message});')

    def call_routine(self, node: n.HostCall) -> None:
        """Print a call to the runtime's C version of a NumPy routine."""
        callback: Any = self.sdfg.signature.callbacks[node.function]
        routine = routines.routine_of(self.sdfg, node)
        values = (*node.arrays, *node.scalars, *node.written)
        assert routine
        leaves = [
            self.view(values[k]) if kind in (Kind.ARRAY, Kind.READ_ONLY) else self.value(values[k])
            for kind, k in callback.arguments.leaves
        ]
        args, kwargs = unflatten(callback.arguments.structure, leaves)
        results = list(map(self.view, values[len(values) - callback.result_count :]))
        file, function, *given = routine(results, *args, **kwargs)
        self.files.append(file)
        self.line(f"if ({function}({', '.join(['call', *map(str, given)])}))")
        self.line(f"    return df_locate(call, {string(place(node.source))});")

    def strides(self, array: Memlet) -> Iterator[str]:
        """Yield the strides of an array, in elements of its own dtype."""
        container = self.sdfg.containers[array.container]
        parts = container.dtype.itemsize // array.dtype.itemsize  # 2 for a complex number's
        return (self.value(step * parts) for step in container.steps(array))

    def item(self, item: Item) -> str:
        """Return the C value of a result field or a callback argument."""
        if isinstance(item.value, str):
            return string(item.value)
        if not item.is_array:
            return self.spell.packed(self.value(item.value), item.value.dtype)
        data = f"(void *){self.address(item.array)}"
        if not item.array.shape:
            return data
        return f"({item.type.strip()}){braces([data, *self.layout(item)])}"

    def layout(self, item: Item) -> list[str]:
        """Return the initialisers of an array's shape and strides, if it has any axes."""
        if not (array := item.array).shape:
            return []
        shape = array.shape if item.length is None else (item.length, *array.shape[1:])
        return [braces(map(self.value, shape)), braces(self.strides(array))]

    def view(self, array: Expr) -> str:
        """Return a pointer to a `df_view` of an array."""
        assert isinstance(array, Memlet)
        lists = map(self.value, array.shape), self.strides(array)
        layout = [f"(int64_t[]){braces(x)}" if array.shape else "0" for x in lists]
        return f"&(df_view){view_of(self.address(array), array.dtype, len(array.shape), *layout)}"

    def tables(self) -> list[str]:
        """Return the static tables that describe this program to the runtime."""
        return []

    def view_argument(self, container: Container) -> str:
        """Spell the value of an `array_parameter`, from the array's `df_view`."""
        return f"(void *){self.spell.name(container.name)}view.data"


def view_of(data: str, dtype: np.dtype[Any], rank: int, shape: str, strides: str) -> str:
    """Return the initialiser of a `df_view`."""
    return braces([f"(char *){data}", f"'{dtype.kind}'", dtype.itemsize, rank, shape, strides])


def place(source: Source | None) -> str:
    """Return the source location that ends an error message."""
    return f"\n  {source}" if source else ""
