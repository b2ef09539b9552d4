"""The search, under a clock that the test sets: what wins here does not depend on the machine."""

import numpy as np
import pytest

import dataflow as df
from dataflow.graph import graph_of
from dataflow.tools import tune
from tests.support import agree_with, sample

TOTALS = np.zeros(3)


def blend(a, b):
    a[1:] += 2 * b.T[:-1]
    TOTALS[0] += 1
    return TOTALS


def smooth(a, b):
    return (a[1:] + a[:-1]) * b.T[1:]


def steps(graph):
    return [(s.name, dict(s.options)) for s in graph.history]


@pytest.fixture
def timed(monkeypatch):
    """Give the seconds of each candidate, or spoil its outcome, as a function of its graph."""
    run = tune._Candidate.run

    def use(seconds, spoil=lambda graph, outcome: None):
        def fake(self):
            outcome, _ = run(self)
            spoil(graph_of(self.revision), outcome)
            return outcome, seconds(graph_of(self.revision))

        monkeypatch.setattr(tune._Candidate, "run", fake)
        monkeypatch.setattr(tune, "_SHORTEST_TIMING", 0)

    return use


def only(monkeypatch, *names):
    every = tune.alternatives
    chosen = lambda *args: (x for x in every(*args) if x[0] in names)  # noqa: E731
    monkeypatch.setattr(tune, "alternatives", chosen)


def test_the_fastest_candidate_wins_and_its_recipe_replays(timed, monkeypatch, tmp_path, capsys):
    only(monkeypatch, "tile")
    wanted = ("tile", {"sizes": (8, 512)})
    timed(lambda graph: 1 if wanted in steps(graph) else 2)
    a, b = sample((20, 30)), sample((30, 20))
    written = df.program(smooth).graph(a, b)
    tuned = written.optimize().tune(a, b, budget=1e6)
    assert [step for step in steps(tuned) if step[0] != "optimize"] == [wanted]
    assert "2.00 times as fast with tile(sizes=(8, 512)) at test_tune.py" in tuned.report
    assert "#" * 30 in capsys.readouterr().err
    tuned.recipe(path=(path := tmp_path / "smooth.json"))
    assert written.code(recipe=path) == tuned.code() != written.optimize().code()
    agree_with(tuned.compile(), smooth, sample((33, 9)), sample((9, 33)))
    agree_with(df.program(smooth, recipe=path), smooth, a, b)


def test_a_wrong_candidate_is_rejected_however_fast(timed, monkeypatch):
    only(monkeypatch, "interchange")

    def spoil(graph, outcome):
        outcome["the result"][0, 0] += len(graph.history) > 1

    timed(lambda graph: 1 / len(graph.history), spoil)
    a = sample((20, 20))
    tuned = df.program(smooth).graph(a, a.copy()).tune(a, a.copy(), budget=1e6)
    assert steps(tuned) == [("optimize", {"target": "cpu"})]
    assert "Rejected, with interchange()" in tuned.report


def test_an_argument_is_compared_though_a_global_has_its_name(timed, monkeypatch):
    def count():
        TOTALS[0] += 1

    def shadowing(TOTALS):
        count()
        TOTALS *= 2

    def spoil(graph, outcome):
        for value in outcome.values():
            if np.ndim(value) == 2:
                value[0, 0] += len(graph.history) > 1

    only(monkeypatch, "interchange")
    timed(lambda graph: 1 / len(graph.history), spoil)
    a = sample((20, 20))
    tuned = df.program(shadowing).graph(a).tune(a, budget=1e6)
    assert "Rejected, with interchange()" in tuned.report


def test_a_pass_can_be_dropped_and_nothing_of_the_users_changes(timed, monkeypatch):
    only(monkeypatch)
    timed(lambda graph: 1 if "inline_producer" in graph.history[-1].options.get("skip", ()) else 3)
    a, b = sample((9, 9)), sample((9, 9), seed=1)
    tuned = df.program(blend).graph(a, b).tune(a, b, budget=1e6)
    assert steps(tuned) == [("optimize", {"target": "cpu", "skip": ("inline_producer",)})]
    assert np.array_equal(a, sample((9, 9))) and not TOTALS.any()
    assert tuned.compile()(a, b)[0] == TOTALS[0] == 1


def test_a_spent_budget_gives_the_automatic_schedule():
    a, b = sample((9, 9)), sample((9, 9))
    written = df.program(smooth).graph(a, b)
    tuned = written.tune(a, b, budget=1e-9)
    assert tuned.code() == written.optimize().code()
    assert "Of 0 other schedules" in tuned.report


def test_a_candidate_that_would_fill_the_memory_is_not_run(timed, monkeypatch):
    def nearest(x, y):
        return np.abs(x[:, None] - y).min(axis=1)

    only(monkeypatch)
    monkeypatch.setattr(tune, "_SPARE_MEMORY", 1000)
    peaks = []
    timed(lambda graph: peaks.append(graph.cost().peak_memory) or 1)
    x, y = sample(100), sample(90)
    df.program(nearest).graph(x, y).tune(x, y, budget=1e6)
    assert all(len(peak.free_symbols) == 1 for peak in peaks)


def test_bad_input():
    calls = iter(range(100))
    count = df.callback(lambda: next(calls), returns=int)

    def drifting(a):
        return a + count()

    graph = df.program(drifting).graph(a := np.ones(3))
    with pytest.raises(df.Refused, match="Two runs on the same arguments differ"):
        graph.tune(a)
    with pytest.raises(ValueError, match="budget"):
        graph.tune(a, budget=0)
    with pytest.raises(df.Error, match="float64"):
        graph.tune(a.astype(int))
    with pytest.raises(ValueError, match="did you mean fuse_maps"):
        graph.optimize(skip="fuse_map")


def test_the_two_stages_make_up_the_pipeline():
    written = df.program(smooth).graph(sample((9, 8)), sample((8, 9)))
    staged = written.optimize(skip="scheduling").optimize(skip="forming")
    assert staged.code() == written.optimize().code()
