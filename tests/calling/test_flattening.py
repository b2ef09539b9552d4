"""Arguments whose objects form a graph: shared children, cycles and attributes left unread."""

import collections
import copy
import itertools

import numpy as np
import pytest

import dataflow as df
from dataflow.errors import GuardError
from tests.support import reloaded


class Node:
    def __init__(self, level=1.0, **others):
        self.level, self.field = level, np.arange(3.0) + level
        vars(self).update(others)


def described(value, numbers):
    """Describe a value, with a number for each object that shows which are the same."""
    if isinstance(value, tuple):
        return [described(item, numbers) for item in value]
    if not isinstance(value, Node | list | dict | np.ndarray):
        return pytest.approx(value, rel=1e-12) if isinstance(value, float) else repr(value)
    if id(value) in numbers:
        return "again", numbers[id(value)]
    numbers[id(value)] = len(numbers)
    if isinstance(value, np.ndarray):
        return described(tuple(value.tolist()), numbers)
    held = vars(value) if isinstance(value, Node) else value
    return described(tuple(held.items() if isinstance(held, dict) else held), numbers)


def assert_like_python(compiled, function, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    got, want = compiled(*ours), function(*theirs)
    assert described((ours, got), {}) == described((theirs, want), {})


def exchanges(pairs, rates):
    for rate in rates:
        for source, sink in pairs:
            moved = rate * (source.level - 0.5 * sink.level)
            source.level -= moved
            sink.level += 2 * moved
            sink.field += source.field * moved


def rebinds(pairs, rates):
    (a, b), (c, d) = pairs
    a.field = b.field * rates[0]
    if rates[1] > 0:
        c.level = d.field.sum()
    return d, a.level + b.level


def compares(pairs, rates):
    (a, b), (c, d) = pairs
    return a is b, a is c, d in [b, c]


def copies(pairs, rates):
    (a, b), (c, _) = copy.deepcopy(pairs)
    a.level = 7.0
    return b.level, c.level


@pytest.mark.parametrize("function", [exchanges, rebinds, compares, copies])
def test_one_program_follows_each_way_of_sharing(function):
    program, nodes = df.program(function), [Node(k + 0.5) for k in range(4)]
    for pattern in [(0, 1, 2, 3), (0, 1, 1, 2), (0, 0, 0, 0), (0, 1, 0, 1), (3, 2, 1, 0)]:
        a, b, c, d = (nodes[k] for k in pattern)
        assert_like_python(program, function, [(a, b), (c, d)], np.array([0.1, 0.2]))


def test_a_graph_is_for_the_sharing_that_it_was_built_with(target):
    def bumps(first, second):
        first["count"] += 1
        return second["count"]

    one, other = {"count": 0}, {"count": 0}
    shared = reloaded(df.program(bumps).graph(one, one)).compile(target)
    apart = df.program(bumps).graph(one, other).compile(target)
    assert (shared(one, one), apart(one, other), one) == (1, 0, {"count": 2})
    for compiled, second in [(shared, other), (apart, one)]:
        with pytest.raises(GuardError, match="also earlier among the arguments"):
            compiled(one, second)


def test_a_version_on_disk_is_for_its_sharing_too():
    def bumps(first, second):
        first[0] += 1
        return second[0]

    for is_shared in (True, False, True, False):
        one = [0]
        assert df.program(bumps)(one, one if is_shared else [0]) == is_shared


def test_sharing_needs_no_version_if_nothing_is_changed():
    def total(a, b):
        return a.level + b.level

    program, one = df.program(total, max_versions=1), Node(2.0)
    assert (program(one, one), program(one, Node(3.0))) == (4.0, 5.0)


def ring(count):
    nodes = [Node(k + 0.5) for k in range(count)]
    for node, following in itertools.pairwise([*nodes, nodes[0]]):
        node.next, node.all = following, nodes
    return nodes[0]


def diffuses(first, steps):
    for _ in range(steps):
        for node in first.all:
            node.level += 0.25 * (node.next.level - node.level)
            node.next.field += node.field * 0.5
    return first.next.next


def reads(first, steps):
    return first.next.next.field * steps + first.all[-1].next.level


def relinks(first, steps):
    first.next = first.next.next
    first.next.level *= steps


@pytest.mark.parametrize("function", [diffuses, reads, relinks])
def test_objects_may_refer_to_each_other(function, target):
    program = df.program(function, target=target)
    for count in (3, 1, 2, 3):
        assert_like_python(program, function, ring(count), 4)
    assert program.report.parts[0].graph.sdfg.signature.has_aliases


def test_a_deep_copy_keeps_one_array_as_one():
    def f(pair):
        first, second = copy.deepcopy(pair)
        first[0] = 5.0
        return second[0]

    program, a = df.program(f), np.ones(3)
    assert program((a, a.copy())) == 1.0
    with pytest.raises(df.UnsupportedError, match="one object"):
        program((a, a))


ODD = [
    np.array([None, "text"]),
    np.arange(3, dtype=">f8"),
    np.ma.masked_less(np.arange(3.0), 1),
    {1, 2},
    collections.deque([1.0]),
    collections.Counter("ab"),
]


@pytest.mark.parametrize("odd", ODD, ids=range(len(ODD)))
def test_an_attribute_that_is_not_read_may_be_anything(odd):
    def steps(node):
        node.level += 1
        node.field *= node.level
        node.scratch = None

    df.program(steps)(node := Node(odd=odd, scratch=odd))
    assert node.odd is odd and node.scratch is None
    assert (node.level, node.field.tolist()) == (2.0, [2.0, 4.0, 6.0])


@pytest.mark.parametrize(
    "use",
    [
        lambda node: node.odd,
        lambda node: isinstance(node.odd, np.ndarray),
        lambda node: vars(node)["odd"] is None,
        lambda node: copy.copy(node),
        lambda node: copy.deepcopy(node),
        lambda node: print(copy.copy(node)),
    ],
)
def test_such_an_attribute_is_refused_where_it_is_used(use):
    with pytest.raises(df.UnsupportedError) as raised:
        df.program(use)(Node(odd=ODD[0]))
    assert raised.value.source.file == __file__
