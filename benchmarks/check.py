"""Compares what an implementation gave with what NumPy gave."""

from typing import Any

import numpy as np


class Mismatch(Exception):
    """A value differs from NumPy's by more than rounding."""


def check(actual: Any, expected: Any, where: str) -> None:
    """Raise `Mismatch` unless structure, dtypes, shapes and values agree."""
    if expected is None:
        if actual is not None:
            raise Mismatch(f"{where} is not None")
    elif isinstance(expected, tuple):
        if not isinstance(actual, tuple) or len(actual) != len(expected):
            raise Mismatch(f"{where} is not a tuple of {len(expected)}")
        for index, item in enumerate(expected):
            check(actual[index], item, f"{where}[{index}]")
    else:
        check_array(np.asarray(actual), np.asarray(expected), where)


def check_array(actual: np.ndarray, expected: np.ndarray, where: str) -> None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Mismatch(
            f"{where} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
    close = actual == expected
    if not close.all() and np.issubdtype(expected.dtype, np.inexact):
        # Two thirds of the digits must agree. Values that cancel to nearly zero are judged by the
        # size of the median one, which an outlier cannot inflate.
        rtol = np.finfo(expected.dtype).eps ** (2 / 3)
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        close = np.isclose(actual, expected, rtol, atol, equal_nan=True)
    if not close.all():
        raise Mismatch(f"{where} differs in {np.count_nonzero(~close)} of {close.size} elements")
