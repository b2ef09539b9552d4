"""Arguments that are on a device already.

Each is replaced by a placeholder: a NumPy array with the same layout, flags and overlaps, over
address space that holds nothing. So the frontend and the guards see only NumPy arrays. A call that
the C dispatcher routes needs no placeholders.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dataflow.errors import DeviceError, UnsupportedError
from dataflow.ir.collectives import Distributed

_DLPACK_CUDA = (2, 13)  # device memory and managed memory
_ON_HOST = -1  # in the place of a handle
_GAP = 64  # bytes between disjoint placeholders, and a multiple of every element's size


@dataclass(eq=False, slots=True)
class DeviceArray:
    """The description of an array on a device, which is the `base` of its placeholder."""

    original: Any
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

    def is_at(self, handle: int, offset: int) -> bool:
        """Whether its first element is at a place. On CUDA, a handle is an address."""
        if self.target == "cuda":
            return handle + offset == self.handle + self.offset
        return (handle, offset) == (self.handle, self.offset)

    def has_layout(self, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        if (dtype, shape) != (self.dtype, self.shape):
            return False
        steps = zip(shape, strides, self.strides, strict=True)
        return not all(shape) or all(extent == 1 or a == b for extent, a, b in steps)


def target_of(value: Any) -> str | None:
    """Return the target whose memory a value is in, or None if it is not a device array."""
    kind: Any = type(value)
    match _protocol(kind):
        case "pyopencl":
            return "opencl"
        case "dlpack":
            return "cuda" if value.__dlpack_device__()[0] in _DLPACK_CUDA else None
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
    if hasattr(kind, "__dlpack_device__"):
        return "dlpack"
    return "interface" if hasattr(kind, "__cuda_array_interface__") else None


def described_by(leaves: Sequence[Any]) -> list[DeviceArray]:
    """Return the device arrays that the placeholders among some leaves describe."""
    return [x.base for x in leaves if type(x) is np.ndarray and type(x.base) is DeviceArray]


def for_host_code(
    leaves: Sequence[Any], positions: Sequence[int], target: str
) -> tuple[list[Any], list[DeviceArray], list[int]] | None:
    """Prepare the leaves of a call for a GPU program, which wants arrays at `positions`.

    It returns the leaves as entry.c reads them, the device arrays among them, and a handle and an
    offset for each leaf. None means that some leaf is not an array for this target.
    """
    given, arrays, places = list(leaves), list[DeviceArray](), [_ON_HOST, 0] * len(leaves)
    for k in positions:
        if type(leaf := leaves[k]) is not np.ndarray:
            if target_of(leaf) != target:
                return None
            arrays.append(array := _of_opencl(leaf) if target == "opencl" else _of_cuda(leaf))
            # Arrays that only seem to overlap go the slower way, by placeholders.
            address = array.address + (array.space // 16 % 2**22 << 40)
            given[k] = array.dtype, array.shape, array.strides, address, array.is_writeable
            places[2 * k : 2 * k + 2] = array.handle, array.offset
        elif type(leaf.base) is DeviceArray:
            arrays.append(leaf.base)
            places[2 * k : 2 * k + 2] = leaf.base.handle, leaf.base.offset
        elif member := _spanned_by(leaf, arrays):
            distance = leaf.ctypes.data - member.__array_interface__["data"][0]
            places[2 * k : 2 * k + 2] = member.handle, member.offset + distance
    return given, arrays, places


def _spanned_by(span: np.ndarray[Any, Any], arrays: Sequence[DeviceArray]) -> DeviceArray | None:
    """Return one of the device arrays whose placeholders an array spans, if it spans any."""
    alike = (x for x in arrays if x.backing is not None and x.dtype == span.dtype)
    return next((x for x in alike if np.may_share_memory(span, np.asarray(x))), None)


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
            cause = "A pyopencl array in shared virtual memory is not supported."
            raise UnsupportedError(cause, advice="Allocate it in a buffer, as is the default.")
        is_writeable = not memory.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY
        if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
            memory, offset = parent, offset + memory.get_info(cl.mem_info.OFFSET)
    handle = 0 if memory is None else memory.int_ptr
    place = handle, offset if array.size else id(array), handle, offset
    layout = array.dtype, tuple(map(int, array.shape)), tuple(map(int, array.strides))
    return DeviceArray(array, "opencl", memory, *place, *layout, is_writeable)


def _of_cuda(original: Any) -> DeviceArray:
    """Describe a CuPy array, or any array with DLPack or `__cuda_array_interface__`."""
    cupy, array, is_read_only = import_cupy(), original, False
    if not isinstance(original, cupy.ndarray):
        try:
            interface = getattr(original, "__cuda_array_interface__", {})
            is_dlpack = hasattr(original, "__dlpack__")  # which orders streams without waiting
            array = cupy.from_dlpack(original) if is_dlpack else _of_interface(original, interface)
        except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
            cause = f"A {type(original).__name__} cannot be used as a CUDA array: {error}"
            raise DeviceError(cause, advice="Pass a CuPy array.") from None
        is_read_only = interface.get("data", (0, False))[1]
    memory, layout = array.data, (array.dtype, array.shape, array.strides)
    held, handle, offset = (memory, memory.ptr, 0) if array.size else (None, 0, id(original))
    return DeviceArray(
        original, "cuda", held, handle, offset, 0, memory.ptr, *layout, not is_read_only
    )


def _of_interface(owner: Any, interface: dict[str, Any]) -> Any:
    """Wrap a CUDA array interface. `cupy.asarray` would copy an array from another device."""
    cupy, shape, dtype = import_cupy(), interface["shape"], np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ValueError("it has a mask")
    if not all(shape):
        return cupy.ndarray(shape, dtype)
    if interface.get("stream") is not None:
        cupy.cuda.runtime.streamSynchronize(interface["stream"])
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
