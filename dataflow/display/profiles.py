"""Displays a profile as a table, as a heat map on the graph, and on a roofline chart."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dataflow.display import themes
from dataflow.display.drawing import Drawing
from dataflow.display.extras import MissingExtra
from dataflow.display.figures import Figure, document, words
from dataflow.display.markup import abridged, escape, image, shortened
from dataflow.display.tables import Table
from dataflow.ir import text
from dataflow.ir.sdfg import SDFG
from dataflow.tools.profiling.kernels import Kernel

_HEADINGS = ("#", "Time", "Share", "Calls", "Bytes", "Operations", "Of the roof", "Source")
_PREFIXES = dict(zip(range(-3, 6), ["n", "µ", "m", "", "k", "M", "G", "T", "P"], strict=True))
_ROWS, _LINES, _COLUMNS = 20, 3, 72  # of the table; of the source in a row, and its width
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 640, 340, 92, 48, 24
_ABOVE = {
    "memory": "that roof is main memory's, and data that stays in a cache moves faster",
    "arithmetic": "that roof is one of multiply-adds, and other operators can be cheaper",
}
_LINE = 'fill="none" stroke="#808890"'  # it shows on light and on dark paper


@dataclass(frozen=True)
class Profile:
    """The result of `Graph.profile`. Its kernels are nodes of `sdfg`, the scheduled graph."""

    sdfg: SDFG
    target: str
    kernels: Sequence[Kernel]  # the slowest first
    seconds: float  # in all

    def __repr__(self) -> str:
        return "\n\n".join([self._summary(), repr(self._table()), *self._remarks()])

    def _repr_html_(self) -> str:
        parts = [f"<p>{escape(self._summary())}</p>", self._table()._repr_html_()]
        parts += [f"<p>{escape(remark)}</p>" for remark in self._remarks()]
        parts += [image(self._roofline(), "roofline")] if self._plotted() else []
        captions = {
            kernel.id: f"#{number}  {_amount(kernel.seconds, 's')}, {self._share(kernel.seconds)}"
            for number, kernel in enumerate(self.kernels[:_ROWS], 1)
        }
        heat = {
            k.id: k.seconds / self.kernels[0].seconds for k in self.kernels[:_ROWS] if k.seconds
        }
        try:
            parts.append(image(Drawing(self.sdfg, captions, heat).svg(), "graph"))
        except MissingExtra as missing:
            parts.append(f"<pre>{escape(missing)}</pre>")
        return "".join(f"<div>{part}</div>" for part in parts)

    def _summary(self) -> str:
        summary = f"{self.sdfg.name} on {self.target}: {_amount(self.seconds, 's')}."
        if not self.kernels:
            return summary
        peaks = " or ".join(_amount(peak, "op/s") for peak in self._arithmetic_peaks())
        return f"{summary} The roof is {_amount(self.kernels[0].peak_bytes, 'B/s')}, and {peaks}."

    def _remarks(self) -> list[str]:
        passed = {k.bound for k in self.kernels[:_ROWS] if round(k.share_of_peak, 2) > 1}
        return [f"Over 100% of {roof}: {why}." for roof, why in _ABOVE.items() if roof in passed]

    def _arithmetic_peaks(self) -> list[float]:
        return sorted({kernel.peak_operations for kernel in self.kernels})

    def _share(self, seconds: float) -> str:
        return f"{seconds / self.seconds if self.seconds else 0:.0%}"

    def _table(self) -> Table:
        def rest(seconds: float, what: str) -> tuple[object, ...]:
            return "", _amount(seconds, "s"), self._share(seconds), "", "", "", "", what

        rows: list[tuple[object, ...]] = [
            (
                *(number, _amount(k.seconds, "s"), self._share(k.seconds), k.calls),
                *(_amount(k.bytes_moved, "B"), _amount(k.operations, "")),
                f"{k.share_of_peak:.0%} of {k.bound}" if k.share_of_peak else "",
                _lines(k),
            )
            for number, k in enumerate(self.kernels[:_ROWS], 1)
        ]
        if others := self.kernels[_ROWS:]:
            rows.append(rest(sum(k.seconds for k in others), f"{len(others)} more in `kernels`"))
        outside = max(self.seconds - sum(k.seconds for k in self.kernels), 0)
        return Table(_HEADINGS, [*rows, rest(outside, "outside the kernels")])

    def _plotted(self) -> list[tuple[int, float, float]]:
        """Return each kernel's number, its operations per byte, and its operations per second."""
        return [
            (number, k.operations / k.bytes_moved, k.operations / k.seconds)
            for number, k in enumerate(self.kernels[:_ROWS], 1)
            if k.operations and k.bytes_moved and k.seconds
        ]

    def _roofline(self) -> str:
        """Draw the roofline chart, with a circle for each kernel."""
        points, peaks = self._plotted(), self._arithmetic_peaks()
        bandwidth = self.kernels[0].peak_bytes
        across = _decades(
            [*(x for _, x, _ in points), peaks[0] / bandwidth / 8, peaks[-1] / bandwidth * 2]
        )
        up = _decades([*(y for _, _, y in points), across[0] * bandwidth, peaks[-1] * 1.5])
        x = _scale(across, _LEFT, _WIDTH - _MARGIN)
        y = _scale(up, _HEIGHT - _BOTTOM, _MARGIN)

        def parts() -> Iterator[str]:
            for tick in across:
                yield f'<path {_LINE} opacity=".3" d="M{x(tick)} {y(up[0])}V{y(up[-1])}"/>'
                yield _label(f"{tick:g}", x(tick), y(up[0]) + 4, 0.5)
            for tick in up:
                yield f'<path {_LINE} opacity=".3" d="M{x(across[0])} {y(tick)}H{x(across[-1])}"/>'
                yield _label(_amount(tick, "op/s"), _LEFT - 6, y(tick) - 8, 1)
            yield _label("operations per byte", (_LEFT + _WIDTH) / 2, _HEIGHT - 24, 0.5)
            for peak in peaks:
                slope = (
                    f"M{x(across[0])} {y(across[0] * bandwidth)}L{x(peak / bandwidth)} {y(peak)}"
                )
                yield f'<path {_LINE} stroke-width="2" d="{slope}H{x(across[-1])}"/>'
                side = -17 if peak == peaks[-1] else 2
                yield _label(_amount(peak, "op/s"), x(across[-1]) - 4, y(peak) + side, 1)
            labelled: list[tuple[int, int]] = []
            for number, intensity, rate in points:
                kernel = self.kernels[number - 1]
                at = cx, cy = x(intensity), y(rate)
                radius = 3 + round(7 * math.sqrt(kernel.seconds / self.seconds))
                yield f'<circle class="heat" opacity=".7" cx="{cx}" cy="{cy}" r="{radius}"/>'
                if all(math.dist(at, other) > 18 for other in labelled):  # the slowest come first
                    labelled.append(at)
                    yield words([str(number)], "caption").at(cx + radius + 2, cy - 8)

        return document(Figure(_WIDTH, _HEIGHT, "".join(parts())), "roofline", themes.standalone())


def _amount(value: float, unit: str) -> str:
    """Format a quantity with three digits and an SI prefix."""
    value = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(value) / 3), -3), 5) if value else 0
    return f"{value / 1000**power:.3g} {_PREFIXES[power]}{unit}".rstrip()


def _lines(kernel: Kernel) -> str:
    lines = list(map(str, kernel.sources)) or [text.headline(kernel.node)]
    shown, more = abridged(lines, _LINES, "lines")
    return "\n".join([*(shortened(line, _COLUMNS) for line in shown), *more])


def _decades(values: Sequence[float]) -> list[float]:
    """Return the powers of ten that span some values."""
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return [10.0**power for power in range(low, high + 1)]


def _scale(ticks: Sequence[float], start: int, end: int) -> Callable[[float], int]:
    """Return the function from a value to its pixel on a logarithmic axis."""
    return lambda value: round(
        start + (end - start) * math.log(value / ticks[0], ticks[-1] / ticks[0])
    )


def _label(label: str, x: float, y: float, anchor: float) -> str:
    figure = words([label], "muted")
    return figure.at(x - anchor * figure.width, y)
