"""Runs every variant in a fresh process with a cold cache, and keeps the fastest correct one."""

import compileall
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import machine, peaks, server, worker
from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.kernels import KERNELS
from benchmarks.measurement import Measurement, Row, Run

Server = Callable[..., Any]


def run(programs: Sequence[str], implementations: Sequence[str], tenfold: bool) -> Run:
    """NumPy must come first: the others are checked against its outcome."""
    compile_bytecode()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="benchmarks-")))
        servers = {
            name: stack.enter_context(server.started(name, environment(scratch)))
            for name in implementations
            if find_spec(name)
        }

        def row(program: str, names: Sequence[str], is_tenfold: bool = False) -> Row:
            jobs = (worker.Job(program, is_tenfold, name, scratch / "outcome") for name in names)
            found = {job.implementation: fastest(job, servers) for job in jobs}
            (scratch / "outcome").unlink(missing_ok=True)
            return found

        for call in servers.values():
            call(os.getpid)  # so that no import is still running when the timing starts
        result = Run(machine.describe(implementations), servers[BASELINE](peaks.measure))
        without_peers = [name for name in implementations if name in (BASELINE, PRODUCT)]
        for program in programs:
            if program not in KERNELS:
                result.apps[program] = row(program, without_peers)
                continue
            result.kernels[program] = row(program, implementations)
            if tenfold:
                result.tenfold[program] = row(program, without_peers, is_tenfold=True)
        return result


def compile_bytecode() -> None:
    """As pip has done for the peers. A checkout under PYTHONDONTWRITEBYTECODE has none."""
    package = Path(__file__).parents[1] / "dataflow"
    for folder in (package, package / "transformations", package / "codegen"):
        compileall.compile_dir(folder, quiet=1)


def fastest(job: worker.Job, servers: dict[str, Server]) -> Measurement:
    if job.implementation not in servers:
        return Measurement("not installed")
    measurements = []
    for found in each_variant(job, servers[job.implementation]):
        progress = f"{found.seconds * 1e3:.1f} ms" if found.seconds else found.status
        print(f"{job.implementation} {found.variant or job.program}: {progress}", file=sys.stderr)
        if found.detail:
            print(found.detail, file=sys.stderr)
        measurements.append(found)
    return min(measurements, key=lambda found: found.seconds or math.inf)


def each_variant(job: worker.Job, call: Server) -> Iterator[Measurement]:
    # Only a worker imports an implementation, so the first one says how many variants there are.
    index, count = 0, 1
    while index < count:
        with TemporaryDirectory(dir=job.reference.parent) as name:
            try:
                yield call(worker.run, job, index, Path(name))
            except ChildProcessError as error:
                yield Measurement("failed", detail=str(error))
            if (written := Path(name) / worker.COUNT_FILE).exists():
                count = int(written.read_text())
        index += 1


def environment(scratch: Path) -> dict[str, str]:
    # These would keep OpenBLAS from choosing the best code for this CPU.
    dropped = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in dropped} | {
        # DaCe's precompiled header and CMake probes cost its users once per machine, not once per
        # program, so the whole run shares them.
        "DACE_BUILD_CACHE_DIR": str(scratch / "dace-shared"),
        # pip puts DaCe's cmake and ninja here, and the environment need not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
