"""Branches, loops, assignments, and variables that change type, rank or buffer."""

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from dataflow.ir.nodes import Loop
from tests.support import agree, agree_or_raise, agree_raising, refuses, sample


@pytest.mark.parametrize("wanted", [8, 3])
@pytest.mark.parametrize("size", [0, 4])
def test_break_continue_and_else(wanted, size):
    def search(a, wanted):
        skipped = 0
        for i in range(len(a)):
            if a[i] < 2:
                skipped += 1
                continue
            if a[i] == wanted:
                break
        else:
            i = -1
        return i, skipped

    agree(search, np.array([1, 4, 8, 8])[:size], wanted)


@pytest.mark.parametrize("start", [1, 6, 27])
def test_while_with_else(start):
    def collatz(x):
        steps = 0
        while x != 1:
            if (steps := steps + 1) > 20:
                break
            x = x // 2 if x % 2 == 0 else 3 * x + 1
        else:
            steps = -steps
        return steps, x

    agree(collatz, start)


def test_a_while_test_that_assigns():
    def halve(x):
        count = 0
        while (x := x // 2) > 2:
            count += 1
        else:
            count += 100
        return x, count

    agree(halve, 77)
    agree(halve, 1)


@pytest.mark.parametrize("limit", [0.5, 9.0])
def test_early_return_keeps_earlier_writes(limit):
    def clear(a, limit):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] > limit:
                    return i, j
                a[i, j] = 0
        return None

    agree(clear, sample((3, 4)), limit)


class Diverged(ArithmeticError):
    pass


@pytest.mark.parametrize("x", [-1, 0, 1, 2, 3])
def test_assert_and_raise(x):
    def checked(x):
        assert x >= 0, f"{x} is negative"
        if x == 1:
            raise Diverged("no", x)
        if x == 2:
            raise KeyError from None
        return 6 // x

    agree_or_raise((AssertionError, Diverged, KeyError, ZeroDivisionError), checked, x)


def test_every_form_of_assignment():
    def assign(a, m):
        x = y = a[0]
        (p, q), [r, *rest] = (x, y + 1), (1, 2, 3)
        first, *middle, last = a
        u, v = m
        a[0], a[1] = a[1], a[0]
        k: int = 2
        k, a[k] = 3, 9.0
        m[0] *= 2
        del x
        return p, q, r, rest, first, middle, last, u, v, k

    agree(assign, sample(4), sample((2, 3)))
    agree_raising(ValueError, assign, sample(4), sample((3, 3)))


def test_assigning_to_attributes_of_arrays():
    def assign(z):
        z.real *= 2
        z.imag = 1

    agree(assign, sample(3, np.complex128))


@pytest.mark.parametrize("n", [0, 3])
def test_variables_that_change(n):
    def change(a, n):
        total, previous, u, v = 0, None, a, a * 2
        for _ in range(n):
            total += u[0]
            if previous is not None:
                v = v + previous
            previous = u
            u, v = v, u
        x = a if n else a[None].astype(np.float32)
        return total, u, v, x * 2

    agree(change, sample(3), n)


@pytest.mark.parametrize("n", [0, 2])
def test_an_unbound_variable(n):
    def last(n):
        for i in range(n):
            x = 1.5 if i else 1
        return x

    agree_or_raise(UnboundLocalError, last, n)


def test_an_array_that_shrinks():
    def fold(a):
        while len(a) > 1:
            a = a[: len(a) // 2] + a[len(a) // 2 : len(a) // 2 * 2]
        return a

    agree(fold, sample(11))


def test_boolean_operators_give_operands():
    def logic(x, y):
        return x and y, x or y, not x, 0 <= x < y <= 9, x in (0, 4), y not in {1, 7}

    for x, y in (4, 7), (0, 5), (0.0, 2.5):
        agree(logic, x, y)


@pytest.mark.parametrize("mode", ["a", "c", None, 1, 2])
def test_match_on_constants(mode):
    def choose(mode, x):
        match mode:
            case "a" | None:
                return x
            case 1 if x[0] > 0:
                return -x
            case _:
                return 0

    agree(choose, mode, sample(2))


def test_imports_and_errstate():
    def inside(x):
        import math
        from math import sqrt as root

        with np.errstate(all="ignore"):
            return math.sin(root(x))

    agree(inside, 2.0)


def test_map_with_updates():
    def kernel(a, b, counts, idx):
        total = 0
        for i, j in df.map[0 : a.shape[0], 0 : a.shape[1]]:
            b[j, i] = 2 * a[i, j]
            total += a[i, j]
        for k in df.map[0 : len(idx)]:
            counts[idx[k]] += 1
        return total

    for rows in (0, 3):
        agree(kernel, sample((rows, 2)), np.zeros((2, rows)), np.zeros(3), np.array([0, 2, 2]))


def test_map_that_may_conflict_runs_in_order():
    def scatter(a, idx):
        for k in df.map[0 : len(idx) : 1]:
            a[idx[k]] = k

    agree(scatter, np.zeros(3), np.array([1, 1, 0]))


def test_map_with_an_offset_from_the_data():
    def shift(a, starts):
        start, result = int(starts[0]), np.zeros(len(a))
        for k in df.map[start : len(a)]:
            result[k - start] = a[k]
        return result

    def wraps_for_other_data(a):
        start, result = len(a[a > 0]) // 2, np.zeros(len(a))
        for k in df.map[len(a) : len(a) + start]:
            result[k - start] = k
        return result

    agree(shift, sample(5), np.array([2]))
    assert not has_loops(shift, sample(5), np.array([2]))
    agree(wraps_for_other_data, sample(6))


def test_map_whose_variables_are_named_again():
    def double(a):
        for i in df.map[0 : len(a)]:
            row = 2 * a[i]
            a[i] = row
        return [row.sum() for row in (a[0], a[1])], (lambda i: i)(1)

    agree(double, sample((3, 2)))
    assert not has_loops(double, sample((3, 2)))


def has_loops(function, *args):
    return any(isinstance(node, Loop) for node in build_graph(function, args, {}).sdfg.walk())


def test_map_that_conflicts_is_refused():
    def shift(a):
        for i in df.map[1 : len(a)]:
            a[i] = a[i - 1]

    refuses(shift, sample(4), match="conflict")


def test_refusals_give_advice():
    def catches(x):
        try:
            return 1 / x
        except ZeroDivisionError:
            return 0

    def sets_global(x):
        global LAST
        LAST = x

    def traps(x):
        with np.errstate(divide="raise"):
            return 1 / x

    refuses(traps, sample(2), match="errstate")
    assert "`if`" in refuses(catches, 1, match="`try`").advice
    refuses(sets_global, 1, match="global variable `LAST`")


def test_a_refusal_shows_the_chain_of_calls():
    def inner(x):
        return open(x)  # noqa: SIM115

    def middle(x):
        return [inner(x) for _ in range(2)]

    def outer(x):
        return middle(x)

    error = refuses(outer, 1, match="open")
    assert [call.text.split()[1][:7] for call in error.calls] == ["[inner(", "middle("]
    assert str(error).count("called from") == 2


def test_a_long_body_is_not_repeated_for_each_number_of_a_list():
    def sweep(a, rates):
        totals = []
        for rate in rates:
            b = np.cumsum(np.sin(a * rate) + np.roll(a, 1))
            totals.append((np.std(b) + np.max(np.diff(b)), rate))
        return np.array(totals), rate

    def size(count):
        return len(list(df.program(sweep).graph(sample(5), [0.5] * count).sdfg.walk()))

    agree(sweep, sample(5), [0.1 * k for k in range(12)])
    assert size(24) < 1.5 * size(12)


def test_a_loop_that_is_known_never_to_run():
    def later_rows(a):
        for row in a[1:]:
            a[0] += np.indices(row.shape)[0]
        return np.unique(a.T, axis=0)

    agree(later_rows, sample((1, 3), int))


def test_an_exception_without_a_message_has_no_arguments():
    def positive(a):
        if a[0] <= 0:
            raise ValueError

    with pytest.raises(ValueError) as raised:
        df.program(positive)(np.zeros(3))
    assert raised.value.args == ()
