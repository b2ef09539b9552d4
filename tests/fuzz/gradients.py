"""python -m tests.fuzz.gradients --seed 0 --count 1000

Differentiates random programs in both modes, and compares with differences of the plain function.
"""

import argparse
import collections
import itertools
import random
import sys
import traceback
import warnings
from dataclasses import dataclass

import numpy as np

import dataflow as df
from tests import support
from tests.fuzz import cases, float_programs
from tests.fuzz.driver import limited

FLOATS = (0, 1, 2, 3, 4, 7)  # the positions of the parameters that have derivatives
ROUTES = ("interpreted",) * 23 + ("compiled", "called")  # by seed
PATIENCE = 60  # processor seconds
STEPS = (1e-4, 1e-5, 1e-6)  # of the differences
NUDGE, NUDGES = 1e-14, 6  # a relative change like that of rounding; how many are tried
# Each is relative to 1 plus the size of the number.
VALUE_TOLERANCE, DOT_TOLERANCE, SLOPE_TOLERANCE = 1e-9, 1e-9, 1e-6
MARGIN = 10  # by which the plain function's own error must stay below a tolerance


class WrongValue(AssertionError):
    """A derivative does not return the plain function's value."""


class ChangedArgument(AssertionError):
    """A derivative wrote to an argument, a tangent or a cotangent."""


class ModesDisagree(AssertionError):
    """Forward and reverse mode fail the dot-product test."""


class WrongSlope(AssertionError):
    """Forward mode differs from differences that can be trusted."""


@dataclass(frozen=True)
class Case(cases.Case):
    argnums: tuple = FLOATS
    route: str = "interpreted"
    is_scalar: bool = False  # then its results are summed, and reverse mode is `value_and_grad`
    max_tape_bytes: int | None = None

    @staticmethod
    def of(seed):
        rng, given = random.Random(f"gradient {seed}"), Case(seed, False, ()).arguments()
        limit = rng.choice([None] * 15 + [1, 200, 2000])
        statements, results = float_programs.Generator(rng, given).program(limit is not None)
        route, argnums = ROUTES[seed % len(ROUTES)], _unshared(given)
        if route == "called" and argnums != FLOATS:
            route = "compiled"
        if route != "called" and rng.random() < 0.5:
            argnums = tuple(rng.sample(argnums, rng.randint(2, len(argnums))))
        options = {"argnums": argnums, "route": route, "max_tape_bytes": limit}
        is_scalar = rng.random() < 0.3
        return Case(seed, False, tuple(statements), tuple(results), is_scalar=is_scalar, **options)

    def arguments(self):
        return float_programs.arguments(random.Random(self.seed))

    def source(self):
        return float_programs.source(self.parts, self.results, self.is_scalar)

    def function(self):
        return cases.function_from(self.source())

    def __str__(self):
        given = [(x.shape, x.strides) if np.ndim(x) else x for x in self.arguments()]
        options = f"argnums={self.argnums}, max_tape_bytes={self.max_tape_bytes}"
        return f"seed {self.seed}, {self.route}, {options}\n{self.source()}\nwith {given}"


def _unshared(given):
    """The floats that overlap no other argument. The rest may be refused."""
    pairs = itertools.permutations(FLOATS, 2)
    shared = {i for i, j in pairs if np.shares_memory(given[i], given[j])}
    return tuple(k for k in FLOATS if k not in shared)


def leaves(value):
    return value if isinstance(value, tuple) else (value,)


def flat(value):
    return np.concatenate([np.ravel(x) for x in leaves(value)])


def shapes(value):
    return [np.shape(x) for x in leaves(value)]


def random_like(value, numbers):
    if isinstance(value, tuple):
        return tuple(random_like(x, numbers) for x in value)
    drawn = numbers.normal(size=np.shape(value))
    return drawn if isinstance(value, np.ndarray) else type(value)(drawn)


class Plain:
    """The plain function near one point. It alone decides what can be compared there."""

    def __init__(self, function, given):
        self.function, self.given = function, given
        self.value = self.moved({})
        self.center = flat(self.value)

    def moved(self, changes):
        """The result after adding to the arguments at some positions."""
        given = list(support.fresh(self.given))
        for position, change in changes.items():
            given[position] += change
        with warnings.catch_warnings(action="ignore"):
            return self.function(*given)

    def near(self, changes):
        """The same as one vector, which is all NaN if the function raises or a shape changes."""
        try:
            value = self.moved(changes)
        except cases.RAISED:
            return np.full_like(self.center, np.nan)
        return flat(value) if shapes(value) == shapes(self.value) else self.center * np.nan

    def is_stable(self, numbers):
        """Whether the result is finite, and rounding in another order would leave it alone."""
        bound = VALUE_TOLERANCE / MARGIN * (1 + abs(self.center))
        for _ in range(NUDGES):
            sizes = {k: NUDGE * self.given[k] for k in FLOATS}
            nudged = self.near({k: x * random_like(x, numbers) for k, x in sizes.items()})
            if not np.all(abs(nudged - self.center) < bound):
                return False
        return True

    def slopes(self, direction):
        """Central differences along a direction, with NaN for those that cannot be trusted.

        One is trusted if it agrees with that of twice the step, and with the one-sided ones of
        second order. A kink or a jump separates the two sides, and curvature or noise the steps.
        """
        slopes, here = np.full_like(self.center, np.nan), self.center
        for h in STEPS:
            far_left, left, right, far_right = (
                self.near({k: times * h * x for k, x in direction.items()})
                for times in (-2, -1, 1, 2)
            )
            central = (right - left) / (2 * h)
            others = (
                (far_right - far_left) / (4 * h),
                (4 * right - 3 * here - far_right) / (2 * h),
                (3 * here - 4 * left + far_left) / (2 * h),
            )
            error = np.ptp([central, *others], axis=0) + np.spacing(abs(here)) / h
            is_trusted = error < SLOPE_TOLERANCE / MARGIN * (1 + abs(central))
            slopes = np.where(np.isnan(slopes) & is_trusted, central, slopes)
        return slopes


def applied(case, graph):
    """Forward and reverse mode as steps on a graph. Each takes the arguments and a vector."""

    def derivative(mode):
        result = graph.apply("differentiate", mode=mode, argnums=case.argnums)
        result.validate()
        return result.run if case.route == "interpreted" else result.optimize().compile()

    if not case.is_scalar:
        return derivative("jvp"), derivative("vjp")
    gradient = derivative("value_and_grad")
    return derivative("jvp"), lambda *given: gradient(*given[:-1])


def called(case, function):
    """The same through `df.jvp`, `df.vjp` and `df.value_and_grad`."""
    picks, k = case.arguments()[5:7]

    def of_floats(a, b, c, x, y, s):
        return function(a, b, c, x, y, picks, k, s)

    def forward(*given):
        return df.jvp(of_floats, [given[k] for k in FLOATS], given[-1])

    def reverse(*given):
        if case.is_scalar:
            return df.value_and_grad(function, FLOATS)(*given[:-1])
        value, pullback = df.vjp(of_floats, *(given[k] for k in FLOATS))
        pullback(given[-1])  # which must leave the tape fit for a second call
        return value, pullback(given[-1])

    return forward, reverse


def run_on_copies(mode, *given):
    copies = support.fresh(given)
    with warnings.catch_warnings(action="ignore"):
        result = mode(*copies)
    for position, (before, after) in enumerate(zip(given, copies, strict=True)):
        if flat(before).tobytes() != flat(after).tobytes():
            raise ChangedArgument(f"argument {position} was {before}, and is {after}")
    return result


def require_close(error, got, want, tolerance):
    is_wrong = ~(abs(got - want) <= tolerance * (1 + abs(want)))
    if is_wrong.any():
        raise error(f"{got[is_wrong]} should be {want[is_wrong]}")


def check(case):
    """Raise if a derivative is wrong. Else say how much of it could be compared."""
    function, given = case.function(), case.arguments()
    try:
        plain = Plain(function, given)
    except cases.RAISED:
        return "raise in Python"
    try:
        graph = df.program(function).graph(*given)
    except df.UnsupportedError:
        return "refused by the frontend"
    numbers = np.random.default_rng(case.seed)
    tangents = random_like(tuple(given[k] for k in case.argnums), numbers)
    cotangent = 1.0 if case.is_scalar else random_like(plain.value, numbers)
    with np.errstate(all="ignore"):
        is_stable = plain.is_stable(numbers)
        slopes = plain.slopes(dict(zip(case.argnums, tangents, strict=True)))
    if not is_stable:
        return "unstable under rounding"

    limit = case.max_tape_bytes or df.config.max_tape_bytes
    with df.config.override(max_tape_bytes=limit, python_steps=False):
        forward, reverse = (
            called(case, function) if case.route == "called" else applied(case, graph)
        )
        forward_value, tangent = run_on_copies(forward, *given, tangents)
        reverse_value, gradient = run_on_copies(reverse, *given, cotangent)

    for value in forward_value, reverse_value:
        if shapes(value) != shapes(plain.value):
            raise WrongValue(f"the shapes {shapes(value)} should be {shapes(plain.value)}")
        require_close(WrongValue, flat(value), plain.center, VALUE_TOLERANCE)
    assert shapes(tangent) == shapes(plain.value) and shapes(gradient) == shapes(tangents)
    is_trusted = ~np.isnan(slopes)
    require_close(WrongSlope, flat(tangent)[is_trusted], slopes[is_trusted], SLOPE_TOLERANCE)
    left, right = flat(cotangent) * flat(tangent), flat(gradient) * flat(tangents)
    bound = DOT_TOLERANCE * (1 + abs(left).sum() + abs(right).sum())
    if not abs(left.sum() - right.sum()) <= bound < np.inf:
        raise ModesDisagree(f"forward mode gives {left.sum()}, and reverse mode {right.sum()}")

    if not np.any(abs(slopes) > 1000 * SLOPE_TOLERANCE):
        return "flat" if is_trusted.all() else "without trusted differences"
    return "compared" if is_trusted.all() else "compared in part"


def outcome(case):
    """What `check` returns or raises."""
    try:
        with limited("the derivatives", PATIENCE):
            return check(case)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # `Slow` is no Exception
        return error


def fault(seed, counts=None, replays=0):
    """A report if a derivative of a seed's program is wrong, is refused or hangs."""
    result = outcome(case := Case.of(seed))
    is_fault = isinstance(result, BaseException)
    if counts is not None:
        counts["faulty" if is_fault else result] += 1
        if result == "compared":
            counts.update([f"compared, {case.route}"])
            counts.update(["compared, with a tiny tape"] if case.max_tape_bytes else [])
    if not is_fault:
        return None
    if (smaller := cases.shrunk(case, type(result), replays, outcome)) != case:
        case, result = smaller, outcome(smaller)
    return f"{case}\n{''.join(traceback.format_exception(result, limit=-6))}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Differentiate random programs.")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--replays", type=int, default=60, help="how many, to shrink a failure")
    options = parser.parse_args()
    faults, counts = [], collections.Counter()
    for seed in range(options.seed, options.seed + options.count):
        if report := fault(seed, counts, options.replays):
            faults.append(seed)
            print(report, flush=True)
    for what, count in sorted(counts.items()):
        print(f"{count:6} {what}")
    print(f"{options.count} seeds. Faults: {faults or 'none'}.")
    sys.exit(bool(faults))
