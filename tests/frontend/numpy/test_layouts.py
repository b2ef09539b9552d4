"""Results have NumPy's strides, so a later `ravel` or `reshape` is a view where NumPy's is."""

import itertools
import os
import warnings

import numpy as np
import pytest

import dataflow as df
from tests.frontend.numpy import test_every_function as every
from tests.support import BACKENDS, agree, arrays_in, fresh, refuses, sample

IS_FULL = bool(os.environ.get("TEST_FULL"))


def arrangements(a):
    """The same values with the axes stored in each order, and with gaps."""
    for order in itertools.permutations(range(a.ndim)):
        stored, back = a.transpose(order).copy(), np.argsort(order)
        yield stored.transpose(back)
        yield np.repeat(stored, 2, -1)[..., ::2].transpose(back)


def strides(result):
    """Those that matter: of the axes with several elements, in arrays that have any."""
    return [
        [stride for stride, extent in zip(a.strides, a.shape, strict=True) if extent > 1]
        for a in arrays_in(result)
        if a.size
    ]


def assert_same_strides(backend, function, *args, **kwargs):
    theirs, ours = fresh((args, kwargs)), fresh((args, kwargs))
    with warnings.catch_warnings(action="ignore"):
        want = strides(function(*theirs[0], **theirs[1]))
        got = strides(BACKENDS[backend](function)(*ours[0], **ours[1]))
    assert got == want, (strides(args), kwargs)


class Draw(every.Draw):
    """Arrays of several axes, stored in any order."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_wild, self.rank = False, self.choice([2, 3, 3])
        self.shape = (*(self.extent() for _ in range(self.rank - 1)), self.n)

    def extent(self):
        return self.choice([2, 3, 3, 4])

    def laid_out(self, values):
        values = np.asarray(values)
        return self.choice(list(arrangements(values))) if values.ndim else values


def has_layouts_of_its_own(name):
    """Elementwise ufuncs share one implementation, for which a few stand."""
    function = getattr(every.FUNCTIONS[name], "__self__", every.FUNCTIONS[name])
    if every.is_ufunc(function) and not function.signature:
        return function.__name__ in ("add", "subtract", "modf", "jv")
    return not name.startswith(("math", "cmath"))


EVERY = sorted(filter(has_layouts_of_its_own, every.FUNCTIONS.keys() - every.ELSEWHERE.keys()))
IRREGULAR = """
    add.reduceat argmax choose concat cross dot einsum histogram2d histogramdd i0 imag insert kron
    linalg.qr median nonzero quantile random.Generator.permutation round select stack take tile
    unique unravel_index
"""


@pytest.mark.parametrize("name", EVERY if IS_FULL else [f"numpy.{x}" for x in IRREGULAR.split()])
@pytest.mark.sampled(one_in=2)
def test_functions(name, monkeypatch):
    monkeypatch.setattr(every, "Draw", Draw)
    call = every.caller(name)
    for args, kwargs in itertools.islice(every.accepted_draws(name, call), 12 if IS_FULL else 5):
        try:
            assert_same_strides("written", call, *args, **kwargs)
        except df.UnsupportedError:
            assert IS_FULL


INDICES = np.array([[0, 1, 1], [1, 0, 1]])
SYNTAX = [
    lambda a: (a + 1, -a, a > 0, a * a[0], a + a.T, a[:, None] * a, a[::-1] + 0, a.imag),
    lambda a: (a @ a, a[:, None] @ a, a @ a[0, 0], a[0, 0] @ a, a[0] @ a[:, None]),
    lambda a: (a[[0, 1]], a[:, [0, 1]], a[..., [0, 1]], a[[0, 1], :, [0, 1]], a[:, a[0] > 0]),
    lambda a: (a[INDICES], a[:, INDICES], a[..., INDICES.T], a[INDICES.T, INDICES.T], a[0, [0, 1]]),
    lambda a: (a.astype("f4"), a.copy(), np.array(a), np.array([a, a]), np.zeros_like(a), +a),
    lambda a: (np.r_[a, a], np.c_[a, a], np.c_[a[0], a[0]], a.flat[INDICES.T], a.conj(), a.mT + 0),
    lambda a: (np.einsum("ijk,ikl->lij", a, a), np.einsum("ij,jk->ki", a[0], a[1])),
    lambda a: (np.nanquantile(a, [0.2, 0.5], 1), np.tensordot(a, a, 1), np.linspace(a, 2, 3)),
]


@pytest.mark.parametrize("function", SYNTAX)
def test_operators_and_subscripts(function):
    for a in list(arrangements(sample((3, 3, 3))))[:: 1 if IS_FULL else 5]:
        assert_same_strides("written", function, a)


def test_indices_past_the_smallest_stand_in():
    a = np.asfortranarray(sample((30, 40)))
    assert_same_strides("written", lambda a: (np.insert(a, 5, 0, 1), np.delete(a, [7, 20], 0)), a)


def test_compiled_code_returns_those_strides():
    def results(a, x):
        return np.einsum("ij,jk->ki", a, a), np.nonzero(a), np.histogram2d(x, x)[0], np.kron(a.T, 2)

    assert_same_strides("cpu", results, sample((4, 4)), sample(9))


@pytest.mark.parametrize(
    "make",
    [
        lambda a: np.einsum("ij,jk->ki", a, a),
        lambda a: np.histogram2d(a[0], a[1], bins=3)[0],
        lambda a: np.take(a, INDICES.T),
    ],
)
def test_writes_through_ravel_and_to_its_base(make):
    def written(a):
        result = make(a)
        flat = result.ravel()
        flat[0] = -1
        result[-1] = -2
        return result, flat

    agree(written, sample((4, 4)))


def test_coordinates_are_a_view_only_if_there_is_at_most_one():
    def written(a):
        rows = np.nonzero(a)[0]
        rows.ravel()[0] = -1
        return rows

    refuses(written, sample((3, 3)), match="view or a copy")
    agree(lambda a: np.nonzero(a)[0].ravel(), sample((3, 3)))


def turned(a, turns):
    for _ in range(turns):
        a = a.T + 1
    b = a * 2
    b.ravel()[1] = -1
    return b


def chosen(a, turns):
    b = (a.T if a[0, 0] > turns else a) * 2
    b.ravel()[1] = -1
    return b


@pytest.mark.parametrize("function", [turned, chosen])
@pytest.mark.parametrize("turns", [0, 1, 2])
def test_a_layout_that_depends_on_the_path_taken(function, turns):
    a = np.arange(9.0).reshape(3, 3) + 0.5
    try:
        np.testing.assert_array_equal(BACKENDS["written"](function)(a, turns), function(a, turns))
    except df.UnsupportedError as refusal:
        assert "view or a copy" in refusal.cause


def doubled(a, held):
    held.append(result := a * 2)
    return result


def test_a_graph_takes_arrays_on_both_sides_of_numpys_thresholds():
    def symmetric(a):
        return np.block([[0.5 * a.T + 0.5 * a, a.T], [a.T, a]])

    compiled = df.program(symmetric).graph(sample((5, 5))).compile()
    assert np.array_equal(compiled(large := sample((300, 300))), symmetric(large))


@pytest.mark.parametrize("size", [5, 181, 182])
@pytest.mark.parametrize(
    "function",
    [
        lambda f, c: f * 2 + c,
        lambda f, c: c * np.abs(f),
        lambda f, c: c - f * 2,
        lambda f, c: -f / c,
        lambda f, c: (f * 2) % c,
        lambda f, c: f.astype(np.float32) + c,
        lambda f, c: (kept := f * 2) + c + kept,
        lambda f, c: f * 2 + c[0],
        lambda f, c: np.asarray(kept := f * 2) + c + kept[0],
        lambda f, c: (f * 2 if c.ndim else f) + c,
        lambda f, c: doubled(f, []) + c,
        lambda f, c: (lambda held: (doubled(f, held) + c, held))([]),
    ],
)
def test_a_large_temporary_passes_its_layout_on(function, size):
    operands = sample((size, size)).T, sample((size, size), seed=1) + 4
    assert strides(df.program(function)(*operands)) == strides(function(*operands))


@pytest.mark.parametrize("size", [5, 300])
def test_a_large_block_has_a_layout_of_its_own(size):
    def squared(a, b):
        return np.block([[a, b], [b, a]])

    fortran, gapped = sample((size, size)).T, sample((2 * size, size)).T[:, ::2]
    for other in (fortran, gapped, fortran.T):
        assert strides(df.program(squared)(fortran, other)) == strides(squared(fortran, other))
