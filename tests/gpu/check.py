"""Runs the tests that can use a GPU on one, in a process for each core. It needs only pytest.

Each process loads this module as a plugin, which keeps that process's share of the tests and
reports each as it ends, so that a run which is cut short loses nothing.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from benchmarks.machine import usable_cores

ROOT = Path(__file__).parents[2]
_NO_TESTS = 5  # pytest's exit status for an empty share
_LAST_LINES_SECONDS = 5  # a stopped share's own child may keep its pipe open


def pytest_ignore_collect(collection_path):
    """The tests of the display import the notebook packages, and use no GPU."""
    return collection_path == ROOT / "tests" / "display" or None


def pytest_collection_modifyitems(items):
    """The apps come first, then all that take a target, then those of the frontend."""
    target = os.environ["TEST_TARGET"]
    share, shares = map(int, os.environ["TEST_SHARE"].split("/"))

    def given(item, name):
        return getattr(getattr(item, "callspec", None), "params", {}).get(name)

    chosen = [x for x in items if x.path.name == "test_apps.py" and given(x, "name")]
    chosen += [x for x in items if given(x, "target") == target]
    chosen += [x for x in items if x.path.is_relative_to(ROOT / "tests" / "frontend")]
    items[:] = list(dict.fromkeys(chosen))[share::shares]


def pytest_collectreport(report):
    if report.failed:
        print(f"\nERROR {report.nodeid}\n{report.longreprtext}")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        print(f"{report.outcome.upper()} {report.nodeid} ({report.duration:.1f} s)")
    if report.failed:
        print(report.longreprtext)


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    """The lines above take the place of pytest's dots."""
    if report.when == "call" or report.skipped:
        return report.outcome, "", report.outcome.upper()
    return None


def start(share, options):
    variables = {"TEST_TARGET": options.target, "TEST_BACKENDS": options.target}
    variables |= {"TEST_SHARE": f"{share}/{options.jobs}", "OPENBLAS_NUM_THREADS": "1"}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = [sys.executable, "-um", "pytest", "-q", "--tb=short", "-rfEs", *options.tests]
    command += ["-p", "tests.gpu.check", "-p", "no:cacheprovider"]
    command += ["--continue-on-collection-errors", "-o", "console_output_style=classic"]
    command += ["--collect-only"] * options.list
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, **output)


def relay(share, process):
    """Print a process's lines as they come, each under the number of its share."""
    with process.stdout as lines:
        for line in filter(str.strip, lines):
            print(f"[{share}] {line.rstrip()}\n", end="", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.check", description=__doc__)
    parser.add_argument("tests", nargs="*", help="as pytest takes them (default: all)")
    parser.add_argument("--target", choices=["cuda", "emulated"], default="cuda")
    parser.add_argument("--jobs", type=int, default=min(usable_cores(), 16))
    parser.add_argument("--seconds", type=float, default=240, help="a limit for the whole run")
    parser.add_argument("--list", action="store_true", help="name the tests, and run none")
    options = parser.parse_args(arguments)

    end, statuses = time.monotonic() + options.seconds, []
    processes = [start(share, options) for share in range(options.jobs)]
    relays = [threading.Thread(target=relay, args=x, daemon=True) for x in enumerate(processes)]
    for thread in relays:
        thread.start()
    for share, process in enumerate(processes):
        try:
            statuses.append(process.wait(max(end - time.monotonic(), 0)))
        except subprocess.TimeoutExpired:
            process.kill()
            statuses.append(process.wait())
            print(f"[{share}] This share was stopped after {options.seconds:g} s.", flush=True)
    end = time.monotonic() + _LAST_LINES_SECONDS
    for thread in relays:
        thread.join(max(end - time.monotonic(), 0))
    has_passed = 0 in statuses and set(statuses) <= {0, _NO_TESTS}
    print(f"The tests on {options.target}", "passed." if has_passed else "FAILED.")
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
