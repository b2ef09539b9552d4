"""Matches, explanations, histories, differences, costs and code: in a notebook and as text."""

import base64
import copy
import html
import re
import runpy
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import dataflow as df
from dataflow.display.tables import Table
from tests.display import programs
from tests.display.programs import having, texts
from tests.graphs import traced


@pytest.fixture(scope="module")
def graph():
    return traced(programs.sweep, np.ones((5, 6))).simplify()


def shown(value):
    return DisplayFormatter().format(value)[0]


def cells(value):
    rows = ElementTree.fromstring(shown(value)["text/html"]).iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows][1:]


def without_tags(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def test_a_table_aligns_cells_of_several_lines_and_wide_characters():
    table = Table(("name", "n"), [("a\nlonger", 1), ("温度", "<2>")])
    assert repr(table) == "name    n\na       1\nlonger\n温度    <2>"
    assert cells(table) == [["a\nlonger", "1"], ["温度", "<2>"]]


def test_matches_are_a_list_and_show_their_lines(graph):
    matches = graph.matches("loop_to_map")
    assert isinstance(matches, list) and matches == [matches[0]]
    ((number, name, at, source),) = cells(matches)
    assert (number, name, at) == ("0", "loop_to_map", "for j in 0:a_n1")
    assert source == str(matches[0].source) and source in shown(matches)["text/plain"]
    assert graph.matches("fuse_maps") == [] and repr(graph.matches("fuse_maps")) == "No matches."


def test_explanations_give_the_counterexample(graph):
    explanations = graph.explain("loop_to_map")
    refused, applies = (row[-1] for row in cells(explanations))
    assert isinstance(explanations, list) and applies == "It applies."
    assert " ".join(str(explanations[0].refusal.dependence).split()) in " ".join(refused.split())


def test_a_history_is_a_tuple_and_shows_where_each_step_was_taken(graph):
    history = graph.apply("tile", at="j", sizes=(8,)).history
    assert isinstance(history, tuple) and history[:1] == graph.history
    assert copy.deepcopy(history) == history
    assert [row[1:4] for row in cells(history)] == [
        ["simplify", "", "the whole graph"],
        ["tile", "sizes=(8,)", "for j in 0:a_n1"],
    ]
    assert "sizes=(8,)" in shown(history)["text/plain"]


def test_a_diff_shows_only_what_changed(graph):
    difference = df.diff(graph, graph.apply("loop_to_map", at="j"))
    changes = [line.split()[:2] for line in repr(difference).splitlines() if line[0] in "+-"]
    assert difference and changes == [["-", "for"], ["+", "map"]]
    images = re.findall(r'base64,([^"]*)', shown(difference)["text/html"])
    before, after = (ElementTree.fromstring(base64.b64decode(image)) for image in images)
    assert [texts(node)[0] for node in having(before, "removed")] == ["for j in 0:a_n1"]
    assert [texts(node)[0] for node in having(after, "added")] == ["map j in 0:a_n1"]
    assert not df.diff(graph, graph.simplify()) and repr(df.diff(graph, graph)) == "No difference."
    with pytest.raises(TypeError, match="two graphs, not SDFG"):
        df.diff(graph, graph.sdfg)


def test_a_cost_is_typeset(graph):
    forms = shown(graph.cost())
    assert r"\text{bytes moved} &= 24 \cdot \mathtt{a\_n0} \cdot" in forms["text/latex"]
    assert "24*a_n0*a_n1" in forms["text/plain"]


@pytest.mark.parametrize("target", ["cpu", "opencl", "cuda"])
def test_code_is_a_string_that_highlighting_leaves_whole(graph, target):
    code = graph.code(target)
    forms = shown(code)
    assert isinstance(code, str) and forms["text/plain"] == code
    assert ">for</span>" in forms["text/html"]
    assert without_tags(forms["text/html"]).rstrip("\n") == code.rstrip("\n")


def test_without_the_extra_code_and_diffs_are_still_shown(graph, monkeypatch):
    for module in ("pygments.lexers", "pygraphviz"):
        monkeypatch.setitem(sys.modules, module, None)
    assert without_tags(graph.code()._repr_html_()) == graph.code()
    page = without_tags(df.diff(graph.undo(), graph)._repr_html_())
    assert repr(df.diff(graph.undo(), graph)) in page and "dataflow-sdfg[notebook]" in page


def test_a_users_strings_stay_text():
    written = programs.with_markup()
    graph = written.simplify().apply("tile", at="i")
    places = graph.matches(), graph.explain("nest_graph"), graph.history
    for value in (*places, df.diff(written, graph), graph.code()):
        assert not re.search(r"<b id|</script|</text", shown(value)["text/html"])
    assert '<b id="bold">' in without_tags(shown(df.diff(written, graph))["text/html"])


@pytest.mark.parametrize("file, place", [("ipykernel_7/12.py", "line 2"), ("own/12.py", "12.py:2")])
def test_tables_and_errors_name_a_cell_alike(file, place, tmp_path):
    (path := tmp_path / file).parent.mkdir()
    path.write_text("def sums(a):\n    for i in range(1, len(a)):\n        a[i] += a[i - 1]\n")
    graph = df.program(runpy.run_path(str(path))["sums"]).graph(np.ones(9)).simplify()
    assert f"  {place}    for i in" in repr(graph.explain("loop_to_map"))
    with pytest.raises(df.Refused) as raised:
        graph.apply("loop_to_map")
    assert f"  {place[:-1]}" in str(raised.value)
