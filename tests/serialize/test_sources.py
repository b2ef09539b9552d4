"""Source files as editors save them. An error still shows the right line and columns."""

import importlib
import linecache
import runpy
import sys
import zipfile

import numpy as np
import pytest

import dataflow as df
from tests.support import agree_with, as_written

TEXT = """\
def scaled(größe):
    for k in range(len(größe)):  # café
        größe[k] *= len("é") + \\
            len('''two
lines''')
    return größe

def refused(é):
    return len("ééé") + open(é)
"""
FORMS = {
    "tabs": TEXT.replace("    ", "\t").encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "latin-1": f"# coding: latin-1\n{TEXT}".encode("latin-1"),
    "cp1252 and CRLF": f"#!python\r\n# -*- coding: cp1252 -*-\r\n# €\r\n{TEXT}".encode("cp1252"),
    "no last line end": TEXT.rstrip().encode(),
    "form feed": f"\f\n# \u2028\n{TEXT}".encode(),
}


def check(names):
    agree_with(as_written(names["scaled"]), names["scaled"], np.arange(3.0))
    with pytest.raises(df.UnsupportedError, match="`.*open` is not") as raised:
        df.program(names["refused"])(1)
    source = raised.value.source
    assert source.line == names["refused"].__code__.co_firstlineno + 1
    assert source.text[slice(*source.columns)] == "open(é)"


@pytest.mark.parametrize("form", FORMS)
def test_a_file(tmp_path, form):
    (path := tmp_path / "my é.py").write_bytes(FORMS[form])
    check(runpy.run_path(path))


@pytest.mark.parametrize("form", FORMS)
def test_a_module_in_a_zip_file(tmp_path, monkeypatch, form):
    with zipfile.ZipFile(path := tmp_path / "modules.zip", "w") as archive:
        archive.writestr("zipped.py", FORMS[form])
    monkeypatch.syspath_prepend(path)
    names = vars(importlib.import_module("zipped"))
    del sys.modules["zipped"]
    check(names)


def test_a_notebooks_cell(monkeypatch):
    text, names = FORMS["form feed"].decode(), {}
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
    exec(compile(text, "<cell>", "exec"), names)
    check(names)
