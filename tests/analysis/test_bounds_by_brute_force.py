"""What `Facts` and the solver prove holds at every point that the facts describe."""

import collections
import random

import pytest

from dataflow.analysis import solver
from dataflow.analysis.bounds import Facts
from dataflow.ir import Axis, Index, Let
from dataflow.ir.expr import all_of, any_of, apply, atoms, evaluate, negate
from dataflow.ir.operators import COMPARISONS
from tests.ir.random_indices import as_index, formula, seeds


def is_defined(expr, point):
    """Whether nothing in it divides by zero, which leaves an index open."""
    calls = (call for atom in atoms(expr) for call in getattr(atom, "calls", ()))
    return all(x.args[1].evaluate(point) for x in calls if x.function in ("floordiv", "mod"))


class World:
    """Random facts, as on the way into a graph, beside the list of points that they allow."""

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), ["n", "k"]
        self.facts = Facts().defining("n", [0], [5]).defining("k")
        self.points = [{"n": n, "k": k} for n in range(6) for k in range(-4, 5)]
        for name in "abc"[: self.rng.randint(1, 3)]:
            self.rng.choice([self.enter_loop, self.enter_loop, self.let])(name)
            self.names.append(name)
            if self.rng.random() < 0.5:
                self.assume(self.condition())
            self.points = self.rng.sample(self.points, min(len(self.points), 60))

    def index(self, depth, names=None):
        return as_index(formula(self.rng, names or self.names, depth))

    def condition(self, names=None):
        if self.rng.random() < 0.25:
            joined = self.rng.choice([all_of, any_of])(self.condition(names), self.condition(names))
            return negate(joined) if self.rng.random() < 0.3 else joined
        sides = self.index(self.rng.randint(0, 2), names), self.index(1, names)
        return apply(self.rng.choice(sorted(COMPARISONS)), *sides)

    def where_defined(self, *exprs):
        return [point for point in self.points if all(is_defined(x, point) for x in exprs)]

    def loop(self, name):
        """An axis, and for each point the points inside the loop."""
        start, stop = self.index(self.rng.randint(0, 1)), self.index(self.rng.randint(0, 2))
        step = self.rng.choice([1, 1, 1, 2, 3, -1, -2])
        inside = [
            (x, [x | {name: i} for i in range(start.evaluate(x), stop.evaluate(x), step)])
            for x in self.where_defined(start, stop)
        ]
        return Axis(name, start, stop, step), inside

    def enter_loop(self, name):
        axis, inside = self.loop(name)
        self.facts = self.facts.within([axis])
        self.points = [point for _, points in inside for point in points]

    def let(self, name):
        self.facts = self.facts.after(Let(name, value := self.index(2)))
        self.points = [x | {name: value.evaluate(x)} for x in self.where_defined(value)]

    def assume(self, condition):
        self.facts = self.facts.assuming(condition)
        self.points = [x for x in self.where_defined(condition) if evaluate(condition, x)]


def nearly_nonnegative(world):
    """An index whose least value is 0 or -1, where a proof that is off by one shows."""
    index = world.index(world.rng.randint(1, 3))
    least = min((index.evaluate(x) for x in world.where_defined(index)), default=0)
    return index - least - world.rng.randint(0, 1)


def check_signs(world):
    index = nearly_nonnegative(world)
    if is_proved := world.facts.nonnegative(index):
        assert all(index.evaluate(x) >= 0 for x in world.where_defined(index)), index
    return is_proved


def check_proofs(world):
    claim = apply("greater_equal", nearly_nonnegative(world), Index.of(0))
    claim = world.rng.choice([claim, world.condition()])
    if is_proved := solver.proves(world.facts, claim):
        assert all(evaluate(claim, x) for x in world.where_defined(claim)), claim
    return is_proved


def check_simplifying(world):
    simpler = world.facts.simplified(index := world.index(3))
    for point in world.where_defined(index):
        assert simpler.evaluate(point) == index.evaluate(point), (index, simpler, point)
    return simpler != index


def check_upper_bounds(world):
    without = frozenset(world.names[world.rng.randint(1, len(world.names) - 1) :])
    if (bound := world.facts.upper_bound(index := world.index(2), without)) is None:
        return False
    assert without.isdisjoint(bound.names), (index, bound)
    for point in world.where_defined(index):
        assert bound.evaluate(point) >= index.evaluate(point), (index, bound, point)
    return bound != index


def check_for_all(world):
    (axis, inside), claim = world.loop("i"), world.condition(["i", "i", *world.names])
    if (found := solver.for_all(world.facts, ["i"], axis.condition, claim)) is None:
        return False
    for point, iterations in inside:
        if all(is_defined(claim, x) for x in iterations):
            expected = all(evaluate(claim, x) for x in iterations)
            assert evaluate(found, point) == expected, (axis, claim, found, point)
    return True


# With how many questions each world is asked.
CHECKS = {check_signs: 8, check_simplifying: 4, check_upper_bounds: 4}
CHECKS |= {check_proofs: 2, check_for_all: 1}


def answers(check, chosen):
    """How many questions got an answer other than "not known", and how many did not."""
    counts = collections.Counter()
    for seed in chosen:
        if (world := World(seed)).points:
            try:
                counts.update(check(world) for _ in range(CHECKS[check]))
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, given {world.facts}") from error
    return counts


@pytest.mark.parametrize("check", CHECKS)
def test_each_answer_is_true(check):
    counts = answers(check, seeds(150))
    assert counts[True] > counts.total() / 10, "too little is proved for the test to mean much"


@pytest.mark.parametrize("check", CHECKS)
def test_it_finds_a_strict_bound_that_is_off_by_one(check, monkeypatch):
    sound = Facts._bounded
    monkeypatch.setattr(Facts, "_bounded", lambda facts, gap: sound(facts, gap - 1))
    with pytest.raises(AssertionError, match="seed"):
        answers(check, range(150))


@pytest.mark.parametrize("check", [check_proofs, check_for_all])
def test_it_finds_a_comparison_that_is_misspelt_for_the_solver(check, monkeypatch):
    monkeypatch.setitem(solver._SPELLING, "greater", "<")
    with pytest.raises(AssertionError, match="seed"):
        answers(check, range(150))
