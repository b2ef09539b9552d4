"""Mirrors: copies of host memory that stay on a device from one call to the next.

The caller goes on holding NumPy arrays, so identities and views are as ever. Only their contents
may be out of date, until `flush`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dataflow.calling import device_arrays
from dataflow.calling.arguments import Array, is_addressable
from dataflow.calling.device_arrays import DeviceArray
from dataflow.codegen.runtime.gpu.counts import current_counts
from dataflow.codegen.runtime.gpu.device import Device, View, using
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.ir.pytree import Group, flattened, parts_of, unflatten
from dataflow.ir.signature import Kind, Signature

_MOST_MIRRORS = 32  # past which they are results that are being collected, not used


@dataclass(eq=False)
class _Mirror:
    """Some bytes of the host's, and where they are on the device."""

    owner: Callable[[], Any]  # gives what keeps the host's bytes alive, or None once they are freed
    address: int
    size: int
    memory: Any
    offset: int  # in `memory`
    is_newer: bool  # than the host's bytes


def _can_mirror(signature: Signature) -> bool:
    """Return whether a graph takes and gives only what means the same on a device."""
    groups = [x for result in signature.results for x in parts_of(result.structure)]
    is_flat = all(x.kind in (tuple, list) for x in groups if isinstance(x, Group))
    kinds = {kind for result in signature.results for kind, _ in result.leaves}
    return is_flat and Kind.READ_ONLY not in kinds and not signature.objects


def _is_ordinary(array: Array) -> bool:
    return bool(array.size and array.flags.writeable and is_addressable(array))


class Mirrors:
    """The mirrors of one thread's run, which never overlap each other."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._all: list[_Mirror] = []
        self._device: Device | None = None
        self._wait: Callable[[], None] = lambda: None  # for the calls before the last

    @property
    def are_none(self) -> bool:
        return not self._all

    def call(self, signature: Signature, run: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        """Run a graph on the mirrors of some leaves, and leave its results on the device."""
        arrays = {id(leaf): leaf for leaf in leaves if type(leaf) is np.ndarray}
        self._all = [mirror for mirror in self._all if mirror.owner() is not None]
        if len(self._all) > _MOST_MIRRORS:
            self.flush()
        is_suited = arrays and _can_mirror(signature) and all(map(_is_ordinary, arrays.values()))
        device = self._device = self._device or device_for(self._target)
        with using(device):
            mirrors = self._mirrors_of(device, list(arrays.values())) if is_suited else {}
            views = {key: _view(device, mirror, arrays[key]) for key, mirror in mirrors.items()}
            wait, self._wait = self._wait, device.mark()
            wait()  # else the host would run ahead, and allocate the results of many calls
        if not mirrors:
            self.flush()
            return run(*leaves)
        for parameter, leaf in zip(signature.parameters, leaves, strict=True):
            if parameter.written and id(leaf) in mirrors:
                mirrors[id(leaf)].is_newer = True
        result = run(*(views.get(id(leaf), leaf) for leaf in leaves))
        lent = [(views[key], array, mirrors[key]) for key, array in arrays.items()]
        return self._on_host(result, lent)

    def update_host(self) -> None:
        """Download each mirror that is newer than the host's memory."""
        for mirror in self._all:
            if mirror.is_newer and self._device and (_alive := mirror.owner()) is not None:
                current_counts().downloads += 1
                with using(self._device):
                    self._device.download(mirror.memory, mirror.offset, mirror.address, mirror.size)
                mirror.is_newer = False

    def flush(self) -> None:
        """Update the host's memory, and forget all mirrors, since it may now change."""
        self.update_host()
        self._all.clear()

    def _mirrors_of(self, device: Device, arrays: list[Array]) -> dict[int, _Mirror]:
        """Find or make a mirror for each array, by its id. Return none if that cannot be done."""
        found: dict[int, _Mirror] = {}
        for low, high, members in _clusters([(*byte_bounds(x), x) for x in arrays]):
            met = [x for x in self._all if x.address < high and low < x.address + x.size]
            if not (met and met[0].address <= low and high <= met[0].address + met[0].size):
                # The gaps in an array may be another thread's, which a download would overwrite.
                if met or not any(x.flags.forc and x.nbytes == high - low for x in members):
                    return {}
                met = [_uploaded(device, members, low, high - low)]
                self._all += met
            found |= dict.fromkeys(map(id, members), met[0])
        return found

    def _on_host(self, result: Any, lent: list[tuple[Any, Array, _Mirror]]) -> Any:
        """Replace each device array in a result by a NumPy array that it mirrors."""
        structure, leaves = flattened(result, lambda x: device_arrays.target_of(x) is not None)
        hosted = {id(view): array for view, array, _ in lent}
        lent_places = [(device_arrays.describe(view), x, mirror) for view, x, mirror in lent]
        fresh = []
        for array in (device_arrays.describe(x) for x in leaves if id(x) not in hosted):
            if not all(array.shape):
                hosted[id(array.original)] = np.empty(array.shape, array.dtype)
            elif holder := next((x for x in lent_places if _holds(*x, array)), None):
                view, base, mirror = holder
                address = base.ctypes.data + array.address - view.address
                hosted[id(array.original)] = _at(address, array, mirror.owner())
            else:
                low, high = array.bounds
                fresh.append(((array.space, low), (array.space, high), array))
        for (_, low), (_, high), members in _clusters(fresh):
            owner, first = np.empty(high - low, np.uint8), members[0]
            start, place = owner.ctypes.data, (first.memory, first.offset + low - first.address)
            self._all.append(_Mirror(weakref.ref(owner), start, owner.size, *place, is_newer=True))
            hosted |= {id(x.original): _at(start + x.address - low, x, owner) for x in members}
        return unflatten(structure, [hosted[id(leaf)] for leaf in leaves])


def _clusters(intervals: list[tuple[Any, Any, Any]]) -> list[tuple[Any, Any, list[Any]]]:
    """Merge the intervals that overlap. Each is a start, an end and a member."""
    merged: list[tuple[Any, Any, list[Any]]] = []
    for low, high, member in sorted(intervals, key=lambda interval: interval[0]):
        if merged and low < merged[-1][1]:
            start, end, members = merged.pop()
            merged.append((start, max(end, high), [*members, member]))
        else:
            merged.append((low, high, [member]))
    return merged


def _uploaded(device: Device, arrays: list[Array], address: int, size: int) -> _Mirror:
    try:
        memory = device.allocate(size)
    except MemoryError as error:
        raise device.out_of_memory(error) from None
    current_counts().uploads += 1
    device.upload(memory, 0, address, size)
    return _Mirror(lambda: arrays, address, size, memory, 0, False)


def _view(device: Device, mirror: _Mirror, array: Array) -> Any:
    offset = mirror.offset + array.ctypes.data - mirror.address
    return device.array(View(mirror.memory, offset, array.dtype, array.shape, array.strides))


def _holds(view: DeviceArray, base: Array, mirror: _Mirror, array: DeviceArray) -> bool:
    """Whether an array lies in the mirror of `base`, whose view on the device is `view`."""
    start = view.address - (base.ctypes.data - mirror.address)
    return view.space == array.space and start <= array.address < start + mirror.size


def _at(address: int, like: DeviceArray, owner: Any) -> Array:
    """Return a NumPy array with a device array's layout, in memory that `owner` keeps alive."""
    layout = {"shape": like.shape, "strides": like.strides, "typestr": like.dtype.str}
    interface = {"version": 3, "data": (address, False), **layout}
    return np.asarray(SimpleNamespace(base=owner, __array_interface__=interface))
