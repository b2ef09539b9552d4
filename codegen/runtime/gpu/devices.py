"""The devices of this machine, and the one for a call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dataflow.calling.device_arrays import DeviceArray
from dataflow.codegen.runtime.gpu import cuda, opencl
from dataflow.codegen.runtime.gpu.device import Device
from dataflow.errors import DeviceError, Error


class Listed(NamedTuple):
    """A device, or with an empty name, why a target has none."""

    target: str
    name: str
    problem: str | None  # None if a trial build works


def device_for(target: str, arrays: Sequence[DeviceArray] = ()) -> Device:
    """The one that holds these arrays, else the target's default."""
    return (opencl if target == "opencl" else cuda).device(arrays)


def listing() -> list[Listed]:
    found = []
    for target, backend in (("opencl", opencl), ("cuda", cuda)):
        try:
            candidates = backend.candidates()
        except DeviceError as error:
            found.append(Listed(target, "", f"{error.cause} {error.advice}"))
            continue
        for name, candidate in candidates:
            try:
                backend.tried(candidate)
                found.append(Listed(target, name, None))
            except Error as error:
                found.append(Listed(target, name, error.cause))
    return found
