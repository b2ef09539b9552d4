"""Whole programs through each back end."""

import os
import subprocess

import numpy as np
import pytest

import dataflow as df
from benchmarks.kernels import KERNELS
from dataflow.codegen.runtime.gpu.counts import counting
from tests import support
from tests.support import agree_with, cases, sample

FULL = bool(os.environ.get("TEST_FULL"))
# Enough for threads, and for several shares of a reduction, with remainders everywhere.
MEDIUM = {
    "jacobi_2d": (211, 307, 3),
    "heat_3d": (31, 37, 41, 3),
    "wave_packet": (50_021,),
    "softmax": (301, 523),
    "descent_step": (701, 523),
    "dense_layer": (211, 37, 307),
    "pairwise_distances": (211, 307, 3),
    "edit_distances": (101, 103),
}
every_kernel = pytest.mark.parametrize("kernel", [KERNELS[name] for name in MEDIUM], ids=MEDIUM)


def medium(kernel):
    return kernel.inputs(np.random.default_rng(1), *MEDIUM.get(kernel.name, kernel.small_sizes))


def agree_on(target, function, *args, **settings):
    agree_with(df.program(function, target=target, **settings), function, *args)


@every_kernel
def test_kernels_in_the_interpreter(kernel):
    graph = df.program(kernel.function).graph(*kernel.small())
    agree_with(graph.run, kernel.function, *kernel.small())


@every_kernel
def test_kernels(target, kernel):
    program = df.program(kernel.function, target=target, threads=3)
    for args in (kernel.small(), medium(kernel)):
        agree_with(program, kernel.function, *args)


@every_kernel
def test_the_device_does_the_work(kernel):
    """The host's steps do not grow with the arrays, and the widest launch does."""
    support.require("opencl")
    with counting() as counts:
        df.program(kernel.function, target="opencl")(*medium(kernel))
    assert counts.uploads + counts.waits + counts.copies <= 10
    assert 1 <= counts.launches <= 20
    assert counts.widest > 100


def assert_compiles_as_cuda(source, folder):
    support.require("nvrtc")
    assert support.nvrtc_cubin(source)
    support.require("nvcc")
    (folder / "k.cu").write_text(source)
    command = [support.find_program("nvcc"), "-arch=sm_90", "-cubin", "k.cu"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", MEDIUM if FULL else ["descent_step"])
def test_optimized_for_another_target(target, name):
    kernel = KERNELS[name]
    graph = df.program(kernel.function).graph(*medium(kernel))
    foreign = graph.optimize("cuda" if target == "cpu" else "cpu")
    agree_with(foreign.compile(target, threads=3), kernel.function, *medium(kernel))


@pytest.mark.parametrize("name", MEDIUM if FULL else ["softmax", "dense_layer"])
def test_clang(name):
    support.require("clang")
    agree_on("cpu", KERNELS[name].function, *medium(KERNELS[name]), cc="clang")


def test_split_reductions(target):
    def reductions(a, k):
        return a.sum(), a.max(), a.argmin(), a.sum(axis=0), (a > 2.999).any(), np.bincount(k)

    program = df.program(reductions, target=target, threads=3)
    a, k = sample((1009, 211)), sample(200_003, np.uint8)
    agree_with(program, reductions, a, k)
    a[700, 13] = np.nan
    agree_with(program, reductions, a, k)


def test_a_long_float32_sum_is_accurate(target):
    a = np.full(2**24 + 2**20, 0.1, np.float32)
    total = df.program(lambda a: a.sum(), target=target)(a)
    assert total == pytest.approx(a.sum(dtype=float), rel=2e-5)


@pytest.mark.parametrize("place", [0, 123_456, -1])
def test_a_check_fails_in_parallel_code(target, place):
    def gather(a, where):
        return np.sin(a[where])

    program = df.program(gather, target=target, threads=3)
    a, where = sample(50), np.arange(300_000) % 50
    code = program.graph(a, where).optimize(target).code(target)
    parallel = code.partition("df_task0_run" if target == "cpu" else "df_kernel0")[2]
    assert "df_fail(" in parallel
    where[place] = 10**12
    with pytest.raises(IndexError, match=str(10**12)) as raised:
        program(a, where)
    assert "a[where]" in raised.value.__notes__[0]
    where[place] = -50
    agree_with(program, gather, a, where)


def test_many_private_arrays(target):
    def tables(a):
        for i in df.map[0 : len(a)]:
            rows = [np.empty(250) for _ in (None,) * 20]
            for row in rows:
                row[0] = a[i]
                for j in range(1, 250):
                    row[j] = row[j - 1] + j
            total = 0.0
            for row in rows:
                total += row[i % 250]
            a[i] = total

    agree_on(target, tables, sample(300))


def test_each_iteration_has_its_own_temporary(target):
    def correlate(a):
        out = np.empty(len(a))
        for i in df.map[0 : len(a)]:
            running = np.cumsum(a * a[i])
            out[i] = running[::-1] @ running
        return out

    agree_on(target, correlate, sample(300), threads=3)
    assert df.program(correlate).graph(sample(300)).code("opencl").count("__kernel") == 1


def awkward(int, kernel, threadIdx, NAN, π, _, df_i64, a, A, a_, a_1, restrict, call, M_PI):
    for df_thread in range(len(int)):
        float = local = pool = int[df_thread] + kernel * threadIdx - NAN
        int[df_thread] = float * π + local * _ + pool * df_i64 + a - A * a_ + a_1 / restrict
    exp = linux = errno = np.exp(int / 1000) + call
    return exp + linux * errno * M_PI


AWKWARD = (sample(5), *(1.0 + k for k in range(13)))


def test_awkward_names(target):
    agree_on(target, awkward, *AWKWARD)
    agree_with(df.program(awkward).graph(*AWKWARD).compile(target), awkward, *AWKWARD)


def test_awkward_names_in_cuda(tmp_path):
    assert_compiles_as_cuda(df.program(awkward).graph(*AWKWARD).code("cuda"), tmp_path)


def running_total(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total, a * a - b


def test_strict_math_is_exact(target):
    a, b = sample(40_000), sample(40_000, seed=1)
    got, want = df.program(running_total, target=target, math="strict")(a, b), running_total(a, b)
    assert got[0] == want[0]
    np.testing.assert_array_equal(got[1], want[1])


@pytest.mark.parametrize("math", ["default", "fast"])
def test_other_math_modes(target, math):
    agree_on(target, running_total, sample(40_000), sample(40_000, seed=1), math=math)
    assert np.float64(5e-324) * np.float64(2) > 0, "loading the code changed the processor's mode"


def test_every_scalar_type_is_passed(target):
    def add(a, *scalars):
        return [a + scalar for scalar in scalars], scalars

    scalars = [np.dtype(code).type(3) for code in "?bhilqBHILefdFD"]
    agree_on(target, add, sample(3, np.int8), *scalars, 3, 2.5, 1j)


def assign(a, b):
    a[...] = b


@cases(
    (assign, np.zeros((4, 3)), sample((4, 3))[::-1]),
    (assign, np.zeros((4, 3)), np.broadcast_to(sample(3), (4, 3))),
    (assign, np.zeros((4, 3)), np.lib.stride_tricks.sliding_window_view(sample(6), 3)),
    (assign, np.zeros((4, 7))[:, :3], sample((4, 5))[:, 2:]),
    (lambda a: (a[::-1].copy(), a[:, 1:].copy(), a[1::2].copy(), a[4:].copy()), sample((4, 3))),
    (lambda a, k: a[::k].copy(), sample((4, 3)), -2),
    (lambda a: (a[..., ::-1], a[..., 1:]), sample((1,) * 40 + (3,))),
)
def test_copies_and_views(target, function, args):
    agree_with(df.program(function).graph(*args).compile(target), function, *args)


STATE = np.zeros(3)


def test_a_callback_reaches_arrays_by_another_route(target):
    given = np.ones(3)

    @df.callback
    def advance():
        STATE[:] += given
        given[:] = 7

    def step(a):
        a *= 2
        STATE[:] = a + 1
        advance()
        return STATE * a

    assert df.program(step, target=target)(given).tolist() == [35] * 3
    assert (STATE.tolist(), given.tolist()) == ([5] * 3, [7] * 3)


def test_the_same_graph_gives_the_same_source():
    script = """if True:
        import dataflow as df
        from benchmarks.kernels import KERNELS
        kernel = KERNELS["softmax"]
        graph = df.program(kernel.function).graph(*kernel.small())
        print(*(graph.optimize(target).code(target) for target in ("cpu", "opencl")))"""
    assert support.python(script, PYTHONHASHSEED="1") == support.python(script, PYTHONHASHSEED="2")


def test_a_range_may_span_more_than_64_bits_or_end_at_their_limit(target):
    def total(first, last, out):
        result = np.uint8(0)
        for k in range(first, last):
            result ^= np.uint8(k & 7)
        for k in range(first, last):
            out[k - first] = k % 5
        return result

    def running(last, out):
        result = 0
        for k in range(5, last):
            result += k & 7
        for k in range(5, last):
            result += k & 3
            out[k] = result
        return result

    compiled = df.program(total, target=target)
    at_the_limit = [(2**63 - length, 2**63 - 1) for length in (40, 100_004)]
    for ends in ((3, 100), (2**62 + 9, -(2**62) - 9), (2**63 - 1, -(2**63)), *at_the_limit):
        agree_with(compiled, total, *ends, np.zeros(100_003))
    for last in 3000, -(2**63):
        agree_with(df.program(running, target=target), running, last, np.zeros(3000))
