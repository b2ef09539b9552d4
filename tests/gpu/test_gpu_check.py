"""The two halves of `make gpu-check`, at tiny sizes on the emulator."""

import contextlib
import functools
import os
import re
import signal
import subprocess
from importlib.util import find_spec

import pytest

from benchmarks.gpu import report, timing, workers
from benchmarks.gpu.kernels import KERNELS
from benchmarks.gpu.workers import Timing
from tests import support
from tests.emulator import cupy as emulator
from tests.gpu import check, environments

NAMES = list(KERNELS) if os.environ.get("TEST_FULL") else ["transpose", "full_sum", "jacobi_2d"]
OPTIONS = functools.partial(workers.Options, 900, small=True, device="cpu")


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    support.require("g++")


def statuses(results, peer):
    return [row[peer].status for row in results.values()]


def test_each_peer_is_checked_and_timed():
    options = OPTIONS(300, context=emulator.installed)
    results = workers.run(NAMES, ["dataflow", "cupy", "jax"], options)
    assert set(statuses(results, "dataflow")) == {"ok"}
    assert set(statuses(results, "jax")) == {"ok" if find_spec("jax") else "not installed"}
    # The stand-in for CuPy can transpose, and has no arithmetic.
    assert results["transpose"]["cupy"].bytes == 2 * KERNELS["transpose"].small()[0].nbytes
    assert "AttributeError" in results["full_sum"]["cupy"].detail
    with emulator.installed():
        printed = report.markdown(results, *timing.card(2**16))
    assert printed.startswith("Emulated GPU")
    assert re.search(r"\| transpose +\|( +[\d.]+ ms \(\d+%\) \|){2}", printed)
    assert re.search(r"\| Speed-up over cupy +\| +1 \|", printed)


@contextlib.contextmanager
def with_copy(copy):
    emulator.ndarray.copy = copy
    with emulator.installed():
        yield


def unturned(array):
    return array.T


def dying(array):
    os._exit(1)


def hanging(array):
    signal.pause()


@pytest.mark.parametrize(
    "copy, seconds, status",
    [(unturned, 300, "wrong"), (dying, 300, "failed"), (hanging, 1, "out of time")],
)
def test_a_bad_peer_gets_no_time(copy, seconds, status):
    options = OPTIONS(seconds, context=functools.partial(with_copy, copy))
    found = workers.run(["transpose"], ["cupy"], options)["transpose"]["cupy"]
    assert (found.status, found.seconds) == (status, 0)


def test_a_batch_ends_with_a_wait(monkeypatch):
    """The device does its work only while it is waited for."""
    clock, queue = [0], []

    def wait(result):
        clock[0] += sum(queue)
        queue.clear()

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    assert timing.seconds_per_call(lambda: queue.append(2**-8), wait) == 2**-8


def test_goals():
    def rows(results):
        lines = report.markdown(results, "A card", 100).splitlines()[-4:]
        return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]

    def row(ours, cupy, jax):
        theirs = {"cupy": Timing(seconds=cupy), "jax": Timing(seconds=jax)}
        return {"dataflow": ours, **theirs, "torch": Timing("failed")}

    results = {"a": row(Timing(seconds=1, bytes=90), 2, 1), "b": row(Timing(seconds=2), 16, 0.5)}
    assert rows(results) == [
        ["1", "90%", "90%", "80% each", "yes"],
        ["2", "4.00x", "2.00x", "3x in the mean", "yes"],
        ["2", "0.50x", "0.25x", "1x in the mean", "no"],
        ["0", "-", "-", "1x in the mean", "unknown"],
    ]
    assert "yes" not in [x[-1] for x in rows(results | {"c": row(Timing("wrong"), 1, 1)})]


def test_the_tests_are_shared_out(tmp_path, capsys):
    (tests := tmp_path / "test_some.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('k', range(5))\n"
        "@pytest.mark.parametrize('target', ['cpu', 'emulated'])\n"
        "def test_one(target, k): assert k != 3\n"
    )
    arguments = ["--target", "emulated", "--jobs", "2"]
    assert check.main([*arguments, str(tests)]) == 1
    totals = re.findall(r"^\[(\d)\] (\d .*) in ", capsys.readouterr().out, re.MULTILINE)
    assert dict(totals) == {"0": "3 passed", "1": "1 failed, 1 passed"}
    assert check.main([*arguments, f"{tests}::test_one[emulated-0]"]) == 0
    assert check.main([*arguments, f"{tests}::test_one[cpu-0]"]) == 1  # nothing ran
    assert check.main([*arguments, str(tests), "--seconds", "0"]) == 1
    assert "was stopped" in capsys.readouterr().out


def test_a_run_that_is_cut_short_has_reported_what_it_found(tmp_path, capsys):
    (tmp_path / "test_broken.py").write_text("import a_package_that_is_absent\n")
    (tmp_path / "test_some.py").write_text(
        "import os, pytest\n"
        "@pytest.mark.parametrize('k', range(3))\n"
        "@pytest.mark.parametrize('target', ['emulated'])\n"
        "def test_one(target, k):\n"
        "    assert k != 1, 'the reason'\n"
        "    if k == 2: os._exit(9)\n"
    )
    assert check.main(["--target", "emulated", "--jobs", "1", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "a_package_that_is_absent" in printed and "AssertionError: the reason" in printed
    assert re.findall(r"(PASSED|FAILED) .*-(\d)\]", printed) == [("PASSED", "0"), ("FAILED", "1")]


@pytest.mark.slow
def test_the_documented_packages_are_enough(tmp_path):
    python = environments.with_only(environments.DOCUMENTED, tmp_path)

    def run(*words):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(
            [python, *words], cwd=check.ROOT, env=variables, capture_output=True, text=True
        )

    for hidden in "pyopencl", "pygraphviz", "mpi4py", "xdist", "cuda.bindings":
        assert "ModuleNotFoundError" in run("-c", f"import {hidden}").stderr
    assert "opencl: no device" in run("-m", "dataflow", "devices").stdout
    assert run("-m", "benchmarks.gpu", "--help").returncode == 0
    listed = run("-m", "tests.gpu.check", "--jobs", "1", "--list")
    assert listed.returncode == 0, listed.stdout
    assert "test_apps[kmeans]" in listed.stdout and "tests/frontend/" in listed.stdout
    # These use the emulator whatever the target, so their parameter has another name.
    assert not re.search(r"export/test_on_device|mpi/test_devices", listed.stdout)
