"""Each compiler, named in each way, builds programs; and another compiler builds them again."""

import os
import shlex
import shutil
from importlib.util import find_spec

import numpy as np
import pytest

import dataflow as df
from dataflow.codegen.toolchain import build, compilers
from tests import support
from tests.support import agree_with, assert_same, sample


def mixed(a, z, h):
    waves = np.sin(a) * np.exp(-a) + np.tanh(a) ** 2 + a % 1.5
    return waves.sum(axis=1), a.T @ a, (z / (z + 1)).sum(), h * h, a.astype(int) // 2


def mixed_arguments():
    return sample((300, 100)), sample(20, np.complex128), sample(20, np.float16)


def in_a_new_process(**variables):
    """So that the runtime is built as well."""
    code = f"""if True:
        from {__name__} import *
        agree_with(df.program(mixed, threads=3), mixed, *mixed_arguments())
        print(*compilers.compiler(), sep="\\n")"""
    return support.python(code, **variables).splitlines()


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def real():
    return shlex.join(compilers.compiler())


def test_clang_through_cc():
    support.require("clang")
    assert in_a_new_process(CC="clang", DATAFLOW_CC="") == [shutil.which("clang")]


@pytest.mark.skipif(not find_spec("ziglang"), reason="make test-full installs the extra zig")
def test_zig_on_a_machine_with_no_compiler(tmp_path):
    used = in_a_new_process(PATH="", CC="", DATAFLOW_CC="", HOME=str(tmp_path))
    assert "ziglang" in used[0]


def test_a_compiler_without_openmp_or_tuning_flags(tmp_path, real):
    text = f"""for word; do case $word in -fopenmp*|-m*=*|-lgomp)
        echo "unknown argument $word"; exit 1;; esac; done; exec {real} "$@" """
    program = df.program(mixed, cc=script(tmp_path / "plain-gcc", text), threads=3)
    agree_with(program, mixed, *mixed_arguments())


def test_a_compiler_that_crashes_on_an_optional_flag(tmp_path, real):
    text = f"""case "$*" in *-fno-trapping-math*) echo "internal compiler error"; exit 1;; esac
        exec {real} "$@" """
    assert df.program(lambda x: x + 2.5, cc=script(tmp_path / "cc", text))(1.0) == 3.5


def test_a_flag_that_matters_is_never_dropped(tmp_path, real):
    text = f"""case "$*" in *-ffp-contract*) echo "bad: $*"; exit 1;; esac; exec {real} "$@" """
    with pytest.raises(df.CompileError, match=r"bad: .*-ffp-contract"):
        df.program(lambda x: x + 1.5, cc=script(tmp_path / "cc", text))(1.0)


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_spaces_and_accents_in_every_path(tmp_path, real, locale):
    cc = script((odd := tmp_path / "l'été à Zürich") / "my cc", f'exec {real} "$@"')
    (source := odd / "año 1.py").write_text(
        "import dataflow as df\ndef größe(é):\n    return é * 2  # ça\nprint(df.program(größe)(4))",
        "utf-8",
    )
    places = {"CC": str(cc), "TMPDIR": str(odd), "DATAFLOW_CACHE_DIR": str(odd / "caché 1")}
    ascii_only = {"LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert support.python(source, **places, **ascii_only) == "8\n"
    assert list((odd / "caché 1").glob("*.version"))


def test_cc_is_a_path_or_a_command(tmp_path):
    cc = str(script(tmp_path / "my tools" / "cc", ""))
    for named, command in [(cc, [cc]), (f" '{cc}' -DA='b c' ", [cc, "-DA=b c"])]:
        with df.config.override(cc=named):
            assert compilers.compiler() == command
    with df.config.override(cc=" "):
        assert os.path.exists(compilers.compiler()[0])
    with df.config.override(cc="'gcc"), pytest.raises(df.CompileError, match="not found"):
        compilers.compiler()


@pytest.mark.parametrize(
    "text", ["#!/bin/sh\n", "#!/absent\n", "#!/bin/sh\nprintf '\\377' >&2; exit 1", "\0\0"]
)
def test_a_broken_compiler_is_a_compile_error(tmp_path, text):
    (cc := script(tmp_path / "cc", "")).write_text(text)
    with pytest.raises(df.CompileError, match="cc failed"):
        df.program(lambda x: x + 2, cc=cc)(1)


@pytest.mark.parametrize("named", ["inner", "outer inner", "ahead/inner"])
def test_a_replaced_compiler_builds_again(tmp_path, monkeypatch, real, named):
    """Though it keeps its size and its time, and though a wrapper hides it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    script(tmp_path / "outer", 'exec "$@"')
    script(tmp_path / "ahead" / "inner", 'exec inner "$@"')
    for version in (1, 2):
        os.utime(script(tmp_path / "inner", f'exec {real} -DV={version} "$@"'), (1, 1))
        with df.config.override(cc=named):
            assert build.load(build.library("int v(void) { return V; }", [])).v() == version


def test_a_header_that_a_flag_names_is_part_of_the_key(tmp_path):
    def rounded(x):
        return np.floor(x)

    header = tmp_path / "mine.h"
    for text, expected in [("", 4.0), ("#define floor ceil", 5.0)]:
        header.write_text(text)
        assert_same(df.program(rounded, cpu_flags=["-include", str(header)])(4.5), expected)
