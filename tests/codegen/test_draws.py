"""Random numbers that are drawn from C have NumPy's stream, and leave its generators as it does."""

import random
import threading

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.cpu.draws import ends_of_loans
from tests.codegen.test_routines import without_python
from tests.graphs import traced
from tests.support import agree_raising_with, agree_with


def of_generator(rng, x, n):
    reals = rng.random() + rng.uniform(-x, 2) + rng.standard_normal() + rng.normal(1, x)
    reals += rng.standard_exponential() + rng.exponential(x) + rng.lognormal(0, x) + rng.laplace(x)
    reals += rng.logistic(scale=x) + rng.gumbel() + rng.gamma(x, 2) + rng.beta(x, 3)
    reals += rng.chisquare(n) + rng.standard_t(x) + rng.rayleigh(x) + rng.weibull(x) + rng.pareto(3)
    whole = rng.poisson(x * n) + rng.geometric(0.2) + rng.binomial(n, 0.3) + rng.binomial(900, 0.5)
    whole += rng.integers(n) + rng.integers(-(2**40), n) + rng.choice(n)
    reals += rng.power(x) + rng.standard_gamma(x) + rng.standard_cauchy() + rng.f(x, 4)
    reals += rng.wald(x, 2) + rng.noncentral_chisquare(3, x) + rng.noncentral_f(3, 4, x)
    reals += rng.vonmises(-1, x) + rng.triangular(0, x, 9)
    whole += rng.zipf(1 + x) + rng.logseries(0.6) + rng.negative_binomial(x, 0.3)
    whole += rng.hypergeometric(9, n, 5) + rng.hypergeometric(900, 700, 50, 3).sum()
    line = rng.random(n)
    rng.shuffle(line)
    chosen = rng.choice(line), rng.choice(line, (2, 3)), rng.permutation(n), rng.permutation(line)
    return reals, whole, rng.integers(0, 7, (n, 3)), line, rng.normal(size=(2, n)), *chosen


def of_random_state(rng, x, n):
    reals = rng.rand() + rng.random() + rng.random_sample() + rng.uniform(-x, 2) + rng.randn()
    reals += rng.normal(1, x) + rng.standard_normal() + rng.exponential(x)
    whole = rng.poisson(x * n) + rng.randint(n) + rng.randint(-(2**40), n) + rng.choice(n)
    reals += rng.laplace(x) + rng.logistic(scale=x) + rng.gumbel() + rng.triangular(0, x, 9)
    line = rng.rand(700)
    rng.shuffle(line)
    chosen = rng.choice(line), rng.choice(line, (2, 3)), rng.permutation(n), rng.permutation(line)
    return reals, whole, rng.randint(0, 7, (n, 3)), line, rng.randn(2, n), *chosen


def assert_equal(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_generator_that_is_passed_in(kind):
    ours, theirs = (np.random.Generator(kind(5)) for _ in range(2))
    compiled = df.program(of_generator)
    assert_equal(compiled(ours, 0.5, 9), of_generator(theirs, 0.5, 9))
    for x in (0.5, 1.0, 7.25):
        assert_equal(without_python(compiled, ours, x, 9), of_generator(theirs, x, 9))
    np.testing.assert_equal(ours.bit_generator.state, theirs.bit_generator.state)


def test_the_global_generator_keeps_its_spare_normal_number():
    def draws(x, n):
        return of_random_state(np.random, x, n)

    def run(function):
        np.random.seed(3)
        first = function(0.5, 9)
        between = np.random.randn()
        return *first, between, *function(1.5, 8), np.random.randn(), np.random.rand()

    compiled = df.program(draws)
    assert_equal(run(compiled), run(draws))
    without_python(compiled, 0.5, 9)


@pytest.mark.parametrize(
    ("make", "draws"),
    [(np.random.default_rng, of_generator), (np.random.RandomState, of_random_state)],
)
def test_draws_from_c_and_from_python_share_a_generator_that_the_program_makes(make, draws):
    def mixed(seed, x, n):
        rng = make(seed)
        return *draws(rng, x, n), rng.dirichlet([1, 2]), *draws(rng, x, n), rng.normal([1, 2])

    compiled = df.program(mixed)
    for seed in range(3):
        assert_equal(compiled(seed, 0.75, 9), mixed(seed, 0.75, 9))


def test_a_lone_draw_of_another_dtype_takes_as_many_bits_as_in_numpy():
    def narrow(seed):
        rng, single = np.random.default_rng(seed), np.float32
        drawn = (
            rng.random(dtype=single),
            rng.standard_normal(dtype=single),
            rng.integers(9, dtype="i1"),
        )
        return *drawn, rng.standard_gamma(2, dtype=single), rng.random(dtype=float)

    assert df.program(narrow)(3) == narrow(3)


def test_a_loop_that_seldom_draws_keeps_no_generator():
    def seldom(n):
        total = 0.0
        for k in range(n):
            if k == 0:
                total = random.random()
            total = np.sin(total) + 1
        return total

    def always(n):
        total = 0.0
        for _ in range(n):
            if random.random() < 0.5:
                continue
            total += random.random()
        return total

    assert not ends_of_loans(traced(seldom, 9).optimize().sdfg)
    assert ends_of_loans(traced(always, 9).optimize().sdfg)


def test_unusual_parameters_are_left_to_numpy():
    def edges(seed, scale, low):
        rng = np.random.default_rng(seed)
        return rng.normal(1, scale), rng.integers(low, 5), rng.uniform(0, scale), rng.random()

    compiled = df.program(edges)
    agree_with(compiled, edges, 1, 0.0, 4)
    agree_raising_with(compiled, ValueError, edges, 1, -1.0, 4)
    agree_raising_with(compiled, ValueError, edges, 1, 1.0, 5)
    agree_raising_with(compiled, OverflowError, edges, 1, np.inf, 0)


def test_the_standard_library_s_generator():
    def walk(n, width):
        total = 0.0
        for _ in range(n):
            total += random.random() - random.uniform(-1, width)
        return total + random.gauss(0, 1)

    def run(function):
        random.seed(4)
        return function(50_000, 2.5), random.random()

    assert run(df.program(walk)) == run(walk)


def test_threads_that_share_a_generator_get_each_number_once():
    @df.program
    def fill(rng, out):
        for k in range(len(out)):
            out[k] = rng.random()
            if out[k] < 0:
                break

    rng, outs = np.random.default_rng(1), np.empty((3, 100_000))
    fill(rng, np.empty(0))
    threads = [threading.Thread(target=fill, args=(rng, out)) for out in outs]
    for thread in threads:
        thread.start()
    drawn = [rng.random() for _ in range(1000)]
    for thread in threads:
        thread.join()
    want = np.random.default_rng(1).random(outs.size + 1000)
    np.testing.assert_array_equal(np.sort([*outs.ravel(), *drawn]), np.sort(want))


def test_a_failed_check_gives_the_generator_back():
    @df.program
    def overrun(rng, out):
        for _ in range(100):
            out[rng.integers(50)] += 1

    rng, taken = np.random.default_rng(0), []
    with pytest.raises(IndexError):
        overrun(rng, np.zeros(40))
    other = threading.Thread(target=lambda: taken.append(rng.bit_generator.lock.acquire(False)))
    other.start(), other.join()
    assert taken == [True]
