"""Explicit vector code: it equals scalar code, touches no other memory, and is really vectors."""

import ctypes
import mmap
import platform
import re
import subprocess

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.analysis.simd import has_vector_form
from dataflow.api.annotations import Type
from dataflow.api.proxies import Handle, operand
from dataflow.codegen.toolchain import compilers
from dataflow.codegen.vector import ir as vector
from dataflow.codegen.vector.legalization import legalized
from dataflow.codegen.vector.loops import vector_code
from dataflow.frontend.build_graph import build_graph
from dataflow.ir import operators
from dataflow.ir.edit import rewrite
from dataflow.ir.expr import Op, Symbol, apply, constant
from dataflow.support import machine
from tests import support
from tests.codegen.test_operators import DTYPES, formulas_on, pairs
from tests.support import agree_with, sample

N = df.symbol("N")
# The compiler, the bytes of a register, and flags. The last two take the portable forms.
SETUPS = {
    "gcc": ("gcc", machine.vector_bytes(), []),
    "clang": ("clang", machine.vector_bytes(), []),
    "gcc-64": ("gcc", 64, []),
    "gcc-16": ("gcc", 16, []),
    "gcc-portable": ("gcc", 32, ["-DDF_PORTABLE_VECTORS"]),
    "clang-portable": ("clang", 16, ["-DDF_PORTABLE_VECTORS"]),
}


@pytest.fixture(params=SETUPS)
def setup(request, monkeypatch):
    compiler, size, flags = SETUPS[request.param]
    if compiler == "clang":
        support.require(compiler)
    monkeypatch.setattr(machine, "vector_bytes", lambda: size)
    with df.config.override(cc=compiler, cpu_flags=flags):
        yield


def in_lanes(graph, lanes):
    """The graph with each vectorised map given some lanes, or with None made scalar."""

    def changed(node):
        if getattr(node, "schedule", None) is not ir.Schedule.VECTOR:
            return None
        return [node.but(lanes=lanes) if lanes else node.but(schedule=ir.Schedule.SEQUENTIAL)]

    return df.Graph(graph.sdfg.with_body(rewrite(graph.sdfg.body, changed)))


def all_vectorized(function, *args):
    """The optimised graph, with every map that can be in lanes, whether that pays or not."""
    graph = df.Graph(build_graph(function, args, {}, True).sdfg).optimize("cpu", threads=1)

    def changed(node):
        is_flat = isinstance(node, ir.Map) and not any(
            x.contains(ir.Scope, ir.Check, ir.While) for x in node.body
        )
        return [node.but(schedule=ir.Schedule.VECTOR)] if is_flat else None

    return df.Graph(graph.sdfg.with_body(rewrite(graph.sdfg.body, changed)))


def statements(function, *args):
    """All the terms in the legal vector code of a function, for registers of 32 bytes."""
    sdfg = df.Graph(build_graph(function, args, {}, True).sdfg).optimize("cpu").sdfg
    maps = [x for x in sdfg.walk() if getattr(x, "schedule", None) is ir.Schedule.VECTOR]
    names = sdfg.fresh_names()
    blocks = (legalized(vector_code(sdfg, x, x.axes[-1], 32, names), 32, names) for x in maps)
    return [term for block in blocks for term in vector.walk(block)]


def of_kind(terms, kind):
    return [term for term in terms if isinstance(term, kind)]


def vector_formulas(dtype):
    """The operators and casts that have a vector form, but for the elementary functions."""
    formulas = formulas_on(dtype)
    if dtype.kind in "iu":
        for name, k in (
            ("floor_divide", 7),
            ("remainder", 7),
            ("floor_divide", 8),
            ("remainder", 8),
        ):
            formulas[f"{name} {k}"] = lambda _, a, b, x=name, k=k: apply(x, a, constant(k, dtype))
    given = [Symbol(x, kind) for x, kind in zip("tab", (np.dtype(bool), dtype, dtype), strict=True)]
    made = {name: formula(*given) for name, formula in formulas.items()}
    is_quick = {name: name not in operators.TRANSCENDENTAL | operators.SPECIAL for name in made}
    chosen = (
        k for k, x in made.items() if isinstance(x, Op) and has_vector_form(x) and is_quick[k]
    )
    return {name: formulas[name] for name in chosen}


def graph_of(inputs, formulas):
    builder = df.Builder()
    given = [builder.argument(f"in{k}", Type(x.dtype)[N]) for k, x in enumerate(inputs)]
    dtypes = [formula(*(operand(x[0]) for x in given)).dtype for formula in formulas]
    outputs = [builder.argument(f"out{k}", Type(dtype)[N]) for k, dtype in enumerate(dtypes)]
    with builder.map(i=N) as i:
        for output, formula in zip(outputs, formulas, strict=True):
            builder.write(output[i], Handle(formula(*(operand(x[i]) for x in given))))
    return builder.graph().lower().apply("vectorize"), dtypes


@pytest.mark.sampled(one_in=13)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_operator_gives_the_bits_of_scalar_code(setup, dtype):
    formulas = vector_formulas(dtype)
    inputs = [np.tile(x, 16) for x in pairs(dtype)]
    if dtype.kind == "b":  # any byte but 0 is true
        inputs[1] = (inputs[1].view(np.uint8) * 6).view(bool)
    graph, dtypes = graph_of(inputs, list(formulas.values()))
    results = []
    for lanes in (None, 4, 16):
        results.append([np.zeros(len(inputs[0]), x) for x in dtypes])
        in_lanes(graph, lanes).compile("cpu", threads=1)(*inputs, *results[-1])
    for name, want, *others in zip(formulas, *results, strict=True):
        is_number = want == want if want.dtype.kind in "fc" else np.ones(len(want), bool)
        for got in others:
            np.testing.assert_array_equal(got, want, name)
            assert got[is_number].tobytes() == want[is_number].tobytes(), name


def mixed_widths(a, b):
    small = (a * 3).astype(np.int8)
    return small + 1, np.where(a > b, small, b), (a > 0) & (b < 0), a.astype(np.float16) * 2


def reductions(a, b):
    return a.sum(), b.max(), (a > b).sum(), (b * 9).astype(np.int16).min(), np.exp(b / 9).sum()


def in_place(a, b):
    a += b
    b[::-1] = a.astype(b.dtype) * 2
    a[a > b] *= 3


def strides(a, b):
    size = len(a) // 3
    packed = np.empty((size, 3), b.dtype)
    for k in df.map[0:size]:
        packed[k, 0], packed[k, 1], packed[k, 2] = b[3 * k + 2], b[2 * k], b[3 * k]
    return packed, a[::-2] * 2, (b * 5).astype(np.int8)[::4] + 1


def complex_numbers(a, b):
    z = (a + 1j * b) * (b - 2j)
    return np.where(a > b, z, 1 / (z + 20)), z.sum(), abs(z) < 1


def swapped_parts(a, b):
    out = np.empty(len(a), complex)
    for k in df.map[0 : len(a)]:
        z = np.empty(1, complex)
        z[0], z.imag[0] = a[k], b[k]
        if len(a) > 3:
            z[0], a[k] = complex(z.imag[0], z.real[0]), 2
        out[k] = z[0]
    return out


def gathers_and_scatters(a, b):
    places, counts = np.argsort(a, kind="stable") // 2, np.zeros(len(a))
    np.add.at(counts, places, b)
    return counts, a[places]


def nested_branches(a, b):
    total, out = 0.0, np.zeros(len(a), np.int16)
    for k in range(len(a)):
        x = a[k]
        if k > 0:
            if a[k - 1] > b[k]:
                x = a[k - 1] + b[(k * 3) % len(a)]
                total += x
            elif k % 3:
                out[k] = k * k - 5
        b[k] = b[k] if x > 0.5 else x
    return total, out


@pytest.mark.sampled(one_in=5)
@pytest.mark.parametrize(
    "function",
    [
        *(mixed_widths, reductions, in_place, strides),
        *(complex_numbers, swapped_parts, gathers_and_scatters, nested_branches),
    ],
)
def test_every_length_of_tail(setup, function):
    def given(size):  # multiples of 1/8, so that no sum is rounded
        a, b = (np.round(sample(size, seed=seed) * 8) / 8 for seed in (1, 2))
        return a, b.astype(np.float32)

    graph = all_vectorized(function, *given(99))
    for lanes in (2, 16):
        compiled = in_lanes(graph, lanes).compile("cpu", threads=1)
        for size in (*range(2, 36), 99):
            agree_with(compiled, function, *given(size))


def between_guard_pages(dtype, size, at_end):
    """An array that begins or ends at a page which cannot be touched."""
    page, itemsize = mmap.PAGESIZE, np.dtype(dtype).itemsize
    memory = mmap.mmap(-1, 3 * page)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (start, start + 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    array = np.frombuffer(memory, dtype, size, 2 * page - size * itemsize if at_end else page)
    array[:] = np.arange(size) % 7
    return array


def at_the_edges(a, places, out):
    for k in df.map[0 : len(out)]:
        if k >= 3 and k < len(a) + 3:
            out[k] = a[k - 3]
        elif places[k] >= 0 and places[k] < len(a):
            out[k] = a[places[k]]
    for k in df.map[0 : len(out)]:
        if k < len(a):
            a[k] += 1
    return a[1::3] * 2


@pytest.mark.sampled(one_in=5)
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_inactive_lanes_touch_no_memory(setup, dtype):
    places, compiled = np.arange(64) * 997 % 101 * 5000 - 5000, None
    for size in (14, 23, 50):
        for at_end in (False, True):
            a, out = between_guard_pages(dtype, size, at_end), np.zeros(64, dtype)
            plain, wanted = a.copy(), out.copy()
            compiled = compiled or all_vectorized(at_the_edges, a, places, out).compile("cpu")
            results = compiled(a, places, out), at_the_edges(plain, places, wanted)
            support.assert_same((results[0], a, out), (results[1], plain, wanted))


def test_elementwise_code_is_whole_vectors():
    terms = statements(
        lambda a, b: np.where(a > 0, np.exp(a) * b, 1).astype("f4"), *[sample(99)] * 2
    )
    assert of_kind(terms, vector.Store)
    assert not of_kind(terms, vector.Gather | vector.Extract)


@pytest.mark.parametrize("reduction", [np.sum, np.max, lambda a: np.count_nonzero(a > 0)])
def test_a_reduction_has_several_accumulators(reduction):
    loops = of_kind(statements(lambda a: reduction(a), sample(10**5)), vector.For)
    assert len({x.register for x in of_kind(loops[0].body, vector.Assign)}) >= 4


def test_a_conditional_store_is_masked():
    def clipped(a, b):
        b[a > 0] = 0

    assert all(x.mask for x in of_kind(statements(clipped, sample(99), sample(99)), vector.Store))
    assert of_kind(statements(clipped, sample(99), sample(99)), vector.Store)


def test_a_masked_sum_ignores_the_other_lanes_and_keeps_the_sign_of_zero():
    def total(a):
        result = -0.0
        for x in a:
            if x <= 0:
                result += x
        return result, np.signbit(result)

    for rest in -0.0, -1.5:
        agree_with(df.program(total), total, np.resize([np.nan, np.inf, rest], 99))


def test_lanes_are_a_power_of_two():
    graph = df.program(lambda a: a + 1).graph(sample(9)).lower()
    with pytest.raises(df.Refused, match="power of two"):
        graph.apply("vectorize", lanes=6)
    assert "vector(32)" in str(graph.apply("vectorize", lanes=32))


def with_each_builtin(a, b, h):
    b[b > 0] = np.sqrt(np.floor(b[b > 0]))
    a[a > 0] = np.exp(np.maximum(a[a > 0], 0.5))
    return h * h


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86's gcc")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_avx_512_needs_no_scalar_stand_ins(compiler, monkeypatch):
    """The processor may lack these instructions, so the assembly is read and not run."""
    if compiler == "clang":
        support.require(compiler)
    monkeypatch.setattr(machine, "vector_bytes", lambda: 64)
    given = sample(99), sample(99, np.float32), sample(99, np.float16)
    code = df.Graph(build_graph(with_each_builtin, given, {}, True).sdfg).optimize("cpu").code()
    command = [compiler, *compilers.portable_flags(), "-march=skylake-avx512", "-S", "-o-", "-xc"]
    command += "-mprefer-vector-width=512", "-fno-tree-slp-vectorize", "-"
    assembly = subprocess.run(
        command, input=code, text=True, capture_output=True, check=True
    ).stdout
    for instruction in ("vsqrtps", "vrndscaleps", r"vfmadd\d+pd", "vcvtph2ps", "vcvtps2ph"):
        assert re.search(rf"{instruction}\s.*zmm", assembly), instruction
    assert re.search(r"vmov\w+\s+%zmm\d+, .*\) ?\{%k\d\}", assembly)
