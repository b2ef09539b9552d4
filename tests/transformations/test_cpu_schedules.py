"""The CPU scheduler reaches each kind of nest, however it is spelled, and gives NumPy's answer."""

import re

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.cost import is_costly
from dataflow.ir.expr import is_index_condition
from dataflow.ir.names import stem
from dataflow.support import machine
from tests.graphs import nodes, traced
from tests.support import agree_with, cancelling, cases, largest, sample

F32 = np.float32


def names(graph):
    return {stem(name) for node in graph.sdfg.body for name in node.names}


def checked(function, args, *others, **settings):
    """The optimised graph, once it agrees on these arguments and on others of their kind."""
    graph = traced(function, *args).optimize(**settings)
    graph.validate()
    compiled = graph.compile()
    for given in (args, *others):
        agree_with(compiled, function, *given)
    return graph


def by_scalars(a, b):
    c = np.zeros((len(a), b.shape[1]), a.dtype)
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def into_pairs(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                c[i, j // 2] += a[i, k] * b[k, j]
    return c


def upper_triangle(a):
    c = np.ones((a.shape[1], a.shape[1]))
    for i in range(a.shape[1]):
        c[i, i + 1 :] += a[:, i] @ a[:, i + 1 :]
    return c


def by_windows(images, weights):
    size = len(weights)
    out = np.empty((len(images), images.shape[1] - size + 1, weights.shape[2]), images.dtype)
    for i in range(out.shape[1]):
        out[:, i] = np.tensordot(images[:, i : i + size], weights, axes=2)
    return out


def attention(q, k, v):
    weights = np.exp(q @ k.transpose(0, 2, 1) / 8)
    return (weights / weights.sum(axis=2, keepdims=True)) @ v


@cases(
    (by_scalars, sample((101, 370)), sample((370, 59), seed=1)),
    (by_scalars, sample((19, 9), np.int32), sample((9, 70), np.int32, 1)),
    (into_pairs, sample((20, 30)), sample((30, 64), seed=1)),
    (upper_triangle, sample((30, 61))),
    (by_windows, sample((5, 12, 6), F32), sample((5, 6, 51), F32, 1)),
    (attention, sample((2, 57, 9)), sample((2, 30, 9), seed=1), sample((2, 30, 11), seed=2)),
    (lambda a, b: (a[:, :, None] + b).min(axis=1), sample((13, 10)), sample((10, 27), seed=1)),
    (lambda p, q: ((p[:, None] - q) ** 2).sum(2).min(1), sample((21, 9)), sample((10, 9), seed=1)),
)
@cancelling(1)
def test_contractions_run_in_register_tiles(function, args):
    assert "panel" in names(checked(function, args))


def test_both_products_of_attention_are_tiled_and_divide_outside_their_tiles():
    shapes = [((2, 57, 9), (2, 30, 9), (2, 30, 11)), ((3, 5, 2), (3, 400, 2), (3, 400, 60))]
    graph = checked(attention, *([sample(x, seed=k) for k, x in enumerate(s)] for s in shapes))
    sums = [x for x in nodes(graph, ir.Accumulate) if stem(x.output.container) == "held"]
    assert len(sums) == 4  # a wide and a narrow tile of each
    assert {t.operator for x in sums for t in x.value.walk() if isinstance(t, ir.Op)} == {
        "multiply"
    }


def test_tiles_take_any_size_and_keep_nan_and_infinity_to_themselves():
    a, b = sample((9, 9)), sample((9, 9), seed=1)
    a[8, 3], b[2, 8] = np.inf, np.nan
    shapes = [(0, 5, 7), (5, 0, 7), (5, 7, 0), (2, 2, 2), (97, 3, 25)]
    others = [(sample((m, k)), sample((k, n))) for m, k, n in shapes]
    checked(by_scalars, (a, b), *others)


def test_tiles_fit_a_machine_with_fewer_and_shorter_vectors(monkeypatch):
    monkeypatch.setattr(machine, "_features", lambda: frozenset(["SSE2"]))
    graph = checked(by_scalars, args := (sample((11, 9)), sample((9, 15), seed=1)))
    tiles = [c.shape for c in graph.sdfg.containers.values() if stem(c.name) == "held"]
    assert tiles == [(4, 6), (4, 2)]
    assert not any(x.fused for x in nodes(graph, ir.Accumulate))
    agree_with(graph.run, by_scalars, *args)


def test_strict_math_keeps_the_order_of_a_spelled_out_product():
    a, b = sample((20, 30)), sample((30, 70), seed=1)
    assert np.array_equal(df.program(by_scalars, math="strict")(a, b), by_scalars(a, b))


def filtered(x, taps):
    y = np.zeros(len(x) - len(taps) + 1)
    for k in range(len(taps)):
        y += taps[k] * x[k : k + len(y)]
    return y


def tridiagonal(d, e):
    c, x = np.empty_like(d), d.copy()
    c[:, 0] = e[:, 0]
    for k in range(1, d.shape[1]):
        c[:, k] = e[:, k] / (9 - c[:, k - 1])
        x[:, k] -= c[:, k] * x[:, k - 1]
    for k in range(d.shape[1] - 2, -1, -1):
        x[:, k] += c[:, k] * x[:, k + 1]
    return x


def downwards(a):
    for i in range(1, len(a)):
        a[i] += 0.5 * a[i - 1]


def paths(start, steps):
    out = np.empty_like(start)
    for i in range(len(start)):
        x, v = start[i], 0.0
        for _ in range(steps):
            v -= 0.1 * np.sin(x)
            x += 0.1 * v
        out[i] = x
    return out


@cases(
    (filtered, sample(211), sample(9)),
    (tridiagonal, sample((21, 7)), sample((21, 7), seed=1)),
    (downwards, sample((6, 1100))),
    (paths, sample(150), 7),
)
def test_loops_run_with_a_map_s_iterations_as_lanes(function, args):
    graph = checked(function, args)
    (outermost, *_) = (x for x in nodes(graph, ir.Map) if x.contains(ir.Loop))
    assert outermost.schedule is ir.Schedule.THREADS
    lanes = [x for loop in nodes(graph, ir.Loop) for x in loop.body if isinstance(x, ir.Map)]
    assert {x.schedule for x in lanes} == {ir.Schedule.VECTOR}


def test_rows_share_the_loads_of_a_vector():
    graph = checked(lambda a, x: (a @ x) @ a, (sample((23, 31)), sample(31)))
    assert 4 in {len(x.accumulators) for x in nodes(graph, ir.Reduce)}


def seidel(u, reach):
    for i in range(1, len(u) - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.2 * (u[i, j - 1] + u[i - 1, j + 1] + u[i + 1, j] + u[i, j + 1] + reach)


def test_wavefronts_give_the_very_same_bits():
    u = sample((21, 13))
    assert "front" in names(graph := checked(seidel, (u, 0.5), (sample((3, 3)), 1.0)))
    ours = u.copy()
    graph.compile()(ours, 0.5)
    seidel(u, 0.5)
    assert np.array_equal(ours, u)


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def leapfrog(u, steps):
    now, before = u, u / 2
    for t in range(steps):
        before[2:-2] = now[:-4] / 2 + now[4:] / 2 - before[2:-2] + t
        now, before = before, now
    return now


def staggered(e, steps):
    h = np.zeros_like(e)
    for _ in range(steps):
        h[:-1] += 0.5 * (e[1:] - e[:-1])
        e[1:] += 0.5 * (h[1:] - h[:-1])
        e[0] = e[1]
    return h


@pytest.mark.parametrize("function", [jacobi, leapfrog, staggered])
def test_time_tiles(function, monkeypatch):
    """With a cache of about 40 rows, and enough work for threads."""
    monkeypatch.setitem(machine._caches(), 2, 40 * 16 * 300)
    sizes = [(400, 300, 45), (97, 300, 8), (64, 5, 30), (7, 9, 4), (100, 9, 0), (100, 9, 1)]
    first, *others = ((sample((n, m)), steps) for n, m, steps in sizes)
    assert "phase" in names(checked(function, first, *others, threads=2))


def fixed_edges(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2]) / 3


def heated_edge(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2]) / 3
        u[0] += 1


@pytest.mark.parametrize("function, is_settled", [(fixed_edges, True), (heated_edge, False)])
def test_margins_are_copied_only_until_they_settle(function, is_settled, monkeypatch):
    monkeypatch.setitem(machine._caches(), 2, 40 * 16 * 300)
    first, *others = ((sample((n, 300)), k) for n, k in [(200, 45), (9, 8), (200, 2), (3, 5)])
    assert (
        bool(re.search(" < [23]:", repr(checked(function, first, *others, threads=2))))
        == is_settled
    )


def oscillating(x, steps):
    v = np.zeros_like(x)
    for _ in range(steps):
        v = v - 0.1 * x
        x = x + 0.1 * v
    return x, v


def closing(d, steps):
    for k in range(steps):
        d = np.minimum(d, d[:, k, None] + d[k])
    return d


def closing_by_columns(d, steps):
    for k in range(steps):
        d = np.minimum(d, d[k, :, None] + d[:, k]) / 2
    return d


def remembering(x, steps):
    last = x
    for _ in range(steps):
        last, x = x, x / 2 + 1
    return last, x


def reading_back(x, steps):
    total = 0.0
    for _ in range(steps):
        new = x / 2 + 1
        total += (new[::-1] * x).sum()
        x = new
    return x, total


def changing_the_first(x, steps):
    y = x
    for _ in range(steps):
        x += 1
        y = y / 2 + x[::-1]
    return y


@pytest.mark.parametrize("function", [oscillating, closing, closing_by_columns])
def test_a_carried_array_is_updated_in_place(function):
    graph = checked(function, *((sample((40, 40)), steps) for steps in (9, 0, 1)))
    assert not any(loop.contains(ir.Bind) for loop in nodes(graph, ir.Loop))


def test_a_broadcast_column_is_loaded_in_its_own_row_and_not_copied():
    graph = checked(closing, (sample((40, 40)), 9))
    in_loops = (x for loop in nodes(graph, ir.Loop) for x in loop.body)
    assert sum(isinstance(x, ir.Allocate) for x in in_loops) == 1  # for the row


def shifting_by_the_first_row(d, steps):
    for _ in range(steps):
        new = np.empty_like(d)
        for i in range(len(d)):
            first = d[0, i]
            for j in range(d.shape[1]):
                new[i, j] = d[i, j] / 2 + first
        d = new
    return d


@pytest.mark.parametrize(
    "function", [shifting_by_the_first_row, remembering, reading_back, changing_the_first]
)
def test_an_old_array_that_is_still_needed_is_kept(function):
    checked(function, *((sample((40, 40)), steps) for steps in (9, 0, 1)))


def test_buffers_that_swap_rows_for_columns_are_not_tiled_in_time():
    def alternating(u, v, weights, sources, steps):
        for _ in range(steps):
            v[1:-1] = (u[:-2] + u[2:]) * weights[1:-1] + sources[1:-1]
            u, v = v.T, u.T
        return u

    u, *others = (sample((120, 120), seed=k) for k in range(4))
    checked(alternating, (u.T, *others, 5))


def test_periodic_rows_are_not_tiled_in_time():
    def wrapped(u, steps):
        for _ in range(steps):
            u[1:-1] = (u[:-2] + u[2:]) / 2
            u[0] = u[-2]

    assert "phase" not in names(checked(wrapped, (sample((200, 30)), 20)))


@pytest.mark.parametrize("dtype", [F32, np.float64])
def test_extremes_keep_nan_and_infinities(dtype):
    a = sample((6, 70), dtype)
    a[0, 5], a[1, 69], a[2, 0], a[3], a[4] = np.nan, -np.nan, np.inf, -np.inf, -abs(a[4])
    graph = checked(lambda a: (a.max(axis=1), a.min(axis=1)), (a,))
    assert any(x.schedule is ir.Schedule.VECTOR for x in nodes(graph, ir.Reduce))


def test_a_chain_of_products_takes_the_cheaper_order_at_each_call():
    thin = sample((60, 9)), sample((9, 70), seed=1), sample((70, 50), seed=2)
    wide = sample((9, 60)), sample((60, 9), seed=1), sample((9, 50), seed=2)
    branches = nodes(checked(lambda a, b, c: a @ b @ c, thin, wide), ir.Branch)
    arms = branches[-1].regions
    assert [sum(isinstance(x, ir.Library) for x in arm) for arm in arms] == [2, 2]


@pytest.mark.parametrize("shape", [(40,), (40, 2)])
def test_another_order_of_products_does_not_cancel_infinities(shape):
    b = np.resize([[2.0], [-1.0]], (40, 1)).repeat(40, axis=1)
    checked(lambda a, b, c: a @ b @ c, (np.ones((50, 40)), b, np.full(shape, np.inf)))


def test_a_vector_goes_along_a_whole_chain():
    a = sample((12, 12))
    graph = checked(lambda a, b, x: a @ b @ a @ x, (a, a.T.copy(), sample(12)))
    assert not any(isinstance(node, ir.Library) for node in graph.sdfg.body)
    assert len(nodes(graph, ir.Library)) == 2  # for factors of extreme size


def limited_twice(a):
    first = np.tanh(a[1:] - a[:-1])
    second = np.tanh(first[1:] + first[:-1])
    return second[1:] * second[:-1]


@pytest.mark.parametrize("row", [(), (9,), (9, 10)])
@cancelling(1)
def test_a_chain_of_stencils_keeps_only_tiles_of_its_temporaries(row):
    others = [(sample((count, *row)),) for count in (5, 12, 13, 37, 4101 if not row else 69)]
    graph = checked(limited_twice, (sample((20, *row)),), *others)
    assert sum(isinstance(x, ir.Allocate) for x in graph.sdfg.body) == 1


def test_rows_that_follow_one_another_make_one_loop():
    def blend(a, b):
        return a[:, 1:] * b[:, :-1], (a * b[:, :1]).sum()

    shapes = [(3, 6, 5), (2, 9, 7), (2, 2, 0)]
    graph = checked(blend, *((sample(shape), sample(shape, seed=1)) for shape in shapes))
    lanes = [x for x in graph.sdfg.walk() if getattr(x, "schedule", None) is ir.Schedule.VECTOR]
    assert [len(x.axes[0].stop.names) for x in lanes] == [2, 1]  # a broadcast row starts again


def test_a_row_that_is_also_reduced_is_computed_in_place():
    def residuals(a, b):
        left = a - a @ b
        return left, (left**2).sum(axis=1)

    graph = checked(residuals, (sample((40, 30)), sample((30, 30))))
    assert sum(len(x.container.shape) == 2 for x in nodes(graph, ir.Allocate)) == 1


def test_a_row_wraps_around_outside_the_lanes():
    def rolled(a):
        return a + np.roll(a, 1, axis=0)

    graph = checked(rolled, (sample((5, 9)),), (sample((2, 3)),))
    lanes = [x for x in nodes(graph, ir.Map) if x.schedule is ir.Schedule.VECTOR]
    indices = [t for x in lanes for t in x.walk() if isinstance(t, ir.Index)]
    assert indices and all(call.function != "when" for index in indices for call in index.calls)


def attraction(position, mass):
    offset = position[None, :, :] - position[:, None, :]
    pull = mass / ((offset**2).sum(axis=2) + 0.01) ** 1.5
    return (pull[:, :, None] * offset).sum(axis=1)


@cancelling(largest)
def test_rows_of_an_all_pairs_sum_share_their_loads():
    def in_space(position, mass):
        return attraction(position.reshape(-1, 3), mass)

    sizes = [(sample(3 * count), sample(count, seed=1)) for count in (40, 43)]
    graph = checked(in_space, *sizes)
    plain = traced(in_space, *sizes[0]).optimize(skip=["unroll_and_jam"])
    assert len(nodes(graph, ir.Accumulate)) > 2 * len(nodes(plain, ir.Accumulate))


def test_math_routines_run_ahead_of_masked_stores(monkeypatch):
    def condense(vapour, heat):
        saturated = np.exp(heat)
        wet = vapour > saturated
        vapour[wet] -= saturated[wet]
        return vapour.sum(axis=1)

    monkeypatch.setattr(machine, "vector_bytes", lambda: 32)
    graph = checked(condense, (sample((37, 41)) + 9, sample((37, 41), seed=1)))
    masked = [x for x in nodes(graph, ir.Branch) if not is_index_condition(x.condition)]
    assert masked
    assert not any(is_costly(graph.sdfg.parents[branch]) for branch in masked)


def test_no_division_is_left_in_the_strides_of_a_temporary():
    def by_heads(x, heads):
        parts = np.sin(x.reshape(len(x), heads, -1))
        return parts[::-1] * parts[:, ::-1]

    graph = checked(by_heads, (sample((9, 12)), 3), (sample((5, 20)), 4))
    strides = [x for node in nodes(graph, ir.Allocate) for x in node.container.strides]
    assert strides
    assert not any(call.function == "floordiv" for x in strides for call in x.calls)


@pytest.mark.parametrize("dtype", [np.float64, F32])
def test_bytes_do_not_lengthen_a_loop_of_math_routines(dtype):
    def either(mask, x):
        return np.where(mask, np.exp(x), np.where(mask[::-1], x, -x))

    bytes_ = sample(2500, np.uint8) % 3
    graph = checked(
        either, (bytes_.view(bool), sample(2500, dtype)), (bytes_[:5] > 0, sample(5, dtype))
    )
    (costly,) = (x for x in nodes(graph, ir.Map) if x.schedule is ir.Schedule.VECTOR)
    assert costly.lanes * np.dtype(dtype).itemsize == machine.vector_bytes()


@pytest.mark.parametrize("width", [5, 1024, 2500])
def test_a_costly_row_with_a_mask_is_vector_code(width):
    def damped(a, is_solid):
        speed = np.hypot(np.where(is_solid, 0.0, a), 1.5)
        return speed[:, 1:] - speed[:, :-1], speed

    a = sample((3, width))
    graph = traced(damped, a, a > 0).optimize()
    assert any(x.schedule is ir.Schedule.VECTOR and is_costly(x) for x in nodes(graph, ir.Map))
    agree_with(graph.compile(), damped, a, a > 0)


def test_a_strided_signal_is_packed_before_windows_slide_over_it():
    def filtered(signal, taps):
        return np.correlate(signal, taps, "valid")

    with cancelling(100):
        graph = checked(filtered, *((sample(n)[::2], sample(37, seed=1)) for n in (400, 76)))
    for reduction in nodes(graph, ir.Reduce):
        assert "signal" not in reduction.reads
