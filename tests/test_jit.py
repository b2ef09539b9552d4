"""The decorator, the guards of compiled callables, and the disk cache."""

import gc
import pickle
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import dataflow as df
from dataflow import dispatch
from tests import support
from tests.support import (
    agree_or_raise_with,
    agree_with,
    assert_same,
    layouts,
    sample,
)

OFFSET = 1


def shift(a, b, by=2):
    a += b * by + OFFSET
    return a.sum()


@df.program
def square(a):
    """Multiply by itself."""
    return a * a


@pytest.fixture
def compiled(monkeypatch):
    """The math mode of each version that is compiled or loaded."""
    modes, make = [], dispatch.Version
    monkeypatch.setattr(dispatch, "Version", lambda *x: (modes.append(df.config.math), make(*x))[1])
    return modes


def unaligned(values):
    array = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    array[...] = values
    return array


def test_one_version_serves_all_sizes_and_spellings(compiled):
    program = df.program(shift)
    for size in (50, 60):
        agree_with(program, shift, sample(size), sample(size))
        agree_with(program, shift, sample(size), sample(size), 3)
        agree_with(program, shift, by=4, b=sample(size), a=sample(size))
    array = unaligned(sample(50))
    assert_same((program(array, sample(50), 2), array), (shift(a := sample(50), sample(50)), a))
    assert len(compiled) == 1


def test_other_arguments_get_other_versions(target, compiled):
    program, a = df.program(shift, target=target), sample(20)
    calls = [(b, a[::-1].copy(), 2) for b in layouts(a)]
    calls += [(a, a, 2), (a[1:], a[:-1], 2), (a, sample(1), 2.5), (a[:0], a[:0], 2)]
    calls += [(a, sample(20, np.int32), np.int8(3)), (np.broadcast_to(a, 20), a, 2)]
    counts = []
    for _ in range(2):
        for args in calls:
            raising = () if args[0].flags.writeable else ValueError
            agree_or_raise_with(program, raising, shift, *args)
        counts.append(len(compiled))
    assert counts[0] == counts[1] > 1


def test_a_changed_global_is_noticed_by_a_program_and_not_by_a_graph(monkeypatch):
    program, args = df.program(shift), (np.zeros(2), np.zeros(2))
    graph = program.graph(*args)
    agree_with(program, shift, *args)
    monkeypatch.setitem(globals(), "OFFSET", 5)
    agree_with(program, shift, *args)
    assert graph.compile()(*args) == 2


def test_settings_are_noticed(compiled, monkeypatch):
    free, fixed = (df.program(square.__wrapped__, **given) for given in ({}, {"math": "strict"}))
    a = sample(3)
    free(a), fixed(a)
    with df.config.override(math="fast"):
        free(a), fixed(a)
    monkeypatch.setenv("DATAFLOW_MATH", "strict")
    free(a)
    monkeypatch.delenv("DATAFLOW_MATH")
    free(a)
    assert compiled == ["default", "strict", "fast", "strict"]


def python_frames(call):
    """How many Python functions run during a call, besides itself."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call") - 1


Point = namedtuple("Point", "x y")
PAIR, OTHER_PAIR = (1, Point(2.0, None)), (5, Point(0.5, None))
TAPS, WEIGHTS = [1, 2], np.array([1.0, 2.0])


def spelled(a, /, b, mode="sum", *, pair=PAIR):
    scaled = a * pair[0] * TAPS[1] * WEIGHTS - b * pair[1].x + OFFSET
    return scaled.sum() if mode == "sum" else scaled


def test_a_warm_call_runs_no_python():
    program, a, b = df.program(spelled), sample(2), sample(2, seed=1)
    for call in [
        lambda f: f(a, b),
        lambda f: f(a, b=b),
        lambda f: f(b, a, "all"),
        lambda f: f(b, pair=OTHER_PAIR, mode="all", b=a),
    ]:
        assert_same([call(program), call(program)], [call(spelled)] * 2)
        assert python_frames(partial(call, program)) == 0


class Spring:
    def __init__(self):
        self.x, self.name, self.options = sample(4), "".join("ab"), {"k": 2.0, 1: [3, None]}
        self.seen, self.end = set(), End(self)

    def force(self):
        return self.x * self.options["k"] * self.options[1][0] * self.end.gain + len(self.name)

    def advance(self):
        self.options["k"] += self.end.owner.x.sum()
        self.end.gain, self.x = 0.5, self.force()
        return self


class End:
    __slots__ = ("gain", "owner")

    def __init__(self, owner):
        self.gain, self.owner = 1.5, owner


def test_a_warm_call_of_a_method_runs_no_python():
    def size(end, rest):
        return end.gain * rest["a"][0]

    args = End(None), {"a": [sample(3), "b"]}
    (program := df.program(size))(*args)
    assert python_frames(lambda: program(*args)) == 0


@pytest.mark.parametrize("method", [Spring.force, Spring.advance])
@pytest.mark.parametrize(
    "change",
    [
        "pass",
        "s.name = 'abc'",
        "s.options['k'] = np.float32(2)",
        "s.options[1][0] = 0.5",
        "s.options[1].insert(0, 7)",
        "s.options = {1: [5, None], 'k': 3.0}",
        "s.options = {'k': 2.0, True: [3, None]}",
        "s.seen = [s.x]",
        "s.extra = 1",
        "s.end.owner = Spring(); s.end.owner.x += 1",
        "s.end = Spring().end; s.end.owner.x += 1",
        "s.__class__ = type('Stiff', (Spring,), {'x': property(stiff, stiff)})",
    ],
)
def test_a_warm_method_notices_another_form_of_its_object(method, change):
    def stiff(spring, x=None):
        return np.ones(4)

    (program := df.program(method))(Spring())
    outcomes = []
    for function in (program, method):
        exec(change, {**globals(), "s": (s := Spring()), "stiff": stiff})
        result = function(s)
        outcomes.append((result is s or result, s.x, s.options, s.end.gain, list(vars(s))))
    assert_same(*outcomes)


def test_a_warm_call_keeps_no_reference_to_its_objects_or_their_arrays():
    (program := df.program(Spring.advance))(s := Spring())
    program(s)  # for the types that the first call has stored
    gc.collect()  # what the compiler has left
    counts = sys.getrefcount(s), sys.getrefcount(s.end), sys.getrefcount(x := s.x)
    for _ in range(3):
        s.x = x
        program(s)
    s.x = x
    later = sys.getrefcount(s), sys.getrefcount(s.end), sys.getrefcount(x := s.x)
    assert later == counts


def test_a_warm_call_refuses_what_python_does():
    program, a = df.program(spelled), sample(2)
    program(a, a)
    for args, kwargs in [
        ((a,), {}),
        ((), {"a": a, "b": a}),
        ((a, a), {"b": a}),
        ((a, a), {"other": 1}),
        ((a, a, "sum", PAIR), {}),
    ]:
        with pytest.raises(TypeError):
            program(*args, **kwargs)
    with pytest.raises(AttributeError):
        program(a, a, pair=(1, (2.0, None)))


def test_a_warm_call_gets_used_to_an_equal_global(monkeypatch, compiled):
    program, a = df.program(spelled), sample(2)
    for _ in range(2):
        monkeypatch.setitem(globals(), "OFFSET", float("2.5"))
        agree_with(program, spelled, a, a)
    assert (len(compiled), python_frames(lambda: program(a, a))) == (1, 0)


def test_each_task_has_its_own_settings(compiled):
    program, a = df.program(square.__wrapped__), sample(3)
    program(a)
    with ThreadPoolExecutor(1) as other, df.config.override(math="strict"):
        other.submit(program, a).result()
        assert compiled == ["default"]
        program(a)
    assert compiled == ["default", "strict"]


@pytest.mark.parametrize("variable", ["DATAFLOW_THREADS", "OMP_NUM_THREADS"])
def test_a_variable_is_noticed_when_set_changed_and_removed(variable, compiled, monkeypatch):
    monkeypatch.delenv("DATAFLOW_THREADS", raising=False)
    program, a = df.program(square.__wrapped__), sample(3)
    for count, value in enumerate(["771", "772", "77", None], 1):
        monkeypatch.setenv(variable, value) if value else monkeypatch.delenv(variable)
        program(a)
        assert (len(compiled), python_frames(lambda: program(a))) == (count, 0)


def test_threads_compile_once(compiled):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(df.program(shift), sample((4, 9)), sample((4, 9))))
    assert len(compiled) == 1


def test_it_looks_like_the_function():
    class Scaler:
        factor = 3

        @df.program
        def scale(self, a):
            return square(a) * self.factor

    assert (square.__name__, square.__doc__) == ("square", "Multiply by itself.")
    assert Scaler().scale(np.arange(3)).tolist() == [0, 3, 12]
    assert pickle.loads(pickle.dumps(square)) is square


def test_bad_uses():
    with pytest.raises(ValueError, match="'cpu', 'opencl', 'cuda', not 'gpu'"):
        df.program(shift, target="gpu")
    with pytest.raises(TypeError, match="Python function"):
        df.program(np.sin)
    with pytest.raises(TypeError, match="missing a required argument"):
        square()


def test_returning_not_implemented_is_refused():
    def decline(a):
        a += 1
        return NotImplemented

    with pytest.raises(df.UnsupportedError, match="NotImplemented"):
        df.program(decline)(a := np.zeros(2))
    assert not a.any()


def test_an_array_of_another_library_is_refused_by_name():
    class Tensor:
        __array_priority__ = 100

    with pytest.raises(df.UnsupportedError, match="Tensor"):
        df.program(shift)(sample(3), Tensor())


def test_guards(target):
    a, b = sample(9), sample(9)
    compiled = df.program(shift).graph(a, b, 2).compile(target)
    agree_with(compiled, shift, sample(30), sample(30), 5)
    for args, need in [
        ((a.astype("f4"), b, 2), "1-D float64"),
        ((a, b.astype(">f8"), 2), "dtype '>f8'"),
        ((a, b[None], 2), "1-D float64"),
        ((a, np.ma.array(b), 2), "MaskedArray"),
        ((a, [1.0], 2), "list"),
        ((a, b, 2.0), "Python int"),
        ((a, b, True), "True"),
        ((a, b, 2**63), "64 bits"),
        ((a, a, 2), "overlap"),
        ((np.broadcast_to(a, 9), b, 2), "read-only"),
        ((a[::2], b[:5], 2), "needs a"),
    ]:
        with pytest.raises(df.Error, match=need):
            compiled(*args)
    assert_same(a, sample(9))


SCRIPT = """
import sys
import numpy as np
import dataflow as df

@df.program
def smooth(a):
    for i in range(len(a)):
        a[i, 1:] = a[i, :-1] + a[i, 1:]
    return a.sum()

started = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and started.append(args))
total = smooth(np.ones((3, 20)))
slow = {"islpy", "sympy", "networkx", "pyopencl", "dataflow.transformations", "dataflow.ir.nodes"}
print(total, len(started), *sorted({*slow, "dataflow.frontend.build_graph"} & sys.modules.keys()))
"""


def test_the_disk_cache(tmp_path):
    (script := tmp_path / "smooth.py").write_text(SCRIPT)
    cache = tmp_path / "cache"

    def run(seed):
        return support.python(script, DATAFLOW_CACHE_DIR=str(cache), PYTHONHASHSEED=seed).split()

    total, processes = run("1")[:2]
    assert total == "117.0" and int(processes) > 0
    assert run("2") == ["117.0", "0"]
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert run("3")[:2] == [total, processes]


def test_a_cache_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert df.program(square, cache_dir=".")(3) == 9
    assert list(tmp_path.glob("*.so"))


def test_a_cache_that_anyone_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.warns(UserWarning, match="DATAFLOW_CACHE_DIR"):
        assert df.program(square, cache_dir=tmp_path)(3) == 9
    assert not list(tmp_path.iterdir())
