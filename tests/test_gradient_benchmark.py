"""The benchmark of gradients runs, catches a wrong gradient, and reports what it found."""

import json

import numpy as np
import pytest

from benchmarks import programs, worker
from benchmarks.check import Mismatch
from benchmarks.gradients import report
from benchmarks.gradients.__main__ import main, matching_objectives
from benchmarks.gradients.checks import check_by_differences
from benchmarks.gradients.jobs import FunctionJob, GradientJob
from benchmarks.gradients.objectives import OBJECTIVES
from benchmarks.gradients.runner import Run
from benchmarks.implementations import Variant
from benchmarks.kernels import Kernel
from benchmarks.measurement import Measurement


def test_every_objective_loads():
    assert len(OBJECTIVES) == 16
    for name, path in OBJECTIVES.items():
        assert programs.load_case(path).name == name
    assert matching_objectives("rk4,mlp") == ["mlp_classifier", "rk4_predator_prey"]


def test_a_small_run(tmp_path, capsys):
    path = tmp_path / "run.json"
    assert main(["-k", "reservoir", "--small", "--peers", "none", "--json", str(path)]) == 0
    row = json.loads(path.read_text())["objectives"]["reservoir_operation"]
    assert list(row) == ["numpy", "function", "dataflow"]
    assert all(found["seconds"] > 0 for found in row.values())
    assert "| reservoir_operation |" in capsys.readouterr().out


@pytest.mark.slow
def test_a_small_long_run(capsys):
    assert main(["--long-run", "--small"]) == 0
    assert "Resident memory" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-k", "nothing"], "'nothing' matches none"), (["--peers", "numba"], "is not one of")],
)
def test_bad_options(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err


def test_differences_check_every_part_of_a_gradient():
    def function(params):
        return np.sum(params["w"] ** 2) + 3.0 * params["b"]

    inputs = ({"w": np.arange(4.0), "b": 1.0},)
    check_by_differences({"w": 2 * np.arange(4.0), "b": 3.0}, function, inputs)
    for b in (3.1, np.nan, np.inf, np.full(2, 3.0)):
        with pytest.raises(Mismatch):
            check_by_differences({"w": 2 * np.arange(4.0), "b": b}, function, inputs)


def test_a_wrong_gradient_gets_no_time(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MIN_SECONDS", 0)
    kernel = Kernel(lambda x: x @ x, lambda rng: (np.arange(1.0, 5.0),), (), ())
    baseline = FunctionJob("", False, "numpy", tmp_path / "outcome")
    baseline.measure(kernel, Variant("", kernel.function))

    def status(call):
        job = GradientJob("", False, "jax", baseline.reference)
        return job.measure(kernel, Variant("", call)).status

    assert status(lambda x: (x @ x, 2.1 * x)) == "wrong"  # by differences
    assert status(lambda x: (x @ x, 2 * x)) == "ok"
    assert status(lambda x: (x @ x, 2.00001 * x)) == "wrong"  # beside the one that was right
    assert status(lambda x: (x @ x + 1, 2 * x)) == "wrong"


def test_the_figures_and_the_missing_times():
    def row(**times):
        failed = Measurement("failed", detail="Traceback\nx.AutoDiffException: no\nexit status 1")
        return {name: Measurement("ok", "", t, 1.0) if t else failed for name, t in times.items()}

    objectives = {
        "a": row(numpy=9, function=1, dataflow=2, jax=8, dace=4),
        "b": row(numpy=9, function=1, dataflow=8, jax=64, dace=None),
    }
    printed = " ".join(report.markdown(Run({}, False, objectives)).split())
    for line in [
        "| 2000.00 ms | 2.00x | 8000.00 ms | 4000.00 ms | 2.00x |",
        "| Cost of the gradient | 4.00x | 2 of 2 |",
        "| Speed over dace | 2.00x | 1 of 2 |",
        "| Speed over the faster peer | 4.00x | 2 of 2 |",
        "| b | dace | failed: AutoDiffException: no |",
    ]:
        assert line in printed
