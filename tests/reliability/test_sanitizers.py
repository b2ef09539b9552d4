"""The generated C and the runtime under AddressSanitizer and UndefinedBehaviorSanitizer."""

import os
import sys

import numpy as np
import pytest

import dataflow as df  # noqa: F401
from tests import sanitizers, support
from tests.cases import APPS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need LD_PRELOAD")


def sanitized(code, *arguments):
    support.require("gcc")
    return support.python(code, *arguments, **sanitizers.variables())


@pytest.mark.parametrize("name", APPS if os.environ.get("TEST_FULL") else ["game_of_life"])
def test_apps(name):
    sanitized(f"from tests.cases import APPS; APPS[{name!r}].run('cpu')")


def far_off(a, n):
    steps = a[::n], a[:: sys.maxsize], a[::n, ::n].copy(), np.arange(0, 5, n | 1)
    return *steps, a[n:], a[:n], np.roll(a, n), np.tril(a, max(n, -9)), (a * n + n).sum()


def test_integers_at_the_ends_of_their_range():
    code = """if True:
        from tests.reliability.test_sanitizers import far_off, df, np, support
        program = df.program(far_off)
        for n in (2**63 - 1, 2**62, -(2**63) + 1, -(2**63)):
            support.agree_with(program, far_off, np.arange(12).reshape(3, 4), n)"""
    sanitized(code)


FAULTY = """
import os, sys
import numpy as np
import dataflow as df
from dataflow.codegen.runtime.cpu import binary

def shifted(a, k):
    return np.cumsum(a)[k + 1]

def without_checks(sdfg, c_file=binary.c_file):
    file = c_file(sdfg)
    texts = [x._replace(text=x.text.replace("return df_fail(", "(void)(")) for x in file.functions]
    return file._replace(functions=texts)

binary.c_file, program = without_checks, df.program(shifted)
program(np.ones(9), 0), os.dup2(1, 2)
for k in (8, -11, 2**63 - 1):
    if not os.fork():
        program(np.ones(9), k), os._exit(0)
    assert os.wait()[1], k
"""


def test_they_see_past_both_ends_of_a_temporary_and_an_overflow(tmp_path):
    (script := tmp_path / "faulty.py").write_text(FAULTY)
    printed = sanitized(script)
    assert printed.count("ERROR: AddressSanitizer: use-after-poison") == 2
    assert "signed integer overflow" in printed
