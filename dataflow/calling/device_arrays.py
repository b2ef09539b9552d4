"""Arguments that are on a device already.

Each is replaced by a placeholder: a NumPy array with the same layout, flags and overlaps, over
address space that holds nothing. So the frontend and the guards see only NumPy arrays. A call that
the C dispatcher routes needs no placeholders.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dataflow.calling import dlpack, tensors
from dataflow.errors import DeviceError, UnsupportedError
from dataflow.ir.collectives import Distributed

_GAP = 64  # bytes between disjoint placeholders, and a multiple of every element's size


@dataclass(eq=False, slots=True)
class DeviceArray:
    """The description of an array on a device, which is the `base` of its placeholder."""

    original: Any
    array: Any  # of pyopencl or CuPy: the original, or else a view of it
    target: str
    memory: Any  # a buffer of pyopencl or a pointer of CuPy; None if there are no elements
    handle: int  # by which a kernel knows `memory`
    offset: int  # in bytes, of the first element in `memory`; for an empty array, its identity
    space: int  # addresses in different spaces never meet
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_writeable: bool
    stream: int | None = None  # that a CUDA array interface names
    backing: Any = None
    __array_interface__: Any = None

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of its first byte, and the address just past its last."""
        if not all(self.shape):
            return self.address, self.address
        offsets = [
            (extent - 1) * step for extent, step in zip(self.shape, self.strides, strict=True)
        ]
        low, high = sum(min(r, 0) for r in offsets), sum(max(r, 0) for r in offsets)
        return self.address + low, self.address + high + self.dtype.itemsize


def target_of(value: Any) -> str | None:
    """Return the target whose memory a value is in, or None if it is not a device array."""
    kind: Any = type(value)
    match _protocol(kind):
        case "pyopencl":
            return "opencl"
        case "torch":
            return "cuda" if value.is_cuda else None
        case "dlpack":
            return "cuda" if dlpack.is_on_cuda(value) else None
        case "interface":
            return "cuda"
    is_marked = kind is not type and "__cuda_array_interface__" in getattr(value, "__dict__", ())
    return "cuda" if is_marked else None


@lru_cache(256)
def _protocol(kind: Any) -> str | None:
    """Return the protocol by which instances of a class may expose device memory."""
    if issubclass(kind, np.ndarray):
        return None
    if issubclass(kind, getattr(sys.modules.get("pyopencl.array"), "Array", ())):
        return "pyopencl"
    if tensors.is_tensor_class(kind):
        return "torch"
    if hasattr(kind, "__dlpack_device__"):
        return "dlpack"
    return "interface" if hasattr(kind, "__cuda_array_interface__") else None


def described_by(leaves: Sequence[Any]) -> list[DeviceArray]:
    """Return the device arrays that the placeholders among some leaves describe."""
    return [x.base for x in leaves if type(x) is np.ndarray and type(x.base) is DeviceArray]


def among(
    leaves: Sequence[Any], positions: Sequence[int], target: str
) -> dict[int, DeviceArray] | None:
    """Describe the device arrays and placeholders at some positions, each by its position.

    None means that some leaf there is not an array for this target.
    """
    arrays: dict[int, DeviceArray] = {}
    for k in positions:
        if type(leaf := leaves[k]) is not np.ndarray:
            if target_of(leaf) != target:
                return None
            arrays[k] = describe(leaf)
        elif type(leaf.base) is DeviceArray:
            arrays[k] = leaf.base
    return arrays


def place_of_span(span: Any, arrays: Iterable[DeviceArray]) -> tuple[Any, int] | None:
    """Return the memory and the offset of a NumPy array that spans placeholders, if it does."""
    for member in arrays:
        is_alike = member.backing is not None and member.dtype == span.dtype
        if is_alike and np.may_share_memory(span, np.asarray(member)):
            distance = span.ctypes.data - member.__array_interface__["data"][0]
            return member.memory, member.offset + distance
    return None


def with_placeholders(leaves: list[Any]) -> list[Any]:
    """Replace each device array among some leaves by a placeholder."""
    hosted = np.ndarray, float, int, np.generic, complex, Distributed
    given = {id(leaf): leaf for leaf in leaves if not isinstance(leaf, hosted)}
    if not given:
        return leaves
    targets = set(map(target_of, given.values()))
    if len(targets) > 1:
        cause = "Some arguments are on an OpenCL device, and others on a CUDA device."
        raise DeviceError(cause, advice="Move them to one device.")
    arrays = list(map(describe, given.values()))
    _lay_out(arrays)
    placeholders = dict(zip(given, map(np.asarray, arrays), strict=True))
    return [placeholders.get(id(leaf), leaf) for leaf in leaves]


def _lay_out(arrays: list[DeviceArray]) -> None:
    """Give placeholders their addresses: overlapping ones keep their distance, others close up."""
    places, end, shift, space = {}, 0, 0, None
    for array in sorted(arrays, key=lambda array: (array.space, array.bounds)):
        steps = [
            step for extent, step in zip(array.shape, array.strides, strict=True) if extent > 1
        ]
        if all(array.shape) and any(x % array.dtype.itemsize for x in (array.address, *steps)):
            cause = "An argument on the device is not aligned to the size of its elements."
            raise UnsupportedError(cause, advice="Pass a copy.")
        low, high = array.bounds
        if array.space != space or low + shift >= end:
            space, shift = array.space, (end - low) // _GAP * _GAP + 2 * _GAP
        places[array], end = array.address + shift, max(end, high + shift)
    backing = np.frombuffer(mmap.mmap(-1, end, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8)
    for array, place in places.items():
        array.backing = backing
        array.__array_interface__ = {
            "version": 3,
            "data": (backing.ctypes.data + place, not array.is_writeable),
            "typestr": array.dtype.str,
            "shape": array.shape,
            "strides": array.strides,
        }


def describe(array: Any) -> DeviceArray:
    return _of_opencl(array) if target_of(array) == "opencl" else _of_cuda(array)


def _of_opencl(array: Any) -> DeviceArray:
    """Describe a pyopencl array. A sub-buffer is traced to its parent, so that overlaps show."""
    import pyopencl as cl

    memory, offset, is_writeable = array.base_data if array.size else None, int(array.offset), True
    if memory is not None:
        if not isinstance(memory, cl.MemoryObjectHolder):
            raise shared_virtual_memory()
        is_writeable = not memory.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY
        if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
            memory, offset = parent, offset + memory.get_info(cl.mem_info.OFFSET)
    handle = 0 if memory is None else memory.int_ptr
    place = handle, offset if array.size else id(array), handle, offset
    layout = array.dtype, tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return DeviceArray(array, array, "opencl", memory, *place, *layout, is_writeable)


def shared_virtual_memory() -> UnsupportedError:
    cause = "A pyopencl array in shared virtual memory is not supported."
    return UnsupportedError(cause, advice="Allocate it in a buffer, as is the default.")


def _of_cuda(original: Any) -> DeviceArray:
    """Describe a CuPy array, a tensor, or any array with DLPack or `__cuda_array_interface__`."""
    try:
        array, is_writeable, stream = _as_cupy(original)
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        cause = f"A {type(original).__name__} cannot be used as a CUDA array: {error}"
        raise DeviceError(cause, advice="Pass a CuPy array.") from None
    memory, layout = array.data, (array.dtype, array.shape, array.strides)
    held, handle, offset = (memory, memory.ptr, 0) if array.size else (None, 0, id(original))
    place = held, handle, offset, 0, memory.ptr
    return DeviceArray(original, array, "cuda", *place, *layout, is_writeable, stream)


def _as_cupy(original: Any) -> tuple[Any, bool, int | None]:
    """Return a CuPy view of an array, whether it may be written, and any stream to wait for."""
    cupy = import_cupy()
    if isinstance(original, cupy.ndarray):
        return original, True, None
    if tensors.is_tensor_class(type(original)):
        return tensors.as_cupy(cupy, original), True, None
    interface = getattr(original, "__cuda_array_interface__", {})
    is_writeable = not interface.get("data", (0, False))[1]
    if hasattr(original, "__dlpack__"):  # which orders streams by itself
        export = dlpack.Export(original)
        return cupy.from_dlpack(export), is_writeable and export.is_writeable, None
    return _of_interface(original, interface), is_writeable, interface.get("stream")


def _of_interface(owner: Any, interface: dict[str, Any]) -> Any:
    """Wrap a CUDA array interface. `cupy.asarray` would copy an array from another device."""
    cupy, shape, dtype = import_cupy(), interface["shape"], np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ValueError("it has a mask")
    if not all(shape):
        return cupy.ndarray(shape, dtype)
    memory = cupy.cuda.UnownedMemory(interface["data"][0], 0, owner)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), interface.get("strides"))


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        cause = f"CuPy, which runs CUDA kernels, cannot be imported: {error}"
        advice = "Install it with `pip install dataflow-sdfg[cuda]`, or use another target."
        raise DeviceError(cause, advice=advice) from None
    return cupy
