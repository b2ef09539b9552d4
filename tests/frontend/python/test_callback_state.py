"""A callback sees the program's changes. Its own are seen too, or else are an error."""

import copy
import math
import warnings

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


def test_a_store_of_the_value_on_entry_is_not_lost():
    hook, outside = df.callback(lambda: setattr(outside, "phase", "saved")), Simulation()

    def run(sim):
        hook()
        sim.phase = "idle"

    with pytest.raises(df.UnsupportedError, match=r"changed sim\.phase"):
        df.program(run).graph(outside).run(outside)


def test_a_result_that_is_held_elsewhere_and_may_change():
    buffer = np.zeros(3)

    def fill(x):
        buffer[:] = x
        return buffer

    reused, view = (df.callback(f, returns=np.empty_like) for f in (fill, lambda x: x[::-1]))

    def used_at_once(x):
        for _ in range(3):
            x += 0.5 * reused(x * x)
            x += reused(x)

    def two_calls(x):
        first, second = reused(x), reused(2 * x)
        return first + second

    def source_is_written(x):
        mirrored = view(x)
        x += 1
        return mirrored.sum()

    def carried(x):
        last = x.copy()
        for k in range(3):
            new = reused(x + k)
            x += new - last
            last = new

    agree(used_at_once, x := np.arange(3.0))
    for function in (two_calls, source_is_written, carried):
        with pytest.raises(df.UnsupportedError, match="also held elsewhere"):
            df.program(function).graph(x).run(x)


def test_passing_a_collection_on_does_not_read_it():
    def make(outside):
        log = df.callback(lambda history, t: history.append(t))
        count = df.callback(lambda: outside.options.update(seen=outside.options["seen"] + 1))

        def gain(options):
            return options["gain"]

        def run(sim, steps):
            sim.u += len(sim.history)
            for k in range(steps):
                options = sim.options
                sim.u *= gain(options)
                log(sim.history, k)
                count()

        return run

    assert_same(*outcomes(make, "cpu"))


@pytest.mark.parametrize("through", [lambda items: items, enumerate, lambda x: (y for y in x)])
def test_a_change_to_a_list_that_is_being_looped_over(through):
    items = [1.0, 2.0]
    hook = df.callback(lambda: items.__setitem__(1, items[1] + 1))

    def run(x):
        iterable = through(items)
        for _ in iterable:
            hook()

    with pytest.raises(df.UnsupportedError, match="changed items"):
        df.program(run).graph(x := np.ones(2)).run(x)


def test_a_program_that_a_callback_calls_has_its_own_arguments():
    def make(outside):
        note = df.callback(lambda: outside.history.append(outside.t))
        inner = df.callback(df.program(lambda k: (note(), k)[1]))

        def run(sim, steps):
            for k in range(steps):
                sim.t += 1
                inner(k)

        return run

    assert_same(*outcomes(make, "cpu"))


def test_one_object_passed_twice_and_changed_for_a_while():
    def run(a, b):
        a.phase = "busy"
        b.u[0] = b.phase == "busy"
        a.phase = "idle"

    df.program(run)(sim := Simulation(), sim)
    assert (sim.u[0], sim.phase) == (1, "idle")


def test_a_change_to_a_container_that_the_program_stored(target):
    record = df.callback(lambda sim: sim.history.append(sim.t))

    def run(sim):
        sim.history = []
        record(sim)

    with pytest.raises(TypeError, match="changed a list"):
        df.program(run, target=target)(Simulation())


def changed_afterwards(keep):
    state = [0.0]
    keep(state)
    state[0] = 1.0


def changed_in_the_next_iteration(keep):
    state = {"step": 0}
    while True:
        state["step"] += 1
        keep(state)
        if state["step"] > 2:
            return


def grown_afterwards(keep, steps=3):
    values = []
    for step in range(steps):
        values.append(step)
        keep((values, step))


@pytest.mark.parametrize(
    "run", [changed_afterwards, changed_in_the_next_iteration, grown_afterwards]
)
def test_a_kept_container_that_the_program_changes(run):
    with pytest.raises(df.UnsupportedError, match="kept a list"):
        df.program(run)(df.callback([].append))
    got, expected = [], []
    df.program(run)(df.callback(lambda x: got.append(copy.deepcopy(x))))
    run(lambda x: expected.append(copy.deepcopy(x)))
    assert got == expected


def test_a_new_container_in_each_iteration_may_be_kept():
    def run(keep, steps):
        for step in range(steps):
            record = {"step": step}
            record["half"] = step / 2
            keep(record)

    df.program(run)(df.callback((got := []).append), 3)
    assert got == [{"step": k, "half": k / 2} for k in range(3)]


def test_a_later_change_to_a_kept_container():
    kept = []
    keep, edit = df.callback(kept.append), df.callback(lambda: kept[0].clear())

    def run(x):
        keep(state := [x])
        edit()
        return len(state)

    with pytest.raises(TypeError, match="changed a list"):
        df.program(run)(1.0)


@pytest.mark.parametrize(
    "change", [lambda a: setattr(a, "shape", (2, 2)), lambda a: a.setflags(write=False)]
)
def test_a_change_to_an_array_itself(change):
    hook, table = df.callback(change), np.zeros(4)
    with pytest.raises(TypeError, match="shape or flags"):
        df.program(lambda a: (hook(a), a.ndim)[1])(np.zeros(4))
    hook = df.callback(lambda: change(table))
    with pytest.raises(df.UnsupportedError, match="changed table"):
        df.program(lambda: (hook(), table.ndim)[1])()


@pytest.mark.parametrize(("kind", "narrow"), [(float, np.float32), (int, np.uint8)])
def test_numpys_number_for_pythons_is_an_error_where_it_would_show(kind, narrow):
    def scaled(total, a, b):
        factor = 1
        for _ in range(len(a)):
            factor = total(b) + 1
        return a * factor

    numpys, pythons = (df.callback(f, returns=kind) for f in (np.sum, lambda b: b.sum().item()))
    b = np.ones(3, kind)
    with pytest.raises(TypeError, match="another dtype"):
        df.program(scaled)(numpys, np.ones(2, narrow), b)
    for total, a in ((numpys, np.ones(2, kind)), (pythons, np.ones(2, narrow))):
        assert_same(df.program(scaled)(total, a, b), scaled(total, a, b))


def test_a_warning_that_is_raised_finds_the_arguments_up_to_date():
    def run(sim):
        sim.t += 1
        warnings.warn("late", stacklevel=1)

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        df.program(run)(sim := Simulation())
    assert sim.t == 1


@pytest.mark.parametrize(
    ("use", "shows"),
    [
        (lambda a, x: a * float(x), False),
        (lambda a, x: a * math.sqrt(x), False),
        (lambda a, x: a * int(x * 100), False),
        (lambda a, x: a * abs(x), True),
        (lambda a, x: np.clip(a, 0, x), True),
        (lambda a, x: a * [x + k for k in range(len(a))][-1], True),
    ],
)
def test_a_conversion_makes_numpys_number_pythons(use, shows):
    rate = df.callback(lambda: np.float64(0.25), returns=float)

    def run(a):
        return use(a, rate())

    a = np.ones(20, np.float32)
    if shows:
        with pytest.raises(TypeError, match="another dtype"):
            df.program(run)(a)
    else:
        assert_same(df.program(run)(a), run(a))


def test_a_callback_may_annotate_the_records_that_it_has_kept():
    def make(records):
        @df.callback
        def keep(record):
            for earlier in records:
                earlier["followers"] += 1
            records.append(record)

        return keep

    def loop(keep, steps):
        for step in range(steps):
            keep({"step": step, "followers": 0})

    df.program(loop)(make(got := []), 3)
    assert [record["followers"] for record in got] == [2, 1, 0]


def test_returning_a_container_or_leaving_garbage_is_not_keeping_it():
    def depth(state):
        def walk(level):
            return walk(level - 1) if level else len(state)

        return walk(2)

    for hook in (lambda state: state, depth):
        df.program(changed_afterwards)(df.callback(hook))


def test_an_attribute_that_has_not_changed_is_the_same_array():
    def make(outside):
        @df.callback
        def note():
            if not outside.history or outside.history[-1] is not outside.u:
                outside.history.append(outside.u)

        def run(sim, steps):
            sim.u = sim.u + 1
            for _ in range(steps):
                note()

        return run

    assert_same(*outcomes(make, "cpu"))


def test_a_callback_gets_a_global_list_itself():
    values, add = [], df.callback(list.append)

    def run(x):
        add(values, x)

    df.program(run)(2.5)
    assert values == [2.5]


def test_keeping_the_attributes_of_an_object_is_keeping_it():
    def run(keep):
        keep(sim := Simulation())
        sim.t = 1

    kept = []
    with pytest.raises(df.UnsupportedError, match="kept a list"):
        df.program(run)(df.callback(lambda sim: kept.append(vars(sim))))


def test_the_text_of_a_constant_follows_the_print_options():
    half, texts = np.float64(0.5), []
    note = df.callback(texts.append)

    @df.program
    def run():
        note(f"{half!r}")

    run()
    with np.printoptions(legacy="1.25"):
        run()
    assert texts == ["np.float64(0.5)", "0.5"]
