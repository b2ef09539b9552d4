"""Judge the benchmark's kernels and the apps by a model of an H100. It needs no GPU."""

import argparse
import sys
from pathlib import Path

import dataflow as df
from benchmarks.gpu.model import calls, report, sass
from benchmarks.gpu.model.workloads import WORKLOADS


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.model", description=__doc__)
    parser.add_argument(
        "-k", nargs="+", default=[""], metavar="TEXT", help="only programs with a TEXT in the name"
    )
    parser.add_argument("-v", action="store_true", help="also print a row for each kernel")
    parser.add_argument("--dump", type=Path, metavar="DIR", help="write the source and SASS there")
    options = parser.parse_args(arguments)
    if not (names := [name for name in WORKLOADS if any(text in name for text in options.k)]):
        parser.error(f"{' '.join(options.k)} matches none of {', '.join(WORKLOADS)}")

    measurements = []
    for name in names:
        print(name, file=sys.stderr)
        program = df.program(WORKLOADS[name].function, target="cuda", python_steps=False)
        measurements.append(measurement := calls.measure(WORKLOADS[name], program))
        if options.v:
            print(report.detail(measurement), end="\n\n", flush=True)
        if options.dump:
            dump(measurement, options.dump)
    print("A model of an H100. No figure here was measured on a GPU.\n")
    print(report.summary(measurements))


def dump(measurement: calls.Measurement, folder: Path) -> None:
    """Write each module that the call launched from. There is seldom more than one."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(dict.fromkeys(x.kernel.image for x in measurement.launches)):
        stem = measurement.workload.name + (f"-{number}" if number else "")
        (folder / f"{stem}.cu").write_text(image.source)
        (folder / f"{stem}.sass").write_text(sass.listing(image))


if __name__ == "__main__":
    main()
