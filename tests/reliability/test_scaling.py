"""The compiler's work grows as the program does. It is counted in function calls, not timed."""

import cProfile
import runpy

import pytest

import dataflow as df
from dataflow.calling import long_lists
from dataflow.codegen.cpu.program import c_file
from dataflow.frontend.build_graph import build_graph
from dataflow.ir.target import Target
from dataflow.transformations.pipelines.optimize import optimize
from tests.reliability.long_programs import GENERATORS
from tests.support import agree_with, fresh


@pytest.fixture
def generated(tmp_path):
    def generated(generator, size):
        source, arguments = generator(size)
        (path := tmp_path / f"program{size}.py").write_text(source)
        return runpy.run_path(path)["program"], arguments

    return generated


def calls_to_compile(function, arguments):
    if packed := long_lists.packed(arguments, {}):
        arguments = packed.args
    with df.config.override(validate=False), cProfile.Profile() as profile:
        built = build_graph(function, arguments, {}, specialise=True, polls=True)
        c_file(optimize(built.sdfg, Target.of("cpu")))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("generator", GENERATORS)
def test_ten_times_the_program_takes_at_most_twelve_times_the_work(generated, generator):
    calls_to_compile(*generated(generator, 4))  # imports, and parses the library
    short, long = (calls_to_compile(*generated(generator, size)) for size in (10, 100))
    assert long <= 12 * short


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_long_program_gives_numpys_answer(generated, generator):
    function, arguments = generated(generator, 12)
    agree_with(df.program(function), function, *fresh(arguments))
