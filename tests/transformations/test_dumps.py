import pytest

import dataflow as df
from tests.support import agree_with, sample


def scaled(a):
    return (a + 1) * 2


@pytest.mark.parametrize("ir, code", [(True, False), (False, True), (True, True), (False, False)])
def test_dump_ir_and_dump_code_are_independent_and_no_cache_hides_them(target, tmp_path, ir, code):
    program = df.program(scaled, target=target)
    program(sample(9))
    with df.config.override(dump_ir=ir, dump_code=code, dump_dir=tmp_path):
        for again in (program, df.program(scaled, target=target)):
            agree_with(again, scaled, sample(9))
    graphs, sources = (
        sorted(tmp_path.glob("scaled/*.txt")),
        list(tmp_path.glob("scaled/*-source.*")),
    )
    assert len(sources) == 2 * code
    assert sum(path.name.endswith("-inline_producer.txt") for path in graphs) == 2 * ir
    if ir:
        assert graphs[-1].read_text() == f"{program.graph(sample(9)).optimize(target)}\n"
    if code:
        assert sources[0].read_text() == program.graph(sample(9)).optimize(target).code(target)


def test_dump_settings_are_read_at_use(monkeypatch, tmp_path):
    graph = df.program(scaled).graph(sample(9))
    monkeypatch.setenv("DATAFLOW_DUMP_CODE", "1")
    for folder in ("first", "second"):
        monkeypatch.setenv("DATAFLOW_DUMP_DIR", str(tmp_path / folder))
        source = graph.code("cuda")
        assert [path.read_text() for path in tmp_path.glob(f"{folder}/scaled/*.cu")] == [source]


def test_a_dump_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(df.Error, match="Set dump_dir"):
        df.program(scaled, dump_ir=True, dump_dir=tmp_path / "file")(sample(9))
