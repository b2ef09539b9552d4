"""Helpers, closures, recursion and objects."""

import copy
import dataclasses
import enum
import fractions
import functools
import heapq
import warnings
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

import dataflow as df
from tests import support
from tests.support import agree, agree_raising, refuses, sample


def test_every_form_of_parameter():
    def helper(a, /, b=2, *rest, c, d=0.5, **named):
        return a * b + sum(rest) + c * d + named.pop("e", 0), len(named)

    def caller(a, *extra, **options):
        return helper(a, c=1), helper(a, 3, *extra, **options), helper(*(a, a), d=a, c=2, e=1, f=2)

    agree(caller, sample(3), 1, 2.5, c=4)
    agree_raising(TypeError, caller, sample(3))


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@doubled
def square(x):
    return x * x


def test_a_constant_lambda_is_told_from_others_on_its_line():
    first, second, third = (lambda a: 7), (lambda a: 8.5), (lambda a: a + 1)
    agree(lambda a: (first(a), second(a), third(a)), 2)


def test_lambdas_on_one_line_in_code_without_columns(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import dataflow as df\n"
        "def make(k): return (lambda x: x + k), (lambda x: x * k)\n"
        "added, scaled = make(5)\n"
        "print(df.program(added)(5), df.program(scaled)(5))\n"
    )
    assert support.python(script, PYTHONNODEBUGRANGES="1", PYTHONDONTWRITEBYTECODE="1") == "10 25\n"


def test_closures_lambdas_and_decorators():
    def adder(k):
        return lambda x, j=k: x + j + k

    def run(a, f):
        k = 1

        def scaled(x):
            return x * k

        first = scaled(a)
        k = a[0]
        chosen = np.sin if k > 0 else adder(k)
        return first, scaled(a), chosen(a), square(a), f(a), [g(1) for g in (adder(1), adder(k))]

    agree(run, sample(3), np.exp)
    agree(run, -sample(3), lambda x: x[::-1])


def test_nonlocal():
    def count(a):
        calls = 0

        def f(x):
            nonlocal calls
            calls += 1
            return x > 0

        hits = 0
        for x in a:
            hits += bool(f(x) and f(x - 1))
        return hits, calls

    agree(count, sample(5))


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def quicksort(a, low, high):
    if low < high:
        pivot, k = a[high], low
        for j in range(low, high):
            if a[j] < pivot:
                a[k], a[j] = a[j], a[k]
                k += 1
        a[k], a[high] = a[high], a[k]
        quicksort(a, low, k - 1)
        quicksort(a, k + 1, high)


def queens(columns, row):
    if row == len(columns):
        return 1
    total = 0
    for c in range(len(columns)):
        if all(columns[r] != c and abs(columns[r] - c) != row - r for r in range(row)):
            columns[row] = c
            total += queens(columns, row + 1)
    return total


def integral(f, low, high, whole):
    middle = (low + high) / 2
    left, right = f((low + middle) / 2) * (middle - low), f((middle + high) / 2) * (high - middle)
    if abs(left + right - whole) < 1e-2:
        return left + right
    return integral(f, low, middle, left) + integral(f, middle, high, right)


def v_cycle(u, f):
    u += 0.5 * f
    if len(u) > 2:
        coarse = np.zeros(len(f[::2]))
        v_cycle(coarse, f[::2] - u[::2])
        u[::2] += coarse


def pairwise_sum(a):
    if len(a) == 1:
        return a * 1
    return pairwise_sum(a[::2]) + pairwise_sum(a[1::2]) * a[0]


def test_recursion_on_numbers():
    for n in (0, 7):
        agree(fibonacci, n)
    agree(is_even, 31)
    agree(lambda x: x * fibonacci(4) + fibonacci(9), 1.5)
    agree(lambda high: integral(np.exp, 0.0, high, 0.0), 2.0)


def test_recursion_that_writes():
    agree(quicksort, sample(9), 0, 8)
    agree(queens, np.zeros(4, int), 0)
    agree(v_cycle, sample(17), sample(17, seed=1))


def test_recursion_with_arrays_in_its_frames():
    agree(lambda a, n: pairwise_sum(a[: n[0]]) * 2, sample(7), np.array([7]))


def test_recursion_that_appends_and_counts():
    def hanoi(n):
        moves, calls = [], 0

        def move(k, source, target):
            nonlocal calls
            calls += 1
            if k:
                move(k - 1, source, 3 - source - target)
                moves.append((source, target))
                move(k - 1, 3 - source - target, target)

        move(n, 0, 2)
        return moves, calls

    agree(hanoi, 3)


def test_too_deep_a_recursion():
    agree_raising(RecursionError, is_even, -1)


def test_recursion_that_writes_to_its_own_arrays_is_refused():
    def fill(a, n):
        if n[0] < len(a):
            fill(a[1:], n)
            a[0] = a[1] + 1

    refuses(fill, sample(5), np.array([1]))


Point = namedtuple("Point", "x y")


class Scheme(enum.Enum):
    UPWIND = 1
    CENTRAL = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    dt: float
    steps: int = 3
    scheme: Scheme = Scheme.UPWIND

    @property
    def duration(self):
        return self.dt * self.steps


@dataclasses.dataclass
class State:
    u: np.ndarray
    time: float = 0.0
    log: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.u = self.u * 1


class Model:
    damping = 0.5

    def __init__(self, u):
        self.u = u

    def __call__(self, x):
        return self.rate(x) * self.damping

    def __add__(self, other):
        return type(self)(self.u + other.u)

    def __getitem__(self, k):
        return self.u[k]

    @staticmethod
    def rate(x):
        return -x

    @classmethod
    def resting(cls, n):
        return cls(np.ones(n))

    def step(self, dt):
        self.u += dt * self(self.u)


class Forced(Model):
    def __init__(self, u):
        super().__init__(u)
        self.force = 2

    def step(self, dt):
        super().step(dt * self.force)


def test_groups_as_arguments():
    def run(point, options, settings, space):
        options["u"] += settings.duration * settings.scheme.value
        moved = point._replace(x=point.y + space.shift)
        return moved, Point(y=1, x=point[0])._asdict(), dataclasses.replace(settings, dt=moved.x)

    agree(run, Point(1.0, 2), {"u": sample(3)}, Settings(0.1), SimpleNamespace(shift=0.5))


def test_methods():
    def run(model, settings):
        for _ in range(settings.steps):
            model.step(settings.dt)
        return (model + model.resting(3))[1], isinstance(model, Forced)

    agree(run, Model(sample(3)), Settings(0.1))
    agree(run, Forced(sample(3)), Settings(0.2, 0))
    agree(Model.step, Model(sample(3)), 0.5)


def test_an_object_that_changes():
    def run(u, settings):
        state = State(u)
        while state.time < settings.duration:
            state.u = state.u * 0.5
            state.time += settings.dt
            state.log.append(state.u[0])
        return state

    agree(run, sample(2), Settings(0.25))


def test_faults_on_objects():
    def frozen(settings):
        settings.dt = 1

    def rebinds(a):
        MODEL.u = a

    agree_raising(dataclasses.FrozenInstanceError, frozen, Settings(0.1))
    agree_raising(AttributeError, lambda settings: settings.missing, Settings(0.1))
    refuses(rebinds, sample(2), match="Changing this Model")


MODEL = Model(sample(2))


@pytest.mark.parametrize("steps", [0, 3])
def test_changes_reach_the_arguments(steps):
    def advance(state, options, items, steps):
        for k in range(steps):
            state.u = state.u * 0.5
            state.time += 0.25
            items[0], items[1] = items[1], k
        options["last"] = state.u[0]

    agree(advance, State(sample(2)), {"last": None}, [1, 2], steps)


def test_arguments_keep_their_identity():
    def advance(model, state):
        model.u, model.state = model.u * 2, state
        return model

    model, state, program = Model(np.ones(2)), State(np.ones(2)), df.program(advance)
    assert program.graph(model, state).run(model, state) is model
    assert model.state is state
    assert model.u.tolist() == [2, 2]
    assert program.graph(model, state).run(model, state) is model
    assert model.state is state and model.u.tolist() == [4, 4]
    refuses(lambda model: advance(model, MODEL.u), MODEL, match="also reads as a global")


def test_copies():
    def run(state):
        shallow, deep = copy.copy(state), copy.deepcopy(state)
        shallow.time = 1.0
        shallow.u += 1
        return shallow, deep

    agree(run, State(sample(2)))


def test_a_warning():
    def check(x):
        if x > 1:
            warnings.warn(f"{x} is large", RuntimeWarning, stacklevel=1)

    with pytest.warns(RuntimeWarning, match="2 is large"):
        df.program(check).graph(2).run(2)


@pytest.mark.parametrize("value", [{1}, iter([1])])
def test_other_containers_are_refused(value):
    refuses(lambda x: x, value, match="not supported")


@pytest.mark.parametrize(
    ("function", "name", "suggests_callback"),
    [
        (scipy.linalg.logm, "scipy.linalg.logm", True),
        (heapq.heapreplace, "heapq.heapreplace", True),
        (fractions.Fraction, "fractions.Fraction", False),
    ],
)
def test_an_unsupported_call_is_refused_by_its_public_name(function, name, suggests_callback):
    error = refuses(lambda a: function(a), np.eye(2), match=f"Calling `{name}` is not supported")
    assert ("df.callback" in error.advice) == suggests_callback
