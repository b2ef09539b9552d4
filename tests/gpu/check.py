"""Runs the tests that can use a GPU on one, in a process for each core. It needs only pytest.

Each process loads this module as a plugin, which keeps that process's share of the tests.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.machine import usable_cores

ROOT = Path(__file__).parents[2]
FRONTEND_ONE_IN = 5
_NO_TESTS = 5  # pytest's exit status for an empty share


def pytest_collection_modifyitems(items):
    """The apps come first, then all that take a target, then a sample."""
    target = os.environ["TEST_TARGET"]
    share, shares = map(int, os.environ["TEST_SHARE"].split("/"))

    def given(item, name):
        return getattr(getattr(item, "callspec", None), "params", {}).get(name)

    chosen = [x for x in items if x.path.name == "test_apps.py" and given(x, "name")]
    chosen += [x for x in items if given(x, "target") == target]
    chosen += [x for x in items if x.path.parent.name == "frontend"][::FRONTEND_ONE_IN]
    items[:] = list(dict.fromkeys(chosen))[share::shares]


def start(share, options, log):
    variables = {"TEST_TARGET": options.target, "TEST_BACKENDS": options.target}
    variables |= {"TEST_SHARE": f"{share}/{options.jobs}", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-um", "pytest", "-q", "--tb=short", "-rfEs", *options.tests]
    command += ["-p", "tests.gpu.check", "-p", "no:cacheprovider"]
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, stdout=log, stderr=log)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.check", description=__doc__)
    parser.add_argument("tests", nargs="*", help="as pytest takes them (default: all)")
    parser.add_argument("--target", choices=["cuda", "emulated"], default="cuda")
    parser.add_argument("--jobs", type=int, default=min(usable_cores(), 16))
    parser.add_argument("--seconds", type=float, default=240, help="a limit for the whole run")
    options = parser.parse_args(arguments)

    end, statuses = time.monotonic() + options.seconds, []
    logs = [tempfile.TemporaryFile("w+") for _ in range(options.jobs)]  # noqa: SIM115
    processes = [start(share, options, log) for share, log in enumerate(logs)]
    for process, log in zip(processes, logs, strict=True):
        try:
            statuses.append(process.wait(max(end - time.monotonic(), 0)))
        except subprocess.TimeoutExpired:
            process.kill()
            statuses.append(process.wait())
            print(f"This share was stopped after {options.seconds:g} s:")
        with log:
            log.seek(0)
            print(log.read(), flush=True)
    has_passed = 0 in statuses and set(statuses) <= {0, _NO_TESTS}
    print(f"The tests on {options.target}", "passed." if has_passed else "FAILED.")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
