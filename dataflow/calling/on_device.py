"""Runs a graph on whichever device holds its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import copy_context
from typing import Any

from dataflow.calling import device_arrays
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.gpu.kernels import kernel_source
from dataflow.codegen.runtime.gpu.device import Device
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.codegen.runtime.gpu.plan import Plan
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.settings import compiling
from dataflow.support import concurrency
from dataflow.transformations.framework.dumps import dumped_source
from dataflow.transformations.pipelines.legalize import scheduled as schedule

_PLANS = 16  # for each graph: a plan keeps its context alive


def source_of(scheduled: SDFG, target: str) -> str:
    return dumped_source(scheduled.name, target, kernel_source(scheduled, DIALECTS[target]))


def settings_for(target: str, leaves: Sequence[Any]) -> dict[str, Any]:
    return device_for(target, device_arrays.described_by(leaves)).settings


class OnDevice:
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
