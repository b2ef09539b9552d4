"""Turns measurements into Markdown."""

import inspect
import itertools
import linecache
import textwrap

from benchmarks.gpu.model import gates
from benchmarks.gpu.model.calls import Measurement
from benchmarks.report import table
from tests.mock_driver.library import Kind

_SUMMARY = "Program|Launches|Waits|Host µs|Live threads|MB|Of ideal|Gates missed"
_DETAIL = (
    "Kernel|Lines|Runs|Share|Grid|Live|Regs|MB|In flight|Instr/B|Sectors|Banks|Gates missed|Source"
)
_HEAD = (
    "{}: its arguments and results have {:,.0f} MB, it holds at most {:,.0f} MB from the pool, and"
    " its copies, fills and libraries move {:,.0f} MB."
)


def summary(measurements: list[Measurement]) -> str:
    """Return a row for each program. The live threads are those of its heaviest kernel."""
    return table(_SUMMARY.split("|"), list(map(_summary_row, measurements)), text_columns=1)


def _summary_row(measurement: Measurement) -> list[str]:
    counts, verdicts = measurement.counts, gates.of_kernels(measurement)
    libraries = f" + {counts[Kind.LIBRARY]} library" * bool(counts[Kind.LIBRARY])
    missed = "; ".join(map(str, misses := gates.of_call(measurement))) or "none"
    if any(miss.gate in ("serial", "threads") for miss in misses):
        if recurrence := measurement.workload.recurrence:
            missed += f" (a true recurrence: {recurrence})"
    return [
        measurement.workload.name,
        f"{counts[Kind.LAUNCH]}{libraries}",
        str(counts[Kind.WAIT]),
        f"{measurement.host_seconds * 1e6:,.0f}",
        f"{verdicts[0].launch.live_threads:,.0f}" if verdicts else "-",
        f"{measurement.bytes / 1e6:,.0f}",
        f"{measurement.bytes / measurement.ideal_bytes:,.2f}x",
        missed,
    ]


def detail(measurement: Measurement) -> str:
    """Return a row for each kernel of one program, with the figures of its heaviest launch."""
    path = inspect.getsourcefile(measurement.workload.function)
    rows = [_detail_row(verdict, path) for verdict in gates.of_kernels(measurement)]
    sizes = measurement.footprint, measurement.peak, measurement.other_bytes
    head = _HEAD.format(measurement.workload.name, *(size / 1e6 for size in sizes))
    return f"{head}\n\n{table(_DETAIL.split('|'), rows, text_columns=2)}"


def _detail_row(verdict: gates.Verdict, path: str) -> list[str]:
    launch, bound = verdict.launch, " (compute)" * gates.is_compute_bound(verdict.launch)
    return [
        launch.kernel.name,
        _ranges(launch.lines),
        str(verdict.runs),
        f"{verdict.share:.0%}",
        f"{launch.blocks} x {launch.threads}",
        f"{launch.live_threads:,.0f}",
        str(launch.kernel.registers),
        f"{launch.bytes / 1e6:,.1f}",
        f"{launch.in_flight / 1e6:.2f} MB",
        f"{launch.per_byte(launch.path.instructions):.1f}{bound}",
        f"{launch.sectors:.2f}x",
        f"{launch.wavefronts:.2f}x" if launch.wavefronts else "-",
        "; ".join(map(str, verdict.misses)),
        "".join(_quoted(path, line) for line in launch.lines[-1:]),
    ]


def _quoted(path: str, line: int) -> str:
    text = textwrap.shorten(linecache.getline(path, line), 50, placeholder=" ...")
    return "`{}`".format(text.replace("|", r"\|"))


def _ranges(numbers: list[int]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda item: item[1] - item[0])
    runs = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
