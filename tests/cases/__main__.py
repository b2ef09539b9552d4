"""Compare cases with NumPy, and print what each asks of the device over all its calls."""

import argparse
import collections
import sys
import warnings
from pathlib import Path

import pytest

import dataflow as df
from tests import support
from tests.cases import cases_in

COLUMNS = ("launches", "widest", "library_calls", "uploads", "downloads", "waits")


def raised_by(case):
    """The types of exception that the plain function raises. A NameError means a broken case."""
    function, calls = case.load()
    kinds = set()
    for args in calls:
        try:
            with warnings.catch_warnings(action="ignore"):
                function(*support.fresh(args))
        except Exception as error:
            if type(error) is NameError:
                raise
            kinds.add(support.public_type(error))
    return tuple(kinds)


def outcome(case, backend):
    """A verdict, and the counts or the reason."""
    try:
        if backend == "nvrtc":
            case.compile_with_nvrtc()
            return "compiles", ""
        counts = case.run(backend, raising := raised_by(case))
    except (Exception, pytest.fail.Exception) as error:
        verdict = "refused" if isinstance(error, df.UnsupportedError) else "FAILED"
        return verdict, " ".join(f"{type(error).__name__}: {error}".split())[:400]
    totals = {x: (max if x == "widest" else sum)(vars(c)[x] for c in counts) for x in COLUMNS}
    verdict = "raises" if raising else "match"
    return verdict, " ".join(f"{name}={total}" for name, total in totals.items())


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.cases", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="files of cases, or folders of them")
    parser.add_argument("--backend", choices=[*support.BACKENDS, "oclgrind"], default="emulated")
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with TEXT in the name")
    options = parser.parse_args(arguments)
    if absent := [path for path in options.paths if not path.exists()]:
        parser.error(f"{absent[0]} does not exist")
    cases = [case for path in options.paths for case in cases_in(path) if options.k in case.name]
    if not cases:
        parser.error("no case was found: a case is a function NAME beside args_NAME()")

    verdicts = collections.Counter()
    for case in cases:
        with df.config.override(python_steps=False):
            verdict, details = outcome(case, options.backend)
        verdicts[verdict] += 1
        print(f"{verdict:9}{case.name:32} {details}".rstrip(), flush=True)
    print(f"{len(cases)} cases:", ", ".join(f"{n} {x}" for x, n in verdicts.most_common()))
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
