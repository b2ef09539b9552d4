"""The reference interpreter: what a graph means, one element at a time.

It is strict where the IR is silent, to expose wrong graphs: it checks every index, fills fresh
memory with junk, and runs a map or a reduction backwards when the order must not matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dataflow.analysis.combiners import may_run_in_any_order
from dataflow.calling import arguments
from dataflow.calling.arguments import Array
from dataflow.errors import InvalidGraph
from dataflow.ir import nodes as n
from dataflow.ir import text
from dataflow.ir.expr import BOOL, evaluate
from dataflow.ir.index import Index
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

_JUNK = 0x7B


@dataclass
class Pointer:
    """An element of a flat buffer."""

    buffer: Array
    offset: int = 0


class Interpreter:
    """Executes a graph once."""

    def __init__(self, sdfg: SDFG, leaves: Sequence[Any]) -> None:
        self.sdfg, self.symbols = sdfg, arguments.bind(sdfg.signature, leaves)
        pairs = zip(sdfg.signature.parameters, leaves, strict=True)
        self.arrays = {parameter.name: leaf for parameter, leaf in pairs if parameter.is_array}
        self.pointers: dict[str, Pointer] = {}
        self.layouts: dict[str, tuple[list[int], list[int]]] = {}  # shapes and strides
        self.result: Any = None
        self.float_errors: Any = np.geterr()
        maps = (node for node in sdfg.walk() if isinstance(node, n.Map))
        self.backwards = {node for node in maps if may_run_in_any_order(sdfg, node)}

    def run(self) -> Any:
        """Run the graph and return its result."""
        for container in self.sdfg.arguments:
            flat, (start,) = arguments.span([self.arrays[container.name]])
            self.pointers[container.name] = Pointer(flat, start)
        with np.errstate(all="ignore"):
            self.region(self.sdfg.body)
        return self.result

    def allocate(self, container: Container) -> Array:
        """Return a new buffer, filled with junk."""
        size = 0 if container.storage is Storage.HANDLE else container.size.evaluate(self.symbols)
        junk = 1 if container.dtype.kind == "b" else _JUNK
        return np.full(size * container.dtype.itemsize, junk, np.uint8).view(container.dtype)

    def region(self, region: n.Region) -> str | None:
        """Run some nodes, and return the label of the jump that ended them, if any."""
        for node in region:
            if label := self.node(node):
                return label
        return None

    def node(self, node: n.Node) -> str | None:
        """Run one node, and return the label of a jump out of it, if any."""
        match node:
            case n.Let(name, value):
                self.symbols[name] = self.value(value)
            case n.Tasklet(output, value) | n.Accumulate(output, value):
                new = self.value(value)
                if combiner := n.combiner_of(node):
                    new = evaluate(combiner.expression, {"old": self.load(output), "new": new})
                self.store(output, new)
            case n.Scope(axes, body):
                for _ in self.iterations(axes, backwards=node in self.backwards):
                    if label := self.region(body):
                        return label
            case n.While(body):
                while not (label := self.region(body)):
                    pass
                return label
            case n.Branch(condition, then, otherwise):
                return self.region(then if self.value(condition) else otherwise)
            case n.Nested(own, body):
                return None if (label := self.region(body)) == own else label
            case n.Poll():
                pass  # Python interrupts the interpreter wherever it is
            case n.Exit(label):
                return label
            case n.Check(condition):
                if not self.value(condition):
                    raise self.sdfg.signature.failure(node, self.integers(node.values))
            case n.Return(arrays, scalars, form):
                values = self.python_values(arrays, scalars)
                self.result = self.sdfg.signature.results[form].assemble(values)
                return n.RETURN
            case _:
                self.memory_node(node)
        return None

    def memory_node(self, node: n.Node) -> None:
        """Run a node that declares, binds or writes whole arrays."""
        if isinstance(node, n.Declare):
            self.layouts.pop(node.container.name, None)
        match node:
            case n.Allocate(container):
                self.pointers[container.name] = Pointer(self.allocate(container))
            case n.Attach(container, handle):
                self.pointers[container.name] = self.pointers[handle.container]
            case n.Bind(handle, target):
                self.pointers[handle.container] = self.pointer(target)
            case n.Fill(output, value):
                self.write(output, np.full(self.integers(output.shape), self.value(value)))
            case n.Copy(output, other) | n.Transfer(output, other):
                self.write(output, self.read(other))
            case n.HostCall(function, arrays, scalars, written):
                given = self.python_values(arrays, scalars) + self.python_values(written, ())
                with np.errstate(**self.float_errors):
                    self.sdfg.signature.callbacks[function](*given)
            case n.Library("matmul", output, operands):
                self.write(output, np.asarray(np.matmul(*map(self.read, operands))))

    def iterations(self, axes: Sequence[n.Axis], backwards: bool) -> Iterator[None]:
        """Set the symbols of the axes to each point in turn, and yield at each."""
        if not axes:
            yield
            return
        start, stop = self.integers([axes[0].start, axes[0].stop])
        values = range(start, stop, axes[0].step)
        for self.symbols[axes[0].name] in reversed(values) if backwards else values:
            yield from self.iterations(axes[1:], backwards)

    def value(self, expr: Expr) -> Any:
        return evaluate(expr, self.symbols, self.load)

    def integers(self, indices: Sequence[Index]) -> list[int]:
        return [index.evaluate(self.symbols) for index in indices]

    def element(self, memlet: Memlet) -> tuple[Any, int]:
        """Return the buffer that holds one element, and the element's position in it."""
        name, index = memlet.container, self.integers(memlet.index)
        if name not in self.layouts:
            container = self.sdfg.containers[name]
            self.layouts[name] = self.integers(container.shape), self.integers(container.strides)
        shape, strides = self.layouts[name]
        for i, extent in zip(index, shape, strict=True):
            if not 0 <= i < extent:
                raise InvalidGraph(f"{text.memlet(memlet)} is {index}, outside the shape {shape}.")
        if isinstance(view := self.sdfg.declarations.get(name), n.View):
            self.move_to(index)
            return self.element(view.base)
        pointer = self.pointers[name]
        return pointer.buffer, pointer.offset + sum(map(mul, index, strides))

    def move_to(self, position: Sequence[int]) -> None:
        """Set the position symbols, which select one element of a memlet with a shape."""
        for axis, i in enumerate(position):
            self.symbols[f"${axis}"] = i

    def load(self, memlet: Memlet) -> Any:
        array, position = self.typed_element(memlet)
        if array.dtype == BOOL and array.view(np.uint8)[position] > 1:
            return array[position, ...].copy()  # a scalar would not keep the byte
        return array[position]

    def store(self, memlet: Memlet, value: Any) -> None:
        array, position = self.typed_element(memlet)
        array[position, ...] = value

    def typed_element(self, memlet: Memlet) -> tuple[Array, int]:
        """Like `element`, but with the buffer viewed as the memlet's dtype."""
        buffer, position = self.element(memlet)
        if buffer.dtype == memlet.dtype:
            return buffer, position
        component = self.sdfg.resolve(memlet).component or 0
        return buffer[position : position + 1].view(memlet.dtype), component

    def read(self, memlet: Memlet) -> Array:
        values = np.empty(self.integers(memlet.shape), memlet.dtype)
        for position in np.ndindex(values.shape):
            self.move_to(position)
            values[*position, ...] = self.load(memlet)
        return values

    def write(self, memlet: Memlet, values: Array) -> None:
        """Store as many values as a memlet has elements, in row-major order."""
        values = values.reshape(self.integers(memlet.shape))
        for position in np.ndindex(values.shape):
            self.move_to(position)
            self.store(memlet, values[*position, ...])

    def pointer(self, memlet: Memlet) -> Pointer:
        """Return the address of a memlet's first element."""
        first = self.sdfg.resolve(memlet).first
        base = self.pointers[first.container]
        offset = self.sdfg.containers[first.container].offset(first.index).evaluate(self.symbols)
        return Pointer(base.buffer, base.offset + offset)

    def python_values(self, arrays: Iterable[Memlet], scalars: Iterable[Expr]) -> list[Any]:
        return [self.returned(x) for x in arrays] + [self.value(x) for x in scalars]

    def returned(self, memlet: Memlet) -> Array:
        """Return a memlet as an array on the same memory: the argument itself, if it is one."""
        pointer, shape = self.pointer(memlet), self.integers(memlet.shape)
        flat = pointer.buffer
        memlet = self.sdfg.resolve(memlet)
        strides = self.integers(self.sdfg.containers[memlet.container].steps(memlet))
        start = flat[pointer.offset if all(shape) else 0 :].view(memlet.dtype)
        start = start[memlet.component or 0 :]
        array = as_strided(start, shape, [stride * flat.itemsize for stride in strides])
        return next((given for given in self.arrays.values() if _is_same(given, array)), array)


def _is_same(first: Array, second: Array) -> bool:
    a, b = (
        (x.ctypes.data, x.dtype, x.shape, arguments.element_strides(x)) for x in (first, second)
    )
    return a == b
