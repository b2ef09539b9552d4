"""Float scatters in fixed point: accurate, right for special values, and the same in any order."""

import math

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from tests.gpu.runtimes import on_any_gpu
from tests.support import agree_raising_with, agree_with, assert_same, cancelling, sample

BINS = 70


def deposit(out, index, weights):
    np.add.at(out, index, weights)
    return out


def places(count, bins=BINS, seed=0):
    return np.random.default_rng(seed).integers(-bins, bins, count)


def is_in_fixed_point(function, *args, **settings):
    """Whether the graph takes a maximum, which none of these programs does."""
    graph = df.program(function).graph(*args).optimize("cuda", **settings)
    return any(x.combiner.name == "maximum" for x in graph.sdfg.walk() if type(x) is ir.Accumulate)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@on_any_gpu
def test_each_sum_is_the_exact_one_rounded_whatever_its_scale_and_order(target, dtype):
    program, index, limits = df.program(deposit, target=target), places(9000), np.finfo(dtype)
    scales = np.geomspace(float(limits.smallest_subnormal) * 1e3, float(limits.max) / 1e3, BINS)
    weights = (np.abs(sample(9000)) * scales[index] * (-1) ** (index % 2)).astype(dtype)
    got = program(np.zeros(BINS, dtype), index, weights)
    exact = np.array([math.fsum(weights[index % BINS == k]) for k in range(BINS)], dtype)
    np.testing.assert_array_max_ulp(got, exact, 1)
    order = np.random.default_rng(1).permutation(9000)
    assert program(np.zeros(BINS, dtype), index[order], weights[order]).tobytes() == got.tobytes()
    assert is_in_fixed_point(deposit, got, index, weights)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@on_any_gpu
def test_all_pairs_of_special_terms_and_starting_values(target, dtype):
    limits = np.finfo(dtype)
    values = [0.0, -0.0, 1.5, -1.5, np.inf, -np.inf, np.nan, limits.smallest_subnormal]
    start, *terms = (x.ravel() for x in np.meshgrid(*[np.array(values, dtype)] * 3))
    is_ordered = (terms[0] == values[-1]) | (terms[1] == values[-1]) | (start == values[-1])
    is_ordered &= (start + terms[0] + terms[1]) != (terms[0] + terms[1] + start)
    start, terms = start[~is_ordered], [x[~is_ordered] for x in terms]
    start = np.append(start, np.array([-0.0, 0.0, -limits.max], dtype))
    index = np.append(np.tile(np.arange(len(terms[0])), 2), [-2, -1])
    weights = np.concatenate([*terms, [limits.max] * 2], dtype=dtype)
    want = deposit(start.copy(), index, weights)
    got = df.program(deposit, target=target)(start, index, weights)
    np.testing.assert_array_equal(got, want)
    assert_same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@on_any_gpu
def test_the_limbs_have_room_for_all_terms_in_one_element(target):
    weights = np.full(2**14, np.nextafter(2.0, 0))
    program = df.program(deposit, target=target)
    agree_with(program, deposit, np.zeros(BINS), np.full(2**14, 3), weights)
    agree_with(program, deposit, np.zeros(BINS), places(0), weights[:0])
    agree_raising_with(program, IndexError, deposit, np.zeros(BINS), np.array([0, BINS]), sample(2))


def rows(out, index, weights):
    np.add.at(out, index, np.outer(weights, np.arange(out.shape[1])))


def one_row_at_a_time(out, index, weights):
    for t in range(1, out.shape[1]):
        np.add.at(out[:, t], index, weights * out[0, t - 1])


def moments(out, index, weights):
    counts = np.zeros(len(out), int)
    squares = np.zeros(len(out))
    for k in range(len(index)):
        if weights[k] > 0:
            counts[index[k]] += 1
            squares[index[k]] += weights[k] ** 2
            out[index[k], 0] -= weights[k]
    return counts, squares


def spread(out, index, weights):
    for k in range(len(index)):
        for j in range(k % 5):
            out[index[k], j] += weights[k]


def through_a_temporary(out, index, weights):
    picked = np.zeros(len(out))
    for k in range(len(index)):
        row = np.empty(out.shape[1])
        for j in range(out.shape[1]):
            row[j] = np.exp(weights[k] * j / 4)
            out[index[k], 0] += row[j]
        picked[index[k]] += row[-1]
    return picked


@on_any_gpu
def test_ragged_loops_cost_no_digits(target):
    def two_hops(out, starts, neighbours, weights):
        for i in range(len(weights)):
            for j in neighbours[starts[i] : starts[i + 1]]:
                for k in neighbours[starts[j] : starts[j + 1]]:
                    out[k] += weights[i]
        return out

    # Each of 20 vertices has one edge, and thousands have none.
    starts, neighbours = np.minimum(np.arange(4097), 20), (np.arange(2**17) + 1) % 20
    args = np.zeros(BINS, "f4"), starts, neighbours, sample(4096, "f4")
    want = two_hops(args[0].copy(), *args[1:])
    assert df.program(two_hops, target=target)(*args).tobytes() == want.tobytes()
    assert is_in_fixed_point(two_hops, *args)


@on_any_gpu
def test_fast_math_keeps_zeros_and_huge_terms(target):
    index, weights = np.arange(2 * BINS) // 2, np.repeat(np.resize([0, 1e300, -3], BINS), 2)
    program = df.program(deposit, target=target, math="fast")
    agree_with(program, deposit, np.zeros(BINS), index, weights)


@pytest.mark.parametrize(
    "function", [rows, one_row_at_a_time, moments, spread, through_a_temporary]
)
@cancelling(100)
@on_any_gpu
def test_forms_of_scatter(target, function):
    args = sample((BINS, 4)), places(300), sample(300, seed=1)
    agree_with(df.program(function, target=target), function, *args)
    assert is_in_fixed_point(function, *args)


def test_it_is_left_out_where_the_order_counts_or_atomics_are_missing():
    args = np.zeros(BINS), places(300), sample(300)
    for settings in {"math": "strict"}, {"int64_atomics": False}, {"enable_atomic_add": True}:
        assert not is_in_fixed_point(deposit, *args, **settings)
