"""Slices of arrays on a GPU, and copies among them and the host.

CuPy and pyopencl differ in what they can copy, and pyopencl copies only contiguous arrays. So a
copy is split into pitched rectangles of bytes, which both drivers take.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dataflow.calling import device_arrays
from dataflow.calling.device_arrays import DeviceArray, import_cupy

Array = np.ndarray[Any, Any]
_LARGEST_PITCH = 2**31 - 1  # bytes, on CUDA


class _Rows(NamedTuple):
    """One end of a pitched copy. `memory` is the device's, or a NumPy array of bytes."""

    memory: Any
    offset: int
    pitch: int


class DeviceView:
    """A device array that can be sliced, assigned to and read as a NumPy array can.

    An assignment moves only the elements of the slice, and takes values of its shape and dtype.
    """

    def __init__(self, array: DeviceArray, layout: Array, queue: Any) -> None:
        """`layout` is a view of the array's placeholder."""
        self._array, self._layout, self._queue = array, layout, queue
        self.shape, self.dtype = layout.shape, layout.dtype

    @classmethod
    def of(cls, array: Any, queue: Any = None) -> DeviceView:
        """View all of a device array. On OpenCL, copies go on `queue`, or else on the array's."""
        [layout] = device_arrays.with_placeholders([array])
        if layout.base.target == "opencl" and queue is None:
            import pyopencl as cl

            queue = array.queue or cl.CommandQueue(array.context)
        return cls(layout.base, layout, queue)

    def __getitem__(self, slices: Any) -> DeviceView:
        return DeviceView(self._array, self._layout[slices], self._queue)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Download the elements, which waits for the device."""
        if copy is False:
            raise ValueError("an array on a device cannot become a NumPy array without a copy")
        forward = self._forward()
        staged = np.empty_like(self._layout[forward])
        self._copy(staged, self[forward])
        return np.asarray(staged[forward], dtype)

    def __setitem__(self, slices: Any, values: DeviceView | Array) -> None:
        output = self[slices]
        assert (output.shape, output.dtype) == (values.shape, values.dtype)
        forward = output._forward()
        if isinstance(values, DeviceView) and forward == values._forward():
            return self._copy(output[forward], values[forward])
        staged = np.empty_like(output._layout[forward])
        staged[forward] = values
        self._copy(output[forward], staged)

    def _forward(self) -> tuple[Any, ...]:
        """Return the slices that reverse each axis whose stride is negative."""
        return *(slice(None, None, -1 if step < 0 else 1) for step in self._layout.strides), ...

    def _copy(self, output: DeviceView | Array, source: DeviceView | Array) -> None:
        """Copy between arrays with no negative stride. One on the host must have no gaps."""
        if not all(output.shape):
            return
        (to, at, pitches), (origin, start, steps) = map(_located, (output, source))
        copy: Callable[[_Rows, _Rows, int, int], None] = self._copy_on_cuda
        if self._array.target == "opencl":
            arrays = [x._array.original for x in (output, source) if isinstance(x, DeviceView)]
            copy = partial(self._copy_on_opencl, arrays)
        axes = list(zip(output.shape, pitches, steps, strict=True))
        for ends, width, rows in _rectangles(axes, self.dtype.itemsize):
            (down, pitch), (along, step) = ends
            copy(_Rows(to, at + down, pitch), _Rows(origin, start + along, step), width, rows)

    def _copy_on_cuda(self, output: _Rows, source: _Rows, width: int, rows: int) -> None:
        """The driver has read the host's memory, which is pageable, by the time it returns."""
        cuda = import_cupy().cuda
        runtime, is_download = cuda.runtime, isinstance(output.memory, np.ndarray)
        kind = runtime.memcpyDeviceToHost if is_download else runtime.memcpyDeviceToDevice
        if isinstance(source.memory, np.ndarray):
            kind = runtime.memcpyHostToDevice
        to, origin = (
            offset + (memory.ctypes.data if isinstance(memory, np.ndarray) else memory.ptr)
            for memory, offset, _ in (output, source)
        )
        with cuda.Device(self._array.memory.device_id):
            stream = cuda.get_current_stream()
            if rows == 1:
                runtime.memcpyAsync(to, origin, width, kind, stream.ptr)
            else:
                ends = to, output.pitch, origin, source.pitch
                runtime.memcpy2DAsync(*ends, width, rows, kind, stream.ptr)
            if is_download:
                stream.synchronize()

    def _copy_on_opencl(
        self, arrays: list[Any], output: _Rows, source: _Rows, width: int, rows: int
    ) -> None:
        """Copy after the events of `arrays`, which hold the ends that are on the device."""
        import pyopencl as cl

        names = ["dst", "src"]
        if isinstance(output.memory, np.ndarray):
            names = ["host", "buffer"]
        elif isinstance(source.memory, np.ndarray):
            names = ["buffer", "host"]
        places: dict[str, Any] = {}
        for name, end in zip(names, (output, source), strict=True):
            places |= {f"{name}_origin": (end.offset, 0), f"{name}_pitches": (end.pitch,)}
        ends, earlier = (output.memory, source.memory), [x for a in arrays for x in a.events]
        done = cl.enqueue_copy(self._queue, *ends, region=(width, rows), wait_for=earlier, **places)
        if "host" not in names:  # else it has blocked
            self._queue.flush()  # since the other array's queue may wait for it
            for array in arrays:
                array.add_event(done)


def _located(array: DeviceView | Array) -> tuple[Any, int, tuple[int, ...]]:
    """Return an array's memory, and in bytes the offset of its first element and its strides."""
    if isinstance(array, np.ndarray):
        return array.ravel("K").view(np.uint8), 0, array.strides
    whole, layout = array._array, array._layout
    distance = layout.ctypes.data - whole.__array_interface__["data"][0]
    return whole.memory, whole.offset + distance, layout.strides


def _rectangles(
    axes: list[tuple[int, int, int]], itemsize: int
) -> Iterator[tuple[list[tuple[int, int]], int, int]]:
    """Split a copy into pitched ones. Each axis has its extent, and its stride at each end.

    It yields the offset and the pitch at each end, the width in bytes, and the number of rows.
    """
    merged = [(itemsize, 1, 1)]
    for extent, *strides in sorted((x for x in axes if x[0] > 1), key=lambda axis: axis[1]):
        count, *inner = merged[-1]
        if strides == [count * step for step in inner]:
            merged[-1] = count * extent, inner[0], inner[1]
        else:
            merged.append((extent, strides[0], strides[1]))
    (width, _, _), *outer = merged
    fit = [axis for axis in outer if width <= min(axis[1:]) and max(axis[1:]) <= _LARGEST_PITCH]
    rows, *pitches = longest = max(fit, default=(1, width, width))
    if fit:
        outer.remove(longest)
    for position in np.ndindex(*(axis[0] for axis in outer)):
        offsets = (
            sum(k * axis[end] for k, axis in zip(position, outer, strict=True)) for end in (1, 2)
        )
        yield list(zip(offsets, pitches, strict=True)), width, rows
