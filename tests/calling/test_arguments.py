"""Layouts of arguments, where a function's source comes from, and noticing what has changed."""

import linecache
from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import arguments
from dataflow.errors import GuardError
from dataflow.frontend.build_graph import build_graph
from tests.support import (
    agree,
    agree_raising,
    layouts,
    refuses,
    sample,
)


def axpy(a, b):
    a += 2 * b
    return a[..., None]


@pytest.mark.parametrize("a", layouts(sample((3, 4))))
def test_layouts(a):
    for b in (*layouts(sample((3, 4), seed=1))[1:3], np.broadcast_to(sample(4), (3, 4))):
        agree(axpy, a, b)


def test_empty_and_zero_dimensional():
    agree(axpy, sample((0, 3)), sample(3))
    agree(axpy, np.array(1.5), np.array(2.0))


def test_read_only():
    a = sample(3)
    a.flags.writeable = False
    agree(axpy, sample(3), a)
    agree_raising(ValueError, axpy, a, sample(3))


def test_overlapping():
    def sweep(a, b):
        for i in range(len(a)):
            a[i] += b[i]

    x = sample(8)
    for a, b in (x, x), (x[1:], x[:-1]), (x[::-1], x), (x[::2], x[1::2]):
        agree(axpy, a, b)
        agree(sweep, a, b)


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype)
    array[...] = values
    return array


def test_unaligned():
    field = np.ndarray(3, np.float64, np.zeros(27, np.uint8), 1, 9)  # as of a packed record
    for b in unaligned(sample(3)), field:
        agree(lambda a, b: np.add(a, b, out=a).sum(), b, sample(3))
        agree(axpy, sample(3), b)
        refuses(axpy, b, sample(3), match="not aligned")


@pytest.mark.parametrize("make", [np.ma.masked_array, np.matrix])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_are_refused(make):
    special = make(sample((2, 2)))
    refuses(axpy, special, sample(2), match="subclass")
    refuses(lambda a: a + special, sample(2), match="subclass")


def test_a_graph_checks_its_arguments():
    signature = build_graph(axpy, (sample(3), sample(3)), {}).sdfg.signature
    x = sample(3)
    for args in (x, x), (x, 1.0), (x, None), (x, sample(3, np.float32)), (x, sample(6)[::2]):
        with pytest.raises(GuardError):
            arguments.bind(signature, arguments.leaves_for(signature, args, {}))


def defined(source, name):
    namespace = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), namespace)
    return namespace


def in_a_cell(source, monkeypatch):
    """As IPython does, keep the source in linecache alone."""
    name = f"<ipython-input-{abs(hash(source))}>"
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    return defined(source, name)


def test_a_function_from_a_notebook_cell(monkeypatch):
    agree(in_a_cell("def f(a):\n    return a + 1\n", monkeypatch)["f"], sample(2))


def test_a_function_without_source():
    with pytest.raises(df.UnsupportedError, match="keeps no source"):
        build_graph(defined("def f(a):\n    return a\n", "<string>")["f"], (1,), {})


PROGRAM = """
class Law:
    def rate(self, x):
        return x
def helper(x, k=1, *, j=2):
    return x * k * j
def make(scale):
    def set_scale(value):
        nonlocal scale
        scale = value
    return (lambda x: x * scale), set_scale
scaled, set_scale = make(2.0)
GAIN, TABLE, OPTIONS, law, UNUSED = 2.5, [1, [2, 3]], {"k": 1}, Law(), 0
def f(a):
    return abs(helper(scaled(a))) * GAIN * TABLE[1][0] * OPTIONS["k"] * law.rate(space.x) * WEIGHTS
"""


@pytest.mark.parametrize(
    ("change", "is_noticed"),
    [
        ("GAIN = 3.0", True),
        ("GAIN = 5 / 2; UNUSED = 1; WEIGHTS[0] = 7; OPTIONS['k'] = 1", False),
        ("del GAIN", True),
        ("TABLE[1][0] = 2.0", True),
        ("TABLE.append(1)", True),
        ("OPTIONS['k'] = True", True),
        ("OPTIONS = dict(OPTIONS)", True),
        ("set_scale(3.0)", True),
        ("helper = lambda x: x", True),
        ("helper.__defaults__ = (3,)", True),
        ("helper.__kwdefaults__['j'] = 3", True),
        ("helper.__code__ = Law.rate.__code__", True),
        ("Law.rate = helper", True),
        ("law.rate = helper", True),
        ("space.x = 2", True),
        ("abs = helper", True),
        ("WEIGHTS = WEIGHTS.copy()", True),
        ("WEIGHTS.shape = (1, 2)", True),
    ],
)
def test_changes_are_noticed(change, is_noticed, monkeypatch):
    namespace = in_a_cell(PROGRAM, monkeypatch)
    namespace.update(space=SimpleNamespace(x=1), WEIGHTS=sample(2))
    watches = build_graph(namespace["f"], (sample(2),), {}).watches
    assert watches.unchanged()
    exec(change, namespace)
    assert watches.unchanged() is not is_noticed
