"""Encodes NumPy's arrays and scalars whose class or dtype the IR lacks, and restores results."""

from __future__ import annotations

import ast
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dataflow.ir.pytree import is_library

DType = np.dtype[Any]
NUMBERS = frozenset(map(np.dtype, "?bBhHiIlLqQefdFD"))  # the dtypes of the IR
_COUNT = np.dtype(np.int64)
_LONGEST_WORD = 8  # bytes
# What Python puts in a class whose body is empty.
_IMPLICIT = {"__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__"}
_IMPLICIT |= {"__firstlineno__", "__static_attributes__", "__slotnames__"}


class EncodedArray(NamedTuple):
    """An array or a scalar of NumPy's, as a plain view of its memory.

    If the IR can hold an element, `data` has the dtype `direct_dtype`. Otherwise it has one more
    axis, along which the bytes of each element lie as unsigned little-endian words.
    """

    kind: type
    dtype: str  # as text, since the names in a dtype object can be changed
    is_mapped: bool  # whether it is a memmap with a file, which a copy of one is not
    data: Any


class _Origin:
    """The `base` of an encoding's data, by which a view of that leads back to the original."""

    def __init__(self, original: Any, data: Any) -> None:
        self.original = original  # which keeps the memory alive
        self.__array_interface__ = data.__array_interface__


def direct_dtype(dtype: DType) -> DType:
    """Return int64 for dates and durations in the machine's byte order, and else the dtype."""
    return _COUNT if dtype.kind in "mM" and dtype.isnative else dtype


def is_encodable(dtype: DType) -> bool:
    """Whether a dtype is of numbers, times or records, in either byte order."""
    if dtype.hasobject or dtype.metadata or not dtype.itemsize:
        return False
    return bool(dtype.names) or dtype.kind in "mM" or dtype.newbyteorder("=") in NUMBERS


def word_size(dtype: DType) -> int:
    """Return the size of the longest word of which every number in a dtype is made up."""
    dtype = dtype.base
    if dtype.fields is None:
        return math.gcd(_LONGEST_WORD, dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize)
    sizes = (math.gcd(word_size(field), offset) for field, offset, *_ in dtype.fields.values())
    return math.gcd(_LONGEST_WORD, dtype.itemsize, *sizes)


def dtype_text(dtype: DType) -> str:
    """Spell a dtype as a literal. The `np.record` in a recarray's dtype is left to its class."""
    return str(np.dtype((np.void, dtype))) if dtype.names else repr(dtype.str)


def parsed_dtype(text: str) -> DType:
    return np.dtype(ast.literal_eval(text))


@lru_cache(256)
def _storage(dtype: DType, is_aligned_struct: bool) -> tuple[str, DType] | None:
    """Return a dtype's text and the dtype of its data. Equal dtypes may differ in the flag."""
    try:
        if not is_encodable(dtype) or parsed_dtype(text := dtype_text(dtype)) != dtype:
            return None
    except (ValueError, SyntaxError):  # a title or a nested class is no literal
        return None
    direct = direct_dtype(dtype)
    return text, direct if direct in NUMBERS else np.dtype(f"u{word_size(dtype)}")


def _is_modelled(kind: type) -> bool:
    """Whether a class is one of NumPy's that is modelled, or a subclass that defines nothing."""
    if kind in (np.ndarray, np.memmap, np.recarray):
        return True
    own = (base for base in kind.__mro__ if base not in (np.ndarray, object))
    return all(vars(base).keys() <= _IMPLICIT and not is_library(base) for base in own)


def encode_array(array: Any) -> EncodedArray | None:
    """Encode a memmap, a recarray, or an array of a class that changes no behaviour."""
    kind = type(array)
    if not _is_modelled(kind):
        return None
    dtype = array.dtype
    if (kind is np.recarray) != (dtype.type is np.record):
        return None
    if not (storage := _storage(dtype, dtype.isalignedstruct)):
        return None
    text, stored = storage
    plain = np.asarray(array)
    data = (plain if stored == direct_dtype(dtype) else plain[..., None]).view(stored)
    if not data.flags.aligned:
        data = plain[..., None].view(np.uint8)
    is_mapped = kind is np.memmap and array._mmap is not None
    return EncodedArray(kind, text, is_mapped, np.asarray(_Origin(array, data)))


def encode_scalar(scalar: Any) -> EncodedArray | None:
    """Encode a date or a duration as its count of units."""
    if type(scalar) not in (np.datetime64, np.timedelta64):
        return None
    return EncodedArray(type(scalar), dtype_text(scalar.dtype), False, scalar.view(_COUNT))


def restored(kind: type, text: str, data: Any) -> Any:
    """Invert an encoding, for a result. All of an argument comes back as that argument."""
    dtype, origin = parsed_dtype(text), data
    while not (origin is None or type(origin) is _Origin):
        origin = getattr(origin, "base", None)
    if data.dtype == direct_dtype(dtype):
        array = np.asarray(data).view(dtype)
    else:
        is_adjacent = data.strides[-1] == data.itemsize or data.shape[-1] == 1
        array = (data if is_adjacent else data.copy()).view(dtype)[..., 0]
    if issubclass(kind, np.generic):
        return (array.view(np.recarray) if kind is np.record else array)[()]
    if not _is_modelled(kind):  # a saved graph may name any class
        raise TypeError(f"a graph cannot return a {kind.__name__}")
    array = array.view(kind)
    if origin and kind is type(origin.original):
        original: Any = origin.original
        if array.__array_interface__ == original.__array_interface__:
            return original
        array.__array_finalize__(original)  # a memmap's view knows its file
    return array
