"""Recipes as files: as people save them, damaged, hostile, and edited."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from tests.support import agree_with, python, sample

SAMPLE = Path(__file__).with_name("sample.json")
TEXT, X = SAMPLE.read_text(), sample(2048)


def axpy(x, y):
    return 2 * x + y


def report(**settings):
    return df.program(axpy).graph(X, X + 1).optimize(**settings).report


def test_the_sample_of_version_1_opens(target):
    assert "'four for each thread' was used" in report(recipe=SAMPLE)
    agree_with(df.program(axpy, target=target, recipe=str(SAMPLE)), axpy, X[:1001], X[:1001] + 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_line_ends_and_the_case_of_the_extension_read_the_same(tmp_path, encoding):
    (tmp_path / "MINE.JSON").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    (tmp_path / "notes.txt").write_text("no recipe")
    assert report(recipe_dir=tmp_path) == report(recipe=SAMPLE)


def test_text_may_hold_any_space_and_joined_emoji():
    recipe = {"name": "four\xa0each \U0001f469\u200d\U0001f4bb", "schedule": ["i\xa0// 4", "i%4"]}
    assert "as i//4, i%4" in report(recipe=recipe)


def test_a_recipes_name_reaches_no_code_and_forms_no_path(tmp_path):
    def generated(name, dumps):
        recipe = json.loads(TEXT) | {"name": name}
        with df.config.override(dump_code=True, dump_ir=True, dump_dir=tmp_path / dumps):
            graph = df.program(axpy).graph(X, X + 1).optimize("cuda", recipe=recipe)
            assert f"{name!r} was used" in graph.report
            return graph.code("cuda"), graph.code("cpu")

    assert generated('../../up */ f("', "one") == generated("plain", "other")
    assert {x.parent.name for x in tmp_path.rglob("*") if x.is_file()} == {"axpy"}


@pytest.mark.parametrize("operator", ["AXPY", " axpy ", "axpy()", "\uff41xpy"])
def test_an_operator_that_is_nearly_the_name_gets_a_warning(operator):
    with pytest.warns(UserWarning, match="not the exact name of the program 'axpy'"):
        assert "was not used" in report(recipe={"operator": operator, "schedule": ["i"]})


MALFORMED = [
    ("", "line 1, column 1 is not JSON: the text is empty"),
    ('{\n"name": "a",}', r"line 2, column 1\d is not JSON: it allows no comma after the last"),
    ('{\n// mine\n"name": "a"}', "line 2, column 1 is not JSON: it allows no comments"),
    ("```json\n{}\n```", "Expecting value at '```json"),
    ("{\u201cname\u201d: 1}", "double quotes at '\u201cname"),
    ('{\xa0"name": 1}', r"at '\\xa0"),
    ('{"name": "a', "cut short"),
    ('{"name": "caf\xe9"}'.encode("cp1252"), "not text in UTF-8"),
    ("[]", "expected an object"),
    ('{"gpu": {"blocks": [], "blocks": []}}', "at gpu: the key 'blocks' occurs twice"),
    ({"Schedule": []}, "the key 'Schedule' is not known; did you mean schedule"),
    ({"gpu": {"thread": []}}, "at gpu: the key 'thread' is not known; did you mean threads"),
    ({"version": 2, "novelty": 1}, "version 2, and this release reads 1"),
    ({"version": "1"}, "at version: expected an integer"),
    ({"name": "a\nb"}, "at name: expected a short line"),
    ({"schedule": "i"}, "at schedule: expected a list"),
    ({"schedule": ["i", "__import__('os')"]}, r"at schedule\[1\]: expected a part"),
    ({"schedule": ["i//0"]}, "expected a part"),
    ({"schedule": ["i//8", "i%4"]}, r"i needs just these parts: i//8, \(i%8\)//4, i%4"),
    ({"schedule": ["i", "i"]}, "i needs just these parts"),
    ({"schedule": ["i//6", "(i%6)//4", "i%4"]}, "multiple of the divisor"),
    ({"schedule": ["i"], "gpu": {"blocks": ["j"]}}, "a part of the schedule"),
    ({"gpu": {"threads": ["i%4"], "swizzle": ["i%4"]}}, r"gpu.swizzle\[0\].*no role yet"),
    ({"gpu": {"flags": ["-fplugin=x.so"]}}, "compiler flag '-fplugin=x.so' is not known"),
    ({"pattern": [{"map": [1.5]}]}, r"at pattern\[0\].map\[0\]: expected an integer"),
    ({"pattern": [{"map": [1], "loop": [1]}]}, "one of map, reduce and loop"),
    ({"soft": [{"at": 0}]}, "'axis' is missing"),
    ({"soft": [{"axis": "i"}, {"axis": "i"}]}, "one constraint for each axis"),
    ({"soft": [{"axis": "i", "tie": "j"}]}, "earlier axis"),
    ({"soft": [{"axis": "i", "split": [4, 8]}]}, "multiple of the next"),
    ({"attrs": {"cc": "evil"}}, "at attrs: the key 'cc' is not known"),
    ({"attrs": {"cache_dir": "/"}}, "'cache_dir' is not known"),
    ({"attrs": {"force_swizzle": "no"}}, "true or false"),
    ({"disable": ["tiling"]}, "the pass 'tiling' is not known"),
    ({"steps": [{"apply": "simplify", "options": {"skip": [np.nan]}}]}, "a finite number"),
    ({"steps": [{"apply": "tyle"}]}, "did you mean tile"),
    ({"steps": [{"apply": "tile"}]}, "takes 1 places"),
    ({"steps": [{"apply": "optimize", "options": {"cpu_flags": ["-o"]}}]}, "'cpu_flags' is not"),
    (
        {"operator": "axpy", "steps": [{"apply": "tile", "at": ["i"], "options": {"sizes": [0]}}]},
        r"at steps\[0\]: tile does not take these options",
    ),
    ("[" * 100, "not JSON: the text is cut short"),
    ("[" * 200 + "]" * 200, "deeper than the limit of 160 .the setting max_file_nesting"),
    ("[" * 500_000, "deeper than the limit of 160"),
    ('{"version": 1' + "0" * 5000 + "}", "cannot be read"),
    (" " * 2**20 + "{}", "more bytes than the limit of 1048576 .the setting max_recipe_bytes"),
]


@pytest.mark.parametrize("content, cause", MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_is_an_error_if_passed_and_a_warning_in_the_directory(tmp_path, content, cause):
    content = json.dumps(content) if isinstance(content, dict) else content
    (path := tmp_path / "a.json").write_bytes(content.encode() if type(content) is str else content)
    with pytest.raises(df.FormatError, match=f"a.json.*{cause}"):
        report(recipe=path)
    (tmp_path / "b.json").write_text(TEXT)
    with pytest.warns(UserWarning, match=f"a.json.*{cause}"):
        assert "'four for each thread' was used" in report(recipe_dir=tmp_path)


@pytest.mark.parametrize("name", ["lower", "wcr_to_reduction", "remove_views", "verify"])
def test_lowering_and_verification_cannot_be_disabled(name):
    with pytest.raises(df.FormatError, match="cannot be disabled"):
        report(recipe={"disable": [name]})


def test_what_is_no_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    for name in ("pipe.json", "absent.json", "."):
        with pytest.raises(df.FormatError, match="there is no such file"):
            df.program(axpy, recipe=tmp_path / name)(X, X)
    with pytest.warns(UserWarning, match="cannot read recipe_dir.*absent"):
        report(recipe_dir=tmp_path / "absent")
    with pytest.raises(df.FormatError, match="no JSON value"):
        df.program(recipe={"schedule": {"i"}})


def test_steps_cannot_grow_a_graph_without_bound():
    recipe = {"steps": [{"apply": "peel", "at": ["i"], "options": {"count": 64}}]}
    assert "the limit of 50 (the setting max_nodes)" in report(recipe=recipe, max_nodes=50)


def test_a_dict_is_frozen_when_it_is_given():
    recipe = {"schedule": ["i"], "pattern": [{"map": [np.int64(2048)]}]}
    graph = df.program(axpy, recipe=recipe).graph(X, X + 1)
    recipe["schedule"] = "broken"
    assert "was used" in graph.optimize().report


@pytest.mark.parametrize("setting", ["RECIPE", "RECIPE_DIR"])
def test_a_new_process_notices_an_edited_recipe(tmp_path, setting):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np, dataflow as df\n"
        "def double(x):\n    return 2 * x\n"
        "print(df.program(double)(np.arange(5000)).sum())\n"
    )
    path, dumps = tmp_path / "r.json", tmp_path / "dumps"
    variables = {f"DATAFLOW_{setting}": str(path if setting == "RECIPE" else tmp_path)}
    variables |= {"DATAFLOW_DUMP_CODE": "1", "DATAFLOW_DUMP_DIR": str(dumps)}
    for size in (777, 888):
        path.write_text(json.dumps({"operator": "double", "schedule": [f"i//{size}", f"i%{size}"]}))
        assert python(script, **variables) == "24995000\n"
        assert str(size) in max(dumps.glob("double/*.c")).read_text()


def test_the_cache_tells_programs_apart_by_name(tmp_path):
    def first(x):
        return x + 1

    recipe = {"operator": "second", "schedule": ["i//777", "i%777"]}
    for name in ("first", "second"):
        first.__name__ = first.__qualname__ = name
        agree_with(df.program(first, recipe=recipe, dump_code=True, dump_dir=tmp_path), first, X)
    assert sorted("777" in path.read_text() for path in tmp_path.glob("*/*.c")) == [False, True]
