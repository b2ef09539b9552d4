"""What is known of the calls to NumPy: which only solve, and which a GPU's libraries can make."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataflow.ir.pytree import Static

# The label of a nested graph that has LAPACK redo the ill-conditioned results of an elimination.
RECHECK = "lapack_recheck"
_SOLVERS = (np.linalg.solve, np.linalg.inv, np.linalg.det)
# Not eigh, qr or svd, whose vectors may differ in sign, nor those that decide a rank.
_ON_CUDA = (
    *(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft),
    *(np.linalg.solve, np.linalg.inv, np.linalg.det, np.linalg.slogdet),
    *(np.linalg.cholesky, np.linalg.eigvalsh),
)


def is_solver(callback: Any) -> bool:
    """Whether a HostCall with this callback is `solve`, `inv` or `det`, which change no state."""
    return any(getattr(callback, "function", None) is solver for solver in _SOLVERS)


def has_device_form(callback: Any, target: str) -> bool:
    """Whether a HostCall with this callback works on device memory, and so needs no Move."""
    if target != "cuda":
        return False
    function = getattr(callback, "function", None)
    if function is np.linalg.svd and hasattr(callback, "arguments"):
        _, _, compute_uv, hermitian = callback.arguments.structure.items[0].items
        return compute_uv == hermitian == Static(False)
    return hasattr(callback, "arguments") and any(function is known for known in _ON_CUDA)
