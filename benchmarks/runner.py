"""Runs every variant in a fresh process with a cold cache, and keeps the fastest correct one."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measurement import Measurement, Results
from benchmarks.worker import COUNT_FILE, MEASUREMENT_FILE

TIMEOUT_SECONDS = 180


def run(kernels: Sequence[str], implementations: Sequence[str]) -> Results:
    """Measure each pair. NumPy must come first: the others are checked against its outcome."""
    with TemporaryDirectory(prefix="benchmarks-") as scratch:
        return {
            kernel: {name: fastest(kernel, name, Path(scratch)) for name in implementations}
            for kernel in kernels
        }


def fastest(kernel: str, implementation: str, scratch: Path) -> Measurement:
    if find_spec(implementation) is None:
        return Measurement("not installed")
    measurements = []
    for found in each_variant(kernel, implementation, scratch):
        progress = f"{found.seconds * 1e3:.1f} ms" if found.seconds else found.status
        print(f"{implementation} {found.variant or kernel}: {progress}", file=sys.stderr)
        if found.detail:
            print(found.detail, file=sys.stderr)
        measurements.append(found)
    return min(measurements, key=lambda found: found.seconds or math.inf)


def each_variant(kernel: str, implementation: str, scratch: Path) -> Iterator[Measurement]:
    # Only a worker imports an implementation, so the first one says how many variants there are.
    index, count = 0, 1
    while index < count:
        with TemporaryDirectory(dir=scratch) as name:
            folder = Path(name)
            yield run_worker(kernel, implementation, index, scratch, folder)
            if (folder / COUNT_FILE).exists():
                count = int((folder / COUNT_FILE).read_text())
        index += 1


def run_worker(
    kernel: str, implementation: str, index: int, scratch: Path, folder: Path
) -> Measurement:
    arguments = [kernel, implementation, str(index), str(scratch / kernel), str(folder)]
    try:
        process = subprocess.run(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            env=environment(scratch, folder),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Measurement("failed", detail=f"no result after {TIMEOUT_SECONDS} s")
    if process.returncode:
        return Measurement("failed", detail=f"{process.stderr}exit status {process.returncode}")
    return Measurement(**json.loads((folder / MEASUREMENT_FILE).read_text()))


def environment(scratch: Path, folder: Path) -> dict[str, str]:
    # These would keep OpenBLAS from choosing the best code for this CPU.
    dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in dropped} | {
        "DATAFLOW_CACHE_DIR": str(folder / "dataflow"),
        "DACE_default_build_folder": str(folder / "dace"),
        # DaCe's precompiled header and CMake probes cost its users once per machine, not once per
        # program, so the whole run shares them.
        "DACE_BUILD_CACHE_DIR": str(scratch / "dace-shared"),
        # pip puts DaCe's cmake and ninja here, and the environment need not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
