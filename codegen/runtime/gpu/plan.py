"""A GPU program as built for a device."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from dataflow.calling.device_arrays import target_of
from dataflow.calling.device_views import DeviceView
from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.runtime.gpu import host_program, libraries, session, tables
from dataflow.codegen.runtime.gpu.device import SPARE_SHARE, Device, using
from dataflow.codegen.runtime.gpu.functions import Functions
from dataflow.codegen.runtime.gpu.replay import Graphs
from dataflow.ir.collectives import Step
from dataflow.ir.sdfg import SDFG

Binding = tuple[Any, ...]  # a plan and a device to run it on, as session.c reads them


class Plan:
    """A graph's kernels and the host code that launches them, for all devices with one key.

    The session of a call, which is in C, calls the methods after `bound_to`.
    """

    def __init__(self, sdfg: SDFG, source: str, device: Device) -> None:
        signature, limits = sdfg.signature, device.limits
        with exact_arithmetic(sdfg):
            with using(device):
                self.functions = Functions(sdfg, source, device)
            binary = host_program.binary(sdfg, device.target)
        self.program = entry.loaded(signature, binary)
        self.callbacks = [signature.callbacks[name] for name in binary.callbacks]
        self.graphs = Graphs()
        self.tables = tables.empty_copies(sdfg)
        self.is_captured = False  # whether a CUDA graph of the caller's runs its kernels
        self.memory_of_graphs: list[Any] = []
        self.built = session.Built(
            functions=ctypes.addressof(self.functions.table),
            most_blocks=limits.blocks,
            most_grid_threads=limits.grid,
            most_spare_bytes=limits.memory // SPARE_SHARE,
            vector_alignment=device.vector_alignment,
            has_tables=any(self.tables),
            writes_arguments=any(parameter.written for parameter in signature.parameters),
        )

    def bound_to(self, device: Device) -> Binding:
        native = device.native  # of two threads that make it at once, the device keeps one's
        addresses = map(ctypes.addressof, (native, self.built))
        return device, self, *addresses, self.program, self.tables, native

    def build_general(self, number: int) -> None:
        self.functions.build(number, is_usual=False)

    def upload_table(
        self, device: Device, position: int, memory: Any, first: int, address: int, size: int
    ) -> None:
        stale = self.tables[position]
        self.tables[position] = tables.uploaded(device, memory, first, address, size, stale)

    def replay(self, device: Any, address: int, size: int) -> bool:
        """Launch a batch as a CUDA graph, if it has repeated. Return whether it has."""
        return device.replay(self.graphs, address, size)

    def note_capture(self) -> None:
        self.is_captured = True

    def keep_for_graph(self, memory: Any) -> None:
        """Keep memory that a graph of the caller's uses, for as long as its kernels are loaded."""
        self.memory_of_graphs.append(memory)

    def matmul(self, device: Any, operands: Sequence[Any]) -> bool:
        device.refuse_capture("uses cuBLAS")  # as CuPy does
        libraries.matmul(*operands)
        return True

    def routine(self, device: Any, operands: Sequence[Any]) -> bool:
        """Have the device's library make a call to Python. Return False if it declines."""
        number, *values = operands
        if isinstance(callback := self.callbacks[number], Step):
            queue = getattr(device, "queue", None)
            callback(*(DeviceView.of(x, queue) if target_of(x) else x for x in values))
            return True
        device.refuse_capture("uses cuFFT or cuSOLVER")
        return libraries.call(callback, values)
