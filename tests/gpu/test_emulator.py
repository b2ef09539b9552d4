"""The emulator itself, on kernels written by hand: what it runs, and the faults that it finds."""

import functools

import numpy as np
import pytest

from tests import support
from tests.emulator import kernels

SOURCE = """
#define T threadIdx.x
struct __align__(16) Four { float x, y, z, w; };
extern "C" __global__ void __launch_bounds__((64) * 2) scale(
        const float *__restrict__ a, float *b, const signed char shift, const double by, int n) {
    const int i = blockIdx.x * blockDim.x + T;
    if (i < n) b[i] = sqrt(a[i]) * (float)by + shift;
}
extern "C" __global__ void unfused(double *a) { a[0] = a[0] * a[1] + a[2]; }
extern "C" __global__ void rotate(double *a, int by, int waits) {
    __shared__ double tile[96];
    a += blockIdx.x * blockDim.x;
    tile[T] = a[T];
    if (waits) __syncthreads();
    a[T] = tile[(T + by) % blockDim.x];
}
extern "C" __global__ void broadcast(double *a) {
    __shared__ double first;
    if (T == 0) first = 1;
    a[T] = first;
}
extern "C" __global__ void total(const double *a, double *sum, int *blocks, int *winner) {
    __shared__ double partial[32];
    double x = a[blockIdx.x * blockDim.x + T];
    for (int distance = 16; distance; distance /= 2) x += __shfl_down_sync(~0u, x, distance);
    if (T % 32 == 0) partial[T / 32] = x;
    __syncthreads();
    if (T < blockDim.x / 32) atomicAdd(sum, partial[T]);
    if (T == 0) atomicAdd(blocks, 1);
    if (atomicCAS(winner, 0, 7) == 0) atomicAdd(winner + 1, 1);
}
extern "C" __global__ void shift(int *a) { a[T] = __shfl_down_sync(~0u, a[T], 3); }
extern "C" __global__ void vector(float *a, long long at) {
    Four four = *(Four *)&a[at];
    a[0] = four.x + four.w;
}
extern "C" __global__ void skips_barrier(int who) { if (T != who) __syncthreads(); }
extern "C" __global__ void two_barriers(int who) {
    if (T == who) __syncthreads();
    else __syncthreads();
}
extern "C" __global__ void skips_shuffle(int who) { if (T != who) __shfl_down_sync(~0u, 1, 1); }
"""


@pytest.fixture(scope="module")
def module():
    support.require("g++")
    return kernels.Module(kernels.build(SOURCE))


@pytest.fixture
def launch(module):
    def run(name, grid, block, *args):
        args = [np.int32(x) if type(x) is int else x for x in args]
        values = [np.array(x.ctypes.data if isinstance(x, np.ndarray) else x) for x in args]
        module.launch(name, grid, block, [value.ctypes.data for value in values])

    return run


def test_arguments_and_float_overloads(module, launch):
    a, b = np.arange(250, dtype="f4"), np.zeros(256, "f4")
    launch("scale", 3, 100, a, b, np.int8(-3), 1.1, 250)
    np.testing.assert_array_equal(b, [*np.sqrt(a) * 1.1 - 3, *[0] * 6])
    assert module.parameter_sizes("scale") == [8, 8, 1, 8, 4]


def test_no_fused_multiply_add(launch):
    launch("unfused", 1, 1, a := np.array([0.1, 10, -1]))
    assert a[0] == 0


@pytest.mark.parametrize("block", [2, 33, 96])
@pytest.mark.parametrize("by", [1, -1])
def test_a_barrier_is_needed_and_enough(launch, block, by):
    given = support.sample((3, block))
    launch("rotate", 3, block, right := given.copy(), by % block, 1)
    np.testing.assert_array_equal(right, np.roll(given, -by, axis=1))
    launch("rotate", 3, block, wrong := given.copy(), by % block, 0)
    assert np.isnan(wrong).any(axis=1).all()


def test_the_first_thread_does_not_run_first(launch):
    launch("broadcast", 1, 32, a := np.zeros(32))
    assert np.isnan(a[1:]).all()


@pytest.mark.parametrize("flags", [(), ("-DPORTABLE",)])
def test_shuffles_and_atomics(launch, monkeypatch, flags):
    monkeypatch.setattr(kernels, "_launcher", functools.partial(kernels._launcher, *flags))
    a, total, blocks, winner = np.arange(3072.0), np.zeros(1), np.zeros(1, "i4"), np.zeros(2, "i4")
    launch("total", 3, 1024, a, total, blocks, winner)
    assert (total[0], blocks[0], *winner) == (a.sum(), 3, 7, 1)


def test_a_shuffle_stays_in_its_warp(launch):
    launch("shift", 1, 64, a := np.arange(64, dtype="i4"))
    assert list(a) == [t + 3 * (t % 32 < 29) for t in range(64)]


@pytest.mark.parametrize("name", ["skips_barrier", "two_barriers", "skips_shuffle"])
def test_divergence(launch, name):
    for who in range(64):
        with pytest.raises(kernels.Fault, match=f"{name}.*(only some threads|partial warp).*line"):
            launch(name, 1, 64, who)
    launch(name, 2, 64, 64)


@pytest.mark.parametrize(
    "message, arguments",
    [
        ("partial warp", ("shift", 1, 48, np.zeros(48, "i4"))),
        ("1 to 128 threads, not 129", ("scale", 1, 129)),
        ("1 to 1024 threads, not 1025", ("shift", 1, 1025)),
        ("blocks, not 0", ("shift", 0, 32)),
        ("1 arguments, not 0", ("shift", 1, 32)),
        ("no kernel named absent", ("absent", 1, 1)),
        ("outside a shared", ("rotate", 1, 97, np.zeros(97), 0, 1)),
        ("illegal address", ("shift", 1, 32, np.uint64(0))),
    ],
)
def test_faults(launch, message, arguments):
    with pytest.raises(kernels.Fault, match=message):
        launch(*arguments)


def test_vectors_must_be_aligned(launch):
    a = np.arange(12, dtype="f4")
    aligned = -a.ctypes.data % 16 // 4
    launch("vector", 1, 1, a, np.int64(aligned + 4))
    assert a[0] == 2 * aligned + 11
    with pytest.raises(kernels.Fault, match="misaligned"):
        launch("vector", 1, 1, a, np.int64(aligned + 2))


def test_builds(module):
    source = 'extern "C" __global__ void __launch_bounds__(MOST) nothing() {}'
    assert kernels.Module(kernels.build(source, ["-DMOST=7"])).most_threads("nothing") == 7
    with pytest.raises(kernels.BuildError, match="MOST"):
        kernels.build(source)
    with pytest.raises(OSError, match="loaded"):
        kernels.Module(b"not a library")
