"""Time dataflow beside its peers, and check every result against NumPy's."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import machine, report, runner
from benchmarks.implementations import BASELINE, IMPLEMENTATIONS, PRODUCT
from benchmarks.kernels import KERNELS


def matching_kernels(text: str) -> list[str]:
    if kernels := [name for name in KERNELS if text in name]:
        return kernels
    raise argparse.ArgumentTypeError(f"{text!r} matches none of {', '.join(KERNELS)}")


def named_implementations(text: str) -> list[str]:
    names = {BASELINE, *text.split(",")}
    if unknown := names.difference(IMPLEMENTATIONS):
        raise argparse.ArgumentTypeError(
            f"{min(unknown)!r} is not one of {', '.join(IMPLEMENTATIONS)}"
        )
    return [name for name in IMPLEMENTATIONS if name in names]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "-k",
        dest="kernels",
        metavar="TEXT",
        type=matching_kernels,
        default="",
        help="run only the kernels whose name contains TEXT",
    )
    parser.add_argument(
        "--peers",
        metavar="A,B",
        type=named_implementations,
        default=",".join(IMPLEMENTATIONS),
        help="what to run; numpy always runs (default: %(default)s)",
    )
    parser.add_argument("--json", metavar="PATH", type=Path, help="also save the results as JSON")
    options = parser.parse_args()

    results = runner.run(options.kernels, options.peers)
    facts = machine.describe(options.peers)
    print(report.markdown(results, options.peers, facts))
    if options.json:
        document = {"machine": facts, "results": results}
        options.json.write_text(json.dumps(document, default=asdict, indent=2) + "\n")

    # A peer's failure is a finding. The product's is a bug, and so is a kernel NumPy cannot run.
    broken = [
        f"{name} {kernel}: {found.status}"
        for kernel, row in results.items()
        for name, found in row.items()
        if name in (BASELINE, PRODUCT) and found.status != "ok"
    ]
    for line in broken:
        print(f"error: {line}", file=sys.stderr)
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
