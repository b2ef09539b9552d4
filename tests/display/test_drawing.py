"""A graph draws itself."""

import itertools
import sys
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest

from dataflow import ir
from dataflow.display import layout
from dataflow.display.drawing import Drawing
from dataflow.display.outline import Outline
from tests.cases import APPS
from tests.display import programs
from tests.display.programs import MARKUP, SVG, having, picture, placed, texts
from tests.graphs import nodes, traced


def unfolded(graph):
    return ElementTree.fromstring(Drawing(graph.sdfg, opened=Outline(graph.sdfg).inside).svg())


def keys(element):
    return {node.get("data-key") for node in having(element, "node")}


def test_a_stencil_shows_its_loop_maps_views_and_subsets():
    graph = traced(programs.smooth, np.ones(9), 2)
    (loop,) = (x for x in having(picture(graph), "node", "control") if having(x, "state"))
    assert texts(loop)[0] == "for _ in 0:steps"
    assert len(having(loop, "node", "map")) == len(nodes(graph, ir.Map))
    assert all(having(each, "tasklet") for each in having(loop, "node", "map"))
    assert len(having(loop, "access", "view")) == len(having(loop, "edge", "view")) == 3
    assert {"[0:a_n0 - 2]", "[1:a_n0 - 1]", "[2:a_n0]"} <= set(texts(loop))
    assert not having(picture(graph.lower()), "view")
    assert graph._repr_mimebundle_()["text/plain"] == repr(graph)


def test_wcr_and_storage_stand_out():
    graph = traced(programs.row_sums, np.ones((5, 6)), np.ones(5))
    assert "wcr add" in texts(picture(graph)) and having(picture(graph), "edge", "wcr")
    assert not having(picture(graph.lower()), "wcr") and having(picture(graph.lower()), "reduce")
    transposed = traced(lambda a: a.T + a, np.ones((64, 64))).optimize("cuda")
    assert having(unfolded(transposed), "node", "access", "shared")
    assert having(unfolded(transposed), "node", "access", "device")


@pytest.mark.parametrize("name", ["kmeans", "gray_scott", "cg_csr"])
def test_every_node_of_an_app_is_drawn_and_no_text_overlaps(name):
    function, calls = APPS[name].load()
    written = traced(function, *calls[0])
    for graph in (written, written.lower()):
        assert keys(whole := unfolded(graph)) >= {str(node.id) for node in graph.sdfg.walk()}
        for drawn in (whole, picture(graph)):
            lines = list(placed(drawn))
            width, height = float(drawn.get("width")), float(drawn.get("height"))
            assert all(0 < a < c < width and 0 < b < d < height for _, (a, b, c, d) in lines)
            for (first, a), (second, b) in itertools.combinations(lines, 2):
                apart = a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
                assert apart, (first, second)


def test_a_large_graph_opens_folded_and_is_laid_out_in_small_parts(monkeypatch):
    graph = programs.chain(340)
    assert len(keys(picture(graph))) < 60
    assert any("nodes folded" in text for text in texts(picture(graph)))
    sizes, make = [], pygraphviz.AGraph

    def counting(string):
        sizes.append(len(made := make(string=string)))
        return made

    monkeypatch.setattr(pygraphviz, "AGraph", counting)
    layout.layered.cache_clear()
    assert len(keys(unfolded(graph))) > 1000 and 0 < max(sizes) < 100


def test_captions_and_heat_are_painted_even_deep_in_a_large_graph():
    graph = programs.chain(340)
    cool, hot = (nodes(graph, ir.Map)[k].id for k in (7, 300))
    drawing = Drawing(graph.sdfg, {hot: "9 ms\n<80%>"}, {cool: 0.1, hot: 0.8})
    drawn = {x.get("data-key"): x for x in having(ElementTree.fromstring(drawing.svg()), "map")}
    assert texts(drawn[str(hot)])[2:4] == ["9 ms", "<80%>"]
    (faint,), (strong,) = (having(drawn[str(each)], "heat") for each in (cool, hot))
    assert float(faint.get("fill-opacity")) < float(strong.get("fill-opacity"))


def test_a_users_names_and_strings_stay_text(monkeypatch):
    given, make = [], pygraphviz.AGraph
    monkeypatch.setattr(
        pygraphviz, "AGraph", lambda string: given.append(string) or make(string=string)
    )
    layout.layered.cache_clear()
    drawn = picture(programs.with_markup())
    tags = {"svg", "style", "g", "rect", "path", "polygon", "text", "tspan", "title"}
    assert {element.tag.removeprefix(SVG) for element in drawn.iter()} <= tags
    assert MARKUP[1:45] in texts(drawn)[0]
    assert given and not any(word in "".join(given) for word in ("script", "table_", "a_n0"))


def test_without_graphviz_there_is_the_text_and_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    graph = traced(programs.smooth, np.ones(9), 2)
    for shown in (graph, graph.explore()):
        ((kind, text),) = shown._repr_mimebundle_().items()
        assert kind == "text/plain" and text.startswith(repr(graph))
        assert 'pip install "dataflow-sdfg[notebook]"' in text
