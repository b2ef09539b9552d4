"""Draws each kernel's speed-ups over NumPy as a row of marks."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.implementations import BASELINE, PRODUCT
from benchmarks.measurement import Run, speedup
from benchmarks.report import mean_speedup, names_in

# The background is transparent, so every colour is a mid-tone that shows on white and on black.
INK = "#777f89"
MARKS = {
    PRODUCT: ("dataflow", "o", "#2f81f7"),
    "numba": ("Numba", "s", "#d47616"),
    "jax": ("JAX", "^", "#2da44e"),
    "dace": ("DaCe", "D", "#bf5fd1"),
    "pythran": ("Pythran", "v", "#d9485f"),
}
STYLE = {
    "font.size": 10,
    "svg.hashsalt": "",  # the same run gives the same file
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


@matplotlib.rc_context(STYLE)
def draw(run: Run, path: Path) -> None:
    """The format follows the suffix of `path`."""
    names = [name for name in names_in(run.kernels) if name != BASELINE]
    speedups = {k: {name: speedup(row, name) for name in names} for k, row in run.kernels.items()}
    rows = sorted(speedups.items(), key=lambda item: -item[1].get(PRODUCT, 1))
    means = {name: mean_speedup(run.kernels, name) for name in names}
    labels, values = zip(("Geometric mean", means), *rows, strict=True)
    heights = [-0.6, *range(1, len(labels))]

    figure = Figure(figsize=(8, 1.4 + 0.21 * len(labels)), layout="constrained")
    axes = figure.subplots()
    for name in names:
        label, marker, colour = MARKS[name]
        style = {"zorder": 3, "markersize": 7} if name == PRODUCT else {"markerfacecolor": "none"}
        axes.plot(
            [row[name] for row in values],
            heights,
            marker,
            color=colour,
            label=f"{label} {means[name]:.1f}×",
            **{"markersize": 5.5} | style,
        )
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.minorticks_off()
    axes.set_xlabel(f"Speed-up over NumPy ({run.machine['CPU']}, {run.machine['cores']} cores)")
    axes.set_yticks(heights, labels)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set_ylim(len(labels) - 0.3, -1.4)
    axes.grid(color=INK, alpha=0.25, linewidth=0.6)
    axes.tick_params(length=0, labeltop=True)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False, handletextpad=0)
    figure.savefig(path, transparent=True, metadata={"Date": None})
