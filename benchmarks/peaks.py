"""Measures the machine's memory bandwidth and arithmetic peak."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.machine import usable_cores
from benchmarks.measurement import Peaks

STREAM_BYTES = 2**30  # beyond any cache
ORDER = 2000


def measure() -> Peaks:
    return Peaks(bandwidth(), arithmetic(np.float32), arithmetic(np.float64))


def bandwidth() -> float:
    """Bytes read plus bytes written, by the better of a reduction and an update in place."""
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(np.ones, [STREAM_BYTES // 8 // cores] * cores))
        read = best_time(lambda: list(pool.map(np.max, parts)))
        update = best_time(lambda: list(pool.map(np.add, parts, parts, parts)))
    return STREAM_BYTES * max(1 / read, 2 / update)


def arithmetic(dtype: type) -> float:
    """Operations of a large matrix product in BLAS."""
    a, b, out = np.ones((3, ORDER, ORDER), dtype)
    return 2 * ORDER**3 / best_time(lambda: np.matmul(a, b, out))


def best_time(call) -> float:
    return min(timeit.repeat(call, number=1, repeat=5))
