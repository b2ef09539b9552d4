"""Realistic objectives: their gradients on each target, and exported."""

import pytest

import dataflow as df
from tests import support
from tests.cases import OBJECTIVES
from tests.differentiation.support import assert_gradient
from tests.export import harness

GRADIENTS = {
    "cpu": df.value_and_grad,
    "opencl": lambda f: df.value_and_grad(df.program(f, target="opencl")),
    "emulated": support.emulated(lambda f: df.value_and_grad(df.program(f, target="cuda"))),
}


@pytest.mark.parametrize("backend", GRADIENTS)
@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.sampled(one_in=19)
def test_gradients_agree_with_differences(name, backend):
    if backend in support.NEEDS:
        support.require(support.NEEDS[backend])
    function, calls = OBJECTIVES[name].load()
    both = GRADIENTS[backend](function)
    for args in calls:
        assert_gradient(both, function, *args)


@pytest.mark.parametrize("name", ["heat_plate_cooling", "rk4_predator_prey", "phase_retrieval"])
@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.sampled(one_in=6)
@support.cancelling(support.largest)
def test_an_exported_gradient_matches_outside_python(name, target, tmp_path):
    function, (args, _) = OBJECTIVES[name].load()
    harness.agree(tmp_path, target, [(df.value_and_grad(function), *args)])
