"""cuBLAS, cuFFT and cuSOLVER through CuPy, with NumPy's results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dataflow.calling.device_arrays import import_cupy
from dataflow.errors import DeviceError

_GEMM = {"f": "sgemm", "d": "dgemm", "F": "cgemm", "D": "zgemm"}
_ILL_CONDITIONED = 2.0**26  # from here on, LAPACK decides whether a matrix is singular
_INT = 2**31  # cuBLAS counts below this


@contextmanager
def _library(name: str) -> Iterator[Any]:
    try:
        yield import_cupy()
    except (ImportError, OSError, RuntimeError) as error:
        advice = "If a library is missing, install the CUDA toolkit or `cupy-cuda13x[ctk]`."
        raise DeviceError(f"{name} failed on the CUDA device: {error}", advice=advice) from None


def matmul(out: Any, a: Any, b: Any) -> None:
    """Multiply matrices, or stacks of them that have one shape.

    cuBLAS takes matrices whose columns or rows are contiguous. Others go through a copy.
    """
    with _library("matmul") as cupy:
        if not a.size or not b.size:
            out.fill(0)
            return
        if max(*a.shape, *b.shape) >= _INT:
            cause = f"cuBLAS cannot multiply matrices of the shapes {a.shape} and {b.shape}."
            raise DeviceError(cause, advice="Multiply them in parts.")
        if not _leading(out):
            out, a, b = map(_transposed, (out, b, a))
        result = (
            out if _leading(out) else _transposed(cupy.empty(_transposed(out).shape, out.dtype))
        )
        a, b = (x if _leading(x) or _leading(_transposed(x)) else _packed(cupy, x) for x in (a, b))
        _gemm(cupy, a, b, result)
        if result is not out:
            out[...] = result


def _packed(cupy: Any, stack: Any) -> Any:
    """Copy a stack in row-major order. A matrix that it repeats is copied once."""
    distinct = tuple(slice(None if stride else 1) for stride in stack.strides[:-2])
    return cupy.broadcast_to(stack[*distinct, ...].copy(), stack.shape)


def _gemm(cupy: Any, *matrices: Any) -> None:
    """Write the products of two stacks into a third, whose columns are contiguous."""
    (a, b, out), cublas, handle = matrices, cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
    transposes = [cublas.CUBLAS_OP_N if _leading(x) else cublas.CUBLAS_OP_T for x in (a, b)]
    leading = [_leading(x) or _leading(_transposed(x)) for x in matrices]
    one, zero = np.ones((), out.dtype), np.zeros((), out.dtype)
    head = handle, *transposes, *out.shape[-2:], a.shape[-1], one.ctypes.data
    mode, name = cublas.getPointerMode(handle), _GEMM[out.dtype.char]
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    try:
        for addresses, steps, count in _batches(matrices):
            if count == 1:
                left, right, end = zip(addresses, leading, strict=True)
                getattr(cublas, name)(*head, *left, *right, zero.ctypes.data, *end)
                continue
            apart = (step // out.dtype.itemsize for step in steps)
            batches = list(zip(addresses, leading, apart, strict=True))
            ends = *batches[0], *batches[1], zero.ctypes.data, *batches[2]
            getattr(cublas, f"{name}StridedBatched")(*head, *ends, count)
    finally:
        cublas.setPointerMode(handle, mode)


def _batches(stacks: Sequence[Any]) -> Iterator[tuple[list[int], Sequence[int], int]]:
    """Divide stacks into as few evenly spaced runs as can be: their addresses, steps and length."""
    axes: list[tuple[int, list[int]]] = [(1, [0] * len(stacks))]
    for axis, extent in enumerate(stacks[0].shape[:-2]):
        steps, (outer, outer_steps) = [x.strides[axis] for x in stacks], axes[-1]
        if outer_steps == [step * extent for step in steps] and outer * extent < _INT:
            axes[-1] = outer * extent, steps
        elif extent > 1:
            axes.append((extent, steps))
    axes.sort(key=lambda axis: axis[0] * (min(axis[1]) >= 0))
    *others, (count, steps) = axes
    for position in itertools.product(*(range(extent) for extent, _ in others)):
        moved = list(zip(position, others, strict=True))
        offsets = (sum(i * own[k] for i, (_, own) in moved) for k in range(len(stacks)))
        yield [x.data.ptr + offset for x, offset in zip(stacks, offsets, strict=True)], steps, count


def _transposed(stack: Any) -> Any:
    return stack.swapaxes(-1, -2)


def _leading(matrix: Any) -> int:
    """The distance between columns, if each is contiguous and they follow one another; else 0."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    distance = across // matrix.dtype.itemsize if columns > 1 else rows
    is_contiguous = rows == 1 or down == matrix.dtype.itemsize
    return distance if is_contiguous and rows <= distance < _INT else 0


def call(callback: Any, values: Sequence[Any]) -> bool:
    """Run a callback whose routine runs on the device, on CuPy's arrays.

    False leaves it to NumPy, which alone knows what to give or raise for such input.
    """
    (args, kwargs), name = callback.arguments.assemble(values), callback.function.__name__
    with _library(name) as cupy:
        if not all(x.size for x in values if isinstance(x, cupy.ndarray)):
            return False
        if "fft" in name:
            kwargs["out"][...] = _transform(cupy, name, *args)
            return True
        if (results := _solved(cupy, name, args, kwargs)) is None:
            return False
        for output, result in zip(values[-callback.result_count :], results, strict=True):
            output[...] = result
        return True


def _transform(cupy: Any, name: str, a: Any, n: Any, axis: int, norm: str | None) -> Any:
    if name == "rfft" and a.data.ptr % (2 * a.dtype.itemsize):
        a = a.copy()  # cuFFT wants real input aligned like complex numbers
    if name == "irfft" and a.dtype.kind == "c":  # NumPy ignores these imaginary parts
        lines = (a := a.copy()).swapaxes(axis, -1)
        for k in {0, 0 if n % 2 else int(n) // 2}:
            lines[..., k : k + 1].imag.fill(0)
    return getattr(cupy.fft, name)(a, int(n), axis, norm)


def _solved(cupy: Any, name: str, args: Any, kwargs: Any) -> Sequence[Any] | None:
    import cupyx

    given = [x for x in args if isinstance(x, cupy.ndarray)]
    wide = np.result_type(*(x.dtype for x in given), np.float64)  # as NumPy computes, always
    a, *others = (x.astype(wide, copy=False) for x in given)
    if not all(cupy.isfinite(x).all() for x in (a, *others)):
        return None
    try:
        with cupyx.errstate(linalg="raise"):
            if name in ("solve", "inv", "det", "slogdet") and _is_ill_conditioned(cupy, a):
                return None
            match name:
                case "solve":
                    return [_solve(cupy, a, *others)]
                case "cholesky" if kwargs["upper"]:
                    return [_adjoint(cupy.linalg.cholesky(_adjoint(a)))]
                case "eigvalsh":
                    return [cupy.linalg.eigvalsh(a, args[1].upper())]
                case "svd":
                    return [cupy.linalg.svd(a, False, False)]
                case "slogdet":
                    return cupy.linalg.slogdet(a)
            return [getattr(cupy.linalg, name)(a)]
    except np.linalg.LinAlgError:
        return None


def _is_ill_conditioned(cupy: Any, a: Any) -> bool:
    """Whether the solution for an arbitrary right side shows that a matrix is nearly singular."""
    side = cupy.asarray(np.sin(np.arange(1, a.shape[-1] + 1)).astype(a.dtype)[:, None])
    solution, matrix = (abs(x).max(axis=(-2, -1)).get() for x in (_solve(cupy, a, side), a))
    return not (solution < _ILL_CONDITIONED / matrix).all()


def _solve(cupy: Any, a: Any, b: Any) -> Any:
    """CuPy does not broadcast stacks of matrices."""
    if b.ndim > 1:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return cupy.linalg.solve(a, b)


def _adjoint(a: Any) -> Any:
    return _transposed(a).conj()
