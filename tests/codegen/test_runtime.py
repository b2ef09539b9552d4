"""Memory, threads and processes around a compiled call."""

import ctypes
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.runtime.cpu import entry
from dataflow.codegen.toolchain import build
from tests import support
from tests.support import assert_same, sample


def halves(a, k):
    for _ in range(3):
        a = np.roll(a, 1) * 2
    return a[: len(a) // 2], a[::-1], a[k], {"total": a.sum()}


def test_results_outlive_later_calls_and_the_program(target):
    program = df.program(halves, target=target)
    results = [program(sample(100, seed=seed), 1)[:2] for seed in range(12)]
    del program
    gc.collect()
    assert_same(results, [halves(sample(100, seed=seed), 1)[:2] for seed in range(12)])


def test_a_view_keeps_its_argument_alive(target):
    tail = df.program(lambda a: a[1:], target=target)(sample(100_000))
    np.full(100_000, 5.0)  # it would take over the memory
    assert_same(tail, sample(100_000)[1:])


def test_an_array_after_thousands_of_arguments():
    def tail(*given):
        return given[-1][1:]

    assert_same(df.program(tail, max_arguments=5000)(*[1.0] * 4100, sample(3)), sample(3)[1:])


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_nothing_leaks(target):
    @df.callback
    def inspect(a, k):
        if k < 0:
            raise KeyError(k)

    def work(a, k, scale):
        b = a * scale
        inspect(b, k)
        return halves(b, k), a, a[1:]

    program, a, scale = df.program(work, target=target), sample(2**17), np.float32(2)

    def call_often(times):
        for _ in range(times):
            program(a, 1, scale)
            for k in (-1, len(a)):
                with pytest.raises(LookupError):
                    program(a, k, scale)
        gc.collect()
        return [sys.getrefcount(x) for x in (a, scale, a.dtype, scale.dtype)]

    references, size = call_often(10), resident_bytes()
    assert call_often(100) == references
    assert resident_bytes() - size < 40 * a.nbytes


@pytest.mark.parametrize("size", [2**25, 2**29])
def test_an_absurd_size(target, size):
    program = df.program(lambda n: np.ones((n, n)), target=target)
    with pytest.raises(MemoryError):
        program(size)
    assert_same(program(2), np.ones((2, 2)))


def norms(a):
    return np.sqrt((np.sin(a) ** 2).sum(axis=1))


def test_calls_from_several_threads(target):
    program = df.program(norms, target=target, threads=3)
    inputs = [sample((200 + k, 100), seed=k) for k in range(40)]
    with ThreadPoolExecutor(5) as threads:
        assert_same(list(threads.map(program, inputs)), list(map(norms, inputs)))


FORK = """if True:
    import os, signal, sys
    import dataflow as df
    from tests.codegen.test_runtime import norms, sample

    program, a = df.program(norms, target=sys.argv[1], threads=3), sample((300, 100))
    before = program(a)
    if not os.fork():
        signal.alarm(60)
        try:
            print((program(a) == before).all(), flush=True)
        except df.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    print(os.wait()[1], (program(a) == before).all())"""


def test_fork_after_a_parallel_call():
    assert support.python(FORK, "cpu").split() == ["True", "0", "True"]


def test_fork_after_using_opencl():
    support.require("opencl")
    printed = support.python(FORK, "opencl")
    assert "spawn" in printed
    assert printed.endswith("0 True\n")


MAIN = """
int printf(const char *, ...);
int main(void) {
    static double a[300 * 200];
    for (int k = 0; k < 300 * 200; k++) a[k] = k % 7 - 3;
    for (df_i64 k = 1; k < 1000; k *= 999) {
        df_value values[1];
        df_call call = {.values = values};
        df_enter(&call, (df_i64[]){(df_i64)a, 300, 200, 200, 1, k, 0});
        printf("%d ", call.failure > 0);
        if (call.failure) continue;
        for (int i = 0; i < values->shape[0]; i++) printf("%.17g ", ((double *)values->data)[i]);
        df_release(&values->owner);
    }
}
"""


@pytest.mark.parametrize("threads", [[], ["-fopenmp"]], ids=["serial", "openmp"])
def test_the_file_runs_on_its_own_under_sanitizers(tmp_path, threads):
    def mixed(a, k):
        square = a.T @ np.tanh(a)
        found = square[0]
        for row in square[:3]:
            positive = row[row > 0]
            positive[...] = positive[::-1].cumsum()
            found = np.concatenate([found, positive])
        return found * a[k, 0] + (a.astype(np.int32) << 30).sum() // -7

    support.require("gcc")
    a = (np.arange(300 * 200.0) % 7 - 3).reshape(300, 200)
    (tmp_path / "main.c").write_text(df.program(mixed).graph(a, 1).optimize().code() + MAIN)
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *threads]
    for command in (["gcc", *flags, "main.c", "-lm"], ["./a.out"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert_same(np.array(done.stdout.split(), float), np.array([0, *mixed(a, 1), 1]))


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(df.CompileError, match=r"(?s)'absent-cc' was not found.*DATAFLOW_CC"):
        df.program(norms, cc="absent-cc")(sample((2, 3)))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(df.CompileError, match=r"(?s)No C compiler.*apt install gcc"):
        df.program(norms)(sample((2, 3)))


def test_a_failed_build_keeps_its_source():
    with pytest.raises(df.CompileError, match="error") as raised:
        build.library("this is not C", [])
    assert Path(raised.value.advice.split()[-1].rstrip(".")).read_text() == "this is not C"


def test_no_opencl_device(tmp_path):
    with pytest.raises(df.DeviceError, match="No usable OpenCL device"):
        df.program(norms, target="opencl", opencl_device="absent")(sample((2, 3)))
    script = """if True:
        import sys, dataflow as df
        from tests.codegen.test_runtime import norms, sample
        import pyopencl
        def none():
            raise pyopencl.LogicError("PLATFORM_NOT_FOUND_KHR")
        pyopencl.get_platforms = none
        for _ in range(2):
            try:
                df.program(norms, target="opencl")(sample((2, 3)))
            except df.DeviceError as error:
                print(error)
            sys.modules["pyopencl"] = None"""
    printed = support.python(script)
    assert "apt install pocl-opencl-icd" in printed
    assert "pip install pyopencl" in printed


def test_large_blocks_are_used_again_but_never_while_they_are_seen():
    @df.program
    def shifted(a, by):
        return a + by

    a = np.zeros(1 << 19)
    first, second = shifted(a, 1.0), shifted(a, 2.0)
    address, view = first.ctypes.data, second[::2]
    del first, second
    third, fourth = shifted(a, 3.0), shifted(a, 4.0)
    assert third.ctypes.data == address
    assert [set(x) for x in (view, third, fourth)] == [{2}, {3}, {4}]


def test_little_is_kept_between_calls(tmp_path):
    code = """
import numpy as np, dataflow as df
from benchmarks import memory

ones = df.program(lambda n: np.ones(n))
ones(8)
before = memory.held()
results = [ones(n) for n in range(1 << 20, 1 << 22, 1 << 18)]
del results
memory.ctypes.CDLL(None).malloc_trim(0)
print(memory._status("RssAnon") - before, memory.held() - before)
"""
    (script := tmp_path / "kept.py").write_text(code)
    kept, left = map(int, support.python(script).split())
    assert left < 8 << 20 < kept < 72 << 20


def test_another_abi_of_numpy_is_refused(monkeypatch):
    runtime = entry.runtime()
    version = ctypes.CFUNCTYPE(ctypes.c_uint)(lambda: 0x03000000)
    table = (ctypes.c_void_p * 1)(ctypes.cast(version, ctypes.c_void_p))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(table, None, None)
    monkeypatch.setattr(entry, "_started", [])  # a second copy is loaded, and then refused
    monkeypatch.setattr(np._core._multiarray_umath, "_ARRAY_API", capsule)
    with pytest.raises(df.CompileError, match="the version of NumPy's ABI is unknown"):
        entry.runtime()
    monkeypatch.undo()
    assert entry.runtime() is runtime


def test_another_layout_is_refused(monkeypatch):
    def with_longer_heads(source, flags, library=build.library):
        return library(source, [*flags, f"-DDF_OBJECT_HEAD={object.__basicsize__ + 8}"])

    monkeypatch.setattr(entry, "_started", [])
    monkeypatch.setattr(build, "library", with_longer_heads)
    with pytest.raises(df.CompileError, match="the layout of a tuple is unknown"):
        entry.runtime()


def test_the_dispatcher_for_free_threading_notices_changes(monkeypatch):
    def scaled(x):
        return x * factors[0]

    monkeypatch.setattr(entry, "_started", [])
    monkeypatch.setattr(entry, "IS_FREE_THREADED", True)
    factors, program = [2], df.program(scaled)
    assert [program(3), program(3)] == [6, 6]
    factors[0] = 5
    assert [program(3), program(3)] == [15, 15]
    monkeypatch.setenv("DATAFLOW_CC", "absent")
    with pytest.raises(df.CompileError, match="absent"):
        program(3)
