"""Decorated calls run on the real CuPy, over a mock driver that keeps CUDA's rules.

Each test's body runs in the one process that has the mock.
"""

import functools

import numpy as np
import pytest

import dataflow as df
from tests import support
from tests.gpu.runtimes import on_mock
from tests.mock_driver.library import Kind


def scale_and_add(x, y):
    return 2 * x + y


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2


def product(a, b):
    return a @ b


@on_mock
def test_a_call_at_full_size_is_one_launch(cupy, device):
    program, x, y = df.program(scale_and_add), *(cupy.empty(2**28, "f") for _ in range(2))
    program(x, y)
    with device.tracing() as actions:
        result = program(x, y)
    (launch,) = actions
    assert launch.blocks * launch.threads >= 2**28 // 16
    assert result.data.ptr.to_bytes(8, "little") in launch.arguments
    assert launch.kernel.name in launch.kernel.image.source


@on_mock
def test_a_ufunc_of_cupy_is_counted(cupy, device):
    x = cupy.empty(8)
    x + x
    with device.counting() as counts:
        (x + x).get()
    assert counts[Kind.LAUNCH] == counts[Kind.DOWNLOAD] == counts[Kind.WAIT] == 1


@on_mock
def test_a_replayed_graph_gives_numpys_answer(cupy, device):
    program, want = df.program(smooth), support.sample(300)
    with device.emulate(), device.counting() as counts:
        got = cupy.asarray(want)
        for _ in range(6):
            program(got, 6)
            smooth(want, 6)
    assert counts[Kind.GRAPH]
    support.assert_same(got.get(), want)


@on_mock
def test_cublas_gives_numpys_answer(cupy, device):
    a, b = (np.abs(support.sample(shape)) for shape in [(3, 150, 140), (3, 140, 130)])
    with device.emulate(), device.tracing() as actions:
        support.agree_with(df.program(product, target="cuda"), product, a, b)
    assert [action.call.name for action in actions if action.call] == ["dgemmStridedBatched"]


@on_mock
def test_a_captured_call_runs_only_with_its_graph(cupy, device):
    program, x = df.program(scale_and_add), np.arange(100.0)
    with device.emulate(), cupy.cuda.Stream() as stream:
        given = cupy.asarray(x), cupy.asarray(x)
        program(*given)
        with device.counting() as counts:
            stream.begin_capture()
            result = program(*given)
            graph = stream.end_capture()
        assert not counts[Kind.LAUNCH]
        given[1].set(-x)
        graph.launch()
        support.assert_same(result.get(), x)


@on_mock
def test_what_cuda_forbids_in_a_capture_invalidates_it(cupy, device):
    runtime, earlier = cupy.cuda.runtime, cupy.cuda.Stream().record()
    raises = functools.partial(pytest.raises, runtime.CUDARuntimeError)
    for error, offend in [
        ("CaptureUnsupported", lambda stream: stream.synchronize()),
        ("CaptureUnsupported", lambda stream: runtime.deviceSynchronize()),
        ("CaptureUnsupported", lambda stream: runtime.malloc(8)),
        ("CapturedEvent", lambda stream: stream.record().synchronize()),
        ("CaptureImplicit", lambda stream: cupy.cuda.Stream.null.record()),
        ("CaptureIsolation", lambda stream: stream.wait_event(earlier)),
    ]:
        (stream := cupy.cuda.Stream()).begin_capture(runtime.streamCaptureModeGlobal)
        with raises(match=error):
            offend(stream)
        with raises(match="CaptureInvalidated"):
            stream.end_capture()


@on_mock
def test_a_fork_of_a_capture_must_be_joined(cupy, device):
    origin, other, x = cupy.cuda.Stream(), cupy.cuda.Stream(), cupy.empty(8)

    def fork():
        origin.begin_capture()
        other.wait_event(origin.record())
        x.data.memset_async(0, 8, other)

    fork()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="Unjoined"):
        origin.end_capture()
    fork()
    origin.wait_event(other.record())
    with device.counting() as counts:
        origin.end_capture().launch()
    assert counts[Kind.FILL] == 1


@on_mock
def test_a_copy_beyond_an_allocation_is_refused(cupy, device):
    runtime, host = cupy.cuda.runtime, np.zeros(2)
    with pytest.raises(runtime.CUDARuntimeError, match="InvalidValue"):
        runtime.memcpy(runtime.malloc(8), host.ctypes.data, 16, runtime.memcpyHostToDevice)
