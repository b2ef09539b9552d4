"""Assembles program.c, and prints its tables and the public functions that check the guards."""

from __future__ import annotations

import builtins
import textwrap
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dataflow.calling import arguments
from dataflow.codegen.c.expressions import stored
from dataflow.codegen.c.printer import SHOWN_VALUES, braces, checks_of
from dataflow.codegen.export.device import DevicePrinter
from dataflow.codegen.export.program import ProgramPrinter, place, view_of
from dataflow.codegen.export.text import WIDTH, comment, literal, prototype, string, tidied
from dataflow.ir.expr import all_of, equal, negate
from dataflow.ir.index import INT64, Index
from dataflow.ir.memory import Container
from dataflow.ir.names import stem
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Guard, Parameter

_STATUSES = {  # the first matching class wins
    np.linalg.LinAlgError: "DF_LINALG_ERROR",
    IndexError: "DF_INDEX_ERROR",
    ValueError: "DF_VALUE_ERROR",
    ZeroDivisionError: "DF_ZERO_DIVISION_ERROR",
    OverflowError: "DF_OVERFLOW_ERROR",
    AssertionError: "DF_ASSERTION_ERROR",
    MemoryError: "DF_MEMORY_ERROR",
    BaseException: "DF_OTHER_ERROR",
}
_USABLE = {  # what `df_borrow` asks of an array
    "cuda": "aligned data that the current CUDA device can address",
    "opencl": "its elements in a buffer of the queue's context that kernels may {}",
}


def program_source(printer: ProgramPrinter) -> str:
    """Return the text of program.c."""
    interface = printer.interface
    printer.program(*printer.passed_on())
    functions = [line for x in printer.functions for line in ["", *x.text.split("\n")]]
    functions = tidied([*functions, *printer.lines])
    printer.lines = []
    _run(printer)
    if interface.has_result:
        _free(printer)
    if isinstance(printer, DevicePrinter):
        _run_on_device(printer)
        if interface.has_result:
            _free_on_device(printer)
    tables = [*_checks(printer.sdfg), *_globals(printer), *printer.tables()]
    lines = [
        comment(f"The Python function `{printer.sdfg.name}`. program.h says how to call it."),
        '#include "program.h"',
        *(f'#include "runtime/{name}"' for name in dict.fromkeys(printer.files)),
        "",
        *printer.definitions(),
        *tables,
        *([""] + printer.declarations if printer.declarations else []),
        *functions,
        *tidied(printer.lines),
        "",
    ]
    return "\n".join(lines)


def _checks(sdfg: SDFG) -> list[str]:
    """Return the table of each check's status and message format, in the order of their numbers."""
    rows = []
    for check in checks_of(sdfg):
        kind = sdfg.signature.exceptions.get(check.error) or getattr(builtins, check.error)
        status = next(name for base, name in _STATUSES.items() if issubclass(kind, base))
        texts = f"{kind.__name__}: {check.message}", place(check.source), *check.labels
        start, end, *labels = (text.replace("%", "%%") for text in texts)
        shown = ", ".join(f"{x} %lld" for x in labels[: min(len(check.values), SHOWN_VALUES)])
        message = f"{start} ({shown}){end}" if shown else start + end
        rows.append(f"    {braces([status, string(message)])},")
    return ["", "static const df_check df_checks[] = {", *rows, "};"] if rows else []


def _globals(printer: ProgramPrinter) -> Iterator[str]:
    """Yield the static C arrays that hold the embedded global arrays."""
    for parameter, array in printer.interface.embedded.items():
        flat = arguments.span([arguments.snapshot(array)])[0].view(stored(array.dtype))
        kind = printer.element_type(Container("", array.dtype))
        yield "\n" + comment(f"The global array `{stem(parameter.name)}`, at the time of export.")
        yield f"static {kind} {printer.spell.name(parameter.name)}data[] = {{"
        texts = list(map(literal, flat)) or ["{0}" if array.dtype.kind == "c" else "0"]
        items = " ".join(f"{text}," for text in texts)
        yield textwrap.indent(textwrap.fill(items, WIDTH - 4, break_on_hyphens=False), "    ")
        yield "};"


def _run(printer: ProgramPrinter) -> None:
    """Print `<name>_run`, which checks the guards, runs the program and reports its status."""
    interface, is_gpu = printer.interface, isinstance(printer, DevicePrinter)
    printer.line("")
    with printer.block(prototype(f"df_status {interface.name}_run", interface.declared())):
        _clear_result(printer)
        _check_arguments(printer, partial(_view_on_host, printer))
        printer.line("")
        if is_gpu:
            printer.line("df_session session = {.code = &df_own_code};")
        else:
            printer.line("df_run run = {.status = DF_OK};")
        results = ["result", "0"] if is_gpu else ["result"]
        _call(
            printer, "session.run" if is_gpu else "run", results, f"{interface.name}_free(result)"
        )


def _run_on_device(printer: DevicePrinter) -> None:
    """Print `<name>_run_on_device`, which does the same with arrays that stay on the device."""
    interface, on_device, name = printer.interface, printer.on_device, printer.spell.name
    positions = {p: k for k, p in enumerate(printer.sdfg.signature.parameters)}
    is_cuda = printer.target == "cuda"

    def borrow(array: Parameter) -> None:
        own = name(array.name)
        layout = [f"{own}.shape", f"{own}.strides"] if array.sizes else ["0", "0"]
        printer.line(f"df_view {own}view = {view_of('0', array.dtype, len(array.sizes), *layout)};")
        given = ["&session", str(positions[array]), f"&{own}view"]
        given += (f"{own}.{field}" for field in on_device.location_fields(array.dtype))
        given += [] if is_cuda else [str(int(array.written))]
        usable = _USABLE[printer.target].format("read and write" if array.written else "read")
        need = f"{array.name} to have a possible shape, and {usable}"
        _reject_if(printer, f"!df_borrow({', '.join(given)})", need)

    printer.line("")
    with printer.block(
        prototype(f"df_status {interface.name}_run_on_device", on_device.declared())
    ):
        _clear_result(printer)
        if not is_cuda:
            _reject_if(printer, "!df_keeps_order(queue)", "an in-order command queue")
        last = max(len(positions) - 1, 0)
        printer.line(f"df_location arguments[] = {{[0 ... {last}] = DF_ON_HOST}};")
        fields = ".code = &df_own_code", f".queue = {on_device.queue}", ".arguments = arguments"
        printer.line(f"df_session session = {braces(fields)};")
        if interface.owners:
            printer.line("session.results = result->owners;")
        _check_arguments(printer, borrow)
        for (member, *_), span, _ in interface.shared:
            views = f"&{name(span.name)}view, &{name(member.name)}view"
            start = f"df_start_of({views}, arguments[{positions[member]}])"
            printer.line(f"arguments[{positions[span]}] = {start};")
        printer.line("")
        free = f"{interface.name}_free_on_device({'stream, ' if is_cuda else ''}result)"
        _call(printer, "session.run", ["0", "result"], free)


def _clear_result(printer: ProgramPrinter) -> None:
    if printer.interface.has_result:
        _reject_if(printer, "!result", "a place for its result")
        printer.line("memset(result, 0, sizeof *result);")


def _check_arguments(printer: ProgramPrinter, define_view: Callable[[Parameter], None]) -> None:
    """Print the guards. `define_view` prints the `df_view` of an array that the caller passes."""
    signature, name = printer.sdfg.signature, printer.spell.name
    for pointer in printer.interface.callbacks:
        _reject_if(printer, f"!callbacks || !callbacks->{pointer}", f"the callback {pointer}")
    for array in (p for p in printer.interface.parameters if p.is_array):
        define_view(array)
        _symbols(printer, array)
    _bind_hidden(printer)
    for guard in (*signature.guards, *_fixed_layouts(printer)):
        _reject_if(printer, printer.value(negate(guard.condition)), guard.needs)
    for pair in signature.disjoint_pairs():
        a, b = (signature.parameters[k].name for k in pair)
        overlap = f"df_overlap(&{name(a)}view, &{name(b)}view)"
        _reject_if(printer, overlap, f"{stem(a)} and {stem(b)} not to overlap")


def _call(printer: ProgramPrinter, run: str, results: list[str], free: str) -> None:
    """Print the call of the program's body with the `df_run` named `run`, and return its status."""
    interface, sdfg, name = printer.interface, printer.sdfg, printer.spell.name
    printer.line(f"df_call *call = &{run}.call;")
    given = ["callbacks"] * bool(interface.callbacks) + results * interface.has_result
    given += map(printer.view_argument, sdfg.arguments)
    dtypes = {p.name: p.dtype for p in interface.parameters}
    given += [printer.spell.unpacked(name(x), dtypes.get(x, INT64)) for x in printer.symbols()]
    printer.call_program(given)
    if interface.has_result:
        printer.line(f"if (call->failure) {free};")
    printer.line(f"return df_outcome(&{run}, {'df_checks' if checks_of(sdfg) else 0}, error);")


def _reject_if(printer: ProgramPrinter, condition: str, need: str) -> None:
    """Print a test that returns DF_BAD_ARGUMENTS, with `need` in the message."""
    printer.line(f"if ({condition})")
    printer.line(f"    return df_needs(error, {string(need)});")


def _view_on_host(printer: ProgramPrinter, array: Parameter) -> None:
    own = printer.spell.name(array.name)
    parts = [f"{own}.{x}" for x in ("data", "shape", "strides")]
    _view(printer, array, *(parts if array.sizes else [own, "0", "0"]))
    need = f"{array.name} to have aligned data and a possible shape"
    _reject_if(printer, f"!df_is_array(&{own}view)", need)


def _bind_hidden(printer: ProgramPrinter) -> None:
    """Define what the caller does not pass: the spans of overlapping arrays, and the globals."""
    interface, name = printer.interface, printer.spell.name
    for members, span, offsets in interface.shared:
        own, views = name(span.name), braces(f"&{name(p.name)}view" for p in members)
        printer.line(f"int64_t {own}size = 0;")
        view = view_of("0", span.dtype, 1, f"&{own}size", "(int64_t[]){1}")
        printer.line(f"df_view {own}view = {view};")
        joined = f"df_join(&{own}view, &{own}size, (const df_view *[]){views}, {len(members)})"
        _reject_if(printer, f"!{joined}", f"{' and '.join(p.name for p in members)} to overlap")
        _symbols(printer, span)
        for member, offset in zip(members, offsets, strict=True):
            distance = f"{name(member.name)}view.data - {own}view.data"
            printer.line(f"const df_i64 {name(offset.name)} = ({distance}) / {own}view.itemsize;")
    for array, value in interface.embedded.items():
        data = f"({name(array.name)}data + {arguments.span([value])[1][0]})"
        lists = value.shape, arguments.element_strides(value)
        _view(printer, array, data, *(f"(int64_t[]){braces(x)}" if x else "0" for x in lists))


def _view(printer: ProgramPrinter, array: Parameter, data: str, shape: str, strides: str) -> None:
    view = view_of(data, array.dtype, len(array.sizes), shape, strides)
    printer.line(f"const df_view {printer.spell.name(array.name)}view = {view};")


def _symbols(printer: ProgramPrinter, array: Parameter) -> None:
    name = printer.spell.name
    for axis, (size, stride) in enumerate(zip(array.sizes, array.strides, strict=True)):
        printer.line(f"const df_i64 {name(size)} = {name(array.name)}view.shape[{axis}];")
        printer.line(f"const df_i64 {name(stride)} = df_stride(&{name(array.name)}view, {axis});")


def _fixed_layouts(printer: ProgramPrinter) -> Iterator[Guard]:
    """Yield a guard on the layout of each global array that is passed as a parameter.

    The graph has no such guards, because it treats these shapes and strides as constants.
    """
    for parameter in printer.interface.parameters:
        if (array := printer.interface.globals.get(parameter)) is not None:
            known, steps = arguments.symbols_of(parameter, array), arguments.element_strides(array)
            condition = all_of(*(equal(Index.of(symbol), k) for symbol, k in known.items()))
            layout = f"the shape {array.shape} and the strides {steps}"
            yield Guard(condition, f"{stem(parameter.name)} to have {layout}")


def _free(printer: ProgramPrinter) -> None:
    """Print `<name>_free`, which releases the memory of a result."""
    name, owners = printer.interface.name, printer.interface.owners
    printer.line("")
    with printer.block(f"void {name}_free({name}_result *result)"):
        printer.line("if (!result) return;")
        if owners:
            printer.line(f"for (int k = 0; k < {owners}; k++) df_release(&result->owners[k]);")
        printer.line("memset(result, 0, sizeof *result);")


def _free_on_device(printer: DevicePrinter) -> None:
    """Print `<name>_free_on_device`, which releases the device memory of a result."""
    stream = "stream" if printer.target == "cuda" else 0
    printer.line("")
    with printer.block(printer.on_device.free_prototype()):
        printer.line("if (!result) return;")
        if owners := printer.interface.owners:
            with printer.block(f"for (int k = 0; k < {owners}; k++)"):
                printer.line(
                    f"if (result->owners[k]) df_device_release({stream}, result->owners[k]);"
                )
        printer.line("memset(result, 0, sizeof *result);")
