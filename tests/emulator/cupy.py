"""A strict stand-in for the part of CuPy that the runtime uses, whose two devices are the CPU.

Kernels run on the emulator, and NumPy stands in for cuBLAS, cuFFT and cuSOLVER. Where CuPy or the
driver would fail, or do something undefined, this fails. tests/gpu/test_runtime_cupy.py holds each
name and parameter here against the real CuPy.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
import weakref
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dataflow.codegen.runtime.cpu import extensions
from dataflow.codegen.runtime.gpu import cuda as runtime
from tests.emulator import kernels

H2D, D2H, D2D = 1, 2, 3
_LAUNCH_FAILED = 719


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        """A launch that failed in C has left its own exception, which says more."""
        if status == _LAUNCH_FAILED:
            raise _faults.pop()
        super().__init__(status)


class CompileException(Exception):
    pass


class OutOfMemoryError(MemoryError):
    pass


def _new_state():
    """What tests may read or set: the lists below, and `limit`."""
    names = "batches", "builds", "graphs", "launches", "pinned", "synchronized"
    lists = {name: [] for name in names}
    streams = {"stream": Stream.null, "entered": [Stream.null]}
    return SimpleNamespace(
        device=0, limit=2**33, linalg="ignore", pointer_mode=0, **lists, **streams
    )


def _require(condition, message):
    if not condition:
        raise CUDARuntimeError(message)


def _not_captured(what):
    _require(state.stream.captured is None, f"{what} during stream capture")


# Streams, graphs and devices

_streams = weakref.WeakValueDictionary()
_handles = itertools.count(100)


class Event:
    def synchronize(self):
        _not_captured("waiting for an event")


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.captured = 0 if null else next(_handles), None
        _streams[self.ptr] = self

    def use(self):
        state.stream = self
        return self

    def __enter__(self):
        state.entered.append(self)
        return self.use()

    def __exit__(self, *args):
        """As in CuPy, this forgets a stream that `use` had made current."""
        state.entered.pop()
        state.entered[-1].use()

    def synchronize(self):
        _require(self.captured is None, "waiting during stream capture")
        state.synchronized.append(self.ptr)

    def record(self):
        _require(self.captured is None, "an event during stream capture")
        return Event()

    def is_capturing(self):
        return self.captured is not None

    def begin_capture(self):
        _require(self.ptr and self.captured is None, "cannot capture on this stream")
        self.captured = []

    def end_capture(self):
        _require(self.captured is not None, "the stream is not capturing")
        graph, self.captured = Graph(self.captured), None
        state.graphs.append(graph)
        return graph


def _queue(stream, action):
    """An action holds addresses only, so a graph that outlives its memory is caught."""
    if (captured := _streams[stream].captured) is not None:
        return captured.append(action)
    _require(stream == state.stream.ptr, "work on a stream that is not the current one")
    action()


class Graph:
    def __init__(self, actions):
        self.actions, self.count = actions, 0

    def launch(self):
        _not_captured("a graph launch")
        self.count += 1
        for action in self.actions:
            action()


class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = state.device if device is None else device

    def __enter__(self):
        self.before, state.device = state.device, self.id
        return self

    def __exit__(self, *args):
        state.device = self.before


def setDevice(device):
    state.device = device


def _properties(device):
    return {
        "name": b"Emulated GPU",
        "maxThreadsPerBlock": 1024,
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "sharedMemPerBlock": 48 * 1024,
        "totalGlobalMem": 2**33,
    }


# Memory

_live = weakref.WeakValueDictionary()
_FENCE = 256  # bytes around each block, which must stay as they are


class _Memory:
    def __init__(self, size):
        self.bytes = np.full(size + 3 * _FENCE, 0x7B, np.uint8)
        self.start = _FENCE + -self.bytes.ctypes.data % _FENCE
        self.ptr = self.bytes.ctypes.data + self.start if size else 0
        self.size, self.device_id = size, state.device
        _live[id(self)] = self

    def check_fences(self):
        fences = self.bytes[: self.start], self.bytes[self.start + self.size :]
        _require(all((fence == 0x7B).all() for fence in fences), "a write outside an allocation")


def _blocks():
    return filter(None, (reference() for reference in _live.valuerefs()))


def _holder(ptr, size=0):
    return next((m for m in _blocks() if m.ptr <= ptr <= m.ptr + m.size - size and m.size), None)


def _on_device(ptr, size=0):
    _require(memory := _holder(ptr, size), f"{size} bytes at {ptr:#x} are not allocated")
    _require(memory.device_id == state.device, "memory of another device")
    return memory


@contextlib.contextmanager
def lent(array):
    """A flat NumPy array as one on the device, for sizes that are too large to fill."""
    memory = _Memory(0)
    memory.ptr, memory.size = array.ctypes.data, array.nbytes
    memory.bytes = memory.bytes[: memory.start]
    try:
        yield ndarray(array.shape, array.dtype, MemoryPointer(memory, 0), array.strides)
    finally:
        del _live[id(memory)]


class UnownedMemory:
    def __init__(self, ptr, size, owner):
        _require(_holder(ptr), "not a device pointer")
        self.ptr, self.owner, self.device_id = ptr, owner, _holder(ptr).device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        assert type(offset) is int
        assert mem.ptr or not offset
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


def alloc(size):
    _not_captured("allocation")
    if size + sum(memory.size for memory in _blocks()) > state.limit:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    return MemoryPointer(_Memory(size), 0)


def memcpyAsync(dst, src, size, kind, stream):
    assert {type(x) for x in (dst, src, size)} == {int}
    if kind != D2D:
        _not_captured("a transfer")

    def copy():
        for ptr, is_host in ((dst, kind == D2H), (src, kind == H2D)):
            _require(not _holder(ptr), "not host memory") if is_host else _on_device(ptr, size)
        _require(0 < size <= abs(dst - src), "an empty or overlapping copy")
        ctypes.memmove(dst, src, size)

    _queue(stream, copy)


def memsetAsync(ptr, value, size, stream):
    _queue(stream, lambda: _on_device(ptr, size) and ctypes.memset(ptr, value, size))


def pointerGetAttributes(ptr):
    return SimpleNamespace(type=int(ptr in state.pinned))


def memcpy2DAsync(dst, dpitch, src, spitch, width, height, kind, stream):
    _require(0 < width <= min(dpitch, spitch) and max(dpitch, spitch) < 2**31, "invalid pitch")
    for row in range(height):
        memcpyAsync(dst + row * dpitch, src + row * spitch, width, kind, stream)


# Kernels


def compile_using_nvrtc(source, options=()):
    assert type(options) is tuple
    state.builds.append((source, options))
    try:
        return kernels.build(source, options), None
    except kernels.BuildError as error:
        raise CompileException(str(error)) from None


class Module:
    def load(self, cubin):
        try:
            self.module, self.device = kernels.Module(cubin), state.device
        except OSError:
            raise CUDADriverError("CUDA_ERROR_INVALID_IMAGE") from None

    def get_function(self, name):
        return Function(self, name)


_functions = weakref.WeakValueDictionary()


class Function:
    def __init__(self, module, funcname):
        self._module, self._name, self.ptr = module, funcname, next(_handles)
        _functions[self.ptr] = self

    def __call__(self, grid, block, args):
        assert type(grid) is type(block) is tuple
        values = [np.array(x.ptr if isinstance(x, MemoryPointer) else x) for x in args]
        assert [value.nbytes for value in values] == self._module.module.parameter_sizes(self._name)
        self._launch(*grid, *block, [value.ctypes.data for value in values], state.stream.ptr)

    def _launch(self, blocks, threads, addresses, stream):
        module = self._module.module
        sizes = module.parameter_sizes(self._name)
        values = [ctypes.string_at(addresses[k], size) for k, size in enumerate(sizes)]
        _require(sum(sizes) <= 4096, "too many arguments")
        _require(self._module.device == state.device, "a kernel of another device")
        pointers = itertools.compress(values, module.pointer_parameters(self._name))
        pointers = [x for value in pointers if (x := int.from_bytes(value, sys.byteorder))]

        def launch():
            used = list(map(_on_device, pointers))
            state.launches.append((state.stream.ptr, blocks, threads))
            copies = [np.frombuffer(value, np.uint8).copy() for value in values]
            module.launch(self._name, blocks, threads, [copy.ctypes.data for copy in copies])
            for memory in used:
                memory.check_fences()

        _queue(stream, launch)


def _launch_kernel(f, gx, gy, gz, bx, by, bz, shared, stream, params, extra):
    assert (gy, gz, by, bz, shared, extra) == (1, 1, 1, 1, 0, 0)
    _functions[f]._launch(gx, bx, ctypes.cast(params, ctypes.POINTER(ctypes.c_size_t)), stream)


_faults = []


@functools.cache
def _driver():
    """Its cuLaunchKernel calls `_launch_kernel`, and adds any exception to `_faults`."""
    library = extensions.built((kernels.HERE / "driver.c").read_text())
    library.start(*map(ctypes.py_object, (_launch_kernel, _faults)), _LAUNCH_FAILED)
    return library


def funcGetAttribute(attribute, f):
    function = _functions[f]
    return function._module.module.most_threads(function._name) if attribute == 0 else 0


# Arrays


def _at(ptr, shape, dtype, strides):
    interface = {"data": (ptr or 8, False), "shape": shape, "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": dtype.str}))


class ndarray:
    """It holds a NumPy array on its memory, and like CuPy's does not turn into one by itself."""

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        if strides is None:
            strides = np.empty(shape, dtype, order).strides
        self.size, self.ndim, self.strides = int(np.prod(shape)), len(shape), tuple(strides)
        self.data = memptr or alloc(self.size * self.dtype.itemsize)
        self._host = _at(self.data.ptr, self.shape, self.dtype, self.strides)

    def _used(self):
        _not_captured("an operation on arrays")
        if self.size:
            low, high = byte_bounds(self._host)
            _on_device(low, high - low)
        return self._host

    def _view(self, host):
        start = self.data + (host.ctypes.data - self._host.ctypes.data if host.size else 0)
        return ndarray(host.shape, host.dtype, start, host.strides)

    T = property(lambda self: self._view(self._host.T))
    imag = property(lambda self: self._view(self._host.imag))

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return layout | {"data": (self.data.ptr, False), "version": 3, "stream": 1}

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None):
        return self

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return (self[k, ...] for k in range(len(self)))

    def __bool__(self):
        return bool(self._used())

    def __getitem__(self, slices):
        return self._view(self._host[slices])

    def __setitem__(self, slices, value):
        self._used()[slices] = value._used()

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))

    def fill(self, value):
        self._used().fill(value)

    def get(self):
        return self._host.copy()

    def copy(self):
        return asarray(self._used().copy())

    def astype(self, dtype, *, copy=True):
        return self if dtype == self.dtype and not copy else asarray(self._used().astype(dtype))

    def conj(self):
        return asarray(self._used().conj())

    def __abs__(self):
        return asarray(abs(self._used()))

    def max(self, axis=None):
        return asarray(self._used().max(axis))

    def all(self):
        return asarray(self._used().all())


def asarray(a):
    a = np.asarray(a)
    array = ndarray(a.shape, a.dtype, order="F" if np.isfortran(a) else "C")
    array._host[...] = a
    return array


def from_dlpack(array):
    return array.__dlpack__(stream=state.stream.ptr or 1)


# Libraries


def _gemm(char):
    def matrix(ptr, is_turned, rows, columns, leading):
        shape, size = (columns, rows) if is_turned else (rows, columns), np.dtype(char).itemsize
        _require(shape[0] <= leading < 2**31, "CUBLAS_STATUS_INVALID_VALUE")
        _on_device(ptr, (leading * (shape[1] - 1) + shape[0]) * size)
        found = _at(ptr, shape, np.dtype(char), (size, leading * size))
        return found.T if is_turned else found

    def gemm(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc):
        _not_captured("cuBLAS")
        _require(state.pointer_mode == 0, "the factors are on the host")
        assert [_at(x, (), np.dtype(char), ()) for x in (alpha, beta)] == [1, 0]
        product = matrix(A, transa, m, k, lda) @ matrix(B, transb, k, n, ldb)
        matrix(C, False, m, n, ldc)[...] = product

    return gemm


def _batched_gemm(char):
    def batched(
        handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta, C, ldc,
        strideC, batchCount,
    ):  # fmt: skip
        _require(min(strideA, strideB) >= 0 < strideC, "CUBLAS_STATUS_INVALID_VALUE")
        state.batches.append(batchCount)
        for skip in range(0, batchCount * (size := np.dtype(char).itemsize), size):
            a, b, c = A + skip * strideA, B + skip * strideB, C + skip * strideC
            _gemm(char)(handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)

    return batched


def _transform(name):
    def transform(a, n=None, axis=-1, norm=None):
        given = a._used()
        assert type(n) is int
        if name == "rfft" and given.dtype.char in "fd" and given.flags.c_contiguous:
            _require(a.data.ptr % (2 * given.itemsize) == 0, "CUFFT_INVALID_VALUE")
        if name == "irfft":  # cuFFT's result is undefined unless these are real
            ends = np.moveaxis(given, axis, 0)[: n // 2 + 1]
            assert not np.any(ends[0].imag)
            assert n % 2 or not np.any(ends[n // 2 :].imag)
        return asarray(getattr(np.fft, name)(given, n, axis, norm))

    return transform


def _solver(function, *args, **kwargs):
    """Like cuSOLVER, it gives nonsense for bad input unless it is asked to check."""
    given = [x._used() if isinstance(x, ndarray) else x for x in args]
    if not all(np.isfinite(x._host).all() for x in args if isinstance(x, ndarray)):
        return asarray(0.0)
    try:
        result = function(*given, **kwargs)
    except np.linalg.LinAlgError:
        if state.linalg == "raise":
            raise np.linalg.LinAlgError("Error reported by cuSOLVER") from None
        return asarray(0.0)
    return tuple(map(asarray, result)) if isinstance(result, tuple) else asarray(result)


def solve(a, b):
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    return _solver(np.linalg.solve, a, b)


def eigvalsh(a, UPLO="L"):
    assert UPLO in ("L", "U")
    return _solver(np.linalg.eigvalsh, a, UPLO)


@contextlib.contextmanager
def errstate(*, linalg=None):
    before, state.linalg = state.linalg, linalg
    try:
        yield
    finally:
        state.linalg = before


def _module(name, **members):
    vars(module := ModuleType(name)).update(members)
    return module


_PREFIXES = dict(zip("sdcz", "fdFD", strict=True))
_cuda = _module(
    "cupy.cuda",
    Device=Device,
    Stream=Stream,
    MemoryPointer=MemoryPointer,
    UnownedMemory=UnownedMemory,
    alloc=alloc,
    get_current_stream=lambda: state.stream,
    get_cublas_handle=lambda: 1,
    memory=_module("memory", OutOfMemoryError=OutOfMemoryError),
    function=_module("function", Module=Module, Function=Function),
    graph=_module("graph", Graph=Graph),
    nvrtc=_module("nvrtc", getVersion=lambda: (13, 0)),
    compiler=_module(
        "compiler", compile_using_nvrtc=compile_using_nvrtc, CompileException=CompileException
    ),
    driver=_module(
        "driver",
        CUDADriverError=CUDADriverError,
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK=0,
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES=1,
        funcGetAttribute=funcGetAttribute,
    ),
    runtime=_module(
        "runtime",
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=lambda: 2,
        getDevice=lambda: state.device,
        setDevice=setDevice,
        getDeviceProperties=_properties,
        driverGetVersion=lambda: 13000,
        streamSynchronize=lambda stream: state.synchronized.append(stream),
        deviceSynchronize=lambda: state.synchronized.append(None),
        memcpyHostToDevice=H2D,
        memcpyDeviceToHost=D2H,
        memcpyDeviceToDevice=D2D,
        memoryTypeUnregistered=0,
        pointerGetAttributes=pointerGetAttributes,
        memsetAsync=memsetAsync,
        memcpyAsync=memcpyAsync,
        memcpy2DAsync=memcpy2DAsync,
    ),
    cublas=_module(
        "cublas",
        CUBLAS_OP_N=0,
        CUBLAS_OP_T=1,
        CUBLAS_POINTER_MODE_HOST=0,
        getPointerMode=lambda handle: state.pointer_mode,
        setPointerMode=lambda handle, mode: setattr(state, "pointer_mode", mode),
        **{f"{prefix}gemm": _gemm(char) for prefix, char in _PREFIXES.items()},
        **{f"{prefix}gemmStridedBatched": _batched_gemm(x) for prefix, x in _PREFIXES.items()},
    ),
)
cupy = _module(
    "cupy",
    cuda=_cuda,
    ndarray=ndarray,
    asarray=asarray,
    from_dlpack=from_dlpack,
    empty=lambda shape, dtype=float, order="C": ndarray(shape, dtype, order=order),
    isfinite=lambda x: asarray(np.isfinite(x._used())),
    broadcast_to=lambda array, shape: array._view(np.broadcast_to(array._host, shape)),
    fft=_module("fft", **{name: _transform(name) for name in ("fft", "ifft", "rfft", "irfft")}),
    linalg=_module(
        "linalg",
        solve=solve,
        eigvalsh=eigvalsh,
        inv=lambda a: _solver(np.linalg.inv, a),
        det=lambda a: _solver(np.linalg.det, a),
        slogdet=lambda a: _solver(np.linalg.slogdet, a),
        cholesky=lambda a: _solver(np.linalg.cholesky, a),
        svd=lambda a, full_matrices, compute_uv: _solver(
            np.linalg.svd, a, full_matrices, compute_uv
        ),
    ),
)
cupyx = _module("cupyx", errstate=errstate)
Stream.null = Stream(null=True)
state = _new_state()


@contextlib.contextmanager
def installed():
    """Inside, `import cupy` gives the stand-in, as does this. `state` starts afresh."""
    ours = {"cupy": cupy, "cupyx": cupyx}
    before = {name: sys.modules[name] for name in ours if name in sys.modules}
    vars(state).update(vars(_new_state()))
    sys.modules.update(ours)
    try:
        with mock.patch.object(runtime, "driver_library", _driver):
            yield cupy
    finally:
        for name in ours:
            sys.modules.pop(name, None)
        sys.modules.update(before)
