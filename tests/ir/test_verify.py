"""Rules that only a faulty transformation can break. tests/api/test_builder.py has the others."""

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir.verify import verify
from tests.graphs import N, building

SDFG = building(a=N)[0].graph().sdfg
(A,) = SDFG.arguments
F4, F8, zero = np.dtype("f4"), np.dtype("f8"), ir.Index.of(0)
ONE, ADD = ir.constant(1, F8), ir.Combiner.of("add", F8)
CELL = A[zero,]
STORE = ir.Tasklet(CELL, ONE)


@pytest.mark.parametrize(
    "body, rule",
    [
        ([STORE, STORE], "it occurs twice"),
        ([ir.Let("x", ONE), ir.Let("x", ONE)], "x is defined twice"),
        ([ir.Let("x", ONE), ir.Let("y", ir.Symbol("x", F4))], "x is float64, not float32"),
        ([ir.Tasklet(A[zero, zero], ONE)], "a has another rank"),
        ([ir.Tasklet(CELL, ir.constant(1, F4))], "another dtype"),
        ([ir.Let("x", CELL.but(dtype=F4))], "a is not float32"),
        ([ir.Let("x", ir.Op("add", (CELL, ir.constant(1, F4)), F8))], "add mixes dtypes"),
        ([ir.Let("x", ir.Op("frobnicate", (CELL,), F8))], "not an operator"),
        ([ir.Fill(A.whole.but(wcr=ADD), ONE)], "only a tasklet's output"),
        ([ir.Copy(A.whole, CELL)], "shapes differ"),
        ([ir.Branch(ONE, ())], "not a boolean"),
        ([ir.Exit("nowhere")], "not in nowhere"),
        ([ir.HostCall("f")], "no callback f"),
    ],
)
def test_rule(body, rule):
    with pytest.raises(df.Error, match=f"`.+` is invalid: .*{rule}"):
        verify(SDFG.with_body(body))
