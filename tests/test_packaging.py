import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import support, versions

ROOT = Path(__file__).parents[1]
FOLDERS = {"dataflow": "", "transformations": "dataflow/", "codegen": "dataflow/"}
SOURCES = {
    f"{prefix}{Path(folder, name).relative_to(ROOT).as_posix()}"
    for top, prefix in FOLDERS.items()
    for folder, _, names in os.walk(ROOT / top)  # which does not follow the two links
    for name in names
    if name.endswith((".py", ".c", ".h", ".css", ".js", ".typed"))
}


def test_every_package_is_listed():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    found = {name.rpartition("/")[0].replace("/", ".") for name in SOURCES}
    assert set(setup["options"]["packages"].split()) == found


@pytest.mark.skipif(not os.environ.get("TEST_FULL"), reason="slow: set TEST_FULL")
def test_a_wheel_holds_everything_and_runs(tmp_path):
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=left_out)
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--quiet"]
    subprocess.run([*pip, "./source"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} >= SOURCES
        wheel.extractall(installed := tmp_path / "installed")
    (script := tmp_path / "use.py").write_text(
        "import dataflow as df\nprint(df.__file__, df.program(lambda x: x + 1)(2))\n"
    )
    printed = support.python(script, PYTHONPATH=str(installed))
    assert printed == f"{installed / 'dataflow' / '__init__.py'} 3\n"


def test_the_oldest_versions_that_are_tested_are_the_declared_bounds():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    python, requirements = versions.declared("oldest")
    assert setup["options"]["python_requires"] == f">={python}"
    assert all("==" in requirement for requirement in requirements)
