"""The collective operations of a distributed graph, and their meaning on a single rank.

The ranks form a grid, and those along one direction of it form a line. A line partitions a range of
positions: each rank owns those from its edge to the next rank's. Each row of a split array has a
position, and belongs to the rank that owns it. A rank's rows are its block.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
FAR = 2**50  # the outer edges of a line, past every row
EVERYONE = -1
FIRST = "first"  # an operator that takes the value of the first rank


@dataclass(frozen=True)
class Split:
    """The block distribution of an array along one axis.

    Row `k` has the position `scale * k + shift`. The edges between ranks are those of the parameter
    `leader`.
    """

    axis: int
    leader: int
    scale: int = 1
    shift: int = 0

    def position(self, row: Any) -> Any:
        return self.scale * row + self.shift

    def row_from(self, position: Any) -> Any:
        """Return the first row that is not before a position."""
        return (position - self.shift + self.scale - 1) // self.scale


@dataclass(frozen=True)
class Halo:
    """Rows that ranks need from others. What arrives is kept under `tag` until it is resent."""

    tag: int
    split: Split
    reader: int  # the parameter whose edges divide the work, or EVERYONE if it is replicated
    wraps: bool


class Footprint(NamedTuple):
    """The work at each position p in `range(first, stop)` reads `p + low` to `p + high`."""

    extent: Any  # of the whole array
    first: Any
    stop: Any
    low: Any
    high: Any


def periods(first: int, stop: int, extent: int) -> Iterator[tuple[int, int, int]]:
    """Split a wrapping range of rows into parts within the array, each with its offset."""
    if not extent or first >= stop:
        return
    for lap in range(first // extent, (stop - 1) // extent + 1):
        moved = lap * extent
        yield max(first - moved, 0), min(stop - moved, extent), moved


def rows(array: Array, axis: int, first: int, stop: int) -> Array:
    """Slice an array along one axis."""
    return array[(*[slice(None)] * axis, slice(first, stop))]


class Line:
    """The ranks along one direction of the grid. This base class is a line of one rank."""

    def bounds(self, parameter: int, extent: int) -> tuple[int, int, int]:
        """Give an argument's global extent, from its local one, and this rank's two edges."""
        return extent, -FAR, FAR

    def start(self, wanted: Sequence[tuple[Halo, Array, Footprint]]) -> None:
        """Start a halo exchange: send what other ranks need of these blocks, without waiting."""

    def pieces(self, halo: Halo, block: Array, extent: int) -> list[tuple[int, Array]]:
        """Wait for a halo. Give the local and received rows, each piece with its first row."""
        return [(0, block)]

    def combine(self, operators: Sequence[str], arrays: Sequence[Array]) -> None:
        """All-reduce each array in place."""

    def result(self, block: Any, split: Split | None, extent: int) -> Any:
        """Wrap a returned block for the caller."""
        return block


lines: ContextVar[Sequence[Line]] = ContextVar("lines", default=())
_ALONE = Line()


def _line(direction: int) -> Line:
    return found[direction] if 0 <= direction < len(found := lines.get()) else _ALONE


@dataclass(frozen=True)
class Step:
    """A collective operation, which is the callback of a HostCall.

    All the ranks of a line make the same calls in the same order. On a GPU, a step whose routine is
    "halo" gets a `DeviceView` of each array, so that only the rows which it touches are moved.
    """

    direction: int

    routine: ClassVar[str] = "python"

    def takes(self, arrays: int, scalars: int, written: int) -> bool:
        """Return whether a call with so many operands is well formed."""
        raise NotImplementedError

    def __call__(self, *values: Any) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Layout(Step):
    """Writes a row of `Line.bounds` for each split parameter. Operands: `(*extents, table)`."""

    parameters: tuple[int, ...]
    splits: tuple[Split, ...]

    def takes(self, arrays: int, scalars: int, written: int) -> bool:
        are_led = all(split.leader in self.parameters for split in self.splits)
        fits = (arrays, written) == (0, 1) and scalars == len(self.parameters) == len(self.splits)
        return are_led and fits

    def __call__(self, *values: Any) -> None:
        *extents, table = values
        for row, parameter, extent in zip(table, self.parameters, extents, strict=True):
            row[...] = _line(self.direction).bounds(parameter, int(extent))


def layouts(callbacks: Mapping[str, object]) -> list[Layout]:
    """List the `Layout` of each direction along which a graph is distributed."""
    found = [step for step in callbacks.values() if isinstance(step, Layout)]
    return sorted(found, key=lambda step: step.direction)


@dataclass(frozen=True)
class Exchange(Step):
    """Starts a halo exchange, with one message to each rank that needs rows.

    Operands: the blocks, then the fields of a `Footprint` for each.
    """

    halos: tuple[Halo, ...]

    routine: ClassVar[str] = "halo"

    def takes(self, arrays: int, scalars: int, written: int) -> bool:
        return (arrays, scalars, written) == (len(self.halos), arrays * len(Footprint._fields), 0)

    def parts(self, values: Sequence[Any]) -> Iterator[tuple[Halo, Any, Footprint]]:
        """Group the operands by halo."""
        numbers = iter(values[len(self.halos) :])
        for halo, block in zip(self.halos, values, strict=False):
            yield halo, block, Footprint(*(next(numbers) for _ in Footprint._fields))

    def __call__(self, *values: Any) -> None:
        count = len(self.halos)
        _line(self.direction).start(list(self.parts([*values[:count], *map(int, values[count:])])))


@dataclass(frozen=True)
class Receive(Step):
    """Waits for a halo, and copies the available rows into a window.

    Operands: `(block, extent, *firsts, window)`. Equal parts of the window get the rows from each
    of `firsts` on.
    """

    halo: Halo

    routine: ClassVar[str] = "halo"

    def takes(self, arrays: int, scalars: int, written: int) -> bool:
        return arrays == written == 1 < scalars

    def __call__(self, *values: Any) -> None:
        extent, *firsts = map(int, values[1:-1])
        block, window, axis = values[0], values[-1], self.halo.split.axis
        pieces = _line(self.direction).pieces(self.halo, block, extent)
        height = window.shape[axis] // len(firsts)
        for part, first in enumerate(firsts):
            for begin, end, moved in periods(first, first + height, extent):
                offset = part * height + moved - first
                for row, piece in pieces:
                    a, b = max(begin, row), min(end, row + piece.shape[axis])
                    if a < b:
                        own = rows(piece, axis, a - row, b - row)
                        rows(window, axis, a + offset, b + offset)[...] = own


@dataclass(frozen=True)
class AllReduce(Step):
    """Reduces each operand over the ranks in place, with a ufunc or with FIRST."""

    operators: tuple[str, ...]

    def takes(self, arrays: int, scalars: int, written: int) -> bool:
        are_known = all(x == FIRST or isinstance(vars(np).get(x), np.ufunc) for x in self.operators)
        return are_known and (arrays, scalars, written) == (0, 0, len(self.operators))

    def __call__(self, *arrays: Array) -> None:
        _line(self.direction).combine(self.operators, arrays)


class Distributed:
    """An array of which this process has a block. It is a leaf of the arguments."""

    def _stand_in(self) -> Array:
        """Make a placeholder array of the global shape, over address space that holds no data."""
        raise NotImplementedError

    def _call(self, signature: Any, run: Any, args: Any, kwargs: Any) -> Any:
        """Like `arguments.checked_call`, on all ranks."""
        raise NotImplementedError


class Returned(tuple[Any, ...]):
    """The pytree node of a distributed result.

    It holds `(block, direction)` and, if the result is split along that direction, its global
    extent and the fields of its `Split`.
    """

    @staticmethod
    def _make(items: Sequence[Any]) -> Any:
        block, direction, *numbers = items
        extent, split = (numbers[0], Split(*numbers[1:])) if numbers else (0, None)
        return _line(direction).result(block, split, extent)
