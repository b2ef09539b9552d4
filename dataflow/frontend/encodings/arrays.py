"""What all encoded arrays share: their class, their attributes and their subscripts."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from dataflow.calling.encodings import arrays as encoding
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Encoded
from dataflow.frontend.core.values import (
    Array,
    DType,
    IndexedIterable,
    Method,
    Value,
    expr_of,
    is_number,
    number,
)
from dataflow.frontend.encodings import words
from dataflow.frontend.numpy.primitives import indexing
from dataflow.frontend.numpy.primitives.attributes import method_named
from dataflow.frontend.numpy.primitives.elementwise import as_array, copied
from dataflow.frontend.registry import decodes
from dataflow.ir.expr import less
from dataflow.ir.index import product
from dataflow.ir.memory import Shape

_VIEWS = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}
_BY_DTYPE_KIND: dict[str, type[EncodedArray]] = {}


class EncodedArray(Encoded, eq=False):
    """An array or a scalar, as `calling.encodings.arrays` lays it out.

    `kind` is None if the data decides between memmap and ndarray: an empty slice of a memmap is an
    ndarray. Such an array can be computed with, but not returned or asked for its class.
    """

    dtype: DType
    kind: Any = np.ndarray
    is_mapped: bool = False
    dtype_kinds: ClassVar[str]  # that a subclass stands for

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(eq=False)
        _BY_DTYPE_KIND.update(dict.fromkeys(cls.dtype_kinds, cls))

    @property
    def description(self) -> str:
        return f"this {(self.kind or np.memmap).__name__} of dtype {self.dtype}"

    @property
    def is_array(self) -> bool:
        return self.kind is None or issubclass(self.kind, np.ndarray)

    is_mutable = is_array

    @property
    def has_words(self) -> bool:
        return self.data.dtype != encoding.direct_dtype(self.dtype)

    @property
    def shape(self) -> Shape:
        shape = self.data.shape if isinstance(self.data, Array) else ()
        return shape[:-1] if self.has_words else shape

    def load(self, emitter: Emitter) -> Value:
        """Return its numbers as a plain value: its own data if possible, and else a copy."""
        return words.load(emitter, self.data, self.dtype) if self.has_words else self.data

    def scalar(self, emitter: Emitter, data: Value) -> Value:
        """Return the scalar for the data of one element."""
        if self.has_words:
            data = number(emitter.let(words.element(data, self.dtype)), weak=False)
        return encode(data, self.dtype.type, self.dtype.newbyteorder("="))

    def converted(self, emitter: Emitter, value: Value) -> Value:
        """Convert a value that is assigned to elements, to the dtype that `load` gives."""
        raise self.refusal("This assignment")

    def attribute(self, emitter: Emitter, name: str) -> Value:
        size, itemsize = product(self.shape), self.dtype.itemsize
        known = {"dtype": self.dtype, "shape": tuple(map(number, self.shape)), "size": number(size)}
        known |= {"ndim": len(self.shape), "itemsize": itemsize, "nbytes": number(size * itemsize)}
        if name in known:
            return known[name]
        if name in _VIEWS and self.is_array:
            return emitter.call(_VIEWS[name], [self], {})
        if not (callable(method := method_named(name)) and hasattr(np.ndarray, name)):
            raise self.refusal(f"The attribute `{name}`")
        if not (self.is_array or name == "astype"):
            raise self.refusal(f"The method `{name}`")
        return Method(method, self)

    def as_sequence(self, emitter: Emitter) -> IndexedIterable:
        if not self.shape:
            return super().as_sequence(emitter)
        return IndexedIterable(self.shape[0], lambda k: self.get_item(emitter, number(k)), self)

    def _data_key(self, key: Value) -> Value:
        """Extend a subscript to the axis of words."""
        if not self.is_array:
            raise self.refusal("Indexing")
        return (*indexing.entries_of(key), slice(None)) if self.has_words else key

    def get_item(self, emitter: Emitter, key: Value) -> Value:
        data = indexing.get_item(emitter, self.data, self._data_key(key))
        has_ellipsis = any(entry is Ellipsis for entry in indexing.entries_of(key))
        if not isinstance(data, Array) or (data.ndim == self.has_words and not has_ellipsis):
            return self.scalar(emitter, data)
        return self.indexed(emitter, data, self.dtype)

    def indexed(self, emitter: Emitter, data: Array, dtype: DType) -> Value:
        """Return the array that a subscript gives. Of a memmap, only a view of a file is one."""
        if self.kind not in (np.memmap, None):
            return encode(data, self.kind, dtype)
        if not self.is_mapped or data.storage != self.data.storage:
            return encode(data, np.ndarray, dtype)
        return encode(data, self.kind and mapped_class(emitter, data), dtype, is_mapped=True)

    def set_item(self, emitter: Emitter, key: Value, value: Value) -> None:
        data_key = self._data_key(key)
        emitter.for_writing(self.data)
        is_alike = isinstance(value, EncodedArray) and value.dtype == self.dtype
        is_sequence = isinstance(value, tuple | list) or bool(getattr(value, "shape", None))
        if is_sequence and self._is_element(key):
            raise self.refusal("Storing an array in one element")
        if is_alike and value.data.dtype == self.data.dtype:
            indexing.set_item(emitter, self.data, data_key, value.data)
            return
        source = self.converted(emitter, value)
        if not self.has_words:
            indexing.set_item(emitter, self.data, key, source)
        elif indexing.is_basic(key):
            target = emitter.view(self.data, indexing.selected(emitter, self.data, data_key)[0])
            source = copied(emitter, source) if isinstance(source, Array) else expr_of(source)
            words.store(emitter, target, self.dtype, source)
        else:
            new = words.as_words(emitter, as_array(emitter, source), self.dtype, self.data.dtype)
            indexing.set_item(emitter, self.data, data_key, new)

    def _is_element(self, key: Value) -> bool:
        """Whether a subscript is an integer for each axis."""
        entries = indexing.entries_of(key)
        are_integers = all(is_number(x) or getattr(x, "ndim", None) == 0 for x in entries)
        return are_integers and len(entries) == len(self.shape)

    def restoration(self) -> tuple[Any, tuple[Value, ...]]:
        if self.kind is None:
            raise self.refusal("Returning a slice that may be empty")
        return encoding.restored, (self.kind, encoding.dtype_text(self.dtype), self.data)


def mapped_class(emitter: Emitter, view: Array) -> type | None:
    """Return the class of a view of a mapped file, or None unless it is known not to be empty."""
    return np.memmap if all(emitter.decide(less(0, extent)) for extent in view.shape) else None


def encode(data: Value, kind: type | None, dtype: DType, is_mapped: bool = False) -> Value:
    """Return the value of a class and a dtype that some data stands for, which may be plain."""
    if data.dtype == dtype and kind in (np.ndarray, dtype.type):
        return data
    return _BY_DTYPE_KIND[dtype.kind](data, dtype, kind, is_mapped)


@decodes(encoding.EncodedArray)
def _decode(emitter: Emitter, given: encoding.EncodedArray) -> Value:
    data, dtype = given.data, encoding.parsed_dtype(given.dtype)
    if data.dtype != encoding.direct_dtype(dtype):  # the number of words follows from the dtype
        emitter.static(data.shape[-1], "The size of an element")
    dtype = np.dtype((np.record, dtype)) if given.kind is np.recarray else dtype
    return encode(data, given.kind, dtype, given.is_mapped)
