"""CuPy's libraries in the place of NumPy's, and the stand-in for CuPy against the real one."""

import importlib.util
import inspect
import itertools
import re
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.runtime.gpu.libraries import matmul
from tests import support
from tests.emulator import cupy as emulator
from tests.gpu.runtimes import counted, on_any_cuda
from tests.support import sample


@on_any_cuda
@pytest.mark.parametrize("dtype", "fdFD")
@support.cancelling(support.largest)
def test_matmul_calls_cublas(target, dtype):
    def times(a, b):
        return a @ b

    compiled = df.program(times).graph(sample((5, 7), dtype), sample((7, 6), dtype)).compile("cuda")
    for m, k, n in ((5, 7, 6), (0, 2, 3), (2, 0, 3), (2, 3, 0)):
        counts = counted(compiled, times, sample((m, k), dtype), sample((k, n), dtype))
        assert (counts.library_calls, counts.launches) == (1, 0)


@on_any_cuda
@support.cases(
    (lambda a, b: a @ b, sample((3, 5, 6), "f"), sample((3, 6, 7), "f", 1)),
    (lambda a, b: a @ b, sample((2, 3, 5, 6), "D"), sample((6, 7), "D", 1)),
    (lambda a, b: a @ b, sample((2, 1, 5, 6)), sample((3, 6, 7), seed=1)),
    (lambda a, b: a[::-1] @ b.swapaxes(1, 2), sample((3, 5, 6)), sample((3, 7, 6), seed=1)),
    (lambda a, b: a[:, ::2, ::2] @ b[:, ::-1], sample((3, 10, 12)), sample((3, 6, 7), seed=1)),
    (lambda a: (b := a.swapaxes(1, 2)) @ b.swapaxes(2, 3), sample((2, 5, 3, 6))),
    (lambda a, b: a @ b, sample((0, 5, 6)), sample((6, 7))),
)
@support.cancelling(support.largest)
def test_a_stack_of_products_is_one_library_call(target, function, args):
    counts = counted(df.program(function, target=target), function, *args)
    assert counts.library_calls <= 1 and counts.launches == 0


def test_the_axes_of_a_stack_are_merged_where_the_strides_allow(cuda):
    program = cuda.program(lambda a, b: a @ b)
    program(sample((2, 3, 5, 6)), sample((6, 7)))
    program(sample((2, 1, 5, 6)), sample((3, 6, 7)))
    assert cuda.state.batches == [6, 3, 3]


def test_matmul_copies_only_what_cublas_cannot_address(cuda, monkeypatch):
    def layouts(rows, columns):
        a = sample((rows, columns), seed=rows)
        padded = np.pad(a, 1)
        direct = [
            a,
            np.asfortranarray(a),
            padded[1:-1, 1:-1],
            np.asfortranarray(padded)[1:-1, 1:-1],
        ]
        others = [*support.layouts(a)[2:], a[:, ::-1]] if min(rows, columns) > 1 else []
        return [(x, 0) for x in direct] + [(x, 1) for x in others]

    made, alloc = [], emulator.alloc
    for m, k, n in ((3, 4, 5), (1, 4, 5), (3, 1, 5), (3, 4, 1)):
        for chosen in itertools.product(layouts(m, n), layouts(m, k), layouts(k, n)):
            (_, a, b), copies = zip(*chosen, strict=True)
            given = [cuda.put(x) for x, _ in chosen]
            with monkeypatch.context() as patch:
                patch.setattr(emulator, "alloc", lambda size: made.append(size) or alloc(size))
                matmul(*given)
            support.assert_same(given[0].get(), a @ b)
            assert len(made) == sum(copies)
            made.clear()


def test_no_product_is_captured_in_a_graph(cuda):
    def powers(a, x, steps):
        for _ in range(steps):
            x = np.tanh(a @ x)
        return x

    args = sample((6, 6)) / 9, sample((6, 5)), 40
    counts = counted(df.program(powers).graph(*args).compile("cuda"), powers, *args)
    assert (counts.library_calls, cuda.state.graphs) == (40, [])


@on_any_cuda
def test_a_cuda_graph_runs_on_the_callers_stream(target):
    import cupy

    def rolling(a, steps):
        for _ in range(steps):
            a[:] = np.roll(a, 1) + 1

    with cupy.cuda.Stream(non_blocking=True):
        assert counted(support.resident(rolling), rolling, sample(5000), 200).replayed


def test_a_product_does_not_overwrite_the_report(cuda):
    def cubes(a, b, c, where, steps):
        b[:] = a
        c[:] = a
        for _ in range(steps):
            np.matmul(a @ a, a, out=b)  # it frees a block of the report's size
            c[::-1] = b
        return c[where]

    args = *(sample((4, 4), "f", seed) for seed in range(3)), np.arange(3), 40
    assert counted(df.program(cubes).graph(*args).compile("cuda"), cubes, *args).library_calls


def test_a_failure_stops_products_into_arguments(cuda):
    def then_product(a, where, out):
        b = a[where]
        np.matmul(a, a, out=out)
        return b

    a, where, out = sample((40, 40)), np.arange(40), np.zeros((40, 40))
    compiled = df.program(then_product).graph(a, where, out).simplify().compile("cuda")
    assert counted(compiled, then_product, a, where, out).library_calls == 1
    with pytest.raises(IndexError):
        compiled(a, where + 1, out)
    assert not out.any()


SQUARE = sample((8, 8)) + 9 * np.eye(8)
DEFINITE = SQUARE @ SQUARE.T
COMPLEX = DEFINITE + np.triu(sample((8, 8)), 1) * 1j


@on_any_cuda
@support.cases(
    (lambda a: np.fft.fft(a), sample((3, 10), np.float32)),
    (lambda a, n: np.fft.ifft(a, n, 0, "ortho"), sample((9, 3), complex), 6),
    (lambda a: np.fft.rfft2(a[::-1]), sample((6, 7), int)),
    (lambda a: np.fft.rfft(a[1:]), sample(9)),
    (lambda a, n: (np.fft.irfft(a), np.fft.irfft(a, n), np.fft.irfft(a, 20)), sample(6, "F"), 7),
    (lambda a, b: np.linalg.solve(a, b), SQUARE.astype("f"), sample(8, int)),
    (lambda a, b: np.linalg.solve(a, b), SQUARE, sample((2, 8, 3), complex)),
    (lambda a: np.linalg.inv(a), SQUARE.astype("f")),
    (lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), SQUARE),
    (lambda a: (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)), COMPLEX),
    (lambda a: (np.linalg.eigvalsh(a), np.linalg.eigvalsh(a, "u")), COMPLEX),
    (lambda a: np.linalg.svdvals(a), sample((2, 9, 7))),
)
@support.cancelling(support.largest)
def test_routines_run_on_the_device(target, function, args):
    counts = counted(df.program(function, target=target), function, *args)
    assert counts.library_calls > 0
    assert counts.uploads == sum(isinstance(x, np.ndarray) for x in args)
    results = function(*args)
    is_several = type(results) is tuple and np.ndim(results[0]) > 0  # scalars come together
    assert counts.downloads == (len(results) if is_several else 1)
    assert emulator.state.linalg == "ignore"


@on_any_cuda
@support.cases(
    (lambda a: np.linalg.inv(a), np.ones((8, 8))),
    (lambda a: np.linalg.solve(a, a[0]), np.zeros((8, 8))),
    (lambda a: np.linalg.cholesky(a), -DEFINITE),
    (lambda a: np.linalg.svdvals(a), SQUARE * np.nan),
    (lambda a: np.linalg.inv(a) * 2, np.where(np.eye(8)[::-1], np.nan, SQUARE)),
    (lambda a: np.linalg.slogdet(a)[0] + 1, sample((0, 8, 8))),
    (lambda a: np.fft.fft(a, 4) + 1, sample((2, 0))),
    (lambda a: tuple(np.linalg.eigh(a)), DEFINITE),
    (lambda a: tuple(np.linalg.svd(a)), SQUARE),
    (lambda a: np.linalg.svd(a, compute_uv=False, hermitian=True), SQUARE),
)
def test_numpy_settles_what_cupy_would_get_wrong(target, function, args):
    program = df.program(function, target=target)
    assert counted(program, function, *args, raising=np.linalg.LinAlgError).library_calls == 0


def test_a_missing_library_is_an_error(cuda, monkeypatch):
    def missing(*args):
        raise ImportError("libcufft.so.12: cannot open shared object file")

    monkeypatch.setattr(cuda.cupy.fft, "fft", missing)
    with pytest.raises(df.DeviceError, match=r"(?s)libcufft.*ctk"):
        cuda.program(lambda a: np.fft.fft(a))(sample(8))


def parameters(real):
    """Their names. Cython writes a function's signature at the start of its docstring."""
    written = re.match(r"\s*[\w.]+\((.*?)\)( ->.*)?$", getattr(real, "__doc__", "") or "", re.M)
    if not written:
        return list(inspect.signature(real).parameters)
    return [part.partition("=")[0].split()[-1] for part in written[1].split(",") if part]


def assert_can_stand_in(ours, theirs, name):
    """So a call that the stand-in takes, by position or by keyword, means the same to CuPy."""
    own = [p for p in inspect.signature(ours).parameters.values() if p.name != "self"]
    theirs = [name for name in theirs if name != "self"]
    in_order = [p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert in_order == theirs[: len(in_order)], name
    assert {p.name for p in own if p.kind is p.KEYWORD_ONLY} <= {*theirs}, name


def test_the_stand_in_has_nothing_that_cupy_lacks():
    """The runtime runs on the stand-in, so this covers every name and keyword that it uses."""
    real, checked = pytest.importorskip("cupy"), []

    def compare(ours, theirs, path):
        for name, value in vars(ours).items():
            if name.startswith("_") or value is emulator.cupy.cuda.cublas:
                continue
            found, inner = getattr(theirs, name), f"{path}.{name}"
            checked.append(inner)
            if isinstance(value, type) and issubclass(value, Exception):
                assert issubclass(found, value.__base__), inner
            elif isinstance(value, ModuleType | type):
                compare(value, found, inner)
                if "__init__" in vars(value) and value not in MADE_BY_CUPY:
                    start = found.__init__ if value is emulator.Stream else found
                    assert_can_stand_in(value, parameters(start), inner)
            elif callable(value):
                assert_can_stand_in(value, parameters(found), inner)
            elif isinstance(value, int):
                assert value == found, inner

    compare(emulator.cupy, real, "cupy")
    compare(emulator.cupyx, importlib.import_module("cupyx"), "cupyx")
    assert "cupy.cuda.graph.Graph.launch" in checked
    for kind, names in {
        real.ndarray: "shape dtype size ndim strides data __setitem__ __bool__ __dlpack_device__",
        real.cuda.MemoryPointer: "ptr device_id __add__",
        real.cuda.function.Function: "ptr __call__",
        real.cuda.Stream: "__enter__",
        real.cuda.Device: "__enter__",
    }.items():
        assert set(names.split()) <= set(dir(kind))
    binary = Path(importlib.util.find_spec("cupy_backends.cuda.api.runtime").origin).read_bytes()
    assert all(key.encode() in binary for key in emulator.cupy.cuda.runtime.getDeviceProperties(0))


MADE_BY_CUPY = (emulator.Function, emulator.Graph)


def test_the_stand_in_has_nothing_that_cupys_cublas_lacks():
    """That module cannot be imported without cuBLAS, but its file holds the signatures."""
    real = pytest.importorskip("cupy")
    assert "'cublas'" in inspect.getsource(real.cuda.__getattr__)
    binary = Path(importlib.util.find_spec("cupy_backends.cuda.libs.cublas").origin).read_bytes()
    used = Path(real.__file__).with_name("cublas.py").read_text()
    for name, value in vars(emulator.cupy.cuda.cublas).items():
        if callable(value):
            written = re.search(rb"\0(%b\(.*?\))" % name.encode(), binary)[1].decode()
            theirs = parameters(type(name, (), {"__doc__": written}))
            assert theirs == list(inspect.signature(value).parameters)
        elif not name.startswith("_"):
            assert f"cublas.{name}" in used
