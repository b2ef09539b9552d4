"""Turns a run into Markdown."""

import re
from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.gradients import long_run
from benchmarks.gradients.runner import FUNCTION, PEERS, Run
from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.measurement import Measurement, Results, Row
from benchmarks.report import median_first_call, megabytes, names_in, ratio, seconds, table

LONGEST_REASON = 160


def markdown(run: Run) -> str:
    parts = ["These are the small sizes, whose times mean nothing."] if run.is_small else []
    if run.objectives:
        parts += ["## Gradients", *section(run.objectives)]
    if run.long_run:
        parts += ["## A long run", *long_section(run)]
    missing = [
        [program, name, f"{found.status}: {reason(found)}" if found.detail else found.status]
        for program, name, found in failures(run)
    ]
    if missing:
        parts += ["## Missing times", table(["Objective", "Of", "Reason"], missing, 1)]
    facts = ", ".join(f"{name} {value}" for name, value in run.machine.items())
    return "\n\n".join([*parts, f"Machine: {facts}."])


def section(results: Results) -> Iterator[str]:
    peers = [name for name in names_in(results) if name in PEERS]
    yield (
        f"Best warm time of the function alone in NumPy and in {PRODUCT}, and then of value and "
        f"gradient. The cost is {PRODUCT}'s time for both, over its time for the function."
    )
    header = ["Objective", "NumPy function", f"{PRODUCT} function", PRODUCT, "Cost", *peers]
    lines = [
        [
            program,
            *(cell(row[name]) for name in (BASELINE, FUNCTION, PRODUCT)),
            ratio(row[PRODUCT].seconds, row[FUNCTION].seconds),
            *(cell(row[name]) for name in peers),
            *([ratio(best_of(row, peers), row[PRODUCT].seconds)] if peers else []),
        ]
        for program, row in results.items()
    ]
    yield table([*header, *(["Over the faster peer"] if peers else [])], lines)

    yield "Each mean is over the objectives that have both times."
    means = [["Cost of the gradient", *mean(results, [PRODUCT], FUNCTION)]]
    means += [[f"Speed over {name}", *mean(results, [name], PRODUCT)] for name in peers]
    if peers:
        means.append(["Speed over the faster peer", *mean(results, peers, PRODUCT)])
    yield table([PRODUCT, "Geometric mean", "Objectives"], means)
    names = [PRODUCT, *peers]
    first_calls = (seconds(median_first_call(results, name)) for name in names)
    yield table(["Value and gradient", *names], [["First call, median", *first_calls]])


def cell(found: Measurement) -> str:
    return found.status if found.seconds is None else f"{found.seconds * 1e3:.2f} ms"


def best_of(row: Row, names: list[str]) -> float | None:
    return min((time for name in names if (time := row[name].seconds)), default=None)


def mean(results: Results, above: list[str], below: str) -> list[str]:
    """Of the best time of `above` over that of `below`, and how many objectives have both."""
    pairs = ((best_of(row, above), row[below].seconds) for row in results.values())
    ratios = [a / b for a, b in pairs if a and b]
    return [f"{geometric_mean(ratios):.2f}x" if ratios else "-", f"{len(ratios)} of {len(results)}"]


def long_section(run: Run) -> Iterator[str]:
    side, steps = long_run.SMALL if run.is_small else long_run.LARGE
    yield (
        f"{steps:,} steps of reaction and diffusion on a {side} x {side} grid, in {PRODUCT}. The "
        "memory is the peak of the whole process, with Python and the compiler."
    )
    alone = run.long_run[FUNCTION]
    lines = [
        [label, cell(found), ratio(found.seconds, alone.seconds), megabytes(found.peak_bytes)]
        for label, found in [("Function", alone), ("Value and gradient", run.long_run[PRODUCT])]
    ]
    yield table(["Call", "Time", "Cost", "Resident memory"], lines)


def failures(run: Run) -> Iterator[tuple[str, str, Measurement]]:
    for program, row in (run.objectives | {"long run": run.long_run}).items():
        yield from ((program, name, found) for name, found in row.items() if found.status != "ok")


def reason(found: Measurement) -> str:
    """Of a traceback, only the last exception. The JSON has all of it."""
    errors = re.findall(r"^(?:\w+\.)*(\w*(?:Error|Exception)\b.*)", found.detail, re.MULTILINE)
    line = errors[-1] if errors else found.detail.strip().splitlines()[-1]
    return line[:LONGEST_REASON].replace("|", "\\|")
