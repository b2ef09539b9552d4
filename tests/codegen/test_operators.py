"""Every operator and cast of the IR against NumPy, on the values where C would differ."""

import math
import os

import numpy as np
import pytest

import dataflow as df
from dataflow.api.annotations import Type
from dataflow.api.proxies import Handle, operand
from dataflow.ir import operators
from dataflow.ir.expr import apply, constant
from tests import support

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
ON_COMPLEX = {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "sqrt", "exp", "log"),
    *("power", "equal", "not_equal", "minimum", "maximum"),
}
ROUNDED = {*operators.TRANSCENDENTAL, *operators.SPECIAL}
# The sign of a zero is left open: by NumPy, and by OpenCL when tgamma underflows.
EITHER_ZERO = {"minimum", "maximum", "fmin", "fmax", "tgamma"}
USUAL = ("bool", "int8", "int64", "uint16", "uint64", "float16", "float32", "float64", "complex128")
TESTED = [dtype for dtype in DTYPES if dtype.name in USUAL or os.environ.get("TEST_FULL")]
N = df.symbol("N")


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = {low, low + 1, high - 1, high, high // 2 + 1, bits - 1, bits, bits + 1}
        values |= {-7, -2, -1, 0, 1, 2, 3, 7, 2049, 65519, 65520, 2**24 + 1, 2**53 + 1}
        return np.array(sorted(v for v in values if low <= v <= high), dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.75, -1, 2, -3.5, np.inf, -np.inf, np.nan]
        return np.array([complex(re, im) for re in parts for im in parts], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 100.7, info.max]
    sizes = np.array([*sizes, np.inf], dtype)
    return np.array([*sizes, *-sizes, np.nan], dtype)


def operators_on(dtype):
    """Each name with its number of operands, where NumPy has a loop for just this dtype."""
    found = {"real": 1, "imag": 1}
    for name in operators.UFUNCS if dtype.kind != "c" else ON_COMPLEX:
        ufunc, result = getattr(np, name), operators.result_dtype(name, dtype)
        if f"{dtype.char * ufunc.nin}->{result.char}" in ufunc.types:
            found[name] = ufunc.nin
    if dtype.kind == "f":
        found |= dict.fromkeys(operators.SPECIAL, 1) | ({"complex": 2} if dtype != "f2" else {})
    return dict(sorted((found | dict.fromkeys(operators.FITS if dtype == "i8" else (), 2)).items()))


def computed(target, inputs, formulas):
    """Run one program that has an output for each formula of the inputs' elements."""
    builder = df.Builder()

    def array(name, dtype):
        return builder.argument(name, Type(dtype)[N])

    given = [array(f"in{k}", values.dtype) for k, values in enumerate(inputs)]
    dtypes = [formula(*(operand(x[0]) for x in given)).dtype for formula in formulas]
    jobs = [(array(f"out{k}", dtypes[k]), formula) for k, formula in enumerate(formulas)]
    # A loop apiece runs the math functions in vector lanes, while one for many is quicker to build.
    is_vector = target == "cpu" and inputs[-1].dtype.char in "fd"
    size = 1 if is_vector else 40  # a kernel's arguments must fit OpenCL's 1024 bytes
    for group in (jobs[k : k + size] for k in range(0, len(jobs), size)):
        with builder.map(i=N) as i:
            for output, formula in group:
                builder.write(output[i], Handle(formula(*(operand(x[i]) for x in given))))
    if target == "nvrtc":
        return support.nvrtc_cubin(builder.graph().code("cuda"))
    outputs = [np.zeros(len(inputs[0]), dtype) for dtype in dtypes]
    builder.graph().compile(target, threads=1)(*inputs, *outputs)
    return outputs


def formulas_on(dtype):
    def formula(name, count):
        return lambda test, *args: apply(name, *args[:count])

    made = {name: formula(name, count) for name, count in operators_on(dtype).items()}
    made["select"] = lambda *args: apply("select", *args)
    for other in DTYPES:
        made[f"cast {other}"] = lambda _, a, b, other=other: apply("cast", a, dtype=other)
        if other.itemsize == dtype.itemsize and "b" not in (dtype.kind, other.kind):
            made[f"bitcast {other}"] = lambda _, a, b, other=other: apply("bitcast", a, dtype=other)
    return made


def special(name, x):
    """Python's function, with C's values in the place of its exceptions."""
    try:
        return getattr(math, "gamma" if name == "tgamma" else name)(x)
    except (OverflowError, ValueError) as error:
        if name == "lgamma":
            return math.inf
        return math.nan if isinstance(error, ValueError) and x else math.copysign(math.inf, x)


def expected(name, test, a, b):
    """NumPy's answer, and where it is defined."""
    name, _, other = name.partition(" ")
    everywhere = np.ones(len(a), bool)
    if name == "select":
        return np.where(test, a, b), everywhere
    if name == "bitcast":
        return a.view(other), ~np.isnan(a)
    if name == "cast":
        a = a if np.dtype(other).kind in "bc" else a.real
        if a.dtype.kind == "f" and np.dtype(other).kind in "iu":
            info = np.iinfo(other)
            return a.astype(other), np.array([info.min <= x <= info.max for x in a.tolist()])
        return a.astype(other), everywhere
    args, result = (a, b)[: operators_on(a.dtype)[name]], operators.result_dtype(name, a.dtype)
    if name in operators.SPECIAL:
        return np.array([special(name, x) for x in a.tolist()]).astype(result), everywhere
    if name == "power" and a.dtype.kind == "f":  # given scalars, NumPy takes a root by sqrt
        return np.power(a, b), everywhere
    if operators.is_approximated(name, a.dtype):  # which `evaluate` computes as the target does
        each = [getattr(np, name)(*values) for values in zip(*args, strict=True)]
    else:
        each = [operators.evaluate(name, values, result) for values in zip(*args, strict=True)]
    return np.array(each, result), everywhere


def differing(name, got, want, is_exact):
    if want.dtype.kind not in "fc":
        return got != want
    info = np.finfo(want.dtype)
    slack = 0 if is_exact else (2 if want.dtype == "f2" else 16) * float(info.eps)
    size = np.nan_to_num(np.abs(want), nan=0, posinf=0).astype(float)
    size += name == "lgamma"  # near its roots, Python's own is accurate only in absolute terms
    wrong = np.zeros(len(want), bool)
    for x, y in ((got.real, want.real), (got.imag, want.imag)):
        allowed = slack * np.maximum(size, float(info.tiny))
        wrong |= ~np.isclose(x.astype(float), y.astype(float), slack, allowed, equal_nan=True)
        if name not in EITHER_ZERO and (is_exact or want.dtype.kind == "f"):
            wrong |= (y == 0) & (np.signbit(x) != np.signbit(y))
    return wrong


def pairs(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * 2))
    return np.arange(len(a)) % 3 == 0, a, b


@pytest.mark.parametrize("dtype", TESTED, ids=str)
@pytest.mark.sampled(one_in=4)
def test_operators_and_casts(target, dtype):
    formulas, inputs, faults = formulas_on(dtype), pairs(dtype), []
    for name, got in zip(formulas, computed(target, inputs, formulas.values()), strict=True):
        is_rounded = name in ROUNDED or (dtype.kind == "c" and name in ON_COMPLEX - EITHER_ZERO)
        with np.errstate(all="ignore"):
            want, is_defined = expected(name, *inputs)
            wrong = np.flatnonzero(is_defined & differing(name, got, want, not is_rounded))
        shown = {f"{name}({inputs[1][k]}, {inputs[2][k]}) = {got[k]}, not {want[k]}" for k in wrong}
        faults += sorted(shown)[:8]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", TESTED, ids=str)
def test_operators_compile_as_cuda(dtype):
    support.require("nvrtc")
    assert computed("nvrtc", pairs(dtype), formulas_on(dtype).values())


def test_every_float16(target):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        above = np.nextafter(halves, np.float16(np.inf))
        ties = (halves.astype(float) + above.astype(float)) / 2
        beside = np.nextafter(ties, np.inf)
        wanted = [halves.astype(np.float32), above, *(x.astype(np.float16) for x in (ties, beside))]
    formulas = [
        lambda x, *_: apply("cast", x, dtype=np.dtype(np.float32)),
        lambda x, *_: apply("nextafter", x, constant(np.inf, x.dtype)),
        lambda x, tie, _: apply("cast", tie, dtype=x.dtype),
        lambda x, _, near: apply("cast", near, dtype=x.dtype),
    ]
    for got, want in zip(computed(target, (halves, ties, beside), formulas), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_constants_keep_every_bit(target):
    values = [x for dtype in DTYPES for x in edge_values(dtype)[[0, 1, -2, -1]]]
    values += [np.float32(1 / 3), np.float32(1e20), np.float64(1 / 3), np.float32(-0.0)]
    formulas = [lambda _, x=x: constant(x, x.dtype) for x in values]
    with np.printoptions(legacy="1.13"):  # which shortens the text of a float32
        results = computed(target, [np.zeros(1)], formulas)
    assert [got.tobytes() for got in results] == [x.tobytes() for x in values]
