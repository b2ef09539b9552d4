"""Arguments and results that stay on the device."""

import contextlib
import dataclasses
import gc

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.codegen.runtime.gpu.counts import counting
from tests.emulator import cupy as emulator
from tests.gpu.runtimes import on_both
from tests.support import agree_with, assert_same, sample

WEIGHTS = sample(6, seed=5)


def axpy(a, x, y):
    y += a * x
    return y * 2


def double(a):
    return a * 2


def bump(a):
    a += 1


@on_both
def test_no_copy_and_no_wait_and_the_target_follows(gpu):
    x, y = sample(300), sample(300, seed=1)
    program, given = df.program(axpy), (gpu.put(x), gpu.put(y))
    graph = program.graph(0.5, *given)
    for compiled in (program, gpu.program(axpy), graph.compile(gpu.target), program):
        with counting() as counts:
            result = compiled(0.5, *given)
        assert (counts.uploads, counts.downloads, counts.waits) == (0, 0, 0)
        assert type(result) is gpu.Array
        assert_same((gpu.get(result), gpu.get(given[1])), (axpy(0.5, x, y), y))
        assert counted_launches(program, x, y) == 0


def counted_launches(program, x, y):
    with counting() as counts:
        agree_with(program, axpy, 0.5, x, y)
    return counts.launches


@on_both
def test_results_alias_arguments_and_one_another(gpu):
    def views(a):
        b = a * 2
        return a, a[::-2, 1].imag, b, b.T, np.broadcast_to(b[0], (2, 3)), a.sum(), a[:0], len(a)

    a = sample((4, 3), np.complex64)
    got = df.program(views)(given := gpu.put(a))
    assert got[0] is given
    want, program = views(a), df.program(bump)
    for k in (1, 3):
        program(got[k])
        bump(want[k])
    assert_same(tuple(gpu.get(x) if isinstance(x, gpu.Array) else x for x in got), want)
    assert isinstance(got[5], np.complex64)


@on_both
def test_arguments_may_overlap(gpu):
    def shift(to, origin):
        to += origin
        return to, origin[1:]

    a, program = sample(600), df.program(shift)
    flat = gpu.upload(a)
    for first, second in ((1, 0), (0, 7), (3, 3), (300, 0), (100, 399)):
        parts = a[first : first + 200], a[second : second + 200][::-1]
        given = gpu.view(flat, parts[0], 8 * first), gpu.view(flat, parts[1], 8 * (second + 199))
        same, rest = program(*given)
        assert same is given[0]
        assert_same((gpu.get(rest), gpu.get(flat)), (shift(*parts)[1], a))
    with pytest.raises(df.UnsupportedError, match="different dtypes"):
        program(gpu.view(flat, a[:9], 0), gpu.view(flat, np.empty(9, np.int32), 0))


@on_both
def test_guards_hold(gpu):
    a = sample((4, 6))
    x, y = gpu.put(a), gpu.put(a)
    compiled = df.program(axpy).graph(2.0, x, y).compile(gpu.target)
    for wrong, message in ((x, "overlap"), (gpu.put(np.asfortranarray(a)), "contiguous")):
        with pytest.raises(df.Error, match=message):
            compiled(2.0, x, wrong)
    with pytest.raises(df.UnsupportedError, match="not aligned"):
        compiled(2.0, x, gpu.view(gpu.upload(sample(30)), a, 4))


@on_both
def test_numpy_arrays_among_them_are_moved(gpu):
    def mixed(a, out):
        out[:] = a * WEIGHTS
        return out[1:], a + out

    out, expected = np.zeros(6), mixed(sample(6), np.zeros(6))
    view, total = df.program(mixed)(gpu.put(sample(6)), out)
    assert np.shares_memory(view, out)
    assert_same((view, gpu.get(total)), expected)


@on_both
def test_inside_groups_and_by_keyword(gpu):
    @dataclasses.dataclass
    class State:
        u: object
        history: dict

    def step(*, state):
        state.history["u"] = state.u
        state.u = state.u + 1

    state = State(given := gpu.put(sample(5)), {"u": None})
    df.program(step)(state=state)
    assert state.history["u"] is given
    assert_same(gpu.get(state.u), sample(5) + 1)


@on_both
def test_lists_of_run_time_length_come_to_the_host(gpu):
    def positive(a):
        found = []
        for x in a:
            if x > 0:
                found.append(x)
        return found, a * 2

    found, doubled = df.program(positive)(gpu.put(sample(9)))
    assert_same((found, gpu.get(doubled)), positive(sample(9)))


@on_both
def test_a_callback_changes_them_as_a_copy_or_directly(gpu):
    given, direct = gpu.put(sample(5)), df.program(bump)
    on_copy = df.callback(bump)
    on_device = df.callback(lambda seen: direct(given))

    def calling(a):
        a *= 2
        on_copy(a)
        a *= 3
        on_device(a)
        return a[0]

    first = df.program(calling)(given)
    assert_same(gpu.get(given), (sample(5) * 2 + 1) * 3 + 1)
    assert first == gpu.get(given)[0]


@on_both
def test_a_target_that_contradicts_them_is_an_error(gpu):
    given, other = gpu.put(sample(3)), {"opencl": "cuda", "cuda": "opencl"}[gpu.target]
    graph = df.program(double).graph(given)
    compiled = [df.program(double, target=target) for target in ("cpu", other)]
    compiled[0](sample(3))
    for call in (*compiled, graph.compile(), graph.run):
        with pytest.raises(df.DeviceError, match=f"arrays for the target '{gpu.target}'"):
            call(given)


@on_both
def test_one_that_is_a_global_is_refused(gpu):
    outside = gpu.put(sample(3))

    def adding(a):
        return a + outside

    with pytest.raises(df.UnsupportedError):
        df.program(adding)(gpu.put(sample(3)))


def test_arguments_on_different_devices_are_an_error(opencl, cuda):
    cl, program, x = opencl.cl, df.program(axpy), sample(3)
    elsewhere = cl.array.to_device(cl.CommandQueue(cl.Context([opencl.device.device])), x)
    with cuda.cupy.cuda.Device(1):
        second = cuda.put(x)
    program(1.0, opencl.put(x), opencl.put(x))
    for pair in [(opencl.put(x), cuda.put(x)), (opencl.put(x), elsewhere), (cuda.put(x), second)]:
        with pytest.raises(df.DeviceError, match="Move them to one"):
            program(1.0, *pair)
    assert_same(program(1.0, x, elsewhere).get(), 4 * x)
    for given, device in ((second, 1), (cuda.put(x), 0)):
        assert program(1.0, x, given).data.device_id == device
    assert cuda.state.device == 0


@pytest.mark.parametrize("way", ["with", "use"])
def test_the_callers_stream_is_used(cuda, way):
    def steps(a):
        for _ in range(40):
            a[:] = a[::-1] + 1

    given, stream = cuda.put(sample(9)), cuda.cupy.cuda.Stream()
    with stream if way == "with" else contextlib.nullcontext(stream.use()):
        df.program(steps)(given)  # the stand-in refuses work on any but the current stream
        assert cuda.cupy.cuda.get_current_stream() is stream
    assert (cuda.state.launches[0][0], cuda.state.synchronized) == (stream.ptr, [])
    assert_same(given.get(), sample(9) + 40)


def test_a_call_on_a_second_device_keeps_no_memory(cuda):
    compiled = df.program(axpy).graph(2.0, sample(999), sample(999)).compile("cuda")
    with cuda.cupy.cuda.Device(1):
        compiled(2.0, sample(999), sample(999))
    gc.collect()
    assert not [memory for memory in emulator._blocks() if memory.size == 999 * 8]


@pytest.mark.parametrize("kind", ["same", "other", "unordered", "none"])
def test_the_callers_events_and_queues_are_respected(opencl, kind):
    cl, context, program = opencl.cl, opencl.queue.context, df.program(axpy)
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue = cl.CommandQueue(context, properties=unordered * (kind == "unordered"))
    queue = {"same": opencl.queue, "none": None}.get(kind, queue)
    x, y, late = (opencl.put(sample(9, seed=seed)) for seed in range(3))
    x, y = x.with_queue(queue), y.with_queue(queue if kind == "none" else opencl.queue)
    program(0.0, x, y)
    gate, side = cl.UserEvent(context), cl.CommandQueue(context)
    try:
        x.add_event(cl.enqueue_copy(side, x.base_data, late.base_data, wait_for=[gate]))
        result = program(1.0, x, y)  # it would hang if the host waited
        done = cl.command_execution_status.COMPLETE
        assert all(array.events[-1].command_execution_status != done for array in (result, y))
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert result.queue == queue
    assert_same(opencl.get(result), (sample(9, seed=1) + sample(9, seed=2)) * 2)


def test_the_queue_of_an_awaited_event_is_flushed(opencl, monkeypatch):
    """OpenCL requires it, since a driver may hold a command back until then."""
    cl, context, flushed = opencl.cl, opencl.queue.context, []
    gate, side, given = cl.UserEvent(context), cl.CommandQueue(context), opencl.put(np.zeros(9))
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: flushed.append(queue))
    try:
        given.events += [gate, cl.enqueue_marker(side, wait_for=[gate])]
        df.program(bump)(given)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert flushed == [side]
    assert_same(given.get(), np.ones(9))


def test_calls_in_a_row_do_not_wait_for_old_events(opencl):
    cl, program, given = opencl.cl, df.program(bump), opencl.put(np.zeros(9))
    program(given)
    given.add_event(gate := cl.UserEvent(opencl.queue.context))
    try:
        for _ in range(40):  # pyopencl's own `add_event` would hang at the 13th
            program(given)
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert len(given.events) <= 2
    assert_same(given.get(), np.full(9, 41.0))


def test_a_result_is_what_pyopencls_constructor_makes(opencl):
    def views(a):
        b = a * 2
        return b[1:, ::-1], b.T

    part, turned = df.program(views)(opencl.put(sample((4, 6), np.float32)))
    place = {"data": part.base_data, "offset": 44, "strides": (24, -4), "events": part.events}
    assert vars(part) == vars(opencl.Array(opencl.queue, (3, 6), np.float32, **place))
    assert part.events is turned.events
    assert_same((turned + turned).get(), 4 * sample((4, 6), np.float32).T)


def test_sub_buffers_and_read_only_buffers(opencl):
    cl, a, program = opencl.cl, sample(1024), df.program(axpy)
    whole = opencl.upload(a)
    part = cl.array.Array(opencl.queue, 768, float, data=whole.base_data.get_sub_region(2048, 6144))
    program(1.0, whole[:768], part)
    axpy(1.0, a[:768], a[256:])
    assert_same(whole.get(), a)
    fixed = cl.Buffer(opencl.queue.context, cl.mem_flags.READ_ONLY, 24)
    with pytest.raises(ValueError, match="read-only"):
        df.program(bump)(cl.array.Array(opencl.queue, 3, float, data=fixed))


class Described:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Packed:
    def __init__(self, array, device=(2, 0)):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__()


def test_the_cuda_array_interface(cuda):
    def twice(a):
        a += 1
        return a, a * 2

    program, a = df.program(twice), sample((4, 6))[::-1, ::2]
    same, doubled = program(given := Described(cuda.put(a), stream=77))
    assert same is given
    assert_same((given.array.get(), doubled.get()), (a + 1, 2 * a + 2))
    assert cuda.state.synchronized == [77, 0]
    assert program(Described(cuda.upload(sample(0))))[1].shape == (0,)
    with pytest.raises(ValueError, match="read-only"):
        program(Described(given.array, data=(given.array.data.ptr, True)))
    with pytest.raises(df.DeviceError, match="mask"):
        program(Described(given.array, mask=given))


def test_only_the_version_that_fits_waits_for_a_producer(cuda):
    program, arrays = df.program(double), [sample(5, dtype) for dtype in "dfi"]
    for a in arrays:
        program(cuda.put(a))
    program(Described(cuda.put(arrays[0]), stream=77))
    assert cuda.state.synchronized == [77, 0]


def test_an_array_on_several_devices_is_an_error(cuda):
    class Sharded(Packed):
        def __dlpack_device__(self):
            raise BufferError("only supported for unsharded arrays")

    with pytest.raises(df.DeviceError, match="not on any one device"):
        df.program(double)(Sharded(cuda.put(sample(5))))


def test_dlpack(cuda):
    given = Packed(cuda.put(sample(5)))
    with cuda.cupy.cuda.Stream() as stream:
        df.program(bump)(given)
    assert_same(given.array.get(), sample(5) + 1)
    assert set(given.streams) == set(cuda.state.synchronized) == {stream.ptr}
    with pytest.raises(TypeError, match="unsupported operand"):  # as in Python: it is on the host
        df.program(double)(Packed(sample(5), (1, 0)))


@on_both
def test_an_array_behind_a_handle_that_was_never_bound_is_empty(gpu):
    def last(a, count):
        kept = np.zeros(0)
        for _ in range(count):
            kept = a * 2
        return kept

    graph = df.program(last).graph(sample(3), 1)
    first_bind = next(node for node in graph.sdfg.walk() if isinstance(node, ir.Bind))
    compiled = df.Graph(graph.sdfg.replace(first_bind)).compile(gpu.target)
    assert compiled(sample(3), 0).shape == compiled(gpu.put(sample(3)), 0).shape == (0,)
    assert_same(compiled(sample(3), 2), sample(3) * 2)


@on_both
def test_a_callback_that_raises_has_still_changed_them(gpu):
    @df.callback
    def poke(a):
        a[0] = 7
        raise LookupError

    def poking(a):
        a += 1
        poke(a)

    with pytest.raises(LookupError):
        df.program(poking)(given := gpu.put(np.zeros(3)))
    assert gpu.get(given).tolist() == [7, 1, 1]


@on_both
def test_a_callback_that_keeps_one_sees_it_change_and_can_change_it(gpu):
    kept = []
    keep = df.callback(lambda a: kept.append(a))

    @df.callback
    def add_to_first():
        kept[0][0] += 100 * kept[0][1]

    def keeping(a):
        keep(a)
        a += 1
        add_to_first()
        return a * 2

    result = df.program(keeping)(given := gpu.put(np.zeros(3)))
    assert (gpu.get(result).tolist(), gpu.get(given).tolist()) == ([202, 2, 2], [101, 1, 1])
