"""The documentation's examples run, what it names exists, and its generated pages are current."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs import generate
from docs.functions import functions_of, resolved

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FOLDERS = ("benchmarks", "codegen", "dataflow", "docs", "notebooks", "tests", "transformations")
# The reader's own files, and those that an export, a dump or a make target writes.
ELSEWHERE = {"heat.py", "simulation.py", "program.h", "program.c", "main.c", "build/"}
ELSEWHERE |= {"CMakeLists.txt", "PROGRAM/0001-PASS.txt", "PROGRAM/0002-source.c"}
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.sampled(one_in=1)
def test_examples_run(page, tmp_path):
    # A file, since the frontend reads source; a process, since an example may register things.
    (script := tmp_path / "example.py").write_text("\n".join(EXAMPLES[page]))
    steps = str(page == "python-steps.md")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "DATAFLOW_PYTHON_STEPS": steps}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=300)


def prose(page):
    """Return the text of a page, or the Markdown of a notebook."""
    if page.suffix == ".md":
        return page.read_text()
    cells = json.loads(page.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


each_page = pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)


@each_page
def test_paths_exist(page):
    """A path may leave out leading folders, as in a table of one package's files."""
    paths = set(re.findall(r"`(\w[\w.*/-]*(?:\.py|\.h|\.c|\.txt|/))`", prose(page))) - ELSEWHERE
    tree = [path for folder in FOLDERS for path in (ROOT / folder, *(ROOT / folder).rglob("*"))]
    known = [path.relative_to(ROOT) for path in tree if "__pycache__" not in path.parts]
    assert not [path for path in paths if not any(each.match(path) for each in known)]


@each_page
def test_modules_exist(page):
    pattern = r"(?:-m |`)((?:benchmarks|dataflow|docs|tests)(?:\.[a-z_]\w*)+)"
    paths = (ROOT.joinpath(*name.split(".")) for name in re.findall(pattern, prose(page)))
    assert not [path for path in paths if not (path.is_dir() or path.with_suffix(".py").is_file())]


@each_page
def test_names_are_defined_where_the_page_says(page):
    """It checks each phrase such as "`first` and `second` in `folder/file.py`"."""
    phrases = re.findall(r"((?:`\w+`(?:,|\sand)?\s)+)in\s+`([\w/]+\.py)`", prose(page))
    for names, path in phrases:
        source = (ROOT / path).read_text()
        for name in re.findall(r"`(\w+)`", names):
            assert re.search(rf"(def|class|import .*) {name}\b|^{name}\b", source, re.M), name


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_list_of_transformations_is_current():
    assert generate.PAGE.read_text() == generate.page(), "run `python -m docs.generate`"


def test_every_transformation_shows_a_change():
    sections = generate.PAGE.read_text().split("\n### ")[1:]
    sections = [x for x in sections if generate.REGISTRY[x.split()[0]].keeps_result]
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
