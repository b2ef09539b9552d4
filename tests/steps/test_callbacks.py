"""A callback and the program see each other's changes: in one graph, or else through steps."""

import numpy as np
import pytest

import dataflow as df
from tests.support import assert_same

STATE = {}


class Sim:
    def __init__(self):
        self.dt, self.t, self.taps, self.flag = 1.0, 0, [1.0], np.zeros(1)

    def refine(self):
        self.dt /= 2


def reset():
    global RATE, SIM
    STATE.update(gain=1.0, log=[], buffer=np.zeros(2))
    RATE, SIM = 1.0, Sim()
    return SIM


def halve_rate():
    global RATE
    RATE /= 2


@df.callback
def halve_item():
    STATE["gain"] /= 2


@df.callback
def halve_through_helper():
    halve_rate()


@df.callback
def rewind():
    SIM.t -= 5


@df.callback
def raise_flag(sim):
    sim.flag[0] += 1
    LOG.append(sim.t)


@df.callback(returns=np.empty_like)
def into_buffer(a):
    STATE["buffer"][:] = a + 1
    return STATE["buffer"]


LOG = []
refine = df.callback(lambda sim: sim.refine())
grow = df.callback(lambda items: items.append(2.0))
keep = df.callback(lambda items: STATE["log"].append(items))


def scale(table, key):
    table[key] /= 2


def set_all(**values):
    for name, value in values.items():
        setattr(SIM, name, value)


HOOKS = {"after": [halve_rate]}
through_parameter = df.callback(lambda: scale(STATE, "gain"))
through_table = df.callback(lambda: [hook() for hook in HOOKS["after"]])
through_reflection = df.callback(lambda: set_all(dt=0.25))
only_reading = df.callback(lambda: LOG.append(STATE["gain"] * SIM.dt))


def around(callback):
    def function(u, s):
        for _ in range(3):
            u += STATE["gain"] * RATE * s.dt
            callback()

    return function


def by_item(u, s):
    for _ in range(3):
        u += STATE["gain"]
        halve_item()


def by_global(u, s):
    for _ in range(3):
        u += RATE
        halve_through_helper()


def by_method(u, s):
    for _ in range(3):
        u += s.dt
        refine(s)


def by_overwriting(u, s):
    s.t = 7
    rewind()


def by_given_list(u, s):
    grow(s.taps)
    u += sum(s.taps)


def by_own_list(u, s):
    grow(items := [u[0]])
    u += len(items)


def by_keeping(u, s):
    keep(items := [u[0]])
    items[0] = 4.0


def by_result(u, s):
    first = into_buffer(u)
    into_buffer(u + 1)
    u += first


def by_array(u, s):
    for _ in range(3):
        s.t += 1
        raise_flag(s)
        u += s.flag[0] * s.dt


CONFLICTS = by_item, by_global, by_method, by_overwriting, by_given_list, by_own_list, by_keeping


INDIRECT = [*map(around, [through_parameter, through_table, through_reflection])]
HARMLESS = by_array, around(only_reading)


@pytest.mark.parametrize("function", [*CONFLICTS, by_result, *INDIRECT, *HARMLESS])
def test_it_ends_as_in_python(function):
    outcomes, program = [], df.program(function)
    for run in (function, program):
        run(u := np.zeros(2), s := reset())
        outcomes.append((u, dict(vars(s)), dict(STATE), RATE))
    assert_same(outcomes[1], outcomes[0])
    is_whole = any(part.calls is None for part in program.report.parts)
    assert is_whole == (function in HARMLESS)
