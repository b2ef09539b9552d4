"""When the host waits, what it moves, how long memory lives, and which loops are replayed."""

import ctypes
import gc
import signal
import sys
import threading

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import device_arrays
from dataflow.codegen.runtime.gpu import devices
from dataflow.codegen.runtime.gpu.counts import counting
from dataflow.errors import HALF_WRITTEN
from tests import support
from tests.gpu.runtimes import counted, on_both
from tests.support import agree_raising_with, agree_with, sample

pytestmark = on_both
GOOD, BAD = np.arange(300)[::-1].copy(), np.arange(1, 301)
FIRST_SIXTY = tuple(range(60))
WEIGHTS = sample((2, 50))


def as_written(gpu, function, *args):
    return df.program(function).graph(*args).compile(gpu.target)


def gathers(a, where, steps):
    for _ in range(steps):
        a[:] = a[where] + 1


@pytest.mark.parametrize("steps", [5, 60])
def test_checks_are_read_once(gpu, steps):
    counts = counted(gpu.program(gathers), gathers, sample(300), GOOD, steps)
    assert counts.launches >= steps
    assert (counts.waits, counts.downloads) == (2, 1)


def test_a_failure_stops_later_kernels(gpu):
    def then_bump(a, where, b, steps):
        for _ in range(steps):
            a[:] = a[where]
            where += 1
            b += 1

    program = gpu.program(then_bump)
    for turns in (0, 2, 29):  # the last fails while the loop is replayed
        b = np.zeros(300)
        with pytest.raises(IndexError, match="300"):
            program(sample(300), np.full(300, 300 - turns), b, 50)
        assert b.max() <= turns
    agree_with(program, then_bump, sample(300), GOOD * 0, b, 50)


def test_a_failure_stops_copies_into_arguments(gpu):
    def then_copy(a, where, b):
        picked = a[where]
        b[:] = a
        return picked

    compiled = as_written(gpu, then_copy, sample(300), GOOD, b := np.zeros(300))
    assert counted(compiled, then_copy, sample(300), GOOD, b).copies == 1
    for given in (b, gpu.put(b)):
        with pytest.raises(IndexError):
            compiled(sample(300), BAD, given)
        assert not (b if given is b else gpu.get(given)).any()


def test_a_failure_stops_calls_to_python(gpu):
    calls = []
    note = df.callback(lambda: calls.append(1))

    def then_call(a, where):
        b = a[where]
        note()
        return b

    with pytest.raises(IndexError):
        gpu.program(then_call)(sample(300), BAD)
    assert not calls


def test_the_earlier_error_wins(gpu):
    def both(a, where, k):
        b = a[where]
        if k > 0:
            raise KeyError("later")
        return b

    program = gpu.program(both)
    for kind, where, k in ((IndexError, BAD, 1), (KeyError, GOOD, 1), (IndexError, BAD, 0)):
        agree_raising_with(program, kind, both, sample(300), where, k)
    agree_with(program, both, sample(300), GOOD, 0)


def test_the_host_waits_only_for_its_conditions(gpu):
    def shrink(a):
        turns = 0
        while np.abs(a).max() > 0.1:
            a *= 0.5
            turns += 1
        return turns

    counts = counted(gpu.program(shrink), shrink, sample(3000))
    assert counts.waits == shrink(sample(3000)) + 2
    assert counts.uploads == 1


def test_arguments_that_are_not_read_are_not_uploaded(gpu):
    def into(out, a, unused):
        out[:] = a * 2

    def part(out, a):
        out[1:] = a[1:] * 2

    def after_check(out, a, where):
        b = a[where]
        out[:] = 1
        return b

    a, out = sample(300), sample(600, seed=1)
    assert counted(as_written(gpu, into, out[:300], a, a), into, out[:300], a, a).uploads == 1
    counted(as_written(gpu, into, out[::2], a, a), into, out[::2], a, a)
    assert counted(gpu.program(part), part, out[:300], a).uploads == 2
    with pytest.raises(IndexError):
        as_written(gpu, after_check, out, a, BAD)(out, a, BAD)
    support.assert_same(out, sample(600, seed=1))


def test_python_gets_and_changes_only_what_it_must(gpu):
    def noisy(a, b):
        np.random.seed(0)
        return a * np.random.standard_normal(a.shape[0]) + b

    counts = counted(gpu.program(noisy), noisy, sample(300), sample(300))
    assert (counts.uploads, counts.downloads) == (3, 1)


def chain(a):
    for _ in (1, 2, 3, 4, 5, 6, 7, 8):
        a = a[::-1] + 1
    return a


def test_memory_is_reused_after_its_last_use(gpu, monkeypatch):
    device, sizes = devices.device_for(gpu.target), []
    allocate, compiled = device.allocator, as_written(gpu, chain, sample(777))
    monkeypatch.setattr(device, "allocator", lambda size: sizes.append(size) or allocate(size))
    assert counted(compiled, chain, sample(777)).launches == 8
    assert sizes == [777 * 8] * 2
    if gpu.target == "opencl":  # on CUDA they have gone back to CuPy's pool
        agree_with(compiled, chain, sample(777))
        assert len(sizes) == 2


def test_results_on_the_device_are_not_reused(gpu):
    program = df.program(chain)
    results = [program(gpu.put(sample(9, seed=seed))) for seed in range(3)]
    support.assert_same(list(map(gpu.get, results)), [chain(sample(9, seed=k)) for k in range(3)])


def test_the_pool_is_freed_when_memory_runs_out(gpu, monkeypatch):
    def growing(a):
        b = np.concatenate((a, a))
        return np.concatenate((b, b))

    device, live = devices.device_for(gpu.target), []
    allocate, compiled = device.allocator, as_written(gpu, growing, sample(1000))

    def is_full(size):
        return size + sum(x for x, held in live if sys.getrefcount(held) > 3) > 6 * 8000

    def scarce(size):
        if is_full(size):
            gc.collect()
        if is_full(size):
            raise MemoryError("none left")
        live.append((size, allocate(size)))
        return live[-1][1]

    monkeypatch.setattr(device, "allocator", scarce)
    agree_with(compiled, growing, sample(1000))
    with pytest.raises(df.DeviceError, match=r"too little memory: 32032 bytes .* none left"):
        compiled(sample(1001))
    agree_with(compiled, growing, sample(1000))


def test_the_pool_is_freed_to_make_room_for_a_global_array(gpu, monkeypatch):
    def weighted(a):
        return a * table

    table, device, live = sample(1234), devices.device_for(gpu.target), []
    allocate, compiled = device.allocator, as_written(gpu, chain, sample(1800))

    def scarce(size):
        if size + sum(x for x, held in live if sys.getrefcount(held) > 3) > 3 * table.nbytes:
            raise MemoryError("none left")
        live.append((size, allocate(size)))
        return live[-1][1]

    monkeypatch.setattr(device, "allocator", scarce)
    compiled(sample(1800))
    support.assert_same(gpu.program(weighted)(2.0), 2 * table)


def test_a_loops_test_and_the_report_are_read_in_one_wait(gpu):
    def chase(a, where):
        steps = 0
        while a[0] < 9:
            a[:] = a[where] + 1
            steps += 1
        return steps

    program, a = df.program(chase), np.zeros(300)
    with counting() as counts:
        assert program(gpu.put(a), gpu.put(GOOD)) == 9
    assert counts.waits == 10
    with pytest.raises(IndexError, match="300"):
        program(gpu.put(a), gpu.put(BAD))


def test_the_scalars_of_a_result_are_read_in_one_wait(gpu):
    def summary(a, where):
        b = a[where]
        return b.sum(), b.real[0] < 0, b[3], np.float32(a.imag[1])

    a = sample(300, complex)
    with counting() as counts:
        got = df.program(summary)(gpu.put(a), gpu.put(GOOD))
    support.assert_same(got, summary(a, GOOD))
    assert counts.waits == 1


def test_the_bounds_of_a_slice_are_read_in_one_wait(gpu):
    def between(a, ends):
        return a[ends[0] : ends[1]]

    a, ends = sample(9), np.array([2, 7])
    with counting() as counts:
        got = df.program(between)(gpu.put(a), gpu.put(ends))
    support.assert_same(gpu.get(got), a[2:7])
    assert counts.waits == 1


def test_more_scalars_than_one_download_holds(gpu):
    def listed(a):
        return [a[k] for k in FIRST_SIXTY]

    a = sample(60, complex)
    support.assert_same(as_written(gpu, listed, a)(gpu.put(a)), listed(a))


def test_a_global_array_is_uploaded_only_when_it_has_changed(gpu):
    def weighted(a):
        return a * table, table[1:]

    whole = sample(100)
    table = whole[::-2]
    program, given = df.program(weighted), gpu.put(a := sample(50, seed=1))
    for change, uploads in ((0, 1), (0, 0), (1, 1), (0, 0), (-1, 1)):
        table[7] += change
        with counting() as counts:
            product, rest = program(given)
        assert (counts.uploads, counts.waits) == (uploads, 0)
        support.assert_same(gpu.get(product), a * table)
        assert np.shares_memory(rest, whole)


def test_a_global_array_that_a_call_or_its_callback_writes_is_never_stale(gpu):
    table = sample(50)
    bump = df.callback(lambda: np.add(table, 1, out=table).fill(table[0]))

    def writing(a):
        table[:] += a
        return a * table

    def calling(a):
        b = a * table
        bump()
        return b + table

    for function in (writing, calling):
        program = df.program(function)
        for _ in range(2):
            before, got = table.copy(), gpu.get(program(gpu.put(sample(50))))
            after, table[:] = table.copy(), before
            support.assert_same((got, after), (function(sample(50)), table))


def test_calls_leave_no_references_behind(gpu):
    def viewing(a, where):
        return a, a[1:], a[where] * WEIGHTS[0, 0]

    def run():
        program(given, good)
        with pytest.raises(IndexError):
            program(given, bad)

    def counts():
        gc.collect()
        memory = given.base_data if gpu.target == "opencl" else given.data
        return list(map(sys.getrefcount, (given, memory, given.dtype, good, bad)))

    program, given, good, bad = df.program(viewing), *map(gpu.put, (sample(300), GOOD, BAD))
    run()
    before = counts()
    for _ in range(5):
        run()
    assert counts() == before


def in_place(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
        a[1:-1, 1:-1] = b[1:-1, 1:-1] + 1


def swapping(a, b, steps):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[2:]) / 2 + 1
        a, b = b, a


def rotating(a, b, steps):
    c = a + b
    for _ in range(steps):
        c[1:-1] = (a[:-2] + b[2:]) / 2 + 1
        a, b, c = b, c, a


def fresh_each_turn(a, b, steps):
    u = a.copy()
    for _ in range(steps):
        u = np.roll(u, 1, axis=0) * 0.9 + b
    a[:], b[:] = u, 0


@pytest.mark.parametrize("loop", [in_place, swapping, rotating, fresh_each_turn])
def test_a_time_loop_moves_each_array_once_and_is_replayed(gpu, loop):
    program, a, b = gpu.program(loop), sample((9, 11)), sample((9, 11), seed=1)
    for steps in (3, 16, 17, 301, 302):
        counts = counted(program, loop, a, b, steps)
        assert (counts.uploads, counts.downloads, counts.waits) == (2, 2, 2)
        if gpu.target == "cuda" and steps > 300:
            assert counts.replayed > counts.launches / 2


def by_number(a, steps):
    for step in range(steps):
        a += step


def by_counter(a, steps):
    scale = 1.0
    for _ in range(steps):
        scale *= 1.01
        a += scale


def until_large(a, steps):
    for _ in range(steps):
        a += 1
        if a[0] > 30:
            break


def alternating(a, steps):
    sign = 1.0
    for _ in range(steps):
        a[:] = a * 0.9 + sign
        sign = -sign
    return sign


def nested(a, steps):
    for _ in range(steps):
        a *= 0.5
        for _ in range(steps):
            a[:] = a[::-1] + 1


@pytest.mark.parametrize(
    "loop, repeats",
    [
        (by_number, False),
        (by_counter, False),
        (until_large, False),
        (alternating, True),
        (nested, True),
    ],
)
def test_only_turns_that_repeat_are_replayed(gpu, loop, repeats):
    counts = counted(as_written(gpu, loop, sample(50), 90), loop, sample(50), 90)
    assert bool(counts.replayed) == (repeats and gpu.target == "cuda")


def test_a_short_call_never_waits(gpu, monkeypatch):
    waits, kind = [], type(devices.device_for(gpu.target))
    monkeypatch.setattr(kind, "mark", lambda device: lambda: waits.append(1))
    compiled, given = as_written(gpu, by_number, sample(50), 1), gpu.put(sample(50))
    compiled(given, 48)
    assert not waits
    compiled(given, 200)
    assert waits


def test_a_call_that_repeats_is_replayed_with_its_own_scalars(gpu):
    def chained(a, step):
        for _ in (1, 2, 3, 4):
            a[:] = a[::-1] + step

    program, given, expected = gpu.program(chained), gpu.put(sample(9)), sample(9)
    with counting() as counts:
        for step in (1.0, 1.0, 1.0, 1.0, 2.0, 1.0):
            program(given, step)
            chained(expected, step)
    support.assert_same(gpu.get(given), expected)
    assert gpu.target == "opencl" or counts.replayed in (0, counts.launches // 2)


def python_calls_in(function, *args):
    """The names of the Python functions that a call runs, but for those of the stand-in."""
    called = []
    gc.collect()  # so that no finaliser runs meanwhile
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    own = (x for x in called if x.f_globals.get("__name__", "").startswith("dataflow"))
    return [frame.f_code.co_name for frame in own]


def test_a_warm_call_on_device_arrays_runs_no_python(gpu):
    def scaled(a, factor):
        b = a[::-1] * WEIGHTS[0]
        return b * factor + b.T, a[1:]

    program, given = df.program(scaled), gpu.put(sample((50, 50)))
    assert python_calls_in(program, given, 2.0)
    assert python_calls_in(program, given, 2.0) == []


def test_further_launches_run_python_only_to_find_a_graph(gpu):
    def rooted(a, steps):
        for step in range(steps):
            a[:] = np.sqrt(a + step)

    program, given = df.program(rooted), gpu.put(np.ones(50))
    with counting() as counts:
        program(given, 14)
    assert counts.launches == 14
    assert python_calls_in(program, given, 3) == []
    assert {*python_calls_in(program, given, 15)} <= {"replay", "find"}


def test_rows_that_overlap_are_copied(gpu):
    def windows(a):
        return np.lib.stride_tricks.sliding_window_view(a + 1, 3).copy()

    agree_with(as_written(gpu, windows, sample(20)), windows, sample(20))


def test_a_loop_that_calls_python_is_not_replayed(gpu):
    calls = []
    note = df.callback(lambda: calls.append(1))

    def noting(steps):
        a = np.zeros(9)
        for _ in range(steps):
            a += 1
            note()
        return a

    assert gpu.program(noting)(40).tolist() == [40] * 9
    assert len(calls) == 40


def test_threads_share_a_program(gpu):
    steps = 9 if gpu.target == "cuda" else 40  # the stand-in has one current stream for all threads
    program, results = gpu.program(fresh_each_turn), {}

    def call(seed):
        program(a := sample((9, 11), seed=seed), sample((9, 11)), steps)
        results[seed] = a

    call(0)
    threads = [threading.Thread(target=call, args=(seed,)) for seed in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    for seed in range(4):
        fresh_each_turn(a := sample((9, 11), seed=seed), sample((9, 11)), steps)
        support.assert_same(results[seed], a)


def test_errors_of_the_device_are_named_and_those_of_callbacks_pass(gpu, monkeypatch):
    device = devices.device_for(gpu.target)
    error = device.errors[0]("lost")

    def fail(*args):
        raise error

    def calling(a):
        df_fail(a)

    df_fail = df.callback(fail)
    with pytest.raises(type(error)):
        gpu.program(calling)(sample(3))
    failing_once(monkeypatch, gpu, error)
    with counting() as counts, pytest.raises(df.DeviceError, match="failed: lost"):
        gpu.program(chain)(sample(3))
    assert counts.downloads == 0


def failing_once(monkeypatch, gpu, error):
    """Make the driver refuse the next launch, and the library raise `error` for that."""
    device = devices.device_for(gpu.target)
    functions, position = device.native.functions, int(gpu.target == "opencl")
    launch = functions[position]

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def refuse():
        functions[position] = launch
        return 1

    def raise_status(status, alive=refuse):
        raise error

    monkeypatch.setattr(device, "raise_status", raise_status)
    functions[position] = ctypes.cast(refuse, ctypes.c_void_p)


def test_an_interrupt_while_memory_is_allocated_stops_the_call(gpu, monkeypatch):
    def growing(a):
        for i in range(1, 900):
            a[: 8 * i] = (a[: 8 * i] * 0.5)[::-1] + 1

    def interrupt(size):
        raise KeyboardInterrupt

    compiled, given = as_written(gpu, growing, sample(7201)), gpu.put(sample(7201))
    device = devices.device_for(gpu.target, [device_arrays.describe(given)])
    monkeypatch.setattr(device, "allocator", interrupt)
    with counting() as counts, pytest.raises(KeyboardInterrupt) as raised:
        compiled(given)
    assert counts.launches < 1000
    assert raised.value.__notes__ == [HALF_WRITTEN]


def test_launches_that_an_interrupt_drops_leave_no_junk_in_an_argument(gpu, monkeypatch):
    def into(out, a):
        out[:] = a * 2

    compiled = as_written(gpu, into, out := np.ones(64), sample(64))
    compiled(np.ones(64), sample(64))
    failing_once(monkeypatch, gpu, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        compiled(out, sample(64))
    support.assert_same(out, np.ones(64))


def test_a_long_loop_with_few_launches_still_sees_ctrl_c(gpu):
    def mostly_idle(a, x, steps):
        for k in range(steps):
            x = 3.9 * x * (1 - x)
            if k == 0:
                a[:] = a[::-1] * x
        return x

    compiled = as_written(gpu, mostly_idle, sample(9), 0.5, 1)
    compiled(given := gpu.put(sample(9)), 0.5, 1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            compiled(given, 0.5, 2**62)
    finally:
        signal.signal(signal.SIGVTALRM, before)
