"""After an edit, a new process never runs what an earlier one compiled."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.calling import executable
from dataflow.codegen.toolchain import build
from dataflow.ir.nodes import HostCall
from dataflow.support import machine
from tests import support
from tests.support import agree_with, sample

ROOT = Path(__file__).parents[2]


def test_each_route_from_outside(tmp_path):
    def run(change, seed):
        variables = {"CHANGE": change, "PYTHONHASHSEED": seed, "DATAFLOW_CACHE_DIR": str(tmp_path)}
        lines = support.python(Path(__file__).with_name("changing.py"), **variables).splitlines()
        rows = {row.pop("name"): row for row in map(json.loads, lines)}
        assert not [name for name, row in rows.items() if row["ours"] != row["python's"]]
        return rows

    first, again, changed = run("0", "1"), run("0", "2"), run("1", "3")
    assert not [name for name, row in again.items() if row["traced"] != row["opaque"]]
    assert not [name for name, row in changed.items() if row["ours"] == first[name]["ours"]]


@pytest.fixture
def package(tmp_path):
    """A copy of this one, with its bytecode, and a way to run a script under it."""
    for name in ("dataflow", "transformations", "codegen"):
        shutil.copytree(ROOT / name, tmp_path / "copy" / name, symlinks=True)
    (script := tmp_path / "main.py").write_text(
        "import os, dataflow as df\n"
        "exec(os.environ['MEANWHILE'])\n"
        "print(df.program(lambda x: x + 1)(5))"
    )
    places = {"PYTHONPATH": str(tmp_path / "copy"), "DATAFLOW_CACHE_DIR": str(tmp_path / "cache")}
    return lambda meanwhile="": support.python(script, **places, MEANWHILE=meanwhile)


def test_an_edit_to_this_package(package, tmp_path):
    """Though it keeps the file's size and time, as a reproducible build does."""
    assert package() == "6\n"
    status = (header := tmp_path / "copy/codegen/cpu/services.h").stat()
    _, rest = (text := header.read_text()).split("\n", 1)
    header.write_text("#error".ljust(len(text) - len(rest) - 1) + "\n" + rest)
    os.utime(header, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(AssertionError, match="#error"):
        package()


def test_a_process_that_outlives_an_upgrade_stores_nothing(package, tmp_path):
    upgrade = f"open({str(tmp_path / 'copy/dataflow/jit.py')!r}, 'a').write('\\n')"
    assert package(upgrade) == "6\n"
    assert not list((tmp_path / "cache").glob("*"))


BEFORE = """
import numpy as np
def f(a, k):
    total = 0.0
    for x in a:
        if x > 2 and k is not None:
            break
        if k in (1, 5):
            total += x
        total *= 2
    return total + np.sum(a[1:], axis=0)
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("f(a, k)", "f(k, a)"),
        ("f(a, k)", "f(a, *k)"),
        ("and", "or"),
        ("is not", "is"),
        ("k in", "k not in"),
        ("break", "continue"),
        ("        total *= 2", "            total *= 2"),
        ("*= 2", "*= 3"),
        ("axis=", "keepdims="),
        ("a[1:]", "a[:1]"),
    ],
)
def test_a_file_that_is_edited_between_its_import_and_the_first_call(tmp_path, old, new):
    (file := tmp_path / "edited.py").write_text(BEFORE)
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_text(BEFORE.replace(old, new))
    with pytest.raises(df.UnsupportedError, match="reload"):
        df.program(module.f)(sample(9), 1)


def test_a_cell_that_is_compiled_one_statement_at_a_time(tmp_path):
    (file := tmp_path / "cell.py").write_text(BEFORE)
    exec(compile(BEFORE.replace("import numpy as np", ""), file, "exec"), space := {"np": np})
    agree_with(df.program(space["f"]), space["f"], sample(9), 1)


def test_an_edited_recipe(tmp_path):
    def add(a):
        return a + 1

    sdfg, recipe = df.program(add).graph(sample(99)).sdfg, tmp_path / "recipe.json"
    with df.config.override(recipe=recipe):
        for size in (17, 19):
            steps = [
                {"apply": "lower"},
                {"apply": "tile", "at": ["i"], "options": {"sizes": [size]}},
            ]
            recipe.write_text(json.dumps({"version": 1, "operator": "add", "steps": steps}))
            assert str(size) in repr(executable.optimized(sdfg, "cpu"))


def test_a_call_to_python_is_not_taken_for_another_of_its_name():
    @df.callback
    def sort(a):
        a[::-1].sort()

    def calls_back(a):
        sort(a)

    graphs = [df.program(f).graph(sample(5000)).sdfg for f in (lambda a: a.sort(), calls_back)]
    assert list(graphs[0].signature.callbacks) == list(graphs[1].signature.callbacks)
    assert [calls_python(executable.optimized(x, "cuda")) for x in graphs] == [False, True]


def calls_python(sdfg):
    return any(isinstance(node, HostCall) for node in sdfg.walk())


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(machine, "_features", lambda: {"SSE2"}),
        lambda patch: patch.setattr(machine, "_read", lambda path: "CPU part : 0xd40"),
        lambda patch: patch.setattr(os, "confstr", lambda name: "glibc 2.999"),
        lambda patch: patch.setenv("LIBRARY_PATH", "/absent"),
        lambda patch: patch.setenv("CPATH", "/absent"),
    ],
)
def test_another_machine_builds_its_own(change, monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "identity", machine.identity.__wrapped__)
    with df.config.override(cache_dir=tmp_path):
        build.library("int x;", [])
        change(monkeypatch)
        build.library("int x;", [])
    assert len(list(tmp_path.glob("*.so"))) == 2
