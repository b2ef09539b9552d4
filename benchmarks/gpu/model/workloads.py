"""The programs that the model judges: the benchmark's kernels and the apps, at an H100's sizes."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.gpu.kernels import KERNELS
from tests.cases import APPS


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    arguments: Callable[[], Sequence[Any]]
    passes: int = 1  # how often its arguments and results cross the bus, ideally
    is_memory_bound: bool = False  # by design, so that it must come near those ideal bytes
    # Whether its control flow or its addresses depend on what its kernels compute. If so, all of
    # its first call runs on the emulator.
    needs_data: bool = False
    recurrence: str = ""  # why some of its work is sequential by nature

    @property
    def name(self) -> str:
        return self.function.__name__


def _kernel(kernel) -> Workload:
    return Workload(kernel.function, kernel.large, kernel.passes or 1, bool(kernel.passes))


def _app(name: str, arguments: Callable[[Any], Sequence[Any]], **options: Any) -> Workload:
    """`arguments` takes the app's module, whose own functions make its inputs."""
    function, _ = APPS[name].load()
    return Workload(
        function, lambda: arguments(importlib.import_module(function.__module__)), **options
    )


def _computed(name: str, arguments: Callable[[Any], Sequence[Any]], **options: Any) -> Workload:
    return _app(name, arguments, needs_data=True, **options)


def _burgers(app):
    u, dx = app._wave(2**21)
    return u, dx, 0.4 * dx  # two steps


# Each has half a million elements or more in its main kernels, and takes few steps.
_APPS = [
    _app("acoustic_shot", lambda app: (*app._survey(192, 256, 256), 4), passes=4),
    _app("binomial_american", lambda app: (100.0, app._strikes(2**18), 2.0, 0.3, 24), passes=24),
    _computed("black_scholes_book", lambda app: app._book(2**21)),
    _computed("boundary_layer_mixing", lambda app: (*app._columns(360, 720, 32), 1)),
    _app("causal_attention", lambda app: app._block(8, 2048, 1024, 16)),
    _computed("cg_csr", lambda app: (*app._network(1024, 1024), None, 1e-6, 4), passes=5),
    _computed("fem_heat_assembly", lambda app: (*app._mesh(724, 724), 2), passes=3),
    _computed("game_of_life", lambda app: (app._soup(4096, 4096), 2), passes=2),
    _app("gray_scott", lambda app: (*app._seeded(4096, 4096), 10), passes=20),
    _computed("harris_corners", lambda app: (app._tiles(1080, 1920),)),
    _computed("kmeans", lambda app: (*app._blobs(2**19, 8, 16), 2), passes=19),
    _computed("lbm_cylinder", lambda app: (*app._channel(1024, 1024), 2), passes=4),
    _app("lennard_jones", lambda app: (*app._crystal((16, 16, 32)), 2)),
    _app("multigrid_vcycle", lambda app: (*app._problem(2049, 2049), 1), passes=6),
    _computed("pic_two_stream", lambda app: (*app._beams(2**21), 512, 2), passes=4),
    _computed("ray_spheres", lambda app: (*app._scene(12), 1080, 1920)),
    _computed(
        "rolling_statistics",
        lambda app: (app._sensors(2048, 1024),),
        recurrence="the smoothing of each series",
    ),
    _computed("sinkhorn", lambda app: (*app._clouds(2048, 2048, 3), 0.05, 1e-4, 2)),
    _computed(
        "smith_waterman",
        lambda app: app._reads(1800, 2048),
        recurrence="the table of scores, and the traceback",
    ),
    _computed("weno_burgers", _burgers, passes=6),
]
WORKLOADS = {x.name: x for x in [*map(_kernel, KERNELS.values()), *_APPS]}
