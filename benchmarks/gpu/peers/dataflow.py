"""The product: the kernel as written, under default settings, on CuPy arrays."""

import dataflow
from benchmarks.gpu.peers.cupy import resident, wait
from benchmarks.implementations import Variant
from benchmarks.kernels import Kernel

__all__ = ["variant", "wait"]


def variant(kernel: Kernel, device: str) -> Variant:
    return resident(kernel, dataflow.program(kernel.function, target="cuda"))
