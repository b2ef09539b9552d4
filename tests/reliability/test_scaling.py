"""The compiler's work grows as the program does. It is counted in function calls, not timed."""

import cProfile
import runpy
from pathlib import Path

import pytest

import dataflow as df
from dataflow.calling import long_lists
from dataflow.codegen.cpu.program import c_file
from dataflow.frontend.build_graph import build_graph
from dataflow.ir.target import Target
from dataflow.transformations.pipelines.optimize import optimize
from tests.reliability import long_programs
from tests.support import agree_with, python


def generated(generator, size, folder):
    source, arguments = generator(size)
    (path := Path(folder, f"program{size}.py")).write_text(source)
    return runpy.run_path(path)["program"], arguments


def calls_to_compile(function, arguments):
    if packed := long_lists.packed(arguments, {}):
        arguments = packed.args
    with df.config.override(validate=False), cProfile.Profile() as profile:
        built = build_graph(function, arguments, {}, specialise=True, polls=True)
        c_file(optimize(built.sdfg, Target.of("cpu")))
    return sum(entry.callcount for entry in profile.getstats())


def print_counts(name, folder):
    generator = getattr(long_programs, name)
    calls_to_compile(*generated(generator, 4, folder))  # imports, and parses the library
    print(*(calls_to_compile(*generated(generator, size, folder)) for size in (10, 100)))


@pytest.mark.parametrize("generator", long_programs.GENERATORS)
@pytest.mark.sampled(one_in=4)
def test_ten_times_the_program_takes_at_most_twelve_times_the_work(generator, tmp_path):
    """In a new process, where no earlier test has filled the compiler's memo tables."""
    code = f"import sys, {__name__} as test; test.print_counts(*sys.argv[1:])"
    short, long = map(int, python(code, generator.__name__, tmp_path).split())
    assert long <= 12 * short


@pytest.mark.parametrize("generator", long_programs.GENERATORS)
def test_a_long_program_gives_numpys_answer(generator, tmp_path):
    function, arguments = generated(generator, 12, tmp_path)
    agree_with(df.program(function), function, *arguments)
