"""The real memory of this process, whoever allocated it. It needs Linux and glibc."""

import ctypes
import gc
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")


def held() -> int | None:
    """The bytes in use, leaving out code and what `malloc` and dataflow keep for later."""
    with suppress(OSError, AttributeError):
        gc.collect()
        if runtime := sys.modules.get("dataflow.codegen.runtime.cpu.entry"):
            runtime.empty_block_cache()
        ctypes.CDLL(None).malloc_trim(0)
        return _status("RssAnon")
    return None


def watch() -> Callable[[], int | None]:
    """Give a function that tells the most that the process has grown by since now."""
    with suppress(OSError):
        if held() is not None:
            (PROCESS / "clear_refs").write_text("5")  # resets the high-water mark
            start = _status("VmHWM")
            return lambda: max(_status("VmHWM") - start, 0)
    return lambda: None


def resident_peak() -> int | None:
    """The most that the whole process has held, code included, since its start or `watch`."""
    with suppress(OSError):
        return _status("VmHWM")
    return None


def _status(key: str) -> int:
    return 1024 * int(re.search(rf"{key}:\s*(\d+) kB", (PROCESS / "status").read_text())[1])
