"""Stream capture, PyTorch's tensors and DLPack, on the real CuPy over the mock driver."""

import ctypes
import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow import dispatch
from tests.gpu import torch_stand_in
from tests.gpu.runtimes import on_mock
from tests.mock_driver.library import Kind
from tests.support import assert_same, sample

TABLE = sample(50, seed=3)


@df.program
def rolled(a, steps):
    b = a * TABLE
    for _ in range(steps):
        b = b[::-1] * 0.5 + a
    return b + 1


@df.program
def bump(a):
    a += 1


@on_mock
def test_a_long_call_is_captured_and_its_graph_keeps_what_it_uses(cupy, device):
    with device.emulate():
        given = cupy.asarray(sample(50))
        rolled(given, 1)
        with cupy.cuda.Stream() as stream:
            with device.counting() as counts:
                stream.begin_capture()
                result = rolled(given, 200)
                graph = stream.end_capture()
            assert counts[Kind.LAUNCH] == counts[Kind.WAIT] == 0
            gc.collect()
            later = [cupy.asarray(np.zeros(50)) for _ in range(4)]
            given.set(sample(50, seed=1))
            graph.launch()
            assert_same(result.get(), rolled.__wrapped__(sample(50, seed=1), 200))
            assert not any(x.get().any() for x in later)


@on_mock
def test_a_captured_version_outlives_a_change_of_its_globals(cupy, device):
    """A stale version is dropped, which would unload the kernels of the graph."""

    @df.program
    def shift(a):
        a += step

    step, given = 1, cupy.empty(50)
    shift(given)
    [kernels] = (
        weakref.ref(x.functions) for x in shift._state("cuda").versions[0].run.plans.values()
    )
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        shift(given)
        stream.end_capture()
    with mock.patch.object(dispatch, "_KEPT", 1):
        step = 2
        shift(given)
    gc.collect()
    assert kernels()


@on_mock
def test_a_call_that_is_not_all_kernels_is_refused_and_leaves_the_capture_valid(cupy, device):
    first, given = df.program(lambda a: a[0]), cupy.empty(50)
    first(given)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(df.DeviceError, match="waits for a result"):
            first(given)
        with pytest.raises(df.DeviceError, match="sends data from the host"):
            df.program(lambda a, b: a + b)(given, sample(50))
        with pytest.raises(df.DeviceError, match="uses cuFFT"):
            df.program(lambda a: np.fft.rfft(a))(given)
        interface = given.__cuda_array_interface__ | {"stream": stream.ptr}
        with pytest.raises(df.DeviceError, match="neither CuPy nor PyTorch"):
            bump(Described(interface))
        stream.end_capture()


class Described:
    def __init__(self, interface):
        self.__cuda_array_interface__ = interface


@on_mock
def test_tensors_come_out_on_their_stream_with_no_wait(cupy, device):
    @df.program
    def update(a, b):
        a += b
        c = a * 2
        return a, a[1:, ::2].imag, c, c.T, c.real > 0, c[:0]

    a, b, stream = sample((4, 6), "F"), sample((4, 6), "F", 1), cupy.cuda.Stream()
    with torch_stand_in.installed(stream) as torch, device.emulate():
        given, pool = (torch.tensor(a), torch.tensor(b)), cupy.get_default_memory_pool()
        gc.collect()
        used = pool.used_bytes()
        with device.tracing() as actions:
            got = update(*given)
        assert pool.used_bytes() == used
    work = {(x.kind, x.stream) for x in actions if x.kind != Kind.ALLOCATE}
    assert work == {(Kind.LAUNCH, stream.ptr)}
    assert cupy.cuda.get_current_stream().ptr == 0
    assert got[0] is given[0]
    assert got[1].untyped_storage() is given[0].untyped_storage()
    assert got[2].untyped_storage() is got[3].untyped_storage()
    assert [x._version for x in given] == [1, 0]
    assert_same(tuple(x.on_host() for x in got), update.__wrapped__(a, b))


@on_mock
def test_tensors_mix_with_cupy_arrays_and_may_overlap(cupy, device):
    @df.program
    def shift(to, origin, other):
        to += origin + other
        return origin[1:], other[1:]

    a, b = sample(51), sample(50, seed=1)
    with torch_stand_in.installed(cupy.cuda.Stream()) as torch, device.emulate():
        whole, other = torch.tensor(a), cupy.asarray(b)
        with device.counting() as counts:
            rest, view = shift(*(whole.as_strided((50,), (1,), k) for k in (1, 0)), other)
    assert counts[Kind.WAIT] == 0
    assert whole._version > 0
    want = shift.__wrapped__(a[1:], a[:-1], b)
    assert_same((rest.on_host().copy(), view.get(), whole.on_host()), (*map(np.copy, want), a))


@on_mock
def test_what_tensors_cannot_express_is_an_error(cupy, device):
    with torch_stand_in.installed(cupy.cuda.Stream()) as torch:
        with pytest.raises(df.DeviceError, match="negative stride"):
            df.program(lambda a: a[::-1])(torch.tensor(sample(5)))
        assert cupy.cuda.get_current_stream().ptr == 0
        for changes, message in [
            ({"dtype": torch.bfloat16}, "no dtype bfloat16"),
            ({"is_conj": lambda: True}, "lazy conjugate"),
            ({"requires_grad": True}, "no_grad"),
        ]:
            vars(given := torch.tensor(sample(5))).update(changes)
            with pytest.raises(df.DeviceError, match=message):
                bump(given)
        torch.is_grad_enabled = lambda: False
        bump(given)


class Flagged:
    """Exports a CuPy array by DLPack alone, with some flags set."""

    def __init__(self, array, flags):
        self.array, self.flags = array, flags

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        kind = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
        header = kind(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(header + 24).value = self.flags
        return capsule


@on_mock
def test_dlpacks_read_only_flag_is_honoured(cupy, device):
    with device.emulate():
        given = cupy.asarray(sample(50))
        bump(Flagged(given, 0))
        with pytest.raises(ValueError, match="read-only"):
            bump(Flagged(given, 1))
        assert_same(rolled(Flagged(given, 1), 2).get(), rolled.__wrapped__(sample(50) + 1, 2))
