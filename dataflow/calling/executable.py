"""Optimises a graph, generates its code and wraps that in a callable."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from typing import Any

from dataflow.cache import disk

# Importing a package by name waits for a thread that is importing it. Importing a module does not.
from dataflow.calling import arguments, device_arrays
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.cpu.program import c_file
from dataflow.codegen.gpu.kernels import kernel_source
from dataflow.codegen.runtime.cpu import binary, entry
from dataflow.codegen.runtime.gpu.device import Device
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.codegen.runtime.gpu.plan import Plan
from dataflow.errors import UnsupportedError
from dataflow.ir.nodes import Return
from dataflow.ir.pytree import Static
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.settings import compiling, config, overrides
from dataflow.support import concurrency
from dataflow.transformations.framework.dumps import dump
from dataflow.transformations.pipelines.legalize import scheduled as schedule
from dataflow.transformations.pipelines.optimize import optimize
from dataflow.transformations.recipes.files import current_recipes
from dataflow.transformations.recipes.search import optimize_with_recipes, recipe_flags

_PLANS = 16  # for each graph: a plan keeps its context alive


def source_of(scheduled: SDFG, target: str) -> str:
    """Generate the source code of a scheduled graph, and dump it if the settings ask for that."""
    source = (
        c_file(scheduled).text if target == "cpu" else kernel_source(scheduled, DIALECTS[target])
    )
    if config.dump_code:
        dump(scheduled.name, "source." + {"cpu": "c", "opencl": "cl", "cuda": "cu"}[target], source)
    return source


def device_settings(target: str, leaves: Sequence[Any]) -> dict[str, Any]:
    """Return the settings that keep a graph within the limits of the arguments' device."""
    return (
        {} if target == "cpu" else device_for(target, device_arrays.described_by(leaves)).settings
    )


class _OnDevice:
    """Runs a graph on a GPU, with a plan for each device or context of its arguments."""

    def __init__(self, scheduled: SDFG, target: str, leaves: Sequence[Any]) -> None:
        self.sdfg, self.target, self.settings = scheduled, target, copy_context()
        self.plans: dict[Hashable, Plan] = {}
        self.lock = concurrency.lock()
        parameters = scheduled.signature.parameters
        self.array_positions = [k for k, parameter in enumerate(parameters) if parameter.is_array]
        self._build_plan(device_for(target, device_arrays.described_by(leaves)))

    def _build_plan(self, device: Device) -> Plan:
        with self.lock:
            if (plan := self.plans.get(device.key)) is None:
                with compiling(device.settings):
                    sdfg = self.sdfg
                    if device.settings:
                        sdfg = schedule(sdfg, Target.of(self.target))
                    plan = Plan(sdfg, source_of(sdfg, self.target), device)
                self.plans[device.key] = plan
                if len(self.plans) > _PLANS:
                    del self.plans[next(iter(self.plans))]
        return plan

    def __call__(self, *leaves: Any, needs_device_arrays: bool = False) -> Any:
        """Run on flat arguments, or return NotImplemented if a guard fails."""
        if not (found := device_arrays.for_host_code(leaves, self.array_positions, self.target)):
            return NotImplemented
        given, arrays, places = found
        if arrays:
            device = device_for(self.target, arrays)
        elif needs_device_arrays:
            return NotImplemented
        else:
            device = self.settings.copy().run(device_for, self.target)
        plan = self.plans.get(device.key) or self.settings.copy().run(self._build_plan, device)
        return plan.run(device, given, arrays, places)


class Executable:
    """A compiled graph. It takes the function's own arguments."""

    def __init__(self, scheduled: SDFG, target: str, leaves: Sequence[Any] = ()) -> None:
        """Compile a graph for the device that holds `leaves`, or else for the default one."""
        self._signature = scheduled.signature
        self._origin = scheduled, target, dict(overrides.get())
        for result in self._signature.results:
            if isinstance(result.structure, Static) and result.structure.value is NotImplemented:
                returns = (node for node in scheduled.walk() if isinstance(node, Return))
                cause = "A compiled function cannot return NotImplemented."
                raise UnsupportedError(cause, next(returns).source, "Decide that in its caller.")
        self._description = f"<{scheduled.name} compiled for {target}>"
        if target == "cpu" and config.dump_code:
            source_of(scheduled, target)
        # It takes one value for each parameter, and gives NotImplemented if a guard fails.
        self._run: Callable[..., Any]
        with recipe_flags(scheduled, target):
            if target == "cpu":
                self._binary = binary.binary(scheduled)
                self._run = entry.function(self._signature, self._binary)
            else:
                self._run = _OnDevice(scheduled, target, leaves)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return arguments.checked_call(self._signature, self._run, args, kwargs)

    def __repr__(self) -> str:
        return self._description

    def __reduce__(self) -> tuple[Any, ...]:
        return _compiled_again, self._origin


def _compiled_again(scheduled: SDFG, target: str, settings: dict[str, Any]) -> Executable:
    """Unpickle an Executable by compiling it for this machine."""
    with compiling(settings):
        return Executable(scheduled, target)


def optimized(sdfg: SDFG, target: str, skip: tuple[str, ...] = ()) -> SDFG:
    """Run the automatic pipeline on a graph, or load its result from the disk cache."""
    recipes = () if skip else current_recipes()

    def work() -> SDFG:
        if skip:
            return optimize(sdfg, Target.of(target), skip)
        return optimize_with_recipes(sdfg, Target.of(target), recipes)[0]

    if disk.compiler_must_run() or not all(recipe.may_cache for recipe in recipes):
        return work()
    key = io.BytesIO()
    pickler = pickle.Pickler(key)
    pickler.fast = True  # equal graphs must give equal bytes, however their parts are shared
    described = sdfg.signature.parameters, sdfg.signature.guards, sdfg.arguments, sdfg.body
    pickler.dump((described, target, skip, disk.compiler_context()))
    pickler.dump(list(sdfg.signature.callbacks))  # new names must differ from these
    pickler.dump([(sdfg.name, recipe.is_passed, repr(recipe.data)) for recipe in recipes])

    if stored := disk.found(".graph", key.getvalue()):
        return SDFG(sdfg.name, sdfg.signature, *pickle.loads(stored))
    done = work()
    disk.store(".graph", key.getvalue(), pickle.dumps((done.arguments, done.body)))
    return done
