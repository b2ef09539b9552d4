"""NVIDIA's own compilers take the CUDA source, and keep the benchmark kernels in registers."""

import functools
import re
import subprocess

import pytest

import dataflow as df
from benchmarks import kernels
from benchmarks.gpu import kernels as gpu_kernels
from tests import support

BENCHMARKS = {"edit_distances": kernels.KERNELS["edit_distances"]} | gpu_kernels.KERNELS
USAGE = re.compile(
    r"Function properties for (df_kernel\d+)\s.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


@functools.cache
def source_of(name):
    kernel = BENCHMARKS[name]
    return df.program(kernel.function).graph(*kernel.small()).optimize("cuda").code("cuda")


def spills(source, *options):
    """The registers of each kernel that spills, and the bytes that it stores and loads."""
    support.require("nvrtc")
    found = USAGE.findall(support.nvrtc_build(source, *options)[1])
    assert len(found) == source.count("__global__") > 0
    return {name: (used, out, back) for name, out, back, used in found if int(out) or int(back)}


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.sampled(one_in=3)
def test_benchmarks_do_not_spill(name):
    for architecture in support.ARCHITECTURES:
        assert not spills(source_of(name), architecture)


def stack_frames(source):
    """The sizes of the frames, in bytes. An array in local memory needs one, and is no spill."""
    support.require("nvrtc")
    return set(map(int, re.findall(r"(\d+) bytes stack frame", support.nvrtc_build(source)[1])))


@pytest.mark.parametrize("name", gpu_kernels.KERNELS)
def test_benchmarks_have_no_stack_frame(name):
    assert stack_frames(source_of(name)) == {0}


def test_a_stack_frame_is_seen():
    source = """extern "C" __global__ void df_kernel0(float *a, int i, int j) {
        float own[64];
        for (int k = 0; k < i; k++) own[k] = a[k];
        a[0] = own[j];
    }"""
    assert not spills(source)
    assert stack_frames(source) == {256}


def test_a_spill_is_seen():
    """A block of 1024 threads leaves each 64 registers, and this needs 128."""
    source = """extern "C" __global__ void __launch_bounds__(%d) df_kernel0(volatile double *a) {
        double held[64];
        _Pragma("unroll") for (int k = 0; k < 64; k++) held[k] = a[k];
        _Pragma("unroll") for (int k = 0; k < 64; k++) a[k] = held[63 - k];
    }"""
    assert not spills(source % 128)
    assert list(spills(source % 1024)) == ["df_kernel0"]


def test_nvcc_takes_the_same_source(tmp_path):
    """It includes the C library's headers, whose names NVRTC leaves free."""
    support.require("nvcc")
    (tmp_path / "k.cu").write_text(source_of("softmax"))
    command = [support.find_program("nvcc"), "-arch=sm_90", "-cubin", "k.cu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert b"df_kernel0" in (tmp_path / "k.cubin").read_bytes()
