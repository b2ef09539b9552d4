"""The calls that are timed. `operands` says what their names stand for."""

import numpy as np

from benchmarks.floor.row import Row, calls, family


def _reductions(operand: str, names: str, rest: str = "") -> list[str]:
    """Each function over a vector, and along each axis of a matrix."""
    arguments = [operand + rest, *(f"{operand.upper()}{rest}, axis={axis}" for axis in (0, 1))]
    return [f"np.{name}({each})" for name in names.split() for each in arguments]


def _sorted_halves(a: np.ndarray) -> np.ndarray:
    """Sort each side of the middle element."""
    middle = a.shape[-1] // 2
    return np.concatenate([np.sort(part) for part in np.split(a, [middle, middle + 1], -1)], -1)


ELEMENTWISE = [
    *family(
        "np.{}(x)",
        """abs arccos arcsin arcsinh arctan arctanh cbrt cos cosh deg2rad degrees exp exp2 expm1
        fabs frexp i0 isfinite isinf isnan isneginf isposinf log1p negative positive rad2deg radians
        sign signbit sin sinc sinh spacing square tan tanh""",
    ),
    *family(
        "np.{}(u)",
        "arccosh ceil emath.sqrt fix floor log log10 log2 modf reciprocal rint round sqrt trunc",
    ),
    *family(
        "np.{}(x, y)",
        """add arctan2 copysign equal fmax fmin greater greater_equal heaviside hypot isclose less
        less_equal logaddexp logaddexp2 maximum minimum multiply nextafter not_equal subtract""",
    ),
    *family("np.{}(u, v)", "divide divmod float_power floor_divide fmod power remainder"),
    *family("np.{}(i)", "bitwise_count invert"),
    *family("np.{}(i, j)", "bitwise_and bitwise_or bitwise_xor floor_divide gcd lcm remainder"),
    *family("np.{}(i, small)", "left_shift right_shift"),
    *family("np.{}(mask, flags)", "logical_and logical_or logical_xor"),
    *family("np.{}(c)", "abs angle conjugate iscomplex isreal real_if_close"),
    *family("np.{}(u)", "complex64 complex128 float16 float32 int8 int16 int32 int64"),
    *family("np.{}(i)", "bool float64 uint8 uint16 uint32 uint64"),
    *calls("""
        np.logical_not(mask); np.ldexp(x, small); np.nan_to_num(holes); np.round(u, 2); u.round()
        np.clip(x, -0.5, 0.5); x.clip(-0.5, 0.5); c.conjugate(); np.where(mask, x, y)
        np.astype(x, np.float32); u.astype(np.int64); np.select([mask, flags], [x, y])
        np.choose(small, [x, y, z]); small.choose([x, y, z])
        np.piecewise(x, [mask], [np.square, 1.0])
    """),
]
REDUCTIONS = [
    *_reductions("x", "argmax argmin average cumsum max mean median min ptp std sum var"),
    *_reductions("x", "cumulative_sum diff gradient trapezoid"),
    *_reductions("u", "unwrap"),
    *_reductions("near_one", "cumprod cumulative_prod prod"),
    *_reductions("holes", "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian"),
    *_reductions("holes", "nanmin nanprod nanstd nansum nanvar"),
    *_reductions("always", "all"),
    *_reductions("never", "any"),
    *_reductions("mask", "count_nonzero"),
    *family("x.{}()", "argmax argmin cumsum max mean min std sum var"),
    *family("near_one.{}()", "cumprod prod"),
    *_reductions("x", "quantile", ", 0.3"),
    *_reductions("holes", "nanquantile", ", 0.3"),
    *family("np.{}(ramp, same)", "allclose array_equal"),
    *family("np.{}(X)", "corrcoef cov"),
    *calls("""
        always.all(); never.any(); np.percentile(x, 30); np.nanpercentile(holes, 30)
        np.average(x, weights=u); np.ediff1d(x); np.bincount(i); np.bincount(i, x)
        np.histogram(x, 10); np.histogram(x, edges); np.histogram_bin_edges(x, 10)
        np.histogram2d(x, y, 10); np.histogramdd(points, 4)
    """),
]
UFUNC_METHODS = [
    *_reductions("x", "add.reduce add.accumulate maximum.reduce maximum.accumulate"),
    *_reductions("i", "bitwise_xor.reduce bitwise_xor.accumulate"),
    *family("np.{}.reduceat(x, starts); np.{}.outer(row, column)", "add maximum"),
]
SORTING_AND_SEARCHING = [
    *_reductions("x", "argsort sort"),
    *family("np.{}(keys)", "sort unique unique_all unique_counts unique_inverse"),
    *family("np.{}(keys, others)", "intersect1d isin setdiff1d setxor1d union1d"),
    *family("np.{}(mask); np.{}(MASK)", "argwhere flatnonzero nonzero"),
    *calls("""
        x.argsort(); np.sort_complex(c); np.lexsort((x, i)); np.unique(x); np.isin(x, row)
        np.searchsorted(edges, x); edges.searchsorted(x); np.digitize(x, edges)
        np.interp(x, edges, row); mask.nonzero(); np.trim_zeros(padded)
    """),
]
INDEXING = [
    *family("np.{}(X)", "tril triu"),
    *family("np.{}(m)", "tril_indices triu_indices"),
    *family("np.{}(X[:m])", "tril_indices_from triu_indices_from"),
    *calls("""
        np.take(x, index); x.take(index); np.take(X, picks, axis=0); np.take(X, picks, axis=1)
        np.take_along_axis(X, INDEX, 0); np.take_along_axis(X, INDEX, 1)
        np.compress(mask, x); x.compress(mask); np.extract(mask, x)
        np.delete(x, starts); np.delete(x, 3); np.insert(x, starts, row); np.insert(x, 3, t)
        np.diag_indices(n); np.diag_indices_from(X[:m, :m])
        np.mask_indices(m, np.triu); np.indices((m, m))
        np.unravel_index(i, (10, 10)); np.ravel_multi_index((i, j), (100, 100))
    """),
]
COPYING = [
    *family("np.{}(x)", "array copy"),
    *family("np.{}((x, y))", "column_stack concatenate dstack hstack stack vstack"),
    *family("x.{}()", "copy tolist"),
    *calls("""
        np.ascontiguousarray(X.T); np.asfortranarray(X); X.flatten(); np.append(x, y)
        np.concatenate((X, Y), axis=1); np.block([[X, Y], [Y, X]]); np.tile(x, 3)
        np.repeat(x, 3); np.repeat(x, small); x.repeat(3); np.resize(x, 2 * n)
        np.roll(x, 3); np.roll(X, 1, axis=0); np.roll(X, 1, axis=1)
        np.pad(x, 2); np.pad(X, 2); np.pad(X, 2, 'edge'); np.pad(X, 2, 'reflect')
    """),
]
CREATION = [
    *family("np.{}(n)", "arange bartlett blackman hamming hanning ones"),
    *family("np.{}(m)", "eye identity tri"),
    *family("np.{}(x[:n])", "ones_like zeros_like"),
    *family("np.{}(t, 3.0, n)", "geomspace linspace logspace"),
    *family("np.{}(row)", "diag diagflat"),
    *calls("""
        np.full(n, t); np.full_like(x, t); np.kaiser(n, 5.0); np.meshgrid(row, column)
        np.vander(x, 4); np.fromiter(x, np.float64)
    """),
]
CALLING_BACK = calls("""
    np.apply_along_axis(np.sum, 1, X); np.apply_over_axes(np.sum, X, 0)
    np.fromfunction(np.add, (m, m)); np.vectorize(abs)(x)
    sum(p * q for p, q in np.ndindex(m, m)); sum(p * e for (p, q), e in np.ndenumerate(X))
""")
PRODUCTS = [
    *family("np.{}(X, Y)", "dot inner linalg.matmul linalg.tensordot matmul tensordot"),
    *family("np.{}(x, y)", "dot inner linalg.vecdot vdot vecdot"),
    *family("np.{}(row, column)", "kron linalg.outer outer"),
    *family("np.{}(X, row); np.{}(row, X)", "dot matmul"),
    *(calls("np.matvec(X, row); np.vecmat(row, X)") if hasattr(np, "matvec") else []),  # NumPy 2.2
    *family("np.{}(points, arrows)", "cross linalg.cross"),
    *family("np.{}(x, taps); np.{}(x, row, 'same')", "convolve correlate"),
    *family("np.{}(X)", "linalg.trace trace"),
    *calls("""
        X.dot(Y); X.trace(); np.matmul(stack, stack); np.vecdot(X, Y)
        np.einsum('i,i', x, y); np.einsum('ij,ij->i', X, Y); np.einsum('ij,jk->ik', X, Y)
    """),
]
LINEAR_ALGEBRA = [
    *family("np.linalg.{}(SPD)", "cholesky cond eigh eigvalsh inv matrix_rank pinv slogdet"),
    *family("np.linalg.{}(X)", "eig eigvals matrix_norm qr svd svdvals"),
    *family("np.linalg.{}(stack)", "det inv"),
    *_reductions("x", "linalg.norm linalg.vector_norm"),
    *calls("""
        np.linalg.solve(SPD, row); np.linalg.solve(SPD, X); np.linalg.lstsq(SPD, row)
        np.linalg.det(NEAR_EYE); np.linalg.matrix_power(X, 3); np.linalg.multi_dot([X, Y, Z])
    """),
]
FOURIER = [
    *family("np.fft.{}(c)", "fft hfft ifft irfft"),
    *family("np.fft.{}(x)", "fftshift ifftshift ihfft rfft"),
    *family("np.fft.{}(C)", "fft2 fftn ifft2 ifftn irfft2 irfftn"),
    *family("np.fft.{}(X)", "rfft2 rfftn"),
    *family("np.fft.{}(n)", "fftfreq rfftfreq"),
]
POLYNOMIALS = [
    *family("np.{}(x)", "polyder polyint"),
    *family("np.{}(x, y)", "polyadd polysub"),
    *family("{}(x, y, 3)", "np.polyfit poly.polynomial.polyfit"),
    *family(
        "poly.{}(x, taps)",
        """chebyshev.chebval hermite.hermval hermite_e.hermeval laguerre.lagval legendre.legval
        polynomial.polyval""",
    ),
    *family("poly.{}(m)", "hermite.hermgauss hermite_e.hermegauss laguerre.laggauss"),
    *calls("""
        poly.legendre.leggauss(m); poly.chebyshev.chebgauss(n)
        np.polyval(taps, x); np.poly1d(taps)(x); np.polymul(x, taps); np.roots(row)
    """),
]
_DISTRIBUTIONS = calls("""
    beta(2.0, 3.0, n); binomial(10, 0.3, n); chisquare(3.0, n); choice(x, n); dirichlet(taps, n)
    exponential(2.0, n); f(3.0, 5.0, n); gamma(2.0, 1.0, n); geometric(0.3, n); gumbel(0.0, 1.0, n)
    hypergeometric(9, 7, 5, n); laplace(0.0, 1.0, n); logistic(0.0, 1.0, n); lognormal(0.0, 1.0, n)
    logseries(0.6, n); multinomial(9, [0.5, 0.25, 0.25], n); multivariate_normal(row, SPD, m)
    negative_binomial(5, 0.5, n); noncentral_chisquare(3.0, 2.0, n); noncentral_f(3.0, 5.0, 2.0, n)
    normal(0.0, 1.0, n); normal(x, u); pareto(3.0, n); permutation(x); poisson(4.0, n)
    power(3.0, n); random(n); rayleigh(1.0, n); standard_cauchy(n); standard_exponential(n)
    standard_gamma(2.0, n); standard_normal(n); standard_t(5.0, n); triangular(0.0, 1.0, 3.0, n)
    uniform(-1.0, 1.0, n); vonmises(0.0, 2.0, n); wald(1.0, 2.0, n); weibull(2.0, n); zipf(3.0, n)
""")
RANDOM = [
    *(f"{source}.{call}" for source in ("rng", "np.random") for call in _DISTRIBUTIONS),
    *calls("""
        rng.integers(0, 100, n); rng.permuted(X, axis=1)
        rng.multivariate_hypergeometric([9, 7, 5], 6, n)
        np.random.rand(n); np.random.randn(n); np.random.randint(0, 100, n)
        np.random.random_integers(0, 100, n); np.random.RandomState(m).tomaxint(n)
    """),
]
IN_PLACE = calls("""
    np.copyto(x, y); x.fill(t); np.put(x, order, y); x.put(order, y); np.putmask(x, mask, y)
    np.place(x, mask, y); np.put_along_axis(X, ORDER, Y, 1); np.fill_diagonal(X, t); x.sort()
    np.add.at(x, index, y); np.maximum.at(x, index, y); rng.shuffle(x); np.random.shuffle(x)
""")
# Views and metadata. A slice of varying length keeps the latter from being hoisted out of the loop.
CONSTANT_TIME = [
    *family("np.{}(x)", "asanyarray asarray atleast_1d atleast_2d atleast_3d flip"),
    *family("np.{}(X)", "diag diagonal fliplr flipud matrix_transpose ravel rot90 transpose"),
    *family("np.linalg.{}(X)", "diagonal matrix_transpose"),
    *family("X.{}()", "diagonal ravel transpose"),
    *family("np.{}(c)", "imag real"),
    *family("np.{}(X, 2)", "array_split hsplit split vsplit"),
    *family("np.{}(X, 0, 1)", "moveaxis swapaxes"),
    *family("np.{}(X[:m])", "ndim shape size"),
    *calls("""
        np.dsplit(cube, 2); np.unstack(cube, axis=2); np.rollaxis(X, 1); X.swapaxes(0, 1)
        np.reshape(x, (2, -1)); x.reshape(2, -1); np.expand_dims(x, 0); x.view(np.int64)
        np.squeeze(X[:1], 0); X[:1].squeeze(0); np.broadcast_to(x, (2, len(x)))
        np.broadcast_arrays(X, row); np.broadcast_shapes((m, 1), (n,)); np.ix_(picks, picks)
        np.lib.stride_tricks.sliding_window_view(x, 3); x.item(3)
    """),
    "np.zeros(n)",  # large ones are fresh pages, which the system clears when they are first used
]
PARTITIONS = calls("""
    np.partition(x, len(x) // 2); np.argpartition(x, len(x) // 2); x.argpartition(len(x) // 2)
""")

ROWS = [
    *map(Row, ELEMENTWISE + REDUCTIONS + UFUNC_METHODS + SORTING_AND_SEARCHING + INDEXING),
    *map(Row, COPYING + CREATION + CALLING_BACK + PRODUCTS + LINEAR_ALGEBRA + FOURIER),
    *map(Row, POLYNOMIALS + RANDOM),
    Row("np.unique_values(keys)", canonical=np.sort),
    *(Row(call, canonical=_sorted_halves) for call in PARTITIONS),
    Row("x.partition(len(x) // 2)", is_in_place=True, canonical=_sorted_halves),
    *(Row(call, is_in_place=True) for call in IN_PLACE),
    *(Row(call, is_constant_time=True) for call in CONSTANT_TIME),
]

# Supported functions without a row: they read a type, make an object, or leave memory untouched.
NO_ARRAY_WORK = [
    *family("numpy.{}", "datetime64 timedelta64 empty empty_like ndarray"),
    *family("numpy.{}", "iscomplexobj isrealobj isscalar iterable result_type"),
    *family("numpy.lib.array_utils.{}", "normalize_axis_index normalize_axis_tuple"),
    *family("numpy.random.{}", "Generator PCG64 RandomState RandomState.seed default_rng seed"),
]
# Other names for a function with a row, where the two are not one object.
ALIASES = {
    "numpy.amax": "numpy.max",
    "numpy.amin": "numpy.min",
    "numpy.around": "numpy.round",
    "numpy.longlong": "numpy.int64",
    "numpy.ulonglong": "numpy.uint64",
    "numpy.ndarray.conj": "numpy.ndarray.conjugate",
    "numpy.random.RandomState.random_sample": "numpy.random.random",
}
