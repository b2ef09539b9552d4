"""Building a graph for the CPU."""

from __future__ import annotations

import pickle

from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.c.printer import checks_of
from dataflow.codegen.cpu.program import c_source, host_calls
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.toolchain import build, compilers
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.settings import config


def binary(sdfg: SDFG) -> entry.Binary:
    """Generate C for a scheduled graph, and compile it to a shared library."""
    with exact_arithmetic(sdfg):
        code = build.library(c_source(sdfg), [*compilers.program_flags(), *config.cpu_flags])
    handed_over = [len(x.parts) for x in sdfg.walk() if isinstance(x, n.Return | n.HostCall)]
    callbacks = tuple(call.function for call in host_calls(sdfg))
    checks = pickle.dumps(checks_of(sdfg))
    return entry.Binary(sdfg.name, code, checks, callbacks, max(handed_over, default=0))
