"""What survives `save` and `load`."""

import dataclasses
import enum
import os
import sys
import typing

import numpy as np
import pytest

import dataflow as df
from dataflow.graph import opened
from tests import support
from tests.cases import APPS

TARGETS = ("cpu", "opencl", "cuda")
PAYLOAD = np.uint64(0xFFF8_0000_DEAD_BEEF).view(np.float64)
TENTH = np.float16(0.1)
TABLE = np.arange(40, dtype=np.float32).reshape(5, 8)[::-2, 1::3]
COUNTS, TWIN = np.zeros(2), np.zeros(2)
RNG = np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.json"


@pytest.fixture
def again(path):
    def again(graph, **callbacks):
        graph.save(path)
        return df.load(path, callbacks)

    return again


@pytest.mark.parametrize("name", APPS if os.environ.get("TEST_FULL") else ["cg_csr", "kmeans"])
def test_an_app_gives_the_same_code(again, name):
    function, (args, *_) = APPS[name].load()
    graph = df.program(function).graph(*args).optimize(TARGETS[len(name) % 3])
    loaded = again(graph)
    assert repr(loaded.undo()) == repr(graph.undo())
    for target in TARGETS:
        assert loaded.code(target) == graph.code(target)


def smooth(a, b):
    for i in range(1, a.shape[0]):
        b[i] = a[i] + a[i - 1]
    return b[a.shape[0] + 1]


def smoothed(**settings):
    return df.program(smooth, **settings).graph(np.ones(9), np.ones(20))


def test_the_history(again):
    graph = smoothed().optimize("cpu", math="strict").undo().simplify(skip="inline_symbols")
    graph = graph.apply("tile", sizes=[4]).optimize("cuda", skip="unroll", math="strict")
    loaded = again(graph)
    assert loaded.history == graph.history
    assert loaded.undo().recipe() == graph.undo().recipe()
    for ours, theirs in zip(loaded._revision.lineage(), graph._revision.lineage(), strict=True):
        assert (repr(ours.sdfg), ours.settings) == (repr(theirs.sdfg), theirs.settings)
        places = [[(node.id, node.source) for node in g.sdfg.walk()] for g in (ours, theirs)]
        assert places[0] == places[1]


def test_steps_share_what_they_leave_alone(again, path):
    again(graph := smoothed().lower())
    size = path.stat().st_size
    for _ in range(10):
        graph = graph.lower()
    assert len(again(graph).history) == 11
    assert path.stat().st_size < size + 200


def test_saving_again_gives_the_same_bytes(again, path):
    loaded = again(smoothed().optimize())
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


def test_guards_and_checks(again):
    run = again(smoothed()).run
    with pytest.raises(df.Error, match="a to be C-contiguous"):
        run(np.ones(18)[::2], np.ones(20))
    with pytest.raises(IndexError) as raised:
        run(np.ones(9), np.ones(10))
    assert "return b[a.shape[0] + 1]" in raised.value.__notes__[0]


def test_constants_keep_their_bits(again):
    def constants(a, zero=-0.0, *, others=(b"x", 1 + 2j, TENTH, 2**62)):
        a[0], a[1] = PAYLOAD, zero
        return others, range(3), slice(1, None), np.dtype("f4"), ...

    result = again(df.program(constants).graph(np.ones(2))).run(a := np.ones(2))
    assert result == constants(b := np.ones(2))
    assert a.tobytes() == b.tobytes()


def test_global_arrays_are_copied(again, path):
    def looked_up(i):
        COUNTS[0] += 1
        TWIN[0] += 2
        return TABLE[i, 1] + COUNTS[0] + TWIN[0]

    loaded = again(df.program(looked_up).graph(0))
    assert [loaded.run(2), loaded.compile()(1)] == [TABLE[2, 1] + 3, TABLE[1, 1] + 6]
    assert not COUNTS.any()
    (table,) = (x for x in loaded.sdfg.signature.captured if x.ndim == 2)
    assert table.strides == TABLE.strides and table.base.sum() == TABLE.sum()


def test_overlapping_arguments(again):
    def shift(a, b):
        a += b

    x = np.arange(9.0)
    support.agree_with(again(df.program(shift).graph(x[1:], x[:-1])).run, shift, x[1:], x[:-1])


def test_a_graph_built_by_hand(again, path):
    builder = df.Builder("product")
    a = builder.argument("a", df.int64[size := df.symbol("N")])
    with builder.map(i=size) as i:
        builder.write(a[0], i + 1, wcr=lambda old, new: old * new, identity=1)
    again(builder.graph()).run(given := np.ones(4, int))
    assert given[0] == 24
    before = path.read_bytes()
    with pytest.raises(df.FormatError, match="cannot be saved: 'a b' is not a name"):
        df.Builder("a b").graph().save(path)
    assert path.read_bytes() == before


def test_callbacks_are_bound_by_name(path):
    first, second = df.callback(lambda x: 1.0, returns=float), df.callback(lambda x: None)

    def calling(x):
        second(first(x) + 1)

    df.program(calling).graph(1.0).save(path)
    with pytest.raises(df.FormatError, match=r"(?s)needs 'lambda.1'.*\{'lambda.1': \.\.\.\}"):
        df.load(path, {"lambda": first})
    df.load(path, {"lambda": lambda x: 3 * x, "lambda.1": (seen := []).append}).run(2.0)
    assert seen == [7.0]
    with pytest.raises(df.FormatError, match="'lambda' must be a function"):
        df.load(path, {"lambda": 3, "lambda.1": second})
    with pytest.raises(TypeError, match="by name"):
        df.load(path, [first, second])

    (unbound := opened(path, None)).lower().save(path)
    with pytest.raises(df.Error, match="opened without 'lambda'"):
        unbound.run(1.0)
    assert df.load(path, {"lambda": first, "lambda.1": second}).run(1.0) is None


@dataclasses.dataclass
class State:
    x: np.ndarray
    total: float


class Summary(typing.NamedTuple):
    low: float
    items: list


class Mode(enum.Enum):
    UP = 1


class Diverged(ArithmeticError):
    pass


def halved(x):
    return x / 2


def advance(state, rule, mode):
    state.total = rule(state.x).sum()
    if state.total > 100:
        raise Diverged("too large")
    return Summary(state.x.min(), [v for v in state.x if v > 1]), mode


def test_classes_and_static_arguments_come_from_their_module(again, path, monkeypatch):
    args = State(np.arange(4.0), 0.0), halved, Mode.UP
    loaded = again(df.program(advance).graph(*args))
    support.agree_with(loaded.run, advance, *args)
    with pytest.raises(Diverged):
        loaded.run(State(np.full(4, 99.0), 0.0), *args[1:])
    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(df.FormatError, match="needs .*'State'"):
        df.load(path)
    support.agree_with(df.load(path, globals() | {"UP": Mode.UP}).run, advance, *args)


def test_calls_to_libraries_need_no_binding(again, capsys):
    def noisy(a, lent):
        print(f"{a[0, 0]:.1f}" + "!", a.shape, file=sys.stderr)
        own = np.random.default_rng(3).normal(size=2)
        return np.linalg.slogdet(a), np.fft.fft(a), own, lent.random(), RNG.random()

    graph = df.program(noisy).graph(a := support.sample((8, 8)), RNG)
    loaded = again(graph, Generator_object=np.random.default_rng(1))
    *got, drawn = loaded.run(a, np.random.default_rng(2))
    support.assert_same(got, list(noisy(a, np.random.default_rng(2))[:-1]))
    assert drawn == np.random.default_rng(1).random()
    ours, theirs = capsys.readouterr().err.splitlines()
    assert ours == theirs


def test_a_recipe_goes_with_the_graph(again, tmp_path):
    def double(a):
        a *= 2

    recipe = tmp_path / "strips.json"
    recipe.write_text('{"schedule": ["i//8", "i%8"], "gpu": {"flags": ["-funroll-loops"]}}')
    graph = df.program(double, recipe=recipe).graph(np.ones(64))
    best = graph.optimize()
    codes = graph.code(), best.code()
    loaded = again(best)
    recipe.unlink()
    assert (loaded.undo().code(), loaded.code()) == codes != (graph.code(use_recipes=False),) * 2
    assert loaded.report == best.report and "'strips' was used" in loaded.undo().optimize().report
    with pytest.raises(df.Refused, match="The recipe 'strips' is part of this history"):
        loaded.recipe()


def test_flags_and_paths_stay_behind(again, path, tmp_path):
    graph = smoothed(cpu_flags=["-DSECRET"]).optimize(cache_dir=tmp_path / "SECRET", math="fast")
    with pytest.warns(UserWarning, match="leaves out cpu_flags"):
        loaded = again(graph)
    assert "SECRET" not in path.read_text() and loaded._revision.settings == {"math": "fast"}


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    path.chmod(0o600)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*graph.json"):
        patch.setattr(os, "fsync", full)
        smoothed().save(path)
    assert (path.read_text(), os.listdir(path.parent)) == ("old", [path.name])
    (link := path.with_name("link")).symlink_to(path)
    smoothed().save(link)
    assert df.load(path) and link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError):
        smoothed().save(path.parent)
