"""Measures the machine's memory bandwidth and arithmetic peak."""

import numpy as np

from benchmarks.machine import usable_cores
from benchmarks.measurement import Peaks

STREAM_BYTES = 2**30  # beyond any cache
ORDER = 2000


def measure() -> Peaks:
    from dataflow.tools.roofline import (  # no other worker may start with it loaded
        arithmetic,
        bandwidth,
    )

    operations = (arithmetic(dtype, ORDER) for dtype in (np.float32, np.float64))
    return Peaks(bandwidth(usable_cores(), STREAM_BYTES), *operations)
