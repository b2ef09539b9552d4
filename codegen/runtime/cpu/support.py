"""The functions of support.h, which are compiled once and linked into every program."""

from __future__ import annotations

from pkgutil import get_data

from dataflow.codegen.toolchain import build, compilers
from dataflow.settings import config


def flags_of_parts(*level: str) -> list[str]:
    """Return the flags for a part of a program. `level` overrides the optimisation level."""
    return [*compilers.program_flags(), *level, "-DDF_PARTS", *config.cpu_flags]


def support_object() -> bytes:
    """Return the object code, built with the user's flags so that a sanitizer covers it."""
    texts = (get_data("dataflow.codegen.cpu", x) for x in ("call.h", "services.h", "support.h"))
    source = b"\n".join(filter(None, texts)).decode()
    return build.object_code(build.Unit(source, flags_of_parts("-O2")))
