"""Type legalisation: splits vectors into the target's registers, and spells out their shuffles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from dataflow.codegen.vector import ir
from dataflow.codegen.vector.values import applied, reinterpreted
from dataflow.ir.names import Names


def legalized(block: ir.Block, register_bytes: int, names: Names) -> ir.Block:
    """Return the same code with no vector longer than a register, and only contiguous loads."""
    return _Splitter(register_bytes, names).block(block)


class _Splitter:
    def __init__(self, register_bytes: int, names: Names) -> None:
        self.register_bytes, self.names = register_bytes, names
        self.registers: dict[str, list[ir.Register]] = {}
        self.done: list[ir.Statement] = []
        self.computed: dict[ir.Value, ir.Register] = {}  # within the current statement

    def capacity(self, kind: ir.Type) -> int:
        """Return the lanes in each piece of a vector."""
        return min(self.register_bytes // kind.dtype.itemsize, kind.lanes)

    def pieces(self, value: ir.Value) -> list[ir.Value]:
        lanes = self.capacity(
            (value.operands[0] if isinstance(value, ir.Interleave) else value).type
        )
        return [self.piece(value, first, lanes) for first in range(0, value.type.lanes, lanes)]

    def block(self, block: ir.Block) -> ir.Block:
        outer, self.done = self.done, []
        for statement in block:
            self.computed = {}
            for new in self.statement(statement):
                self.done.append(new)
        inner, self.done = self.done, outer
        return tuple(inner)

    def statement(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.Define(register, value):
                self.registers[register.name] = self.define(register.name, value)
            case ir.Assign(register, value):
                yield from map(ir.Assign, self.registers[register.name], self.pieces(value))
            case ir.Extract(symbol, register, lane):
                number, lane = divmod(lane, self.capacity(register.type))
                yield ir.Extract(symbol, self.registers[register.name][number], lane)
            case ir.Store(address, value, mask):
                for k, piece in enumerate(self.pieces(value)):
                    first = k * (lanes := piece.type.lanes)
                    yield ir.Store(address + first, piece, mask and self.piece(mask, first, lanes))
            case ir.If(condition, then, otherwise):
                if isinstance(condition, ir.Value):
                    masks = self.pieces(condition)
                    condition = reduce(lambda a, b: applied("bitwise_or", a, b), masks)
                yield ir.If(condition, self.block(then), self.block(otherwise))
            case ir.For():
                yield statement.but(body=self.block(statement.body))
            case _:
                yield statement

    def define(self, like: str, value: ir.Value) -> list[ir.Register]:
        registers = []
        for piece in self.pieces(value):
            registers.append(ir.Register(piece.type, self.names.fresh(like)))
            self.done.append(ir.Define(registers[-1], piece))
        return registers

    def in_register(self, value: ir.Value) -> ir.Register:
        """Compute a value once, in whole registers, for users that take it in smaller pieces."""
        if isinstance(value, ir.Register):
            return value
        if value not in self.computed:
            self.computed[value] = ir.Register(value.type, name := self.names.fresh("v"))
            self.registers[name] = self.define(name, value)
        return self.computed[value]

    def piece(self, value: ir.Value, first: int, lanes: int) -> ir.Value:
        """Return some lanes of a value. They fit a register, and `lanes` divides `first`."""
        kind = value.type.but(lanes=lanes)
        match value:
            case ir.Register(name=name):
                number, first = divmod(first, self.capacity(value.type))
                return _shuffled([self.registers[name][number]], range(first, first + lanes))
            case ir.Broadcast():
                return value.but(type=kind)
            case ir.Ramp(step=step):
                return ir.Ramp(kind, value.start + first * step, step)
            case ir.Gather(scalars=scalars):
                return ir.Gather(kind, scalars[first : first + lanes])
            case ir.Load(address=address, stride=1, mask=mask):
                return ir.Load(kind, address + first, 1, mask and self.piece(mask, first, lanes))
            case ir.Load(address=address, stride=stride):
                return _strided(kind, address + first * stride, stride)
            case ir.Slice(operand=operand):
                return self.piece(operand, value.first + first, lanes)
            case ir.Reinterpret(operand=operand):
                return ir.Reinterpret(kind, self.piece(operand, first, lanes))
            case ir.Reverse(operand=operand):
                opposite = self.piece(operand, operand.type.lanes - first - lanes, lanes)
                return _shuffled([opposite], range(lanes)[::-1])
            case ir.Interleave(operands=operands):
                count, start = len(operands), first // len(operands) // lanes * lanes
                sources = [self.piece(x, start, lanes) for x in operands]
                places = (divmod(k, count) for k in range(first, first + lanes))
                return _shuffled(sources, [x * lanes + lane - start for lane, x in places])
            case _ if lanes < self.capacity(value.type):
                return self.piece(self.in_register(value), first, lanes)
            case ir.Convert(operand=operand):
                return self.converted(kind, operand, first)
        assert isinstance(value, ir.Apply)
        return value.but(type=kind, args=tuple(self.piece(x, first, lanes) for x in value.args))

    def converted(self, kind: ir.Type, operand: ir.Value, first: int) -> ir.Value:
        """Convert some lanes of a value, which may come from several registers."""
        old, lanes = operand.type.dtype, kind.lanes
        ratio = old.itemsize // kind.dtype.itemsize
        truncates = ratio > 1 and "f" not in (old.kind, kind.dtype.kind)
        if old.itemsize * lanes <= self.register_bytes:
            piece = self.piece(operand, first, lanes)
            if not truncates:
                return ir.Convert(kind, piece)
            return _low_parts(kind, [piece], ratio)
        half = kind.but(lanes=lanes // 2)
        if not truncates:
            halves = [self.converted(half, operand, first + k) for k in (0, half.lanes)]
            return _shuffled(halves, range(lanes))
        if kind.bytes < self.register_bytes:  # pack into one register first
            wider = kind.of(f"i{self.register_bytes // lanes}")
            packed = self.converted(wider, operand, first)
            return _low_parts(kind, [packed], wider.bytes // kind.bytes)
        wider = half.of(f"i{2 * kind.dtype.itemsize}")
        halves = [
            self.piece(operand, k, half.lanes) if ratio == 2 else self.converted(wider, operand, k)
            for k in (first, first + half.lanes)
        ]
        return _low_parts(kind, halves, 2)


def _low_parts(kind: ir.Type, sources: Sequence[ir.Value], ratio: int) -> ir.Value:
    """Truncate integers by a shuffle. Every supported processor is little-endian."""
    narrow = [reinterpreted(x, kind.but(lanes=x.type.lanes * ratio)) for x in sources]
    return _shuffled(narrow, range(0, kind.lanes * ratio, ratio))


def _strided(kind: ir.Type, address: ir.Address, stride: int) -> ir.Value:
    """Load whole vectors that cover the elements and nothing beyond them, and shuffle those."""
    lanes = kind.lanes
    span = (lanes - 1) * abs(stride) + 1
    lowest = address + min((lanes - 1) * stride, 0)
    starts = [min(start, span - lanes) for start in range(0, span, lanes)]
    offsets = range(0, span, abs(stride))
    positions = [x // lanes * lanes + x - starts[x // lanes] for x in offsets]
    vectors = [ir.Load(kind, lowest + start) for start in starts]
    return _shuffled(vectors, positions if stride > 0 else positions[::-1])


def _shuffled(sources: Sequence[ir.Value], positions: Sequence[int]) -> ir.Value:
    """Choose among the lanes of any number of vectors of one type, two vectors at a time."""
    lanes = sources[0].type.lanes
    if len(sources) == 1 and list(positions) == list(range(lanes)):
        return sources[0]
    if len(sources) <= 2:
        kind = sources[0].type.but(lanes=len(positions))
        return ir.Shuffle(kind, tuple(sources), tuple(positions))
    last = (len(sources) - 1) * lanes
    others = _shuffled(sources[:-1], [x if x < last else k for k, x in enumerate(positions)])
    merged = [k if x < last else x - last + lanes for k, x in enumerate(positions)]
    return _shuffled([others, sources[-1]], merged)
