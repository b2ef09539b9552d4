import configparser
import os
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dataflow.support import pyinstaller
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


APPLICATION = """
import numpy as np
import dataflow as df
from dataflow.cache import disk

@df.program
def centred(a):
    return a - a.mean()

print(df.__file__, centred(np.arange(3.0)).tolist(), disk.compiler_context()[-1], sep="\\n")
"""


def test_it_runs_from_a_zip_file_and_notices_another(tmp_path):
    with zipfile.ZipFile(bundle := tmp_path / "bundle.zip", "w") as archive:
        for name in SOURCES:
            archive.write(ROOT / name, name)
    (script := tmp_path / "use.py").write_text(APPLICATION)

    def run():
        variables = {"PYTHONPATH": str(bundle), "DATAFLOW_CACHE_DIR": str(tmp_path / "cache")}
        return support.python(script, **variables).splitlines()

    origin, result, version = run()
    assert (origin, result) == (str(bundle / "dataflow" / "__init__.py"), "[-1.0, 0.0, 1.0]")
    with zipfile.ZipFile(bundle, "a") as archive:
        archive.writestr("dataflow/added.py", "")
    assert run()[2] != version, "the cache would serve what another release compiled"


def test_pyinstaller_is_pointed_at_the_hook():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    target = setup["options.entry_points"]["pyinstaller40"].partition("=")[2].strip()
    (folder,) = pkgutil.resolve_name(target)()
    assert Path(folder, "hook-dataflow.py").is_file()


def test_the_oldest_versions_that_are_tested_are_the_declared_bounds():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    python, requirements = versions.declared("oldest")
    assert setup["options"]["python_requires"] == f">={python}"
    assert all("==" in requirement for requirement in requirements)


def test_an_application_gets_the_users_source_without_its_comments(tmp_path):
    text = "# coding: latin-1\nkey = '# é'  # secret\n# secret\nkey += 'x'"
    (file := tmp_path / "job.py").write_text(text, "latin-1")
    assert pyinstaller.without_comments(file) == "\nkey = '# é'  \n\nkey += 'x'"
