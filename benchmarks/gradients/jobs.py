"""What a worker does for one column of the table."""

import importlib
import pickle
from dataclasses import dataclass
from pathlib import Path

from benchmarks import programs, worker
from benchmarks.gradients.checks import check_by_differences, check_close
from benchmarks.gradients.objectives import OBJECTIVES
from benchmarks.implementations import BASELINE, PRODUCT, Outcome, Variant
from benchmarks.kernels import Arguments, Kernel
from benchmarks.measurement import Measurement


@dataclass(frozen=True)
class FunctionJob(worker.Job):
    """The objective alone, in NumPy or in the product."""

    is_small: bool = False

    def load(self) -> Kernel:
        return programs.load_case(OBJECTIVES[self.program])

    def inputs(self, kernel: Kernel) -> Arguments:
        return kernel.small() if self.is_small else kernel.large()

    def measure(self, kernel: Kernel, variant: Variant) -> Measurement:
        inputs = self.inputs(kernel)
        if self.implementation == BASELINE:
            return worker.measure_baseline(variant, inputs, self.reference)

        def compare(actual: Outcome, expected: Outcome) -> None:
            check_close(actual[0], expected[0], "the value")
            check_close(actual[1], expected[1], "an argument")

        expected = worker.load_reference(self.reference, inputs)
        return worker.measure(variant, inputs, expected, compare)


@dataclass(frozen=True)
class GradientJob(FunctionJob):
    """Value and gradient. The value must be NumPy's.

    The first gradient to agree with NumPy's differences is saved, and later ones are compared with
    it, element by element. It is the product's, unless that has failed.
    """

    @property
    def saved_gradient(self) -> Path:
        return self.reference.with_name("gradient")

    def variants(self, kernel: Kernel) -> list[Variant]:
        name = f"benchmarks.gradients.implementations.{self.implementation}"
        return importlib.import_module(name).variants(kernel)

    def measure(self, kernel: Kernel, variant: Variant) -> Measurement:
        inputs = self.inputs(kernel)

        def compare(actual: Outcome, expected: Outcome) -> None:
            (value, gradient), arguments = actual
            check_close(value, expected[0], "the value")
            if self.implementation == PRODUCT:  # a peer may overwrite them
                check_close(arguments, inputs, "an argument")
            if self.saved_gradient.exists():
                saved = pickle.loads(self.saved_gradient.read_bytes())
                check_close(gradient, saved, "the gradient")
            else:
                check_by_differences(gradient, kernel.function, inputs)
                self.saved_gradient.write_bytes(pickle.dumps(gradient))

        expected = worker.load_reference(self.reference, inputs)
        return worker.measure(variant, inputs, expected, compare)
