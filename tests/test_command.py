"""The `dataflow` command."""

import configparser
import pkgutil
import re
from pathlib import Path

import pytest

from dataflow.__main__ import main
from tests import support
from tests.emulator import cupy as emulator

AS_MODULE = "import runpy; runpy.run_module('dataflow', run_name='__main__')"


def test_devices_that_work(capsys):
    support.require("opencl")
    support.require("g++")
    with emulator.installed():
        assert main(["devices"]) == 0
    working = re.findall(r"^(\w+): .+: a trial build works$", capsys.readouterr().out, re.MULTILINE)
    assert set(working) == {"opencl", "cuda"}


def test_a_device_that_cannot_build(capsys, monkeypatch, tmp_path):
    def fail(*args):
        raise emulator.kernels.BuildError("the compiler's log")

    monkeypatch.setenv("DATAFLOW_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(emulator.kernels, "build", fail)
    with emulator.installed():
        assert main(["devices"]) == 0
    assert re.search(r"cuda: .+ fails\n +NVRTC.*\n +the compiler's log", capsys.readouterr().out)


def test_no_device_at_all():
    hidden = "import sys; sys.modules.update(cupy=None, pyopencl=None); "
    printed = support.python(hidden + AS_MODULE, "devices")
    assert re.fullmatch(r"opencl: no device\n.*pip install.*\ncuda: no device\n.*pip.*\n", printed)


@pytest.mark.parametrize("arguments", [[], ["device"], ["devices", "extra"]])
def test_bad_usage(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: dataflow" in capsys.readouterr().err


def test_the_script_is_declared():
    (setup := configparser.ConfigParser()).read(Path(__file__).parents[1] / "setup.cfg")
    name, _, place = setup["options.entry_points"]["console_scripts"].split()
    assert (name, pkgutil.resolve_name(place)) == ("dataflow", main)
