"""A callback sees the program's changes. Its own are seen too, or else are an error."""

import copy

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, assert_same, reloaded


class Simulation:
    def __init__(self):
        self.u, self.t, self.dt, self.phase = np.ones(5), 0, 0.5, "idle"
        self.history, self.frames, self.options = [], 0, {"gain": 2.0, "seen": 0}


def outcomes(make, target):
    """Of a function made for a fresh simulation, in Python and compiled: the object afterwards."""
    for wrap in (lambda f: f, df.program(target=target)):
        wrap(make(sim := Simulation()))(sim, 3)
        yield vars(sim)


def test_a_callback_sees_attributes_and_keeps_its_own(target):
    def make(outside):
        @df.callback
        def note():
            outside.history.append((outside.t, outside.phase, outside.u.copy()))
            outside.frames += 1
            outside.options["seen"] += 1
            outside.u[0] = 0

        def run(sim, steps):
            for _ in range(steps):
                note()
                sim.u, sim.t, sim.phase = sim.u * sim.options["gain"], sim.t + 1, "busy"
                note()
                sim.u += sim.dt
                sim.phase = "idle"

        return run

    theirs, ours = outcomes(make, target)
    assert_same(ours, theirs)


def test_a_callback_gets_the_object_itself(target):
    def make(outside):
        @df.callback
        def note(sim, pair):
            sim.history.append((sim is outside, pair[0] is outside, sim.t))

        def run(sim, steps):
            for _ in range(steps):
                sim.t += 2
                note(sim, (sim, 1))

        return run

    theirs, ours = outcomes(make, target)
    assert_same(ours, theirs)


def test_an_array_that_a_callback_keeps_stays_the_same_array(target):
    def make(outside):
        keep = df.callback(outside.history.append)

        def run(sim, steps):
            v = sim.u * 2
            for _ in range(steps):
                keep(sim.u[1:])
                keep(v)
                keep(v + 1)
                sim.u += 1
                v += sim.u

        return run

    theirs, ours = outcomes(make, target)
    assert_same(ours, theirs)


RATE, TABLE = 1.0, {"dt": 1.0}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda sim: setattr(sim, "dt", 0.1), r"sim\.dt"),
        (lambda sim: setattr(sim, "u", sim.u * 2), r"sim\.u"),
        (lambda sim: setattr(sim, "frames", 9), r"Simulation\.frames"),
        (lambda sim: sim.options.update(gain=3.0), r"sim\.options\['gain'\]"),
        (lambda sim: sim.history.append(1), r"sim\.history"),
        (lambda sim: TABLE.update(dt=TABLE["dt"] / 2), r"TABLE\['dt'\]"),
        (lambda sim: globals().update(RATE=RATE + 1), "RATE"),
    ],
)
def test_a_change_to_what_is_read_later_is_named(change, name):
    hook, outside = df.callback(lambda: change(outside)), Simulation()

    def run(sim):
        for k in range(2):
            sim.u += sim.dt * sim.options["gain"] * TABLE["dt"] * RATE + len(sim.history)
            sim.frames = k + 1
            hook()

    with pytest.raises(df.UnsupportedError, match=f"changed {name}") as raised:
        df.program(run).graph(outside).run(outside)
    assert raised.value.source.text == "hook()"


def test_a_change_to_what_was_read_earlier_is_no_error(target):
    def make(outside):
        halve = df.callback(lambda: setattr(outside, "dt", outside.dt / 2))

        def run(sim, steps):
            dt = sim.dt
            for _ in range(steps):
                sim.u += dt
                sim.t += 1
                halve()

        return run

    theirs, ours = outcomes(make, target)
    assert_same(ours, theirs)


def test_a_write_to_a_result_that_is_held_elsewhere():
    def scaled(make, x):
        y = make(x)
        y *= 2
        return y

    held = np.ones(3)
    fresh, shared = (df.callback(f, returns=np.empty_like) for f in (np.sort, lambda x: held[:]))
    agree(lambda x: scaled(fresh, x) + shared(x), held)
    with pytest.raises(df.UnsupportedError, match="also held elsewhere"):
        df.program(scaled).graph(shared, held).run(shared, held)


def test_a_loaded_graph_keeps_both_directions():
    @df.callback
    def adapt(sim):
        sim.history.append(sim.t)
        sim.dt = 0.5 if sim.t < 2 else 0.1

    def run(sim):
        for _ in range(5):
            sim.t += 1
            sim.u += sim.dt
            adapt(sim)

    graph = reloaded(df.program(run).graph(copy.deepcopy(sim := Simulation())))
    with pytest.raises(df.UnsupportedError, match=r"sim\.dt"):
        graph.run(sim)
    assert sim.history == [1, 2]
