import os

import pytest

from tests import support


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests compile afresh, and leave the user's cache alone."""
    os.environ["DATAFLOW_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu", "opencl"])
def target(request):
    """Each target that runs without a GPU. TEST_TARGET=cuda puts that in the place of both."""
    chosen = os.environ.get("TEST_TARGET", request.param)
    if chosen == "opencl":
        support.require("opencl")
    return chosen
