"""Turns the example arguments into symbolic parameters, with guards on their layout."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from dataflow.calling import arguments
from dataflow.errors import HugeInteger, UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, Value, dtype_of, is_weak, number, supported
from dataflow.ir import nodes as n
from dataflow.ir.expr import all_of, any_of, at_most, equal, less, negate, symbol
from dataflow.ir.index import INT64, ONE, ZERO, Index, maximum, product
from dataflow.ir.memory import Container, Shape, dense_strides, positions
from dataflow.ir.signature import Kind, Parameter

_COINCIDENCE = 16  # a smaller integer often equals a size by chance


class Parameters:
    """The parameters of the graph under construction, with the example value of each."""

    def __init__(self, emitter: Emitter, specialise: bool) -> None:
        self.emitter = emitter
        self.specialise = specialise
        self.all: list[Parameter] = []
        self.examples: list[Any] = []
        self.containers: list[Container] = []
        self._spans: set[str] = set()  # the parameters that hold overlapping arguments

    def declare(self, name: str, example: Any) -> Parameter:
        """Add a parameter and its symbols. All must be declared before any `value` is asked for."""
        names, assume = self.emitter.names, self.emitter.assume
        if not isinstance(example, np.ndarray):
            if type(example) is int and not -(2**63) <= example < 2**63:
                raise HugeInteger(f"{name} is a Python integer that does not fit in 64 bits.")
            kind = Kind.PYTHON if is_weak(example) else Kind.NUMPY
            parameter = Parameter(names.fresh(name), kind, supported(dtype_of(example)))
        else:
            sizes, strides = (
                tuple(names.fresh(f"{name}_{c}{k}") for k in range(example.ndim)) for c in "ns"
            )
            parameter = _array_parameter(names.fresh(name), example, sizes, strides)
            assume.spelling |= parameter.spelling
        if parameter.is_array or parameter.dtype == INT64:
            assume.example |= {
                k: int(v) for k, v in arguments.symbols_of(parameter, example).items()
            }
        self.emitter.facts = self.emitter.facts.taking(parameter)
        self.all.append(parameter)
        self.examples.append(example)
        return parameter

    def presume_sizes(self, count: int) -> None:
        """Specialise on short axes, and assume that sizes which are equal now always are.

        Most are, and finding that out later would cost another pass over the function.
        """
        if not self.specialise:
            return
        replaced = self.emitter.assume.replaced
        declared = list(zip(self.all, self.examples, strict=True))[:count]
        given = [pair for pair in declared if not pair[0].has_gaps]  # a span's size is accidental
        leaders = {k: Index.of(k) for k in arguments.fixed_extents([x for _, x in given])}
        for parameter, example in given:
            for name, extent in zip(parameter.sizes, np.shape(example), strict=True):
                if extent > 1 and name not in replaced:
                    if (leader := leaders.setdefault(extent, Index.of(name))).symbol != name:
                        replaced[name] = leader
        for parameter, example in given:
            if type(example) is int and example > _COINCIDENCE and example in leaders:
                replaced.setdefault(parameter.name, leaders[example])

    def value(self, position: int, span: Array | None = None, offset: Index = ZERO) -> Value:
        """Return a parameter's abstract value, which is a view if it lies in a shared `span`."""
        parameter, example = self.all[position], self.examples[position]
        if not parameter.is_array:
            name, dtype = parameter.name, parameter.dtype
            expr = self._symbol(name) if dtype == INT64 else symbol(name, dtype)
            return number(expr, parameter.kind is Kind.PYTHON)
        for name, extent in zip(parameter.sizes, example.shape, strict=True):
            if extent == 1:
                self.emitter.assume.replaced.setdefault(name, ONE)
        shape = tuple(map(self._symbol, parameter.sizes))
        self.emitter.facts = self.emitter.facts.assuming(all_of(*(at_most(0, n) for n in shape)))
        container = Container(
            parameter.name, parameter.dtype, shape, self._strides(parameter, example, shape)
        )
        if span is None:
            self.containers.append(container)
            return Array.of(container, example.flags.writeable)
        self._spans.add(span.storage.name)
        base = span.memlet.at([offset + container.offset(positions(example.ndim))], shape)
        view = Container(self.emitter.names.fresh(parameter.name), parameter.dtype, shape)
        self.emitter.emit(n.View(view, base))
        return Array(view.whole, base, span.storage, example.flags.writeable)

    def captured(self, name: str, example: arguments.Array) -> Array:
        """Add a hidden parameter for a global array. It is watched, so its layout is constant."""
        name = f"{name}.global{len(self.all)}"
        sizes, strides = (tuple(f"{name}{c}{k}" for k in range(example.ndim)) for c in "ns")
        self.all.append(parameter := _array_parameter(name, example, sizes, strides))
        self.examples.append(example)
        shape, steps = (
            tuple(map(Index.of, ints))
            for ints in (example.shape, arguments.element_strides(example))
        )
        self.containers.append(Container(name, parameter.dtype, shape, steps))
        return Array.of(self.containers[-1], example.flags.writeable)

    def _symbol(self, name: str) -> Index:
        """Return what an earlier pass has replaced a symbol by, and guard that equality."""
        index = self.emitter.assume.replaced.get(name, Index.of(name))
        self.emitter.assume.guard(equal(Index.of(name), index))
        return index

    def _strides(self, parameter: Parameter, example: arguments.Array, shape: Shape) -> Shape:
        """Return an array's symbolic strides, and guard that its layout is like the example's."""
        assume, steps = self.emitter.assume, arguments.element_strides(example)
        sizes, strides = (
            tuple(map(Index.of, names)) for names in (parameter.sizes, parameter.strides)
        )
        unused = [any_of(at_most(size, 1), equal(product(sizes), 0)) for size in sizes]
        order, kind = list(range(example.ndim)), "C-contiguous"
        if not example.flags.c_contiguous:
            order.sort(key=lambda k: -abs(steps[k]))
            kind = f"packed with axes in the order {order}"
        if example.transpose(order).flags.c_contiguous:
            packed = map(any_of, map(equal, strides, dense_strides(sizes, order)), unused)
            assume.guard(all_of(*packed), f"{parameter.name} to be {kind}")
            return dense_strides(shape, order)
        # The order of the strides decides the layout of results, so it is part of the layout.
        layout, result = [], list(strides)
        for k, step in enumerate(steps):
            if step in (0, 1):
                result[k] = Index.of(step)
                layout.append(any_of(equal(strides[k], step), unused[k]))
            else:
                self.emitter.typical[parameter.strides[k]] = 1000 ** (example.ndim - order.index(k))
                layout.append(any_of(less(1, strides[k]), less(strides[k], 0), unused[k]))
        for slow, fast in pairwise(order):
            layout.append(any_of(at_most(_size(strides[fast]), _size(strides[slow])), unused[slow]))
        assume.guard(
            all_of(*layout), f"{parameter.name} to have strides like {steps} (in elements)"
        )
        return tuple(self._symbol(s.symbol) if s.symbol else s for s in result)

    def mark_gapped(self, position: int) -> None:
        """Record that a parameter spans the items of a long list, and other memory in between."""
        self.all[position] = self.all[position].but(has_gaps=True)

    def require_distinct(self, arrays: Sequence[Array]) -> None:
        """Guard that no two of some arrays are one object, passed for two parameters.

        They are marked as written, since a call checks that such parameters do not overlap.
        """
        position = {parameter.name: k for k, parameter in enumerate(self.all)}
        given = [x for x in dict.fromkeys(arrays) if x.storage.name in position]
        for a, b in combinations(given, 2):
            names = a.storage.name, b.storage.name
            if (a.dtype, a.ndim, a.writeable) != (b.dtype, b.ndim, b.writeable):
                continue
            if not self._spans.isdisjoint(names) or (len(set(names)) == 2 and not a.writeable):
                cause = "Whether two of these arrays are one object is not known at compile time."
                raise UnsupportedError(cause, advice="Copy each array with `.copy()`.")
            for name in names if len(set(names)) == 2 else ():
                self.mark_written(position[name])

    def mark_written(self, position: int) -> None:
        """Record that an array is written, and guard that its elements do not overlap.

        Otherwise the iterations of a map over it would not be independent.
        """
        parameter, example = self.all[position], self.examples[position]
        self.all[position] = parameter.but(written=True)
        steps, covered, distinct = arguments.element_strides(example), ONE, []
        if example.flags.forc:
            return
        for k in sorted(range(example.ndim), key=lambda k: abs(steps[k])):
            size, stride = Index.of(parameter.sizes[k]), _size(Index.of(parameter.strides[k]))
            distinct.append(any_of(at_most(size, 1), negate(less(stride, covered))))
            covered += stride * (size - 1)
        self.emitter.assume.example |= arguments.symbols_of(parameter, example)
        if not self.emitter.assume.decide(all_of(*distinct)):
            cause = f"{parameter.name} is written, and its elements may overlap one another."
            raise UnsupportedError(cause, advice="Pass a copy.")


def _size(stride: Index) -> Index:
    return maximum(stride, -stride)


def _array_parameter(
    name: str, example: Any, sizes: tuple[str, ...], strides: tuple[str, ...]
) -> Parameter:
    """Describe an array as a Parameter, or refuse a subclass or an unaligned array."""
    if type(example) is not np.ndarray:
        cause = (
            f"{name} is a {type(example).__name__}, a subclass of ndarray with rules of its own."
        )
        raise UnsupportedError(cause, advice="Convert it with np.asarray.")
    dtype = supported(example.dtype)
    if not arguments.is_addressable(example):
        raise UnsupportedError(f"{name} is not aligned in memory.", advice="Pass a copy.")
    return Parameter(
        name, Kind.ARRAY if example.flags.writeable else Kind.READ_ONLY, dtype, sizes, strides
    )
