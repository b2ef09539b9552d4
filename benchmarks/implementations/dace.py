"""DaCe: symbolic shapes and `auto_optimize`, calling the compiled SDFG directly.

Its matrix products need MKL or OpenBLAS with headers, and are far slower without. On Debian:
`apt install libopenblas-openmp-dev liblapacke-dev`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
from dace import float32, float64, int64
from dace.transformation.auto.auto_optimize import auto_optimize

from benchmarks.implementations import Variant, sources
from benchmarks.kernels import Kernel

N, M, K = (dace.symbol(name, int64) for name in "NMK")


def variants(kernel: Kernel) -> list[Variant]:
    return [Variant(name, jit(source)) for name, source in sources(globals(), kernel).items()]


def jit(source: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on the first call, for that call's sizes."""
    parameters = inspect.signature(source).parameters
    compiled = None
    sizes: dict[str, int] = {}

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        named = dict(zip(parameters, arguments, strict=True))
        if compiled is None:
            for name, value in named.items():
                if isinstance(value, np.ndarray):
                    symbols = map(str, parameters[name].annotation.shape)
                    sizes.update(zip(symbols, value.shape, strict=True))
            sdfg = dace.program(source).to_sdfg()
            compiled = auto_optimize(sdfg, dace.DeviceType.CPU, symbols=sizes).compile()
        return compiled(**named, **sizes)

    return call


@dace.program
def relax(old: float64[N, M], new: float64[N, M]):
    for i, j in dace.map[1 : N - 1, 1 : M - 1]:
        new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])


def jacobi_2d(u: float64[N, M], steps: int64):
    v = np.copy(u)
    for _ in range(steps // 2):
        relax(u, v)
        relax(v, u)
    if steps % 2 == 1:
        relax(u, v)
        u[:] = v


@dace.program
def diffuse(old: float64[N, M, K], new: float64[N, M, K], rate: float64):
    for i, j, k in dace.map[1 : N - 1, 1 : M - 1, 1 : K - 1]:
        centre = old[i, j, k]
        dxx = old[i - 1, j, k] - 2 * centre + old[i + 1, j, k]
        dyy = old[i, j - 1, k] - 2 * centre + old[i, j + 1, k]
        dzz = old[i, j, k - 1] - 2 * centre + old[i, j, k + 1]
        new[i, j, k] = centre + rate * (dxx + dyy + dzz)


def heat_3d(u: float64[N, M, K], rate: float64, steps: int64):
    v = np.copy(u)
    for _ in range(steps // 2):
        diffuse(u, v, rate)
        diffuse(v, u, rate)
    if steps % 2 == 1:
        diffuse(u, v, rate)
        u[:] = v


def wave_packet(x: float64[N], t: float64[N], wavenumber: float64, speed: float64):
    offset = x - speed * t
    return np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t)


def softmax(x: float32[N, M]):
    out = np.empty_like(x)
    for i in dace.map[0:N]:
        peak = x[i, 0]
        for j in range(M):
            peak = max(peak, x[i, j])
        total = np.float32(0)
        for j in range(M):
            out[i, j] = np.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(M):
            out[i, j] /= total
    return out


def descent_step(a: float64[N, M], b: float64[N], x: float64[M]):
    gradient = (a @ x - b) @ a
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def dense_layer(x: float64[N, K], weights: float64[K, M], bias: float64[M]):
    return np.maximum(x @ weights + bias, 0.0)


def pairwise_distances(p: float64[N, K], q: float64[M, K]):
    out = np.empty((N, M), dtype=np.float64)
    for i, j in dace.map[0:N, 0:M]:
        total = 0.0
        for k in range(K):
            total += (p[i, k] - q[j, k]) ** 2
        out[i, j] = np.sqrt(total)
    return out


def edit_distances(a: int64[N], b: int64[M]):
    d = np.empty((N + 1, M + 1), dtype=np.int64)
    for j in range(M + 1):
        d[0, j] = j
    for i in range(N):
        d[i + 1, 0] = i + 1
        for j in range(M):
            best = min(d[i, j + 1] + 1, d[i, j] + (a[i] != b[j]))
            d[i + 1, j + 1] = min(best, d[i + 1, j] + 1)
    return d
