"""A loop over a long list of like items stays a loop, unless that could show."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import dataflow as df
from tests.support import (
    agree,
    agree_raising_with,
    agree_with,
    as_written,
    cancelling,
    cases,
    sample,
)

Pair = namedtuple("Pair", "weights bias")


@dataclass
class Layer:
    weights: np.ndarray
    gain: float

    def __call__(self, x):
        return np.tanh(self.gain * (x @ self.weights))


class Network:
    def __init__(self, count):
        self.layers, self.scale, self.calls = layers(count), 2.0, 0

    def __call__(self):
        return self.scale * forward(self.layers)

    def counted(self):
        self.calls += 1
        return self()

    def truncated(self):
        self.layers = self.layers[:2]
        return self()


def tracks(count):
    return [sample(k % 7 + 1, seed=k) for k in range(count)]


def layers(count):
    return [Layer(sample((5, 5), seed=k) / 9, 1.0 + k / 64) for k in range(count)]


def versions(program):
    return len(program._state("cpu").versions)


def track_lengths(items):
    out = np.empty(len(items))
    for k, track in enumerate(items):
        out[k] = np.abs(np.diff(track)).sum()
    return out


def forward(stack):
    x = np.ones(5)
    for layer in stack:
        x = layer(x)
    return x


def horner(coefficients):
    total = 0
    for c in reversed(coefficients):
        total = total * 0.5 + c
    return total


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (track_lengths, tracks),
        (track_lengths, lambda count: tuple(x[1:] for x in tracks(count))),
        (forward, layers),
        (Network.__call__, Network),
        (lambda model: forward(model["stack"][0]), lambda count: {"stack": (layers(count), 1)}),
        (lambda *groups: track_lengths(groups[0]), tracks),
        (horner, lambda count: list(range(count))),
        (horner, lambda count: list(sample(count, np.float32) + 4)),
        (lambda xs: np.concatenate(xs).max(), tracks),
        (
            lambda pairs: sum(p.weights.max() + p.bias for p in pairs),
            lambda count: [Pair(x, k) for k, x in enumerate(tracks(count))],
        ),
    ],
)
@cancelling(1)
def test_one_version_serves_every_length(function, make):
    program = df.program(function)
    for count in (40, 2000, 43):
        agree_with(program, function, make(count))
    assert versions(program) == 1


def doubled_in_place(items):
    for item in items:
        item *= 2


def accumulated(items, total):
    for item in items:
        total[0] += item[0]


def others(stack):
    return sum(a.gain for a in stack for b in stack[:2] if a is not b)


def gains_raised(stack):
    for layer in stack:
        layer.gain += 1


@cases(
    (doubled_in_place, tracks(9)),
    (lambda items: items[3][1:], tracks(9)),
    (lambda items: items, list(range(33))),
    (Network.counted, Network(9)),
    (Network.truncated, Network(9)),
    (lambda model: doubled_in_place(model["items"]), {"items": tracks(9)}),
    (lambda items: len(items) + items[0].sum(), [*tracks(9), np.arange(3)]),
    (lambda items: items[8].sum(), [x[::2] for x in tracks(9)]),
    (lambda items: items[-1] + 1, [*range(33), 2.5]),
    (others, layers(9)),
    (gains_raised, layers(9)),
)
def test_what_could_tell_is_unrolled(function, args):
    agree_with(df.program(function), function, *args)


def test_an_item_that_is_written_under_another_name():
    program, items = df.program(accumulated), tracks(9)
    agree_with(program, accumulated, items, np.ones(2))
    agree_with(program, accumulated, items, items[1])


def test_a_returned_item_is_the_item_itself():
    items = [{"rate": float(k)} for k in range(33)]
    assert df.program(lambda items: items[4])(items) is items[4]


def test_what_holds_a_long_list_keeps_its_identity():
    network = Network(9)
    assert df.program(lambda model: model)(network) is network
    assert df.program(lambda model: model.layers)(network) is network.layers
    assert df.program(lambda model: model.layers[3])(network) is network.layers[3]
    holder = {"numbers": list(range(40))}
    assert df.program(lambda held: held["numbers"])(holder) is holder["numbers"]
    assert df.program(lambda numbers: numbers)(holder["numbers"]) is holder["numbers"]


def test_a_list_that_is_passed_twice_is_one_list():
    def first_raised(holder, numbers):
        numbers[0] += 1
        return holder["numbers"][0], holder["numbers"] is numbers

    numbers = list(range(40))
    assert df.program(first_raised)({"numbers": numbers}, numbers) == (1, True)
    assert numbers == [1, *range(1, 40)]


def test_an_index_past_the_end():
    def beyond(items, k):
        return items[k].sum()

    agree_raising_with(df.program(beyond), IndexError, beyond, tracks(9), 9)


def heads(x, count):
    return np.hstack([part @ part.T for part in np.split(x, count, -1)])


def scaled_sections(x, count):
    for k, part in enumerate(np.split(x, count)):
        part *= k


def test_many_sections_of_an_array():
    with cancelling(10):
        agree(heads, sample((3, 24)), 12)
    agree(scaled_sections, sample((24, 2)), 12)
    agree(lambda x, count: np.split(x, count), sample(24), 12)
    agree(lambda x, count: (*np.split(x, count), 1), sample(24), 12)
    agree_raising_with(df.program(heads), ValueError, heads, sample((3, 24)), 11)


def test_a_few_items_of_many_arrays_stay_a_loop():
    def blocks(count):
        return [{name: sample(5, seed=k) + 2 for name in "abcdefghi"} for k in range(count)]

    def through(stack):
        x = np.ones(5)
        for block in stack:
            for weights in block.values():
                x = np.tanh(x * weights)
        return x

    program = df.program(through)
    for count in (3, 5):
        agree_with(program, through, blocks(count))
    assert versions(program) == 1


RATES = tuple(0.5 + k / 1024 for k in range(120))


def relaxed(u):
    for rate in RATES:
        u = (u + rate * np.roll(u, 1)) ** rate / (1 + u.max())
    return u


def formatted(u):
    for rate in RATES:
        u = (u + np.roll(u, 1)) / len(f"{rate}" * 2)
    return u


def test_many_constants_stay_a_loop():
    with df.config.override(max_nodes=500):
        agree(relaxed, np.linspace(1, 2, 7, dtype=np.float32))


def test_many_constants_are_unrolled_if_they_must_be_known():
    agree_with(as_written(formatted), formatted, np.linspace(1, 2, 7))


def test_where_the_items_lie_needs_no_new_version():
    def total(pairs):
        return sum((a * b).sum() for a, b in pairs)

    program, rows = df.program(total), sample((60, 5)) + 4
    agree_with(program, total, [(rows[k], rows[k + 20]) for k in range(20)])
    agree_with(program, total, [(rows[k], rows[2 * k + 20]) for k in range(20)])
    assert versions(program) == 1
