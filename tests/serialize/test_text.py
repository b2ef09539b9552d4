"""Wherever a saved graph holds text, it stays text: in C, OpenCL, CUDA, CMake, HTML and Python."""

import ast
import collections
import json
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import dataflow as df
from dataflow.display import panels, scripts
from dataflow.display.drawing import Drawing
from dataflow.display.page import page
from tests.serialize import seeds

HARMLESS = "marker"
AWKWARD = [
    "marker*/ marker(\"\nmarker('\r marker\u2028\0\ud800é %n ${marker} @NAME@ ..\\ ??/",
    "</script><marker a='\"><!-- ]]> &marker; \\",
]


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return seeds.saved_graphs(tmp_path_factory.mktemp("seeds"))


def loaded(document, folder):
    (path := folder / "graph.json").write_text(json.dumps(document))
    return df.load(path, seeds.CALLBACKS)


def strings_by_field(document):
    found = collections.defaultdict(list)
    for path, value in seeds.places(document):
        if isinstance(value, str) and len(path) > 2:
            found[document["objects"][path[1]]["type"], path[2]].append(path)
    return found


def with_suffix(text, paths, suffix):
    document = json.loads(text)
    for path in paths:
        seeds.holder_of(document, path)[path[-1]] += suffix
    return document


def free_text(text, folder):
    """The paths to the strings that may be anything, by field. The loader refuses the others."""
    free = {}
    for field, paths in strings_by_field(json.loads(text)).items():
        # Where a field holds values of the user's, each stands for itself.
        for group in [[path] for path in paths] if field[0] in ("Group", "Static") else [paths]:
            try:
                loaded(with_suffix(text, group, AWKWARD[0]), folder)
                free.setdefault(field, []).extend(group)
            except df.FormatError:
                pass
    return free


def tokens(source):
    """What a C compiler that knows trigraphs sees, less the content of strings."""
    source = re.sub(r"(?m)^#include.*", "", source)
    command = ["gcc", "-E", "-P", "-trigraphs", "-x", "c", "-"]
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=True)
    code = re.sub(r'"(?:\\.|[^"\\\n])*"', '""', done.stdout.decode())
    return re.findall(r"\w+|\S", re.sub(r"\w*(marker|script)\w*", "name", code, flags=re.ASCII))


def tags(markup):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, pairs: found.update((tag, k) for k, _ in [("", 0), *pairs])
    parser.feed(markup.encode().decode())
    return found


def structure_of_all_output(graph, folder):
    found = {target: tokens(graph.code(target)) for target in ("cpu", "opencl", "cuda")}
    for target in ("cpu", "opencl", "cuda"):
        graph.export(folder / target, target)
        files = {f"{target}/{x.name}": x for x in (folder / target).iterdir() if x.is_file()}
        found[target, "code"] = tokens(
            "".join(x.read_text() for name, x in sorted(files.items()) if "CMake" not in name)
        )
        found[target, "files"] = sorted(files), files[f"{target}/CMakeLists.txt"].read_text()
    return found


def test_text_in_generated_code(texts, tmp_path):
    free = free_text(text := texts["worded"], tmp_path)
    assert {("Source", "text"), ("Source", "file"), ("Check", "message")} <= free.keys()
    assert {("Check", "labels"), ("Guard", "needs"), ("Group", "keys")} <= free.keys()
    paths = sum(free.values(), [])
    expected, *others = (
        structure_of_all_output(
            loaded(with_suffix(text, paths, suffix), tmp_path), tmp_path / str(k)
        )
        for k, suffix in enumerate([HARMLESS, *AWKWARD])
    )
    assert others == [expected] * len(AWKWARD)


@pytest.mark.parametrize("name", ["worded", "stepped", "guided"])
def test_text_in_html_and_in_the_explorers_python(texts, tmp_path, name):
    paths = sum(free_text(texts[name], tmp_path).values(), [])

    def structure(suffix):
        graph = loaded(with_suffix(texts[name], paths, suffix), tmp_path)
        drawing, keys = Drawing(graph.sdfg), ["", *(str(x.id) for x in graph.sdfg.walk())]
        shown = [page(drawing), drawing.svg()]
        shown += [panels.description(graph.sdfg, k) for k in keys if k in drawing.outline.items]
        tables = graph.history, graph.explain("tile"), df.diff(graph, graph.lower())
        shown += [table._repr_html_() for table in tables]
        calls = [type(node) for node in ast.walk(ast.parse(scripts.script(graph._revision)))]
        return list(map(tags, shown)), calls

    assert list(map(structure, AWKWARD)) == [structure(HARMLESS)] * len(AWKWARD)


def test_the_name_of_an_option_is_no_python(texts, tmp_path):
    document = json.loads(texts["stepped"].replace('"sizes":[4]', '"x=print(1), sizes":[4]'))
    with pytest.raises(df.FormatError, match="is not a name"):
        loaded(document, tmp_path)


def spelled(a, k, s):
    for i in range(k):
        a[i] += s
    return a[:k] * 2


@pytest.mark.parametrize(
    "words", ["int __kernel threadIdx NULL df_call call linux", "Å å 变量 X.1 _ __ x_1"]
)
def test_names_that_mean_something_in_c(tmp_path, target, words):
    graph = df.program(spelled).graph(np.ones(4), 2, 1.0)
    graph.save(path := tmp_path / "graph.json")
    names = sorted(set().union(*(node.names for node in graph.sdfg.body)))
    text = path.read_text().replace('"spelled"', '"..while"')
    for old, word in zip([x for x in names if x[0] != "$"], words.split(), strict=False):
        text = text.replace(f'"{old}"', json.dumps(word))
    path.write_text(text)
    dumps = tmp_path / "inner/dumps"
    run = df.load(path).compile(target, dump_code=True, dump_dir=dumps)
    assert list(run(np.ones(4), 2, 1.0)) == [4, 4]
    assert [x.name for x in dumps.parent.iterdir()] == ["dumps"]
    assert [x.name for x in dumps.iterdir()] == ["__while"]
