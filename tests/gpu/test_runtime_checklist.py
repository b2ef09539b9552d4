"""What OpenCL and CUDA demand of a host: devices and builds, buffers, launches and scalars."""

import sys
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.cache import disk
from dataflow.codegen.runtime.gpu import devices
from dataflow.codegen.runtime.gpu.opencl import OpenCL
from tests import support
from tests.emulator import cupy as emulator
from tests.gpu.runtimes import counted, on_both
from tests.support import agree_with, sample


def double(a):
    return a * 2


def halve(a):
    return a / np.float32(2)


def transposed(a):
    return a.T.copy()


def row_norms(a):
    return a / np.sqrt((a * a).sum(axis=1, keepdims=True))


def spy(monkeypatch, owner, name):
    """The arguments of each call from now on."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


# Devices and builds


def test_importing_needs_no_device():
    script = "import sys, dataflow; print({'cupy', 'pyopencl'} & sys.modules.keys())"
    assert support.python(script) == "set()\n"


@pytest.mark.parametrize("platforms", ["raises", "has no devices"])
def test_no_opencl_device_is_a_clean_error(opencl, monkeypatch, platforms):
    def get_platforms():
        if platforms == "raises":
            raise opencl.cl.LogicError("PLATFORM_NOT_FOUND_KHR")
        return [type("Platform", (), {"get_devices": list})]

    monkeypatch.setattr(opencl.cl, "get_platforms", get_platforms)
    with pytest.raises(df.DeviceError, match="pocl-opencl-icd"):
        opencl.program(double, opencl_device="any")(sample(3))
    assert "No usable OpenCL device" in devices.listing()[0].problem


def test_no_cuda_device_is_a_clean_error(cuda, monkeypatch):
    def count():
        raise emulator.CUDARuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(cuda.cupy.cuda.runtime, "getDeviceCount", count)
    with pytest.raises(df.DeviceError, match="cudaErrorInsufficientDriver"):
        cuda.program(double)(sample(3))


def test_devices_are_listed_with_a_trial_build(opencl, cuda, monkeypatch, cache):
    found = devices.listing()
    assert any(opencl.device.name in x.name and x.problem is None for x in found)
    assert found[-2:] == [("cuda", "Emulated GPU", None)] * 2
    build = OpenCL.build
    monkeypatch.setattr(OpenCL, "build", lambda self, source, flags: build(self, "oops", flags))
    assert "oops" in devices.listing()[0].problem


def test_fp64_is_optional_and_never_narrowed(opencl, monkeypatch):
    monkeypatch.setattr(opencl.device, "extensions", opencl.device.extensions - {"cl_khr_fp64"})
    with pytest.raises(df.DeviceError, match="no float64"):
        opencl.program(double)(sample(3))
    agree_with(opencl.program(halve), halve, sample(3, np.float32))


def test_without_64_bit_atomics_none_are_used(opencl, monkeypatch):
    def count(bins, where):
        np.add.at(bins, where, 1)

    args = np.zeros(50_000, np.int64), np.arange(100_000) * 7 % 999
    graph = df.program(count).graph(*args).optimize("opencl")
    assert "cl_khr_int64_base_atomics" in graph.code("opencl")
    monkeypatch.setattr(opencl.cl.Device, "extensions", "cl_khr_fp64")
    lacking = OpenCL(opencl.device.context, opencl.device.device)
    monkeypatch.setattr(devices.opencl, "device", lambda arrays: lacking)
    builds = spy(monkeypatch, lacking, "build")
    for compiled in (graph.compile("opencl"), opencl.program(count)):
        agree_with(compiled, count, *args)
    assert ["atom_" in source for source, _ in builds] == [False, False]


def test_the_language_is_opencl_c_1_2(opencl):
    source = "#if __OPENCL_C_VERSION__ != 120\n#error\n#endif\n__kernel void k(void) {}"
    assert "-cl-std=CL1.2" in opencl.device.options()
    assert opencl.device.build(source, opencl.device.options())("k").threads > 0


@on_both
def test_a_failed_build_comes_early_with_log_options_and_source(gpu):
    graph = df.program(double).graph(sample(3))
    with pytest.raises(df.CompileError, match=r"(?s)-Ddf_first=\+.*error") as raised:
        graph.compile(gpu.target, **{f"{gpu.target}_flags": ["-Ddf_first=+"]})
    assert Path(raised.value.advice.split()[-1].rstrip(".")).read_text() == graph.code(gpu.target)
    agree_with(graph.compile(gpu.target), double, sample(3))


def test_a_warning_in_the_log_is_no_failure(opencl):
    assert opencl.device.build("#warning mind\n__kernel void k(void) {}", [])("k").threads > 0


@pytest.fixture
def binaries(gpu, cache, monkeypatch):
    """The cached ones, where the driver is taken to have no cache of its own."""
    if gpu.target == "opencl":
        monkeypatch.setattr("pyopencl.characterize.has_src_build_cache", lambda device: None)
    return lambda: sorted([*cache.glob("*.bin"), *cache.glob("*.cubin")])


@on_both
def test_binaries_are_keyed_on_source_options_device_and_driver(gpu, binaries, monkeypatch):
    def built(function=double, **settings):
        agree_with(gpu.program(function, **settings), function, sample(3, np.float32))
        return len(binaries())

    assert [built(), built(), built(halve)] == [1, 1, 2]
    assert built(**{f"{gpu.target}_flags": "-DANY"}) == 3
    if gpu.target == "cuda":
        changes = [(gpu.cupy.cuda.runtime, "driverGetVersion", lambda: 1)]
        changes += [(gpu.cupy.cuda.Device, "compute_capability", "80")]
    else:
        changes = [(gpu.cl.Device, "driver_version", "0"), (gpu.cl.Device, "name", "other")]
        changes += [(gpu.cl.Platform, "version", "OpenCL 1.2 other")]
    for count, change in enumerate(changes, 4):
        monkeypatch.setattr(*change)
        assert built() == count


@on_both
def test_a_rejected_binary_is_rebuilt(gpu, binaries):
    gpu.program(double)(sample(3))
    (path,) = binaries()
    stale = b"of another driver" * 9
    path.write_bytes(stale + disk._checksum(path.name, stale))
    agree_with(gpu.program(double), double, sample(3))
    assert not path.read_bytes().startswith(stale)


@on_both
def test_each_kernel_object_is_fetched_once(gpu, monkeypatch):
    owner = (gpu.cl, "Kernel") if gpu.target == "opencl" else (emulator.Module, "get_function")
    fetched, program = spy(monkeypatch, *owner), gpu.program(double)
    for size in (3, 3, 500):
        agree_with(program, double, sample(size))
    names = [name for _, name in fetched]
    assert len(set(names)) == len(names) > 0


# Compile options


@on_both
def test_conformant_math_is_the_default(gpu):
    device = devices.device_for(gpu.target)
    relaxed = {"-cl-fast-relaxed-math", "--use_fast_math"}
    for math in ("strict", "default", "fast"):
        with df.config.override(math=math):
            assert bool(relaxed & {*device.options()}) == (math == "fast")


@on_both
def test_multiply_add_is_not_fused_and_denormals_stay(gpu):
    def residual(a, b):
        return a * a - b

    a = np.array([1 + 2**-12, 1e-20, 3], np.float32)
    b = np.array([a[0] * a[0], 0, 1], np.float32)
    assert gpu.program(residual, math="strict")(a, b).tobytes() == residual(a, b).tobytes()
    if gpu.target == "cuda":  # the emulator ignores options
        with df.config.override(math="strict"):
            assert devices.device_for("cuda").options() == ["--fmad=false"]


def test_flags_reach_the_c_compiler():
    program = df.program(double)
    agree_with(program, double, sample(3))
    failing = pytest.raises(df.CompileError, match="no-such-flag")
    with df.config.override(cpu_flags="--no-such-flag"), failing:
        program(sample(3))


# Buffers


@on_both
def test_two_arguments_may_be_the_same_memory(gpu):
    def shift(to, origin):
        to += origin

    program, a = gpu.program(shift), sample(600)
    assert counted(program, shift, a[1:], a[:-1]).uploads == 1
    assert counted(program, shift, a, a).uploads == 1
    assert counted(program, shift, a[:300], a[300:]).uploads == 2


@on_both
def test_copies_take_a_base_and_an_offset_and_never_overlap(gpu):
    def slide(a, b):
        a[1:] = a[:-1]
        b[:, 1:3] = a[:, 2:4]

    both = sample((2, 7, 5), np.int8)
    compiled = df.program(slide).graph(both[0], both[1]).compile(gpu.target)
    assert counted(compiled, slide, both[0], both[1]).copies == 3
    flat = gpu.upload(both.ravel())
    compiled(gpu.view(flat, both[0], 0), gpu.view(flat, both[1], 35))
    slide(both[0], both[1])
    support.assert_same(gpu.get(flat), both.ravel())


@on_both
def test_empty_arrays_need_no_buffer_and_no_launch(gpu):
    def padded(a, b):
        return np.concatenate((a * 2, b)), a + 1

    program, empty = gpu.program(padded), sample(0)
    assert counted(program, padded, empty, empty).launches == 0
    got = program(gpu.upload(empty), gpu.put(sample(3)))
    support.assert_same(tuple(map(gpu.get, got)), padded(empty, sample(3)))


@on_both
def test_strides_are_passed(gpu):
    program = gpu.program(double)
    for a in support.layouts(sample((5, 6))):
        agree_with(program, double, a)
        support.assert_same(gpu.get(program(gpu.put(a))), double(a))


def test_a_fill_pattern_is_a_power_of_two_of_at_most_128_bytes(opencl, monkeypatch):
    fills, device = spy(monkeypatch, opencl.cl, "enqueue_fill_buffer"), opencl.device
    memory = device.allocate(512)
    for offset, size in [(0, 1), (0, 3), (16, 16), (8, 16), (0, 24), (128, 128), (0, 256)]:
        data, back = sample(size, np.uint8, size + offset), np.empty(size, np.uint8)
        device.upload(memory, offset, data.ctypes.data, size)
        device.download(memory, offset, back.ctypes.data, size)
        support.assert_same(back, data)
    assert [len(pattern) for _, _, pattern, *_ in fills] == [1, 16, 128]


# Launches


@on_both
def test_the_grid_is_rounded_up_and_the_body_guarded(gpu):
    def bump(a):
        a += 1

    a = sample(1000)
    flat, compiled = gpu.upload(a), df.program(bump).graph(a).compile(gpu.target)
    for size in (2, 255, 256, 257):
        compiled(gpu.view(flat, a[:size], 0))
        a[:size] += 1
    support.assert_same(gpu.get(flat), a)


@on_both
@pytest.mark.parametrize("limits", [{"blocks": 2}, {"grid": 600}], ids=str)
def test_a_large_grid_runs_in_parts(gpu, limits):
    gpu.limit(**limits)
    for function, a in ((double, sample(5000)), (row_norms, sample((41, 300)))):
        counts = counted(gpu.program(function), function, a)
        assert counts.launches >= 3
        assert counts.widest <= 600


@on_both
def test_ranks_above_3_are_flattened(gpu):
    assert counted(gpu.program(transposed), transposed, sample((2, 3, 2, 5, 7))).launches == 1


def test_cuda_puts_a_large_extent_on_x(cuda):
    def bump(a):
        a += 1

    a = np.zeros(256 * 65536 + 1, np.int8)
    df.program(bump).graph(a).compile("cuda")(a)
    assert a.all()
    assert cuda.state.launches == [(0, 65537, 256)]


def tiled(target):
    graph = df.program(transposed).graph(sample((70, 90))).optimize(target)
    assert "DF_THREADS(" in graph.code(target)
    return graph


@on_both
def test_blocks_keep_to_the_limit_of_the_device(gpu):
    gpu.limit(threads=96)
    agree_with(tiled(gpu.target).compile(gpu.target), transposed, sample((70, 90)))
    assert counted(gpu.program(row_norms), row_norms, sample((3, 2000))).widest <= 6144
    assert counted(gpu.program(double), double, sample(5)).widest == 64


def test_blocks_keep_to_the_limit_of_the_kernel(cuda, monkeypatch):
    monkeypatch.setattr(cuda.cupy.cuda.driver, "funcGetAttribute", lambda which, _: [64, 0][which])
    agree_with(tiled("cuda").compile("cuda"), transposed, sample((70, 90)))
    agree_with(cuda.program(row_norms), row_norms, sample((3, 2000)))
    assert {threads for _, _, threads in cuda.state.launches} <= {1, 32, 64}


def test_blocks_keep_to_the_limit_of_the_driver(opencl):
    script = """if True:
        from tests.gpu.test_runtime_checklist import *
        assert devices.device_for("opencl").limits.threads == 16
        agree_with(tiled("opencl").compile("opencl"), transposed, sample((70, 90)))
        agree_with(df.program(row_norms, target="opencl"), row_norms, sample((40, 300)))"""
    pocl = {"POCL_MAX_WORK_GROUP_SIZE": "16", "DATAFLOW_OPENCL_DEVICE": "Portable"}
    support.python(script, **pocl)


@on_both
def test_too_much_shared_memory_is_an_error(gpu):
    gpu.limit(shared=1024)
    with pytest.raises(df.DeviceError, match=r"bytes of shared memory, and .* allows 1024"):
        tiled(gpu.target).compile(gpu.target)


def test_the_scratch_of_a_reduction_counts_as_shared_memory(opencl):
    opencl.limit(shared=64)
    with pytest.raises(df.DeviceError, match="shared memory"):
        opencl.program(row_norms)(sample((40, 300)))


@on_both
def test_too_many_arguments_are_an_error(gpu):
    def weighted(a, weights):
        for i in df.map[0 : a.shape[0]]:
            a[i] = sum(weights)

    gpu.limit(parameters=1024)
    graph = df.program(weighted).graph(sample(3), tuple(map(complex, range(70))))
    with pytest.raises(df.DeviceError, match=r"bytes of arguments, and .* allows 1024"):
        graph.compile(gpu.target)


@on_both
def test_the_allocation_limit_is_an_error(gpu):
    def huge(size):
        return np.ones(size)

    program = gpu.program(huge)
    sizes = [
        2**59,
        *([gpu.device.device.max_mem_alloc_size // 8 + 1] if hasattr(gpu, "cl") else []),
    ]
    for size in sizes:
        with pytest.raises(df.DeviceError, match="too little memory") as raised:
            program(size)
        assert isinstance(raised.value, MemoryError)
    agree_with(program, huge, 5)


def test_offsets_have_64_bits(cuda):
    def ends(a):
        a += 1

    whole = np.zeros(2**32 + 9, np.int8)  # only two of its pages are ever touched
    with emulator.lent(whole) as flat:
        cuda.program(ends)(cuda.view(flat, whole[:: 2**32 + 8], 0))
    assert (whole[0], whole[8], whole[-1]) == (1, 0, 1)


def test_unaligned_vectors_use_a_second_build(cuda, cache):
    def scale(a):
        a *= 2

    a = sample(4100, np.float32)
    flat, program = cuda.upload(a), cuda.program(scale, force_swizzle=True)
    for start, builds in ((0, 1), (4, 1), (1, 2), (3, 2), (0, 2)):
        program(cuda.view(flat, a[:4096], 4 * start))
        scale(a[start : start + 4096])
        assert len(cuda.state.builds) == builds
    support.assert_same(flat.get(), a)


# Host scalars


@on_both
def test_scalars_of_every_dtype_go_by_value(gpu):
    def filled(values, size):
        return [np.full(size, value) for value in values]

    dtypes = list(map(np.dtype, "bBhHiIlLefdFD"))
    values = [t.type(np.iinfo(t).max if t.kind in "iu" else -1 / 3) for t in dtypes]
    values += [np.True_, np.complex64(1 - 2j), -(2**62) - 1, 0.1, 2j]
    counts = counted(df.program(filled).graph(values, 3).compile(gpu.target), filled, values, 3)
    assert counts.uploads == 0


@on_both
def test_a_scalar_is_converted_to_its_declared_type(gpu):
    def scaled(a, factor, count):
        for k in range(count):
            factor = factor * np.float16(k + 2)
            a[k] *= factor

    args = sample((3, 9), np.float16), np.float16(0.5), 3
    agree_with(df.program(scaled).graph(*args).compile(gpu.target), scaled, *args)


@on_both
def test_no_parameter_is_a_bool_or_a_size_t(gpu):
    def chosen(a, flag, count):
        return np.where(flag, a, count)

    source = df.program(chosen).graph(sample(3), np.True_, 2).code(gpu.target)
    long = {"opencl": "long", "cuda": "signed long long"}[gpu.target]
    assert f"typedef {long} df_i64;" in source
    assert not {"bool", "size_t"} & set(source.replace("(", " ").split())
    agree_with(gpu.program(chosen), chosen, sample(3), np.False_, 2**40)


def test_cuda_never_imports_pyopencl(cuda, monkeypatch):
    for name in ("pyopencl", "pyopencl.array"):
        monkeypatch.setitem(sys.modules, name, None)
    support.assert_same(df.program(double)(cuda.put(sample(3))).get(), double(sample(3)))
