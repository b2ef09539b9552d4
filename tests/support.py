"""Runs a function as plain Python and through the compiler, and compares all that can differ."""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import dis
import functools
import importlib
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import arguments
from dataflow.codegen.runtime.gpu import opencl
from dataflow.frontend.build_graph import build_graph
from dataflow.history import to_stages
from dataflow.interpreter import Interpreter
from dataflow.ir.pytree import members
from dataflow.serialize import documents
from tests.emulator import cupy as emulator

ARCHITECTURES = ("sm_80", "sm_90")
TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-11}  # by the size in bytes of a real number


def as_written(function):
    """The graph straight from the frontend, in the interpreter."""

    def run(*args, **kwargs):
        sdfg = build_graph(function, args, kwargs).sdfg
        return arguments.checked_call(
            sdfg.signature, lambda *leaves: Interpreter(sdfg, leaves).run(), args, kwargs
        )

    return run


def through(*steps, specialise=False):
    """The graph after some of its methods, in the interpreter."""

    def backend(function):
        def run(*args, **kwargs):
            graph = df.Graph(build_graph(function, args, kwargs, specialise).sdfg)
            for step in steps:
                graph = step(graph)
            graph.validate()
            return graph.run(*args, **kwargs)

        return run

    return backend


def _compiled_by_nvrtc(graph):
    require("nvrtc")
    assert nvrtc_cubin(graph.code("cuda"))
    return graph


def reloaded(graph):
    """Through a file, with all that it holds by name bound again."""
    stages = to_stages(graph._revision)
    with tempfile.TemporaryDirectory() as folder:
        data, named = documents.encoded(stages, "")
        (path := Path(folder) / "graph.json").write_bytes(data)
        called = (getattr(x, "function", None) for x in graph.sdfg.signature.callbacks.values())
        strangers = [x for x in called if any(x is thing for thing in named.values())]
        assert not strangers, "add these to dataflow/serialize/allowlist.py"
        return df.load(path, named)


def within(context, backend):
    """A back end whose calls run inside `with context():`."""

    def wrapping(function):
        compiled = backend(function)

        def run(*args, **kwargs):
            with context():
                return compiled(*args, **kwargs)

        return run

    return wrapping


def emulated(backend):
    """With the emulator in the place of CuPy and a GPU."""
    return within(emulator.installed, backend)


@contextlib.contextmanager
def float64_hidden():
    """Inside, the default OpenCL device is one that does not list cl_khr_fp64."""
    device = _without_float64()
    with mock.patch.object(opencl, "device", lambda arrays=(): device):
        yield


@functools.cache
def _without_float64():
    import pyopencl as cl

    usual = opencl.device().device
    extensions = usual.extensions.replace("cl_khr_fp64", "")
    with mock.patch.object(cl.Device, "extensions", extensions):
        return opencl.tried(usual)


def resident(function):
    """On CUDA, given packed CuPy copies of the arrays among its arguments."""
    compiled = df.program(function, target="cuda")

    def run(*args):
        import cupy

        moved = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args]

        def fetched(value):
            if type(value) in (tuple, list):
                return type(value)(map(fetched, value))
            assert not isinstance(value, np.ndarray), "a result has left the device"
            own = [x for x, twin in zip(args, moved, strict=True) if twin is value]
            return own[0] if own else value.get() if isinstance(value, cupy.ndarray) else value

        try:
            return fetched(compiled(*moved))
        finally:
            for x, twin in zip(args, moved, strict=True):
                if twin is not x and x.flags.writeable:
                    x[...] = twin.get()

    return run


BACKENDS = {
    "written": as_written,
    "lowered": through(df.Graph.lower),
    "optimized": through(df.Graph.optimize, specialise=True),
    "gpu-optimized": through(lambda graph: graph.optimize("cuda")),
    "saved": through(reloaded),
    "pickled": through(df.Graph.lower, lambda graph: pickle.loads(pickle.dumps(graph))),
    "cpu": df.program,
    "opencl": df.program(target="opencl"),
    "opencl-float32": within(float64_hidden, df.program(target="opencl")),
    "cuda": df.program(target="cuda"),
    "cuda-resident": resident,
    "emulated": emulated(df.program(target="cuda")),
    "emulated-resident": emulated(resident),
    "nvrtc": through(lambda graph: graph.optimize("cuda"), _compiled_by_nvrtc),
}
# Of the comparisons, one in so many.
SAMPLE = {"written": 1, "cpu": 11, "opencl": 59, "optimized": 4, "gpu-optimized": 29, "nvrtc": 71}
SAMPLE |= {"emulated": 67, "saved": 13}
FULL = SAMPLE | {"cpu": 1, "opencl": 1, "emulated": 1}
FULL |= {"optimized": 3, "gpu-optimized": 11, "nvrtc": 7}
NEEDS = {"opencl": "opencl", "nvrtc": "nvrtc", "emulated": "g++", "emulated-resident": "g++"}
_comparisons = collections.Counter()
_scale = contextvars.ContextVar("scale", default=lambda want: 0)


def agree(function, *args, **kwargs):
    """Assert the same result, changes to arguments and aliasing as in Python, which must return."""
    for name in chosen_backends():
        agree_with(BACKENDS[name](function), function, *args, **kwargs)


def agree_raising(kind, function, *args, **kwargs):
    """Assert that Python raises an exception of this kind, and that the compiled call does too."""
    for name in chosen_backends():
        agree_raising_with(BACKENDS[name](function), kind, function, *args, **kwargs)


def agree_or_raise(kinds, function, *args, **kwargs):
    """For a sweep of inputs: `agree`, or `agree_raising` where Python raises one of these kinds."""
    for name in chosen_backends():
        agree_or_raise_with(BACKENDS[name](function), kinds, function, *args, **kwargs)


def chosen_backends():
    """Those in TEST_BACKENDS, else a sample that is fixed for each comparison of each test."""
    if asked := os.environ.get("TEST_BACKENDS"):
        return asked.split(",")
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    _comparisons[test] += 1
    lot = zlib.crc32(f"{test} {_comparisons[test]}".encode())
    rates = FULL if os.environ.get("TEST_FULL") else SAMPLE
    sampled = [name for name, one_in in rates.items() if lot % one_in == 0]
    return [name for name in sampled if name not in NEEDS or not missing(NEEDS[name])]


@functools.cache
def missing(tool):
    """Why OpenCL, NVRTC or a program cannot be used here, or None."""
    if tool == "opencl":
        try:
            opencl.device()
        except df.DeviceError as error:
            return str(error)
    elif tool == "nvrtc":
        try:
            importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
        except (ImportError, RuntimeError) as error:
            return f"NVRTC is not installed: {error}"
    elif not find_program(tool):
        return f"{tool} is not installed"
    return None


def find_program(name):
    from_wheels = Path(sysconfig.get_path("purelib")).glob(f"nvidia/*/bin/{name}")
    beside_python = shutil.which(name, path=sysconfig.get_path("scripts"))
    return beside_python or shutil.which(name) or next(map(str, from_wheels), None)


def require(tool):
    """Skip a test that needs a tool which is missing. In CI that is a failure."""
    if reason := missing(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def nvrtc_cubin(source):
    return nvrtc_build(source)[0]


def nvrtc_build(source, architecture="sm_90", *options):
    """The machine code, and a log that holds each kernel's registers and spills."""
    from cuda.bindings import nvrtc

    options = [f"-arch={architecture}", "--fmad=false", "--ptxas-options=-v", *options]
    options += ["--no-cache"] * (nvrtc.nvrtcVersion()[1:] >= (12, 9))  # a hit gives no log
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    nvrtc.nvrtcGetProgramLog(program, log := b" " * nvrtc.nvrtcGetProgramLogSize(program)[1])
    assert not status, log.decode()
    nvrtc.nvrtcGetCUBIN(program, cubin := b" " * nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcDestroyProgram(program)
    return cubin, log.decode()


def agree_with(compiled, function, *args, **kwargs):
    """`agree`, for a function that is already compiled."""
    _compare(compiled, function, (args, kwargs), allowed=())


def agree_raising_with(compiled, kind, function, *args, **kwargs):
    """`agree_raising`, for a function that is already compiled."""
    error = _compare(compiled, function, (args, kwargs), allowed=_specific(kind))
    assert error is not None, f"Python did not raise {kind}"


def agree_or_raise_with(compiled, kinds, function, *args, **kwargs):
    """`agree_or_raise`, for a function that is already compiled."""
    _compare(compiled, function, (args, kwargs), allowed=_specific(kinds))


def _specific(kinds):
    """The exception types, which must not cover a misspelt name in the test itself."""
    assert not issubclass(NameError, kinds), "name the exceptions that the test expects"
    return kinds


def _compare(compiled, function, given, allowed):
    """Compare the two calls, and return Python's exception if it raised an allowed one."""
    theirs, ours = fresh(given), fresh(given)
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*theirs[0], **theirs[1])
    except allowed as error:
        with pytest.raises(public_type(error)) as raised:
            compiled(*ours[0], **ours[1])
        assert not isinstance(raised.value, df.Error), raised.value
        if _is_own_raise(error):
            assert_same(ours, theirs)
        return error
    result = compiled(*ours[0], **ours[1])
    assert_same(result, expected)
    assert_same(ours, theirs)
    assert sharing(result, ours) == sharing(expected, theirs), "a result aliases otherwise"
    return None


def _is_own_raise(error):
    """Whether an exception comes from a `raise` or an `assert` outside the libraries."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_raise = frame.f_code.co_code[frame.f_lasti] == dis.opmap["RAISE_VARARGS"]
    return is_raise and not frame.f_globals.get("__name__", "").startswith(("numpy", "scipy"))


def public_type(error):
    """The exception's type, or its nearest base that NumPy makes public."""
    public = next(kind for kind in type(error).__mro__ if not kind.__name__.startswith("_"))
    return TypeError if public.__name__ == "UFuncTypeError" else public


def cases(*rows):
    """Parametrise `function` and `args` by rows of a function and its arguments, named by line."""
    lines = [f"line{row[0].__code__.co_firstlineno}" for row in rows]
    return pytest.mark.parametrize("function, args", [(f, args) for f, *args in rows], ids=lines)


def raising_cases(*rows):
    """`cases`, with the `kind` of exception that Python raises at the head of each row."""
    lines = [f"line{row[1].__code__.co_firstlineno}" for row in rows]
    values = [(kind, function, args) for kind, function, *args in rows]
    return pytest.mark.parametrize("kind, function, args", values, ids=lines)


def from_numpy(version):
    """A mark for a known difference from an earlier NumPy, or a refusal that only it needs."""
    is_earlier = np.lib.NumpyVersion(np.__version__) < f"{version}.0"
    return pytest.mark.xfail(is_earlier, reason=f"before NumPy {version}", strict=True)


def refuses(function, *args, match=None, **kwargs):
    """Assert a refusal that points at the user's line, and give it."""
    with pytest.raises(df.UnsupportedError, match=match) as raised:
        build_graph(function, args, kwargs)
    assert raised.value.source.file == function.__code__.co_filename
    return raised.value


def fresh(value):
    """A deep copy whose arrays keep their layout, their flags and their overlaps."""
    owners, wrapped, memo = {}, {}, {}
    for array in arrays_in(value):
        owner = array
        while isinstance(getattr(owner, "base", None), np.ndarray) or _wraps_array(owner):
            owner = owner.base if isinstance(owner.base, np.ndarray) else owner.base.base
        if type(array) is not np.ndarray or not array.size or array.dtype.hasobject:
            continue
        if isinstance(owner.base, bytearray):  # it was made here
            owner = wrapped.setdefault(id(owner.base), np.frombuffer(owner.base, np.uint8))
        if id(owner) not in owners:
            owners[id(owner)] = bytearray(owner.ravel("K").tobytes())
        offset = array.ctypes.data - owner.ctypes.data
        twin = np.ndarray(array.shape, array.dtype, owners[id(owner)], offset, array.strides)
        twin.flags.writeable = array.flags.writeable
        memo[id(array)] = twin
    return copy.deepcopy(value, memo)


def _wraps_array(array):
    return isinstance(getattr(array.base, "base", None), np.ndarray)


def parts(value):
    if isinstance(value, dict):
        return list(value.values())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple | list) else None


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    return [array for part in parts(value) or () for array in arrays_in(part)]


def sharing(result, given):
    returned = arrays_in(result)
    return [np.shares_memory(a, b) for a in returned for b in returned + arrays_in(given)]


def assert_same(got, want):
    if parts(want) is not None:
        assert type(got) is type(want)
        assert not isinstance(want, dict) or list(got) == list(want)
        for ours, theirs in zip(parts(got), parts(want), strict=True):
            assert_same(ours, theirs)
    elif isinstance(want, np.ndarray | np.number | np.bool_ | int | float | complex):
        assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray)
        _assert_same_numbers(np.asarray(got), np.asarray(want))
    elif got is not want and got != want:
        assert type(got) is type(want)
        assert_same(*(dict(zip(*members(x), strict=True)) for x in (got, want)))


def _assert_same_numbers(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = TOLERANCES[want.real.dtype.itemsize]
    scale = _scale.get()(want)
    # A subnormal number has fewer digits, and is judged like the least normal one.
    least = float(np.finfo(want.dtype).smallest_normal)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * max(scale, least))


@contextlib.contextmanager
def cancelling(scale):
    """Inside, or in the test that it decorates, sums cancel terms of about this size.

    Such a sum is accurate to the size of its terms, while any other float is compared relative to
    its own size. `scale` is a number, or a function of the expected array such as `largest`.
    """
    token = _scale.set(scale if callable(scale) else lambda want: scale)
    try:
        yield
    finally:
        _scale.reset(token)


def largest(array):
    """The size of its largest element, up to 100, so that an outlier does not hide the others."""
    return min(float(np.abs(array[np.isfinite(array)]).max(initial=0)), 100)


def sample(shape, dtype=np.float64, seed=0):
    """Repeatable values of both signs, where the dtype has them."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}[dtype.kind]
        return np.asarray(rng.integers(low, high, shape)).astype(dtype)
    real, imaginary = rng.uniform(-3, 3, shape), rng.uniform(-3, 3, shape)
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def layouts(array):
    """The same values: packed, in Fortran order, strided and reversed."""
    if not array.ndim:
        return [array]
    strided = np.repeat(array, 2, axis=-1)[..., ::2]
    return [array, np.asfortranarray(array), strided, array[::-1].copy()[::-1]]


def python(*arguments, **variables):
    """Run a script, or some code, in a new process, and give what it prints."""
    given = arguments if isinstance(arguments[0], Path) else ("-c", *arguments)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | variables
    done = subprocess.run(
        [sys.executable, *given], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
