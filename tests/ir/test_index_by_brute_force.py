"""The canonical form of an index has the value that Python gives its formula, at every point."""

import itertools
import random

import pytest

from dataflow.ir import index as module
from dataflow.ir.index import Index, recombined
from tests.ir.random_indices import as_index, formula, in_python, seeds

NAMES = ["i", "j", "n"]
POINTS = [dict(zip(NAMES, x, strict=True)) for x in itertools.product(range(-3, 5), repeat=3)]


def check(seed):
    rng = random.Random(seed)
    tree, replacement = formula(rng, NAMES, 3), formula(rng, NAMES, 2)
    if rng.random() < 0.3:  # like the offset of an element of a reshaped array
        size, stride = formula(rng, NAMES, 1), formula(rng, NAMES, 0)
        row = ("*", ("//", tree, size), rng.choice([size, ("*", size, stride)]))
        tree = ("+", row, ("*", ("%", tree, size), rng.choice([1, stride])))
    index = as_index(tree)
    text = compile(str(index), "index", "eval")
    joined, replaced = recombined(index), index.substitute({"i": as_index(replacement)})
    (coefficient, rest), slope = index.split("i"), index.slope("i")
    for point in rng.sample(POINTS, 40):
        about = f"seed {seed}: {tree} as {index}, at {point}"
        if (value := in_python(tree, point)) is not None:
            assert index.evaluate(point) == eval(text, {}, point) == value, about
            assert index.substitute({x: Index.of(k) for x, k in point.items()}) == value, about
            assert joined.evaluate(point) == value, about
            assert coefficient.evaluate(point) * point["i"] + rest.evaluate(point) == value, about
            following = in_python(tree, point | {"i": point["i"] + 1})
            if slope is not None and following is not None:
                assert slope.evaluate(point) == following - value, about
        if (inner := in_python(replacement, point)) is not None:
            if (value := in_python(tree, point | {"i": inner})) is not None:
                assert replaced.evaluate(point) == value, f"{about}, with i = {replacement}"


def test_indices_have_pythons_values():
    for seed in seeds(400):
        check(seed)


@pytest.fixture
def _forgetting():
    """Indices remember their results, which must neither hide a planted fault nor outlive it."""

    def forget():
        for member in (*vars(module).values(), *vars(Index).values()):
            if hasattr(member, "cache_clear"):
                member.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.usefixtures("_forgetting")
def test_it_finds_a_remainder_that_is_dropped(monkeypatch):
    monkeypatch.setattr(module, "_is_remainder", lambda rest, divisor: rest.constant is not None)
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(1000):
            check(seed)


@pytest.mark.usefixtures("_forgetting")
def test_it_finds_a_minimum_that_is_flattened_into_a_maximum(monkeypatch):
    sound = module._candidates
    monkeypatch.setattr(module, "_candidates", lambda function, index: sound("min", index))
    with pytest.raises(AssertionError, match="seed"):
        for seed in range(1000):
            check(seed)
