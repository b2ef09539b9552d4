"""Whole applications, built with CMake and run outside Python."""

import os

import pytest

from tests.cases import APPS
from tests.export import harness

FULL = os.environ.get("TEST_FULL")
GROUPS = [list(APPS)[k::4] for k in range(4)] if FULL else [["gray_scott"]]


def rows(names):
    return [(function, *calls[0]) for function, calls in (APPS[name].load() for name in names)]


@pytest.mark.parametrize("names", GROUPS, ids="+".join)
@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_they_match_numpy(names, target, tmp_path):
    harness.agree(tmp_path, target, rows(names))
