"""A strict stand-in for the part of PyTorch that the runtime uses, over the mock driver."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np


class Dtype:
    def __init__(self, name, itemsize):
        self.name, self.itemsize = name, itemsize

    def __str__(self):
        return f"torch.{self.name}"


class Storage:
    """Some bytes on the device, with the version counter that their tensors share."""

    def __init__(self, size):
        import cupy

        self.size, self.version = size, 0
        self.memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)  # not of CuPy's pool

    def data_ptr(self):
        return self.memory.ptr

    def nbytes(self):
        return self.size


class Tensor:
    is_cuda, requires_grad, layout, device = True, False, "strided", SimpleNamespace(index=0)

    def __init__(self, storage, dtype, shape, steps, offset=0):
        self._storage, self._steps, self._offset = storage, tuple(steps), offset
        self.dtype, self.shape = dtype, tuple(shape)

    _version = property(lambda self: self._storage.version)

    def is_conj(self):
        return False

    is_neg = is_inference = is_conj

    def untyped_storage(self):
        return self._storage

    def element_size(self):
        return self.dtype.itemsize

    def data_ptr(self):
        return self._storage.data_ptr() + self._offset * self.element_size()

    def stride(self):
        return self._steps

    def as_strided(self, size, stride, storage_offset):
        last = storage_offset + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
        assert min(stride, default=0) >= 0
        assert (last + 1) * self.element_size() <= self._storage.nbytes()
        return Tensor(self._storage, self.dtype, size, stride, storage_offset)

    def view(self, dtype):
        assert (self._steps, self._offset) == ((1,), 0)
        count, rest = divmod(self.shape[0] * self.element_size(), dtype.itemsize)
        assert not rest
        return Tensor(self._storage, dtype, (count,), (1,))

    def on_host(self):
        """A NumPy view, since the mock's memory is the host's."""
        strides = tuple(step * self.element_size() for step in self._steps)
        layout = {"shape": self.shape, "strides": strides, "typestr": np.dtype(self.dtype.name).str}
        interface = {"version": 3, "data": (self.data_ptr() or 8, False), **layout}
        return np.asarray(SimpleNamespace(base=self, __array_interface__=interface))


def empty(size, *, dtype, device):
    assert device is Tensor.device
    like = np.empty(size, dtype.name)
    return Tensor(
        Storage(like.nbytes), dtype, like.shape, [x // like.itemsize for x in like.strides]
    )


def tensor(array):
    made = empty(array.shape, dtype=getattr(torch, array.dtype.name), device=Tensor.device)
    made.on_host()[...] = array
    return made


def _increment_version(tensor):
    tensor.untyped_storage().version += 1


_NAMES = ("bool", "uint8", "int64", "float32", "float64", "complex64")
torch = SimpleNamespace(
    Tensor=Tensor,
    strided="strided",
    empty=empty,
    tensor=tensor,
    bfloat16=Dtype("bfloat16", 2),
    autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=_increment_version)),
    **{name: Dtype(name, np.dtype(name).itemsize) for name in _NAMES},
)


@contextlib.contextmanager
def installed(stream):
    """Inside, PyTorch seems to be imported, with a stream of CuPy's as its current one."""
    current = SimpleNamespace(cuda_stream=stream.ptr)
    torch.cuda = SimpleNamespace(current_stream=lambda device: current, OutOfMemoryError=OSError)
    torch.is_grad_enabled = lambda: True
    sys.modules["torch"] = torch
    try:
        yield torch
    finally:
        del sys.modules["torch"]
