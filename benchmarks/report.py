"""Turns a run into Markdown."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean, median

from benchmarks import programs
from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.kernels import KERNELS
from benchmarks.measurement import Peaks, Results, Row, Run, speedup

MB = 1e6
Lines = Iterator[list[str]]


def markdown(run: Run) -> str:
    parts = []
    for title, results in [("Kernel", run.kernels), ("App", run.apps)]:
        if results:
            parts += [f"## {title}s", *section(title, results, run.peaks)]
    if run.tenfold:
        parts += [
            "## Ten times the work",
            "How many times the work and the time grew, and the peak memory before and after.",
            table(["Kernel", "Work", *growth_header(run.tenfold)], list(growth_lines(run))),
        ]
    facts = ", ".join(f"{name} {value}" for name, value in run.machine.items())
    peaks = (
        f"{run.peaks.bytes / 1e9:.0f} GB/s, {run.peaks.float64 / 1e9:.0f} Gflop/s in float64 and "
        f"{run.peaks.float32 / 1e9:.0f} in float32"
    )
    return "\n\n".join([*parts, f"Machine: {facts}. Measured peaks: {peaks}."])


def section(title: str, results: Results, peaks: Peaks) -> Iterator[str]:
    names = names_in(results)
    yield "Best warm time, and speed-up over NumPy. A missing time counts as NumPy's."
    times = [[program, *(cell(row, name) for name in names)] for program, row in results.items()]
    yield table([title, *names], times)
    yield table(["Summary", *names], list(summary(results)))
    if PRODUCT in names:
        yield f"What {PRODUCT} takes, and the peak memory of a warm call."
        columns = costs(results, peaks)
        lines = [[p, *(show(p, row) for show in columns.values())] for p, row in results.items()]
        yield table([title, *columns], lines)
        yield table([PRODUCT, "Figure", "Where"], list(headlines(results)))


def names_in(results: Results) -> list[str]:
    return list(next(iter(results.values())))


def cell(row: Row, name: str) -> str:
    seconds = row[name].seconds
    if seconds is None:
        return row[name].status
    time = f"{seconds * 1e3:.1f} ms"
    return time if name == BASELINE else f"{time} ({speedup(row, name):.2f}x)"


def mean_speedup(results: Results, name: str) -> float:
    return geometric_mean(speedup(row, name) for row in results.values())


def summary(results: Results) -> Lines:
    means = {name: mean_speedup(results, name) for name in names_in(results)}
    yield ["Speed-up, geometric mean", *(f"{mean:.2f}x" for mean in means.values())]
    if PRODUCT in means:
        ratios = (f"{means[PRODUCT] / mean:.2f}x" for mean in means.values())
        yield [f"Speed-up of {PRODUCT} over it", *ratios]
    yield ["First call, median", *(seconds(median_first_call(results, name)) for name in means)]
    missing = (sum(row[name].status != "ok" for row in results.values()) for name in means)
    yield ["Missing times", *map(str, missing)]


def median_first_call(results: Results, name: str) -> float | None:
    times = [time for row in results.values() if (time := row[name].first_call)]
    return median(times) if times else None


def has_peers(results: Results) -> bool:
    return bool(set(names_in(results)) - {BASELINE, PRODUCT})


def lead(row: Row) -> float:
    """The product's speed-up over the fastest of the others, NumPy included."""
    return speedup(row, PRODUCT) / max(speedup(row, name) for name in row if name != PRODUCT)


def costs(results: Results, peaks: Peaks) -> dict[str, Callable[[str, Row], str]]:
    """The columns that apply to these programs."""
    columns: dict[str, Callable[[str, Row], str]] = {}
    if has_peers(results):
        columns["Over the fastest peer"] = lambda _, row: f"{lead(row):.2f}x"
    if results.keys() <= KERNELS.keys():
        columns["Share of the peak"] = lambda name, row: share(name, row[PRODUCT].seconds, peaks)
    return columns | {
        "First call": lambda _, row: seconds(row[PRODUCT].first_call),
        "Memory": lambda _, row: megabytes(row[PRODUCT].peak_bytes),
        "NumPy's memory": lambda _, row: megabytes(row[BASELINE].peak_bytes),
    }


def share(name: str, time: float | None, peaks: Peaks) -> str:
    """Of whichever peak sets the higher floor under the kernel's time."""
    if time is None:
        return "-"
    work = programs.work_of(KERNELS[name])
    arithmetic = peaks.float32 if KERNELS[name].small()[0].itemsize == 4 else peaks.float64
    floor, limit = max((work.bytes / peaks.bytes, "bytes"), (work.flops / arithmetic, "flops"))
    return f"{floor / time:.0%} of {limit}"


def headlines(results: Results) -> Lines:
    def extreme(label: str, pick: Callable, values: dict[str, float], show: Callable) -> Lines:
        if values:
            where = pick(values, key=values.get)
            yield [label, show(values[where]), where]

    times = "{:.2f}x".format
    if has_peers(results):
        leads = {program: lead(row) for program, row in results.items()}
        yield ["Over the fastest peer, geometric mean", times(geometric_mean(leads.values())), ""]
        yield from extreme("Over the fastest peer, least", min, leads, times)
    speedups = {program: speedup(row, PRODUCT) for program, row in results.items()}
    yield from extreme("Over NumPy, least", min, speedups, times)
    if "dace" in names_in(results):
        ours, theirs = (median_first_call(results, name) for name in (PRODUCT, "dace"))
        yield ["Median first call, against DaCe's", ratio(ours, theirs), ""]
    measured = {p: row for p, row in results.items() if row[PRODUCT].peak_bytes is not None}
    excess = {p: row[PRODUCT].peak_bytes - row[BASELINE].peak_bytes for p, row in measured.items()}
    yield from extreme("Peak memory beyond NumPy's, most", max, excess, megabytes)
    kept = {program: row[PRODUCT].kept_bytes for program, row in measured.items()}
    yield from extreme("Kept between calls, with the compiler, most", max, kept, megabytes)


def growth_header(results: Results) -> list[str]:
    return [f"{name} {what}" for what in ("time", "memory") for name in names_in(results)]


def growth_lines(run: Run) -> Lines:
    for name, larger in run.tenfold.items():
        pairs = [(run.kernels[name][implementation], x) for implementation, x in larger.items()]
        yield [
            name,
            f"{programs.growth(KERNELS[name], programs.tenfold(KERNELS[name])):.1f}x",
            *(ratio(new.seconds, old.seconds) for old, new in pairs),
            *(f"{megabytes(old.peak_bytes)} to {megabytes(new.peak_bytes)}" for old, new in pairs),
        ]


def ratio(new: float | None, old: float | None) -> str:
    return f"{new / old:.2f}x" if new and old else "-"


def seconds(time: float | None) -> str:
    return "-" if time is None else f"{time:.2f} s"


def megabytes(count: int | None) -> str:
    return "-" if count is None else f"{round(count / MB)} MB"


def table(header: list[str], rows: list[list[str]], text_columns: int = 0) -> str:
    """Pad the columns, so that the table also reads well in a terminal.

    The last `text_columns` are left ragged, since one long cell would widen every row.
    """
    end = len(header) - text_columns
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)][:end]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [row[0].ljust(widths[0]), *map(str.rjust, row[1:end], widths[1:]), *row[end:]]
        for row in [header, rule + ["---"] * text_columns, *rows]
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
