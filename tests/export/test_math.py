"""An export brings its math functions along."""

import numpy as np
import pytest

import dataflow as df
from tests.export import harness


def waves(x, p):
    return np.sin(x), np.exp(-abs(x)), np.log(abs(x)), abs(x) ** p


@pytest.mark.parametrize(
    ("target", "option"), [("cpu", "-DDF_NATIVE=OFF"), ("opencl", "-DCMAKE_BUILD_TYPE=Release")]
)
def test_fast_math_does_not_reach_them(target, option, tmp_path):
    with df.config.override(math="fast"):
        harness.agree(tmp_path, target, [(waves, np.geomspace(1e-9, 1e30, 67), 0.7)], option)
