"""Time dataflow on an NVIDIA GPU beside its peers, and check every result against NumPy's."""

import argparse
import sys

from benchmarks import machine
from benchmarks.gpu import report, timing, workers
from benchmarks.gpu.apps import APPS
from benchmarks.gpu.kernels import KERNELS
from benchmarks.gpu.peers import PEERS, PRODUCT


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only kernels with TEXT in the name")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="what to run")
    parser.add_argument("--apps", action="store_true", help="time the apps, beside CuPy alone")
    parser.add_argument(
        "--seconds", type=float, default=workers.Options.seconds, help="a limit for the whole run"
    )
    options = parser.parse_args()
    names, peers = (APPS, (PRODUCT, "cupy")) if options.apps else (KERNELS, PEERS)
    peers = options.peers or peers
    if not (kernels := [name for name in names if options.k in name]):
        parser.error(f"{options.k!r} matches none of {', '.join(names)}")
    try:
        card, bandwidth = timing.card()
    except (ImportError, RuntimeError) as error:
        print(f"error: this needs CuPy and an NVIDIA GPU: {error}", file=sys.stderr)
        return 1

    print(f"{card}: a copy moves {bandwidth / 1e9:.0f} GB/s", file=sys.stderr)
    results = workers.run(kernels, peers, workers.Options(options.seconds))
    facts = machine.describe(["numpy", *peers])
    print(report.markdown(results, card, bandwidth))
    print("\nMachine:", ", ".join(f"{name} {value}" for name, value in facts.items()))
    # A peer's failure and a missed goal are findings. The product's failure is a bug.
    return int(any(row[PRODUCT].status != "ok" for row in results.values() if PRODUCT in row))


if __name__ == "__main__":
    sys.exit(main())
