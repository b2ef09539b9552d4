import ast
import json
import os
import re
from pathlib import Path

import pytest

import dataflow as df
from dataflow.analysis import dependences
from dataflow.codegen.c.printer import Printer
from dataflow.transformations.framework import driver
from dataflow.transformations.framework.registry import REGISTRY, Transformation
from dataflow.transformations.pipelines import legalize, profitability
from tests import support
from tests.fuzz import calls
from tests.fuzz.driver import Fuzzer

BATCHES, SEEDS = (8 if os.environ.get("TEST_FULL") else 2), 6


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_step_changes_a_result(batch):
    fuzzer = Fuzzer(["cpu", None, None, None], chains=3)
    for count in range(2 * SEEDS):  # some seeds give few steps
        if count < SEEDS or fuzzer.steps <= 16 * SEEDS:
            assert not (report := fuzzer.run(batch * SEEDS + count)), report
    assert fuzzer.steps > 16 * SEEDS


@pytest.mark.parametrize("target", ["opencl", "emulated"])
def test_no_step_changes_a_result_on_a_device(target):
    support.require(support.NEEDS[target])
    fuzzer = Fuzzer([target], chains=1)
    for seed in range(1000, 1000 + 2 * BATCHES):
        assert not (report := fuzzer.run(seed)), report
    assert fuzzer.counts[target] > BATCHES


def test_a_plain_call_agrees_at_sizes_that_fill_vectors():
    assert not list(filter(None, map(calls.fault, range(2 * BATCHES))))


def finds(symptom, **options):
    reports = filter(None, map(Fuzzer(**{"replays": 0} | options).run, range(100)))
    return next(report for report in reports if symptom in report)


def a_call_finds(symptom):
    return any(symptom in (calls.fault(seed) or "") for seed in range(40))


def test_a_plain_call_finds_a_refusal(monkeypatch):
    def refuse(*_):
        raise df.UnsupportedError("A planted refusal.")

    monkeypatch.setattr(Printer, "line", refuse)
    assert a_call_finds("A planted refusal")


def test_a_plain_call_finds_a_fault_that_only_long_loops_have(monkeypatch):
    line = Printer.line

    def miswritten(self, text):
        line(self, text)
        if counter := re.match(r"for \(\w+ (\w+) = .*\{$", text):
            line(self, f"if ({counter[1]} == {min(calls.LARGE) - 2}) continue;")

    monkeypatch.setattr(Printer, "line", miswritten)
    assert a_call_finds("Mismatched elements")


def test_it_finds_a_wrong_result_without_the_dependence_analysis(monkeypatch):
    monkeypatch.setattr(dependences, "_dependence", lambda *_: None)
    assert finds("Mismatched elements", targets=[None], chains=1)


def test_it_finds_a_sweep_that_never_ends(monkeypatch):
    monkeypatch.setattr(profitability, "shrink_buffer", lambda sdfg, x: sdfg.replace(x, x.but()))
    monkeypatch.setattr(driver, "_TRIES", 2)
    assert finds("does not reach a fixed point", targets=[None])


@pytest.mark.slow
def test_it_finds_and_shrinks_to_a_transformation_that_loses_an_iteration(monkeypatch):
    def map_to_loop(sdfg, node):
        first, *others = node.axes
        shorter = node.but(axes=(first.but(stop=first.stop - 1), *others))
        return sound.function(sdfg.replace(node, shorter), shorter)

    sound = REGISTRY["map_to_loop"]
    monkeypatch.setitem(REGISTRY, "map_to_loop", Transformation(map_to_loop, sound.kinds, {}))
    report = finds("Mismatched elements", targets=[None], replays=30)
    steps = ast.literal_eval(report.partition("\nafter ")[2].partition("\n")[0])
    assert len(steps) < 4 and steps[-1][0] == "map_to_loop"


@pytest.mark.parametrize("target", ["cpu", "opencl", "emulated"])
@pytest.mark.sampled(one_in=3)
def test_it_finds_a_wrong_operator_in_the_code(target, monkeypatch):
    support.require(support.NEEDS.get(target, "gcc"))
    line = Printer.line

    def miswritten(self, text):
        head, equals, value = text.partition("] = ")
        is_store = equals and "shape" not in head  # a negative extent would hide the values
        line(self, f"{head}{equals}- {value}" if is_store else text)

    monkeypatch.setattr(Printer, "line", miswritten)
    assert f"on {target}" in finds("Mismatched elements", targets=[target], chains=1)


@pytest.mark.skipif(not os.environ.get("TEST_FULL"), reason="it takes many kernels")
def test_it_finds_a_missing_barrier(monkeypatch):
    support.require("g++")
    monkeypatch.setattr(legalize, "insert_barriers", lambda sdfg: sdfg)
    assert "on emulated" in finds("Mismatched elements", targets=["emulated"], chains=1)


@pytest.mark.slow
def test_a_run_in_slices_does_what_one_run_does(tmp_path):
    def run(name, *slices):
        for steps in slices:
            options = ["--seed=1", f"--steps={steps}", "--targets=none", "--patience=0"]
            main = Path(__file__).with_name("__main__.py")
            support.python(main, *options, f"--state={tmp_path / name}")
        return json.loads((tmp_path / name).read_text())

    whole = run("whole", 140)
    assert whole["seed"] > 2
    assert run("sliced", 1, 140) == whole
