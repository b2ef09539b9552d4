"""Common idioms get the form that makes them fast, and keep NumPy's answer at their edges."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.cost import is_costly
from tests.graphs import nodes, traced
from tests.support import agree, agree_or_raise, agree_raising, agree_with, sample


@pytest.mark.parametrize("shape", [(200_000,), (900, 70)])
def test_a_search_for_a_boolean_stops_early_wherever_the_hit_is(shape):
    def hits(mask):
        return mask.any(), (~mask).all(), mask[::2].any(), mask.argmax(), (~mask).argmin()

    mask, compiled = np.zeros(shape, bool), df.program(hits)
    assert nodes(traced(lambda mask: mask.any(), mask).optimize(), ir.Exit)
    agree_with(compiled, hits, mask)
    for place in (mask.size - 1, 40_000, 1536, 1535, 512, 511, 0):
        mask.flat[place] = True
        agree_with(compiled, hits, mask)
    agree(lambda mask: (mask.any(), mask.all()), np.arange(1600) == 1540)


def test_booleans_are_counted_past_the_range_of_a_narrow_integer():
    def counts(mask):
        return np.count_nonzero(mask), mask.sum(axis=1), (mask[:, 1:] & mask[:, :-1]).sum()

    agree_with(df.program(counts), counts, np.full((3, 70_001), 7, np.uint8).view(bool))


def test_a_flattened_window_of_a_square_array_needs_no_division():
    def counts(image):
        return np.bincount(image[3:-3, 5:-5].ravel())

    graph = traced(counts, image := sample((30, 30), np.uint8)).optimize()
    memlets = ir.nodes.memlets(graph.sdfg.body)
    assert not any(index.calls for m in memlets if m.container == "image" for index in m.index)
    agree(counts, image)


def densities(samples, spread, picks):
    out = np.zeros(len(samples))
    for i in range(len(samples)):
        x = samples[picks[i]] if picks is not None else samples[i]
        out[i] = x @ np.linalg.inv(spread) @ x + np.linalg.slogdet(spread)[1]
    return out


def test_invariant_calls_that_may_raise_leave_a_loop_that_runs():
    samples, spread = sample((5, 20)), np.eye(20) + 0.1
    sdfg = traced(densities, samples, spread, None).optimize().sdfg
    calls = [node for node in sdfg.walk() if isinstance(node, ir.HostCall)]
    assert calls and not any(
        isinstance(x, ir.Loop | ir.Map) for y in calls for x in sdfg.ancestors(y)
    )
    agree_with(df.program(densities), densities, samples, spread, None)
    agree(densities, samples[:0], 0 * spread, None)
    agree_raising(np.linalg.LinAlgError, densities, samples, 0 * spread, None)


def test_a_call_that_may_raise_stays_behind_an_earlier_check():
    with pytest.raises(IndexError):
        df.program(densities)(sample((2, 20)), np.zeros((20, 20)), np.array([9, 0]))


def test_a_masked_iteration_is_held_in_variables():
    def escapes(z, steps):
        age = np.zeros(z.shape, np.int32)
        for _ in range(steps):
            alive = np.abs(z) < 3
            z[alive] = z[alive] ** 2 - 0.4
            age[alive] += 1
        return age

    z = sample((5, 150), complex) / 3
    (loop,) = nodes(traced(escapes, z, 9).optimize(skip=["scheduling"]), ir.Loop)
    assert not loop.contains(ir.Branch) and "z" not in loop.names
    for steps in (0, 9):
        agree_with(df.program(escapes), escapes, z, steps)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 9, 64, 100])
def test_searches_in_tables_of_each_kind(length):
    def looked_up(x, places, values):
        places, values = places[:length], values[:length]
        found = np.searchsorted(places, x), np.searchsorted(places, x, "right")
        return *found, np.interp(x, places, values, -7, 7)

    places = np.sort(np.round(sample(100) ** 3))
    x = np.r_[sample(30, seed=1) * 9, places[:length], np.nan, np.inf, -np.inf]
    agree(looked_up, x, places, sample(100, seed=2))
    agree_with(df.program(looked_up), looked_up, x, np.sort(sample(100)), sample(100, seed=2))


def test_a_search_does_not_cost_its_consumer_its_vector_lanes():
    def damped(x, table):
        return np.exp(-x * np.searchsorted(table, x)) * np.log(x)

    graph = traced(damped, sample(900) + 4, np.arange(50.0)).optimize(skip=["scheduling"])
    assert not any(is_costly(x) and x.contains(ir.Loop) for x in nodes(graph, ir.Map))


def test_a_list_is_drained_from_the_front_while_it_grows():
    def visits(n):
        queue, seen = [(0, 0.5)], []
        while queue:
            node, weight = queue.pop(0)
            seen.append(node * weight)
            for child in (2 * node + 1, 2 * node + 2):
                if child < n:
                    queue.append((child, weight + 1))
            if node == 5:
                queue.insert(0, (n, 0.25))
                del queue[1]
        return seen

    for n in (1, 20, 300):
        agree(visits, n)
    agree(lambda n: (rows := [np.arange(k) for k in range(n)], rows.pop(0), rows.pop(0)), 4)
    agree_raising(IndexError, lambda n: list(range(n)).pop(0), 0)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_remainders_are_exact_where_the_quotient_is_rounded(dtype):
    def rests(a, b):
        return np.fmod(a, b), a % b, a // b

    rng = np.random.default_rng(0)
    b = (rng.normal(size=3000) * 10.0 ** rng.integers(-42, 9, 3000)).astype(dtype)
    a = (b * rng.integers(-9, 9, 3000) * 7.0 ** rng.integers(0, 22, 3000)).astype(dtype)
    a = np.nextafter(a, a * rng.integers(0, 3, 3000).astype(dtype))
    with np.errstate(all="ignore"):
        for got, want in zip(df.program(rests)(a, b), rests(a, b), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("least", [-(2**63), -3, 2**63 - 9])
def test_membership_of_integers_at_the_ends_of_their_range(least):
    members = least + np.array([0, 2, 8])
    keys = np.array([-(2**63), 2**63 - 1, 0, *(least + np.arange(9))])
    agree(lambda a, b: (np.isin(a, b), np.isin(b, a), np.isin(a.astype("i1"), b)), keys, members)


@pytest.mark.parametrize("k", [-9, -1, 0, 2, 9, 2**62])
@pytest.mark.sampled(one_in=3)
def test_indices_of_triangles(k):
    def places(n, m, k):
        return *np.tril_indices(n, k, m), *np.triu_indices(n, k, m)

    for n, m in ((4, 6), (5, 2), (0, 3), (3, -1)):
        agree_or_raise(ValueError, places, n, m, k)
