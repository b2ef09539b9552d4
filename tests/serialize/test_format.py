"""The format stays what it was, and a file that is not in it is refused."""

import dataclasses
import json
import os
import sys

import pytest

import dataflow as df
from dataflow.ir import nodes as n
from dataflow.ir.signature import Parameter
from dataflow.ir.term import Term
from dataflow.serialize import schema
from tests import support
from tests.serialize import seeds, versions

SAMPLE = versions.HERE / f"sample-{schema.VERSION}.json"
CALLBACKS = {"note": versions.note}
STEPS = "docs/files.md says how to add a version"


def test_the_schema_is_that_of_this_version():
    pinned = (versions.HERE / f"schema-{schema.VERSION}.txt").read_text().splitlines()
    assert versions.schema() == pinned, STEPS


def test_the_schema_has_every_class_and_field_of_the_ir():
    def below(kind):
        return {kind}.union(*map(below, kind.__subclasses__()))

    terms = {x for x in below(Term) if x.__module__.startswith("dataflow.ir.")}
    saved = {form.kind: form for form in schema.FORMS.values()}
    abstract = {Term, df.ir.Expr, n.Node, n.Scope, n.Declare}
    assert terms - saved.keys() == abstract | {n.Poll}, STEPS  # no Graph has a safepoint
    for kind, form in saved.items():
        if form.join is kind:
            # Loading derives the routine from the callback, and no Graph has a long list.
            derived = {n.HostCall: {"routine"}, Parameter: {"has_gaps"}}.get(kind, set())
            assert {x.name for x in dataclasses.fields(kind)} - derived == set(form.fields), STEPS


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_the_sample_of_each_version_runs(version):
    graph = df.load(versions.HERE / f"sample-{version}.json", CALLBACKS)
    assert [step.name for step in graph.history] == ["lower", "tile"]
    assert graph.history[1].options == {"sizes": (4,)}
    for run in (graph.compile(), graph.undo().undo().run):
        versions.SEEN.clear()
        support.agree_with(run, versions.sample, *versions.arguments())
        assert versions.SEEN[0] == versions.SEEN[1]


def test_an_old_version_is_migrated(tmp_path, monkeypatch):
    def migration(document):
        return json.loads(json.dumps(document).replace("Assignment", "Tasklet"))

    (path := tmp_path / "old.json").write_text(SAMPLE.read_text().replace("Tasklet", "Assignment"))
    expected = repr(df.load(SAMPLE, CALLBACKS))
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, migration))
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    assert repr(df.load(path, CALLBACKS)) == expected


@pytest.fixture
def load(tmp_path):
    def load(content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (path := tmp_path / "graph.json").write_bytes(data)
        return df.load(path, CALLBACKS)

    return load


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(load, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=2, sort_keys=True)
    loaded = load(text.replace("\n", "\r\n").encode(encoding))
    assert repr(loaded) == repr(df.load(SAMPLE, CALLBACKS))


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "line 1, column 1 is not JSON: the text is empty"),
        (SAMPLE.read_bytes()[:3000], r"line \d+, column \d+ is not JSON: the text is cut short"),
        (b"\x80\x04pickle", "not text in UTF-8"),
        (b"[" * 100_000, "nested deeper than the limit"),
        (b"1" * 10_000, "cannot be read"),
        (b'{"version": 1, "version": 1}', "'version' occurs twice"),
        (
            (versions.HERE.parent / "transformations/recipes/sample.json").read_bytes(),
            "no saved graph",
        ),
        ({"format": "dataflow graph", "version": 99, "new": 0}, "version 99, .* upgrade"),
        ({"format": "dataflow graph", "version": True}, "at version: expected an integer"),
        ({"format": "dataflow graph", "version": 1, "History": []}, "'History' is not one of"),
    ],
    ids=range(10),
)
def test_a_damaged_document(load, content, cause):
    with pytest.raises(df.FormatError, match=f"graph.json.*{cause}"):
        load(content)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "absent"):
        with pytest.raises(df.FormatError, match="no such file"):
            df.load(path)


def test_the_limit_on_size():
    with df.config.override(max_file_bytes=9), pytest.raises(df.FormatError, match="9 .*_bytes"):
        df.load(SAMPLE, CALLBACKS)


@pytest.mark.parametrize(
    "tag, changes, cause",
    [
        ("Tasklet", {"type": "os.system"}, "a known type"),
        ("Tasklet", {"colour": 1}, "'colour' is not one of"),
        ("Tasklet", {"id": "1"}, r"\]\.id: expected an integer"),
        ("Tasklet", {"id": True}, "expected an integer"),
        ("Tasklet", {"value": {"#": 10**6}}, "an earlier object"),
        ("Tasklet", {"value": {"#": -1}}, "an earlier object"),
        ("Tasklet", {"output": {"#": 0}}, "expected a reference to a Memlet"),
        ("Container", {"dtype": "object"}, "one of bool"),
        ("Container", {"name": "a[0]; abort()"}, "is not a name"),
        ("SDFG", {"name": "../up"}, "is not a name"),
        ("Index", {"terms": [[1, ["n) + f("]]]}, "is not a name"),
        ("Combiner", {"name": "add(); f"}, "is not a combiner"),
        ("Op", {"operator": "system"}, "is not an operator"),
        ("Op", {"args": []}, "another arity"),
        ("Const", {"bits": "000000"}, "the bits"),
        ("Axis", {"step": 0}, "a step is not 0"),
        ("Memlet", {"container": "nowhere"}, "nowhere is not declared"),
        ("Check", {"error": "exit"}, "not a class of exceptions"),
        ("Return", {"form": 7}, "no result of form 7"),
        ("HostCall", {"function": "\ud800"}, r"no callback \\ud800"),
        ("Known", {"name": "eval"}, "not among the functions"),
        ("Given", {"type": "Defined", "module": "os", "path": "getpid"}, "expected a function"),
        ("array", {"strides": [2**40]}, "do not fit"),
        ("Signature", {"captured": []}, "do not add up"),
        ("Stage", {"settings": {"cc": "false"}}, "cannot hold the setting 'cc'"),
        ("Stage", {"settings": {"cpu_flags": ["-O0"]}}, "cannot hold the setting 'cpu_flags'"),
        ("Stage", {"settings": {"dump_dir": "here"}}, "cannot hold the setting 'dump_dir'"),
        ("Stage", {"step": "optimize", "options": {"target": "cpu", "cc": "false"}}, "'cc'"),
        ("Stage", {"step": "lower"}, r"history\[0\]: each graph but the first"),
        ("Nested", {"options": [["attrs", ["cc"]], ["disable", []]]}, "are not lists"),
        ("Nested", {"options": [["attrs", [["cc", "false"]]], ["disable", []]]}, "'cc'"),
        ("Nested", {"options": [["attrs", []], ["disable", []], ["flags", ["-O0"]]]}, "'-O0'"),
    ],
)
def test_a_damaged_object(load, tag, changes, cause):
    document = json.loads(SAMPLE.read_text())
    next(entry for entry in document["objects"] if entry["type"] == tag).update(changes)
    with pytest.raises(df.FormatError, match=cause) as raised:
        load(document)
    assert "graph.json, at " in raised.value.cause


def test_an_accumulator_that_is_a_symbol(load, tmp_path):
    seeds.by_hand().save(path := tmp_path / "by_hand.json")
    document = json.loads(path.read_text())
    next(x for x in document["objects"] if x["type"] == "Reduce")["accumulators"] = ["b_s1"]
    with pytest.raises(df.FormatError, match="it lacks an accumulator"):
        load(document)


def test_a_combiner_of_the_wrong_type(load, tmp_path):
    seeds.by_hand().save(path := tmp_path / "by_hand.json")
    objects = (document := json.loads(path.read_text()))["objects"]
    combiner = next(x for x in objects if x["type"] == "Combiner")
    objects[combiner["expression"]["#"]]["dtype"] = "bool"
    with pytest.raises(df.FormatError, match="add gives float32"):
        load(document)


def test_a_module_that_a_file_names_is_not_imported(load, tmp_path, monkeypatch):
    (tmp_path / "not_yet_imported.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.loads(SAMPLE.read_text())
    entry = {"type": "Defined", "name": "Thing", "module": "not_yet_imported", "path": "Thing"}
    document["objects"].append(entry)
    with pytest.raises(df.FormatError, match="needs 'Thing'"):
        load(document)
    assert "not_yet_imported" not in sys.modules


@pytest.mark.parametrize("width, cause", [(1, "max_file_nesting"), (2, "expand past.*max_nodes")])
def test_a_small_file_for_a_huge_tree(load, width, cause):
    objects = [{"type": "Symbol", "name": "x", "dtype": "float64"}]
    for k in range(500):
        operator = {"type": "Op", "operator": ("sin", "add")[width - 1], "dtype": "float64"}
        objects.append(operator | {"args": [{"#": k}] * width})
    with pytest.raises(df.FormatError, match=cause):
        load({"format": "dataflow graph", "version": 1, "history": [0], "objects": objects})


def test_the_seeds_of_the_fuzzer_hold_every_type(tmp_path):
    documents = map(json.loads, seeds.saved_graphs(tmp_path).values())
    assert {x["type"] for document in documents for x in document["objects"]} == set(schema.FORMS)


def test_mutated_graphs_and_recipes_load_or_are_refused():
    count = 10_000 if os.environ.get("TEST_FULL") else 1500
    report = support.python(versions.HERE / "fuzz.py", f"--count={count}")
    assert report.count(" loaded ") == report.count(" refused ") == 4, report
