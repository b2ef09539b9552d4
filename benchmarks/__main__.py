"""Time dataflow beside its peers, and check its results and theirs against NumPy's."""

import argparse
import sys
from pathlib import Path

from benchmarks import report, runner
from benchmarks.implementations import BASELINE, IMPLEMENTATIONS, PRODUCT
from benchmarks.kernels import KERNELS
from benchmarks.measurement import Run
from benchmarks.programs import APPS

GROUPS = {"kernels": list(KERNELS), "apps": list(APPS)}


def matching_programs(text: str) -> list[str]:
    names, chosen = [*KERNELS, *APPS], set()
    for part in text.split(","):
        if not (found := GROUPS.get(part) or [name for name in names if part in name]):
            raise argparse.ArgumentTypeError(f"{part!r} matches none of {', '.join(names)}")
        chosen.update(found)
    return [name for name in names if name in chosen]


def named_implementations(text: str) -> list[str]:
    names = {BASELINE, *text.split(",")}
    if unknown := names.difference(IMPLEMENTATIONS):
        raise argparse.ArgumentTypeError(
            f"{min(unknown)!r} is not one of {', '.join(IMPLEMENTATIONS)}"
        )
    return [name for name in IMPLEMENTATIONS if name in names]


def output_file(text: str) -> Path:
    """Found out now, not after a run of many minutes."""
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {Path(text).parent}")
    return Path(text)


def saved_run(text: str) -> Run:
    try:
        return Run.load(Path(text))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise argparse.ArgumentTypeError(f"{text} is not a file from --json: {error}") from None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k",
        dest="programs",
        metavar="A,B",
        type=matching_programs,
        default="kernels,apps",
        help="run only these: parts of names, `kernels` or `apps`",
    )
    parser.add_argument(
        "--peers",
        metavar="A,B",
        type=named_implementations,
        default=",".join(IMPLEMENTATIONS),
        help="what to run; numpy always runs (default: %(default)s)",
    )
    parser.add_argument(
        "--tenfold",
        action="store_true",
        help="also run each kernel with ten times the work, in numpy and dataflow",
    )
    parser.add_argument("--json", metavar="PATH", type=output_file, help="also save the run")
    parser.add_argument("--load", metavar="PATH", type=saved_run, help="report a saved run instead")
    parser.add_argument(
        "--chart", metavar="PATH", type=output_file, help="draw the kernels as .svg or .png"
    )
    options = parser.parse_args(arguments)

    run = options.load or runner.run(options.programs, options.peers, options.tenfold)
    if options.json:
        run.save(options.json)
    print(report.markdown(run))
    if options.chart:
        if not run.kernels:
            parser.error("--chart needs a run with kernels")
        from benchmarks import chart  # only this needs matplotlib

        chart.draw(run, options.chart)

    # A peer's failure is a finding. The product's is a bug, and so is a program NumPy cannot run.
    broken = [
        f"{name} {program}: {found.status}"
        for results in (run.kernels, run.apps, run.tenfold)
        for program, row in results.items()
        for name, found in row.items()
        if name in (BASELINE, PRODUCT) and found.status != "ok"
    ]
    for line in broken:
        print(f"error: {line}", file=sys.stderr)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
