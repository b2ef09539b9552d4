"""The `dataflow` command."""

import configparser
import pkgutil
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import dataflow as df
from dataflow.__main__ import main
from dataflow.cache import disk
from dataflow.transformations.framework.registry import REGISTRY
from tests import support
from tests.emulator import cupy as emulator

AS_MODULE = "import runpy; runpy.run_module('dataflow', run_name='__main__')"


def test_devices_that_work(capsys):
    support.require("opencl")
    support.require("g++")
    with emulator.installed():
        assert main(["devices"]) == 0
    working = re.findall(r"^(\w+): .+: a trial build works$", capsys.readouterr().out, re.MULTILINE)
    assert set(working) == {"opencl", "cuda"}


def test_a_device_that_cannot_build(capsys, monkeypatch, tmp_path):
    def fail(*args):
        raise emulator.kernels.BuildError("the compiler's log")

    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(emulator.kernels, "build", fail)
    with emulator.installed():
        assert main(["devices"]) == 0
    assert re.search(r"cuda: .+ fails\n +NVRTC.*\n +the compiler's log", capsys.readouterr().out)


def test_no_device_at_all():
    hidden = "import sys; sys.modules.update(cupy=None, pyopencl=None); "
    printed = support.python(hidden + AS_MODULE, "devices")
    assert re.fullmatch(r"opencl: no device\n.*pip install.*\ncuda: no device\n.*pip.*\n", printed)


HEAT = """
import dataflow as df
from heat_constants import RATE

print("imported")
N = df.symbol("N")

@df.callback
def report(total):
    print(total)

def step(a, steps=1):
    for _ in range(steps):
        a[1:] += RATE * a[:-1]
    report(a.sum())

@df.program
def double(a: df.float64[N]):
    a *= 2

def spell(a):
    return open(a)

built = double.graph().lower()

if __name__ == "__main__":
    raise SystemExit("it ran as a script")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs in a folder with heat.py, and gives the status, the output and the errors."""
    (tmp_path / "heat.py").write_text(HEAT)
    (tmp_path / "heat_constants.py").write_text("RATE = 0.5")
    (tmp_path / "broken.py").write_text("x = 1 / 0")
    (tmp_path / "cut.json").write_text('{"format": ')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit:
            status = exit.code
        for name in ("heat", "heat_constants", "broken"):
            sys.modules.pop(name, None)
        return status, *capsys.readouterr()

    return run


def test_lowering_a_function_and_a_saved_graph(run):
    status, printed, errors = run("lower heat.py:step --args 'np.ones(4) * RATE, steps=2'")
    assert (status, errors) == (0, "imported\n")
    assert printed.startswith("sdfg step(a: float64") and "view" not in printed
    assert run("lower heat.py:step --args 'np.ones(4), 2' -o step.json")[:2] == (0, "")
    assert run("lower step.json") == (0, printed, "")
    assert run("lower step.json --optimize --target cuda -o step.json")[0] == 0
    graph = df.load("step.json", {"report": (seen := []).append})
    assert [step.name for step in graph.history] == ["lower", "optimize", "lower"]
    graph.run(np.ones(3), 1)
    assert seen == [4.0] and "@grid" in repr(graph)


def test_annotations_and_graphs_need_no_arguments(run):
    assert "a: float64[N]" in run("lower heat.py:double")[1] == run("lower heat.py:built")[1]


def test_showing(run):
    status, printed, _ = run("show heat.py:double")
    assert status == 0 and "float64[N]" in "".join(ElementTree.fromstring(printed).itertext())
    assert run("show heat.py:double -o a.svg")[0] == run("show heat.py:double -o a.HTML")[0] == 0
    assert Path("a.svg").read_text("utf-8") == printed.strip()
    assert Path("a.HTML").read_text("utf-8").startswith("<!doctype html>")


def test_exporting(run):
    run("lower heat.py:step --args 'np.ones(4)' --optimize --target opencl -o step.json")
    assert run("export step.json out --name warm") == (0, "", "")
    assert "OpenCL" in Path("out/CMakeLists.txt").read_text()
    assert re.search(r"(?s)\*report_.*warm_callbacks", Path("out/program.h").read_text())
    Path("out/main.c").write_text("mine")
    status, _, errors = run("export step.json out")
    assert status == 1 and "main.c" in errors and Path("out/main.c").read_text() == "mine"


def test_transformations(run):
    listed = [line.split()[0] for line in run("transformations")[1].splitlines()[1:]]
    assert listed == sorted(REGISTRY)
    assert "Option: sizes=(32,)" in run("transformations --explain tile")[1]
    assert re.search(r"tile .*a \*= 2", run("transformations heat.py:double")[1])
    explained = run("transformations heat.py:step --args 'np.ones(4)' --explain loop_to_map")[1]
    assert "for _ in range(steps)" in explained


def test_a_terminal_that_lacks_a_letter(tmp_path):
    df.Builder("zoë").graph().save(path := tmp_path / "graph.json")
    printed = support.python(AS_MODULE, "lower", str(path), PYTHONIOENCODING="ascii")
    assert printed == "sdfg zo\\xeb():\n"


def test_the_cache(run, monkeypatch, tmp_path):
    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert run("cache") == (0, f"{folder}: 0 files, 0.0 MB\n", "")
    disk.store(".so", b"key", bytes(300_000))
    (folder / "notes.txt").write_text("mine")
    assert run("cache")[1] == f"{folder}: 1 file, 0.3 MB\n"
    assert "removed 1 file" in run("cache --clear")[1]
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "line, status, cause",
    [
        ("", 2, "usage: dataflow"),
        ("device", 2, "invalid choice"),
        ("devices extra", 2, "unrecognized"),
        ("show heat.py", 2, "as in heat.py:FUNCTION"),
        ("show heat.py:double -o heat.py", 2, "must end in .svg or .html"),
        ("export heat.py:double out --target gpu", 2, "invalid choice"),
        ("lower cut.json --args 1", 2, "a saved graph needs none"),
        ("transformations --explain tiles", 2, "did you mean tile"),
        ("lower absent.json", 1, "absent.json: there is no such file"),
        ("lower cut.json", 1, "cut.json: line 1"),
        ("lower absent.py:f", 1, "no file absent.py"),
        ("lower broken.py:f", 1, r'broken.py", line 1.*ZeroDivisionError'),
        ("lower heat.py:stop", 1, "did you mean step"),
        ("lower heat.py:step", 1, "an annotation for a.*--args"),
        ("lower heat.py:step --args '1, 2, 3'", 1, "too many positional"),
        ("lower heat.py:step --args 'ones(4)'", 1, "--args failed.*'ones' is not defined"),
        ("lower heat.py:step --args 'np.ones(4'", 1, "--args failed.*SyntaxError"),
        ("lower heat.py:spell --args 1", 1, r"heat.py:\d+ +return open\(a\)"),
        ("lower heat.py:double -o absent/a.json", 1, "No such file.*absent/a.json"),
    ],
)
def test_what_goes_wrong(run, line, status, cause):
    found, printed, errors = run(line)
    assert (found, printed) == (status, "") and re.search(cause, errors, re.DOTALL)


def test_the_script_is_declared():
    (setup := configparser.ConfigParser()).read(Path(__file__).parents[1] / "setup.cfg")
    name, _, place = setup["options.entry_points"]["console_scripts"].split()
    assert (name, pkgutil.resolve_name(place)) == ("dataflow", main)
