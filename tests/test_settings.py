from concurrent.futures import ThreadPoolExecutor

import pytest

import dataflow as df


def test_an_override_beats_the_variable_which_beats_the_default(monkeypatch):
    monkeypatch.delenv("DATAFLOW_MATH", raising=False)
    assert df.config.math == "default"
    monkeypatch.setenv("DATAFLOW_MATH", "strict")
    with df.config.override(math="fast"), df.config.override(threads="3"):
        assert (df.config.math, df.config.threads) == ("fast", 3)
    assert df.config.math == "strict"


def test_an_override_ends_with_an_exception():
    with pytest.raises(KeyError), df.config.override(threads=77):
        raise KeyError
    assert df.config.threads != 77


def test_an_override_stays_in_its_thread():
    with ThreadPoolExecutor(1) as other, df.config.override(threads=77):
        assert other.submit(lambda: df.config.threads).result() != 77


@pytest.mark.parametrize("text, value", [("1", True), ("On", True), ("false", False), ("", False)])
def test_switches(monkeypatch, text, value):
    monkeypatch.setenv("DATAFLOW_DEBUGPRINT", text)
    assert df.config.debugprint is value


def test_defaults_follow_the_usual_variables(monkeypatch, tmp_path):
    for name in ("CACHE_DIR", "THREADS", "CC"):
        monkeypatch.delenv(f"DATAFLOW_{name}", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    monkeypatch.setenv("CC", "clang")
    assert df.config.cache_dir == tmp_path / "dataflow"
    assert (df.config.threads, df.config.cc) == (5, "clang")


def test_mistakes_say_what_to_do(monkeypatch):
    with pytest.raises(TypeError, match="did you mean threads"):
        df.program(thread=2)
    with pytest.raises(ValueError, match="'strict', 'default', 'fast'"):
        df.program(math="quick")
    with pytest.raises(AttributeError, match="override"):
        df.config.math = "fast"
    monkeypatch.setenv("DATAFLOW_THREADS", "0")
    with pytest.raises(ValueError, match="DATAFLOW_THREADS='0'.*at least 1"):
        repr(df.config)
