"""The built-in functions on iterables, and itertools. Most are generators, which are inlined."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from dataflow.errors import UnsupportedError
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import special, unsupported_use
from dataflow.frontend.core.scalars import as_counter, as_index
from dataflow.frontend.core.values import (
    Array,
    Generator,
    IndexedIterable,
    OneShot,
    Raises,
    RunTimeList,
    Value,
    is_number,
    is_weak,
    number,
    type_of,
)
from dataflow.frontend.registry import implements, intrinsic, primitive
from dataflow.frontend.sequences.iterables import (
    as_sequence,
    items,
    length,
    one_shot,
    opened,
    range_of,
)
from dataflow.ir.index import Index, maximum, minimum
from dataflow.ir.nodes import Axis, View
from dataflow.ir.pytree import Record

ENDLESS = Index.of(2**62)
MISSING = object()


@primitive(iter)
def iter_(emitter: Emitter, iterable: Value, /) -> Value:
    if (
        is_number(iterable)
        or iterable is None
        or (isinstance(iterable, Array) and not iterable.ndim)
    ):
        raise Raises(TypeError, f"'{type_of(iterable).__name__}' object is not iterable")
    return iterable if isinstance(iterable, OneShot) else one_shot(emitter, iterable)


@primitive(tuple)
def tuple_(emitter: Emitter, iterable: Value = (), /) -> Value:
    return tuple(items(emitter, iterable))


@intrinsic
def indexable(emitter: Emitter, iterable: Value) -> Value:
    """Return the items of an iterable in a form that has a length and can be iterated again."""
    source = opened(emitter, iterable)
    if isinstance(source, Generator):
        source = emitter.call(list, [source], {})
    return as_sequence(emitter, source) or tuple(items(emitter, source))


@intrinsic
def _pool(emitter: Emitter, iterable: Value) -> Value:
    """Like `indexable`, but with the items as they are now, as `itertools` takes a tuple first."""
    if isinstance(iterable, Array) and iterable.ndim == 1:
        return as_sequence(emitter, emitter.call(np.copy, [iterable], {}))
    items = emitter.call(indexable, [iterable], {})
    if _reads_memory(emitter, items):
        source = iterable if isinstance(iterable, RunTimeList) else items
        return emitter.call(indexable, [emitter.call(list, [source], {})], {})
    return items


def _reads_memory(emitter: Emitter, items: Value) -> bool:
    """Whether the items of a sequence are loaded as they are reached, and so may have changed."""
    if not isinstance(items, IndexedIterable):
        return False
    restore = emitter.checkpoint()
    axis = Axis.over(emitter.names.fresh("k"), items.length)
    with emitter.region(emitter.facts.within([axis])) as nodes:
        emitter.attempt(lambda: items.item(axis.index))
    restore()
    return any(node.reads for node in nodes if not isinstance(node, View))


def columns_of(emitter: Emitter, iterables: Any) -> tuple[list[Value], list[Index]]:
    """Return each iterable in an indexable form, and their lengths.

    A static list stays itself, since its items may change before they are reached.
    """
    columns = [x if type(x) is list else emitter.call(indexable, [x], {}) for x in iterables]
    return columns, [
        c.length if isinstance(c, IndexedIterable) else Index.of(len(c)) for c in columns
    ]


def at(emitter: Emitter, column: Value, k: Index) -> Value:
    """Return item `k` of a column."""
    if isinstance(column, IndexedIterable):
        return column.item(k)
    return emitter.call(operator.getitem, [column, number(k)], {})


def positional(emitter: Emitter, size: Index, item: Any, columns: list[Value]) -> OneShot:
    """Return an iterator over `item(k)` for k below `size`.

    It is unrolled if a column is static.
    """
    sequence = IndexedIterable(emitter.simplified(size), item, columns)
    is_static = any(isinstance(column, tuple | list) for column in columns)
    if is_static and sequence.length.constant is not None:
        positions = map(Index.of, range(sequence.length.constant))
        return one_shot(emitter, Generator(lambda use: [use(item(k)) for k in positions], columns))
    return one_shot(emitter, sequence)


@primitive(enumerate)
def enumerate_(emitter: Emitter, iterable: Value, start: Value = 0) -> Value:
    first, source = as_counter(emitter, start), opened(emitter, iterable)
    if sequence := as_sequence(emitter, source):
        columns = [sequence, number(first)]
        return positional(
            emitter, sequence.length, lambda k: (number(first + k), sequence.item(k)), columns
        )
    return emitter.call(_numbered, [source, number(first)], {})


def _numbered(iterable: Any, k: int) -> Any:
    for item in iterable:
        yield k, item
        k += 1


@primitive(reversed)
def reversed_(emitter: Emitter, iterable: Value, /) -> Value:
    if isinstance(iterable, OneShot):
        raise Raises(TypeError, "an iterator is not reversible")
    if hook := special(emitter, iterable, "__reversed__"):
        return emitter.call(hook, [], {})
    if isinstance(getattr(iterable, "original", None), set):
        raise Raises(TypeError, "a set is not reversible")
    if isinstance(iterable, Record) or special(emitter, iterable, "__getitem__"):
        return emitter.call(_backwards, [iterable, length(emitter, iterable)], {})
    (column,), (count,) = columns_of(emitter, [iterable])
    if isinstance(column, IndexedIterable) and column.bounds and abs(column.bounds[2]) == 1:
        start, stop, step = column.bounds
        return one_shot(emitter, range_of(emitter, stop - step, start - step, Index.of(-step)))
    return positional(emitter, count, lambda k: at(emitter, column, count - 1 - k), [column])


def _backwards(sequence: Any, count: int) -> Any:
    for k in range(count - 1, -1, -1):
        yield sequence[k]


@intrinsic
def _require_iterator(emitter: Emitter, value: Value) -> None:
    if not isinstance(value, OneShot):
        raise unsupported_use(value, "an iterator")


@implements(next)
def next_(iterator: Any, default: Any = MISSING, /) -> Any:
    _require_iterator(iterator)
    for item in iterator:
        return item
    if default is MISSING:
        raise StopIteration
    return default


@implements(map)
def map_(function: Any, /, *iterables: Any) -> Any:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*row) for row in zip(*iterables, strict=False))


@implements(filter)
def filter_(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@implements(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@implements(math.prod)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@implements(any)
def any_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def all_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@implements(functools.reduce)
def reduce(function: Any, iterable: Any, total: Any = MISSING, /) -> Any:
    for item in iterable:
        total = item if total is MISSING else function(total, item)
    if total is MISSING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


@primitive(itertools.count)
def count(emitter: Emitter, start: Value = 0, step: Value = 1) -> Value:
    if not all(is_number(x) and is_weak(x) for x in (start, step)):
        raise UnsupportedError("itertools.count takes Python's own numbers only.")
    if not all(
        isinstance(x, int) or isinstance(getattr(x, "expr", x), Index) for x in (start, step)
    ):
        raise UnsupportedError("itertools.count takes integers only.", advice="Scale the count.")
    first, stride = as_counter(emitter, start), as_counter(emitter, step)
    return positional(emitter, ENDLESS, lambda k: number(first + stride * k), [start, step])


@primitive(itertools.repeat)
def repeat(emitter: Emitter, object: Value, times: Value = None) -> Value:
    size = ENDLESS if times is None else maximum(as_index(emitter, times), 0)
    return positional(emitter, size, lambda k: object, [{0: object}])


@primitive(itertools.cycle)
def cycle(emitter: Emitter, iterable: Value, /) -> Value:
    source = opened(emitter, iterable)
    if isinstance(source, Generator) or _reads_memory(emitter, as_sequence(emitter, source)):
        return emitter.call(_cycled, [source], {})
    emitter.heap.note_copy(source)  # Python would repeat the items of its first round
    (column,), (count,) = columns_of(emitter, (source,))
    endless = ENDLESS * minimum(count, 1)
    return positional(emitter, endless, lambda k: at(emitter, column, k % count), [{0: column}])


def _cycled(generator: Any) -> Any:
    seen = []
    for item in generator:
        seen.append(item)
        yield item
    while seen:
        yield from seen


@implements(itertools.chain)
def chain(*iterables: Any) -> Any:
    return (item for iterable in iterables for item in iterable)


@implements(itertools.chain.from_iterable)
def from_iterable(iterables: Any, /) -> Any:
    return (item for iterable in iterables for item in iterable)


@implements(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Any:
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    return _product(tuple([_pool(iterable) for iterable in iterables]) * repeat)


def _product(columns: Any) -> Any:
    if not columns:
        yield ()
        return
    for item in columns[0]:
        for rest in _product(columns[1:]):
            yield item, *rest


def _increasing(column: Any, count: int, start: int, gap: int) -> Any:
    """Yield the tuples of `count` items whose positions increase by at least `gap`."""
    if count == 0:
        yield ()
        return
    for k in range(start, len(column)):
        for rest in _increasing(column, count - 1, k + gap, gap):
            yield column[k], *rest


@intrinsic
def _tuple_size(emitter: Emitter, size: Value) -> int:
    if (known := emitter.static(as_index(emitter, size), "The size of each tuple")) < 0:
        raise Raises(ValueError, "r must be non-negative")
    return known


def _combinations(gap: int, iterable: Any, r: int) -> Any:
    return _increasing(_pool(iterable), _tuple_size(r), 0, gap)


implements(itertools.combinations)(functools.partial(_combinations, 1))
implements(itertools.combinations_with_replacement)(functools.partial(_combinations, 0))


@implements(itertools.permutations)
def permutations(iterable: Any, r: Any = None) -> Any:
    column = _pool(iterable)
    return _distinct(column, _tuple_size(len(column) if r is None else r), ())


def _distinct(column: Any, count: int, taken: Any) -> Any:
    """Yield the permutations that extend the positions `taken` by `count` more."""
    if count == 0:
        yield tuple([column[k] for k in taken])
        return
    for k in range(len(column)):
        if k not in taken:
            yield from _distinct(column, count - 1, (*taken, k))


@implements(itertools.accumulate)
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = MISSING if initial is None else initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is MISSING else (func or operator.add)(total, item)
        yield total


@implements(itertools.pairwise)
def pairwise(iterable: Any, /) -> Any:
    last = MISSING
    for item in iterable:
        if last is not MISSING:
            yield last, item
        last = item


@implements(itertools.islice)
def islice(iterable: Any, /, *bounds: Any) -> Any:
    part = slice(*bounds)
    start, stop, step = part.start or 0, part.stop, 1 if part.step is None else part.step
    if start < 0 or step <= 0 or (stop is not None and stop < 0):
        raise ValueError("The indices of islice() must not be negative.")
    if stop is not None and stop == 0:
        return
    for k, item in enumerate(iterable):
        if k >= start and (k - start) % step == 0:
            yield item
        if stop is not None and k + 1 >= stop:
            return


@implements(itertools.starmap)
def starmap(function: Any, iterable: Any, /) -> Any:
    return (function(*row) for row in iterable)


@implements(itertools.compress)
def compress(data: Any, selectors: Any) -> Any:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@implements(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@implements(itertools.dropwhile)
def dropwhile(predicate: Any, iterable: Any, /) -> Any:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item
