"""The generators of a `zip` are interleaved."""

import itertools

import numpy as np
import pytest

from tests.support import agree, agree_or_raise, refuses, sample

LENGTHS = [(3, 3, 3), (2, 3, 4), (4, 2, 3), (3, 4, 1), (0, 2, 2), (2, 0, 2)]


def squares(n):
    for k in range(n):
        yield k * k


def drawn(rng, n):
    for _ in range(n):
        yield rng.random()


@pytest.mark.parametrize("lengths", LENGTHS)
def test_draws_from_one_stream(lengths):
    def expressions(a, b, c):
        rng, total = np.random.default_rng(0), 0.0
        firsts, seconds = (rng.random() for _ in range(a)), (rng.normal() for _ in range(b))
        for x, y, k in zip(firsts, seconds, range(c), strict=False):
            total = 2 * total + x - y + k
        return total, rng.random()

    def around_a_function(a, b, c):
        rng, total = np.random.default_rng(0), 0.0
        before, after = (rng.normal() for _ in range(a)), map(rng.poisson, range(c))
        for x, y, z in zip(before, drawn(rng, b), after, strict=False):
            total = 2 * total + x - y + z
        return total, rng.random()

    agree(expressions, *lengths)
    agree(around_a_function, *lengths)


def test_the_loop_writes_what_they_read():
    def run(a, b):
        gain = 1.0
        firsts, seconds = (a[i] for i in range(3)), (b[i] * gain for i in range(3))
        for k, (x, y) in enumerate(zip(firsts, seconds, strict=True)):
            a[k + 1], b[k + 1], gain = y, x + y, gain * 2

    agree(run, sample(4), sample(4, seed=1))


@pytest.mark.parametrize("lengths", LENGTHS)
def test_strict(lengths):
    def run(a, b, c):
        return sum(x * y + z for x, y, z in zip(range(a), squares(b), squares(c), strict=True))

    agree_or_raise(ValueError, run, *lengths)


def test_one_that_nothing_can_disturb_is_run_beforehand():
    def run(a, out):
        pairs = zip(
            itertools.pairwise(a), itertools.chain(a, a), (v for v in a if v > 0), strict=False
        )
        for k, ((x, y), z, w) in enumerate(pairs):
            out[k] = x + y * z - w

    agree(run, sample(6), np.zeros(6))


def test_any_other_is_refused():
    def effects(rng):
        return list(zip(drawn(rng, 3), drawn(rng, 3), strict=False))

    def endless(n):
        return list(zip(squares(n), (k for k in itertools.count() if k % 2), strict=False))

    def written(a):
        for k, x in zip(squares(2), (v for v in a[1:] if v), strict=False):
            a[k + 2] = x

    def rebound(a):
        floor = 0.0
        for _, x in zip(squares(3), (v for v in a if v > floor), strict=False):
            floor = x
        return floor

    for function, argument in [
        (effects, np.random.default_rng(0)),
        (endless, 3),
        (written, sample(5)),
        (rebound, sample(5)),
    ]:
        refuses(function, argument, match="cannot be interleaved")


def test_cycle_runs_a_generator_no_further_than_it_must():
    def run(n):
        rng = np.random.default_rng(0)
        return sum(itertools.islice(itertools.cycle(drawn(rng, 3)), n)), rng.random()

    for n in (2, 7):
        agree(run, n)


def test_an_array_is_read_before_a_generator_that_follows_it():
    def clearing(x):
        for k in range(len(x)):
            x[k] = 0
            yield k

    for strict in (False, True):
        agree(lambda x, s: sum(v * k for v, k in zip(x, clearing(x), strict=s)), sample(4), strict)


def test_any_false_value_of_strict():
    agree(lambda x: sum(a * b for a, b in zip(x, x[1:], strict=0)), sample(4))
