"""PyTorch's tensors as CuPy's arrays, and back. This never imports PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dataflow.errors import DeviceError

_LEGACY_STREAM = 1  # PyTorch's default stream. CuPy may take 0 to mean a thread's own
_WIDEST = 16  # bytes of an element


def is_tensor_class(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_cupy(cupy: Any, tensor: Any) -> Any:
    """Return a CuPy view of a tensor. Unlike DLPack, this does nothing to any stream."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        cause = "A tensor requires its gradient, and PyTorch cannot differentiate a compiled call."
        raise DeviceError(cause, advice="Call it under `torch.no_grad()`, or pass `x.detach()`.")
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        cause = "A tensor is sparse, or a lazy conjugate or negation, so its memory is no array."
        raise DeviceError(cause, advice="Pass `x.to_dense().resolve_conj().resolve_neg()`.")
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in np.sctypeDict or np.dtype(name).kind not in "biufc":
        raise DeviceError(f"NumPy has no dtype {name}.", advice="Pass `x.float()`.")
    dtype = np.dtype(name)
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    return cupy.ndarray(tuple(tensor.shape), dtype, _pointer(cupy, tensor), strides)


def _pointer(cupy: Any, tensor: Any) -> Any:
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), 0, tensor, tensor.device.index)
    return cupy.cuda.MemoryPointer(memory, 0)


class _Stream:
    """A stream's handle, under the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class TensorCall:
    """A call with tensors among its arguments. It uses PyTorch's stream and PyTorch's memory.

    So its results and temporaries are like those of PyTorch's own operations, even in a CUDA graph.
    """

    def __init__(self, cupy: Any, tensors: Sequence[Any]) -> None:
        self.cupy, self.torch, self.tensors = cupy, sys.modules["torch"], tensors
        self.device = tensors[0].device
        self.allocated: WeakValueDictionary[int, Any] = WeakValueDictionary()

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Make PyTorch's stream and allocator CuPy's current ones, and give that stream."""
        cuda, handle = self.cupy.cuda, self.torch.cuda.current_stream(self.device).cuda_stream
        stream = cuda.Stream.from_external(_Stream(handle or _LEGACY_STREAM))
        with stream, cuda.using_allocator(self._allocate):
            yield stream

    def _allocate(self, size: int) -> Any:
        try:
            block = self.torch.empty(
                size + -size % _WIDEST, dtype=self.torch.uint8, device=self.device
            )
        except self.torch.cuda.OutOfMemoryError as error:
            raise MemoryError(error) from None
        self.allocated[block.data_ptr()] = block
        return _pointer(self.cupy, block)

    def mark_written(self, tensor: Any) -> None:
        """Bump a tensor's version, so that autograd refuses a value that it saved before."""
        if not tensor.is_inference():  # which has no version
            self.torch.autograd.graph.increment_version(tensor)

    def result(self, array: Any) -> Any:
        """Return a CuPy array as a view of the tensor that holds it, if one does."""
        dtype, size = getattr(self.torch, array.dtype.name), array.dtype.itemsize
        if not array.size:
            return self.torch.empty(array.shape, dtype=dtype, device=self.device)
        for owner in chain(self.tensors, self.allocated.values()):
            storage = owner.untyped_storage()
            if 0 <= (offset := array.data.ptr - storage.data_ptr()) < storage.nbytes():
                break
        else:
            return array
        axes = zip(array.shape, array.strides, strict=True)
        steps = [step if extent > 1 else abs(step) for extent, step in axes]
        if min(steps, default=0) < 0:
            cause = "A result has a negative stride, which a tensor cannot have."
            raise DeviceError(cause, advice="Return a copy of it.")
        if owner.dtype != dtype:
            count = storage.nbytes() // size * size // owner.element_size()
            owner = owner.as_strided((count,), (1,), 0).view(dtype)
        return owner.as_strided(array.shape, [step // size for step in steps], offset // size)
