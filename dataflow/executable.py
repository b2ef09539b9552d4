"""From a graph to code, and to something that can be called."""

from __future__ import annotations

import gc
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dataflow import arguments
from dataflow.codegen.cpu import c_source
from dataflow.codegen.dialects import DIALECTS
from dataflow.codegen.kernels import kernel_source
from dataflow.codegen.runtime import cache as disk
from dataflow.codegen.runtime import cpu, cuda, opencl
from dataflow.codegen.runtime.plan import Device, Plan
from dataflow.errors import UnsupportedError
from dataflow.ir.nodes import Return
from dataflow.ir.sdfg import SDFG
from dataflow.ir.structure import Static
from dataflow.settings import code_settings, config
from dataflow.transformations.optimize import optimize

_DEVICES: dict[str, Callable[[], Device]] = {"opencl": opencl.device, "cuda": cuda.Cuda}


@contextmanager
def compiling(settings: Mapping[str, Any]) -> Iterator[None]:
    """With these settings, and with the collector paused: it would scan the nodes over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with config.override(**settings):
            yield
    finally:
        if was_enabled:
            gc.enable()


def known_target(target: str) -> str:
    if target not in DIALECTS:
        raise ValueError(f"target must be one of {', '.join(map(repr, DIALECTS))}, not {target!r}")
    return target


def source_of(scheduled: SDFG, target: str) -> str:
    return c_source(scheduled) if target == "cpu" else kernel_source(scheduled, DIALECTS[target])


class Executable:
    """A compiled graph. It takes the function's own arguments."""

    def __init__(self, scheduled: SDFG, target: str) -> None:
        self._signature = scheduled.signature
        for result in self._signature.results:
            if isinstance(result.structure, Static) and result.structure.value is NotImplemented:
                returns = (node for node in scheduled.walk() if isinstance(node, Return))
                cause = "A compiled function cannot return NotImplemented."
                raise UnsupportedError(cause, next(returns).source, "Decide that in its caller.")
        self._description = f"<{scheduled.name} compiled for {target}>"
        # It takes one value for each parameter, and gives NotImplemented if a guard fails.
        self._run: Callable[..., Any] = (
            cpu.load(scheduled)
            if target == "cpu"
            else Plan.of(scheduled, source_of(scheduled, target), _DEVICES[target]())
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return arguments.checked_call(self._signature, self._run, args, kwargs)

    def __repr__(self) -> str:
        return self._description


def optimized(sdfg: SDFG, target: str) -> SDFG:
    """The result of the automatic pipeline, from the disk cache if it is there."""
    if config.debugprint or config.validate:
        return optimize(sdfg, target)
    key = io.BytesIO()
    pickler = pickle.Pickler(key)
    pickler.fast = True  # equal graphs must give equal bytes, however their parts are shared
    described = sdfg.signature.parameters, sdfg.signature.guards, sdfg.arguments, sdfg.body
    pickler.dump((described, target, code_settings(), np.__version__, _own_version()))

    def make(path: Path) -> None:
        path.write_bytes(pickle.dumps(((done := optimize(sdfg, target)).arguments, done.body)))

    given, body = pickle.loads(disk.entry(".graph", key.getvalue(), make).read_bytes())
    return SDFG(sdfg.name, sdfg.signature, given, body)


@cache
def _own_version() -> list[tuple[str, int, int]]:
    """It changes with any edit to the code that makes decisions."""
    folders = [Path(code.__code__.co_filename).parent for code in (optimize, SDFG.walk)]
    files = [
        f for folder in (*folders, folders[1].parent / "analysis") for f in folder.glob("*.py")
    ]
    return sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
