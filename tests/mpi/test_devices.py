"""Each rank takes its own GPU, and may keep its blocks there."""

import contextlib
import os
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow import mpi
from dataflow.calling.device_views import DeviceView
from dataflow.codegen.runtime.gpu.devices import device_for
from dataflow.mpi import local_blocks, placement
from dataflow.mpi.team import Team
from tests import support
from tests.emulator import cupy as emulator
from tests.mpi import programs as p
from tests.mpi.ranks import agree, compiled, grids, lopsided, on_ranks, whole, world
from tests.support import assert_same, sample

TARGETS = ["cuda", "opencl"]


def available(target):
    support.require("opencl" if target == "opencl" else "g++")
    return emulator.installed() if target == "cuda" else contextlib.nullcontext()


@pytest.mark.parametrize("api", TARGETS)
def test_views_copy_any_layout(api):
    every, back = slice(None), slice(None, None, -1)
    parts = [
        (every, every, every),
        (slice(1, 3), every, every),
        (every, slice(2, 4), every),
        (every, every, slice(5, 6)),
        (back, slice(1, None, 2), slice(4, 1, -1)),
        (every, slice(2, 2), every),
    ]
    with available(api):
        for part in parts:
            expected, other = sample((4, 5, 6), np.int16), sample((4, 5, 6), np.int16, seed=1)
            view, source = (DeviceView.of(placement.on_target(x, api)) for x in (expected, other))
            assert_same(np.asarray(view[part]), expected[part])
            view[part] = expected[part] = other[part] + 1
            assert_same(np.asarray(view), expected)
            view[part], expected[part] = source[part], other[part]
            assert_same(np.asarray(view), expected)
            view[part], expected[part] = source[part][::-1], other[part][::-1]
            assert_same(np.asarray(view), expected)
        turned = placement.on_target(other, api).T
        assert_same(local_blocks.on_host(local_blocks.packed(turned)), other.T)


def test_a_copy_between_blocks_is_ordered_with_the_work_on_its_source():
    support.require("opencl")
    import pyopencl as cl

    to, source, late = (placement.on_target(sample(9, seed=k), "opencl") for k in range(3))
    gate, side = cl.UserEvent(to.context), cl.CommandQueue(to.context)
    source.add_event(cl.enqueue_copy(side, source.data, late.data, wait_for=[gate]))
    try:
        local_blocks.assign(to, source)
        assert source.events[-1] == to.events[-1]  # so a later write to it waits
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(to.get(), sample(9, seed=2))


@contextlib.contextmanager
def bytes_through_host():
    """The size of each transfer to or from the emulated GPU."""
    sizes = []

    def copy(to, source, size, kind, stream, real=emulator.memcpyAsync):
        sizes.extend([size] * (kind != emulator.D2D))
        real(to, source, size, kind, stream)

    with (
        mock.patch.object(emulator, "memcpyAsync", copy),
        mock.patch.object(emulator.cupy.cuda.runtime, "memcpyAsync", copy),
    ):
        yield sizes


def relaxed(u):
    u[1:-1] = (u[:-2] + u[2:]) / 2
    return u * 2


@on_ranks(2, 3)
def test_a_loop_of_calls_moves_only_halos():
    rank, expected = world().rank, sample((300, 50))
    with available("cuda") as cupy:
        u = mpi.scatter(expected, target="cuda")
        assert u.local.data.device_id == cupy.cuda.runtime.getDevice() == rank % 2
        with (
            bytes_through_host() as sizes,
            mock.patch.object(Team, "send", autospec=True, side_effect=Team.send) as send,
            mock.patch.object(Team, "receive", autospec=True, side_effect=Team.receive) as receive,
        ):
            for _ in range(3):
                u, expected = compiled(relaxed)(u), relaxed(expected)
        halos = sum(call.args[2].nbytes for call in send.call_args_list + receive.call_args_list)
        bounds = 3 * np.zeros(3, np.int64).nbytes  # each call uploads those of the block
        assert 0 < sum(sizes) - bounds <= halos < u.local.size * 8, sizes
        assert isinstance(u.local, cupy.ndarray)
        assert_same(whole(u), expected)

        with pytest.raises(df.DeviceError, match="arrays for the target 'cuda', but this runs on"):
            df.program(relaxed, target="cpu")(u)
        with pytest.raises(ValueError, match="disagree on the memory: rank 0 has a block on cpu"):
            mpi.from_local(u.local if rank else np.ones((3, 50)))
        with pytest.raises(ValueError, match="disagree on the target"):
            mpi.scatter(expected, target="cuda" if rank else None)
        foreign = type(
            "Foreign", (), {"__cuda_array_interface__": u.local.__cuda_array_interface__}
        )
        with pytest.raises(TypeError, match="must be CuPy's, not a Foreign"):
            mpi.from_local(foreign())
        with pytest.raises(TypeError, match="must be CuPy's, not a Foreign"):
            compiled(p.added)(u, foreign())
        with pytest.raises(ValueError, match="gpu"):
            mpi.scatter(expected, target="gpu")
        emulator.state.limit = 2**33 if rank == 0 else 0
        with pytest.raises(df.DeviceError, match="too little memory"):
            mpi.scatter(expected, target="cuda")


@on_ranks(2, 3, sample=None)
def test_a_choice_of_device_wins_and_communicators_do_not_matter():
    rank, half = world().rank, world().Split(world().rank % 2)
    with available("cuda") as cupy:
        cupy.cuda.runtime.setDevice(chosen := (rank + 1) % 2)
        assert mpi.scatter(sample(9), target="cuda").local.data.device_id == chosen
        cupy.cuda.runtime.setDevice(0)
        assert mpi.scatter(sample(9), target="cuda", comm=half).local.data.device_id == rank % 2
        with cupy.cuda.Device(0):
            block = cupy.asarray(sample(4))
        assert mpi.from_local(block).local is block
        assert_same(mpi.from_local(block, target="cpu").local, sample(4))


@on_ranks(2, 3, sample=None)
def test_blocks_on_two_opencl_devices():
    os.environ.update(POCL_DEVICES="basic basic", DATAFLOW_OPENCL_DEVICE="Portable")
    support.require("opencl")
    device = agree(relaxed, sample((9, 5)), target="opencl").local.queue.device
    assert device.platform.get_devices().index(device) == world().rank % 2
    assert device_for("opencl").device == device


def nudged(a, b):
    a[1:] += b
    return b


@on_ranks(2, 4, sample=None)
def test_programs_on_resident_blocks():
    for target in TARGETS:
        with available(target):
            for grid in grids():
                agree(p.periodic, sample((19, 10)), 3, grid=grid, target=target)
            agree(p.solver, sample((14, 9)), sample((14, 9), seed=1), 1e-2, target=target)
            agree(p.product, sample((23, 19)), sample((19, 17)), target=target)

            def uneven(array, target=target):
                return mpi.from_local(lopsided(array).local, target=target)

            agree(p.wide, sample((12, 5)), 2, split=uneven)

            def strided(array, target=target):
                block = mpi.scatter(array).local.repeat(2, axis=1)
                return mpi.from_local(placement.on_target(block, target)[:, ::2])

            agree(relaxed, sample((9, 5)), split=strided)

            a, x = sample((8, 8)), sample(8)
            matrix = mpi.scatter(a, target=target)
            ours, _ = compiled(p.power_iteration)(matrix, x, 1)
            ours, product = compiled(p.power_iteration)(matrix, ours, 1)
            assert_same((whole(ours), np.asarray(product)), p.power_iteration(a, x, 2))

            row = placement.on_target(x, target)
            assert compiled(nudged)(matrix, row) is row
            nudged(a, x)
            assert_same(whole(matrix), a)
            with pytest.raises(ValueError, match="disagree on b"):
                compiled(nudged)(matrix, placement.on_target(x + world().rank, target))
            with pytest.raises(df.UnsupportedError, match="overlap"):
                compiled(p.added)(matrix, mpi.from_local(matrix.local))
