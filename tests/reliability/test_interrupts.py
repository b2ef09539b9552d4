"""Ctrl-C and other signals. Each run here would take days, so a test that ends was interrupted."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.cpu.interrupts import poll_periods
from dataflow.codegen.runtime.gpu import opencl, throttle
from dataflow.ir.target import Target
from dataflow.transformations.pipelines.legalize import scheduled
from tests.support import assert_same, python, require, sample

LONG = 10**15


@pytest.fixture(autouse=True)
def _python_handles_ctrl_c():
    """A process that a shell has started in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def ctrl_c_when(is_time):
    def press():
        while not is_time():
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGINT)

    (presser := threading.Thread(target=press, daemon=True)).start()
    yield
    presser.join()


def ctrl_c_once_working():
    """By then, the main thread has spent far longer than it takes to reach the compiled code."""
    clock = time.pthread_getcpuclockid(threading.get_ident())
    start = time.clock_gettime(clock)
    return ctrl_c_when(lambda: time.clock_gettime(clock) > start + 0.03)


def recurrence(a, n):
    x = a[0]
    for i in range(n, 0, -3):
        x = 0.5 * x + i
    return x


def wandering(a, n):
    k = 0
    while n > 0:
        k = (k + int(10 * abs(a[k])) + 1) % len(a)
        n -= 1
    return k


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def recursive(a, n):
    return fibonacci(10 if n < LONG else 80)


def loop_around_a_call(a, n):
    x = a[0]
    for i in range(n):
        x = loop_around_a_call(a, 1) if i == 1 else np.cos(x)
    return x


def time_steps(a, n):
    for _ in range(n):
        a = (np.roll(a, 1) + a) / 2
    return a


def one_reduction(a, n):
    total = 0.0
    for i in df.map[0:n]:
        total += np.sin(i * a[0])
    return total


def uneven_rows(a, n):
    """The first half ends at once, so that the calling thread is left to wait for another."""
    for i in df.map[0 : len(a)]:
        for _ in range(n if i == len(a) - 1 else 100):
            a[i] = np.cos(a[i])


def products(a, n):
    m = np.outer(a[:80], a[:80])
    for _ in range(n):
        m = np.tanh(m @ m / 80)
    return m


@pytest.mark.parametrize(
    "function",
    [recurrence, wandering, recursive, loop_around_a_call, one_reduction, uneven_rows, products],
)
def test_a_long_run_stops_and_the_program_works_afterwards(function):
    program, a = df.program(function, threads=3), sample(2000)
    program(a, 3)
    with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt):
        program(a, LONG)
    ours, theirs = sample(2000), sample(2000)
    assert_same((program(ours, 3), ours), (function(theirs, 3), theirs))


def two_stencils(u, v, n):
    for _ in range(n):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5 + 1
        v[1:-1] = (v[:-2] + v[2:]) * 0.5 + 1


def two_counters(u, v, n):
    for _ in range(n):
        u += 1
        v[:] = v + 1


def until_the_last(u, v, n):
    while v[1] < n:
        u[1:-1] = (u[:-2] + u[2:]) * 0.5 + 1
        v += 1
    v[0] = -1


@pytest.mark.parametrize("function", [two_stencils, two_counters, until_the_last])
def test_the_arguments_are_as_at_the_end_of_a_step(function):
    """Far from its ends, each array counts the steps."""
    program, u, v = df.program(function), np.zeros(200_001), np.zeros(200_001)
    program(u.copy(), v.copy(), 3)
    with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt) as raised:
        program(u, v, LONG)
    middle = slice(90_000, 110_000)
    assert u[100_000] > 0 and set(u[middle]) == set(v[middle]) == {u[100_000]}
    assert not hasattr(raised.value, "__notes__")


class Simulation:
    def __init__(self):
        self.u, self.t = np.zeros(100_001), 0

    def in_place(self, n):
        for _ in range(n):
            self.u += 1
            self.t += 1

    def rebinding(self, n):
        while self.t < n:
            self.u, self.t = self.u + 1, self.t + 1


@pytest.mark.parametrize("method", [Simulation.in_place, Simulation.rebinding])
@pytest.mark.parametrize("steps", [LONG, 20], ids=["one long call", "many short ones"])
def test_attributes_are_as_at_the_end_of_a_step(method, steps):
    program, sim = df.program(method), Simulation()
    program(Simulation(), 3)
    with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt):
        while True:
            program(sim, sim.t + steps)
    assert sim.t > 0 and set(sim.u) == {sim.t}


def test_a_stop_in_mid_statement_says_so():
    program = df.program(uneven_rows)
    program(a := sample(2000), 3)
    with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt, match="half-written"):
        program(a, LONG)


def test_a_device_is_never_left_with_a_long_queue(monkeypatch):
    def relaxed(a, n):
        for _ in range(n):
            a[:] = np.cos(a)

    def after(self, launches):
        queued.extend([device.cl.enqueue_marker(device.queue)] * launches)
        if len(queued) >= 40:
            backlog.extend(event for event in queued if event.command_execution_status)
            raise KeyboardInterrupt
        return original(self, launches)

    require("opencl")
    program, device = df.program(relaxed, target="opencl"), opencl.device()
    original, queued, backlog = throttle.Throttle.after, [], []
    program(sample(2**18), 1)
    monkeypatch.setattr(throttle.Throttle, "after", after)
    monkeypatch.setattr(throttle, "_SECONDS", 0)  # so that every kernel counts as a long one
    with pytest.raises(KeyboardInterrupt):
        program(sample(2**18), LONG)
    assert len(backlog) <= 3


def test_the_host_loop_of_any_target_stops(target):
    program, a = df.program(time_steps, target=target), sample(200)
    program(a, 20)
    with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt):
        program(a, LONG)
    assert_same(program(a, 20), time_steps(a, 20))


@pytest.mark.parametrize("n", [2**16 - 1, 2**16, 2**16 + 1, 3 * 2**16, 3 * 2**16 + 1])
def test_stretches_between_polls_leave_out_no_turn(n):
    def turns(start, n):
        up = down = 0
        for i in range(start - n, start):
            up = (3 * up + i % 7) % 1009
        for i in range(n - start, -start, -3):
            down = (3 * down + i % 7) % 1009
        return up, down

    for start in (5, 2**63 - 4):
        assert df.program(turns)(start, n) == turns(start, n)


def test_passes_over_arrays_have_no_polls():
    def smooth(a, x, steps):
        for _ in range(steps):
            x[1:-1] = a[1:-1] @ x + x[2:]
        for i in range(1, len(x)):
            x[i] += x[i - 1] / 2

    sdfg = scheduled(
        df.program(smooth).graph(sample((9, 9)), sample(9), 2).optimize().sdfg, Target.of("cpu")
    )
    loops = [node for node in sdfg.walk() if isinstance(node, df.ir.Scope)]
    innermost = [x for x in loops if not any(y.contains(df.ir.Scope) for y in x.body)]
    polled = poll_periods(sdfg)
    assert polled and innermost
    assert not [x for x in innermost if x in polled or x.axes[-1].name in polled]


def test_a_handler_runs_meanwhile_and_decides():
    program, a, seen = df.program(time_steps), sample(2000), []

    def handler(*_):
        seen.append(program(a, 2))
        if len(seen) == 2:
            raise SystemExit
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()

    program(a, 1)
    signal.signal(signal.SIGINT, handler)
    with ctrl_c_once_working(), pytest.raises(SystemExit):
        program(a, LONG)
    assert_same(seen, [time_steps(a, 2)] * 2)
    assert signal.getsignal(signal.SIGINT) is handler


def test_other_threads_run_on():
    is_over = df.callback(lambda: over.is_set(), returns=bool)

    def until_over(a):
        while not is_over():
            a[1] = recurrence(a, 10**6)
        return recurrence(a, 10**6)

    over, program, a = threading.Event(), df.program(recurrence), sample(2)
    other = df.program(until_over).graph(a).compile()
    program(a, 1)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(other, a)
        with ctrl_c_once_working(), pytest.raises(KeyboardInterrupt):
            program(a, LONG)
        over.set()
    assert_same(result.result(), recurrence(a, 10**6))


AMID_IMPORT = """
import os, signal, sys, threading, time
import numpy as np
import dataflow as df

def watch(frame, event, _):
    # Half of this module's functions have been registered.
    if event == "call" and frame.f_code.co_name == "decorate":
        if frame.f_back.f_globals["__name__"].endswith(".creation") and next(turns) == 3:
            os.kill(os.getpid(), signal.SIGINT)
            print(stopped.wait(30))

program, stopped, turns = df.program(lambda n: np.full(n, 2)), threading.Event(), iter(range(99))
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setprofile(watch), threading.setprofile(watch)
try:
    program(3)
except KeyboardInterrupt:
    sys.setprofile(None), stopped.set()
print(program(3))
"""


def test_loading_the_compiler_is_left_to_finish(tmp_path):
    (script := tmp_path / "amid.py").write_text(AMID_IMPORT)
    assert python(script) == "True\n[2 2 2]\n"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_compile_stops_and_leaves_no_compiler_running(tmp_path):
    def many_tasks(a):
        for _ in (1, 2, 3, 4, 5, 6):
            a = np.sin(a[::-1] + a) - a.sum()
        return a

    slow, started = tmp_path / "slow", tmp_path / "started"
    (compiler := tmp_path / "cc").write_text(
        f'#!/bin/sh\ncase "$*" in *DF_PART*) if [ -e {slow} ]; then\n'
        f'sleep 100000 & echo $! >> {started}; wait; fi; esac\nexec cc "$@"\n'
    )
    compiler.chmod(0o700)
    df.program(recurrence, cc=str(compiler))(sample(2), 1)  # which builds what all programs share
    slow.touch(), started.touch()
    program, a = df.program(many_tasks, cc=str(compiler), threads=2), sample(5)
    in_several_parts = ctrl_c_when(lambda: started.read_text().count("\n") >= 2)
    with in_several_parts, pytest.raises(KeyboardInterrupt):
        program(a)
    while any(map(is_running, started.read_text().split())):
        time.sleep(0.01)
    slow.unlink()
    assert_same(program(a), many_tasks(a))
