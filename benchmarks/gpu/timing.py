"""Times work that a device does while the host goes on."""

import statistics
import time
from collections.abc import Callable
from typing import Any

BATCHES, MOST_CALLS, BATCH_SECONDS = 5, 20, 0.1


def seconds_per_call(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The median over batches of calls. The device is idle as each batch starts and ends."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    batch(2)  # fills the memory pools
    calls = min(int(BATCH_SECONDS / batch(1)) + 1, MOST_CALLS)
    return statistics.median(batch(calls) for _ in range(BATCHES))


def card(size: int = 2**30) -> tuple[str, float]:
    """The GPU's name, and the bytes that a copy reads and writes in a second."""
    import cupy
    import numpy as np

    runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream()
    name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    noise = np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)
    output, source = cupy.empty((size,), "uint8"), cupy.asarray(noise)
    how = output.data.ptr, source.data.ptr, size, runtime.memcpyDeviceToDevice, stream.ptr
    seconds = seconds_per_call(lambda: runtime.memcpyAsync(*how), lambda _: stream.synchronize())
    return name, 2 * size / seconds
