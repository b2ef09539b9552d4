"""Time each NumPy function alone, compiled and plain, and fail if one is slow or wrong."""

import argparse
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import dataflow as df
from benchmarks.floor import report
from benchmarks.floor.row import SETTINGS, Row
from benchmarks.floor.table import ROWS
from benchmarks.floor.timing import Result, measure


def shard(text: str) -> slice:
    """The rows of part I of N."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with 1 <= I <= N, got {text!r}")
    return slice(int(match[1]) - 1, None, int(match[2]))


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.floor", description=__doc__)
    add = parser.add_argument
    add("-k", action="append", metavar="TEXT", help="only calls that contain it (repeatable)")
    add("--setting", action="append", choices=SETTINGS, help="only this setting (repeatable)")
    add("--shard", type=shard, default="1/1", metavar="I/N", help="only part I of N, from 1")
    add("--least", type=float, default=0.8, help="the lowest ratio that passes (default: 0.8)")
    add("--json", type=Path, metavar="FILE", help="also save the results there")
    return parser


def selected(options: argparse.Namespace) -> list[tuple[Row, str]]:
    rows = [row for row in ROWS if any(text in row.call for text in options.k or [""])]
    return [
        (row, setting)
        for row in rows[options.shard]
        for setting in row.settings
        if setting in (options.setting or SETTINGS)
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argument_parser()
    options = parser.parse_args(arguments)
    if not (cases := selected(options)):
        parser.error("no case is selected")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")

    results: list[Result] = []
    try:
        with tempfile.TemporaryDirectory() as folder, df.config.override(cache_dir=folder):
            for count, (row, setting) in enumerate(cases, 1):
                results.append(measure(row, setting, Path(folder), options.least))
                print(f"{count:4}/{len(cases)} {report.line(results[-1])}", file=sys.stderr)
    finally:  # so that Ctrl-C keeps what was measured
        print(report.table(results), report.summary(results, options.least), sep="\n\n")
        if options.json:
            report.save(results, options.json)
    return 0 if all(report.passes(result, options.least) for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
