"""The files that the settings `dump_ir` and `dump_code` ask for."""

from __future__ import annotations

import itertools
import re

from dataflow.errors import Error
from dataflow.settings import config

_numbers = itertools.count(1)


def dump(program: str, title: str, text: str) -> None:
    """Write `dump_dir/program/0001-title`. The numbers rise, and no file is replaced."""
    folder = config.dump_dir / re.sub(r"\W", "_", program)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        while (path := folder / f"{next(_numbers):04}-{title}").exists():
            pass
        path.write_text(text, "utf-8")
    except OSError as error:
        advice = "Set dump_dir to a folder that you may write to."
        raise Error(f"A dump could not be written: {error}", advice=advice) from None


def dumped_source(program: str, target: str, source: str) -> str:
    """Dump a program's generated source if the setting `dump_code` is on, and return it."""
    if config.dump_code:
        dump(program, "source." + {"cpu": "c", "opencl": "cl", "cuda": "cu"}[target], source)
    return source
