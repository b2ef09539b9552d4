"""The tables that a graph updates across edits equal those that are built from nothing."""

import numpy as np

import dataflow as df
from dataflow.ir import nodes as n
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.transformations.framework.registry import watching
from dataflow.transformations.pipelines.optimize import optimize


def relax(a, steps):
    for _ in range(steps):
        a = np.pad(a[2:] + a[:-2], 1) / a.sum()
    return a - a.mean()


def assert_tables_are_current(sdfg):
    rebuilt = SDFG(sdfg.name, sdfg.signature, sdfg.arguments, sdfg.body)
    for table in ("parents", "declarations", "containers"):
        assert getattr(sdfg, table) == getattr(rebuilt, table)


def test_after_each_step_of_the_optimiser():
    steps = []
    with watching(lambda name, sdfg: steps.append(sdfg)):
        optimize(df.program(relax).graph(np.ones(9), 3).sdfg, Target.of("cpu"))
    assert len(steps) > 5
    for sdfg in steps:
        assert_tables_are_current(sdfg)


def test_after_a_name_was_defined_twice_for_a_while():
    sdfg = df.program(relax).graph(np.ones(9), 3).sdfg
    first = next(node for node in sdfg.body if isinstance(node, n.Allocate))
    assert_tables_are_current(sdfg)
    doubled = sdfg.replace(first, first, first.but())
    assert_tables_are_current(doubled)
    assert_tables_are_current(doubled.replace(first))
