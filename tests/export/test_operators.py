"""No operator, cast or comparison with a limit gives a compiler anything to warn of."""

import numpy as np
import pytest

from dataflow.codegen.c.dialects import C
from dataflow.codegen.c.expressions import Speller
from dataflow.ir.expr import BOOL, Symbol, apply, constant, evaluate, value_of
from dataflow.ir.operators import COMPARISONS
from tests import support
from tests.codegen.test_operators import DTYPES, formulas_on
from tests.export import harness


def limits(dtype):
    return [constant(x, dtype) for x in (np.iinfo(dtype).min, 1, np.iinfo(dtype).max)]


def comparisons(a):
    pairs = [pair for x in limits(a.dtype) for pair in ((a, x), (x, a))]
    return [(name, pair) for name in COMPARISONS for pair in pairs]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_no_warnings(compiler, tmp_path):
    if compiler == "clang" and support.missing(compiler):
        pytest.skip("clang is not installed")
    spell, functions = Speller(C), []
    for dtype in DTYPES:
        given = [Symbol(x, kind) for x, kind in zip("tab", (BOOL, dtype, dtype), strict=True)]
        values = [formula(*given) for formula in formulas_on(dtype).values()]
        if dtype.kind in "iu":
            values += [apply(name, *pair) for name, pair in comparisons(given[1])]
        head = ", ".join(f"{spell.type(x.dtype)} {spell.name(x.name)}" for x in given)
        body = "".join(f"    (void){spell.expression(value, str)};\n" for value in values)
        functions.append(f"void on_{dtype}({head}) {{\n{body}}}")
    lines = [*spell.math.values(), *spell.definitions.values(), *functions]
    (tmp_path / "all.c").write_text("\n".join(lines))
    harness.run(compiler, *harness.WARNINGS.split(), "-fsyntax-only", tmp_path / "all.c")


@pytest.mark.parametrize("dtype", [np.dtype(x) for x in "bBQ"], ids=str)
def test_a_folded_comparison_keeps_its_value(dtype):
    for name, pair in comparisons(Symbol("a", dtype)):
        for a in map(value_of, limits(dtype)):
            wanted = COMPARISONS[name](*(evaluate(x, {"a": a}) for x in pair))
            assert evaluate(apply(name, *pair), {"a": a}) == wanted
