import collections
import os

import pytest

import dataflow as df
from dataflow.ir import routines
from tests import support
from tests.emulator import cupy as emulator

# A Python step must never hide a regression, so only the tests of steps turn them on.
os.environ["DATAFLOW_PYTHON_STEPS"] = "0"
CHOSEN = os.environ.get("TEST_TARGET")
MANY_CASES = 4


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with TEST_FULL")
    config.addinivalue_line("markers", "sampled(one_in): all its cases run only with TEST_FULL")


def pytest_collection_modifyitems(items):
    """Keep the everyday run short, by a fixed sample of slow tests and of those with many cases.

    The default pattern has a period of five, so each target and each of two values has a turn.
    """
    if os.environ.get("TEST_FULL") or CHOSEN:
        return
    seen, cases = collections.Counter(), collections.Counter(item.function for item in items)
    for item in items:
        mark, position = item.get_closest_marker("sampled"), seen[item.function]
        seen[item.function] += 1
        if mark:
            is_left_out = position % mark.kwargs["one_in"]
        else:
            is_left_out = cases[item.function] >= MANY_CASES and position % 5 in (2, 4)
        if is_left_out or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow: set TEST_FULL"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests compile afresh, and leave the user's cache alone."""
    os.environ["DATAFLOW_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=[CHOSEN] if CHOSEN else ["cpu", "opencl", "emulated"])
def target(request):
    """Each target, with CUDA on the emulator. TEST_TARGET=cuda chooses just that, on a GPU."""
    if request.param in support.NEEDS:
        support.require(support.NEEDS[request.param])
    if request.param == "emulated":
        with emulator.installed():
            yield "cuda"
    else:
        yield request.param


@pytest.fixture
def lapack_through_python(monkeypatch, tmp_path):
    """C calls none of NumPy's ufuncs, so that a test can watch the calls."""
    monkeypatch.setattr(routines, "ufunc", lambda name: None)
    with df.config.override(cache_dir=tmp_path):
        yield
