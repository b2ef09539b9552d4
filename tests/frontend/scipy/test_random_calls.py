"""SciPy's functions on random arguments, valid or not: values, dtypes, layouts and exceptions."""

import inspect
import os
import random

import numpy as np
import pytest

import dataflow as df
import docs.functions  # noqa: F401  (it imports SciPy's modules)
from dataflow.ir.routines import scipy_functions
from tests.support import (
    BACKENDS,
    agree_or_raise_with,
    arrays_in,
    cancelling,
    chosen_backends,
    largest,
    layouts,
    sample,
)

pytestmark = pytest.mark.filterwarnings("ignore")
DRAWS = int(os.environ.get("TEST_DRAWS", "20" if os.environ.get("TEST_FULL") else "2"))
SEED = os.environ.get("TEST_SEED", "")
FUNCTIONS = scipy_functions()
ERRORS = (ValueError, TypeError, RuntimeError, LookupError, ArithmeticError)
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"]


class Draw(random.Random):
    """The arguments of one call."""

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.choice("?bBileFDfffdddddd")
        self.n, self.rank = self.extent(), self.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3])
        self.batch = self.choice([(), (), (), (), (2,), (1,), (2, 1)])

    def extent(self):
        return self.choice([0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7])

    def nearly(self, n):
        return n if self.random() < 0.95 else self.extent()

    def flag(self):
        return self.random() < 0.5

    def axis(self):
        return self.randint(-self.rank, max(self.rank - 1, 0))

    def array(self, *shape, diagonal=None):
        dtype = self.dtype if self.random() < 0.8 else self.choice("ifdD")
        a = sample(shape, dtype, self.getrandbits(32))
        if diagonal is not None and a.dtype != bool:
            a += (40 * diagonal).astype(a.dtype)
        if a.dtype.kind == "f" and a.size and self.random() < 0.15:
            a.flat[self.randrange(a.size)] = self.choice([np.nan, np.inf, -np.inf, 0])
        return self.choice(layouts(a))

    def image(self):
        return self.array(*(self.extent() for _ in range(self.rank)))

    def kernel(self, rank):
        return self.array(*(self.choice([1, 2, 3, 3]) for _ in range(rank)))

    def square(self):
        shape = (self.n, self.nearly(self.n))
        return self.array(*self.batch, *shape, diagonal=np.eye(*shape))

    def matrix(self):
        return self.array(*self.batch, self.extent(), self.extent())

    def right_side(self):
        n = self.nearly(self.n)
        return self.array(*self.choice([(n,), (n, self.extent()), (2, n, 3)]))

    def banded(self):
        lower, upper = self.randint(0, 2), self.randint(0, 2)
        rows = lower + upper + 1
        ab = self.array(*self.batch, rows, self.n, diagonal=np.eye(rows)[:, [upper]])
        return [(self.nearly(lower), upper), ab, self.right_side()]

    def pivots(self):
        return np.broadcast_to(np.arange(self.n, dtype=np.int32), (*self.batch, self.n)).copy()

    def condensed(self):
        if self.flag():
            return self.array(self.nearly(self.n * (self.n - 1) // 2))
        upper = np.triu(self.array(self.n, self.n), 1)
        return upper + upper.T

    def each_axis(self, draw):
        return draw() if self.flag() else tuple(draw() for _ in range(self.rank))

    def filter(self):
        b, a = self.array(self.randint(1, 4)), self.array(self.randint(1, 3))
        x, axis = self.array(*self.batch, self.n + 1), self.choice([0, -1])
        state = list(x.shape)
        state[axis] = self.nearly(max(len(a), len(b)) - 1)
        return [b, a, x, axis, self.array(*state) if self.flag() else None]


FORMS = {
    "solve solve_triangular": lambda d: [d.square(), d.right_side()],
    "solve_banded": Draw.banded,
    "cho_solve": lambda d: [(d.square(), d.flag()), d.right_side()],
    "lu_solve": lambda d: [(d.array(*d.batch, d.n, d.n), d.pivots()), d.right_side()],
    "inv det cholesky cho_factor": lambda d: [d.square()],
    "expm": lambda d: [d.array(*d.batch, d.n, d.nearly(d.n))],
    "eigh eigvalsh": lambda d: [d.square(), d.square()][: d.choice([1, 1, 2])],
    "svd svdvals qr lu_factor": lambda d: [d.matrix()],
    "next_fast_len": lambda d: [d.randint(-1, 200)],
    "correlate convolve": lambda d: [d.image(), d.kernel(d.rank)],
    "correlate1d convolve1d": lambda d: [d.image(), d.kernel(1)],
    "gaussian_filter": lambda d: [d.image(), d.each_axis(lambda: d.choice([0, 0.4, 1, 2.5]))],
    "gaussian_filter1d": lambda d: [d.image(), d.choice([0.4, 1, 2.5])],
    "uniform_filter minimum_filter maximum_filter median_filter": lambda d: [
        d.image(),
        d.each_axis(lambda: d.randint(1, 3)),
    ],
    "uniform_filter1d minimum_filter1d maximum_filter1d": lambda d: [d.image(), d.randint(0, 4)],
    "rank_filter percentile_filter": lambda d: [d.image(), d.randint(-2, 3), 3],
    "convolve2d": lambda d: [d.array(d.n + 1, d.extent() + 1), d.kernel(2)],
    "lfilter": Draw.filter,
    "cdist": lambda d: [d.array(d.extent(), d.n), d.array(d.extent(), d.nearly(d.n))],
    "pdist": lambda d: [d.array(d.extent(), d.n)],
    "squareform": lambda d: [d.condensed()],
}
FORMS = {name: form for names, form in FORMS.items() for name in names.split()}
METRICS = ["euclidean", "sqeuclidean", "cityblock"] * 2 + ["cosine", "chebyshev", "hamming"]
OPTIONS = {
    **dict.fromkeys(("lower", "unit_diagonal", "eigvals_only", "transposed", "real"), Draw.flag),
    **dict.fromkeys(("full_matrices", "compute_uv", "pivoting", "checks"), Draw.flag),
    "trans": lambda d: d.randint(0, 2),
    "assume_a": lambda d: d.choice(["gen", "sym", "pos", "upper triangular", "diagonal"]),
    "subset_by_index": lambda d: [d.randint(0, 1), d.randint(0, 3)],
    "n": lambda d: d.randint(-1, 8),
    "s": lambda d: tuple(d.choice([-1, 1, 2, 5, 8]) for _ in range(d.randint(1, 2))),
    "axis": Draw.axis,
    "axes": lambda d: tuple(d.sample(range(d.rank), d.randint(0, d.rank))),
    "norm": lambda d: d.choice(["ortho", "forward"]),
    "type": lambda d: d.randint(1, 3),
    "cval": lambda d: d.choice([1.5, -2, np.nan]),
    "fillvalue": lambda d: d.choice([1.5, -2]),
    "origin": lambda d: d.choice([0, 0, -1, 1]),
    "order": lambda d: d.choice([0, 0, 1]),
    "output": lambda d: d.choice([None, None, np.float64, np.dtype(np.float32)]),
    "boundary": lambda d: d.choice(["fill", "wrap", "symm"]),
    "metric": lambda d: d.choice(METRICS),
}
OWN_MODES = {"qr": ["full", "r", "economic", "raw"], "convolve2d": ["full", "same", "valid"]}


def drawn(function, d):
    name = function.__name__
    args = FORMS.get(name, lambda d: [d.image()])(d)
    options = OPTIONS | {"mode": lambda d: d.choice(OWN_MODES.get(name, MODES))}
    if name in ("median_filter", "rank_filter", "percentile_filter") and d.rank == 1:
        del options["output"]  # SciPy itself would write out of bounds
    later = list(inspect.signature(function).parameters)[len(args) :]
    return args, {x: options[x](d) for x in later if x in options and d.random() < 0.4}


def axis_orders(result):
    """The axes of each array from the slowest to the fastest, where that is specified."""
    return [
        sorted((k for k in range(a.ndim) if a.shape[k] > 1 and a.size), key=a.strides.__getitem__)
        for a in arrays_in(result)
    ]


def compare(backend, function, args, kwargs):
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    compiled = BACKENDS[backend](call)

    def with_layouts(run):
        return lambda *a, **k: (result := run(*a, **k), axis_orders(result))

    agree_or_raise_with(with_layouts(compiled), ERRORS, with_layouts(call), *args, **kwargs)


@pytest.mark.parametrize("name", FUNCTIONS)
@cancelling(largest)
def test_agrees_or_is_refused(name):
    agreed = 0
    for attempt in range(3 * DRAWS + 5):
        args, kwargs = drawn(FUNCTIONS[name], Draw(f"{SEED}{name}{attempt}"))
        try:
            for backend in chosen_backends():
                compare(backend, FUNCTIONS[name], args, kwargs)
            agreed += 1
        except df.UnsupportedError as refusal:
            assert refusal.cause.startswith(f"`{FUNCTIONS[name].__name__}` is not supported")
        except BaseException as error:
            error.add_note(f"Called with {args} and {kwargs}")
            raise
        if agreed == DRAWS:
            return
    pytest.fail("most draws were refused")
