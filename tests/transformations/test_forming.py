"""The steps that form kernels: that each takes its kind of slowness away, and changes no result."""

import itertools

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir.target import Target
from dataflow.transformations.pipelines.optimize import form_kernels
from tests.graphs import nodes, outline, traced
from tests.support import agree_or_raise_with, agree_with, sample


def formed(function, *args):
    return df.Graph(form_kernels(df.program(function).graph(*args).sdfg, Target.of("cpu")))


def arrays(graph):
    return [x for x in nodes(graph, ir.Allocate) if x.container.shape]


def test_masked_statistics_store_nothing_and_sum_once():
    def spread(x):
        good = x > 0
        return x[good].mean(), x[good].std()

    graph = formed(spread, sample(9))
    assert not arrays(graph)
    assert len(nodes(graph, ir.Accumulate)) == 3  # the count, the sum and the squares
    agree_with(graph.run, spread, sample(9))


def test_a_masked_producer_is_not_computed_where_it_would_read_out_of_bounds():
    def ahead(x):
        t = np.empty(len(x))
        for i in range(len(x)):
            if i + 1 < len(x):
                t[i] = x[i + 1]
        return (t * 2)[:-1].copy()

    agree_with(formed(ahead, sample(5)).run, ahead, sample(5))


def test_updates_in_place_inline_like_new_arrays():
    def chain(a):
        t = 2 * a[1:]
        t += a[:-1]
        t *= t
        return t.sum()

    graph = formed(chain, sample(7))
    assert not arrays(graph)
    agree_with(graph.run, chain, sample(7))


def test_an_update_that_reads_its_neighbours_still_sees_the_old_values():
    def smooth(a):
        t = 2 * a
        t += a[::-1]
        t[1:] += t[:-1]
        t[:] = t[::-1] + t
        return t

    agree_with(formed(smooth, sample(7)).run, smooth, sample(7))


def test_a_loop_index_needs_no_overflow_check_but_an_argument_does():
    def shifted(a, count, far):
        total = 0
        for i in range(count):
            if a[i % len(a)] > 0:
                total ^= (i + len(a)) ^ (i + far)
        return total

    graph = df.Graph(
        form_kernels(df.program(shifted).graph(np.ones(3), 2**62, 2**62).sdfg, Target.of("cpu"))
    )
    (check,) = [x for x in nodes(graph, ir.Check) if x.is_limit]
    assert "far" in check.names
    agree_with(graph.run, shifted, np.ones(3), 4, 9)
    with pytest.raises(OverflowError):
        graph.run(np.ones(3), 4, 2**63 - 2)


@pytest.mark.parametrize("shift", [1, -1, 2])
def test_the_interior_and_the_ends_of_a_roll_cover_it_once(shift):
    def rolled(a):
        return a + np.roll(a, shift, 1) * np.roll(a, -1, 1), (a * np.roll(a, shift, 1)).sum()

    graph = formed(rolled, sample((3, 6)))
    assert any(x.schedule is ir.Schedule.SEQUENTIAL for x in nodes(graph, ir.Reduce))
    for width in (2, 3, 4, 7):
        agree_with(graph.run, rolled, sample((3, width)))


@pytest.mark.parametrize("mask", [[1, 1, 1], [0, 1, 0], [1, 1, 0], [0, 0, 0]])
def test_a_length_known_only_at_run_time_still_broadcasts(mask):
    def scaled(a, keep):
        return a * np.cumsum(a[keep])

    args = sample(3), np.array(mask, bool)
    agree_or_raise_with(formed(scaled, *args).run, ValueError, scaled, *args)


def propagate(x, source, target, steps):
    while steps > 0:
        x = np.bincount(target, x[source], len(x))
        steps -= 1
    return x


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize(
    "source, target", [([0, -4, 3], [1, 1, 5]), ([0, 4, 1], [0, 1, 2]), ([-5, 0, 0], [0, -1, 2])]
)
def test_fixed_indices_are_checked_before_the_loop_and_raise_in_it(source, target, steps):
    args = sample(4), np.array(source), np.array(target), steps
    graph = formed(propagate, *args)
    (loop,) = nodes(graph, ir.While)
    (scatter,) = [x for x in loop.body if isinstance(x, ir.Reduce)]
    assert not scatter.errors
    assert "source" in scatter.reads
    agree_or_raise_with(graph.run, IndexError, propagate, *args)


def test_what_a_check_protects_stays_behind_it():
    def guarded(a, out, k):
        for i in range(len(out)):
            if out[i] < 0:
                raise ValueError("negative")
            out[i:] += a[k].sum()

    graph = formed(guarded, sample((2, 5)), np.ones(3), 1)
    for out, k in itertools.product((np.ones(3), -np.ones(3)), (1, 7)):
        agree_or_raise_with(graph.run, (IndexError, ValueError), guarded, sample((2, 5)), out, k)


def test_a_sum_of_shifted_images_goes_row_by_row():
    def blur(image, taps):
        out = np.zeros((len(image) - len(taps) + 1, image.shape[1]))
        for k in range(len(taps)):
            if taps[k] != 0:
                out += taps[k] * image[k : k + len(out)]
        return out

    args = sample((7, 5)), np.array([1.0, 0, 2])
    agree_with(formed(blur, *args).run, blur, *args)
    stack = formed(lambda a: a.sum(axis=0), sample((4, 3, 5)))
    assert outline(stack) == "map1(map1 reduce1(map1))"


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_pairs_keep_special_values(dtype):
    def waves(z):
        return np.exp(z), np.exp(1j * z.real), np.exp(1j * z[:3].imag).sum()

    edge = np.log(np.finfo(dtype).max) + 0.2
    parts = [0.0, -0.0, 1.5, -800, 70, edge, 2000, np.inf, -np.inf, np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(parts, repeat=2)], dtype)
    graph = formed(waves, z)
    assert "cos(" in repr(graph)
    with np.errstate(all="ignore"):
        for got, want in zip(graph.compile()(z), waves(z), strict=True):
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(got), part(want), rtol=64 * np.finfo(dtype).eps)


def test_a_complex_variable_becomes_two_real_ones():
    def escape_times(c, steps):
        z, times = np.zeros_like(c), np.zeros(c.shape, int)
        for step in range(steps):
            near = np.abs(z) < 2
            times[near] = step
            z[near] = z[near] ** 2 + c[near]
        return times

    def exchanged(a, steps):
        out = np.empty(len(a))
        for i in range(len(a)):
            z = a[i]
            a[i] = 0
            for _ in range(steps):
                z = (z.imag + z.real * np.complex128(1j)) * 0.5 + np.abs(z)
            out[i] = np.abs(z)
        return out

    for function in (escape_times, exchanged):
        graph = formed(function, sample(9, np.complex128), 5)
        assert all(x.container.dtype.kind != "c" for x in nodes(graph, ir.Allocate))
        agree_with(graph.run, function, sample(9, np.complex128), 5)


@pytest.mark.parametrize("shape", [(2**18 + 5,), (900, 300), (3, 300, 300)])
def test_a_long_search_finds_the_first_extreme_by_blocks(shape):
    def search(a):
        return a.argmax(), a.argmin(), a.T.argmax()

    program, a = df.program(search), sample(shape)
    agree_with(program, search, a)
    for places, value in (([-1], 9), ([5000, 1024, 1023], 9), ([-1, 70_000], np.nan)):
        a.flat[places] = value
        agree_with(program, search, a)
    agree_with(program, search, a[:2])


def test_a_presumption_that_rows_are_not_empty_is_guarded():
    def drawdown(a):
        return np.maximum.accumulate(a.cumsum(axis=1), axis=1).sum(axis=1)

    program = df.program(drawdown)
    for shape in ((5, 7), (5, 0)):
        agree_with(program, drawdown, sample(shape))


def test_complex_reductions_that_are_no_scalar_sums_are_left_alone():
    def others(z, bins):
        totals = np.zeros(3, z.dtype)
        np.add.at(totals, bins, z * z)
        return (z * z).prod(), (z + z).max(), totals

    args = sample(5, np.complex128), np.array([0, 2, 2, 1, 0])
    agree_with(formed(others, *args).run, others, *args)


def test_complex_pairs_under_a_mask():
    def mixed(z, x):
        return np.abs(np.where(x > 0, -np.exp(z) * z, x - z)), (z * z)[x > 0].sum()

    args = sample(9, np.complex128), sample(9, seed=1)
    agree_with(formed(mixed, *args).run, mixed, *args)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_underflows_where_numpy_does(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.append(np.log(tiny) + np.linspace(-3, 3, 61), [-np.inf, np.nan, 0]).astype(dtype)
    np.testing.assert_allclose(df.program(lambda x: np.exp(x))(x), np.exp(x), rtol=0, atol=tiny)


def test_a_tiny_state_is_held_by_value_and_compiled_for_its_size():
    def track(readings, step):
        state = np.ones(len(step))
        for reading in readings:
            state = step @ state + reading
        return state

    program = df.program(track)
    for size in (2, 3):
        agree_with(program, track, sample(4096), sample((size, size)) / 10)
    track.__annotations__ = {"readings": df.float64[df.symbol("N")], "step": df.float64[2, 2]}
    graph = formed(track)
    assert not nodes(graph, ir.Bind)
    agree_with(graph.run, track, sample(3), sample((2, 2)))


def test_a_lookup_at_computed_indices_runs_in_lanes_and_still_raises():
    def look_up(x, table):
        place = np.abs(x) * 3
        low = place.astype(int)
        return table[low] + (place - low) * (table[low + 1] - table[low])

    x = sample(100)
    graph = traced(look_up, x, sample(11)).optimize()
    assert not any(node.errors for node in nodes(graph, ir.Map))
    for given in (x, x * 2, x[:0], np.append(x, np.nan)):
        agree_or_raise_with(graph.compile(), IndexError, look_up, given, sample(11))


def test_temporaries_that_begin_from_different_data_stay_apart():
    def before_and_after(a):
        u = a * 2
        a += 1
        v = a * 2
        v[0] = 0
        u[0] = 0
        return u[::-1] - v

    a = sample((20,))
    agree_with(traced(before_and_after, a).optimize().run, before_and_after, a)


@pytest.mark.parametrize("lowest", [-3, 4, 2**63 - 1, -(2**63)])
def test_an_interior_is_found_without_overflow(lowest):
    def clamped(a, lowest):
        b = np.empty_like(a)
        for i in range(len(a)):
            b[i] = a[min(max(i - 1, lowest, 0), len(a) - 1)]
        return b

    a = sample((20,))
    agree_with(traced(clamped, a, 0).optimize().compile(), clamped, a, lowest)


def test_a_nan_that_was_cast_to_a_boolean_is_no_zero_in_an_exponent():
    def turned(x):
        return np.exp((0.0 * x).astype(bool) + 1j)

    x = np.full(20, np.nan)
    agree_with(traced(turned, x).optimize().run, turned, x)
