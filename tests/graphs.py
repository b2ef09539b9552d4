"""Shorthands for building graphs, looking into them and comparing what they compute."""

import numpy as np

import dataflow as df
from dataflow import ir
from tests.support import agree_with

N, M = df.symbol("N"), df.symbol("M")


def building(dtype=df.float64, **shapes):
    """A builder, and a handle for each of its array arguments."""
    builder = df.Builder()
    return builder, *(builder.argument(name, dtype[shape]) for name, shape in shapes.items())


def traced(function, *args):
    return df.program(function).graph(*args)


def nodes(graph, kind):
    """The nodes of exactly this class, so that a Reduce is not counted as a Map."""
    return [node for node in graph.sdfg.walk() if type(node) is kind]


def outline(graph):
    """The kinds of the scopes, with each one's number of axes, such as "loop1(map2)"."""

    def words(region):
        for node in region:
            inside = " ".join(words(node.children))
            if isinstance(node, ir.Loop | ir.Map):
                yield f"{type(node).__name__.lower()}{len(node.axes)}" + (inside and f"({inside})")
            elif inside:
                yield inside

    return " ".join(words(graph.sdfg.body))


def features(graph):
    return {item.feature for item in graph.unreduced()}


def indices(graph, array):
    """Every index at which an array is read or written, in program order."""
    return [i for node in graph.sdfg.body for i in ir.collect_indices(node, array, writes=True)]


def counting(*shape, dtype=np.float64):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def lowered(graph, reference, *args):
    """The Reduced IR, once it and the graph itself are seen to do what `reference` does."""
    result = graph.lower()
    assert not result.unreduced()
    assert result.lower().sdfg is result.sdfg
    for each in (graph, result):
        agree_with(each.run, reference or graph.run, *args)
    return result
