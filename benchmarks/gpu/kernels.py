"""The CPU benchmark's parallel kernels at sizes beyond a GPU's cache, and memory-bound ones."""

from dataclasses import dataclass

import numpy as np

from benchmarks import kernels as cpu


@dataclass(frozen=True)
class Kernel(cpu.Kernel):
    # How often a memory-bound kernel's arguments and result cross the bus. 0 for other kernels.
    passes: int


def scale_and_add(x, y, factor):
    return factor * x + y


def transpose(a):
    return a.T.copy()


def full_sum(a):
    return a.sum()


def row_sums(a):
    return a.sum(axis=1)


def column_sums(a):
    return a.sum(axis=0)


def running_sum(x):
    return np.cumsum(x)


def histogram(x):
    return np.histogram(x, bins=256, range=(0, 1))[0]


def singles(rng, *shape):
    return (rng.random(shape, dtype=np.float32),)


def doubles(rng, *shape):
    return (rng.random(shape),)


def scale_and_add_inputs(rng, n):
    return *singles(rng, n), *singles(rng, n), 1.5


def enlarged(name: str, sizes: tuple[int, ...], passes: int = 0) -> Kernel:
    kernel = cpu.KERNELS[name]
    return Kernel(kernel.function, kernel.inputs, sizes, kernel.small_sizes, passes)


STEPS, MATRIX, SMALL_MATRIX = 10, (8192, 16384), (37, 70)
KERNELS = {
    kernel.name: kernel
    for kernel in [
        Kernel(scale_and_add, scale_and_add_inputs, (2**27,), (1003,), passes=1),
        Kernel(transpose, singles, MATRIX, SMALL_MATRIX, passes=1),
        Kernel(full_sum, singles, MATRIX, SMALL_MATRIX, passes=1),
        Kernel(row_sums, singles, MATRIX, SMALL_MATRIX, passes=1),
        Kernel(column_sums, singles, MATRIX, SMALL_MATRIX, passes=1),
        Kernel(running_sum, doubles, (2**26,), (1003,), passes=1),
        Kernel(histogram, singles, (2**27,), (1003,), passes=1),
        enlarged("jacobi_2d", (4096, 6144, STEPS), passes=2 * STEPS),
        enlarged("heat_3d", (240, 256, 320, STEPS), passes=2 * STEPS),
        enlarged("softmax", (32768, 4096), passes=1),
        enlarged("pairwise_distances", (8000, 6000, 3), passes=1),
        enlarged("wave_packet", (2**25,)),
        enlarged("descent_step", (10000, 8000)),
        enlarged("dense_layer", (8192, 2048, 4096)),
    ]
}
