"""Runs a graph on whichever device holds its arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from dataflow.calling import device_arrays
from dataflow.calling.device_arrays import DeviceArray
from dataflow.calling.guests import Guests
from dataflow.codegen.c.dialects import DIALECTS
from dataflow.codegen.gpu.kernels import kernel_source
from dataflow.codegen.runtime.gpu import session
from dataflow.codegen.runtime.gpu.device import Device, View
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.codegen.runtime.gpu.plan import Binding, Plan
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
        self.bindings: dict[int, Binding] = {}  # by the place of the arguments
        self.lock = concurrency.lock()
        parameters = scheduled.signature.parameters
        self.written = [parameter.written for parameter in parameters]
        self.array_positions = tuple(k for k, x in enumerate(parameters) if x.is_array)
        device = device_for(target, device_arrays.described_by(leaves))
        self.array_type, self.run = device.array_type, session.runner()
        self._build_plan(device)

    def _build_plan(self, device: Device) -> Plan:
        with self.lock:
            if (plan := self.plans.get(device.key)) is None:
                with compiling(device.settings):
                    sdfg = self.sdfg
                    if device.settings:
                        sdfg = schedule(sdfg, Target.of(self.target))
                    plan = Plan(sdfg, source_of(sdfg, self.target), device)
                _remember(self.plans, device.key, plan)
        return plan

    @property
    def is_captured(self) -> bool:
        """Whether a CUDA graph of the caller's needs its kernels and temporaries."""
        return any(plan.is_captured for plan in list(self.plans.values()))

    def routed(self, needs_device_arrays: bool) -> Callable[..., Any]:
        """Return the function for dispatch.c, which serves a warm call with no Python code."""
        otherwise = partial(self, needs_device_arrays=needs_device_arrays)
        known = self.array_type, self.array_positions, self.bindings
        return session.router(self.target, *known, otherwise)

    def __call__(self, *leaves: Any, needs_device_arrays: bool = False) -> Any:
        """Run on flat arguments, or return NotImplemented if a guard fails."""
        arrays = device_arrays.among(leaves, self.array_positions, self.target)
        if arrays is None or (needs_device_arrays and not arrays):
            return NotImplemented
        if arrays:
            device = device_for(self.target, list(arrays.values()))
        else:
            device = self.settings.copy().run(device_for, self.target)
        plan = self.plans.get(device.key) or self.settings.copy().run(self._build_plan, device)
        binding = plan.bound_to(device)
        if arrays and device.place not in self.bindings:
            with self.lock:
                _remember(self.bindings, device.place, binding)
        has_guests = any(x.array is not x.original for x in arrays.values())
        guests = Guests(device_arrays.import_cupy(), arrays, self.written) if has_guests else None
        given, read_only = self._for_session(device, leaves, arrays)
        return self.run(binding, self.array_positions, read_only, guests, *given)

    def _for_session(
        self, device: Device, leaves: Sequence[Any], arrays: dict[int, DeviceArray]
    ) -> tuple[list[Any], bytes]:
        """Give each leaf on the device as an array of its library, and flag the read-only ones."""
        given, read_only = list(leaves), bytearray(len(leaves))
        for k in self.array_positions:
            leaf = leaves[k]
            if k in arrays:
                given[k], read_only[k] = arrays[k].array, not arrays[k].is_writeable
            elif place := device_arrays.place_of_span(leaf, arrays.values()):
                given[k] = device.array(View(*place, leaf.dtype, leaf.shape, leaf.strides))
                read_only[k] = not leaf.flags.writeable
        return given, bytes(read_only)


def _remember(latest: dict[Any, Any], key: Hashable, value: Any) -> None:
    latest[key] = value
    if len(latest) > _PLANS:
        del latest[next(iter(latest))]
