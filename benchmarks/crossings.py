"""What it costs to pass between Python and compiled code: python -m benchmarks.crossings"""

import timeit
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import dataflow as df

ITERATIONS = 1000


def work(a: Any) -> Any:
    return (a * a + a).sum()


def calls_of(function: Callable[..., Any], a: Any, seen: set[Any]) -> None:
    for _ in range(ITERATIONS):
        total = function(a)
        seen.add(total)


def on_variable(a: Any, seen: set[Any]) -> None:
    for _ in range(ITERATIONS):
        total = (a * a + a).sum()
        seen.add(total)


def on_attribute(model: Any, seen: set[Any]) -> None:
    for _ in range(ITERATIONS):
        total = (model.flow.grid.a * model.flow.grid.a + model.flow.grid.a).sum()
        seen.add(total)


def halve(a: Any) -> Any:
    return a * 0.5


halve_in_python = df.callback(halve, returns=np.empty_like)


def with_callback(a: Any) -> Any:
    for _ in range(ITERATIONS):
        a = halve_in_python(a) + 1
    return a


def halvings(a: Any) -> None:
    for _ in range(ITERATIONS):
        halve(a)


class Oscillator:
    def __init__(self, a: Any) -> None:
        self.x, self.t, self.name, self.options = a, 0.0, "spring", {"dt": 0.1}

    def energy(self) -> Any:
        return work(self.x)

    def advance(self) -> Any:
        self.t += self.options["dt"]
        return work(self.x)


def commonest(words: list[str]) -> list[tuple[str, int]]:
    if not words:
        raise ValueError("there are no words")
    counts: Counter[str] = Counter()
    for word in words:
        if word.isalpha():
            counts[word.lower()] += 1
    return counts.most_common(3)


def best(*calls: Callable[[], object], number: int = 3) -> list[float]:
    """The best seconds for each call. They take turns, to share any noise."""
    rounds = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(60)]
    return [min(times) for times in zip(*rounds, strict=True)]


def added(ours: Callable[[], object], plain: Callable[[], object]) -> str:
    longer, shorter = best(ours, plain)
    return f"{(longer - shorter) / ITERATIONS * 1e6:6.2f} µs"


def main() -> None:
    warnings.simplefilter("ignore", df.PerformanceWarning)
    a, space = np.ones(8), SimpleNamespace
    model = space(flow=space(grid=space(a=a)))
    whole, first, second, third = map(df.program, (work, on_variable, on_attribute, with_callback))

    def warm_calls() -> None:
        calls_of(whole, a, set())

    print("A part, beyond a warm call (at most 2 µs)")
    print("  on a variable           ", added(lambda: first(a, set()), warm_calls))
    print("  through three attributes", added(lambda: second(model, set()), warm_calls))
    print("A method, beyond a warm call")
    spring = Oscillator(a)
    for name, method in (
        ("that reads", Oscillator.energy),
        ("that stores", Oscillator.advance),
    ):
        calls = partial(calls_of, df.program(method), spring, set())
        print(f"  {name:24}", added(calls, warm_calls))
    print("A callback, beyond its function (at most 5 µs)")
    print("  that returns an array   ", added(lambda: third(a), lambda: halvings(a)))
    print("A function with nothing to compile, as a share of Python's speed (at least 0.95)")
    program = df.program(commonest)
    for count in (1000, 100, 10):  # Python steps are timed until they have taken 0.05 s
        words = [chr(97 + k % 26) * 3 for k in range(count)]
        both = partial(program, words), partial(commonest, words)
        ours, plain = best(*both, number=3 * ITERATIONS // count)
        print(f"  that takes {plain * 1e6:5.0f} µs      {plain / ours:6.2f}")


if __name__ == "__main__":
    main()
