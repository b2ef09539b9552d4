"""Derivatives through mutation, aliases and control flow, with and without checkpoints."""

import math

import numpy as np
import pytest
import scipy.sparse

import dataflow as df
from dataflow import ir
from dataflow.ir.effects import Effect
from tests.differentiation.support import assert_derivatives, assert_gradient, values
from tests.graphs import nodes


def overlapping_views(a):
    row, flat = a[0], a.reshape(-1)
    for _ in range(3):
        a[1:] *= a[:-1]
        row[::-1] = np.sin(row)
        flat[1:] = flat[:-1] + 0.5
    return np.sum(a * a)


def swapped_buffers(a):
    old, new = a, np.zeros_like(a)
    for _ in range(len(a) + 1):
        new[1:-1] = np.tanh(old[2:] - old[:-2] * old[1:-1])
        old, new = new, old
    return np.sum(old * new)


def written_through_a_chosen_name(a):
    b = a * 2
    for k in range(len(a)):
        target = a if k % 2 else b
        target[k] *= np.cos(a[0] + b[-1])
    return np.sum(a * b)


def shrinking(a):
    x = a.ravel()
    while len(x) > 2:
        x = np.sin(x[1:]) * x[:-1] + 0.5
    return x @ x


def jumps(a):
    total = 0.0
    for i in range(len(a) - 1, -1, -1):
        for j in range(0, a.shape[1], 2):
            if a[i, j] > 1.2:
                break
            if a[i, j] < 0.5:
                continue
            total = math.sin(total) + a[i, j]
            if total > 1.9:
                return total * a[0, 0]
        else:
            total *= a[i, 0]
    return total


def newton_in_a_map(a):
    roots = np.empty(len(a))
    for i in df.map[0 : len(a)]:
        x = 1.0
        while abs(x * x - a[i, 0]) > 1e-14:
            x = (x + a[i, 0] / x) / 2
        roots[i] = x
    return roots @ a[:, 1]


def converging(a):
    x, count = a[0].copy(), 0
    while True:
        x = np.cos(x * a[1]) * 0.5
        count += 1
        if count > 30 * a[0, 0]:
            return x @ x


def growing_lists(a):
    rows, sums = [], []
    for row in a:
        rows.append(row[row > 0.6] ** 2)
        sums.append(np.sin(rows[-1].sum() + (sums[-1] if sums else 0.0)))
    return np.concatenate(rows).sum() * sums.pop() + np.array(sums).prod()


def halves(x, low, high):
    if high - low < 2:
        return x[low]
    middle = (low + high) // 2
    return np.sin(halves(x, low, middle)) * halves(x, middle, high)


def recursion(a):
    return halves(a.ravel(), 0, int(a.size * min(a[0, 0], 1.0)))


def elimination(a):
    a = a[:4] + 3 * np.eye(4)
    for k in range(4):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(a**2)


def history(a):
    u = np.zeros((7, a.shape[1]))
    u[0] = a[0]
    for t in range(6):
        u[t + 1] = np.sin(u[t]) * a[1]
    return np.sum(u**2)


def gathers_and_scatters(a):
    x, places = a.ravel(), np.array([3, 1, 3, 0, -1])
    for _ in range(3):
        np.add.at(x, places, x[places[::-1]] ** 2 / 9)
        x[places] = np.sin(x[:5])
        np.maximum.at(x, places, x[5:10])
    return np.bincount(places % 3, x[:5]) @ x[:3]


def folds(a):
    scans = np.cumsum(a, 0) * np.cumprod(a, 1) + np.maximum.accumulate(a)
    pooled = a[:4].reshape(2, 2, 2, 2).max(axis=(1, 3))
    return pooled.sum() + scans.max(0) @ a.prod(0) + a.min(1) @ a.std(1) + np.median(a) * a.max()


def complex_parts(a):
    z = a[0] + 1j * a[1]
    z.imag *= a[2]
    z.real[1:] += z.imag[:-1]
    return np.abs(np.fft.ifft(np.exp(z) / (1 + z.conj()))).sum() + np.angle(z[0])


def stencil_of_costly_terms(a):
    for _ in range(3):
        a[1:-1] = np.exp(np.sin(a[2:] * a[:-2]) * np.cos(a[1:-1]) - np.tanh(a[2:])) ** a[:-2] / 2
    return a.sum()


def nested_time_loops(a):
    total = 0.0
    for shot in range(len(a)):
        u = a[shot].copy()
        for _ in range(shot + 3):
            u[1:] += np.sin(u[:-1] * u[1:]) / 3
        total += u @ a[0]
    return total


def independent_shots(a):
    totals = np.empty(len(a))
    for shot in range(len(a)):
        for _ in range(6):
            a[shot, 1:] += np.sin(a[shot, :-1]) / 3
        totals[shot] = a[shot] @ a[shot]
    return totals.sum()


def interpolated(a):
    return np.interp(a[0], np.sort(a[1]), a[2]).sum() + np.logaddexp(a[3], a[3]) @ a[4]


SPARSE = scipy.sparse.csr_array(np.triu(values(4, 4)))


def sparse_product(a):
    x = a[0]
    for _ in range(3):
        x = np.sin(SPARSE @ x)
    return x.sum()


PROGRAMS = [
    overlapping_views,
    swapped_buffers,
    written_through_a_chosen_name,
    shrinking,
    jumps,
    newton_in_a_map,
    converging,
    growing_lists,
    recursion,
    elimination,
    history,
    gathers_and_scatters,
    folds,
    complex_parts,
    stencil_of_costly_terms,
    nested_time_loops,
    independent_shots,
    interpolated,
    sparse_product,
]


@pytest.mark.parametrize("max_tape_bytes", [2**28, 100])
@pytest.mark.parametrize("function", PROGRAMS)
def test_both_modes_agree_with_differences(function, max_tape_bytes):
    graph = assert_derivatives(function, values(5, 4), max_tape_bytes=max_tape_bytes)
    assert_gradient(graph.run, function, values(5, 4, seed=3))


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("max_tape_bytes", [2**28, 100])
@pytest.mark.slow
def test_compiled(function, max_tape_bytes):
    both = df.value_and_grad(df.program(function, max_tape_bytes=max_tape_bytes))
    assert_gradient(both, function, values(5, 4))


def test_a_strided_argument_may_be_written_through_a_chosen_name():
    assert_derivatives(written_through_a_chosen_name, values(10, 8)[::-2, ::2], compiled=True)


@pytest.mark.parametrize("length", range(2, 7))
def test_a_stencil_on_few_elements(length):
    def wide(x):
        return np.sum(x[4:] * x[:-4]) + np.sum(np.sin(x[1:]) * x[:-1])

    assert_gradient(df.value_and_grad(wide).graph(values(9)).run, wide, values(length))


def test_a_branch_that_is_not_taken_contributes_zero():
    def masked(x, data):
        roots = np.sqrt(x)
        logs = np.log(x)
        fitted = data @ np.outer(x, x)
        return (
            np.where(x > 0, roots, 0).sum()
            + logs[x > 0].sum()
            + np.where(np.isnan(fitted), 0, fitted).sum()
            + np.sum(1 / (1 + np.exp(-2000 * x[x < 0])))
        )

    x, data = np.array([0.0, -1.0, 4.0, 1.0, 2.0]), values(6, 5)
    data[2] = np.nan
    clean = np.delete(data, 2, 0).sum(0)
    positive = np.where(x > 0, x, np.inf)
    expected = 0.5 / np.sqrt(positive) + 1 / positive + clean * x.sum() + clean @ x
    np.testing.assert_allclose(df.grad(masked)(x, data), expected)


def test_a_distance_of_zero_contributes_zero():
    def kernel(x):
        return np.exp(-np.sqrt(((x[:, None] - x) ** 2).sum(2))).sum()

    assert_derivatives(kernel, values(4, 2))


def test_an_infinite_slope_times_a_zero_factor_is_zero():
    def lengths(p, mask):
        return np.sum(np.sqrt(p[0] * p[0] + p[1] * p[1])) + np.sum(np.sqrt(p[2] * mask))

    points = np.array([[0.0, 3.0], [0.0, 4.0], [1.0, 1.0]])
    gradient = df.grad(lengths)(points, np.array([0.0, 1.0]))
    np.testing.assert_allclose(gradient, [[0, 0.6], [0, 0.8], [0, 0.5]])


def test_at_a_kink_the_derivative_is_that_of_the_branch_taken():
    def kinks(x):
        return np.maximum(x[0], x[1]) + 10 * x[2:].max() + (x[0] if x[0] > 1 else 100 * x[0])

    np.testing.assert_array_equal(df.grad(kinks)(np.ones(4)), [101, 0, 10, 0])


def diffusion(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u @ u


def reaction(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.1 * u[1:-1] ** 3
    return u @ u


def test_a_linear_step_needs_no_tape_and_its_adjoint_is_a_stencil():
    graph = df.grad(diffusion).graph(values(9), 4)
    assert not any("steps" in array.names for array in graph.sdfg.containers.values())
    (_, reverse) = nodes(graph, ir.Loop)
    assert not reverse.contains(ir.Reduce) and not reverse.has(Effect.RAISES)


def allocated_bytes(graph, *args):
    """The size of all the arrays of a graph, each as it is first allocated."""
    sizes = {}

    class Counting(df.interpreter.Interpreter):
        def allocate(self, container):
            array = super().allocate(container)
            sizes[container.name] = max(sizes.get(container.name, 0), array.nbytes)
            return array

    graph._revision.run(Counting, *args)
    return sum(sizes.values())


def until_done(u, steps):
    while steps:
        u, steps = np.sin(u), steps - 1
    return u @ u


def in_parallel(u, steps):
    rows = np.stack([u, 2 * u])
    for k in df.map[0:2]:
        for _ in range(steps):
            rows[k] = np.sin(rows[k])
    return rows.sum()


@pytest.mark.parametrize("function", [reaction, until_done, in_parallel])
def test_past_the_limit_memory_grows_with_the_root_of_the_steps(function):
    graph = df.grad(df.program(function, max_tape_bytes=256)).graph(values(4), 4)
    few, many = (allocated_bytes(graph, values(4), steps) for steps in (100, 1600))
    assert many < 5 * few and many < 1600 * 32 / 3


def test_a_decorated_call_takes_another_version_when_the_tape_outgrows_the_limit():
    both = df.value_and_grad(df.program(reaction, max_tape_bytes=1000))
    for steps in (3, 50, 0, 51):
        assert_gradient(both, reaction, values(9), steps)


def test_a_long_sum_of_float32_cotangents_is_accurate():
    data = np.full(3_000_000, 0.1, np.float32)
    gradient = df.grad(lambda scale, data: np.sum(scale * data))(np.float32(2), data)
    assert type(gradient) is np.float32 and gradient == pytest.approx(data.sum(), rel=1e-6)


def test_cotangents_of_half_precision_are_summed_in_single():
    double = df.callback(lambda x: 2 * x, returns=np.empty_like, vjp=lambda x, g: 2 * g)

    def total(bias, rows):
        shifted = rows + double(bias)
        shifted[0] *= bias
        return np.sum((shifted @ np.eye(40, dtype=np.float16)).astype(np.float32))

    gradient = df.grad(total)(np.zeros(40, np.float16), np.ones((5000, 40), np.float16))
    assert gradient.dtype == np.float16
    np.testing.assert_array_equal(gradient, np.float16(2 * 4999 + 1))


def test_a_branch_that_is_not_taken_has_no_tape():
    def energy(x, is_exact):
        if is_exact > 0:
            kernel = np.exp(np.outer(x, x))
            return np.sum((kernel @ kernel) ** 2)
        return np.sum(x * x)

    np.testing.assert_array_equal(df.grad(energy)(np.ones(2_000_000), 0.0), 2)
    assert_derivatives(energy, values(4) / 4, 1.0)


def test_a_tape_is_not_sized_by_a_length_that_only_another_branch_defines():
    def shrinking(u):
        while len(u) > 1:
            u = u[1:] * u[:-1]
        return u[0]

    x = np.ones(4)
    x.flags.writeable = False
    np.testing.assert_array_equal(df.grad(shrinking).graph(x).run(x), [1, 3, 3, 1])


def test_the_elements_of_a_chosen_argument_must_not_share_memory():
    def chosen(x, whole):
        return np.sum((x if whole > 0 else x[1:]) ** 2)

    windows = np.lib.stride_tricks.sliding_window_view(values(6), 3)
    for shared in (np.broadcast_to(2.0, (4, 3)), windows):
        with pytest.raises(ValueError, match="pass a copy"):
            df.grad(chosen)(shared, 1.0)
    np.testing.assert_allclose(df.grad(chosen)(windows[::3], 1.0), 2 * windows[::3])


def test_a_shuffle_is_refused_in_an_array_of_changing_length_too():
    def shuffled(x, rng):
        u = x * 2
        while len(u) > 3:
            u = u[1:] * 1.0
            rng.shuffle(u)
        return np.sum(u * u)

    with pytest.raises(df.UnsupportedError, match="shuffle"):
        df.grad(shuffled)(values(4), np.random.default_rng(0))


def test_an_argument_is_left_alone_after_its_handle_is_optimised_away():
    def doubled(y):
        y *= 2
        t = np.sin(y) if y[0] > 0 else y
        t[:, None].sort()
        return y.sum()

    y = np.array([1.0, -2.0, 3.0])
    np.testing.assert_array_equal(df.grad(doubled).graph(y).run(y), 2)
    np.testing.assert_array_equal(y, [1, -2, 3])
