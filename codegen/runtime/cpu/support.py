"""The functions of support.h, which are compiled once and linked into every program."""

from __future__ import annotations

from dataflow.codegen.c.sources import packaged
from dataflow.codegen.cpu.units import HEADERS
from dataflow.codegen.toolchain import build, compilers
from dataflow.settings import config


def flags_of_parts(*level: str) -> list[str]:
    """Return the flags for a part of a program. `level` overrides the optimisation level."""
    return [*compilers.program_flags(), *level, "-DDF_PARTS", *config.cpu_flags]


def support_object() -> bytes:
    """Return the object code, built with the user's flags so that a sanitizer covers it."""
    source = "\n".join(map(packaged, HEADERS))
    return build.object_code(build.Unit(source, flags_of_parts("-O2")))
