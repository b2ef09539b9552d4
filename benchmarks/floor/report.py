"""The table of ratios, its summary, and the same as JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.floor.row import SETTINGS
from benchmarks.floor.timing import Result
from benchmarks.machine import describe


def passes(result: Result, least: float) -> bool:
    return result.ratio is not None and result.ratio >= least


def line(result: Result) -> str:
    if result.ratio is None:
        figures, detail = result.status, "  " + result.detail.partition("\n")[0]
    else:
        plain, ours = result.numpy_seconds * 1e3, result.seconds * 1e3
        figures, detail = f"{result.ratio:7.2f} {plain:9.3f} {ours:9.3f}", ""
    return f"{figures:27} {result.size or '':>5}  {result.setting:10}  {result.call}{detail}"


def table(results: list[Result]) -> str:
    """A line for each result, worst first."""
    heading = f"{'ratio':>7} {'NumPy ms':>9} {'ours ms':>9} {'size':>5}  {'setting':10}  call"
    return "\n".join([heading, *map(line, sorted(results, key=lambda each: each.ratio or 0))])


def summary(results: list[Result], least: float) -> str:
    """A line for each setting, and one for all."""
    groups = {name: [each for each in results if each.setting == name] for name in SETTINGS}
    lines = [f"{'':10} {'cases':>6} {'geometric mean':>15} {f'below {least:g}':>10} {'errors':>7}"]
    for name, group in (groups | {"all": results}).items():
        if group:
            ratios = [each.ratio for each in group if each.ratio is not None]
            mean = f"{geometric_mean(ratios):.2f}" if ratios else "-"
            slow, errors = sum(ratio < least for ratio in ratios), len(group) - len(ratios)
            lines.append(f"{name:10} {len(group):6} {mean:>15} {slow:10} {errors:7}")
    return "\n".join(lines)


def save(results: list[Result], path: Path) -> None:
    run = {"machine": describe(["numpy", "dataflow"]), "results": list(map(asdict, results))}
    path.write_text(json.dumps(run, indent=1) + "\n")
