"""A long compilation says what it is doing, where a person is watching."""

import io
import sys

import numpy as np
import pytest

import dataflow as df
from dataflow.support import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


def shifted(a):
    return a - a.mean()


def printed_to(stream, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stderr", stream)
    program = df.program(shifted, cache_dir=tmp_path / "cache")
    assert program(np.arange(3.0)).tolist() == [-1, 0, 1]
    return stream.getvalue()


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0)


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_each_stage_is_named_and_the_line_is_erased(stream, always_due, monkeypatch, tmp_path):
    text = printed_to(stream(), monkeypatch, tmp_path)
    line = shifted.__code__.co_firstlineno + 1
    for stage in (f"at line {line} of shifted", "in the pass fuse_maps", "in the C compiler"):
        assert stage in text
    *_, last, erased, end = text.split("\r")
    assert erased == " " * len(last.rstrip()) and end == "" and "\n" not in text


def test_a_log_file_gets_nothing(always_due, monkeypatch, tmp_path):
    assert printed_to(io.StringIO(), monkeypatch, tmp_path) == ""


def test_a_short_compilation_prints_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 3600)
    assert printed_to(Terminal(), monkeypatch, tmp_path) == ""
