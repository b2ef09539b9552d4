"""The parts of DLPack that CuPy does not read for us."""

from __future__ import annotations

import ctypes
from typing import Any

from dataflow.errors import DeviceError

_CUDA = (2, 13)  # device memory and managed memory
_VERSIONED = b"dltensor_versioned"
_READ_ONLY, _IS_COPIED = 1, 2


class _Header(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def _capsule_function(name: str, result: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


def is_on_cuda(producer: Any) -> bool:
    try:
        return producer.__dlpack_device__()[0] in _CUDA
    except BufferError as error:
        cause = f"A {type(producer).__name__} is not on any one device: {error}"
        raise DeviceError(cause, advice="Move it to one.") from None


class Export:
    """Passes a producer's capsule on to a consumer, and notes whether its array may be written."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.is_writeable = producer, True

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        if _capsule_function("PyCapsule_IsValid", ctypes.c_int)(capsule, _VERSIONED):
            header = _capsule_function("PyCapsule_GetPointer", ctypes.POINTER(_Header))
            flags = header(capsule, _VERSIONED).contents.flags
            self.is_writeable = not flags & (_READ_ONLY | _IS_COPIED)  # a write to a copy is lost
        return capsule
