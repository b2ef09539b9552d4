"""Each notebook runs in a kernel of its own, and draws something. They assert their results."""

import re

import nbclient
import nbformat
import pytest

from tests import support
from tests.display import jupyter

FOLDER = jupyter.ROOT / "notebooks"
NOTEBOOKS = sorted(path.name for path in FOLDER.glob("*.ipynb"))


def test_the_manual_lists_all_seven():
    listed = re.findall(r"notebooks/([\w-]+\.ipynb)", (FOLDER / "../docs/notebooks.md").read_text())
    assert len(NOTEBOOKS) == 7 and listed == NOTEBOOKS


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.sampled(one_in=3)
def test_it_runs(name, tmp_path, monkeypatch):
    if "export" in name:
        support.require("cmake")
    for variable, value in jupyter.environment(tmp_path).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.delenv("DATAFLOW_PYTHON_STEPS")  # readers have the default
    notebook = nbformat.read(FOLDER / name, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "clear the outputs"
    for cell in notebook.cells:
        for link in re.findall(r"\]\(([\w./-]+)\)", cell.source):
            assert (FOLDER / link).exists()
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    stderr = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert not re.sub(r"\rdataflow: compiling for [^\r\n]*|\r *\r", "", stderr)  # a busy machine
    assert any({"image/svg+xml", "text/html"} & set(output.get("data", ())) for output in outputs)
