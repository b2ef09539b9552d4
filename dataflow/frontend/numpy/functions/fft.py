"""np.fft.

Each axis is transformed by a call to NumPy, or inside a map by a compiled Stockham FFT.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dataflow.frontend.core import host_calls
from dataflow.frontend.numpy.primitives.intrinsics import call_python, decided, static
from dataflow.frontend.registry import implements

_OPPOSITE: Any = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(function: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """Apply one of fft, ifft, rfft and irfft along an axis."""
    a, axis = np.asarray(a), static(axis, "An axis")
    if n is None:
        n = 2 * (a.shape[axis] - 1) if function is np.fft.irfft else a.shape[axis]
    # Use a guard where possible: a map must run in order if it may raise two kinds of error.
    if not decided(n > 0):
        raise ValueError("Invalid number of FFT data points specified.")
    if norm not in _OPPOSITE:
        raise ValueError('Invalid norm value; should be "backward", "ortho" or "forward".')
    if function is np.fft.rfft and np.iscomplexobj(a):
        raise TypeError("rfft takes real numbers")
    shape = list(a.shape)
    shape[axis] = n // 2 + 1 if function is np.fft.rfft else n
    dtype = np.result_type(a.real, 1.0) if function is np.fft.irfft else np.result_type(a, 1j)
    out = np.empty_like(a, dtype, shape=shape)
    if host_calls.in_map():
        _expanded(function, np.moveaxis(out, axis, -1), np.moveaxis(a, axis, -1), n, norm)
    else:
        call_python(function, (a, n, axis, norm), {"out": out}, changes=(out,))
    return out


def _expanded(function: Any, out: Any, a: Any, n: Any, norm: Any) -> None:
    """Transform the last axis in compiled code, with NumPy's padding and scaling."""
    is_inverse = function is np.fft.ifft or function is np.fft.irfft
    x = np.zeros((*a.shape[:-1], n), complex)
    for k in range(min(a.shape[-1], n // 2 + 1 if function is np.fft.irfft else n, n)):
        # The mirrored frequencies are conjugates, which only double the real part.
        x[..., k] = a[..., k] * (2 if function is np.fft.irfft and 0 < 2 * k < n else 1)
    x = _stockham(x, 1 if is_inverse else -1)
    scale = 1 / np.sqrt(n) if norm == "ortho" else 1 / n if (norm == "forward") != is_inverse else 1
    for k in range(min(out.shape[-1], n)):
        out[..., k] = (x[..., k].real if function is np.fft.irfft else x[..., k]) * scale


def _stockham(x: Any, sign: int) -> Any:
    """Transform the last axis by a mixed-radix Stockham FFT, one pass for each prime factor.

    Between passes, `x[k * stride + j]` is frequency k of the input's elements `j::stride`.
    """
    n = x.shape[-1]
    roots = np.exp(np.arange(n) * (sign * 2 * np.pi / n) * 1j)
    stride, radix = np.int64(n), np.int64(2)
    while stride > 1:
        while stride % radix:
            radix = radix + 1
        stride = stride // radix
        merged = np.zeros_like(x)
        for i in range(n):
            j = i % stride
            for q in range(radix):
                source = int((i - j) * radix + q * stride + j) % n
                merged[..., i] = merged[..., i] + x[..., source] * roots[int((i - j) * q) % n]
        x = merged
    return x


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.fft.irfft(np.conjugate(a), n, axis, _OPPOSITE.get(norm, norm))


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(np.fft.rfft(a, n, axis, _OPPOSITE.get(norm, norm)))


def _along_many(last: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    """Transform several axes: the last by `last`, and the others by its complex counterpart."""
    a = np.asarray(a)
    if axes is None:
        axes = range(-a.ndim if s is None else -len(s), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    other = np.fft.fft if last is np.fft.fft or last is np.fft.rfft else np.fft.ifft
    places = list(range(len(axes)))
    for k in places if last is np.fft.irfft else places[::-1]:
        n = None if s is None else s[k]
        if n is not None:
            n = a.shape[axes[k]] if n == -1 else n
        a = _transform(last if k == len(axes) - 1 else other, a, n, axes[k], norm)
    return a


def _along_two(last: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _along_many(last, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _function in (("", _transform), ("2", _along_two), ("n", _along_many)):
        implements(getattr(np.fft, _name + _suffix))(partial(_function, getattr(np.fft, _name)))


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    k = _frequencies(n, n)
    return np.where(k < (n + 1) // 2, k, k - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return _frequencies(n, n // 2 + 1) * (1.0 / (n * d))


def _frequencies(n: Any, count: Any) -> Any:
    if not isinstance(n, (int, np.integer)):
        raise ValueError("n should be an integer")
    return np.arange(count)


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    x = np.asarray(x)
    chosen = [axes] if isinstance(axes, int) else range(x.ndim) if axes is None else axes
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], tuple(chosen))


implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))
