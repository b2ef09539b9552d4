"""Queues, heaps, copies, warnings and exits from Python's own library."""

from __future__ import annotations

import collections
import copy
import heapq
import sys
import warnings
from typing import Any, NoReturn

import numpy as np

from dataflow.api.callbacks import Callback
from dataflow.calling.flattening import mutable_objects
from dataflow.errors import UnsupportedError
from dataflow.frontend.core import host_calls
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.protocols import special
from dataflow.frontend.core.values import Array, RunTimeList, Value, is_number, is_plain
from dataflow.frontend.python.construction import construct
from dataflow.frontend.python.text import is_text
from dataflow.frontend.registry import implements, primitive
from dataflow.frontend.sequences.lists import new_list
from dataflow.frontend.sequences.methods import is_same_object
from dataflow.ir.pytree import flattened, from_members, is_pytree_node, members

_COPYING_HOOKS = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


class Deque:
    """`collections.deque` in the compiled subset: the items of a list from `head` on.

    The items before `head` are dropped once they outnumber the rest.
    """

    stands_for = collections.deque  # for `type` and `isinstance`

    def __init__(self, iterable: Any = (), maxlen: Any = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self.items: list[Any] = []
        self.head, self.changes, self.maxlen = 0, 0, maxlen
        self.extend(iterable)

    @staticmethod
    def in_python(fields: dict[str, Any]) -> collections.deque[Any]:
        """Build the real deque from the attributes of one, for a call to Python."""
        return collections.deque(fields["items"][fields["head"] :], fields["maxlen"])

    def __len__(self) -> int:
        return len(self.items) - self.head

    def __iter__(self) -> Any:
        changes = self.changes
        for item in self.items[self.head :]:
            yield item
            if self.changes != changes:
                raise RuntimeError("deque mutated during iteration")

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, collections.deque):
            return NotImplemented
        return list(self) == list(other)

    def __copy__(self) -> Any:
        return collections.deque(self, self.maxlen)

    def __getitem__(self, k: Any) -> Any:
        if not -len(self) <= k < len(self):
            raise IndexError("deque index out of range")
        return self.items[k if k < 0 else self.head + k]

    def append(self, item: Any) -> None:
        self.items.append(item)
        self.changes += 1
        if self.maxlen is not None and len(self) > self.maxlen:
            self.popleft()

    def extend(self, iterable: Any) -> None:
        for item in list(iterable) if is_same_object(iterable, self) else iterable:
            self.append(item)

    def pop(self) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        self.changes += 1
        return self.items.pop()

    def popleft(self) -> Any:
        item = self[0]
        self.head, self.changes = self.head + 1, self.changes + 1
        if self.head > len(self) + 64:
            self.items[:] = self.items[self.head :]
            self.head = 0
        return item


@primitive(collections.deque)
def deque(emitter: Emitter, iterable: Value = (), maxlen: Value = None) -> Value:
    return construct(emitter, Deque, [iterable, maxlen], {})


def _sift_up(heap: Any, k: Any, top: Any, item: Any) -> None:
    while k > top and item < heap[(k - 1) // 2]:
        heap[k] = heap[(k - 1) // 2]
        k = (k - 1) // 2
    heap[k] = item


def _sift_down(heap: Any, top: Any, item: Any) -> None:
    """Move the hole down to a leaf and then sift the item up, which gives `heapq`'s own order."""
    k = top
    while 2 * k + 1 < len(heap):
        child = 2 * k + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[k] = heap[child]
        k = child
    _sift_up(heap, k, top, item)


@implements(heapq.heappush)
def heappush(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _sift_up(heap, len(heap) - 1, 0, item)


@implements(heapq.heappop)
def heappop(heap: Any, /) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        _sift_down(heap, 0, last)
    return least


@implements(heapq.heapify)
def heapify(heap: Any, /) -> None:
    for k in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(heap, k, heap[k])


def _copied(emitter: Emitter, value: Value, memo: dict[int, Value] | None) -> Value:
    """Make a shallow copy, or a deep one if there is a memo."""
    if is_number(value) or (is_plain(value) and not is_pytree_node(value)):
        return value
    if isinstance(value, Array):
        return emitter.call(np.copy, [value], {})
    if isinstance(value, RunTimeList) and memo is None:
        return value if value.is_tuple else emitter.call(list, [value], {})
    if memo is None and (hook := special(emitter, value, "__copy__")):
        return emitter.call(hook, [], {})
    has_hooks = any(special(emitter, value, name) for name in _COPYING_HOOKS)
    if has_hooks or not is_pytree_node(value):
        raise UnsupportedError("Copying this value is not supported.", advice="Copy its arrays.")
    emitter.environment.reads.note_whole(value, objects=True)
    keys, items = members(value)
    if memo is not None:
        for item in items:
            if id(item) not in memo:
                memo[id(item)] = _copied(emitter, item, memo)
        items = [memo[id(item)] for item in items]
    if type(value) is list:
        return new_list(emitter, items)
    duplicate = from_members(type(value), keys, items)
    return duplicate if isinstance(duplicate, tuple) else emitter.mutable(duplicate)


@primitive(copy.copy)
def shallow_copy(emitter: Emitter, x: Value) -> Value:
    return _copied(emitter, x, None)


@primitive(copy.deepcopy)
def deep_copy(emitter: Emitter, x: Value) -> Value:
    """Copy a value. What it holds twice is copied once, so aliases in the arguments matter."""
    environment = emitter.environment
    kinds = [type(each) for each in mutable_objects([x]) if environment.reads.is_argument(each)]
    emitter.compares_arguments |= len(set(kinds)) < len(kinds)
    environment.parameters.require_distinct(flattened(x, lambda part: isinstance(part, Array))[1])
    return _copied(emitter, x, {})


@primitive(sys.exit)
def exit_(emitter: Emitter, status: Value = None, /) -> NoReturn:
    if not (status is None or is_number(status) or is_text(status)):
        raise UnsupportedError("`sys.exit` takes a number, a string or None.")
    emitter.exits.raise_in_python(SystemExit, [] if status is None else [status], {})
    emitter.raise_precisely(SystemExit, "")


_WARN = Callback(warnings.warn_explicit, None)


@primitive(warnings.warn)
def warn(emitter: Emitter, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    """Emit a warning that is attributed to this line, whatever `stacklevel` is."""
    place = (emitter.source.file, emitter.source.line) if emitter.source else ("", 0)
    arguments = [message, category or UserWarning, *place]
    if emitter.exits.changes_arguments:  # a filter may raise it, and Python must then have them
        emitter.call(_WARN, arguments, {})
    else:
        host_calls.call(emitter, warnings.warn_explicit, arguments)
