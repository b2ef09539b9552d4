"""Turns timings into Markdown, and sets them against the project's goals."""

from statistics import geometric_mean

from benchmarks.gpu.peers import PRODUCT
from benchmarks.gpu.workers import Results, Timing
from benchmarks.report import table

SHARE_GOAL = 0.8  # of the copy bandwidth, for each memory-bound kernel
SPEEDUP_GOALS = {"cupy": 3, "jax": 1, "torch": 1}  # in geometric mean


def markdown(results: Results, card: str, bandwidth: float) -> str:
    peers = list(next(iter(results.values())))
    times = [[name, *(cell(x, bandwidth) for x in row.values())] for name, row in results.items()]
    parts = [
        f"{card}: a copy reads and writes {bandwidth / 1e9:.0f} GB/s. Median warm time on data "
        "that is on the device and, for memory-bound kernels, the share of that bandwidth.",
        table(["Kernel", *peers], times),
    ]
    if PRODUCT in peers:
        rows = [share_row(results, bandwidth)]
        rows += [speedup_row(results, peer) for peer in peers if peer != PRODUCT]
        parts.append(table([PRODUCT, "Kernels", "Geometric mean", "Least", "Goal", "Met"], rows))
    return "\n\n".join(parts)


def cell(found: Timing, bandwidth: float) -> str:
    if not found.seconds:
        return found.status
    share = f" ({found.bytes / found.seconds / bandwidth:.0%})" if found.bytes else ""
    return f"{found.seconds * 1e3:.3f} ms{share}"


def share_row(results: Results, bandwidth: float) -> list[str]:
    ours = [row[PRODUCT] for row in results.values()]
    shares = [x.bytes / x.seconds / bandwidth for x in ours if x.bytes]
    is_met = min(shares, default=0) >= SHARE_GOAL and all(x.seconds for x in ours)
    return goal_row("Share of the bandwidth", shares, "{:.0%}", f"{SHARE_GOAL:.0%} each", is_met)


def speedup_row(results: Results, peer: str) -> list[str]:
    """Over the kernels that both ran. A goal is not met if the product failed on any."""
    pairs = [(row[peer].seconds, row[PRODUCT].seconds) for row in results.values()]
    ratios, goal = [theirs / ours for theirs, ours in pairs if theirs and ours], SPEEDUP_GOALS[peer]
    is_met = bool(ratios) and geometric_mean(ratios) > goal and all(ours for _, ours in pairs)
    return goal_row(f"Speed-up over {peer}", ratios, "{:.2f}x", f"{goal}x in the mean", is_met)


def goal_row(label: str, values: list[float], form: str, goal: str, is_met: bool) -> list[str]:
    if not values:
        return [label, "0", "-", "-", goal, "unknown"]
    figures = map(form.format, (geometric_mean(values), min(values)))
    return [label, str(len(values)), *figures, goal, "yes" if is_met else "no"]
