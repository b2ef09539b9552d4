"""Structured arrays and their records. A field is a strided view of some of the words."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dataflow.calling.encodings.arrays import NUMBERS, direct_dtype, is_encodable
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.encoded import Operation
from dataflow.frontend.core.scalars import decayed
from dataflow.frontend.core.values import Array, DType, Value, is_number, statically
from dataflow.frontend.encodings.arrays import EncodedArray, encode
from dataflow.frontend.numpy.primitives import indexing
from dataflow.frontend.numpy.primitives.elementwise import as_array, copied
from dataflow.ir.index import ZERO, Index
from dataflow.ir.memory import Container, positions

_LIKE = (np.ndarray.copy, np.empty_like, np.zeros_like)  # they keep the class and the dtype


class Records(EncodedArray):
    """A structured array, or one record, which in NumPy is a view too."""

    dtype_kinds = "V"
    priority = 2

    @property
    def fields(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    def scalar(self, emitter: Emitter, data: Value) -> Value:
        return encode(data, self.dtype.type, self.dtype)

    def field(self, emitter: Emitter, name: str) -> Value:
        """Return a field as an array, even of a record."""
        statically(np.empty(0, self.dtype).__getitem__, name)  # it raises if there is none
        assert self.dtype.fields
        whole, offset, *_ = self.dtype.fields[name]
        dtype, word, rank = whole.base, self.data.dtype.itemsize, len(self.shape)
        inner = tuple(map(Index.of, (*whole.shape, dtype.itemsize // word)))
        index = positions(rank + len(inner))
        place = offset // word + Container.dense("", dtype, inner).offset(index[rank:])
        memlet = self.data.memlet.at((*index[:rank], place), (*self.shape, *inner))
        if dtype.itemsize == word and direct_dtype(dtype) in NUMBERS:
            memlet = memlet.at((*index[:-1], ZERO), memlet.shape[:-1]).but(
                dtype=direct_dtype(dtype)
            )
        elif not (is_encodable(dtype) and math.prod(whole.shape)):
            raise self.refusal(f"The field {name!r}")
        data = emitter.view(self.data, memlet)
        if self.kind in (np.recarray, np.record) and dtype.names:
            raise self.refusal(f"The nested field {name!r}")
        if self.is_array and self.kind is not np.recarray:
            return self.indexed(emitter, data, dtype)
        return encode(data, np.ndarray, dtype)

    def _field_name(self, key: Value) -> str | None:
        """Return the field that a subscript names, or None if it selects records."""
        if not self.is_array and type(key) is int and -len(self.fields) <= key < len(self.fields):
            return self.fields[key]
        if isinstance(key, list) and any(isinstance(item, str) for item in key):
            raise self.refusal("Selecting several fields")
        return key if type(key) is str else None

    def get_item(self, emitter: Emitter, key: Value) -> Value:
        if (name := self._field_name(key)) is None:
            if self._is_element(key):  # a record is a view, even if its index is a 0-d array
                key = tuple(decayed(emitter, entry) for entry in indexing.entries_of(key))
            return super().get_item(emitter, key)
        field = self.field(emitter, name)
        if self.is_array or field.shape:
            return field
        if isinstance(field, Array):
            return indexing.get_item(emitter, field, ())
        return field.get_item(emitter, ())

    def set_item(self, emitter: Emitter, key: Value, value: Value) -> None:
        if (name := self._field_name(key)) is not None:
            field = self.field(emitter, name)
            _assign(emitter, field, ... if self.is_array or field.shape else (), value)
            return
        is_alike = isinstance(value, Records) and value.dtype == self.dtype
        if is_alike and value.data.dtype == self.data.dtype and not _has_gaps(self.dtype):
            super().set_item(emitter, key, value)
            return
        if not self.is_array or not (is_alike or type(value) is tuple):
            raise self.refusal("This assignment")
        values = [value.get_item(emitter, name) for name in self.fields] if is_alike else value
        if len(values) != len(self.fields):
            raise self.refusal(f"Assigning {len(values)} values")
        entries = [_detached(emitter, entry) for entry in indexing.entries_of(key)]
        for name, item in zip(self.fields, values, strict=True):
            inner = [slice(None)] * self.dtype[name].ndim
            is_scalar = is_number(item) or (isinstance(item, EncodedArray) and not item.shape)
            if not (is_alike or inner or is_scalar):
                raise self.refusal("Assigning anything but a number to a field of a record")
            _assign(emitter, self.field(emitter, name), (*entries, *inner), item)

    def _is_field(self, name: str) -> bool:
        has_attributes = self.kind in (np.recarray, np.record)
        return has_attributes and name in self.fields and not hasattr(self.kind, name)

    def attribute(self, emitter: Emitter, name: str) -> Value:
        if self._is_field(name):
            return self.get_item(emitter, name)
        return super().attribute(emitter, name)

    def set_attribute(self, emitter: Emitter, name: str, value: Value) -> None:
        if not self._is_field(name):
            raise self.refusal(f"Assigning to `{name}`")
        self.set_item(emitter, name, value)

    def static_items(self, emitter: Emitter) -> Iterator[Value] | None:
        return None if self.is_array else (self.get_item(emitter, name) for name in self.fields)

    def apply(self, emitter: Emitter, operation: Operation) -> Value:
        if self.is_array and len(operation.args) == 1 and operation.args[0] is self:
            if operation.function in (np.shape, np.size, np.ndim) and not operation.kwargs:
                return self.attribute(emitter, operation.name)
            if operation.function in _LIKE and not operation.kwargs:
                return self.but(data=operation.run(self.data), is_mapped=self.kind is None)
        return super().apply(emitter, operation)


def _detached(emitter: Emitter, entry: Value) -> Value:
    """Copy an index array, which may be one of the fields that are assigned one by one."""
    is_array = isinstance(entry, Array | EncodedArray)
    return copied(emitter, as_array(emitter, entry)) if is_array else entry


def _assign(emitter: Emitter, field: Value, key: Value, value: Value) -> None:
    if isinstance(field, Array):
        indexing.set_item(emitter, field, key, value)
    else:
        field.set_item(emitter, key, value)


def _has_gaps(dtype: DType) -> bool:
    """Whether a record has bytes outside its fields. They may be the fields of another array."""
    fields = [dtype[name] for name in dtype.names or ()]
    is_filled = not fields or sum(field.itemsize for field in fields) == dtype.itemsize
    return not is_filled or any(_has_gaps(field.base) for field in fields)
