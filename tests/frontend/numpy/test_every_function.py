"""Each registered function agrees with NumPy, or is refused, on arguments drawn at random."""

import contextlib
import inspect
import os
import random
import warnings

import numpy as np
import pytest

import dataflow as df
from docs.functions import GENERAL, NUMERICAL, REGISTERED, functions_of, methods_of
from tests.support import BACKENDS, agree_with, cancelling, fresh, layouts, sample

DRAWS = 6 if os.environ.get("TEST_FULL") else 2
SEED = os.environ.get("TEST_SEED", "")
DTYPES = [np.dtype(code) for code in "?bhilBHILeffdddFD"]


class Draw(random.Random):
    """The arguments of one call. They tend to share a shape and a dtype."""

    def __init__(self, seed):
        super().__init__(seed)
        # Which part of a complex product with an infinity is NaN depends on the BLAS.
        self.is_wild = self.random() < 0.3
        self.dtypes = [dtype for dtype in DTYPES if not (self.is_wild and dtype.kind == "c")]
        self.dtype, self.n = self.choice(self.dtypes), self.extent()
        self.rank = self.choice([0, 1, 1, 1, 2, 2, 2, 3])
        self.shape = (*(self.extent() for _ in range(self.rank - 1)), self.n)[: self.rank]

    def extent(self):
        return self.choice([0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5])

    def integer(self, low=-2, high=4):
        return self.randint(low, high)

    def axis(self):
        return self.integer(-self.rank, max(self.rank - 1, 0))

    def laid_out(self, values):
        return self.choice(layouts(np.asarray(values)))

    def finite(self, shape=None, dtype=None):
        dtype = dtype or (self.dtype if self.random() < 0.7 else self.choice(self.dtypes))
        shape = self.shape if shape is None else shape
        return self.laid_out(sample(shape, dtype, self.getrandbits(32)))

    def array(self, shape=None):
        values = self.finite(shape)
        if self.is_wild and values.dtype.kind == "f" and values.size:
            values.flat[self.randrange(values.size)] = self.choice([np.nan, np.inf, -np.inf, 0])
        return values

    def other(self):
        """An operand that broadcasts against `array()`."""
        shape = self.choice([self.shape, self.shape, self.shape[1:], (*self.shape[:-1], 1)])
        return self.number() if self.random() < 0.2 else self.array(shape)

    def number(self):
        value = self.array(())[()]
        return self.choice([value, value.item()])

    def vector(self):
        return self.array((self.extent(),))

    def mask(self, shape=None):
        return self.finite(shape, bool)

    def indices(self, shape=None, below=2):
        dtype = self.choice([np.intp, np.int8, np.uint16])
        return self.laid_out((self.finite(shape, np.intp) % below).astype(dtype))

    def fraction(self):
        return self.choice([self.random(), self.laid_out(abs(self.finite(None, float)) / 3)])

    def square(self):
        """A stack of matrices that are far from singular."""
        a = self.finite((*self.shape[2:], self.n, self.n))
        return self.laid_out(a + a.conj().mT + 30 * np.eye(self.n, dtype=a.dtype))

    def increasing(self):
        return self.laid_out(np.cumsum(abs(self.finite((self.n,), float))).astype(self.dtype))


def repeated(part, count):
    return lambda d: [part(d) for _ in range(count)]


# A function takes the first of its family's forms that NumPy accepts, unless FORMS has one for it.
ON_ARRAYS = [
    lambda d: [d.array()],
    lambda d: [d.array(), d.other()],
    *(repeated(Draw.finite, count) for count in (3, 4, 5, 6)),
]
ON_NUMBERS = [repeated(Draw.number, count) for count in (1, 2)]
ON_FRACTIONS = [repeated(Draw.fraction, count) for count in range(4)]
FORMS = {
    "round around roll rot90 tile tril triu diag diagflat diagonal trace diff vander "
    "expand_dims rollaxis partition argpartition array_split split hsplit vsplit dsplit resize "
    "polyder polyint fft ifft rfft irfft hfft ihfft triu_indices_from tril_indices_from item "
    "linalg.norm": lambda d: [d.array(), d.integer()][: d.choice([1, 2, 2])],
    "repeat": lambda d: [d.array(), d.choice([d.extent(), d.indices((d.n,), 3)])],
    "polynomial.polyval chebval legval hermval hermeval lagval": repeated(
        lambda d: d.finite(None, d.dtype), 2
    ),
    "swapaxes moveaxis": lambda d: [d.array(), d.axis(), d.axis()],
    "reshape": lambda d: [d.array(), d.choice([-1, d.shape[::-1], (d.n, -1)])],
    "broadcast_to": lambda d: [d.other(), (2, *d.shape)],
    "astype view": lambda d: [d.finite(), d.choice(DTYPES)],
    "fromiter": lambda d: [d.vector(), d.choice(DTYPES)],
    "pad": lambda d: [d.finite(), d.integer(), d.choice(PADDINGS)],
    "sliding_window_view": lambda d: [d.array(), d.integer(), d.axis()],
    "concatenate stack vstack hstack dstack column_stack block lexsort multi_dot": lambda d: [
        [d.array(), d.array()]
    ],
    "broadcast_arrays meshgrid atleast_1d atleast_2d atleast_3d result_type": ON_ARRAYS[1],
    "where clip": lambda d: [d.array(), d.other(), d.other()],
    "select": lambda d: [[d.mask(), d.mask()], [d.array(), d.other()], d.number()],
    "piecewise": lambda d: [d.array(), [d.mask()], [np.square, d.number()]],
    "choose": lambda d: [d.indices(), [d.array(), d.other()]],
    "take delete": lambda d: [d.array(), d.indices(d.shape[1:])],
    "take_along_axis": lambda d: [d.array(), d.indices()],
    "put insert": lambda d: [d.array(), d.indices((d.n,)), d.finite((d.n,), d.dtype)],
    "put_along_axis": lambda d: [d.array(), d.indices(), d.finite((), bool), d.axis()],
    "putmask place": lambda d: [d.array(), d.mask(), d.vector()],
    "numpy.compress": lambda d: [d.mask((min(d.shape, default=1),)), d.array()],
    "ndarray.compress": lambda d: [d.array(), d.mask((min(d.shape, default=1),))],
    "at": lambda d: [d.finite(), d.indices((3,)), d.finite((), d.dtype)][: d.integer(2, 3)],
    "reduceat": lambda d: [d.finite(), d.indices((d.extent(),), 3)],
    "bincount": lambda d: [d.indices((d.n,), 5), d.array((d.n,))][: d.integer(1, 2)],
    "searchsorted": lambda d: [np.sort(d.vector()), d.array()],
    "digitize": lambda d: [d.array(), d.increasing()],
    "interp": lambda d: [d.array(), d.increasing(), d.array((d.n,))],
    "quantile percentile": lambda d: [d.array(), d.fraction()],
    "nanquantile nanpercentile": lambda d: [d.array(), d.random()],
    "nanvar nanstd": lambda d: [d.array() * np.float64(1)],
    "tensordot": lambda d: [d.array(), d.array(d.shape[::-1]), d.integer(0, 2)],
    "linalg.tensordot": ON_ARRAYS[1],
    "einsum": lambda d: [d.choice(["...i,...i", "i...,j...", "ij,kj->ik"]), d.array(), d.array()],
    "cross": lambda d: [d.array((*d.shape[1:], 3)), d.array((3,))],
    "inv det slogdet cholesky eig eigh eigvals eigvalsh cond": lambda d: [d.square()],
    "svd svdvals qr pinv matrix_rank roots": lambda d: [d.finite()],
    "solve lstsq": lambda d: [d.square(), d.finite(d.choice([(d.n,), (d.n, 2)]))],
    "cho_solve": lambda d: [(d.square(), True), d.finite((d.n,))],
    "lu_solve": lambda d: [(d.square(), np.arange(d.n, dtype=np.int32)), d.finite((d.n,))],
    "solve_banded": lambda d: [(1, 1), d.finite((3, d.n), float), d.finite((d.n,))],
    "rank_filter": lambda d: [d.array(), d.integer(0, 1), 3],
    "next_fast_len": lambda d: [d.integer(0, 99)],
    "matrix_power": lambda d: [d.square(), d.integer()],
    "polyfit": lambda d: [d.increasing(), d.finite((d.n,)), d.integer(0, 1)],
    "numpy.polyval": lambda d: [d.vector(), d.array()],
    "apply_along_axis": lambda d: [np.cumsum, d.axis(), d.array()],
    "apply_over_axes": lambda d: [np.sum, d.array(), d.axis()],
    "fromfunction": lambda d: [np.add, (d.n, d.extent())],
    "mask_indices": lambda d: [d.n, np.triu, d.integer()],
    "vectorize": lambda d: [abs],
    "datetime64 timedelta64": lambda d: [d.integer(), d.choice(["D", "ms"])],
    "empty ndarray zeros ones indices ndindex": lambda d: [d.shape],
    "full": lambda d: [d.shape, d.other()],
    "broadcast_shapes": lambda d: [d.shape, np.shape(d.other())],
    "unravel_index": lambda d: [d.indices(None, 6), (2, 3)],
    "ravel_multi_index": lambda d: [(d.indices(), d.indices()), (2, 3)],
    "ix_": lambda d: [d.indices((d.n,)), d.mask((d.extent(),))],
    "eye tri identity triu_indices tril_indices diag_indices hanning hamming blackman bartlett "
    "kaiser fftfreq rfftfreq chebgauss leggauss hermgauss hermegauss laggauss rand randn "
    "normalize_axis_index normalize_axis_tuple math.perm math.gcd math.lcm": lambda d: [
        d.integer() for _ in range(d.integer(1, 3))
    ],
    "arange": lambda d: [d.number() for _ in range(d.integer(1, 3))],
    "linspace logspace geomspace": lambda d: [d.finite(), d.finite(), d.extent()],
    "math.fsum math.prod": lambda d: [d.vector()],
    "special.perm": repeated(lambda d: d.finite(None, float), 2),
    "math.dist": lambda d: [d.array((d.n,)), d.array((d.n,))],
    "math.hypot math.log": lambda d: [d.number() for _ in range(d.integer(1, 2))],
    "reduce accumulate shuffle permutation permuted choice": ON_ARRAYS[0],
    "integers randint random_integers zipf": lambda d: [d.indices() + 2],
    "binomial": lambda d: [d.indices(), d.fraction()],
    "hypergeometric triangular": lambda d: [d.indices() + 2, 3, 4],
    "multinomial": lambda d: [d.n, [0.5, 0.25, 0.25]],
    "multivariate_hypergeometric": lambda d: [d.indices((d.n,)), 1],
    "multivariate_normal": lambda d: [d.finite((d.n,)), d.square()],
    "dirichlet": lambda d: [d.increasing()],
}
FORMS = {name: form for names, form in FORMS.items() for name in names.split()}
PADDINGS = ["constant", "edge", "wrap", "reflect", "symmetric", "maximum", "mean", "linear_ramp"]
OPTIONS = {
    "axis": Draw.axis,
    "keepdims": lambda d: True,
    "dtype": lambda d: np.promote_types(d.dtype, d.choice(d.dtypes)),
    "size": lambda d: d.shape,
}
# What to compare, where the result is partly left open or is not made of arrays and numbers.
OBSERVED = {
    **dict.fromkeys(("empty", "empty_like", "ndarray"), lambda a: (a.shape, a.dtype)),
    **dict.fromkeys(("ndindex", "ndenumerate"), list),
    **dict.fromkeys(("poly1d", "vectorize"), lambda function: function(np.arange(3))),
    "unique_values": np.sort,
}
ELSEWHERE = {
    "numpy.isnat": "test_ufuncs.test_dtypes_without_a_loop",  # it takes only dates
    "numpy.lib.stride_tricks.as_strided": "test_strides.test_as_strided",
    "numpy.random.Generator": "test_effects.test_generators_made_inside",
    "numpy.random.PCG64": "test_effects.test_generators_made_inside",
    "numpy.random.RandomState": "test_effects.test_generators_made_inside",
    "numpy.random.RandomState.seed": "test_effects.test_the_global_stream",
    "numpy.random.default_rng": "test_effects.test_generators_made_inside",
    "numpy.random.seed": "test_effects.test_the_global_stream",
}


def named_functions():
    """Each function under one name. Those of np.random are RandomState's methods."""
    found = {}
    for path in NUMERICAL:
        for name, function in functions_of(path).items():
            is_alias = function in found.values() and path != "numpy.ndarray"
            if not (is_alias or inspect.ismethod(function)):
                found[f"{path}.{name}"] = function
                for method, bound in methods_of(function).items() if is_ufunc(function) else ():
                    found[f"{path}.{name}.{method}"] = bound
    return found


def is_ufunc(function):
    return isinstance(function, np.ufunc)


FUNCTIONS = named_functions()


def entry(table, name, default=None):
    """The entry for the longest ending of a dotted name."""
    parts = name.split(".")
    endings = (".".join(parts[k:]) for k in range(len(parts)))
    return next((table[ending] for ending in endings if ending in table), default)


def caller(name):
    function, (owner, _, last) = FUNCTIONS[name], name.rpartition(".")
    observe = entry(OBSERVED, name, lambda result: result)
    if owner == "numpy.ndarray":
        return lambda a, *args, **kwargs: observe(getattr(a, last)(*args, **kwargs))
    if owner.startswith("numpy.random"):
        create = np.random.default_rng if owner.endswith("Generator") else np.random.RandomState
        return lambda *args, **kwargs: function(create(0), *args, **kwargs)
    return lambda *args, **kwargs: observe(function(*args, **kwargs))


def forms_of(name):
    function = getattr(FUNCTIONS[name], "__self__", FUNCTIONS[name])
    if name.startswith("scipy") and is_ufunc(function):  # some never return for other values
        return [repeated(Draw.finite if function.nin < 3 else Draw.fraction, function.nin)]
    if form := entry(FORMS, name):
        return [form]
    if isinstance(function, type) and issubclass(function, np.integer):  # NaN casts to anything
        return [repeated(Draw.finite, 1)]
    if name.startswith(("math", "cmath")):
        return ON_NUMBERS
    return ON_FRACTIONS if "random" in name else ON_ARRAYS


# Their sums cancel terms of about 1.
CANCELLING = {"numpy.blackman"}


def is_accepted(call, args, kwargs):
    args, kwargs = fresh((args, kwargs))
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
        warnings.filterwarnings("error", "Out of bound index")  # as it is from NumPy 2.3 on
        call(*args, **kwargs)
        return True
    return False


def accepted_draws(name, call):
    for form in (forms := forms_of(name)):
        is_suitable = False
        for attempt in range(500):
            d = Draw(f"{SEED}{name}{attempt}")
            with warnings.catch_warnings(action="ignore"):
                args, kwargs = form(d), {}
            for option, value in OPTIONS.items():
                more = kwargs | {option: value(d)}
                kwargs = more if d.random() < 0.5 and is_accepted(call, args, more) else kwargs
            if kwargs or is_accepted(call, args, kwargs):
                is_suitable = True
                yield args, kwargs
            elif attempt > 60 and not is_suitable and form is not forms[-1]:
                break
        if is_suitable:
            return


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - ELSEWHERE.keys()))
@pytest.mark.sampled(one_in=2)
def test_agrees_or_is_refused(name):
    call, agreed = caller(name), 0
    for count, (args, kwargs) in enumerate(accepted_draws(name, call), 1):
        try:
            with cancelling(1 if name in CANCELLING else 0):
                agree_with(BACKENDS["written"](call), call, *args, **kwargs)
            agreed += 1
        except df.UnsupportedError as refusal:
            assert "No valid graph" not in refusal.cause, (refusal.cause, args, kwargs)
        except Exception as error:
            error.add_note(f"Called with {args} and {kwargs}")
            raise
        if agreed and count >= DRAWS:
            return
    assert agreed, "no draw was both accepted by NumPy and compiled"


def test_every_registered_function_has_a_name():
    named = [*FUNCTIONS.values(), *(f for path in GENERAL for f in functions_of(path).values())]
    unnamed = REGISTERED.keys() - {getattr(f, "__func__", f) for f in named}
    # Intrinsics and attributes are not callable, and special methods are reached by syntax.
    others = {f.__qualname__ for f in unnamed if callable(f) and not f.__name__.startswith("_")}
    assert others <= {"Callback", "chain.from_iterable", "float32.is_integer", "float64.is_integer"}
