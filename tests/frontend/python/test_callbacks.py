"""Calls out to Python: callbacks, printing and random numbers."""

import copy
import os
import random
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

import dataflow as df
from tests.support import (
    BACKENDS,
    agree,
    agree_raising,
    assert_same,
    refuses,
    sample,
)

ACTIVE = os.environ.get("TEST_BACKENDS", "written").split(",")
each_backend = pytest.mark.parametrize("compiled", [BACKENDS[name] for name in ACTIVE], ids=ACTIVE)


@each_backend
def test_callbacks_keep_their_order_and_see_current_values(compiled):
    seen = []
    note = df.callback(lambda *args, **kwargs: seen.append((args, kwargs)))

    def steps(x, n):
        u = x * 2
        for k in df.map[0:n]:
            note(k, u[k], label=f"step {k}")
        for k in range(n):
            u = u + 1
            note({"u": u}, slice(k, None), np.broadcast_to(1.5, 2))

    steps(sample(3), 2)
    expected, seen[:] = list(seen), []
    compiled(steps)(sample(3), 2)
    assert_same(seen, expected)
    assert [type(x) for x in seen[0][0]] == [int, np.float64]


@df.callback
def normalise(x):
    x /= np.abs(x).max()
    return "ignored"


@df.callback(returns=(float, np.int64))
def summary(x):
    return float(np.median(x)), np.argmax(x)


ordered = df.callback(np.sort, returns=np.empty_like)


def test_callbacks_change_arrays_and_give_results():
    def use(x):
        y = x + 1
        normalise(y[1:])
        normalise(x)
        middle, place = summary(y)
        return y * middle, place, ordered(y), df.callback(len, returns=int)(y)

    agree(use, sample(4, np.float32))


def test_a_callback_raises():
    @df.callback
    def fail(k):
        if k == 1:
            raise KeyError(k)

    def loop(x):
        for k in range(3):
            fail(k)
        return x[7]

    agree_raising(KeyError, loop, sample(2))


@each_backend
def test_a_callback_that_breaks_its_promise(compiled):
    with pytest.raises(TypeError, match=r"returned float64\[2\], but `returns` describes float64"):
        compiled(lambda x: df.callback(np.sqrt, returns=float)(x))(np.ones(2))
    grow = df.callback(list.append)
    with pytest.raises(TypeError, match="changed a list"):
        compiled(lambda x: (grow([], x), 0)[1])(1.0)
    with pytest.raises(TypeError, match="takes a function"):
        df.callback(3)


def test_callback_refusals():
    refuses(lambda x: normalise(x) + 1, sample(2), match="type is not known")
    refuses(lambda x: normalise(x) is None, sample(2), match="type is not known")
    refuses(lambda x: normalise(x), sample(2), match="type is not known")
    refuses(lambda x: df.callback(lambda: x)(), sample(2), match="defined in compiled code")
    refuses(lambda x: print(zip(x, x, strict=True)), sample(2), match="cannot be handed")


@each_backend
def test_print(compiled, capsys):
    def report(x, n, name):
        before = f"{name!r:>8} {x} {x.shape}"
        for k in range(n):
            x[k] += 1
            total = 0 if k else x.sum()
            print(f"{k:02d}: {total:{n + 6}.3f} {k=}", x[k], k > 0, end=";\n", sep="|")
        print(before + str(n), "%d of %.1e" % (n, x[0]), "{} {y}".format(n, y=x[1]))  # noqa: UP031, UP032
        print(", ".join([repr(n), format(x[0], "g")]), [x[0], 1j], file=sys.stderr)
        return f"{name}_{3}"

    expected = report(sample(3), 2, "run"), capsys.readouterr()
    assert (compiled(report)(sample(3), 2, "run"), capsys.readouterr()) == expected


@dataclass
class Progress:
    step: int
    values: np.ndarray


@each_backend
def test_objects_and_growing_lists_reach_python(compiled, capsys):
    latest = Progress(0, None)

    @df.callback
    def keep(target, progress):
        target.step, target.values = progress.step, progress.values

    def report(x):
        positive = [v for v in x if v > -2]
        before = f"{positive}"
        positive.append(1.5)
        keep(latest, Progress(len(positive), x * 2))
        print(before, positive, Progress(1, x), f"{latest}")

    compiled(report)(sample(4))
    printed, kept = capsys.readouterr(), copy.copy(latest)
    report(sample(4))
    assert printed == capsys.readouterr()
    assert_same(kept, latest)


def test_a_bad_format_raises():
    agree_raising(ValueError, lambda x: print(f"{x:d}"), 1.5)
    agree_raising(TypeError, lambda x: print(f"{x:.2f}"), sample(2))


def test_the_global_stream():
    def draws(x, n):
        np.random.seed(n)
        walk = np.zeros(n)
        for k in range(1, n):
            walk[k] = walk[k - 1] + (np.random.randn() if np.random.rand() < 0.5 else 1)
        np.random.shuffle(x)
        whole = np.random.randint(5), np.random.randint(1, n, size=2, dtype=np.int8)
        picks = np.random.choice(n), np.random.choice(x, 2), np.random.permutation(n)
        return walk, whole, picks, np.random.rand(n, 2), np.random.normal(x, 2), np.random.random()

    agree(draws, sample(3), 4)


def draw_from(rng, x):
    rng.random(out=x[0])
    rng.shuffle(x, axis=1)
    plain = rng.random(), rng.random(2, np.float32), rng.integers(9), rng.uniform(size=())
    shaped = rng.normal(x, [1, 2, 3]), rng.integers(0, 9, x.shape, endpoint=True), rng.poisson(3.0)
    picks = rng.choice(x), rng.choice(x, (2, 2), axis=1), rng.choice(x[0]), rng.choice(4, 2, False)
    vectors = rng.multivariate_normal(x[0], np.eye(3), 2), rng.multinomial([4, 5], [0.5, 0.5])
    return plain, shaped, picks, vectors, rng.dirichlet([1, 2]), rng.permutation(x), rng.permuted(x)


def test_generators_made_inside():
    def two(seed, x):
        first, second = np.random.default_rng(seed), np.random.RandomState(seed + 1)
        total = 0.0
        for _ in range(3):
            total += first.standard_normal() * second.randn()
        return total, draw_from(np.random.default_rng(first), x)

    agree(two, 3, sample((2, 3)))
    agree(lambda n: np.random.Generator(np.random.PCG64(n)).permutation(range(1, n)), 5)


@each_backend
def test_a_generator_argument_advances(compiled):
    ours = np.random.default_rng(1)
    theirs = copy.deepcopy(ours)
    for _ in range(2):
        assert_same(compiled(draw_from)(ours, sample((2, 3))), draw_from(theirs, sample((2, 3))))
    assert ours.random() == theirs.random()


def test_one_graph_serves_every_generator():
    def draw(n, rng=None):
        rng = rng or np.random.default_rng(n)
        assert isinstance(rng, np.random.Generator) and rng is not None
        return np.random.default_rng(rng).normal(size=n)

    compiled = df.program(draw).graph(2, np.random.default_rng(0)).compile("cpu")
    assert_same(compiled(3, np.random.default_rng(1)), draw(3, np.random.default_rng(1)))
    agree(draw, 2)


DISTRIBUTIONS = {
    (): "standard_cauchy standard_exponential standard_normal",
    (0.5,): "chisquare exponential geometric logseries pareto poisson power rayleigh weibull",
    (2.5,): "standard_gamma standard_t zipf",
    (3, 0.5): "beta binomial f gamma gumbel laplace logistic lognormal negative_binomial",
    (1, 2): "noncentral_chisquare normal uniform vonmises wald",
    (1, 2, 3): "hypergeometric noncentral_f triangular",
}


@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_every_distribution(kind):
    def draws(create, methods):
        rng = create(0)
        return [(method(rng, *args), method(rng, *args, size=2)) for method, args in methods]

    methods = [(getattr(kind, n), a) for a, names in DISTRIBUTIONS.items() for n in names.split()]
    agree(draws, np.random.default_rng if kind is np.random.Generator else kind, methods)


def test_invalid_draws():
    agree_raising(ValueError, lambda s: np.random.default_rng(0).normal(0, s), -1.0)
    agree_raising(ValueError, lambda n: np.random.default_rng(0).random(n), -1)
    agree_raising(ValueError, lambda n: np.random.default_rng(n).random(), -1)
    refuses(lambda: np.random.shuffle([1, 2]), match="only an array")


def test_pythons_random_numbers_and_clocks():
    def draws(n):
        start = time.perf_counter()
        random.seed(n)
        return (
            random.random(),
            random.gauss(0, n),
            random.randint(1, n),
            time.perf_counter() > start,
        )

    agree(draws, 5)
