"""The sixteen patterns of view removal, then the harder cases that they miss."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir.states import boundary
from tests.graphs import M, N, building, counting, features, indices, lowered, nodes, traced
from tests.support import agree_with, refuses, sample

i, j, k = map(ir.Index.of, "ijk")

# The base's shape, a chain of views, whether the last is written, and the index into the base.
# Each step runs on a NumPy array and on a builder's handle alike.
PATTERNS = {
    "view_slice_detect_simple": ((1, 1), [lambda a: a[0, 0:1]], True, (0, i)),
    "simple_slice_view": ((10,), [lambda a: a[2:8]], False, (i + 2,)),
    "reshape_view": ((9,), [lambda a: a.reshape(3, 3)], False, (3 * i + j,)),
    "squeeze_view": ((1, 8), [lambda a: a[0, :]], True, (0, i)),
    "view_chain": ((20,), [lambda a: a[4:12], lambda a: a[1:7]], False, (i + 5,)),
    "unsqueeze_view": ((8,), [lambda a: a[None, :, None]], True, (j,)),
    "write_view": ((12,), [lambda a: a[3:9]], True, (i + 3,)),
    "column_view": ((6, 8), [lambda a: a[:, 2]], False, (i, 2)),
    "column_view_w_offset": ((6, 8), [lambda a: a[2:, 2]], False, (i + 2, 2)),
    "strided_column_view": ((8, 6), [lambda a: a[::2, 3]], False, (2 * i, 3)),
    "flatten_view": ((4, 5), [lambda a: a.reshape(20)], False, (i // 5, i % 5)),
    "permutation_square": ((4, 4), [lambda a: a.T], False, (j, i)),
    "permutation_3d": ((2, 3, 4), [lambda a: a.transpose(1, 2, 0)], True, (k, i, j)),
    "same_rank_reshape": (
        (4, 6),
        [lambda a: a.reshape(6, 4)],
        False,
        ((4 * i + j) // 6, (4 * i + j) % 6),
    ),
    "partial_reshape": (
        (20,),
        [lambda a: a[5:15], lambda a: a.reshape(2, 5)],
        False,
        (5 + 5 * i + j,),
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name):
    shape, chain, is_written, expected = PATTERNS[name]

    def viewed(a, named=lambda view: view):
        for step in chain:
            a = named(step(a))
        return a

    def reference(a, b):
        target, source = (viewed(a), b) if is_written else (b, viewed(a))
        target[...] = source * 2

    extents = viewed(counting(*shape)).shape
    builder, a, b = building(a=shape, b=extents)
    view = viewed(a, lambda view: builder.view("view", view))
    with builder.map(**dict(zip("ijk", extents, strict=False))) as point:
        target, source = (view, b) if is_written else (b, view)
        builder.write(target[point], source[point] * 2)
    graph = builder.graph()
    assert features(graph) == {"view"}
    assert indices(graph.apply("remove_views"), "a") == [expected]
    lowered(graph, reference, counting(*shape), sample(extents))


def test_pattern_view_array_array():
    builder, a = building(a=(2, 10))
    view = builder.view("view", builder.temporary("tmp", df.float64[20]).reshape(2, 10))
    builder.copy(view, a)
    builder.returns(view[1, 1])
    assert indices(builder.graph().apply("remove_views"), "tmp")[-1] == (11,)
    lowered(builder.graph(), lambda a: a[1, 1], counting(2, 10))


def test_pattern_read_slice():
    builder, a, b = building(a=12, b=10)
    with builder.loop(i=10) as step:
        x, y, z = (builder.view("view", a[start : start + 10]) for start in range(3))
        builder.write(b[step], x[step] + y[step] + z[step])
    builder.returns(b)
    expected = lambda a, b: np.add(a[:-2] + a[1:-1], a[2:], out=b)  # noqa: E731
    result = lowered(builder.graph(), expected, sample(12), sample(10))
    assert indices(result, "a") == [(i,), (i + 1,), (i + 2,)]


def test_pattern_noop_no_views():
    graph = traced(lambda a: a * 2, counting(10))
    assert graph.matches("remove_views") == []
    with pytest.raises(df.Refused, match="nothing to change"):
        graph.apply("remove_views")


def test_pattern_multiple_views_same_state():
    builder, a, b = building(a=20, b=5)
    low, high = builder.view("low", a[0:5]), builder.view("high", a[10:15])
    with builder.map(i=5) as point:
        builder.write(b[point], low[point] - high[point])
    builder.returns(b)
    expected = lambda a, b: np.subtract(a[:5], a[10:15], out=b)  # noqa: E731
    result = lowered(builder.graph(), expected, sample(20), sample(5))
    assert indices(result, "a") == [(i,), (i + 10,)]


def test_pattern_view_in_interstate_edge():
    builder, a = building(a=(4, 5))
    builder.returns(builder.let("s", builder.view("flat", a.reshape(20))[7]))
    result = lowered(builder.graph(), lambda a: a.reshape(20)[7], counting(4, 5))
    assert indices(result, "a") == [(1, 2)]


def without_views(function, *args):
    graph = traced(function, *args)
    assert "view" in features(graph)
    return lowered(graph, function, *args)


def test_symbolic_reshape():
    builder, a, b = building(a=(N, M), b=(M, N))
    view = builder.view("view", a.reshape(M, N))
    with builder.map(i=M, j=N) as point:
        builder.write(b[point], view[point])
    for n, m in ((4, 6), (1, 3), (0, 2)):
        args = counting(n, m), sample((m, n))
        result = lowered(builder.graph(), lambda a, b: np.copyto(b, a.reshape(b.shape)), *args)
    flat, columns = ir.Index.of("N") * i + j, ir.Index.of("M")
    assert indices(result, "a") == [(flat // columns, flat % columns)]


@pytest.mark.parametrize(
    "part, aliases",
    [(lambda a: a[:, ::2], True), (lambda a: a[:, :3], False), (lambda a: a.T, False)],
)
def test_non_contiguous_reshape(part, aliases):
    def function(a):
        flat = part(a).reshape(-1)
        flat[4] = -1
        return flat

    result = without_views(function, a := counting(4, 6))
    assert np.shares_memory(result.run(a), a) == aliases


def test_non_rectangular_range():
    def function(a, b):
        b[:] = a.reshape(-1)[3:8]
        a.reshape(-1)[3:8] *= 2

    without_views(function, counting(4, 5), sample(5))


def test_negative_step():
    builder, a, b = building(a=N, b=N)
    view = builder.view("view", a[::-1])
    with builder.map(i=N) as point:
        builder.write(b[point], view[point])
    result = lowered(builder.graph(), lambda a, b: np.copyto(b, a[::-1]), counting(5), sample(5))
    assert indices(result, "a") == [(ir.Index.of("N") - 1 - i,)]


def test_other_dtype_of_equal_size_is_a_bit_cast():
    def function(a):
        bits = a.view(np.int64)
        bits[0] = bits[0] + 1
        return bits >> 52

    result = without_views(function, sample(4))
    assert nodes(result, ir.Tasklet)[0].output.container == "a"


def test_other_dtype_real_and_imag_are_components():
    def function(a):
        a.imag[1:] = a.real[1:] * 2

    without_views(function, sample(4, complex))


def test_other_dtype_of_another_size_is_refused():
    refuses(lambda a: a.view(np.int16) + 1, sample(4))


def test_control_flow():
    def function(counts, out):
        v = counts[::-1]
        if v[0] > 2:
            out[0] = 1
        for step in range(v[1]):
            out[step] += 2
        for step in df.map[0 : v[2]]:
            out[step] *= 3
        while v[3] > 0:
            v[3] -= 1
            out[1] += 1

    without_views(function, np.array([2, 3, 4, 5]), sample(6))


def test_changing_symbols():
    def function(a, start):
        for _ in range(3):
            view = a[start : start + 2]
            start += 2
            view[0] = start

    without_views(function, sample(10), 1)


def test_map_scopes():
    builder, a = building(a=(4, 6))
    turned = builder.view("turned", a.T)
    with builder.map(i=6) as outer:
        column = builder.view("column", turned[outer, 1:])
        with builder.map(j=3) as inner:
            builder.write(column[inner], outer - inner)
    result = lowered(builder.graph(), None, sample((4, 6)))
    assert indices(result, "a") == [(j + 1, i)]
    ((outside, is_written),) = boundary(result.sdfg, result.sdfg.body[0])
    assert is_written and outside.container == "a" and outside.size == 18


def test_nested_graphs():
    builder, a = building(a=(N, M))
    with builder.map(i=N) as row:
        view = builder.view("view", a[row, ::-1])
        with builder.nested(), builder.nested(), builder.map(j=M) as column:
            builder.write(view[column], row + column)
    result = builder.graph().apply("remove_views")
    assert len(nodes(result, ir.Nested)) == 2
    assert indices(result, "a") == [(i, ir.Index.of("M") - 1 - j)]
    agree_with(result.run, builder.graph().run, sample((2, 3)))


def test_library_operands():
    def function(a, b):
        return a.T @ b[:, 1:]

    result = without_views(function, *(args := (sample((3, 4)), sample((3, 6), seed=1))))
    (product,) = nodes(result, ir.Library)
    assert [(m.container, len(m.shape)) for m in product.operands] == [("a", 2), ("b", 2)]
    assert not nodes(result, ir.Copy)
    agree_with(result.compile(), function, *args)


def test_returned_view():
    result = without_views(lambda a: a.T[::-1, 1:], a := counting(3, 4))
    assert np.shares_memory(result.run(a), a)
    assert not nodes(result, ir.Allocate)


def test_aliasing():
    def function(a):
        flat, turned = a.reshape(-1), a.T
        before = flat[1]
        turned[1, 0] = 50
        after = flat[1]
        flat[1] = 60
        return before, after, turned[1, 0]

    without_views(function, counting(3, 3))
