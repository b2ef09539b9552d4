"""What the explorer does with each message from the browser."""

import html
import json
import re

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.transformations.framework.registry import REGISTRY
from tests.display import programs
from tests.graphs import nodes, traced
from tests.support import agree_with, sample


class User:
    def __init__(self, graph):
        self.explorer = graph.explore()
        self.bundle = self.explorer._repr_mimebundle_()
        self.sees = self.explorer._widget

    def does(self, action, **given):
        self.explorer._receive({"action": action, **given})
        return self.sees.status

    def selects(self, kind, number=0):
        self.does("select", key=str(nodes(self.explorer.graph, kind)[number].id))

    def offers(self, verdict):
        return re.findall(rf'data-name="(\w+)"[^>]*class="df-{verdict}"', self.sees.panel)

    def form(self, name, **options):
        offer = int(re.search(rf'data-offer="(\d+)" data-name="{name}"', self.sees.panel)[1])
        status = self.sees.status
        return {
            "version": status["version"],
            "key": status["selected"],
            "offer": offer,
            "options": options,
        }

    def applies(self, name, **options):
        return self.does("apply", **self.form(name, **options))


@pytest.fixture
def graph():
    return traced(programs.smooth, np.ones(9), 2)


def test_a_saved_notebook_keeps_the_picture(graph):
    bundle = User(graph).bundle
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert bundle["image/svg+xml"] == graph._repr_mimebundle_()["image/svg+xml"]


def test_each_node_offers_just_what_matches_there(graph):
    user, matches = User(graph), graph.matches()
    whole = [match.name for match in matches if not match.nodes]
    assert user.offers("applies") == ["simplify", "lower", "optimize", *sorted(whole)]
    for node in graph.sdfg.walk():
        user.does("select", key=str(node.id))
        assert user.offers("applies") == sorted(m.name for m in matches if node in m.nodes)
        assert "bytes" in user.sees.panel
    user.selects(ir.Loop)
    assert "loop_to_map" in user.offers("refused")
    for key, shown in (("@a", "8*a_n0"), (f"s{graph.sdfg.body[0].body[0].id}", "state 1")):
        user.does("select", key=key)
        assert shown in user.sees.panel


def test_the_steps_replay_as_python_and_as_a_recipe(graph, tmp_path):
    user = User(graph)
    user.applies("lower")
    user.selects(ir.Map, 1)
    user.applies("fuse_maps")
    user.selects(ir.Map, 1)
    user.applies("tile", sizes="4,")
    user.selects(ir.Map, 0)
    user.applies("map_to_loop")
    result = user.explorer.graph
    assert [step.name for step in result.history] == ["lower", "fuse_maps", "tile", "map_to_loop"]
    agree_with(result.run, programs.smooth, sample(11), 3)
    exec(user.explorer.python, variables := {"g": graph})
    assert not df.diff(variables["g"], result) and "g.explain(" in user.explorer.python
    for _ in range(2):
        assert not user.does("save", path=str(path := tmp_path / "steps.json"))["failed"]
    assert json.loads(path.read_text()) == result.recipe()


def test_saving_spares_a_file_of_the_users(graph, tmp_path):
    (path := tmp_path / "notes.json").write_text("mine")
    assert "exists already" in User(graph).does("save", path=str(path))["notice"]
    assert path.read_text() == "mine"
    assert User(graph).does("save", path=str(tmp_path / "no" / "folder.json"))["failed"]


def test_saving_again_spares_what_the_user_has_since_put_there(graph, tmp_path):
    user, path = User(graph), tmp_path / "smooth.json"
    assert not user.does("save", path=str(path))["failed"]
    path.write_text("edited")
    assert user.does("save", path=str(path))["failed"] and path.read_text() == "edited"


def test_a_new_step_ends_redo_and_a_second_click_does_nothing(graph):
    user = User(graph)
    form = user.form("simplify")
    for _ in range(2):
        user.does("apply", **form)
    assert len(user.explorer.graph.history) == 1
    assert user.does("undo")["redo"] and user.explorer.graph is graph
    assert not user.applies("optimize", target="opencl")["redo"]
    assert user.explorer.python == "g = g.optimize(target='opencl')\n"


@pytest.mark.parametrize("sizes", ["(0,)", "'big'", "big", "(1,"])
def test_a_bad_option_is_reported_and_changes_nothing(graph, sizes):
    user = User(graph)
    user.selects(ir.Map)
    status = user.applies("tile", sizes=sizes)
    assert status["failed"] and status["notice"] and user.explorer.graph is graph


def test_a_transformation_that_crashes_is_listed_with_its_error(graph, monkeypatch):
    def unfinished(sdfg: ir.SDFG, loop: ir.Loop) -> ir.SDFG:
        return loop.axes[7]

    monkeypatch.setitem(REGISTRY, "unfinished", None)
    REGISTRY.pop("unfinished")
    df.transformation(unfinished)
    user = User(graph)
    user.selects(ir.Loop)
    assert "unfinished" in user.offers("refused") and "IndexError" in user.sees.panel


def test_the_code_follows_the_graph_and_marks_what_changed(graph):
    user = User(graph.lower())
    user.selects(ir.Map)
    user.applies("fuse_maps")
    for action, is_marked in (("redo", True), ("undo", False)):
        user.does("show", tab="code", target="opencl")
        user.does(action)
        shown = html.unescape(re.sub("<[^>]*>", "", user.sees.panel))
        assert shown.strip() == user.explorer.graph.code("opencl").strip()
        assert ("<mark>" in user.sees.panel) == is_marked


def test_selecting_what_is_folded_away_opens_the_way_to_it():
    user = User(graph := programs.chain(40))
    drawn = f'data-key="{nodes(graph, ir.Tasklet)[30].id}"'
    assert drawn not in user.sees.picture
    user.selects(ir.Tasklet, 30)
    assert drawn in user.sees.picture
    user.does("unfold", everything=False)
    assert drawn not in user.sees.picture
