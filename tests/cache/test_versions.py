"""A version from the disk is used without the frontend, and never when anything has changed."""

import importlib
import linecache
import os
import sys

import numpy as np
import pytest

import dataflow as df
from dataflow.cache import disk
from dataflow.frontend import build_graph
from dataflow.support import installation, machine
from tests import support
from tests.support import agree_with, assert_same, sample

HELPERS = """
GAIN = 2.0
def amplified(x, by=1, *, more=0):
    return x * GAIN * by + more
"""
MODEL = """
import math
from functools import partial
import numpy as np
import dataflow as df
import own_helpers

SCALE, TAPS, TABLE, WEIGHTS = 3, [1, 2], {"k": (1, 0.0)}, np.arange(2.0)
SAME = WEIGHTS
rounded, clipped = np.floor, partial(np.clip, a_min=-99, a_max=99)

def adder(amount):
    return lambda x: x + amount

lowered = (lambda amount: lambda x: x - amount)(0)
shifted, nested = adder(1), df.program(adder(5))

def f(a, mode="up", then=adder(0)):
    b = own_helpers.amplified(a) * SCALE + sum(k * SCALE for k in TAPS) + WEIGHTS.sum() + SAME[0]
    b = rounded(clipped(shifted(nested(b)))) * math.tau + abs(-1)
    return then(b if mode == "up" else -b), math.copysign(1, TABLE["k"][1])
"""
CHANGES = [
    "SCALE = 4",
    "TAPS.append(3)",
    "TAPS[0] = 7",
    "TABLE['k'] = (1, -0.0)",
    "WEIGHTS = np.arange(2.0) + 5",
    "WEIGHTS = SAME = np.arange(3.0)",
    "WEIGHTS.dtype = np.float32",
    "rounded = np.ceil",
    "clipped.keywords['a_max'] = 0",
    "shifted.__closure__[0].cell_contents = 2",
    "shifted.__code__ = lowered.__code__",
    "nested = df.program(adder(6))",
    "abs = int",
    "f.__defaults__ = ('down', adder(0))",
    "f.__defaults__[1].__closure__[0].cell_contents = 9",
    "own_helpers.GAIN = 5.0",
    "own_helpers.amplified.__defaults__ = (3,)",
    "own_helpers.amplified.__kwdefaults__['more'] = 3",
]


@pytest.fixture
def traced(monkeypatch):
    """One item for each run of the frontend."""
    runs, trace = [], build_graph.build_graph

    def counted(*args, **kwargs):
        runs.append(args)
        return trace(*args, **kwargs)

    monkeypatch.setattr(build_graph, "build_graph", counted)
    return runs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture
def fresh(folder, monkeypatch):
    """It imports the two modules anew, so that no object is one that a version was built from."""
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(model=MODEL, helpers=HELPERS):
        for name, source in {"own_helpers": helpers, "own_model": model}.items():
            (folder / f"{name}.py").write_text(source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        linecache.checkcache()
        return importlib.import_module("own_model")

    return load


def check(function, *args, **kwargs):
    agree_with(program := df.program(function), function, *args or [sample(9)], **kwargs)
    return program


def test_it_serves_other_objects_sizes_and_contents(fresh, traced):
    check(fresh().f)
    traced.clear()
    (model := fresh()).WEIGHTS[:] = 7
    check(model.f, sample(30))
    assert not traced


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_by_a_warm_call_and_by_a_new_program(fresh, change):
    check(fresh().f)
    warm, before = check((model := fresh()).f), model.f(sample(9))
    exec(change, vars(model))
    assert repr(model.f(sample(9))) != repr(before)
    agree_with(warm, model.f, sample(9))
    check(model.f)
    check(fresh().f)


def test_a_changed_constant_of_a_library_is_noticed(fresh, monkeypatch):
    check(fresh().f)
    monkeypatch.setattr("math.tau", 6.0)
    check(fresh().f)


def test_versions_that_differ_in_their_guards_are_all_kept(traced):
    def add(a, b):
        a += b

    calls = [(sample(9), sample(9)), ((a := sample(10))[1:], a[:-1]), (a[::2], a[::-2].copy())]
    for count in (3, 0):
        for args in calls:
            check(add, *args)
        assert len(traced) == count
        traced.clear()


@pytest.mark.parametrize(
    "body",
    [
        "return getattr(own_helpers, 'GA' + 'IN') * a",
        "import own_helpers as other; return other.GAIN * a",
        "return HOLDER.gain() * a",
    ],
)
def test_what_cannot_be_described_goes_to_the_frontend(fresh, traced, body):
    model = "import own_helpers\nclass Holder:\n def gain(self): return own_helpers.GAIN\n"
    model += "HOLDER = Holder()\n"
    for gain in (2.0, 2.0, 3.0):
        (module := fresh(f"{model}def f(a): {body}")).own_helpers.GAIN = gain
        check(module.f)
    assert len(traced) == 3


CLASSES = """
import abc, dataclasses, enum, functools, logging, typing
import numpy as np

RATE, OFFSET, UNUSED = 0.5, 1, 1

class Mode(enum.Enum):
    UP = OFFSET
    DOWN = -1

class Level(enum.IntEnum):
    LOW = 2

class Point(typing.NamedTuple):
    x: float
    y: float = 2.0

@dataclasses.dataclass(frozen=True)
class Options:
    dt: float = 0.25
    tag: int = dataclasses.field(default=0, compare=True)
    taps: tuple = dataclasses.field(default_factory=lambda: (1, 2))

class Base(abc.ABC):
    GAIN = 2.0
    def step(self):
        self.u *= self.GAIN * RATE + 1
    @staticmethod
    def shifted(x, by=1):
        return x + by

class Model(Base):
    def __init__(self):
        self.u, self.t, self.mode, self.act = np.arange(5.0), 0.0, Mode.UP, np.tanh
        self.log, self.seen = logging.getLogger("model"), set()
    @property
    def twice(self):
        return self.u * 2
    @functools.cached_property
    def total(self):
        return self.u.sum()
"""
METHOD = """
import numpy as np
from own_helpers import Level, Model, Options, Point
def run(self):
    self.step()
    self.t += Options().dt * sum(Options().taps) + (Options(tag=1) == Options())
    value = self.shifted(self.twice) * self.mode.value + Level.LOW + Point(1.0).y
    return self.act(value / 99) + self.total, self.t
"""
EDITS = [
    ("RATE, OFFSET, UNUSED = 0.5", "RATE, OFFSET, UNUSED = 0.75"),
    ("0.5, 1, 1", "0.5, 3, 1"),
    ("LOW = 2", "LOW = 3"),
    ("y: float = 2.0", "y: float = 3.0"),
    ("dt: float = 0.25", "dt: float = 0.5"),
    ("compare=True", "compare=False"),
    ("(1, 2)", "(1, 3)"),
    ("GAIN = 2.0", "GAIN = 3.0"),
    ("by=1", "by=2"),
    ("self.u * 2", "self.u * 3"),
    ("self.u.sum()", "self.u.max()"),
    ("Mode.UP, np.tanh", "Mode.DOWN, np.tanh"),
    ("np.tanh", "np.sin"),
    ("    @property", "    GAIN = 7.0\n    @property"),
    ("    @property", "    t = property(lambda self: 9.0, lambda self, t: None)\n    @property"),
]


def check_method(module):
    program = df.program(module.run)
    assert_same(program(module.Model()), want := module.run(module.Model()))
    return program, want


def test_a_method_is_loaded_without_the_frontend(fresh, traced):
    check_method(fresh(METHOD, CLASSES))
    traced.clear()
    check_method(fresh(METHOD, CLASSES))
    assert not traced


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edited_class_is_noticed(fresh, old, new):
    _, before = check_method(fresh(METHOD, CLASSES))
    _, after = check_method(fresh(METHOD, CLASSES.replace(old, new)))
    assert repr(after) != repr(before)


@pytest.mark.parametrize(
    "change", ["Model.GAIN = 5.0", "Base.GAIN = 5.0", "RATE = 2.0", "Model.total = 3.0"]
)
def test_a_method_from_the_disk_notices_a_patched_class(fresh, change):
    check_method(fresh(METHOD, CLASSES))
    program, before = check_method(module := fresh(METHOD, CLASSES))
    exec(change, vars(sys.modules["own_helpers"]))
    assert_same(program(module.Model()), after := module.run(module.Model()))
    assert repr(after) != repr(before)


@pytest.mark.parametrize(
    ("expression", "old", "new"),
    [
        ("isinstance(Model(), Damped)", "pass  # later", "Damped.register(Model)"),
        ("int(Bits.READ | 8)", "CONFORM", "KEEP"),
    ],
)
def test_what_a_class_does_without_a_member_is_noticed(fresh, expression, old, new):
    helpers = (
        "import abc, enum\nclass Damped(abc.ABC): ...\nclass Model: ...\npass  # later\n"
        "class Bits(enum.IntFlag, boundary=enum.CONFORM):\n READ = 1\n"
    )
    model = f"from own_helpers import *\ndef f(a): return a * ({expression})"
    before = check(fresh(model, helpers).f)(1.0)
    assert check(fresh(model, helpers.replace(old, new)).f)(1.0) != before


def test_calls_to_python_errors_and_results_survive(traced, capsys):
    def helper(x):
        return x

    def f(a, k):
        print("at", a[k] > 9)
        return {"sorted": np.sort(a), "by": helper, "kind": np.float32}

    for _ in range(2):
        result = (program := df.program(f))(sample(9), 1)
        assert_same(result.pop("sorted"), np.sort(sample(9)))
        assert result == {"by": helper, "kind": np.float32}
        with pytest.raises(IndexError, match=r"a\[k\] > 9"):
            program(sample(9), 9)
    assert (len(traced), capsys.readouterr().out) == (1, "at False\n" * 2)


def test_random_numbers_are_not_replayed():
    def draw(a):
        return a + np.random.random()

    assert len({df.program(draw)(0.0) for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setenv("DATAFLOW_MATH", "strict"),
        lambda patch: patch.setenv("DATAFLOW_CPU_FLAGS", "-O2"),
        lambda patch: patch.setenv("DATAFLOW_RECIPE_DIR", os.path.dirname(__file__)),
        lambda patch: patch.setattr(np, "__version__", "2.99"),
        lambda patch: patch.setattr(sys, "getrecursionlimit", lambda: 99),
        lambda patch: patch.setattr(machine, "identity", lambda: "another"),
        lambda patch: patch.setattr(disk, "_IMPORTED_VERSION", "another"),
    ],
)
def test_other_circumstances_go_to_the_frontend(change, monkeypatch, traced):
    check(double := lambda a: 2 * a)
    traced.clear()
    change(monkeypatch)
    check(double)
    assert len(traced) == 1


def test_the_own_version_covers_every_source():
    seen = set(map(os.path.basename, installation.own_files()))
    assert seen >= {"jit.py", "sorting.py", "bounds.py", "optimize.py", "printer.py", "support.h"}


def test_an_edited_helper_is_noticed_in_a_new_process(tmp_path):
    (script := tmp_path / "main.py").write_text(
        "import sys, dataflow as df, own_helpers\n"
        "print(df.program(lambda x: own_helpers.amplified(x))(3), end=' ')\n"
        "print('dataflow.frontend.build_graph' in sys.modules)"
    )
    printed = []
    for source in (HELPERS, HELPERS, HELPERS.replace("x * GAIN", "x + GAIN")):
        (tmp_path / "own_helpers.py").write_text(source)
        printed.append(support.python(script, PYTHONDONTWRITEBYTECODE="1").strip())
    assert printed == ["6.0 True", "6.0 False", "5.0 True"]


def test_every_public_name_is_there():
    for package in (df, df.ir):
        assert all(hasattr(package, name) and name in dir(package) for name in package.__all__)
        assert not hasattr(package, "absent")
