"""The two halves of `make gpu-check`, at tiny sizes on the emulator."""

import contextlib
import functools
import os
import re
import signal
from importlib.util import find_spec

import pytest

from benchmarks.gpu import report, timing, workers
from benchmarks.gpu.kernels import KERNELS
from benchmarks.gpu.workers import Timing
from tests import support
from tests.emulator import cupy as emulator
from tests.gpu import check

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
    assert re.findall(r"(\d) (passed|failed)", capsys.readouterr().out) == [
        *[("3", "passed"), ("1", "failed"), ("1", "passed")]
    ]
    assert check.main([*arguments, f"{tests}::test_one[emulated-0]"]) == 0
    assert check.main([*arguments, f"{tests}::test_one[cpu-0]"]) == 1  # nothing ran
    assert check.main([*arguments, str(tests), "--seconds", "0"]) == 1
    assert "was stopped" in capsys.readouterr().out
