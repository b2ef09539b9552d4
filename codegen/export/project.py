"""All the files of an export."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.cpu import program
from dataflow.codegen.export import folder
from dataflow.codegen.export.cmake import cmake_lists
from dataflow.codegen.export.device import DevicePrinter, kernels_file
from dataflow.codegen.export.entry import program_source
from dataflow.codegen.export.example import example_source
from dataflow.codegen.export.header import header, runtime_file
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.program import ProgramPrinter
from dataflow.ir import nodes as n
from dataflow.ir.edit import rewrite
from dataflow.ir.sdfg import SDFG

SHARES = (
    16  # that work is split into where a graph fixes that, in the place of this machine's cores
)


def export(scheduled: SDFG, path: Path, target: str, name: str | None) -> None:
    """Whatever is refused is refused before anything is written."""
    with exact_arithmetic(scheduled):
        folder.write(path, _files(_without_python_exceptions(scheduled), target, name))


def _without_python_exceptions(sdfg: SDFG) -> SDFG:
    """Drop each call that makes an exception with values. The check after it reports its class."""

    def dropped(node: n.Node) -> list[n.Node] | None:
        return [] if isinstance(node, n.HostCall) and node.routine == "raise" else None

    return sdfg.with_body(rewrite(sdfg.body, dropped))


def _files(scheduled: SDFG, target: str, name: str | None) -> dict[str, str]:
    interface = Interface(scheduled, name)
    printer = ProgramPrinter(interface) if target == "cpu" else DevicePrinter(interface, target)
    files = {"program.c": program_source(printer), "program.h": header(interface, target)}
    if target != "cpu":
        files |= kernels_file(interface, target)
    runtime = _with_includes(printer.files)
    files["main.c"] = example_source(interface)
    files["CMakeLists.txt"] = cmake_lists(interface.name, target, runtime.keys())
    return files | {f"runtime/{name}": text for name, text in runtime.items()}


def _with_includes(names: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = program.header(name) if name in program.HEADERS else runtime_file(name)
            pending += re.findall(r'^#include "(.+)"', found[name], re.MULTILINE)
    return found
