"""Past each limit on a function, the refusal names it, and raising the setting helps."""

import inspect
import runpy
import sys

import numpy as np
import pytest

import dataflow as df
from tests.support import agree_with, as_written

X = np.arange(4.0)


@pytest.fixture
def defined(tmp_path):
    def defined(*lines):
        (path := tmp_path / "generated.py").write_text("\n".join(lines))
        return runpy.run_path(path)["f"]

    return defined


def helpers(count, call):
    yield "def g0(a): return a + 1"
    yield from (f"def g{k + 1}(a): return {call.replace('g', f'g{k}')}" for k in range(count))
    yield f"def f(a): return g{count}(a)"


def loops(depth):
    yield "def f(a):\n s = 0"
    yield from (f"{' ' * k} for _ in range(len(a)):" for k in range(depth))
    yield f"{' ' * depth} s += a[0]\n return s"


ENDLESS = {
    "inlining": [*helpers(30, "g(g(a))")],
    "inlining of no work": ["\n".join(helpers(30, "g(g(a))")).replace("a + 1", "a")],
    "unrolling": ["T = (1,) * 999", "def f(a): return sum(i for i in T for j in T for k in T)"],
    "loops that are each interpreted twice": [*loops(19)],
}


@pytest.mark.parametrize("name", ENDLESS)
def test_what_would_take_days_to_trace(defined, name):
    with pytest.raises(df.UnsupportedError, match="limit of 300 .the setting max_nodes") as raised:
        df.program(defined(*ENDLESS[name]), max_nodes=300)(X)
    assert raised.value.source.file.endswith("generated.py")


def test_a_long_condition_takes_no_more_than_its_length(defined):
    tests = [f"n > {k}" for k in range(-20, 0)] + [f"a[0] > {k}" for k in range(-20, 0)]
    f = defined(f"def f(a, n): return {' and '.join(tests)}")
    with df.config.override(max_nodes=500):
        for n in (1, -5):
            agree_with(as_written(f), f, X, n)


def stacked(a):
    for k in range(300):
        a[0] += np.expand_dims(a, k % 2).shape[0]


def spread(a):
    return len((*range(300), a))


@pytest.mark.parametrize("function", [stacked, spread])
def test_the_limit_on_unrolling_one_loop(function):
    with pytest.raises(df.UnsupportedError, match="300 items.* 256 .the setting max_unroll"):
        df.program(function).graph(X)
    with df.config.override(max_unroll=300):
        agree_with(as_written(function), function, X)


def test_the_order_of_a_difference_is_unrolling_too():
    with pytest.raises(df.UnsupportedError, match="300 items.* 256 .the setting max_unroll"):
        df.program(lambda a: np.diff(a, 300)).graph(X)


@pytest.mark.parametrize("name, option", [("peel", "count"), ("unroll_and_jam", "factor")])
def test_a_transformation_writes_out_only_so_many_iterations(name, option):
    graph = df.program(lambda a: a.sum(axis=1)).graph(np.ones((9, 9))).simplify().lower()
    with pytest.raises(ValueError, match="64, not 65"):
        graph.apply(graph.matches(name)[0], **{option: 65})


def tallied(k):
    counts, pairs = [0] * 30_000, (k, 2) * 30_000
    counts[k] += 1
    return sum(counts) + sum(pairs), len(pairs), pairs[-2], np.array([0.5] * 30_000).sum()


def test_a_long_repetition_is_made_at_run_time():
    agree_with(df.program(tallied), tallied, 7)


def last(items):
    return items[-1]


def test_a_long_list_in_the_place_of_an_array():
    items = [*range(1024), 1024.0]  # of two types, so that they are not like items
    for call in (df.program(last), df.program(last).graph):
        with pytest.raises(df.UnsupportedError, match="1025 .* 1024 .*max_arguments") as raised:
            call(items)
        assert (raised.value.source.file, "asarray" in raised.value.advice) == (__file__, True)
    assert df.program(last, max_arguments=1025)(items) == 1024


def test_data_that_has_no_bottom():
    endless, deep = [], [1.0]
    endless.append(endless)
    for _ in range(sys.getrecursionlimit()):
        deep = [deep]
    assert df.program(last)(endless) is endless
    calls = [(last, deep), (lambda k: k + len(deep), 1), (lambda k: k + len(endless), 1)]
    for function, given in calls:
        with pytest.raises(df.UnsupportedError, match="nested past"):
            df.program(function)(given)


DEEP = {
    "calls": [*helpers(80, "g(a)")],
    "terms": ["def f(a): return " + " + ".join(["a[1]"] * 700)],
    "branches": [
        "def f(a):\n x = a[1]\n if x < 0: return 0.0",
        *(f" elif x == {k}: x += 1" for k in range(200)),
        " return x",
    ],
}


@pytest.fixture
def recursion_limit():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield sys.setrecursionlimit
    sys.setrecursionlimit(before)


@pytest.mark.parametrize("name", DEEP)
def test_deep_source(defined, recursion_limit, name):
    f = defined(*DEEP[name])
    with pytest.raises(df.UnsupportedError, match="(?s)limit of 1000.*sys.setrecursionlimit"):
        df.program(f)(X)
    recursion_limit(4000)
    agree_with(as_written(f), f, X)


def test_a_graph_too_deep_for_its_passes(defined, recursion_limit):
    recursion_limit(4000)
    graph = df.program(defined(*DEEP["branches"])).graph(X)
    recursion_limit(1000)
    with pytest.raises(df.UnsupportedError, match="recursion limit"):
        graph.optimize()


def test_a_deep_function_does_not_rule_out_its_neighbours(defined, recursion_limit):
    f = defined(DEEP["terms"][0].replace("def f", "def g"), "def f(a): return a + 1")
    agree_with(as_written(f), f, X)


def calling(a):
    return (lambda b, c=abs(-2): b * c)(a)  # noqa: B008


def test_the_compilers_own_stack_never_becomes_the_programs_error(recursion_limit):
    df.program(calling).graph(X)
    depth, outcomes = len(inspect.stack(0)), set()
    for room in range(40, 120):
        recursion_limit(depth + room)
        try:
            graph = df.program(calling).graph(X)
        except df.UnsupportedError as error:
            outcomes.add("recursion limit" in error.cause and "refused")
            continue
        finally:
            recursion_limit(1000)
        outcomes.add(np.array_equal(graph.run(X), 2 * X) and "right")
    assert outcomes == {"refused", "right"}


SCALE = 1


def labelled(a, label):
    return a * SCALE


def test_the_limit_on_versions(monkeypatch):
    program = df.program(labelled)
    with df.config.override(max_versions=2):
        for label in "abab":
            program(X, label)
        with pytest.raises(df.UnsupportedError, match="2 .the setting max_versions") as raised:
            program(X, "c")
        assert raised.value.source.file == __file__
        assert np.array_equal(program(X, "a"), X)
        monkeypatch.setitem(globals(), "SCALE", 2)
        assert np.array_equal(program(X, "c"), 2 * X)


def depth_of(n):
    return 1 + depth_of(n - 1) if n else 0


def root(x):
    return x**0.5


def squared(n):
    return n * n


@pytest.mark.parametrize(
    "function, within, past, error",
    [
        (depth_of, 300, 10**6, RecursionError),
        (root, 4.0, -4.0, ValueError),
        (squared, 2**31, 2**32, OverflowError),
    ],
)
def test_a_limit_that_shows_at_run_time_is_a_named_error(function, within, past, error):
    program = df.program(function)
    with pytest.raises(error):
        program(past)
    assert program(within) == function(within)


def test_a_programs_own_recursion_error_is_no_refusal():
    with pytest.raises(RecursionError):
        df.program(depth_of).graph(1).profile(10**6)


def test_a_counter_past_64_bits_is_not_cut_down():
    with pytest.raises(df.UnsupportedError, match="64 bits"):
        df.program(lambda k: [i % 7 for i in range(2**63, 2**63 + 3)][k])(1)
    last = df.program(lambda n: range(n)[-1])
    assert last(np.uint64(5)) == 4
    with pytest.raises(OverflowError):
        last(np.uint64(2**63 + 5))
