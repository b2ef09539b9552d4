"""Generators, the built-in functions and itertools."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest

from tests.support import agree, agree_or_raise, agree_raising, refuses, sample

EXPRESSIONS = [
    lambda a: sum(x * x for x in a),
    lambda a: sum((a[i] * a[j] for i in range(len(a)) for j in range(i) if i != 2), 0.5),
    lambda a: (any(x > 1 for x in a), all(a[i] > -9 for i in range(len(a)))),
    lambda a: any(a[i] < 0 for i in range(99)),
    lambda a: (min(a), max(a), max(abs(x) for x in a), min(a[0], 0, 1.5)),
    lambda a: max(range(len(a)), key=lambda i: a[i]),
    lambda a: min(a, default=-1),
    lambda a: max((x, i) for i, x in enumerate(a)),
    lambda a: (sorted(a), sorted(range(len(a)), key=lambda i: a[i] > 0, reverse=True)),
    lambda a: (list(reversed(a)), list(enumerate(a, 1)), list(zip(a, (1, 2), strict=False))),
    lambda a: list(zip(a, a[1:], strict=True)),
    lambda a: list(enumerate(x for x in a if x < 0)),
    lambda a: (list(map(abs, a)), list(map(operator.mul, a, a)), list(filter(None, a > 0))),
    lambda a: next((i for i, x in enumerate(a) if x < 0), None),
    lambda a: next(iter(a)),
    lambda a: math.prod(a),
    lambda a: functools.reduce(lambda x, y: x - y, a),
    lambda a: (2 in range(len(a)), 0.5 in a, list(range(len(a))[::-2])),
    lambda a: range(len(a))[-1],
    lambda a: list(itertools.product(range(len(a)), (0.5, 1))),
    lambda a: sum(i * j for i, j in itertools.product(range(len(a)), repeat=2)),
    lambda a: (list(itertools.combinations(a, 2)), list(itertools.permutations(range(len(a)), 2))),
    lambda a: list(itertools.combinations_with_replacement(range(len(a)), 2)),
    lambda a: list(itertools.chain(a, [1], itertools.chain.from_iterable([a, a]))),
    lambda a: (list(itertools.accumulate(a)), list(itertools.accumulate(a, max, initial=0.0))),
    lambda a: [y - x for x, y in itertools.pairwise(a)],
    lambda a: list(itertools.islice(itertools.count(3, 2), 1, len(a), 2)),
    lambda a: list(zip(a, itertools.cycle((1, -1)), itertools.repeat(2))),
    lambda a: list(itertools.starmap(operator.sub, zip(a, itertools.count()))),
    lambda a: list(itertools.compress(a, a > 0)),
    lambda a: list(itertools.takewhile(lambda x: x > 0, a)),
    lambda a: list(itertools.dropwhile(lambda x: x > 0, a)),
    lambda a: (divmod(len(a), 3), pow(len(a), 2), isinstance(a, np.ndarray), bool(len(a))),
    lambda a: (callable(abs), callable(a), hasattr(a, "shape"), getattr(a, "none", 1)),
    lambda a: functools.partial(np.sum, axis=0)(operator.itemgetter(slice(1))(a)),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("size", [0, 4])
def test_expression(expression, size):
    agree_or_raise((IndexError, StopIteration, TypeError, ValueError), expression, sample(size))


def neighbours(i, n):
    if i > 0:
        yield i - 1
    yield from range(i + 1, min(i + 3, n))


@pytest.mark.parametrize("limit", [0.0, 99.0])
def test_a_generator_function(limit):
    def smooth(a, limit):
        total = 0
        for i in range(len(a)):
            for j in neighbours(i, len(a)):
                if j == 1:
                    continue
                if total > limit:
                    break
                total += abs(a[j])
                a[i] += 1
            else:
                total -= 1
                continue
            total *= 2
        return total, j

    agree(smooth, sample(4), limit)


def test_a_generator_is_lazy():
    def late(a):
        scale = 1
        scaled = (x * scale for x in a)
        a[1] = 7
        total = 0
        for x in scaled:
            total, scale = total + x, scale + 1
        return total

    agree(late, sample(3))


def test_zip_reads_no_further_than_python():
    def counting(counter):
        while True:
            counter[0] += 1
            yield counter[0]

    def run(a, counter):
        steps = [1.0, 2.0, 3.0]
        for k, (step, _) in enumerate(zip(steps, (0, 0), strict=False)):
            steps[k + 1] += step
        first = list(zip(a, counting(counter), strict=False))
        return steps, first, list(zip(counting(counter), a, strict=False))

    agree(run, sample(3), np.zeros(1))
    agree(run, sample(0), np.zeros(1))


def test_an_iterator_is_used_once():
    def twice(a):
        pairs = zip(a, a, strict=True)
        return sum(x for x, _ in pairs) + sum(y for _, y in pairs)

    def in_a_loop(a):
        squares, total = (x * x for x in a), 0
        for _ in range(len(a)):
            total += sum(squares)
        return total

    refuses(twice, sample(3), match="more than once")
    refuses(in_a_loop, sample(3), match="more than once")


@pytest.mark.parametrize(
    "pairs",
    [
        lambda a: itertools.combinations(a, 2),
        lambda a: itertools.combinations_with_replacement(a, 2),
        lambda a: itertools.permutations(a, 2),
        lambda a: itertools.product(a, a[1:]),
        lambda a: (pair[0] for pair in itertools.combinations(enumerate(a), 2)),
        lambda a: zip(range(9), itertools.cycle(a), strict=False),
    ],
)
def test_itertools_keeps_the_items_that_it_first_saw(pairs):
    def run(a):
        total = 0.0
        for x, y in pairs(a):
            total += x * y
            a += 1
        return total

    agree(run, sample(4) + 4)


def test_rows_in_combinations_are_views():
    def run(a):
        for (i, first), (j, second) in itertools.combinations(enumerate(a), 2):
            first += second * (i + j)

    agree(run, sample((4, 3)) + 4)


def test_a_change_to_a_cycled_list_is_refused():
    def run(a):
        signs = [a[0], a[1]]
        for k, sign in zip(range(len(a)), itertools.cycle(signs), strict=False):
            a[k] = signs[0] = sign + 1

    refuses(run, sample(50))


def test_arguments_that_python_rejects():
    agree_raising(TypeError, lambda x: min(x, 2, default=3), 1)
    agree_raising(ValueError, lambda x: list(itertools.product([x], repeat=-1)), 1)
