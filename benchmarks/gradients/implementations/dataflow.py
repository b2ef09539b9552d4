"""The product: the objective as written, under default settings."""

import dataflow
from benchmarks.implementations import Variant
from benchmarks.kernels import Kernel


def variants(kernel: Kernel) -> list[Variant]:
    program = dataflow.program(kernel.function, python_steps=False)
    return [Variant(kernel.name, dataflow.value_and_grad(program))]
