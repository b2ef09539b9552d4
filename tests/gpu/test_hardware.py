"""What only a real GPU shows: waits between streams, other libraries' arrays, and exports.

`make gpu-check` runs these. The work is long enough that a missing wait gives a wrong value.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dataflow as df
from tests import support
from tests.cases import APPS
from tests.export import harness, on_device
from tests.export import test_programs as programs
from tests.export.test_apps import rows
from tests.support import assert_same, sample

pytestmark = [
    pytest.mark.skipif(os.environ.get("TEST_TARGET") != "cuda", reason="needs an NVIDIA GPU"),
    pytest.mark.usefixtures("target"),
    pytest.mark.parametrize("target", ["cuda"], indirect=True),
]
SIZE, STEPS = 2**22, 60


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def mixed(a, steps):
    b = a + 1
    for _ in range(steps):
        b = b[::-1] * 0.5 + a
    return b


def test_work_follows_the_current_stream(cupy):
    program, a = df.program(mixed), sample(SIZE)
    want, source = mixed(a, STEPS), cupy.asarray(a)
    for _ in range(5):  # the later calls replay a graph
        with cupy.cuda.Stream(non_blocking=True):
            given = cupy.zeros(SIZE)
            for _ in range(50):
                given[...] = 0
            given[...] = source
            assert_same(program(given, STEPS).get(), want)


def test_threads_with_a_stream_each(cupy):
    program = df.program(mixed)

    def work(seed):
        a = sample(SIZE // 8, seed=seed)
        want = mixed(a, STEPS)
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(10):
                assert_same(program(cupy.asarray(a), STEPS).get(), want)
                assert_same(df.program(mixed, target="cuda")(a, STEPS), want)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_captured_call_runs_with_its_graph(cupy):
    program, given = df.program(mixed), cupy.asarray(sample(SIZE))
    program(given, 1)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        result = program(given, STEPS)
        graph = stream.end_capture()
        given.set(later := sample(SIZE, seed=1))
        graph.launch()
        assert_same(result.get(), mixed(later, STEPS))


def test_tensors_follow_their_stream(torch):
    program, a = df.program(mixed), sample(SIZE)
    want, source = mixed(a, STEPS), torch.from_numpy(a).cuda()
    torch.cuda.synchronize()
    for _ in range(5):
        with torch.cuda.stream(torch.cuda.Stream()):
            given = torch.zeros_like(source)
            for _ in range(50):
                given.zero_()
            assert_same(program(given.copy_(source), STEPS).cpu().numpy(), want)


def test_views_of_tensors_and_autograd(torch):
    def update(a, b):
        a += b
        c = a * 2
        return a, a[1:, ::2].imag, c, c.T, c.real > 0, c[:0], c @ c.T

    a, b = sample((4, 6), "F"), sample((4, 6), "F", 1)
    given = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    got = df.program(update)(*given)
    assert got[0] is given[0]
    assert given[0]._version > given[1]._version
    with support.cancelling(100):
        assert_same(tuple(x.cpu().numpy() for x in got), update(a, b))
    with pytest.raises(df.DeviceError, match="no_grad"):
        df.program(update)(given[0].requires_grad_(), given[1])


def test_a_call_is_captured_by_pytorch(torch):
    program, given = df.program(mixed), torch.from_numpy(sample(SIZE)).cuda()
    program(given, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = program(given, STEPS)
    given.copy_(torch.from_numpy(later := sample(SIZE, seed=1)))
    graph.replay()
    assert_same(result.cpu().numpy(), mixed(later, STEPS))


def test_an_array_of_jax_is_read_once_it_is_ready(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    program, a = df.program(mixed), sample(SIZE, "i4")
    given = jax.numpy.asarray(a)
    program(given, 1)
    for _ in range(200):
        given = given + 1
    assert_same(program(given, 3).get(), mixed(a + 200, 3))


def test_a_table_outlives_the_work_of_another_stream(cupy):
    def weighted(a, steps):
        for _ in range(steps):
            a = a[::-1] * 0.5 + table
        return a

    program, a, table = df.program(weighted), sample(SIZE), sample(SIZE, seed=1)
    want, given = weighted(a, STEPS), cupy.asarray(a)
    program(given, 1)
    with cupy.cuda.Stream(non_blocking=True) as other:
        result = program(given, STEPS)
    table[...] = 0
    program(given, 1)
    other.synchronize()
    assert_same(result.get(), want)


def test_the_process_goes_on_after_each_error(cupy):
    def gathered(a, index, size):
        return np.cumsum(a[index].sum() + np.arange(size))[-1]

    program, a = df.program(gathered), cupy.arange(9.0)
    with pytest.raises(IndexError):
        program(a, cupy.array([1, 2**40]), 3)
    with pytest.raises(df.DeviceError, match="memory"):
        program(a, cupy.array([1]), 2**37)
    assert program(a, cupy.array([1, 2]), 3) == 12


def test_more_than_2_to_the_32_elements(cupy):
    def marked(a):
        a[1::2] += 1
        return a.sum(), a.argmax()

    a = cupy.zeros(2**32 + 6, "u1")
    a[-2] = 5
    assert df.program(marked)(a) == (2**31 + 8, 2**32 + 4)


@pytest.mark.parametrize("name", APPS)
@support.cancelling(support.largest)
def test_exported_apps(name, tmp_path):
    harness.agree(tmp_path, "cuda", rows([name]))


def test_exports_on_arrays_of_the_device(tmp_path):
    chosen = [programs.ROWS[-1], programs.PRODUCTS, *programs.LIBRARIES[1:3]]
    harness.agree(tmp_path, "cuda", chosen, optimize=False, caller=on_device.CudaCall)
