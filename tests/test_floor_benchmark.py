"""The benchmark of single functions covers the supported ones, and checks what it times."""

import json
from functools import reduce

import numpy as np
import pytest

import dataflow as df
from benchmarks.check import Mismatch
from benchmarks.floor import report, timing
from benchmarks.floor.__main__ import argument_parser, main, selected
from benchmarks.floor.cases import INPUTS, SMALL_SIDE, build, leaves
from benchmarks.floor.row import Row
from benchmarks.floor.table import ALIASES, NO_ARRAY_WORK, ROWS
from docs.functions import NUMERICAL, functions_of
from docs.generate import REFUSED

BY_CALL = {row.call: row for row in ROWS}


def function_named(name):
    """The functions of np.random count as RandomState's methods."""
    function = reduce(getattr, name.split(".")[1:], np)
    return getattr(function, "__func__", function)


def tiny(case, setting):
    return case.inputs(INPUTS if setting == "loop" else SMALL_SIDE)


def test_every_supported_function_has_a_row_or_does_no_array_work():
    timed = {function_named(row.function) for row in ROWS}
    exempt = set(map(function_named, NO_ARRAY_WORK))
    aliases = {function_named(a) for a, name in ALIASES.items() if function_named(name) in timed}
    names = [
        f"{path}.{name}"
        for path in NUMERICAL
        if path.startswith("numpy")
        for name in functions_of(path).keys() - REFUSED
    ]
    assert not [n for n in names if function_named(n) not in timed | exempt | aliases]
    assert not timed & exempt
    assert len(BY_CALL) == len(ROWS)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::DeprecationWarning")
def test_every_case_runs_in_numpy(tmp_path):
    for row in ROWS:
        assert row.operands, f"a loop could hoist {row.call}"
        for setting in set(row.settings) - {"contiguous"}:  # building a loop runs that one
            case = build(row, setting, tmp_path)
            for _, value in leaves(case.function(*tiny(case, setting)())):
                assert np.asarray(value).dtype.kind in "biufc", row.call


@pytest.mark.parametrize(
    "call, setting",
    [
        ("np.putmask(x, mask, y)", "strided"),
        ("np.nonzero(mask)", "loop"),
        ("rng.random(n)", "contiguous"),
    ],
)
def test_a_sample_compiles_and_matches(call, setting, tmp_path):
    case = build(BY_CALL[call], setting, tmp_path)
    timing.verify(BY_CALL[call], df.program(case.function), case.function, tiny(case, setting))


@pytest.mark.parametrize("setting", ["strided", "loop"])
def test_another_result_is_a_mismatch(setting, tmp_path):
    right, wrong = (build(Row(call), setting, tmp_path) for call in ("np.sin(x)", "np.tan(x)"))
    with pytest.raises(Mismatch):
        timing.verify(Row("np.sin(x)"), wrong.function, right.function, tiny(right, setting))


def test_shards_divide_the_cases():
    def cases(*arguments):
        return [(row.call, name) for row, name in selected(argument_parser().parse_args(arguments))]

    assert sorted(cases("--shard", "1/2") + cases("--shard", "2/2")) == sorted(cases())


def test_the_report_has_the_worst_first():
    results = [
        timing.Result("fast", "loop", "ok", 32, 8.0, 1.0, 8.0),
        timing.Result("slow", "loop", "ok", 32, 1.0, 2.0, 0.5),
        timing.Result("bad", "loop", "wrong", 32),
    ]
    calls = [line.split()[-1] for line in report.table(results).splitlines()[1:]]
    assert calls == ["bad", "slow", "fast"]
    assert report.summary(results, 0.8).split()[-5:] == ["all", "3", "2.00", "1", "1"]
    assert [report.passes(result, 0.8) for result in results] == [True, False, False]


def test_the_command_fails_below_the_least_ratio(tmp_path):
    path = tmp_path / "floor.json"
    assert main(["-k", "np.negative(", "--setting=loop", "--least=inf", f"--json={path}"]) == 1
    (result,) = json.loads(path.read_text())["results"]
    assert (result["call"], result["status"]) == ("np.negative(x)", "ok")
