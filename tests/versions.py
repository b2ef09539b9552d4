"""Run tests at one end of the versions that setup.cfg declares, in an environment of their own.

python -m tests.versions oldest
python -m tests.versions newest --python ~/python/bin/python3 -- tests/frontend
"""

import argparse
import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# What leans on Python's bytecode and objects, on NumPy's release, or on another requirement.
_OF_NUMPY = "calculus every_function indexing pointwise products"
SAMPLE = [
    *(f"tests/frontend/numpy/test_{name}.py" for name in _OF_NUMPY.split()),
    "tests/frontend/interpret/test_calls.py",
    "tests/analysis",
    "tests/codegen/test_runtime.py",
    "tests/serialize/test_format.py",
    "tests/gpu/test_runtime_arrays.py",
    "tests/cache/test_staleness.py",
    "tests/test_jit.py",
    "tests/steps",
    "tests/cache/test_versions.py",
    "tests/transformations/test_library.py",
]


def declared(end):
    """The version of Python, and the requirements for pip."""
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    pythons = re.findall(r"Python :: (3\.\d+)", setup["metadata"]["classifiers"])
    requirements = setup["options"]["install_requires"].split()
    if end == "oldest":
        return pythons[0], [requirement.replace(">=", "==") for requirement in requirements]
    return pythons[-1], requirements


def printed(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("end", choices=["oldest", "newest"])
    parser.add_argument("--python", help="the interpreter, if it is not on the PATH as python3.N")
    parser.add_argument("tests", nargs="*", default=SAMPLE, help="pytest's arguments, after --")
    given = parser.parse_intermixed_args()
    version, requirements = declared(given.end)
    python = shutil.which(given.python or f"python{version}")
    if not python or f" {version}." not in printed(python, "-V"):
        parser.error(f"the {given.end} Python is {version}: name one with --python")
    home = ROOT / "build" / f"{given.end}-{version}"
    inside = [home / "bin" / "python", "-m"]
    install = ["pip", "install", "-q", "--upgrade", "--only-binary=:all:", "pytest"]
    install += ["scipy", "cloudpickle"]
    subprocess.run([python, "-m", "venv", home], check=True)
    subprocess.run([*inside, *install, *requirements], check=True)
    print(f"Python {version}:", *printed(*inside, "pip", "freeze").split(), flush=True)
    os.environ.setdefault("TEST_BACKENDS", "written")  # the frontend is what varies
    return subprocess.run([*inside, "pytest", "-q", *given.tests], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
