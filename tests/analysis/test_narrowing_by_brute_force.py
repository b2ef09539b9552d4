"""The bound that allows 32-bit indices, against the values that random indices take."""

import math
import random

import numpy as np
import pytest

from dataflow import ir
from dataflow.analysis import narrowing
from dataflow.ir.index import FUNCTIONS, Call, Index
from dataflow.ir.memory import Container

OUTER = ("m", "n", "s")


def random_index(rng, names, depth=2):
    if not depth or rng.random() < 0.2:
        return Index.of(rng.choice([*names, rng.randint(-5, 9)]))
    operator = rng.choice(["+", "-", "*", *FUNCTIONS])
    a, b, c = (random_index(rng, names, depth - 1) for _ in range(3))
    if operator in FUNCTIONS:
        return FUNCTIONS[operator](*[a, b, c][: 3 if operator == "when" else 2])
    return {"+": a + b, "-": a - b, "*": a * b}[operator]


def partial_results(index, values):
    """Its value last, after all that C computes on the way, where a division by 0 gives 0."""
    seen, total = [], 0
    for monomial, term in index.terms.items():
        for factor in monomial:
            if isinstance(factor, Call):
                args = [partial_results(arg, values) for arg in factor.args]
                seen += [x for arg in args for x in arg]
                seen.append(called(factor.function, *(arg[-1] for arg in args)))
            else:
                seen.append(values[factor])
            seen.append(term := term * seen[-1])
        seen.append(total := total + term)
    return [*seen, total]


def called(function, a, b, *rest):
    if function in ("floordiv", "mod"):
        return divmod(a, b)[function == "mod"] if b else 0
    if function == "when":
        return b if a >= 0 else rest[0]
    return (min if function == "min" else max)(a, b, *rest)


def is_exceeded(seed):
    rng = random.Random(seed)
    axis = ir.Axis("i", random_index(rng, OUTER, 1), random_index(rng, OUTER), rng.choice([1, -3]))
    let = ir.Let("k", random_index(rng, [*OUTER, "i"]))
    array = Container.dense("a", np.dtype(float), (Index.of("n"),))
    store = ir.Tasklet(array[random_index(rng, [*OUTER, "i", "k"], 3),], array[Index.of("k"),])
    kernel = ir.Map((axis,), (let, store), ir.Schedule.GRID)
    found = narrowing.narrowing(ir.SDFG("f", None, (array,), (kernel,)), kernel)
    assert {"i", "k"} <= found.symbols
    for _ in range(8):
        values = {name: rng.choice([0, 1, -1, rng.randint(-40, 40)]) for name in OUTER}
        bound = sum(
            weight * math.prod(max(abs(values[name]), 1) ** power for name, power in powers)
            for powers, weight in found.bound.items()
        )
        ends = (partial_results(end, values)[-1] for end in (axis.start, axis.stop))
        taken = range(*ends, axis.step)
        for values["i"] in [*taken[:3], *taken[-3:]]:
            values["k"] = partial_results(let.value, values)[-1]
            seen = [x for index in found.indices for x in partial_results(index, values)]
            if max(map(abs, [*seen, values["i"] + axis.step])) > bound * (1 + 1e-9):
                return True
    return False


def test_no_index_exceeds_the_bound():
    assert not list(filter(is_exceeded, range(600)))


@pytest.mark.parametrize("name, wrong", [("_sum", "_covering"), ("_product", "_sum")])
def test_a_planted_fault_is_found(name, wrong, monkeypatch):
    monkeypatch.setattr(narrowing, name, getattr(narrowing, wrong))
    assert any(map(is_exceeded, range(600)))
