"""Loads and stores swapped or unaligned numbers, which lie as words along a last axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from dataflow.calling.encodings.arrays import direct_dtype, word_size
from dataflow.frontend.core.emitter import Emitter
from dataflow.frontend.core.values import Array, DType
from dataflow.frontend.numpy.primitives.elementwise import stretch, tabulate
from dataflow.ir import nodes as n
from dataflow.ir.expr import apply, cast, constant
from dataflow.ir.index import Index
from dataflow.ir.memory import Memlet, Shape
from dataflow.ir.term import Expr


def loaded_dtype(dtype: DType) -> DType:
    """Return the dtype of the IR in which the elements of a dtype are computed."""
    return direct_dtype(np.dtype(dtype.newbyteorder("=").str))


def _shifted(bits: Expr, places: int) -> Expr:
    """Shift left by a number of bytes, or right if that is negative."""
    name = "left_shift" if places > 0 else "right_shift"
    return apply(name, bits, constant(8 * abs(places), bits.dtype)) if places else bits


def _either(terms: Sequence[Expr]) -> Expr:
    return reduce(partial(apply, "bitwise_or"), terms)


def _swapped(bits: Expr) -> Expr:
    """Reverse the bytes of an unsigned integer. C compilers make one instruction of this."""
    size = bits.dtype.itemsize
    masked = (apply("bitwise_and", bits, constant(255 << 8 * k, bits.dtype)) for k in range(size))
    return _either([_shifted(byte, size - 1 - 2 * k) for k, byte in enumerate(masked)])


def _reinterpreted(value: Expr, dtype: DType) -> Expr:
    is_float = "f" in (value.dtype.kind, dtype.kind)
    return apply("bitcast", value, dtype=dtype) if is_float else cast(value, dtype)


def _joined(words: Sequence[Expr], dtype: DType) -> Expr:
    """Assemble a number from its words."""
    if dtype.kind == "c":
        part, half = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}"), len(words) // 2
        return apply("complex", _joined(words[:half], part), _joined(words[half:], part))
    unsigned, step = np.dtype(f"u{dtype.itemsize}"), words[0].dtype.itemsize
    bits = _either([_shifted(cast(word, unsigned), k * step) for k, word in enumerate(words)])
    return _reinterpreted(bits if dtype.isnative else _swapped(bits), loaded_dtype(dtype))


def _split(value: Expr, dtype: DType, word: DType) -> list[Expr]:
    """Invert `_joined`."""
    if dtype.kind == "c":
        part = np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")
        return [x for name in ("real", "imag") for x in _split(apply(name, value), part, word)]
    bits = _reinterpreted(value, np.dtype(f"u{dtype.itemsize}"))
    bits = bits if dtype.isnative else _swapped(bits)
    return [cast(_shifted(bits, -k), word) for k in range(0, dtype.itemsize, word.itemsize)]


def _words_at(words: Memlet, index: Shape, dtype: DType) -> list[Memlet]:
    count = dtype.itemsize // words.dtype.itemsize
    return [words.at((*index, Index.of(k))) for k in range(count)]


def element(words: Array, dtype: DType, index: Shape = ()) -> Expr:
    """Return the number at an index."""
    return _joined(_words_at(words.memlet, index, dtype), dtype)


def _order(emitter: Emitter, words: Array) -> list[int]:
    return [k for k in emitter.axis_order(words.ndim, [words]) if k < words.ndim - 1]


def load(emitter: Emitter, words: Array, dtype: DType) -> Array:
    """Emit a new array of the numbers, with the same order of axes."""
    read = partial(element, words, dtype)
    return tabulate(emitter, words.shape[:-1], loaded_dtype(dtype), read, _order(emitter, words))


def store(emitter: Emitter, words: Array, dtype: DType, source: Array | Expr) -> None:
    """Emit a store of one number, or of an array that broadcasts and lies in other memory."""
    target, shape = emitter.for_writing(words), words.shape[:-1]
    spread = stretch(emitter, source.memlet, shape) if isinstance(source, Array) else None

    def write(index: Shape) -> None:
        value = spread.at(index) if spread else source
        assert isinstance(value, Expr)
        parts = _split(emitter.let(value), dtype, words.dtype)
        for place, part in zip(_words_at(target, index, dtype), parts, strict=True):
            emitter.emit(n.Tasklet(place, part))

    emitter.map(shape, write, _order(emitter, words))


def as_words(emitter: Emitter, array: Array, dtype: DType, word: DType | None = None) -> Array:
    """Emit new words that hold an array's numbers in a dtype, with the same order of axes."""
    word = np.dtype(f"u{word_size(dtype)}") if word is None else word
    shape = (*array.shape, Index.of(dtype.itemsize // word.itemsize))
    words = emitter.allocate(word, shape, [*emitter.axis_order(array.ndim, [array]), array.ndim])
    store(emitter, words, dtype, array)
    return words
