"""The traps of OpenCL C and CUDA that the generated kernels must avoid."""

import re

import numpy as np
import pytest

import dataflow as df
from tests import support
from tests.gpu import programs
from tests.gpu.programs import KINDS, places
from tests.gpu.runtimes import on_both
from tests.graphs import traced
from tests.support import agree_raising_with, agree_with, sample

F32 = np.float32


def test_the_fp64_pragma_comes_with_doubles_and_float32_literals_carry_f():
    def scaled(a):
        return a * 0.1 + 3

    assert "cl_khr_fp64" in traced(scaled, sample(9)).optimize("opencl").code("opencl")
    source = traced(scaled, sample(9, F32)).optimize("opencl").code("opencl")
    assert "cl_khr_fp64" not in source
    assert "double" not in source
    literals = re.findall(r"\b(?:0x[\da-f.]+p[-+]?\d+|\d+\.\d*(?:e[-+]?\d+)?)(f?)", source)
    assert set(literals) == {"f"}


@on_both
def test_a_comparison_in_vector_lanes_gives_1(gpu):
    def tested(a, b):
        return a < b, np.isnan(a) + np.int32(1)

    a, b = sample(1031, F32), sample(1031, F32, 1)
    a[::3] = np.nan
    graph = traced(tested, a, b).optimize(gpu.target)
    assert "vector reads" in graph.report
    agree_with(compiled := graph.compile(gpu.target), tested, a, b)
    assert set(compiled(a, b)[0].view(np.uint8)) == {0, 1}


@on_both
@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_shift_counts_do_not_wrap(gpu, dtype):
    def shifted(a, by):
        return a << by, a >> by

    agree_with(gpu.program(shifted), shifted, sample(130, dtype), np.arange(130, dtype=dtype))


@on_both
def test_rows_of_3_stay_packed(gpu):
    def moved(points):
        return points + points[0]

    program = df.program(moved, target=gpu.target, force_swizzle=True)
    agree_with(program, moved, sample((50, 3), F32))


@on_both
@pytest.mark.parametrize("offset", range(4))
def test_vectors_start_at_any_element_of_a_buffer(gpu, offset):
    x, y = sample(1040, F32), sample(1040, F32, 1)
    result = df.program(programs.axpy)(gpu.put(x)[offset:][:1031], gpu.put(y)[:1031])
    support.assert_same(gpu.get(result), programs.axpy(x[offset:][:1031], y[:1031]))


@on_both
@pytest.mark.parametrize("dtype", [F32, np.float64])
def test_nan_does_not_hang_an_atomic_update(gpu, dtype):
    weights = sample(500, dtype)
    weights[::40] = np.nan
    for function in (programs.deposit, programs.peaks):
        program = df.program(function, target=gpu.target, enable_atomic_add=True)
        agree_with(program, function, sample(11, dtype), places(500, 11), weights)


@on_both
@pytest.mark.parametrize("function", [programs.deposit, programs.peaks])
def test_64_bit_integer_atomics_need_only_the_base_extension(gpu, function):
    given = sample(11, np.int64), places(500, 11), sample(500, np.int64) << 40
    graph = traced(function, *given).optimize(gpu.target)
    source = graph.code(gpu.target)
    assert ("cl_khr_int64_base_atomics" in source) == (gpu.target == "opencl")
    assert "df_atomic" in source
    assert not re.search("extended|atom_m(in|ax)", source)
    agree_with(graph.compile(gpu.target), function, *given)


@on_both
def test_every_thread_reaches_a_barrier_after_a_failed_check(gpu):
    where = places(200, 9).reshape(5, 40)
    where[3, 17] = 9
    agree_raising_with(
        gpu.program(programs.gathered_rows), IndexError, programs.gathered_rows, sample(9), where
    )


@pytest.mark.slow
def test_the_source_is_the_same_in_every_process():
    script = (
        "import hashlib, dataflow as df\n"
        "from tests.gpu.programs import KINDS\n"
        "for function, args, settings in list(KINDS.values())[::%d]:\n"
        "    graph = df.program(function).graph(*args).optimize('opencl', **settings)\n"
        "    print(hashlib.sha256(graph.code('opencl').encode()).hexdigest())"
    )
    forwards = support.python(script % 1, PYTHONHASHSEED="1").split()
    backwards = support.python(script % -1, PYTHONHASHSEED="2").split()
    assert forwards == backwards[::-1]
    assert len(forwards) == len(KINDS)


@on_both
def test_integers_past_32_bits_need_no_second_build(gpu):
    def hashed(a, seed):
        for i in df.map[0 : a.shape[0]]:
            if (i * 2654435761 + seed) % 2**33 < 2**32:
                a[i] = (i * i * i * 1000003) >> 3

    program = gpu.program(hashed)
    agree_with(program, hashed, np.zeros(3000, np.int64), -(2**40))
    (plan,) = program._state(gpu.target).versions[0].run.plans.values()
    assert not any(general[0] for general, _ in plan.functions.table)
