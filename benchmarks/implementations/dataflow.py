"""The product: the kernel as written, under default settings."""

import dataflow
from benchmarks.implementations import Variant
from benchmarks.kernels import Kernel


def variants(kernel: Kernel) -> list[Variant]:
    return [Variant(kernel.name, dataflow.program(kernel.function, python_steps=False))]
