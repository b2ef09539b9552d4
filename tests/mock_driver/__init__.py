"""The real CuPy and NVRTC, over a mock of the CUDA driver and runtime.

    device = mock_driver.install()  # before CuPy is imported, and for the rest of the process
    with device.tracing() as actions:
        program(cupy.empty(2**27))

Kernels do nothing, unless `device.emulate()` runs them on tests/emulator. The mock cannot be
removed again, so a test uses it in a `process()`.
"""

import functools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.mock_driver import images, libraries, library
from tests.mock_driver.device import Device


@functools.cache
def install():
    """Put the mock under CuPy, and return its `Device`."""
    assert "cupy" not in sys.modules, "CuPy has bound the real runtime already"
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # leave the user's cache alone
    device = Device(loaded := library.load())
    library.replace_runtime(loaded)
    import cupy

    images.keep_sources(cupy)
    libraries.replace(cupy, device)
    return device


def process():
    """Return an executor with one new process, in which the mock is installed."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install)
