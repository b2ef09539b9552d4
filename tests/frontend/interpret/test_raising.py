"""After the program's own `raise` or `assert`, the arguments are exactly as Python leaves them."""

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_raising, assert_same, cases, fresh


def stencil(u, v, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) * 0.5 + 1
        v += 1
        if v[0] >= 5:
            raise RuntimeError("stop")


def until_large(u):
    while True:
        u[1:-1] = (u[:-2] + u[2:]) * 0.5 + 1
        assert u.max() < 3


def elementwise(x, out):
    for i in range(len(x)):
        out[i] = 1
        if x[i] > 70_000:
            raise ValueError("too large")
        out[i] = x[i]


def in_a_map(x, out):
    for i in df.map[0 : len(x)]:
        assert x[i] < 70_000
        out[i] = x[i]


def known_from_the_index(out, limit):
    for i in range(len(out)):
        assert i < limit
        out[i] = i


def checked_then_written(x, out):
    for i in range(len(x)):
        assert x[i] < 70_000
    out[:] = x


def written_then_checked(x, out):
    out[:] = x
    for i in range(len(x)):
        assert x[i] < 70_000


def overwritten(x, out):
    out[:] = 1
    assert x[3] < 0
    out[:] = 2


def through_a_temporary(x, out):
    t = x * 2
    for i in range(len(x)):
        assert t[i] < 70_000
    out[:] = t


def accumulated(x, total):
    for i in range(len(x)):
        total[0] += x[i]
        assert x[i] < 70_000


def before_a_shape_error(x, out, steps):
    for k in range(steps):
        out += 1
        if out[0] > 0:
            raise ValueError("first")
        out[: 3 - k] = x[:3]


class Simulation:
    def __init__(self):
        self.u, self.t, self.state = np.zeros(9), 0, {"last": 0.0, "old": 1}

    def step(self):
        self.u = self.u + 1
        self.t += 1
        self.state["last"] = self.u[0]
        if self.t == 3:
            raise FloatingPointError("diverged")


def with_attributes(sim, items, steps):
    del sim.state["old"]
    for k in range(steps):
        items[0] = k
        sim.step()


@df.callback
def fail_at(t):
    if t == 2:
        raise KeyError(t)


def from_a_callback(sim, steps):
    for _ in range(steps):
        sim.u[1:-1] = (sim.u[:-2] + sim.u[2:]) * 0.5 + 1
        sim.t += 1
        fail_at(sim.t)


RAMP, ZEROS = np.arange(100_003.0), np.zeros(100_003)


@cases(
    (stencil, ZEROS, ZEROS.copy(), 50),
    (until_large, ZEROS),
    (elementwise, RAMP, ZEROS),
    (in_a_map, RAMP, ZEROS),
    (known_from_the_index, ZEROS, 70_000),
    (checked_then_written, RAMP, ZEROS),
    (written_then_checked, RAMP, ZEROS),
    (overwritten, RAMP, ZEROS),
    (through_a_temporary, RAMP, ZEROS),
    (accumulated, RAMP, np.zeros(1)),
    (before_a_shape_error, RAMP, ZEROS, 3),
    (with_attributes, Simulation(), [0], 9),
    (from_a_callback, Simulation(), 9),
)
@pytest.mark.parametrize("target", ["cpu", "opencl"], indirect=True)
def test_the_state_is_pythons(function, args, target):
    theirs, ours = fresh(args), fresh(args)
    with pytest.raises(
        (AssertionError, RuntimeError, ValueError, ArithmeticError, KeyError)
    ) as raised:
        function(*theirs)
    with pytest.raises(raised.type):
        df.program(function, target=target)(*ours)
    assert_same(ours, theirs)


class Diverged(ArithmeticError):
    def __init__(self, step, *, field):
        super().__init__(f"at step {step}")
        self.step, self.field = step, field


def with_values(u, sim, kind):
    for step in range(9):
        u *= 2
        sim.t += 1
        if u[0] > 4:
            if kind == "own class":
                raise Diverged(step, field=u * 2)
            if kind == "number":
                raise ValueError(step)
            if kind == "exit":
                raise SystemExit(3)
            raise ValueError("too large", u[0], sim)


@pytest.mark.parametrize("kind", ["own class", "number", "exit", "several"])
def test_an_exception_carries_its_values(kind, target):
    def outcome(function):
        with pytest.raises((ArithmeticError, ValueError, SystemExit)) as raised:
            function(u := np.ones(3), sim := Simulation(), kind)
        error = raised.value
        return raised.type, error.args, vars(error), getattr(error, "code", None), u, sim

    assert_same(outcome(df.program(with_values, target=target)), outcome(with_values))


def test_an_export_keeps_the_class_of_such_an_exception(tmp_path):
    def checked(u):
        if u[0] > 4:
            raise Diverged(1, field=u)

    df.program(checked).graph(np.ones(3)).export(tmp_path)
    assert "Diverged" in (tmp_path / "program.c").read_text()


def test_a_check_costs_no_parallelism_where_no_state_can_show():
    def logarithms(x, out, floor):
        total = 0.0
        for i in range(len(x)):
            assert x[i] > 0
            total += np.log(x[i])
        for i in range(len(x)):
            assert floor > 0
            out[i] = max(total, floor)

    graph = df.program(logarithms).graph(RAMP, ZEROS, 1.0).optimize("cpu", skip=("scheduling",))
    assert not any(isinstance(node, df.ir.Loop) for node in graph.sdfg.walk())


def described(x):
    x += 1
    return "bad"


def message_with_an_effect(x):
    if x[0] > 0:
        raise ValueError(described(x))


class Failure(Exception):
    def __init__(self, reason):
        super().__init__(reason)


def reason_that_does_not_compile(x):
    if x[0] > 0:
        raise Failure(np.array2string(x))
    return x + 1


def between_append_and_pop(stack, x):
    stack.append(1.0)
    assert x[0] < 0
    stack.pop()


def test_what_surrounds_a_raise():
    for x, compare in (
        (-np.ones(2), lambda kind, *rest: agree(*rest)),
        (np.ones(2), agree_raising),
    ):
        compare(ValueError, message_with_an_effect, x)
        compare(Failure, reason_that_does_not_compile, x)
        compare(AssertionError, between_append_and_pop, [2.0], x)


class Lazy:
    @property
    def size(self):
        raise AttributeError("size", 3)


def test_a_caught_exception_with_values_is_not_raised():
    agree(lambda thing, x: x * getattr(thing, "size", 2), Lazy(), np.ones(2))


def test_a_cause_is_refused_and_never_dropped():
    def chained(x):
        raise ValueError("outer") from KeyError(x)

    def unchained(x):
        raise ValueError("outer") from None

    with pytest.raises(df.UnsupportedError, match="from None"):
        df.program(chained)(1)
    with pytest.raises(ValueError, match="outer"):
        df.program(unchained)(1)
