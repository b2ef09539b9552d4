"""What a rank does with its block, which is a NumPy array or an array on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.calling import device_arrays
from dataflow.calling.device_views import DeviceView
from dataflow.ir.collectives import Array


def layout_of(block: Any) -> Array:
    """Give an array with a block's shape, dtype, strides and flags. Its elements may be absent."""
    return device_arrays.with_placeholders([block])[0]


def require_own_library(array: Any) -> None:
    """Refuse a CUDA array that is not CuPy's. A message could overtake the work on its stream."""
    is_cuda = device_arrays.target_of(array) == "cuda"
    if is_cuda and not isinstance(array, device_arrays.import_cupy().ndarray):
        raise TypeError(
            f"Across ranks, a CUDA array must be CuPy's, not a {type(array).__name__}: "
            "`cupy.from_dlpack` or `cupy.asarray` gives a view of it."
        )


def original(leaf: Any) -> Any:
    """Give the device array for which a leaf is a placeholder, or else the leaf."""
    return next((array.original for array in device_arrays.described_by([leaf])), leaf)


def on_host(block: Any) -> Array:
    """Give a block's elements in a NumPy array, which is a copy if they are on a device."""
    return np.asarray(DeviceView.of(block)) if device_arrays.target_of(block) else block


def packed(block: Any) -> Any:
    """Give an aligned, C-contiguous block: this one, or else a copy in the same memory."""
    layout = layout_of(block)
    if layout.flags.c_contiguous and layout.flags.aligned:
        return block
    if layout is block:
        copy = block.copy()
        copy.flags.writeable = block.flags.writeable
        return copy
    assign(copy := _empty_beside(device_arrays.describe(block)), block)
    return copy


def assign(block: Any, values: Any) -> None:
    """Copy between two blocks of one shape and dtype, in the same memory."""
    if device_arrays.target_of(block):
        block, values = DeviceView.of(block), DeviceView.of(values)
    block[...] = values


def _empty_beside(array: device_arrays.DeviceArray) -> Any:
    """Allocate a C-contiguous array like another, on its device and its queue."""
    if array.target == "opencl":
        from pyopencl.array import empty

        return empty(array.original.queue or array.original.context, array.shape, array.dtype)
    cupy = device_arrays.import_cupy()
    with cupy.cuda.Device(array.memory.device_id):
        return cupy.empty(array.shape, array.dtype)
