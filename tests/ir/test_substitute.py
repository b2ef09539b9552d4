"""Replacing a variable, and collecting an array's indices."""

import numpy as np
import pytest

from dataflow import ir
from dataflow.ir import collect_indices, replace_variable

i, j, k, n, zero = map(ir.Index.of, [*"ijkn", 0])
A, B = (ir.Container.dense(name, np.dtype(float), (n, n)) for name in "AB")
COPY = ir.Tasklet(B[i, j], A[i, j])


def loop(name, stop, *body):
    return ir.Loop((ir.Axis(name, zero, stop),), body)


def test_an_index_equals_only_the_integer_that_it_is():
    assert i - i == 0 and i != 0 and None not in [i, zero]


def test_with_an_array_only_its_indices_change():
    result = replace_variable(COPY, "i", 0, array="A")
    assert (result.output, result.value) == (B[i, j], A[zero, j])
    assert replace_variable(COPY, "i", 0, array="B").output == B[zero, j]


def test_without_an_array_bounds_and_conditions_change_too():
    result = replace_variable(loop("j", i, ir.Branch(ir.apply("less", i, j), (COPY,))), "i", k + 1)
    (branch,) = result.body
    assert (result.axis.stop, branch.condition) == (k + 1, ir.apply("less", k + 1, j))
    assert branch.then[0].output == B[k + 1, j]


def test_it_is_one_pass():
    assert replace_variable(A[i, j], "i", i + 1) == A[i + 1, j]


def test_a_loops_own_variable_is_renamed():
    result = replace_variable(loop("i", n, COPY), "i", "k")
    assert (result.axis.name, result.body[0].output) == ("k", B[k, j])


def test_a_later_axis_follows_the_renamed_one():
    nest = ir.Map((ir.Axis("i", zero, n), ir.Axis("j", zero, i)), (COPY,))
    assert replace_variable(nest, "i", "k").axes == (ir.Axis("k", zero, n), ir.Axis("j", zero, k))


def test_shadowing_is_respected():
    inner, hidden = loop("i", i, COPY), ir.Let("i", n)
    result = replace_variable(loop("j", n, COPY, inner, hidden, COPY), "i", 3)
    first, inner, _, last = result.body
    assert (first.output.index, inner.axis.stop) == ((3, j), 3)
    assert inner.body[0].output == last.output == B[i, j]


@pytest.mark.parametrize(
    "node",
    [
        loop("j", n, COPY),
        loop("i", n, loop("j", n, COPY)),
        ir.Nested("block", (ir.Let("j", n), COPY)),
        ir.Map((ir.Axis("j", zero, n), ir.Axis("k", zero, i)), ()),
        loop("i", n, COPY),
    ],
)
def test_capture_is_refused(node):
    with pytest.raises(ValueError, match="j would be captured"):
        replace_variable(node, "i", j)


def test_collecting_keeps_order_and_duplicates():
    total = ir.apply("add", ir.apply("add", A[i, j], A[zero, j]), B[j, i])
    assert collect_indices(total, "A") == [(i, j), (zero, j)]
    assert collect_indices(ir.apply("add", total, A[i, j]), "A") == [(i, j), (zero, j), (i, j)]


def test_collecting_finds_a_read_that_makes_anothers_index():
    position = ir.Let("k", ir.cast(A[i, i], np.dtype(np.int64)))
    assert collect_indices(loop("i", n, position, ir.Tasklet(B[i, i], B[k, k])), "A") == [(i, i)]


def test_collecting_writes_is_an_option():
    node = loop("i", n, ir.Tasklet(A[i, j], A[j, i]))
    assert collect_indices(node, "A") == [(j, i)]
    assert collect_indices(node, "A", writes=True) == [(j, i), (i, j)]
