"""On a GPU, arrays stay on the device between parts, and no Python step can tell."""

import logging
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.runtime.gpu.counts import counting
from tests.steps.support import agree
from tests.support import assert_same, sample

LOG = logging.getLogger(__name__)
ALIASES = []


def in_place(u, steps):
    history = {}
    for n in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        peak = np.abs(u).max()
        LOG.debug("step %d: %g", n, peak)
        history[n] = peak
    return history


def rebound(u, steps):
    seen, n = set(), 0
    while n < steps:
        u = np.sqrt(u * u + 1) - 0.5
        if n % 2:
            seen.add(np.round((u * u + u).sum(), 6))
        n += 1
    return u, sorted(seen)


def on_attributes(u, steps):
    model = SimpleNamespace(u=u, t=0.0, log=set())
    for _ in range(steps):
        model.u = np.cos(model.u * 2 + model.t)
        model.t += 0.5
        model.log.add(model.t)
    return model.u


@pytest.mark.parametrize("function", [in_place, rebound, on_attributes])
def test_transfers_do_not_grow_with_the_number_of_steps(function, target):
    agree(function, sample(40), 5, target=target)
    program, uploads = df.program(function, target=target), []
    for steps in (4, 4, 12):
        with counting() as counts, warnings.catch_warnings(action="ignore"):
            program(sample(40), steps)
        uploads.append(counts.uploads)
    assert uploads[1] == uploads[2] <= 1


def peek():
    ALIASES[0][0] += 1
    return set(ALIASES[0].round(6))


def through_an_alias(u):
    ALIASES[:], seen = [u], []
    for n in range(6):
        u[:] = np.sqrt(u * u + 1) / 2
        LOG.debug("%d", n)
        if n % 3 == 2:
            seen.append(sorted(peek()))
    return seen


def through_an_iterator(u):
    seen = []
    for value in u[:5]:
        u[:] = np.sqrt(u * u + 1) / 2
        LOG.debug("%g", value)
        seen.append(value)
    return seen


def through_a_test(u):
    turns = 0
    while u[0] < 5:
        u[:] = np.sqrt(u * u + 1) + 1
        LOG.debug("%d", turns)
        turns += 1
    return turns


def through_a_value(u):
    texts = []
    for _ in range(4):
        u[:] = np.sqrt(u * u + 1) / 2
        LOG.debug("next")
        texts.append(str(np.round(u * 2 + 1, 3)))
    return texts


def views(u):
    for n in range(4):
        whole = np.sqrt(u * u + 1)[::-1]
        tail, inner, none = whole[2:], u[1:-1], whole[:0] * 2
        LOG.debug("%d", n)
        tail += np.sin(inner) * inner + 1
        inner *= 0.5
        LOG.debug("%d", n)
        u[:] = np.cos(u) * whole + n
    return whole, tail, inner, none, np.shares_memory(whole, tail), np.shares_memory(inner, u)


def slices_from_python(u):
    for k in range(4):
        window = u[k * 2 : k * 2 + 5]
        LOG.debug("%d", k)
        window += np.sqrt(window * window + 1)
        LOG.debug("%d", k)


def through_a_continue(u):
    turns = 0
    while u[0] < 8:
        turns += 1
        LOG.debug("%d", turns)
        u[:] = np.sqrt(u * u + 1) + 1
        if turns > 1:
            continue
    return turns


def outgrows_64_bits(u):
    count = 1
    for n in range(6):
        for k in range(10):
            u[:] = np.sqrt(u * u + 1) - 0.5
            count = count * 3 + k
        LOG.debug("%d", n)
    return str(count)


def collects(u):
    frames = {}
    for n in range(50):
        u = np.sqrt(u * u + 1) - 0.5
        frames[n] = u * 2 + 1
        LOG.debug("%d", n)
    return frames


def fails_in_python(u):
    for n in range(3, -1, -1):
        u[:] = np.sqrt(u * u + 1) / 2
        LOG.debug("%g", 1 / n)


@pytest.mark.parametrize(
    "function",
    [
        through_an_alias,
        through_an_iterator,
        through_a_test,
        through_a_value,
        through_a_continue,
        outgrows_64_bits,
        collects,
        views,
        slices_from_python,
        fails_in_python,
    ],
)
@pytest.mark.sampled(one_in=3)
def test_python_sees_the_true_contents(function, target):
    assert agree(function, sample(12), target=target).parts


def announced(u):
    for n in range(4):
        u[:] = np.sqrt(u * u + 1) / 2
        LOG.warning("%d", n)


def test_a_handler_of_the_users_sees_the_true_contents(target):
    class Watcher(logging.Handler):
        def emit(self, record):
            seen[-1].append(u.copy())

    seen = []
    LOG.addHandler(watcher := Watcher())
    try:
        for function in (announced, df.program(announced, target=target)):
            seen.append([])
            with warnings.catch_warnings(action="ignore"):
                function(u := sample(12))
    finally:
        LOG.removeHandler(watcher)
    assert_same(*seen)


def test_the_gaps_in_an_array_are_left_alone(target):
    def function(u):
        for _ in range(4):
            u[:] = np.sqrt(u * u + 1) / 2
            time.sleep(0.002)
            LOG.debug("next")

    whole, program = np.zeros((6, 2)), df.program(function, target=target)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as pool:
        program(whole[:, 0])
        running, count = pool.submit(program, whole[:, 0]), 0
        while not running.done():
            whole[:, 1] += 1
            count += 1
        running.result()
    assert_same(whole[:, 1], np.full(6, float(count)))
