"""Time value and gradient in dataflow, JAX and DaCe, and check every gradient."""

import argparse
import json
import sys
from dataclasses import asdict

from benchmarks.__main__ import output_file
from benchmarks.gradients import report, runner
from benchmarks.gradients.objectives import OBJECTIVES
from benchmarks.gradients.runner import PEERS


def matching_objectives(text: str) -> list[str]:
    parts = text.split(",")
    for part in parts:
        if not any(part in name for name in OBJECTIVES):
            raise argparse.ArgumentTypeError(f"{part!r} matches none of {', '.join(OBJECTIVES)}")
    return [name for name in OBJECTIVES if any(part in name for part in parts)]


def named_peers(text: str) -> list[str]:
    names = set(text.split(",")) - {"none"}
    if unknown := names.difference(PEERS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(PEERS)}, none")
    return [name for name in PEERS if name in names]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument(
        "-k",
        dest="objectives",
        metavar="A,B",
        type=matching_objectives,
        help="run only the objectives with one of these in their name",
    )
    parser.add_argument(
        "--peers",
        metavar="A,B",
        type=named_peers,
        default=",".join(PEERS),
        help="what to run beside dataflow, or `none` (default: %(default)s)",
    )
    parser.add_argument(
        "--long-run",
        action="store_true",
        help="measure the time and memory of the gradient of 10,000 steps on a 500 x 500 grid, "
        "and of the objectives only those that -k names",
    )
    parser.add_argument("--small", action="store_true", help="check everything at tiny sizes")
    parser.add_argument("--json", metavar="PATH", type=output_file, help="also save the run")
    options = parser.parse_args(arguments)

    objectives = options.objectives or ([] if options.long_run else list(OBJECTIVES))
    run = runner.run(objectives, options.peers, options.long_run, options.small)
    if options.json:
        options.json.write_text(json.dumps(asdict(run), indent=1) + "\n")
    print(report.markdown(run))

    # A peer's failure is a finding. The product's is a bug.
    broken = [failure for failure in report.failures(run) if failure[1] not in PEERS]
    for program, name, found in broken:
        print(f"error: {name} {program}: {found.status}", file=sys.stderr)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
