"""What is public stays."""

import numpy as np
import pytest

import dataflow as df
from dataflow import settings
from tests.reliability import api


def test_nothing_public_is_gone_and_nothing_is_public_by_accident():
    pinned, facts = set(api.PINNED.read_text().splitlines()), set(api.facts())
    assert not pinned - facts, "users rely on these, so put them back"
    assert not facts - pinned, "make these private, or run `python -m tests.reliability.api`"


def test_completion_offers_the_public_names_alone():
    assert {name for name in dir(df) if name[0] != "_"} == {*df.__all__, "ir", "map"}


def doubled(a):
    a *= 2


def test_a_program_keeps_the_plain_function():
    assert (
        df.program(doubled).__wrapped__ is df.program(target="cpu")(doubled).__wrapped__ is doubled
    )


def test_what_a_graph_gives_adds_no_names_to_the_plain_types():
    graph = df.program(doubled).graph(np.ones(9))
    given = graph.history, graph.matches("tile"), graph.explain("tile"), graph.code()
    for value, kind in zip(given, (tuple, list, list, str), strict=True):
        assert {name for name in dir(value) if name[0] != "_"} <= set(dir(kind))


def test_each_setting_is_a_keyword_of_all_five_calls(tmp_path):
    every = {name: getattr(df.config, name) for name in settings._SETTINGS}
    graph = df.program(doubled, **every).graph(a := np.ones(9)).optimize(target="cpu", **every)
    graph.compile(target="cpu", **every)(a)
    assert list(a) == [2] * 9
    assert graph.code(target="cpu", **every) == graph.code()
    graph.export(folder=tmp_path, target="cpu", **every)
    assert (tmp_path / "main.c").exists()
    calls = (df.program, graph.optimize, graph.compile, graph.code)
    for call in (*calls, lambda **given: graph.export(tmp_path, **given)):
        with pytest.raises(TypeError, match="did you mean threads"):
            call(thread=1)
        with pytest.raises(ValueError, match="threads=0 is not valid"):
            call(threads=0)


def test_each_setting_has_its_variable_and_its_line_in_the_docs(monkeypatch):
    page = (api.PINNED.parents[2] / "docs/settings.md").read_text()
    for name, setting in settings._SETTINGS.items():
        assert f"`{name}`" in page
        with monkeypatch.context() as patch:
            patch.setattr(setting, "_parse", str)
            patch.setenv(f"DATAFLOW_{name.upper()}", "given")
            assert getattr(df.config, name) == "given"


def test_each_type_annotates_an_array_of_its_dtype():
    names = [name for name in df.__all__ if isinstance(getattr(df, name), type(df.float64))]
    assert len(names) == 14
    for name in names:

        def first(a):
            return a[0]

        first.__annotations__["a"] = getattr(df, name)[df.symbol("N")]
        result = df.program(first).graph().run(np.ones(2, getattr(np, name)))
        assert type(result) is getattr(np, name)
