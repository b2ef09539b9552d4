"""Common idioms get the form that makes them fast, and keep NumPy's answer at their edges."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.cost import is_costly
from tests.graphs import nodes, traced
from tests.support import (
    agree,
    agree_or_raise,
    agree_or_raise_with,
    agree_raising,
    agree_raising_with,
    agree_with,
    sample,
)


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
    (loop,) = nodes(traced(escapes, z, 9).optimize(skip=["compare_squares", "scheduling"]), ir.Loop)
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


def test_a_search_along_rows_stops_at_the_first_hit():
    def firsts(x, limit):
        over = x > limit
        return np.where(over.any(axis=1), over.argmax(axis=1), -1), x.argmin(axis=1)

    x = np.zeros((8, 1700))
    for row, place in enumerate((0, 511, 512, 513, 1023, 1024, 1699)):
        x[row, [place, -1]] = 1, 2
    x[3, 700] = np.nan
    assert nodes(traced(lambda x: x.argmin(axis=1), x).optimize(), ir.Exit)
    agree_with(df.program(firsts), firsts, x, 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_distance_compares_as_its_root_does_at_every_scale(dtype):
    def within(x, y, limit):
        return np.hypot(x, y) < limit, np.hypot(x, y) >= limit

    info, compiled = np.finfo(dtype), df.program(within)
    rooted = df.program(lambda x, y: np.hypot(x, y))
    angles = np.linspace(0, 1.5, 90, dtype=dtype)
    ends = np.array([0, info.smallest_subnormal, info.max, np.inf, np.nan], dtype)
    for limit in map(dtype, (2, -2, 0, info.tiny, info.tiny**0.5, info.max / 2, np.inf, np.nan)):
        with np.errstate(all="ignore"):
            x = np.concatenate([limit * np.cos(angles), np.repeat(ends, 5), angles])
            y = np.concatenate([limit * np.sin(angles), np.tile(ends, 5), angles])
        distance = rooted(x, y)
        np.testing.assert_array_equal(compiled(x, y, limit), (distance < limit, distance >= limit))
    assert nodes(traced(within, x, y, limit).optimize(), ir.Branch)


def test_interpolation_searches_far_enough_around_its_guess():
    def between(x, knots):
        return np.interp(x, knots, np.arange(len(knots)) ** 2 % 7)

    compiled, even = df.program(between), np.linspace(-1, 1, 40)
    tables = [even, even**3, np.cbrt(even), np.exp(9 * even) - 2, np.round(even, 1), np.ones(9)]
    tables += [np.r_[-np.inf, even], np.r_[even, np.inf], np.arange(9) * 5e-324]
    for knots in tables:
        points = np.r_[knots, np.nextafter(knots, 9), np.nextafter(knots, -9), even * 1.1, np.nan]
        for x in (points, points[::11].copy()):  # with too few, the whole table is searched
            with np.errstate(all="ignore"):
                agree_with(compiled, between, x, knots)


def test_a_wrapped_index_keeps_its_range():
    def scan(image, order):
        return image.reshape(len(image) // 8, 8, -1, 8).swapaxes(1, 2).reshape(-1, 64)[:, order]

    agree_with(df.program(scan), scan, sample((16, 24)), np.array([0, 63, -1, -64, 9, -9]))


def test_a_stack_of_moderate_systems_is_solved_without_lapack_unless_one_is_singular():
    def solved(a, b):
        return np.linalg.solve(a, b[..., None])

    a, b, compiled = sample((700, 10, 10)), sample((700, 10), seed=1), df.program(solved)
    a += 9 * np.eye(10)[::-1]  # so that rows must be swapped
    agree_with(compiled, solved, a, b)
    a[699, 3] = 0
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a, b)


@pytest.mark.parametrize("degree", [5, np.int8(100)])
def test_the_chebyshev_rule(degree):
    def rule(degree):
        x, weights = np.polynomial.chebyshev.chebgauss(degree)
        return x + 2, weights

    agree_with(df.program(rule), rule, degree)


def test_rows_are_permuted_from_numpys_stream():
    def shuffled(x, seed):
        rng = np.random.default_rng(seed)
        return rng.permuted(x, axis=1), rng.permuted(x[::2], axis=-1), rng.random()

    agree(shuffled, sample((3, 5)), 4)


def test_a_list_from_an_array_can_still_change():
    def listed(x):
        plain, mixed = x.tolist(), x.tolist()
        plain.append(x[:1].sum().item())
        mixed.append(True)
        return plain, mixed

    for x in (sample(0), sample(40), sample(5, np.int8)):
        agree(listed, x)


def test_a_masked_iteration_stops_once_its_lanes_have_settled():
    def last_step(z, steps):
        step_of = np.full(z.shape, -1)
        for step in range(steps):
            alive = np.abs(z) < 2
            step_of[alive] = step
            z[alive] = z[alive] ** 2 + 0.4j
        return step_of

    z = np.linspace(-3, 3, 700).reshape(2, 350) + 0.1j
    assert nodes(traced(last_step, z, 9).optimize(), ir.Exit)
    agree_with(df.program(last_step), last_step, z, 12)


def test_a_mask_that_depends_on_the_step_may_become_true_again():
    def late(x, steps):
        for step in range(steps):
            due = x < step - 5
            x[due] = x[due] * 2 + 1

    agree_with(df.program(late), late, np.abs(sample((3, 200))) + 1, 12)


def centred(values, counts):
    rows = np.repeat(np.arange(len(counts)), counts)
    sums = np.bincount(rows, values, len(counts))
    return values - np.repeat(sums / np.maximum(counts, 1), counts)


def test_what_repeat_spreads_is_not_stored():
    counts = np.arange(3000) % 7
    values = sample(counts.sum())
    graph = traced(centred, values, counts).optimize("cpu", skip="scheduling")
    fills = [x for x in nodes(graph, ir.Map) if x.body[-1].contains(ir.Map) and not x.errors]
    stored = [x for x in fills if not x.contains(ir.Reduce) and "values" not in x.names]
    assert fills and all(x.schedule is ir.Schedule.SEQUENTIAL for x in stored)
    compiled = df.program(centred)
    agree_with(compiled, centred, values, counts)
    agree_with(compiled, centred, values[:4], np.array([0, 0, 4, 0]))
    agree_or_raise(ValueError, centred, values[:5], np.array([1, 3]))


@pytest.mark.parametrize("counts", [[2, 0, 3], [0, 1, 0], [0, 0, 0]])
def test_segments_may_be_broadcast(counts):
    def shifted(x, levels, counts):
        return x + np.repeat(levels, counts)

    compiled = df.program(shifted)
    for x in sample(5), sample(1):
        agree_or_raise_with(compiled, ValueError, shifted, x, sample(3, seed=1), np.array(counts))


def test_segments_that_do_not_cover_a_reader_are_filled_as_written():
    """With a first offset of 2, the first two elements are undefined, and are not used."""

    def masked(counts, out):
        out[:] = np.where(out > 0, np.repeat(np.arange(3.0), counts), -1)

    counts, out = np.array([3, 1, 2]), np.array([0, 0, 1, 1, 1, 1.0])
    skipped = ["inline_segments", "split_interior", "scheduling"]
    sdfg = traced(masked, counts, out).optimize(skip=skipped).sdfg
    (producer,) = df.Graph(sdfg).matches("inline_segments")[0].nodes
    offsets = sdfg.containers[min(producer.reads)]
    moved = ir.Tasklet(offsets[ir.Index.of(0),], ir.Index.of(2))
    df.Graph(sdfg.replace(producer, moved, producer)).apply("inline_segments").run(counts, out)
    assert out.tolist() == [-1, -1, 0, 1, 2, 2]


def test_no_reader_walks_all_the_segments_for_each_segment():
    def both(a, b, counts):
        return np.repeat(a, counts) * np.repeat(b, counts)

    given = sample(50), sample(50, seed=1), np.arange(50) % 4
    sdfg = traced(both, *given).optimize(skip="scheduling").sdfg
    maps = (x for x in sdfg.walk() if isinstance(x, ir.Map))
    assert max(sum(isinstance(y, ir.Scope) for y in sdfg.ancestors(x)) for x in maps) == 1
    agree_with(df.program(both), both, *given)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8])
def test_a_math_function_of_a_small_integer_is_looked_up(dtype):
    def decayed(levels, rate):
        total = 1.0
        for level in levels:
            total = 0.5 * total + np.exp(-rate * np.float64(level))
        return total

    levels = np.r_[-40:40, -17, 16, -16, 17, 0].astype(dtype)
    graph = traced(decayed, levels, 0.01).optimize()
    assert any(is_costly(x) for x in nodes(graph, ir.Map))
    agree_with(df.program(decayed), decayed, levels, 0.01)


@pytest.mark.parametrize("rows", [0, 1, 300])
def test_columns_are_gathered_in_tiles_and_still_checked(rows):
    def picked(a, columns):
        return a[:, columns] * 2

    compiled, a = df.program(picked), sample((rows, 20))
    agree_with(compiled, picked, a, np.arange(-20, 20, 3))
    if rows:
        agree_raising_with(compiled, IndexError, picked, a, np.arange(9, 21))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint32])
def test_a_line_is_sorted_where_it_is_computed(dtype):
    def ends(a, b):
        gaps = a[:, None] * b % 1009
        least, greatest = np.argsort(gaps)[:, :3], np.argsort(gaps + 1)[:, -3:]
        return least + 0, greatest + 0, np.sort(gaps)[:, 9] * 2

    a, b = np.arange(1, 40).astype(dtype), np.arange(500, 0, -1).astype(dtype)
    if b.dtype.kind == "f":
        b[[0, 77]] = np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        agree_with(df.program(ends), ends, a, b)
    sdfg = traced(lambda a, b: np.sort(a[:, None] * b)[:, 9] * 2, a, b).optimize().sdfg
    assert all(sdfg.is_in_map(x) for x in sdfg.walk() if isinstance(x, ir.HostCall))
    assert all(len(x.shape) < 2 for x in sdfg.containers.values())


def test_a_left_shift_raises_exactly_where_it_overflows():
    shifted = df.program(lambda x, count: x << count)
    for x, count in [(0, 200), (-1, 63), (1, 62), (-(2**61), 2), (2**61 - 1, 2), (-(2**63), 0)]:
        assert shifted(x, count) == x << count
    for x, count in [(-1, 64), (1, 63), (1, 200), (-(2**61) - 1, 2), (2**61, 2)]:
        with pytest.raises(OverflowError):
            shifted(x, count)


def test_rows_under_a_mask_are_read_where_they_lie():
    def spread(x, chosen):
        return x[chosen].var(axis=0), x[~chosen].mean(axis=0)

    x, chosen = sample((40, 9, 11)), np.arange(40) % 3 == 0
    made = (node.container for node in nodes(traced(spread, x, chosen).optimize(), ir.Allocate))
    assert all(len(array.shape) < 3 or array.shape[0] == 1 for array in made)
    agree_with(df.program(spread), spread, x, chosen)


def test_a_search_is_not_fused_with_a_checked_gather():
    def matched(times, picks, table):
        chosen = times[picks]
        return chosen, np.searchsorted(table, chosen)

    given = sample(300), np.arange(-100, 100), np.sort(sample(90, seed=1))
    searches = nodes(traced(matched, *given).optimize(), ir.Loop)
    assert any(x.contains(ir.Map) for x in searches)
    agree_with(df.program(matched), matched, *given)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_lines_of_a_stack_may_lie_in_any_order(axis):
    def ordered(a):
        return np.sort(a, axis), np.argsort(a, axis)

    a, compiled = sample((13, 14, 15)), df.program(ordered)
    for view in a.T, a.transpose(2, 0, 1)[::-1]:
        agree_with(compiled, ordered, view)


def test_a_strided_matrix_times_a_strided_vector_goes_along_its_rows():
    given = sample((30, 80))[:, ::2], sample(80)[::2]
    (outer,) = nodes(traced(lambda a, x: a @ x, *given).optimize(skip="scheduling"), ir.Reduce)
    assert not outer.body[-1].contains(ir.Scope)
    given = sample((30, 80))[:, ::2], sample(60)[::2]
    (outer,) = nodes(traced(lambda a, x: x @ a, *given).optimize(skip="scheduling"), ir.Reduce)
    assert outer.body[-1].contains(ir.Map)


@pytest.mark.parametrize("places", [[], [0, 255, 256, 257, 699], [5, 5, -1], range(0, 700, 2)])
def test_a_vector_is_copied_in_runs_around_its_gaps(places):
    def edited(x, places):
        return np.delete(x, places), np.insert(x, places, -1.0)

    agree_with(df.program(edited), edited, sample(700), np.array(places, int))
