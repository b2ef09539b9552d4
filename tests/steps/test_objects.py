"""A part reads objects by access paths, so that the rest of them is no obstacle."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from tests.steps.support import agree
from tests.support import assert_same, sample


class Flow:
    __slots__ = ("model", "speed")

    def advance(self):
        self.speed -= self.model.options["step"] * np.sin(self.model.grid.height) * 2


class Model:
    def __init__(self):
        self.grid, self.options = SimpleNamespace(height=sample(6)), {"step": 0.1, "tags": {1}}
        self.flow, self.history, self.time, self.observer = Flow(), [], 0.0, None
        self.flow.model, self.flow.speed = self, np.zeros(6)

    def run(self, steps):
        for _ in range(steps):
            self.flow.advance()
            self.grid.height = self.grid.height * 0.9 + self.flow.speed**2
            self.time += self.options["step"]
            self.options["step"] *= 0.5
            self.history.append(float(np.mean(self.grid.height**2 + self.time)))


def state(args):
    model = args[0]
    return model.grid.height, model.flow.speed, model.history, model.time


def test_cycles_histories_and_changing_numbers():
    agree(Model.run, Model(), 5, parts=3, view=state)


def test_a_method_is_decorated_though_its_object_holds_a_lock():
    class Scaler:
        def __init__(self):
            self.factor, self.lock, self.seen = 3.0, threading.Lock(), {"raw"}

        @df.program
        def apply(self, x):
            if self.lock is not None:
                x = np.abs(x) * self.factor
            return x * x + 1

    assert_same(Scaler().apply(sample(4)), Scaler.apply.__wrapped__(Scaler(), sample(4)))
    assert Scaler.apply.report.parts and not Scaler.apply.report.steps


class Counting:
    def __init__(self):
        self.reads, self.stores, self.queue = 0, 0, iter(())
        vars(self)["total"] = np.zeros(4)

    @property
    def gain(self):
        self.reads += 1
        return self.reads

    def __setattr__(self, name, value):
        vars(self)[name] = value
        vars(self)["stores"] = vars(self).get("stores", 0) + (name == "total")


def accumulate(owner, a):
    for _ in range(3):
        owner.total += a * a + a * owner.gain
        owner.total += a * a + a


def test_properties_and_hooks_run_as_often_as_in_python():
    agree(accumulate, Counting(), sample(4), view=lambda x: (x[0].total, x[0].reads, x[0].stores))


@pytest.mark.parametrize("later", [2.0, {}, None, "missing"])
def test_an_attribute_may_stop_being_an_array(later):
    def function(owner, a):
        owner.total += (a * a + a).sum()

    program, make = df.program(function), lambda total: SimpleNamespace(total=total, tags=set())
    program(make(np.zeros(1)), sample(4))
    assert len(program.report.parts) == 1
    ours, theirs = make(later), make(later)
    if later == "missing":
        del ours.total
    if later == 2.0:
        program(ours, sample(4)), function(theirs, sample(4))
        assert_same(ours.total, theirs.total)
    else:
        with pytest.raises(AttributeError if later == "missing" else TypeError):
            program(ours, sample(4))


def test_two_paths_to_one_array():
    def function(first, second):
        for _ in range(3):
            first.data[1:] += second.data[:-1] * 2

    shared = sample(6)
    owners = [SimpleNamespace(data=shared, queue=iter(())) for _ in range(2)]
    agree(function, *owners, parts=1, view=lambda owners: owners[0].data)


def test_fields_of_a_structured_array():
    def function(table):
        table["name"] = "a"
        table["x"] += table["v"] * 2 + np.sin(table["v"])

    table = np.zeros(5, [("id", "i4"), ("x", "f8"), ("v", "f8"), ("name", "U2")])
    table["v"] = sample(5)
    agree(function, table, parts=1, view=lambda args: args[0]["x"].copy())


def test_a_growing_history_does_not_compile_a_method_for_ever():
    class Filter:
        def __init__(self):
            self.level, self.history = np.zeros(3), []

        def update(self, reading):
            self.level += 0.5 * np.tanh(reading - self.level)

    ours, theirs, program = Filter(), Filter(), df.program(Filter.update)
    for k in range(8):
        program(ours, sample(3, seed=k)), theirs.update(sample(3, seed=k))
        ours.history.append(k)
    assert_same(ours.level, theirs.level)
    assert [part.calls for part in program.report.parts] == [None, 5]


class Adaptive:
    def __init__(self):
        self.weights, self.count = np.zeros(3), 0

    def learn(self, x):
        self.count += 1
        self.weights = self.weights + 0.1 * x * (1 - self.weights @ x)

    def run(self, rows):
        seen = {len(rows)}
        for row in rows:
            self.learn(row)
        return self, seen

    def run_guarded(self, rows):
        try:
            for k in range(9):
                self.learn(rows[k])
        finally:
            self.count += 100


def learnt(args):
    return args[0].weights, args[0].count


def test_a_loop_that_calls_methods_is_one_part():
    ours, theirs, program = Adaptive(), Adaptive(), df.program(Adaptive.run)
    assert program(ours, sample((20, 3))) == (ours, {20})
    theirs.run(sample((20, 3)))
    assert_same(learnt([ours]), learnt([theirs]))
    assert [part.calls for part in program.report.parts] == [1]


def test_a_loop_turns_to_paths_when_its_object_no_longer_compiles():
    ours, theirs, program = Adaptive(), Adaptive(), df.program(Adaptive.run)
    for _ in range(3):
        program(ours, sample((20, 3))), theirs.run(sample((20, 3)))
        ours.queue = iter(())
    assert_same(learnt([ours]), learnt([theirs]))
    assert [part.function for part in program.report.parts] == ["Adaptive.learn"]


def test_a_handler_finds_the_attributes_that_a_failed_loop_has_set():
    agree(Adaptive.run_guarded, Adaptive(), sample((5, 3)), view=learnt)


def test_a_loop_that_is_given_an_object_sees_its_own_stores():
    def function(owner, a):
        seen = {len(a)}
        for k in range(4):
            owner.hash = owner.hash * 2**20 + k
            if owner.first is not None:
                a[k] += 100
                owner.first = None
        return seen

    owner = SimpleNamespace(first=range(3), hash=2**10)
    agree(function, owner, sample(4), view=lambda args: (str(args[0].hash), args[1]))


def test_any_key_may_be_on_a_path():
    def function(_, units):
        return _[0] * units["m²"] + np.sin(_[0]) * units["None"]

    agree(function, [sample(3), set()], {"m²": 2.0, "None": 1.0}, parts=1, view=lambda args: ())


def test_linked_objects_are_passed_whole_only_if_they_are_few():
    def ring(count):
        cells = [SimpleNamespace(heat=float(k)) for k in range(count)]
        for cell, following in zip(cells, [*cells[1:], cells[0]], strict=True):
            cell.next = following
        return cells[0]

    def once(cell, steps):
        cell.heat += steps * cell.next.heat

    def looped(cell, steps):
        for _ in range(steps):
            cell.heat += cell.next.heat

    for function, count, is_whole in [(looped, 3, True), (looped, 80, False), (once, 3, True)]:
        (program := df.program(function))(first := ring(count), 5)
        assert first.heat == 5.0
        assert any(part.calls is None for part in program.report.parts) == is_whole


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("as_dict", [False, True])
def test_objects_that_share_their_attributes(is_warm, as_dict):
    def function(first, second):
        first.t += 1
        return first.u * (second["t"] if as_dict else second.t)

    class State:
        def __init__(self):
            self.u, self.t = np.ones(2), 0.0

    def pair(are_shared):
        first, second = State(), State()
        second.__dict__ = vars(first if are_shared else second)
        return first, vars(second) if as_dict else second

    program = df.program(function)
    if is_warm:
        assert_same(program(*pair(False)), np.zeros(2))
    assert_same(program(*pair(True)), np.ones(2))
