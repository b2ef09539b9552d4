"""Fixtures for tests of the runtime: each GPU target with its library, CUDA on the emulator."""

import functools
import importlib
import os
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import arguments
from dataflow.codegen.runtime.gpu import cuda as cuda_runtime
from dataflow.codegen.runtime.gpu import opencl as opencl_runtime
from dataflow.codegen.runtime.gpu.counts import counting
from tests import mock_driver, support
from tests.emulator import cupy as emulator


@functools.cache
def callers_queue():
    import pyopencl as cl

    return cl.CommandQueue(cl.Context([opencl_runtime.device().device]))


def _library(target, **members):
    """`put` moves an array to the device with its strides, and `get` brings one back."""

    def put(array):
        flat, (start,) = arguments.span([array])
        return members["view"](members["upload"](flat), array, start * array.itemsize)

    return SimpleNamespace(target=target, program=df.program(target=target), put=put, **members)


@pytest.fixture
def opencl(monkeypatch):
    support.require("opencl")
    import pyopencl as cl
    import pyopencl.array

    device, queue = opencl_runtime.device(), callers_queue()

    def view(flat, like, offset):
        where = {"data": flat.base_data, "offset": offset, "strides": like.strides}
        return cl.array.Array(queue, like.shape, like.dtype, **where)

    def get(array):
        if not array.size:
            return np.empty(array.shape, array.dtype)
        whole = np.empty(array.base_data.size, np.uint8)
        cl.enqueue_copy(queue, whole, array.base_data, wait_for=array.events)
        return np.ndarray(array.shape, array.dtype, whole, array.offset, array.strides)

    def limit(**limits):
        monkeypatch.setattr(device, "limits", device.limits._replace(**limits))

    upload = functools.partial(cl.array.to_device, queue)
    own = {"cl": cl, "device": device, "queue": queue, "Array": cl.array.Array}
    return _library("opencl", view=view, upload=upload, get=get, limit=limit, **own)


@pytest.fixture
def cuda(monkeypatch):
    support.require("g++")

    def view(flat, like, offset):
        return cupy.ndarray(like.shape, like.dtype, flat.data + offset, like.strides)

    def limit(**limits):
        device = cuda_runtime.device()
        monkeypatch.setattr(device, "limits", device.limits._replace(**limits))

    with emulator.installed() as cupy:
        own = {"cupy": cupy, "state": emulator.state, "Array": cupy.ndarray}
        get = cupy.ndarray.get
        yield _library("cuda", view=view, upload=cupy.asarray, get=get, limit=limit, **own)


@pytest.fixture
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty one."""
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(folder := tmp_path / "cache"))
    return folder


@pytest.fixture(scope="module")
def mock_process():
    support.require("nvrtc")
    with mock_driver.process() as executor:
        yield executor


def on_mock(body):
    """Make a test of a function of CuPy and the mock's `Device`. It runs in the mock's process."""

    def test(mock_process):
        mock_process.submit(_run_on_mock, body.__module__, body.__name__).result()

    test.body, test.__doc__ = body, body.__doc__
    return test


def _run_on_mock(module, name):
    import cupy

    getattr(importlib.import_module(module), name).body(cupy, mock_driver.install())


on_both = pytest.mark.parametrize("gpu", ["opencl", "cuda"], indirect=True)
# For tests that need nothing of the stand-in, so that `make gpu-check` runs them on a GPU.
on_any_cuda = pytest.mark.parametrize(
    "target", [os.environ.get("TEST_TARGET", "emulated")], indirect=True
)
on_any_gpu = pytest.mark.parametrize(
    "target", os.environ.get("TEST_TARGET", "opencl emulated").split(), indirect=True
)


def counted(compiled, function, *args, raising=()):
    """Compare with Python, which may raise `raising`, and count the work of the device."""
    with counting() as counts:
        support.agree_or_raise_with(compiled, raising, function, *args)
    return counts
