"""Lowers the statements of a map's body to vector code. Branches are if-converted to masks.

Each statement runs in all lanes before the next begins, which is right because the iterations are
independent. Within a lane, the order of the statements is kept.
"""

from __future__ import annotations

from collections.abc import Sequence

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.booleans import unnormalized
from dataflow.analysis.cost import operations
from dataflow.analysis.simd import Uniformity
from dataflow.codegen.vector import ir
from dataflow.codegen.vector.values import applied, as_mask, as_stored, filled, selected
from dataflow.codegen.vector.widening import Parts, Widener
from dataflow.errors import CompileError
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Op, less
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet, loads
from dataflow.ir.names import Names
from dataflow.ir.operators import result_dtype
from dataflow.ir.term import Expr

_WORTH_SKIPPING = 20  # operations: fewer cost less than a branch that may be mispredicted


class BodyLowering(Widener):
    """Appends the vector code of a map's body to `block`."""

    def __init__(self, uniformity: Uniformity, count: int, names: Names) -> None:
        super().__init__(uniformity, count, names)
        self.in_addresses = _in_addresses(uniformity)
        # The lanes that do their iteration for the first time, if some may be repeating it.
        self.first_time: ir.Value | None = None

    def declare(self, container: Container, values: Parts) -> None:
        """Give a scalar variable a register for each of its parts."""
        if container.dtype == BOOL:
            is_any_byte = container.name in self.uniformity.sdfg.derived(unnormalized)
            width = self.uniformity.widths[-1]
            values = (as_stored(values[0]) if is_any_byte else as_mask(values[0], width),)
        variables = tuple(ir.Variable(x.type, self.names.fresh(container.name)) for x in values)
        self.block += map(ir.Define, variables, values)
        self.vectors[container.name] = variables

    def region(self, region: n.Region) -> None:
        position = 0
        while position < len(region):
            if group := self.store_group(region[position:]):
                self.store_together(group)
            else:
                self.node(region[position])
            position += len(group) or 1

    def node(self, node: n.Node) -> None:
        match node:
            case n.Let(name) if name not in self.uniformity.varying:
                self.block.append(ir.Scalar(node))
            case n.Let(name) if name in self.uniformity.affine:
                pass  # it is written out wherever it is used
            case n.Let(name, value):
                if name in self.in_addresses and self.mask is None and _is_scalar_work(value):
                    self.scalars[name] = tuple(self.let(name, x) for x in self.replicated(value))
                self.vectors[name] = tuple(self.defined(name, x) for x in self.parts(value))
            case n.Allocate(container):
                zero = filled(self.type(container.dtype), 0)
                self.declare(container, (zero,) * (1 + (container.dtype.kind == "c")))
            case n.Tasklet(output) | n.Accumulate(output) if output.container in self.vectors:
                self.assign(node)
            case n.Tasklet() | n.Accumulate():
                self.store(node)
            case n.Branch(condition) if self.uniformity.is_uniform(condition):
                self.block.append(ir.If(condition, *map(self.lowered, node.regions)))
            case n.Branch():
                self.if_convert(node)
            case _:
                raise CompileError(f"Vector code cannot hold a {type(node).__name__}.", node.source)

    def lowered(self, region: n.Region) -> ir.Block:
        with self.nested() as block:
            self.region(region)
        return tuple(block)

    def if_convert(self, node: n.Branch) -> None:
        """Run both arms, each under its mask. An arm is skipped if no lane takes it."""
        outer, outermost = self.mask, self.branch
        test = self.defined("test", self.test(node.condition))
        self.branch = outermost or node
        for arm, taken in zip(node.regions, (test, applied("invert", test)), strict=True):
            if not arm:
                continue
            mask = self.mask = self.defined("mask", _both(taken, outer))
            steps = list(n.walk(arm))
            stores = any(
                m.container not in self.uniformity.varying for x in steps for m in x.outputs
            )
            is_cheap = sum(map(operations, steps)) < _WORTH_SKIPPING and not stores
            if is_cheap and self.is_safe(*arm):
                self.region(arm)
            else:
                self.block.append(ir.If(mask, self.lowered(arm)))
        self.mask, self.branch = outer, outermost

    def new_value(self, node: n.Tasklet | n.Accumulate) -> Parts:
        """Return what a node leaves in its output."""
        match node:
            case n.Accumulate(output, Op("multiply", factors), fused=True) if (
                node.combiner.name == "add" and output.dtype.char in "fd"
            ):
                return (applied("fma", *map(self.vector, (*factors, output))),)
        combiner = n.combiner_of(node)
        return self.parts(combiner(node.output, node.value) if combiner else node.value)

    def assign(self, node: n.Tasklet | n.Accumulate) -> None:
        """Write a variable that is in registers."""
        output, mask = node.output, self.mask
        registers, dtype = self.vectors[output.container], self.container_of(output).dtype
        if output.component is not None:
            registers, dtype = (registers[output.component],), result_dtype("real", dtype)
        if self.first_time and output.container in self.uniformity.node.accumulated:
            mask = _both(self.first_time, mask)
        if mask and _is_float_sum(node) and output.dtype == self.container_of(output).dtype:
            # Masking the term, not the sum, keeps the blend off the chain of additions.
            term = selected(mask, self.vector(node.value), filled(self.type(dtype), -0.0))
            values: Parts = (applied("add", self.vector(output), term),)
            mask = None
        else:
            values = self.with_dtype(self.new_value(node), output.dtype, dtype)
        values = tuple(map(self.named, values)) if len(values) > 1 else values
        for register, value in zip(registers, values, strict=True):
            assert isinstance(register, ir.Variable)
            kind = register.type
            value = as_mask(value, kind.dtype.itemsize) if kind.is_mask else as_stored(value)
            value = selected(mask, value, register) if mask else value
            self.block.append(ir.Assign(register, value))

    def container_of(self, memlet: Memlet) -> Container:
        return self.uniformity.sdfg.containers[memlet.container]

    def store(self, node: n.Tasklet | n.Accumulate) -> None:
        """Write an array: by a vector store if the elements are adjacent, else by a scatter."""
        address, stride = self.layout(node.output) or (None, 0)
        is_complex = node.output.dtype.kind == "c"
        if address and stride == 1:
            value = as_stored(self.new_value(node)[0])
            mask = self.mask and as_mask(self.mask, value.type.dtype.itemsize)
            self.block.append(ir.Store(address, value, mask))
        elif address and stride == -1 and self.mask is None:
            value = self.defined("v", as_stored(self.new_value(node)[0]))
            self.block.append(ir.Store(address + (1 - self.count), ir.Reverse(value.type, value)))
        elif address and stride == 2 and is_complex and self.mask is None:
            self.store_interleaved(address, self.new_value(node))
        else:
            self.scatter(node)

    def scatter(self, node: n.Tasklet | n.Accumulate) -> None:
        """Write lane by lane, so that lanes may also accumulate into the same element."""
        values = self.replicated(node.value)
        outputs = self.elements(node.output, is_guarded=True)
        steps = [node.but(output=x, value=y) for x, y in zip(outputs, values, strict=True)]
        if self.mask is None:
            self.block += map(ir.Scalar, steps)
        else:
            pairs = zip(self.active(), steps, strict=True)
            self.block += (ir.If(less(active, 0), (ir.Scalar(step),)) for active, step in pairs)

    def store_group(self, region: n.Region) -> list[n.Tasklet]:
        """Return the strided stores at the start of a region, if together they leave no gaps."""
        first = region[0]
        if self.mask or not isinstance(first, n.Tasklet) or first.output.dtype.kind == "c":
            return []
        address, stride = self.layout(first.output) or (None, 0)
        if address is None or stride < 2:
            return []
        group = [x for x in region[:stride] if isinstance(x, n.Tasklet)]
        layouts = [self.layout(x.output) for x in group if x.output.dtype == first.output.dtype]
        if layouts != [(address + k, stride) for k in range(stride)]:
            return []
        # All the values are computed before any is stored.
        memory = memory_of(self.uniformity.sdfg, frozenset([address.container]))
        for k, node in enumerate(group[1:], 1):
            unwritten = [x.output for x in group[k:]]
            if any(x.container in memory and x not in unwritten for x in loads(node.value)):
                return []
        return group

    def store_together(self, group: Sequence[n.Tasklet]) -> None:
        layout = self.layout(group[0].output)
        assert layout
        self.store_interleaved(layout[0], [as_stored(self.new_value(x)[0]) for x in group])

    def store_interleaved(self, address: ir.Address, values: Sequence[ir.Value]) -> None:
        operands = tuple(self.defined("v", value) for value in values)
        kind = operands[0].type.but(lanes=self.count * len(operands))
        self.block.append(ir.Store(address, ir.Interleave(kind, operands)))


def _is_float_sum(node: n.Node) -> bool:
    """Whether a node adds to a float32 or a float64, other than by a fused multiply-add."""
    is_sum = isinstance(node, n.Accumulate) and node.combiner.name == "add" and not node.fused
    return is_sum and node.outputs[0].dtype.char in "fd"


def _both(mask: ir.Value, other: ir.Value | None) -> ir.Value:
    if other is None:
        return mask
    return applied("bitwise_and", mask, as_mask(other, mask.type.dtype.itemsize))


def _in_addresses(uniformity: Uniformity) -> set[str]:
    """Return the symbols that the addresses of gathers and scatters are computed from."""
    body = uniformity.node.body
    names = {name for memlet in n.memlets(body) for name in memlet.names}
    for node in reversed(list(n.walk(body))):
        if isinstance(node, n.Let) and node.name in names and isinstance(node.value, Index):
            names |= node.value.names
    return names


def _is_scalar_work(value: Expr) -> bool:
    """Whether an index costs less to compute in each lane than to take out of a vector."""
    if isinstance(value, Op) and value.operator == "cast":
        value = value.args[0]
    return isinstance(value, Index | Memlet) and value.dtype.kind in "iu"
