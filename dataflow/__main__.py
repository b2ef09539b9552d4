"""The `dataflow` command."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Sequence

from dataflow.codegen.runtime.devices import listing


def _devices(options: argparse.Namespace) -> int:
    for target, name, problem in listing():
        verdict = "a trial build fails" if problem else "a trial build works"
        print(f"{target}: {name}: {verdict}" if name else f"{target}: no device")
        if problem:
            print(textwrap.indent(problem, "    "))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dataflow", description="A compiler for NumPy programs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    about = "list each OpenCL and CUDA device, and whether a trial build works"
    commands.add_parser("devices", help=about, description=about).set_defaults(run=_devices)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except ValueError as error:  # of a setting in the environment
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
