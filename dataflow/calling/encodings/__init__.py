"""Encodings: how a graph takes a value that is not a plain array, as plain arrays and constants.

An encoding is a named tuple, and so a node of the arguments' pytree. Its class is part of a call's
structure, which guards on it. The frontend turns it into a proxy, by the function that is
registered with `decodes`. Its arrays are views, so that writes reach the original.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.calling.encodings.arrays import NUMBERS, EncodedArray, encode_array, encode_scalar
from dataflow.calling.encodings.sparse import SparseMatrix, encode_sparse

_PLAIN = {int, float, bool, str, tuple, list, dict, type(None)}


def encoded(value: Any) -> EncodedArray | SparseMatrix | None:
    """Return the encoding of a value, or None if it has none."""
    kind = type(value)
    if kind in _PLAIN or (kind is np.ndarray and value.dtype in NUMBERS):
        return None
    if issubclass(kind, np.ndarray):
        return encode_array(value)
    return encode_scalar(value) if issubclass(kind, np.generic) else encode_sparse(value)
