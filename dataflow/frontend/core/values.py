"""The abstract values that expressions evaluate to at compile time.

A static value is represented by the Python object itself. Tuples, lists, dicts and slices may hold
the Dynamic values below, which stand for run-time data.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from dataflow.cache.global_guards import Unbound as Unbound
from dataflow.errors import UnsupportedError
from dataflow.ir.expr import BOOL, FLOAT64, constant, value_of
from dataflow.ir.index import INT64, Index, product
from dataflow.ir.memory import Container, Memlet, Shape, positions
from dataflow.ir.pytree import Record, is_immutable_class, is_library, is_pytree_node, members
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen

Value = Any
DType = np.dtype[Any]
PYTHON_DTYPES = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype(np.complex128)}
TOO_BIG = "a Python integer does not fit in 64 bits"
_IMMUTABLE = (
    int,
    float,
    complex,
    str,
    bytes,
    range,
    frozenset,
    type,
    np.generic,
    np.dtype,
    enum.Enum,
)
# The special methods that have no part in operations on an object that exists already.
_INERT = frozenset(["__init__", "__repr__", "__str__", "__format__", "__annotate_func__"])


class Dynamic:
    """A value that is known only at run time."""

    @property
    def names(self) -> frozenset[str]:
        """The symbols and containers that it refers to: by default, those of its attributes."""
        return names_in(tuple(vars(self).values()))


class Proxy(Dynamic):
    """A run-time object of a library, such as `a.flat`, that defines its own subscripts."""

    kind: type | None = None  # its class, if objects of that are always true

    def is_none(self) -> bool:
        return False

    def get_item(self, emitter: Any, key: Value) -> Value:
        raise UnsupportedError("Indexing this value is not supported.")

    def set_item(self, emitter: Any, key: Value, value: Value) -> None:
        raise UnsupportedError("Assigning to an item of this value is not supported.")

    def attribute(self, emitter: Any, name: str) -> Value:
        raise UnsupportedError(f"The attribute `{name}` of this value is not supported.")

    def as_array(self, emitter: Any) -> Array:
        raise UnsupportedError("Using this value as an array is not supported.")

    def as_result(self) -> NoReturn:
        cause = "Returning this value is not supported."
        raise UnsupportedError(cause, advice="Return arrays and numbers that are made from it.")


class Scalar(Dynamic, Frozen):
    """A number, as an expression that reads no memory.

    `weak` marks a Python number, which takes the other operand's precision in NumPy's promotion.
    """

    expr: Expr
    weak: bool

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def names(self) -> frozenset[str]:
        return self.expr.names


class Array(Dynamic, Frozen, eq=False):
    """An array. `memlet` names all of it, perhaps as a view; `base` is the same on `storage`."""

    memlet: Memlet
    base: Memlet
    storage: Container
    writeable: bool = True

    @staticmethod
    def of(container: Container, writeable: bool = True) -> Array:
        return Array(container.whole, container.whole, container, writeable)

    @property
    def dtype(self) -> DType:
        return self.memlet.dtype

    @property
    def shape(self) -> Shape:
        return self.memlet.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def strides(self) -> Shape:
        return self.storage.strides_of(self.base) or self.storage.steps(self.base)

    @property
    def names(self) -> frozenset[str]:
        return self.memlet.names


class ConvertedList(Array):
    """An array converted from a list of run-time length. If empty, it is a valid index array."""


class Choice(Dynamic, Frozen, eq=False):
    """A tagged union of values of different types: `options[tag]`.

    If the options are all numbers that one dtype holds, `common` is the value in that dtype.
    """

    tag: Index
    options: tuple[Value, ...]
    common: Expr | None = None

    @property
    def names(self) -> frozenset[str]:
        return self.tag.names | names_in(self.options)


class IndexedIterable(Dynamic, Frozen, eq=False):
    """A range, or another iterable whose items are computed from their positions."""

    length: Index
    item: Callable[[Index], Value]
    made_of: Value
    bounds: tuple[Index, Index, int] | None = None  # of a range with a constant step

    @property
    def names(self) -> frozenset[str]:
        return self.length.names | names_in(self.made_of)


class Collection(Dynamic, Frozen, eq=False):
    """An outside collection other than a plain tuple, list or dict, such as an OrderedDict.

    `contents` is a dict, a list or a tuple of its items, on which its built-in methods work.
    """

    original: Any
    contents: Value


class Method(Dynamic, Frozen, eq=False):
    """A function, or the name of a method, bound to its first argument."""

    function: Value
    receiver: Value


class RunTimeList(Dynamic):
    """A list whose length is known only at run time."""

    length: Any
    is_tuple = False  # only in name: it cannot change

    def rows(self, emitter: Any) -> Any:
        """Return a snapshot of the current items."""
        raise NotImplementedError


class Generator(Dynamic, Frozen, eq=False):
    """A push-style generator: `run` interprets its code and calls a consumer at each `yield`."""

    run: Callable[[Callable[[Value], object]], object]
    made_of: Value
    mapping: tuple[Value, Value] | None = None  # a function and a sequence, if it is their `map`


class OneShot(Dynamic, Frozen, eq=False):
    """A single-use iterator over a Generator, an IndexedIterable or a tuple.

    `is_unused` is on the heap, so that it follows control flow.
    """

    source: Value
    is_unused: list[Value]

    @property
    def names(self) -> frozenset[str]:
        return names_in(self.source)


class Raises(Exception):
    """Signals that the code being interpreted raises an exception whenever it is reached."""

    def __init__(self, error: type[BaseException], message: str) -> None:
        self.error = error
        self.message = message


class PathEnds(Exception):
    """Signals that control never falls through the code being interpreted."""


class NeedsStatic(UnsupportedError):
    """A value is needed at compile time. A loop that defines one of `names` may unroll for it."""

    names: frozenset[str] = frozenset()


def dynamic_parts(value: Value, seen: set[int] | None = None) -> Iterator[Dynamic]:
    """Yield the Dynamic leaves of a value. An object, which may hold itself, counts once."""
    if isinstance(value, Dynamic):
        yield value
    elif isinstance(value, slice):
        yield from dynamic_parts((value.start, value.stop, value.step))
    elif is_pytree_node(value) and not (seen and id(value) in seen):
        seen = set() if seen is None else seen
        if isinstance(value, Record):
            seen.add(id(value))
        for item in members(value)[1]:
            yield from dynamic_parts(item, seen)


def subarray(memlet: Memlet, index: Sequence[Index]) -> Memlet:
    """Index the leading axes of a memlet, and keep the others whole."""
    rest = memlet.shape[len(index) :]
    return memlet.at((*index, *positions(len(rest))), rest)


def is_static(value: Value) -> bool:
    return next(dynamic_parts(value), None) is None


def is_plain(value: Value) -> bool:
    """Whether a value is static, and operating on it runs none of the user's code."""
    if isinstance(value, slice):
        return is_plain((value.start, value.stop, value.step))
    if _has_special_methods(type(value)):
        return False
    if is_pytree_node(value) and not isinstance(value, Record):
        return all(map(is_plain, members(value)[1]))
    return value is None or value is Ellipsis or issubclass(type(value), _IMMUTABLE)


def is_key(value: Value) -> bool:
    """Whether a value is static, and hashing it and testing it for equality run no user's code."""
    kind = type(value)
    if issubclass(kind, Dynamic | Record):
        return False
    methods = (getattr(kind, name) for name in ("__hash__", "__eq__"))
    if any(isinstance(method, FunctionType) and not is_library(method) for method in methods):
        return False
    return not is_pytree_node(value) or all(map(is_key, members(value)[1]))


def _has_special_methods(kind: type) -> bool:
    """Whether the user has given a class special methods that an operation may run."""
    if is_immutable_class(kind):
        return False
    return any(
        name.startswith("__") and name not in _INERT
        for base in kind.__mro__
        if not is_library(base)
        for name, member in vars(base).items()
        if isinstance(member, FunctionType) and not is_library(member)
    )


def names_in(value: Value) -> frozenset[str]:
    """Return the symbols and containers that a value refers to."""
    return frozenset().union(*(part.names for part in dynamic_parts(value)))


def is_number(value: Value) -> bool:
    return type(value) in PYTHON_DTYPES or isinstance(value, Scalar | np.number | np.bool_)


def is_weak(value: Value) -> bool:
    """Whether a value is a Python number, as opposed to a NumPy scalar."""
    return type(value) in PYTHON_DTYPES or (isinstance(value, Scalar) and value.weak)


def dtype_of(value: Value) -> DType:
    return PYTHON_DTYPES[type(value)] if type(value) in PYTHON_DTYPES else value.dtype


def number_type(value: Value) -> tuple[DType, bool]:
    """Return a number's dtype, and whether it is a Python number."""
    return dtype_of(value), is_weak(value)


def expr_of(number: Value) -> Expr:
    """Return a number, static or not, as an expression."""
    if isinstance(number, Scalar):
        return number.expr
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise Raises(OverflowError, TOO_BIG)
    return constant(number, supported(dtype_of(number)))


def number(expr: Expr, weak: bool = True) -> Value:
    """Wrap an expression as a value, which is static if the expression is constant."""
    if (known := value_of(expr)) is None:
        return Scalar(expr, weak)
    return known.item() if weak else known


def supported(dtype: DType) -> DType:
    """Return the canonical form of a dtype, or refuse one that cannot be compiled."""
    if dtype.isnative and (dtype.kind in "biu" or dtype.char in "efdFD"):
        return np.dtype(dtype.str)
    advice = (
        "Use bool, an integer type, float16, float32, float64, complex64 or complex128, "
        "in the machine's byte order."
    )
    raise UnsupportedError(f"The dtype {dtype} is not supported.", advice=advice)


def type_of(value: Value) -> type:
    """Return what `type(value)` is at run time."""
    if isinstance(value, Scalar):
        return type(value.dtype.type(0).item()) if value.weak else value.dtype.type
    if isinstance(value, Array):
        return np.ndarray
    if isinstance(value, IndexedIterable) and value.bounds:
        return range
    if isinstance(value, RunTimeList):
        return tuple if value.is_tuple else list
    if isinstance(value, Collection):
        return type(value.original)
    if isinstance(value, Record | Proxy) and value.kind:
        return value.kind
    if isinstance(value, Proxy):
        raise UnsupportedError("The class of this value is not known at compile time.")
    if isinstance(value, Dynamic):
        raise UnsupportedError("This operation on an iterator or a function is not supported.")
    return type(value)


def statically(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Value:
    """Run a pure function at compile time. An exception is deferred to run time, as Raises."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except RecursionError:  # the compiler has used up the stack, which the program would not
        raise
    except Exception as error:
        raise Raises(type(error), str(error)) from None
