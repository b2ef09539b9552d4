"""The baseline: the kernel as written."""

from benchmarks.implementations import Variant
from benchmarks.kernels import Kernel


def variants(kernel: Kernel) -> list[Variant]:
    return [Variant(kernel.name, kernel.function)]
