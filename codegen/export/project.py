"""Generates all the files of an export."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.export import folder
from dataflow.codegen.export.cmake import cmake_lists
from dataflow.codegen.export.device import DevicePrinter
from dataflow.codegen.export.entry import program_source
from dataflow.codegen.export.example import example_source
from dataflow.codegen.export.header import header
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.program import ProgramPrinter
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.sdfg import SDFG

# The number of chunks where a schedule must fix one, in place of the exporting machine's cores.
PORTABLE_CHUNKS = 16
# The folder of each header that decorated calls use too.
_SHARED_HEADERS = dict.fromkeys(("call.h", "services.h", "support.h", "views.h"), "cpu")
_SHARED_HEADERS |= dict.fromkeys(("device.h", "driver.h", "buffers.h", "launches.h"), "gpu")


def export(scheduled: SDFG, path: Path, target: str, name: str | None) -> None:
    """Write a graph as a C project. Any refusal comes before anything is written."""
    with exact_arithmetic(scheduled):
        folder.write(path, _files(_without_python_exceptions(scheduled), target, name))


def _without_python_exceptions(sdfg: SDFG) -> SDFG:
    """Drop the calls that build exception objects. The check after each still reports its class."""

    def dropped(node: n.Node) -> list[n.Node] | None:
        return [] if isinstance(node, n.HostCall) and node.routine == "raise" else None

    return sdfg.with_body(rewrite(sdfg.body, dropped))


def _files(scheduled: SDFG, target: str, name: str | None) -> dict[str, str]:
    """Return the text of each file, by relative path."""
    interface = Interface(scheduled, name)
    printer = ProgramPrinter(interface) if target == "cpu" else DevicePrinter(interface, target)
    files = {"program.c": program_source(printer), "program.h": header(interface, target)}
    if isinstance(printer, DevicePrinter):
        files |= printer.kernel_files()
    runtime = _with_includes(dict.fromkeys(printer.files))
    files["main.c"] = example_source(interface)
    files["CMakeLists.txt"] = cmake_lists(interface.name, target, runtime.keys())
    return files | {f"runtime/{name}": text for name, text in runtime.items()}


def _with_includes(names: Iterable[str]) -> dict[str, str]:
    """Return the text of these runtime headers and of those that they include, transitively."""
    found: dict[str, str] = {}
    for name in names:
        found[name] = packaged(f"{_SHARED_HEADERS.get(name, 'export/runtime')}/{name}")
        found |= _with_includes(re.findall(r'^#include "(.+)"', found[name], re.MULTILINE))
    return found
