"""np.random. The draws run in program order, and their stream is exactly NumPy's."""

from __future__ import annotations

import inspect
from _ctypes import PyObj_FromPtr
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from dataflow.calling.flattening import RandomGenerator
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.scalars import as_index
from dataflow.frontend.core.values import (
    Array,
    DType,
    Method,
    Proxy,
    Value,
    is_number,
    is_static,
    statically,
    type_of,
)
from dataflow.frontend.numpy.functions import streams
from dataflow.frontend.numpy.primitives.creation import empty_like
from dataflow.frontend.numpy.primitives.elementwise import as_array, broadcast_shapes
from dataflow.frontend.numpy.primitives.shapes import as_shape, static_axes
from dataflow.frontend.registry import PRIMITIVES, WITHOUT_TRIAL_CALL, decodes, primitive
from dataflow.ir.index import INT64, Index, maximum
from dataflow.ir.memory import Shape

WITHOUT_TRIAL_CALL.add(__name__)  # a draw would advance the generator

Arguments = dict[str, Value]
_VALID = {"low": 0, "left": 0, "right": 2, "a": 2, "p": 0.5}  # sample values; the default is 1


class Source(Proxy):
    """A random generator that is known only at run time."""

    kind: type = Generator

    def attribute(self, emitter: Any, name: str) -> Value:
        method = statically(getattr, self.kind, name)
        return Method(method, self) if method in PRIMITIVES else super().attribute(emitter, name)


class Lent(Source, host_calls.Deferred):
    """A generator that is an argument, passed by address. The caller keeps it alive."""

    def __init__(self, address: Value) -> None:
        super().__init__(_object_at, (address,))


@decodes(RandomGenerator)
def _lend(emitter: Emitter, given: RandomGenerator) -> Lent:
    return Lent(given.address)


_object_at = PyObj_FromPtr


@dataclass(frozen=True, eq=False)
class Stream(Source):
    """A generator that compiled code created. Its state lives in a byte array."""

    state: Array
    kind: type = Generator


def _not_here() -> UnsupportedError:
    cause = "Making this kind of generator in compiled code is not supported."
    return UnsupportedError(cause, advice="Make it outside and pass it in.")


def _create(kind: type, emitter: Emitter, seed: Value = None) -> Value:
    """Implement `default_rng` and `RandomState`."""
    create = streams.MAKERS[kind]
    if kind is Generator and isinstance(seed, Generator | Source) and type_of(seed) is Generator:
        return seed
    if isinstance(seed, np.random.BitGenerator | RandomState):
        raise _not_here()
    state = emitter.allocate(np.dtype(np.uint8), (Index.of(streams.SIZES[kind]),))
    host_calls.call(
        emitter, wraps(create)(partial(streams.seeded, create)), (seed, state), changes=[state]
    )
    return Stream(state, kind)


@primitive(np.random.PCG64)
def pcg64(emitter: Emitter, seed: Value = None) -> Value:
    """Create a Stream for PCG64, the bit generator that `default_rng` uses."""
    if isinstance(seed, Generator | Source):
        raise _not_here()
    return replace(_create(Generator, emitter, seed), kind=np.random.PCG64)


@primitive(Generator)
def generator_(emitter: Emitter, bit_generator: Value) -> Value:
    if getattr(bit_generator, "kind", None) is not np.random.PCG64:
        raise _not_here()
    return replace(bit_generator, kind=Generator)


@primitive(np.random.seed)
def seed_(emitter: Emitter, seed: Value = None) -> None:
    host_calls.call(emitter, np.random.seed, [seed])


def _draw(kind: type, name: str, emitter: Emitter, /, *args: Value, **kwargs: Value) -> Value:
    """Emit a call of a generator's method, with a result of the inferred shape and dtype."""
    method = getattr(kind, name)
    bound = statically(inspect.signature(method).bind, *args, **kwargs)
    bound.apply_defaults()
    (_, generator), *others = bound.arguments.items()
    given = dict(others)
    if (simpler := _by_simpler_draw(emitter, kind, name, generator, given)) is not None:
        return simpler
    changed = given.get("x" if name == "shuffle" else "out")
    if changed is not None and not isinstance(changed, Array):
        cause = f"`{name}` can change only an array in compiled code."
        raise UnsupportedError(cause, advice="Convert it with np.array.")
    example = partial(statically, method, streams.MAKERS[kind](0))
    result = None if changed else _RESULTS.get(name, _independent)(emitter, example, given)
    changes = [changed] if changed else []
    if isinstance(generator, Stream):
        method = wraps(method)(partial(streams.resumed, kind, method))
        args, changes = (generator.state, *args[1:]), [*changes, generator.state]
    drawn = host_calls.call(emitter, method, args, kwargs, result, changes)
    return changed if changed and name != "shuffle" else drawn


def _by_simpler_draw(
    emitter: Emitter, kind: type, name: str, generator: Value, given: Arguments
) -> Value:
    """Write `choice` and permutations as NumPy does, by draws that need no interpreter."""
    items = given.get("a" if name == "choice" else "x")
    if name == "permuted" and _permutes_rows(emitter, given):
        return emitter.call(_with_shuffled_rows, [generator, items], {})
    is_line = isinstance(items, Array) and items.ndim == 1
    if not (is_static(given.get("axis", 0)) and given.get("axis", 0) == 0):
        return None
    if name == "permutation" and (is_line or (is_number(items) and type_of(items) is int)):
        line = emitter.call(np.array if is_line else np.arange, [items], {})
        _draw(kind, "shuffle", emitter, generator, line)
        return line
    if name == "choice" and is_line and given["replace"] is True and given["p"] is None:
        # NumPy gives 0-d arrays for the size ().
        if given["size"] is None or as_shape(emitter, given["size"]):
            count = emitter.call(len, [items], {})
            places = _draw(kind, name, emitter, generator, count, given["size"])
            return emitter.call(np.take, [items, places], {})
    return None


def _permutes_rows(emitter: Emitter, given: Arguments) -> bool:
    """Whether `permuted` is to copy a row-major matrix whose rows the runtime can shuffle."""
    x, axis = given["x"], given["axis"]
    is_matrix = isinstance(x, Array) and x.ndim == 2 and x.dtype.itemsize == 8
    is_by_rows = is_static(axis) and axis in (1, -1) and given["out"] is None
    return is_matrix and is_by_rows and emitter.axis_order(2, [x]) == [0, 1]


def _with_shuffled_rows(generator: Any, matrix: Any) -> Any:
    result = matrix.copy()
    for row in result:
        generator.shuffle(row)
    return result


def _size(emitter: Emitter, given: Arguments, otherwise: Shape = ()) -> Shape:
    return otherwise if given["size"] is None else as_shape(emitter, given["size"])


def _independent(emitter: Emitter, example: Callable[..., Any], given: Arguments) -> Value:
    """Allocate the result of a distribution whose parameters, those before `size`, broadcast."""
    parameters = list(given)[: list(given).index("size")]
    arrays = [given[name] for name in parameters if isinstance(given[name], Array | list | tuple)]
    shape = _size(emitter, given, broadcast_shapes(emitter, [_shape(emitter, x) for x in arrays]))
    valid = {name: _VALID.get(name, 1) for name in parameters}
    if "dtype" in given:
        valid["dtype"] = given["dtype"]
    if not shape and given["size"] is None:
        return example(**valid)
    return emitter.allocate(example(**valid, size=1).dtype, shape)


def _shape(emitter: Emitter, value: Value) -> Shape:
    return as_array(emitter, value).shape


def _with_dimensions(emitter: Emitter, example: Callable[..., Any], given: Arguments) -> Value:
    """Allocate the result of `rand` or `randn`, whose arguments are the extents."""
    shape = as_shape(emitter, given["args"])
    return emitter.allocate(np.dtype(float), shape) if shape else 0.0


def _vectors(parameter: str, dtype: DType, emitter: Emitter, _: Any, given: Arguments) -> Value:
    """Allocate the result of a multivariate distribution, whose last axis is `parameter`'s."""
    vector = _shape(emitter, given[parameter])
    batch = broadcast_shapes(emitter, [vector[:-1], _shape(emitter, given.get("n", 0))])
    return emitter.allocate(dtype, _size(emitter, given, batch) + vector[-1:])


def _choice(emitter: Emitter, example: Callable[..., Any], given: Arguments) -> Value:
    population, size = as_array(emitter, given["a"]), _size(emitter, given)
    if given["size"] is None and population.ndim < 2:
        return population.dtype.type(0) if population.ndim else example(1)
    if not population.ndim:
        return emitter.allocate(INT64, size)
    (axis,) = static_axes(emitter, given.get("axis", 0), population.ndim)
    shape = population.shape[:axis] + size + population.shape[axis + 1 :]
    return emitter.allocate(population.dtype, shape)


def _permutation(emitter: Emitter, example: Callable[..., Any], given: Arguments) -> Value:
    items = as_array(emitter, given["x"])
    if items.ndim:
        (axis,) = static_axes(emitter, given.get("axis", 0), items.ndim)
        others = (k for k in emitter.axis_order(items.ndim, [items]) if k != axis)
        return emitter.allocate(items.dtype, items.shape, [axis, *others])  # as from indexing
    count = emitter.simplified(maximum(as_index(emitter, given["x"]), 0))
    return emitter.allocate(np.result_type(items.dtype, INT64), (count,))


_RESULTS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("rand", "randn"), _with_dimensions),
    "permutation": _permutation,
    "permuted": lambda emitter, _, given: empty_like(emitter, given["x"]),
    **dict.fromkeys(("seed", "shuffle"), lambda *_: None),
    "choice": _choice,
    "multivariate_normal": partial(_vectors, "mean", np.dtype(float)),
    "dirichlet": partial(_vectors, "alpha", np.dtype(float)),
    "multinomial": partial(_vectors, "pvals", INT64),
    "multivariate_hypergeometric": partial(_vectors, "colors", INT64),
}

for _kind, _make in streams.MAKERS.items():
    primitive(_make)(partial(_create, _kind))
    for _name, _method in vars(_kind).items():
        if not _name.startswith("_") and callable(_method):
            if _name in _RESULTS or "size" in inspect.signature(_method).parameters:
                primitive(_method)(partial(_draw, _kind, _name))
