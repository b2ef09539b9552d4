"""The examples in the documentation run, and the generated page is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from docs.functions import functions_of, resolved

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path):
    # A file, since the frontend reads source; a process, since an example may register things.
    (script := tmp_path / "example.py").write_text("\n".join(EXAMPLES[page]))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=300)


def test_the_list_of_transformations_is_current():
    assert generate.PAGE.read_text() == generate.page(), "run `python -m docs.generate`"


def test_every_transformation_shows_a_change():
    sections = generate.PAGE.read_text().split("\n### ")[1:]
    assert sorted(section.split()[0] for section in sections) == sorted(generate.RULES)
    for section in sections:
        assert re.search(r"^[-+] ", section.partition("```diff")[2], re.M), section


def test_an_excerpt_has_the_changed_lines_and_marks_what_it_omits():
    assert generate.excerpt("a\nb\nc\nd", "a\nb\nx\nd") == "  b\n- c\n+ x\n  d"
    long = generate.excerpt("a", "\n".join(map(str, range(50)))).splitlines()
    assert long == ["- a", *(f"+ {k}" for k in range(generate.MOST_LINES)), "  ..."]


def test_the_list_of_functions_is_current():
    page = generate.SUPPORTED.read_text()
    if generate.VERSIONS in page:
        assert page == generate.supported_page(), "run `python -m docs.generate`"
    # Other versions have other names, but those that they share with the page must compile.
    lists = re.findall(r"^\*\*([\w.]+)\*\*: ([^*]+)", page.partition(generate.MARK)[2], re.M)
    assert lists
    for path, names in lists:
        listed = {name for name in re.findall(r"\w+", names) if hasattr(resolved(path), name)}
        assert listed <= functions_of(path).keys()
