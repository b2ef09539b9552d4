import collections

from dataflow.steps import scope
from tests.fuzz import mixed

SEEDS = range(16)


def test_programs_with_python_steps_agree():
    counts = collections.Counter()
    assert not (reports := [x for seed in SEEDS if (x := mixed.fault(seed, counts))]), reports[0]
    assert counts["compiled"] > counts["programs"] / 2


def finds(symptom):
    return any(symptom in (mixed.fault(seed) or "") for seed in range(40, 130))


def test_it_finds_a_part_that_runs_twice(monkeypatch):
    run_part = scope.Scope._run_part

    def twice(self, site):
        if run_part(self, site):
            self._pending = None
        return run_part(self, site)

    monkeypatch.setattr(scope.Scope, "_run_part", twice)
    assert finds("Mismatched elements")


def test_it_finds_a_variable_that_a_part_should_have_left_alone(monkeypatch):
    monkeypatch.setattr(scope, "Unbound", object())
    assert finds("AssertionError")
