"""Calls from many threads and tasks."""

import ast
import asyncio
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend.source import syntax
from tests import support
from tests.support import assert_same, sample

CALLS = 10_000 if os.environ.get("TEST_FULL") else 1250  # for each thread


def smoothed(a, steps=2):
    a = a.copy()
    for _ in range(steps):
        a[1:-1] = (a[:-2] + a[2:]) / 2
    return a


def picked(a, k):
    b = a * 2
    return b[k], b[b > 0]


def waves(a):
    return np.sin(a).sum(axis=1)


def noisy(seed):
    rng = np.random.default_rng(seed)
    return rng.random(3) + rng.random(3)


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except IndexError:
        return "IndexError"


def mixed_calls():
    """Several versions of a program, keywords, failures, the pool of threads, calls to Python."""
    for k in range(8):
        a = sample(50 + k, seed=k)
        yield smoothed, (a,), {}
        yield smoothed, (a.astype(np.float32),), {"steps": k}
        yield picked, (a, k), {}
        yield picked, (a, 99), {}
        yield noisy, (k,), {}
    yield waves, (sample((200, 100)),), {}
    yield picked, (sample(2**17), 5), {}  # large enough for the block cache


def is_close(got, want):
    if isinstance(want, tuple):
        return len(got) == len(want) and all(map(is_close, got, want))
    if isinstance(want, str):
        return isinstance(got, str)
    is_alike = (got.dtype, got.shape) == (want.dtype, want.shape)
    tolerance = support.TOLERANCES[want.itemsize] * min(support.largest(want), 1)
    return is_alike and np.abs(got - want).max() <= tolerance


@pytest.fixture
def _threads_switch_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("_threads_switch_often")
def test_mixed_calls_from_eight_threads_first_calls_included():
    calls = [(*call, outcome(*call)) for call in mixed_calls()]
    programs = {function: df.program(function) for function, *_ in calls}
    start = threading.Barrier(8)

    def work(seed):
        start.wait()
        with df.config.override(threads=2 + seed % 2):
            for k in np.random.default_rng(seed).integers(len(calls), size=CALLS):
                function, args, kwargs, expected = calls[k]
                assert is_close(outcome(programs[function], args, kwargs), expected), calls[k]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


FIRST = """
import gc, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.special
import dataflow as df

def erf(a): return scipy.special.erf(a)
def softmax(a): return scipy.special.softmax(a)

def work(k):
    function, a = (erf, softmax)[k % 2], np.arange(9.0)
    start.wait()
    if k > 5:
        df.Graph, df.ir.Map
    run = df.program(function) if k < 4 else df.program(function).graph(a).run
    return np.allclose(run(a), function(a))

sys.setswitchinterval(1e-5)
start = threading.Barrier(8)
print(all(ThreadPoolExecutor(8).map(work, range(8))), gc.isenabled())
"""


def test_threads_that_all_load_the_compiler(tmp_path):
    (script := tmp_path / "first.py").write_text(FIRST)
    assert support.python(script).split() == ["True", "True"]


def test_threads_that_read_source_leave_warnings_on(monkeypatch):
    def slow_parse(text, parse=ast.parse):
        time.sleep(float(text))
        return parse(text)

    monkeypatch.setattr(syntax.ast, "parse", slow_parse)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:  # the first to begin is the first to end
        list(pool.map(syntax._parse, [syntax.File("", (x,)) for x in ("0.05", "0.1")]))
    assert warnings.filters == before


def test_a_call_releases_the_gil():
    @df.program
    def count(state, n):
        for i in range(n):
            state[i % len(state)] += np.cos(state[i // 2 % len(state)]) + 2

    state, seen = np.zeros(9), set()
    count(state, 1)
    (other := threading.Thread(target=count, args=(state, 10**7))).start()
    while other.is_alive():
        seen.add(state[0])
        time.sleep(0.001)
    assert len(seen) > 3  # with the GIL held, only its values before and after could be seen


def test_an_override_stays_in_its_thread_and_its_task():
    program, a = df.program(smoothed), sample(9)
    assert_same(program(a), smoothed(a))

    def compiles():
        try:
            return program(a) is not None
        except df.CompileError:
            return False

    async def task(settings):
        with df.config.override(**settings):
            await asyncio.sleep(0)  # the other task sets its own meanwhile
            return compiles()

    async def both():
        return await asyncio.gather(task({"cc": "absent"}), task({}))

    assert asyncio.run(both()) == [False, True]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compiles).result()
        with df.config.override(cc="absent"):
            assert (compiles(), pool.submit(compiles).result()) == (False, True)
