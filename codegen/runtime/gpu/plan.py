"""A GPU program as built for a device: its kernels, and the host code that launches them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from dataflow.calling.device_arrays import DeviceArray
from dataflow.codegen.c.exact_arithmetic import exact_arithmetic
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.runtime.gpu import host_program
from dataflow.codegen.runtime.gpu.device import Device, using
from dataflow.codegen.runtime.gpu.functions import Functions
from dataflow.codegen.runtime.gpu.memory import SPARE_SHARE
from dataflow.codegen.runtime.gpu.replay import Graphs
from dataflow.codegen.runtime.gpu.session import Session
from dataflow.errors import HALF_WRITTEN
from dataflow.ir.sdfg import SDFG


class Plan:
    """A built graph, for all devices with one key."""

    def __init__(self, sdfg: SDFG, source: str, device: Device) -> None:
        signature, limits = sdfg.signature, device.limits
        with exact_arithmetic(sdfg):
            with using(device):
                self.functions = Functions(sdfg, source, device)
            binary = host_program.binary(sdfg, device.target)
        self.host = entry.function(signature, binary, takes_session=True)
        self.callbacks = [signature.callbacks[name] for name in binary.callbacks]
        self.graphs = Graphs()
        functions, spare = ctypes.addressof(self.functions.table), limits.memory // SPARE_SHARE
        self.session_fields = functions, limits.blocks, limits.grid, spare, device.vector_alignment
        self.writes_arguments = any(parameter.written for parameter in signature.parameters)

    def run(
        self,
        device: Device,
        leaves: Sequence[Any],
        arrays: Sequence[DeviceArray],
        places: list[int],
    ) -> Any:
        """Run on the arguments that `device_arrays.for_host_code` gives.

        It returns NotImplemented if a guard fails.
        """
        session = Session(self, device, arrays, places)
        try:
            return self.host(session, *leaves)
        except KeyboardInterrupt as interrupt:
            if self.writes_arguments and session.is_open:
                interrupt.add_note(HALF_WRITTEN)
            raise
        finally:
            session("close", ())
