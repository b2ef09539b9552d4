"""Measures the error of the elementary functions, as compiled for the CPU.

    python -m tests.elementary.accuracy [--samples 10000000] [--every-float32] [NAME ...]

Hard and random inputs are compared with the C library's long double functions, and the worst of
them with mpmath. With --every-float32, each function of one argument also runs on all 2^32 inputs,
against its float64 form.
"""

import argparse
import ctypes
import functools
import sys

import mpmath
import numpy as np
import scipy.special

import dataflow as df
from dataflow.codegen.c.dialects import C
from dataflow.codegen.c.expressions import Speller
from dataflow.codegen.toolchain import build, compilers
from dataflow.elementary import ROUTINES

BINARY = ("power", "hypot", "arctan2")
UNARY = [name for name in ROUTINES if name not in BINARY]
# The ranges that are exact in both formats. Others follow from the bound on the error.
RANGES = dict.fromkeys(("sin", "cos", "tanh", "erf"), (-1, 1)) | {"erfc": (0, 2)}
RANGES |= dict.fromkeys(("exp", "exp2", "arccos", "arccosh", "hypot"), (0, np.inf))
RANGES |= {"cosh": (1, np.inf), "expm1": (-1, np.inf)}
_BATCH = 10**6
# The error is that of `errors`, in a form that compiles to vector code.
_SWEEP = """
typedef unsigned long long bits;
static inline bits bits_of(double x) {{ bits b; __builtin_memcpy(&b, &x, 8); return b; }}
static inline double value_of(bits b) {{ double x; __builtin_memcpy(&x, &b, 8); return x; }}
static inline __attribute__((always_inline)) bits error(float x) {{
    const double got = {got}, want = {want}, size = __builtin_fabs(want);
    const bits binade = bits_of(size > 0x1p-126 ? size : 0x1p-126) >> 52;
    const double found = __builtin_fabs((got - want) * value_of((2 * 1023 + 23 - binade) << 52));
    const bits both_nan = -(bits)(got != got) & -(bits)(want != want);
    const bits both_large = -(bits)(__builtin_fabs(got) > 0x1p128) & -(bits)(size > 0x1.ffffffp127);
    const bits other_sign = -((bits_of(got) ^ bits_of(want)) >> 63) & ~both_nan;
    const bits outside = -(bits)(got < {low}) | -(bits)(got > {high});
    return (bits_of(found) & ~(both_nan | both_large)) | (other_sign | outside) >> 1;
}}
void sweep(double *restrict errors, int count, unsigned first, unsigned step) {{
    for (int i = 0; i < count; i++) {{
        const union {{ unsigned bits; float value; }} x = {{first + i * step}};
        const bits positive = error(x.value), negative = error(-x.value);
        errors[i] = value_of(positive > negative ? positive : negative);
    }}
}}
"""


def ufunc(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def c_name(name):
    return "pow" if name == "power" else name.replace("arc", "a")


@df.program
def applied(function, *operands):
    return function(*operands)


@functools.cache
def _long_double_library():
    source = "#include <math.h>\n"
    for name in ROUTINES:
        call = f"{c_name(name)}l(x[i]{', y[i]' * (name in BINARY)})"
        head = f"void each_{name}(long n, long double *out, long double *x, long double *y)"
        source += f"{head} {{ for (long i = 0; i < n; i++) out[i] = {call}; }}\n"
    return build.load(build.library(source, ["-lm"]))


def reference(name, *operands):
    """In long double, which has 11 bits more than float64 on x86, and 60 on most others."""
    with np.errstate(invalid="ignore"):  # of signalling NaNs
        arrays = [np.array(x, np.longdouble) for x in (operands[0], operands[0], operands[-1])]
    addresses = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    _long_double_library()[f"each_{name}"](ctypes.c_long(len(arrays[0])), *addresses)
    return arrays[0]


def errors(name, got, want):
    """In ulp of the exact result. It is infinite for a wrong special value, sign or range."""
    info, (low, high) = np.finfo(got.dtype), RANGES.get(name, (-np.inf, np.inf))
    with np.errstate(all="ignore"):
        nearest = want.astype(got.dtype)
        exponent = np.frexp(np.maximum(abs(want), info.smallest_normal))[1]
        found = np.ldexp(abs(got - want), info.nmant + 1 - exponent).astype(float)
        is_special = ~np.isfinite(nearest) | (want == 0)
        found[is_special] = np.where(got == nearest, 0, np.inf)[is_special]
        found[np.isnan(got) | (np.signbit(got) != np.signbit(want))] = np.inf
        found[(got < low) | (got > high)] = np.inf
        found[np.isnan(got) & np.isnan(want)] = 0
    return found


def error_by_mpmath(name, got, *operands):
    functions = {"exp2": lambda x: 2**x, "log2": lambda x: mpmath.log(x, 2)}
    functions["cbrt"] = lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))
    function = functions.get(name) or getattr(mpmath, name.replace("arc", "a"))
    info = np.finfo(got.dtype)
    with mpmath.workprec(200):
        want = function(*(mpmath.mpf(float(x)) for x in operands))
        exponent = mpmath.frexp(max(abs(want), float(info.smallest_normal)))[1]
        return float(mpmath.ldexp(abs(float(got) - want), info.nmant + 1 - exponent))


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.25, 0.5, 1 - info.epsneg]
    sizes += [1, 1 + info.eps, 1.5, 2, 2.5, 3, 4, 16, 16.5, 17, 18, 1 / info.eps + 1, 4 / info.eps]
    sizes = np.array([*sizes, info.max, np.inf], dtype)
    return np.array([*sizes, *-sizes, np.nan], dtype)


def _any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def _hard(rng, dtype, count):
    """Every size, and where a result vanishes or a routine changes its method."""
    info, share = np.finfo(dtype), count // 8
    reach = info.maxexp + info.nmant + 5

    def spread(low, high):
        return rng.choice([-1, 1], share) * 2 ** rng.uniform(low, high, share)

    edges = [1, 0.5, 2, 0.5**0.5, 2**0.5, 0.5**0.5 - 1, 2**0.5 - 1, np.log(2) / 2, np.log(2) / 4]
    edges += [np.log(info.max), np.log(info.max) + np.log(2), np.log(info.smallest_normal)]
    quadrants = np.rint(spread(0, info.nmant)).astype(np.longdouble) * np.arctan(np.longdouble(1))
    kinds = [
        _any_bits(rng, dtype, share),
        rng.uniform(-1, 1, share),
        rng.uniform(-8, 8, share),
        spread(-info.nmant - 5, info.nmant + 5),
        spread(0, np.log2(reach)),
        rng.choice(edges, share) * rng.choice([-1, 1], share) * (1 + spread(-info.nmant, -2)),
        quadrants,
        spread(info.minexp - info.nmant, info.minexp + 10),
    ]
    return np.concatenate([kind.astype(dtype) for kind in kinds])


def inputs(name, dtype, count, seed=0):
    """About that many for each operand, with every combination of special values."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    with np.errstate(all="ignore"):
        x = _hard(rng, dtype, count)
        if name not in BINARY:
            return (np.concatenate([special_values(dtype), x]),)
        size = len(x)
        partners = [rng.permutation(x), x * rng.uniform(-3, 3, size)]
        if name == "power":  # whose result is to be anywhere in the range of floats, or at its ends
            ends = rng.choice([info.minexp, info.maxexp - 30], size) + rng.uniform(-30, 30, size)
            logarithm = np.where(rng.random(size) < 0.5, ends, rng.uniform(-1, 1, size) * ends)
            small = rng.integers(-36, 37, size) / 2
            x = np.where(rng.random(size) < 0.2, 2 ** (logarithm / small), x).astype(dtype)
            x = np.where(rng.random(size) < 0.8, abs(x), x)
            partners[1:] = [
                logarithm / np.log2(abs(x)),
                np.rint(logarithm / np.log2(abs(x))),
                small,
            ]
        y = np.choose(rng.integers(0, len(partners), size), partners).astype(dtype)
    grids = np.meshgrid(*[special_values(dtype)] * 2)
    return tuple(np.concatenate([grid.ravel(), z]) for grid, z in zip(grids, (x, y), strict=True))


def worst_of_samples(name, dtype, count, run=applied):
    """The largest error, and its operands."""
    worst = (0.0, ())
    for seed in range(-(-count // _BATCH)):
        operands = inputs(name, dtype, min(count, _BATCH), seed)
        got = run(ufunc(name), *operands)
        found = errors(name, got, reference(name, *operands))
        k = found.argmax()
        at = tuple(x[k] for x in operands)
        if np.isfinite(found[k]):
            assert abs(error_by_mpmath(name, got[k], *at) - found[k]) < 0.01, (name, at)
        worst = max(worst, (found[k], at))
    return worst


def _float32_sweep(name):
    """A C function that fills an array with errors, for x and -x at once.

    In one loop, an odd or an even function does most of its work once.
    """
    spell, single, double = Speller(C), np.dtype("f4"), np.dtype("f8")
    low, high = (spell.constant(np.float64(x)) for x in RANGES.get(name, (-np.inf, np.inf)))
    got, want = spell.apply(name, single, "x"), spell.apply(name, double, "x")
    function = _SWEEP.format(got=got, want=want, low=low, high=high)
    source = "\n".join([*spell.math.values(), *spell.definitions.values(), function])
    return build.load(build.library(source, [*compilers.program_flags(), "-ftree-vectorize"])).sweep


def worst_of_float32(name, step=1):
    """The largest error on every so many float32 inputs, and the size of its operand."""
    sweep, found, worst = _float32_sweep(name), np.empty(2**14), (0.0, ())
    for first in range(0, 2**31, step * len(found)):
        sweep(ctypes.c_void_p(found.ctypes.data), len(found), first, step)
        k = found.argmax()  # a NaN comes first
        if not found[k] <= worst[0]:
            error = np.inf if np.isnan(found[k]) else found[k]
            worst = max(worst, (error, (np.uint32(first + k * step).view(np.float32),)))
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(ROUTINES), metavar="NAME")
    parser.add_argument("--samples", type=int, default=10**7)
    parser.add_argument("--every-float32", action="store_true")
    options, has_failed = parser.parse_args(), False
    for name in options.names:
        if options.every_float32 and name in UNARY:
            single = worst_of_float32(name)
        else:
            single = worst_of_samples(name, np.float32, options.samples)
        results = single, worst_of_samples(name, np.float64, options.samples)
        cells = (f"{error:.3f} at {', '.join(map(str, at)):50}" for error, at in results)
        print(f"{name:8}", *cells, flush=True)
        has_failed |= not all(error < 1 for error, _ in results)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
