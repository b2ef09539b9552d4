"""The language reference's data model, hook by hook: each is followed, or refused."""

import abc
import copy
import dataclasses
import enum
import fractions
import functools
import math
import operator
import typing

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_raising, refuses, sample

X = sample(4)


def having(*bases, **members):
    """A class with these members, whose instances hold one value as `v`."""

    def initialise(self, v=2.0):
        self.v = v

    return type("Thing", bases, {"__init__": initialise, **members})


# Basic customisation


class Smoother:
    __rate = 0.5

    def __init__(self, __weight):
        self.__weight = __weight

    def __scaled(self, x):
        return x * self.__weight

    def blend(self, x):
        def __inner(__y):
            return self.__scaled(__y) + Smoother.__rate

        return __inner(x), [self.__weight for _ in range(2)]


class _Sharper(Smoother):
    def __init__(self):
        super().__init__(3.0)
        self.__weight = -1.0

    def both(self, x):
        return self.blend(x), self.__weight, hasattr(self, "__weight")


def test_private_names():
    agree(Smoother.blend, Smoother(0.25), X)
    agree(lambda x: _Sharper().both(x), X)


def test_new_and_del_are_refused():
    for hooks in ({"__new__": lambda cls: 5}, {"__del__": lambda self: None}):
        kind = having(**hooks)
        refuses(lambda x, kind=kind: kind(), X, match="Calling")


def test_init_returns_none():
    kind = having(__init__=lambda self: 1)
    agree_raising(TypeError, lambda x: kind(), X)


@pytest.mark.parametrize("hook", ["__repr__", "__str__", "__format__"])
def test_text_is_made_at_run_time_and_once(hook, capsys):
    calls = []
    kind = having(**{hook: lambda self, *_: calls.append(1) or f"<{1 / (self.v - 1)}>"})
    program = df.program(lambda thing: print(f"{thing}")).graph(kind(3.0))
    assert not calls
    program.run(kind(5.0))
    assert (capsys.readouterr().out, len(calls)) == ("<0.25>\n", 1)


def test_bytes_is_refused():
    refuses(lambda thing: bytes(thing), having(__bytes__=lambda self: b"")())


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_and_their_reflections(name):
    kind, compare = (
        having(**{f"__{name}__": lambda self, other: self.v + 1}),
        getattr(operator, name),
    )
    mirrored = getattr(operator, {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}.get(name, name))
    agree(lambda thing, y: (compare(thing, y), mirrored(y, thing)), kind(), 0.5)


def test_default_comparisons():
    plain, equal = having(), having(__eq__=lambda self, other: self.v == other.v)
    agree(lambda a, b: (a == b, a != b, a == a, a == 2.0, a != None), plain(), plain())  # noqa: E711
    agree(lambda a, b: (a != b, a in [b], [a].index(b)), equal(), equal())
    agree_raising(TypeError, lambda a, b: a < b, plain(), plain())


def test_a_container_takes_an_object_to_equal_itself():
    never = having(__eq__=lambda self, other: False)
    agree(lambda a, x: (a in [a], [x, x][:1].count(x), [a] == [a]), never(), X)


def test_hash_is_refused():
    kind = having(__hash__=lambda self: 1, __eq__=lambda self, other: True)
    key = kind()
    table = {kind(): 1.0}
    refuses(lambda x: table[key], X, match="as a key")
    refuses(lambda thing: {1: 2}[thing], kind(), match="as a key")
    refuses(lambda thing: {thing: 2}, kind(), match="keys of a dict")


def test_bool_and_len_as_truth():
    by_bool = having(__bool__=lambda self: self.v > 1, __len__=lambda self: 0)
    by_len = having(__len__=lambda self: self.v)
    for thing in (by_bool(2.0), by_bool(0.0), by_len(0), by_len(3), having()()):
        agree(lambda thing: 1 if thing else 2, thing)
    agree_raising(TypeError, lambda thing: not thing, by_bool(np.float64(2)))
    agree_raising(ValueError, lambda thing: len(thing), by_len(-1))


# Attribute access


def test_getattr():
    def fallback(self, name):
        if name == "absent":
            raise AttributeError(name)
        return self.v * len(name)

    def failing(self):
        return self.absent

    thing = having(__getattr__=fallback, broken=property(failing))()
    agree(lambda x: (x * thing.abc, thing.v, thing.broken), X)
    agree(lambda x: (getattr(thing, "absent", x), hasattr(thing, "absent")), X)
    agree_raising(AttributeError, lambda x: thing.absent, X)


def test_an_attribute_error_that_depends_on_data_is_not_guessed():
    def maybe(self):
        if self.v > 1:
            raise AttributeError("too large")
        return 1

    refuses(lambda thing: hasattr(thing, "p"), having(p=property(maybe))(), match="depends on data")


def test_getattribute():
    def doubled(self, name):
        found = object.__getattribute__(self, name)
        return 2 * found if name == "v" else found

    thing = having(__getattribute__=doubled)()
    agree(lambda x: x * thing.v, X)


class Clamped:
    def __setattr__(self, name, value):
        super().__setattr__(name, min(value, 1.0))

    def __delattr__(self, name):
        self.__dict__[name] = 0.0


def test_setattr_and_delattr():
    def run(thing, y):
        thing.a = y
        setattr(thing, "b", y / 8)  # noqa: B010
        del thing.c
        return thing.a, vars(thing).get("d", 7)

    def forget(thing):
        del thing.v
        thing.w = 1
        return hasattr(thing, "v")

    agree(run, Clamped(), 4.0)
    agree(forget, having()())


def test_dir_is_refused():
    refuses(lambda thing: dir(thing), having(__dir__=lambda self: [])())


def test_a_module_with_getattr():
    module = type(np)("lazy")
    module.__getattr__ = lambda name: len(name)
    agree(lambda x: x * module.abc, X)
    agree(lambda x: hasattr(np, "no_such_function"), X)


class Degrees:
    """Set in degrees, read in radians."""

    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner=None):
        return self if instance is None else instance.__dict__[self.name] * np.pi / 180

    def __set__(self, instance, value):
        instance.__dict__[self.name] = value % 360

    def __delete__(self, instance):
        instance.__dict__[self.name] = 0.0


class Doubling:
    """It has no `__set__`, so an instance's own attribute hides it."""

    def __get__(self, instance, owner=None):
        return 2 * (instance or owner).base


@dataclasses.dataclass
class Panel:
    tilt: float = Degrees()
    base = 3.0
    twice = Doubling()


def test_descriptors():
    def turn(panel, by):
        before = panel.tilt
        panel.tilt = by
        return before, panel.tilt, Panel(by).tilt, panel.twice, Panel.twice

    def reset(panel):
        del panel.tilt
        panel.twice = 1.0
        return panel.twice

    outside = Panel(45.0)
    agree(turn, Panel(30.0), 400.0)
    agree(reset, Panel(30.0))
    agree(lambda x: x * outside.tilt, X)


class Gauge:
    def __init__(self):
        self._level, self.reads = 1.0, 0

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self._level = abs(value)

    @level.deleter
    def level(self):
        self._level = 0.0

    @functools.cached_property
    def first(self):
        self.reads += 1
        return self._level

    fixed = property(lambda self: 1)


def test_properties():
    def run(gauge, y):
        gauge.level = y
        seen = gauge.first, gauge.level
        del gauge.level
        return seen, gauge.first, gauge.level

    def assign(gauge):
        gauge.fixed = 2

    agree(run, Gauge(), -2.0)
    agree_raising(AttributeError, assign, Gauge())


def test_slots():
    def assign(thing, name):
        thing.v += 1
        setattr(thing, name, 1)

    kind = having(__slots__=("v", "w"))
    outside = kind()
    agree(lambda thing: (assign(thing, "w"), thing.v, thing.w)[1:], kind())
    agree(lambda x: (x * outside.v, hasattr(outside, "w")), X)
    agree_raising(AttributeError, lambda thing: thing.w, kind())
    agree_raising(AttributeError, assign, kind(), "other")


# Classes


def test_class_statements_are_refused():
    """With them go `__init_subclass__`, `__set_name__`, `__mro_entries__` and `__prepare__`."""

    def defines(x):
        class Inner:
            pass

    refuses(defines, X, match="`class` statement")


class Meta(type):
    def __call__(cls, v):
        return v * cls.size

    def __instancecheck__(cls, instance):
        return isinstance(instance, np.ndarray)

    def __subclasscheck__(cls, other):
        return True

    def __len__(cls):
        return 3

    def __getitem__(cls, k):
        return k + 1

    size = property(lambda cls: 7)


class Odd(metaclass=Meta):
    size = 1


def test_metaclasses():
    agree(lambda x: (Odd(x), Odd.size, len(Odd), Odd[x], type(Odd) is Meta), X)
    agree(lambda x: (isinstance(x, Odd), isinstance(x[0], (int, Odd))), X)
    refuses(lambda x: issubclass(int, Odd), X, match="issubclass")


def test_what_claims_another_class_is_refused():
    thing = having(__class__=property(lambda self: int))()
    refuses(lambda x: isinstance(thing, int), X, match="another class")


def test_protocols_and_class_getitem_are_refused():
    @typing.runtime_checkable
    class HasV(typing.Protocol):
        v: float

    generic = having(__class_getitem__=classmethod(lambda cls, k: 1))
    refuses(lambda thing: isinstance(thing, HasV), having()(), match="isinstance")
    refuses(lambda x: generic[int], X, match="Indexing")


def test_abstract_classes():
    class Base(abc.ABC):
        @abc.abstractmethod
        def f(self): ...

    agree_raising(TypeError, lambda x: Base(), X)
    agree(lambda thing: isinstance(thing, Base), having()())


@dataclasses.dataclass(frozen=True)
class Grid:
    n: int
    length: dataclasses.InitVar[float] = 1.0
    step: float = dataclasses.field(init=False)

    def __post_init__(self, length):
        object.__setattr__(self, "step", length / self.n)


class Labelled(Grid):
    def __init__(self, n):
        super().__init__(n, 3.0)
        self.label = "fine"


def test_dataclasses():
    agree(lambda n: (Grid(n).step, Grid(n, length=2.0).step, Labelled(n).step), 4)


# Callables and containers


def test_special_methods_are_looked_up_in_the_class():
    thing = having(__call__=lambda self, x: x + 1, __len__=lambda self: 1)()
    thing.__call__ = thing.__len__ = lambda *_: 5
    agree(lambda thing, x: (thing(x), len(thing), callable(thing)), thing, X)
    agree_raising(TypeError, lambda thing: thing(), having()())
    agree_raising(TypeError, lambda thing: len(thing), having()())


def test_items():
    def store(self, k, value):
        self.v = k + value

    def run(thing, x):
        thing[1] += 2
        del thing[x[0]]
        return thing[3]

    hooks = {"__getitem__": lambda self, k: self.v * k, "__setitem__": store}
    agree(run, having(**hooks, __delitem__=lambda self, k: store(self, k, self.v))(), X)
    agree_raising(TypeError, lambda thing: thing[0], having()())


def test_missing():
    table = type("Table", (dict,), {"__missing__": lambda self, key: len(key)})(a=5.0)
    agree(lambda x: (x * table["a"], table["abc"], table.get("abc"), "abc" in table), X)


class Periodic(list):
    def __getitem__(self, k):
        return list.__getitem__(self, k % len(self)) + super().count(1.0)


def test_a_subclass_calls_the_methods_of_its_built_in_base():
    table = Periodic([1.0, 2.0])
    agree(lambda k: table[k], 5)


def test_iteration_and_membership():
    def values(self):
        yield self.v
        yield 1.0

    iterable = having(__iter__=values, __length_hint__=lambda self: 99)
    agree(lambda thing: (list(thing), 1.0 in thing, 3.0 in thing), iterable())
    agree(lambda thing: 3.0 in thing, having(__iter__=values, __contains__=lambda s, k: k)())
    agree_raising(TypeError, lambda thing: list(thing), having(__iter__=None)())
    refuses(lambda thing: list(thing), having(__getitem__=lambda self, k: 1)(), match="Iterating")


def test_next_is_refused():
    thing = having(__iter__=lambda self: self, __next__=lambda self: 1)()
    refuses(lambda thing: list(thing), thing, match="__next__")
    refuses(lambda thing: next(thing), thing, match="as an iterator")


def test_reversed():
    hooks = {"__len__": lambda self: 3, "__getitem__": lambda self, k: self.v * k}
    agree(lambda thing: list(reversed(thing)), having(**hooks, __iter__=lambda s: iter([1]))())
    agree(lambda thing: list(reversed(thing)), having(__reversed__=lambda s: iter([s.v]))())


# Numbers

ARITHMETIC = ["add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "divmod"]
BITWISE = ["lshift", "rshift", "and", "xor", "or"]


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_binary_and_reflected_operators(name):
    apply = getattr(operator, f"__{name}__", divmod)
    forward = having(**{f"__{name}__": lambda self, other: self.v + 1})
    backward = having(**{f"__r{name}__": lambda self, other: self.v + 2})
    declining = having(**{f"__{name}__": lambda self, other: NotImplemented})
    for left, right in [(forward(), backward()), (3, backward()), (declining(), backward())]:
        agree(lambda left, right: apply(left, right), left, right)
    agree_raising(TypeError, lambda left: apply(left, 3), declining())
    agree_raising(TypeError, lambda left, right: apply(left, right), backward(), backward())


def test_a_subclass_is_asked_first():
    base = having(__add__=lambda self, other: 1, __lt__=lambda self, other: 1)
    derived = having(base, __radd__=lambda self, other: 2, __gt__=lambda self, other: 2)
    agree(lambda a, b: (a + b, b + a, a < b), base(), derived())


def test_in_place_operators():
    def grow(self, other):
        self.v += other
        return self

    def run(thing):
        alias = thing
        alias += 1.0
        return alias

    agree(run, having(__iadd__=grow)())
    agree(run, having(__iadd__=lambda s, other: NotImplemented, __add__=lambda s, other: 5)())


def test_unary_operators_and_rounding():
    names = ["neg", "pos", "abs", "invert", "trunc", "floor", "ceil"]
    hooks = {f"__{name}__": lambda self, k=k: self.v + k for k, name in enumerate(names)}
    thing = having(**hooks, __round__=lambda self, digits=9: self.v * digits)()
    agree(lambda t: (-t, +t, abs(t), ~t, math.trunc(t), math.floor(t), math.ceil(t)), thing)
    agree(lambda t: (round(t), round(t, 3)), thing)


def test_conversions():
    hooks = {"__float__": lambda s: s.v / 4, "__int__": lambda s: 7, "__complex__": lambda s: 1j}
    agree(lambda t: (float(t), int(t), complex(t), math.sqrt(t), math.floor(t)), having(**hooks)())
    agree_raising(TypeError, lambda t: float(t), having(__float__=lambda self: 1)())


def test_index():
    def run(k, x):
        x[k] = 9
        return x[:k], x[[0, 1]][k], (1.0, 2.0)[k], list(range(k)), np.zeros(k), float(k)

    agree(run, one := having(__index__=lambda self: self.v)(1), X)
    refuses(lambda k: [0] * k, one)


class Species(enum.IntEnum):
    PREY = 0
    HUNTER = 1

    @property
    def other(self):
        return Species.HUNTER if self is Species.PREY else Species.PREY


class Edges(enum.IntFlag):
    LEFT = 1
    RIGHT = 2


class Mode(enum.StrEnum):
    WRAP = "wrap"


class Metres(float):
    def __add__(self, other):
        return float(self) + 1000 * other


def test_subclasses_of_numbers_and_strings():
    def run(x, k, who):
        x[who] = Species.HUNTER
        x[[Species.PREY, who.other]] += who
        sums = x * who, k + who, x[0] * who, k == who, k in (Species.PREY, who), (1.0, 2.0)[who]
        return sums, x[: who + 1], np.full(who + 1, who), np.where(x > 0, who, x), who.name

    distance = Metres(2.0)
    agree(run, sample(3, np.float32), 1, Species.HUNTER)
    agree(lambda x: (x + distance, distance + x[0], 1.0 + distance, distance * x[1]), X)
    agree(lambda x: np.pad(x, 1, Mode.WRAP) * bool(Edges.LEFT & (Edges.LEFT | Edges.RIGHT)), X)
    refuses(lambda k: Edges.LEFT | k, 2, match="flag")


def test_numbers_of_other_libraries_are_refused():
    third = fractions.Fraction(1, 3)
    for function in (lambda x: float(third), lambda x: x * third, lambda x: 1 if third else 2):
        refuses(function, 1.0, match="Fraction")


class Vec(typing.NamedTuple):
    x: float
    y: float = 0.5

    def __add__(self, other):
        return Vec(self.x + other[0], self.y + other[1])

    def __rmul__(self, factor):
        return Vec(factor * self.x, factor * self.y)

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __lt__(self, other):
        return self.y < other.y

    def __bool__(self):
        return self.x != 0

    def __contains__(self, item):
        return True


def test_a_named_tuple_has_its_own_operators():
    def run(a, x):
        b = Vec(x[0])
        b += a
        tests = a < b, max(a, b), max(Vec(1, 2), Vec(2, 1)), not Vec(0.0), 9 in a, a == (1.0, 2.0)
        return a + b, (1,) + a, 2 * a, a * 2, -a, x[0] * a, x[:2] + a, sum([a], b), tests

    agree(run, Vec(1.0, 2.0), X)


def test_a_named_tuple_that_reads_its_items_in_its_own_way():
    kind = type("Reversed", (Vec,), {"__getitem__": lambda self, k: tuple.__getitem__(self, 1 - k)})
    refuses(lambda x: kind(x), X, match="own way")
    refuses(lambda v: v[0], kind(1.0), match="not supported")


def test_numpy_and_objects():
    reflecting = {"__rmul__": lambda self, other: self.v * other}
    for hook in ({"__array_ufunc__": None}, {"__array_priority__": 100}):
        thing = having(**reflecting, **hook)()
        agree(lambda x, thing=thing: (x * thing, x[0] * thing), X)
    agree(lambda x, thing: x[0] * thing, sample(2, np.float32), having(**reflecting)())
    refuses(lambda x, thing: x * thing, X, having(**reflecting)())
    for hook in ("__array__", "__array_ufunc__", "__array_function__", "__buffer__"):
        thing = having(**{hook: lambda self, *args, **kwargs: X})()
        for use in (operator.add, np.dot, operator.getitem):
            refuses(lambda x, thing, use=use: use(x, thing), X, thing)


# The rest


def test_copying():
    agree(lambda thing: copy.copy(thing), having(__copy__=lambda self: self.v)())
    for hook in ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"):
        refuses(lambda thing: copy.deepcopy(thing), having(**{hook: lambda *_: None})())


def test_context_managers_patterns_and_coroutines_are_refused():
    def managed(thing):
        with thing:
            pass

    def matched(thing):
        match thing:
            case Vec(x):
                return x

    def awaiting(thing):
        async def inner():
            await thing

    hooks = dict.fromkeys(("__enter__", "__exit__", "__await__"), lambda *_: None)
    for function in (managed, matched, awaiting):
        refuses(function, having(**hooks)(), match="statement is not supported")


def test_identity():
    table, default = [1.0], having()()
    alias = table
    agree(lambda x: table is alias, X)
    refuses(lambda thing: thing is default, default, match="also a global")
    program, first = df.program(lambda a, b: a is b), type(default)()
    assert program(first, default) is False
    assert program(first, first) is True


def test_an_int_enum_that_is_chosen_at_run_time():
    class Side(enum.IntEnum):
        LEFT, RIGHT = 0, 1

    def run(a, sides):
        for k in range(len(a)):
            side = Side.LEFT if a[k] > 0 else Side.RIGHT
            sides[k] = side
            a[side] += a[side]

    agree(run, sample(5), np.zeros(5, int))
