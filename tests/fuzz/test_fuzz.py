import os

import pytest

from dataflow.analysis import dependences
from tests import support
from tests.fuzz.driver import Fuzzer

BATCHES, SEEDS = (8 if os.environ.get("TEST_FULL") else 4), 15


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_step_changes_a_result(batch):
    fuzzer = Fuzzer()
    for seed in range(batch * SEEDS, (batch + 1) * SEEDS):
        assert not (report := fuzzer.run(seed)), report
    assert fuzzer.steps > 4 * SEEDS


@pytest.mark.parametrize("target", ["opencl", "emulated"])
def test_no_step_changes_a_result_on_a_device(target):
    support.require(support.NEEDS[target])
    fuzzer = Fuzzer([target])
    for seed in range(1000, 1000 + 2 * BATCHES):
        assert not (report := fuzzer.run(seed)), report
    assert fuzzer.compiled > BATCHES


def test_it_finds_a_wrong_result_without_the_dependence_analysis(monkeypatch):
    monkeypatch.setattr(dependences, "_dependence", lambda *_: None)
    fuzzer = Fuzzer(targets=[None])
    reports = filter(None, map(fuzzer.run, range(200)))
    assert any("Mismatched elements" in report for report in reports)
