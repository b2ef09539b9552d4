"""The benchmark programs, in plain NumPy, and their inputs: one module per domain.

To add a kernel, write it with a function that makes its arguments, and give each peer in
`implementations/` a function of the same name. Without one, Pythran takes the kernel as written.
"""

from benchmarks.kernels import (  # noqa: F401  (each registers its kernels)
    deep_learning,
    dynamic_programming,
    images,
    linear_algebra,
    particles,
    signals,
    sparse,
    stencils,
    weather,
)
from benchmarks.kernels.registry import KERNELS, Arguments, Kernel, Work

__all__ = ["KERNELS", "Arguments", "Kernel", "Work"]
