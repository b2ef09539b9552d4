"""Whatever a function reads from outside is watched, or refused."""

import abc
import builtins
import collections
import contextlib
import dataclasses
import enum
import math
import sys
import types
from unittest import mock

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from tests.support import agree, assert_same, refuses, sample

X = sample(3)


def assert_noticed(function, change):
    """The result changes in Python, the watches tell, and a new graph has the new result."""
    before, watches = function(X), build_graph(function, (X,), {}).watches
    agree(function, X)
    assert watches.unchanged()
    with change() or contextlib.nullcontext():
        assert not np.array_equal(function(X), before)
        assert not watches.unchanged()
        agree(function, X)


class Options(dict):
    __getattr__ = dict.__getitem__

    def doubled(self, key):
        return 2 * self[key]


class Row(list):
    pass


MAPPINGS = [
    collections.OrderedDict,
    collections.Counter,
    Options,
    lambda items: collections.defaultdict(float, items),
]


@pytest.mark.parametrize("make", MAPPINGS)
@pytest.mark.parametrize(
    "read",
    [
        lambda table: table["a"],
        lambda table: table.get("b", 0),
        lambda table: sum(table.values()),
        lambda table: len(table) + ("b" in table),
        lambda table: sum(len(key) * value for key, value in table.items()),
        lambda table: (lambda a, b=0: a + b)(**table),
        lambda table: dict(table)["a"] + isinstance(table, collections.OrderedDict),
    ],
)
def test_mappings(make, read):
    table = make({"a": 1.0})
    assert_noticed(
        lambda x: x * read(table), lambda: dict.update(table, a=3.0) or table.update(b=1)
    )


def test_what_mappings_have_of_their_own():
    options, counts = Options(gain=X, nested={"k": 1}), collections.Counter("aab")
    order, lazy = collections.OrderedDict(a=1, b=2), collections.defaultdict(list)
    assert_noticed(
        lambda x: options.doubled("gain") * options.nested["k"], lambda: options.nested.update(k=2)
    )
    assert_noticed(lambda x: x * counts["z"], lambda: counts.update("z"))
    assert_noticed(lambda x: x * list(order.values())[0], lambda: order.move_to_end("a"))
    refuses(lambda x: lazy["new"], X, match="defaultdict lacks")
    assert not lazy


@pytest.mark.parametrize("make", [Row, collections.deque])
@pytest.mark.parametrize("read", [sum, len, np.sum, lambda row: row[-1], lambda row: 5.0 in row])
def test_sequences(make, read):
    row = make([1.0, 2.0])
    assert_noticed(lambda x: x * read(row), lambda: row.append(5.0))


@pytest.mark.parametrize("view", [dict.keys, dict.values, types.MappingProxyType])
def test_views(view):
    seen = view(table := {1: 2})
    assert_noticed(lambda x: x * sum(seen), lambda: table.update({3: 4}))


def test_sets_and_the_types_of_keys():
    members, table = {1}, {0: 1.0}
    assert_noticed(lambda x: x * (2 in members) + isinstance(members, set), lambda: members.add(2))
    assert_noticed(
        lambda x: isinstance(list(table)[0], int), lambda: table.clear() or table.update({0.0: 1.0})
    )


@pytest.mark.parametrize(
    "thing",
    [
        collections.UserDict({0: 1}),
        collections.ChainMap({0: 1}),
        collections.UserList([1]),
        bytearray(1),
        memoryview(b"a"),
    ],
)
def test_what_cannot_be_watched_is_refused(thing):
    for function in (
        lambda x: thing[0],
        lambda x: len(thing),
        lambda x: not thing,
        lambda x: 0 in thing,
    ):
        refuses(function, X)


def test_objects_and_classes():
    class Base:
        k = 1.0

    class Other:
        k = 2.0

    class Thing(Base):
        pass

    class Level(enum.Enum):
        LOW = 1

    @dataclasses.dataclass
    class Box:
        k: float = 1.0

    thing, interface = Thing(), abc.ABCMeta("Interface", (), {})
    assert_noticed(lambda x: thing.k, lambda: setattr(Thing, "__bases__", (Other,)))
    assert_noticed(lambda x: thing.k, lambda: setattr(thing, "__class__", Base))
    assert_noticed(lambda x: thing.k, lambda: setattr(thing, "__dict__", {"k": 7.0}))
    assert_noticed(lambda x: bool(thing), lambda: setattr(Base, "__len__", lambda self: 0))
    assert_noticed(
        lambda x: isinstance(thing, interface), lambda: interface.register(Base) and None
    )
    assert_noticed(lambda x: Box().k, lambda: setattr(Box.__init__, "__defaults__", (2.0,)))
    Level.gain = 1.0
    assert_noticed(lambda x: Level.gain, lambda: setattr(Level, "gain", 2.0))


def imports(x):
    import plugin

    return plugin.k


def test_patched_libraries(monkeypatch):
    vectorized = np.vectorize(lambda v: v + 1)
    assert_noticed(lambda x: np.exp(x), lambda: mock.patch("numpy.exp", lambda x: x))
    assert_noticed(lambda x: np.linalg.norm(x), lambda: mock.patch("numpy.linalg.norm", len))
    assert_noticed(lambda x: math.tau, lambda: mock.patch("math.tau", 6.0))
    assert_noticed(lambda x: divmod(7, 2), lambda: mock.patch.object(builtins, "divmod", min))
    assert_noticed(lambda x: vectorized(x), lambda: setattr(vectorized, "pyfunc", lambda v: v))
    first, second = types.ModuleType("plugin"), types.ModuleType("plugin")
    first.k, second.k = 1, 2
    monkeypatch.setitem(sys.modules, "plugin", first)
    assert_noticed(imports, lambda: monkeypatch.setitem(sys.modules, "plugin", second))


def test_a_call_follows_a_patch_and_its_end():
    def function(x):
        return np.sqrt(x * x)

    program = df.program(function)
    program(X)
    with mock.patch("numpy.sqrt", np.negative):
        assert_same(program(X), function(X))
    assert_same(program(X), function(X))


def test_guards_compare_the_types_of_keys():
    def keys(table):
        return np.array(list(table))

    program = df.program(keys)
    for table in ({0: 1.0}, {0.0: 1.0}, {False: 1.0}, {(0,): 1.0}, {(0.0,): 1.0}):
        assert_same(program(table), keys(table))


def test_an_argument_that_turns_out_to_be_a_global_too():
    shared = {"t": 0}

    def advance(state):
        state["t"] += 1
        return shared["t"]

    program = df.program(advance)
    assert program({"t": 0}) == 0
    with pytest.raises(df.UnsupportedError, match="also reads as a global"):
        program(shared)


def test_a_subclass_compares_as_its_base():
    row, table = Row([1, 2]), collections.OrderedDict(a=1)
    agree(lambda x: (row == [1, 2], row != [1, 2], row == (1, 2), row in [[1, 2]]), X)
    agree(lambda x: (row == [1, x[0]], table == {"a": 1}, table != {"a": 1}), X)
    names = {"a"}
    compared = df.program(lambda x: names == {"a"})
    assert compared(X) is True
    names.add("b")
    assert compared(X) is False


def test_an_attribute_that_a_named_tuple_gains():
    class Point(collections.namedtuple("Point", "x y")):
        scale = 1

    point = Point(1, 2)
    watches = build_graph(lambda x: x * point.scale, (X,), {}).watches
    point.scale = 2
    assert not watches.unchanged()


def test_a_proxy_of_a_mapping_with_code_of_its_own():
    proxy = types.MappingProxyType(Options(a=1))
    refuses(lambda x: x * proxy["a"], X, match="mappingproxy")


def test_the_methods_of_a_global_generator():
    generator, legacy = np.random.default_rng(0), np.random.RandomState(0)
    drawn = df.program(lambda: (generator.random(), legacy.rand()))()
    assert drawn == (np.random.default_rng(0).random(), np.random.RandomState(0).rand())


def test_a_property_of_a_library_class():
    polynomial = np.poly1d([1.0, 2.0])
    assert_noticed(
        lambda x: x * polynomial.coeffs[0] + polynomial.order,
        lambda: polynomial.__setitem__(2, 5.0),
    )
