"""Turns measurements into Markdown."""

import inspect
import itertools
import linecache

from benchmarks.gpu.model import gates
from benchmarks.gpu.model.calls import Measurement
from benchmarks.gpu.model.launches import Profile
from benchmarks.report import table
from tests.mock_driver.library import Kind

_SUMMARY = "Program|Launches|Waits|Host µs|Live threads|MB|Of ideal|Gates missed"
_DETAIL = (
    "Kernel|Lines|Runs|Share|Grid|Live|Regs|MB|In flight|Instr/B|Sectors|Banks|Gates missed|Source"
)


def summary(measurements: list[Measurement]) -> str:
    """Return a row for each program. Its live threads are those of its heaviest launch."""
    return table(_SUMMARY.split("|"), list(map(_summary_row, measurements)), text_columns=1)


def _summary_row(measurement: Measurement) -> list[str]:
    counts, misses = measurement.counts, gates.of_launches(measurement)
    libraries = f" + {counts[Kind.LIBRARY]} library" * bool(counts[Kind.LIBRARY])
    by_gate = {}  # the figure of the heaviest launch that misses each
    for miss in itertools.chain(*misses.values(), gates.of_call(measurement)):
        by_gate.setdefault(miss.gate, str(miss))
    if recurrence := measurement.workload.recurrence:
        by_gate["recurrence"] = f"a true recurrence: {recurrence}"
    return [
        measurement.workload.name,
        f"{counts[Kind.LAUNCH]}{libraries}",
        str(counts[Kind.WAIT]),
        f"{measurement.host_seconds * 1e6:,.0f}",
        f"{next(iter(misses)).live_threads:,.0f}" if misses else "-",
        f"{measurement.bytes / 1e6:,.0f}",
        f"{measurement.bytes / measurement.ideal_bytes:,.2f}x",
        "; ".join(by_gate.values()) or "none",
    ]


def detail(measurement: Measurement) -> str:
    """Return a row for each distinct launch of one program, in the order in which they first ran."""
    misses, shares = gates.of_launches(measurement), gates.shares(measurement)
    path = inspect.getsourcefile(measurement.workload.function)
    rows = [
        [
            launch.kernel.name,
            _ranges(launch.lines),
            str(count),
            f"{shares[launch]:.0%}",
            *_figures(launch),
            "; ".join(map(str, misses[launch])),
            "".join(f"`{linecache.getline(path, k).strip()[:50]}`" for k in launch.lines[-1:]),
        ]
        for launch, count in measurement.launches.items()
    ]
    head = (
        f"{measurement.workload.name}: arguments and results have {measurement.footprint / 1e6:,.0f}"
        f" MB, the call holds at most {measurement.peak / 1e6:,.0f} MB, and copies, fills and"
        f" libraries move {measurement.other_bytes / 1e6:,.0f} MB."
    )
    return f"{head}\n\n{table(_DETAIL.split('|'), rows, text_columns=2)}"


def _figures(launch: Profile) -> list[str]:
    bound = "" if gates.is_memory_bound(launch) else " (compute)"
    return [
        f"{launch.blocks} x {launch.threads}",
        f"{launch.live_threads:,.0f}",
        str(launch.kernel.registers),
        f"{launch.bytes / 1e6:,.1f}",
        f"{launch.in_flight / 1e6:.2f} MB",
        f"{launch.per_byte(launch.path.instructions):.1f}{bound}",
        f"{launch.sectors:.2f}x",
        f"{launch.wavefronts:.2f}x" if launch.wavefronts else "-",
    ]


def _ranges(numbers: list[int]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda item: item[1] - item[0])
    runs = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
