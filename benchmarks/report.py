"""Turns results into Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean, median

from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.measurement import Measurement, Results


def markdown(results: Results, names: Sequence[str], machine: dict[str, str]) -> str:
    times = [[kernel, *(cell(row, name) for name in names)] for kernel, row in results.items()]
    return "\n\n".join(
        [
            "Best warm time, and speed-up over NumPy. A missing time counts as NumPy's.",
            table(["Kernel", *names], times),
            table(["Summary", *names], summary(results, names)),
            "Machine: " + ", ".join(f"{name} {value}" for name, value in machine.items()),
        ]
    )


def summary(results: Results, names: Sequence[str]) -> list[list[str]]:
    means = {name: geometric_mean(speedup(row, name) for row in results.values()) for name in names}
    rows = [["Speed-up, geometric mean", *(f"{means[name]:.2f}x" for name in names)]]
    if PRODUCT in names:
        ratios = (f"{means[PRODUCT] / means[name]:.2f}x" for name in names)
        rows.append([f"Speed-up of {PRODUCT} over it", *ratios])
    rows.append(["First call, median", *(median_first_call(results, name) for name in names)])
    return rows


def speedup(row: dict[str, Measurement], name: str) -> float:
    baseline, seconds = row[BASELINE].seconds, row[name].seconds
    return baseline / seconds if baseline and seconds else 1.0


def cell(row: dict[str, Measurement], name: str) -> str:
    seconds = row[name].seconds
    if seconds is None:
        return row[name].status
    time = f"{seconds * 1e3:.1f} ms"
    return time if name == BASELINE else f"{time} ({speedup(row, name):.2f}x)"


def median_first_call(results: Results, name: str) -> str:
    times = [seconds for row in results.values() if (seconds := row[name].first_call)]
    return f"{median(times):.2f} s" if times else "-"


def table(header: list[str], rows: list[list[str]]) -> str:
    """Pad the columns, so that the table also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + " |"
        for label, *cells in [header, rule, *rows]
    )
