"""The apps as benchmark programs, at the sizes that the model judges them at."""

from benchmarks.gpu.kernels import KERNELS, Kernel
from benchmarks.gpu.model.workloads import WORKLOADS, Workload
from tests import cases


def _kernel(app: Workload) -> Kernel:
    def inputs(rng, is_large):
        return tuple(app.arguments() if is_large else cases.APPS[app.name].load()[1][0])

    return Kernel(app.function, inputs, (True,), (False,), passes=0)


APPS = {name: _kernel(app) for name, app in WORKLOADS.items() if name not in KERNELS}
