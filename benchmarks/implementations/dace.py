"""DaCe: symbolic shapes and `auto_optimize`, calling the compiled SDFG directly.

Its matrix products need MKL or OpenBLAS with headers, and are far slower without. On Debian:
`apt install libopenblas-openmp-dev liblapacke-dev`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
from dace import complex128, float32, float64, int32, int64, uint8
from dace.transformation.auto.auto_optimize import auto_optimize

from benchmarks.implementations import Outcome, Variant, latest_grid, sources, with_draws
from benchmarks.kernels import Arguments, Kernel

N, M, K, P, Q, R = (dace.symbol(name, int64) for name in "NMKPQR")

# Sums may be reordered, and so vectorised, as they may in Numba. NaN and infinity still behave.
dace.Config.append("compiler", "cpu", "args", value=" -fassociative-math")

# `auto_optimize` gives these atomic updates, or threads for a tiny loop.
ALSO_SERIAL = {"deposit_charge", "page_rank", "kalman_filter", "radial_profile", "ising_sweeps"}


def variants(kernel: Kernel) -> list[Variant]:
    def outcome(result: Any, arguments: Arguments) -> Outcome:
        if kernel.name == "wave_2d":
            result = latest_grid(*arguments)
        if kernel.name == "sigma_clip":  # DaCe returns only arrays
            result = tuple(result)
        if kernel.name == "julia_set":
            plane, a, b, steps = arguments
            arguments = plane, complex(a, b), steps
        return result, arguments

    def prepare(arguments: Arguments) -> Arguments:
        if kernel.name == "julia_set":  # a complex scalar does not reach DaCe's code intact
            plane, c, steps = arguments
            return plane, c.real, c.imag, steps
        return arguments

    found = sources(globals(), kernel)
    return [
        with_draws(kernel, Variant(f"{name}, {mode}", jit(source, mode), prepare, outcome))
        for name, source in found.items()
        for mode in ("parallel", "serial")
        if mode == "parallel" or name in ALSO_SERIAL
    ]


def jit(source: Callable[..., Any], mode: str) -> Callable[..., Any]:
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
            if mode == "parallel":
                auto_optimize(sdfg, dace.DeviceType.CPU, symbols=sizes)
            else:
                sdfg.specialize(sizes)
                for node, _ in sdfg.all_nodes_recursive():
                    if isinstance(node, dace.nodes.MapEntry):
                        node.schedule = dace.ScheduleType.Sequential
            compiled = sdfg.compile()
        return compiled(**named, **sizes)

    return call


# Deep learning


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


def dense_layer(x: float64[N, K], weights: float64[K, M], bias: float64[M]):
    return np.maximum(x @ weights + bias, 0.0)


def layer_norm(x: float32[N, M, K], update: float32[N, M, K], gain: float32[K], bias: float32[K]):
    h = np.empty_like(x)
    for b, t in dace.map[0:N, 0:M]:
        total = np.float32(0)
        for k in range(K):
            h[b, t, k] = x[b, t, k] + update[b, t, k]
            total += h[b, t, k]
        mean = total / np.float32(K)
        squares = np.float32(0)
        for k in range(K):
            squares += (h[b, t, k] - mean) * (h[b, t, k] - mean)
        scale = np.float32(1 / np.sqrt(squares / K + 1e-5))
        for k in range(K):
            h[b, t, k] = gain[k] * (h[b, t, k] - mean) * scale + bias[k]
    return h


def convolution(images: float32[N, M, K, P], weights: float32[R, R, P, Q], bias: float32[Q]):
    out = np.empty((N, M - R + 1, K - R + 1, Q), dtype=np.float32)
    # Gathering an image's windows makes it one product for BLAS.
    windows = np.empty(((M - R + 1) * (K - R + 1), R * R * P), dtype=np.float32)
    matrix = np.reshape(weights, (R * R * P, Q))
    for b in range(N):
        for i, j, di, dj, c in dace.map[0 : M - R + 1, 0 : K - R + 1, 0:R, 0:R, 0:P]:
            windows[i * (K - R + 1) + j, (di * R + dj) * P + c] = images[b, i + di, j + dj, c]
        product = windows @ matrix
        for i, j, f in dace.map[0 : M - R + 1, 0 : K - R + 1, 0:Q]:
            out[b, i, j, f] = max(product[i * (K - R + 1) + j, f] + bias[f], np.float32(0))
    return out


# Dynamic programming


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


def shortest_paths(lengths: int32[N, N]):
    d = np.copy(lengths)
    first, onward = np.empty(N, dtype=np.int32), np.empty(N, dtype=np.int32)
    for k in range(N):
        first[:] = d[:, k]
        onward[:] = d[k, :]
        for i, j in dace.map[0:N, 0:N]:
            d[i, j] = min(d[i, j], first[i] + onward[j])
    return d


def search_tree_costs(frequency: float64[N]):
    cost = np.zeros((N + 1, N + 1), dtype=np.float64)
    for i in range(N - 1, -1, -1):
        weight = 0.0
        for j in range(i + 1, N + 1):
            weight += frequency[j - 1]
            best = cost[i + 1, j]
            for root in range(i + 1, j):
                best = min(best, cost[i, root] + cost[root + 1, j])
            cost[i, j] = best + weight
    return cost


# Images


def zigzag_scan(coefficients: float32[N, M], order: int64[K], scale: float32[K]):
    out = np.empty(((N // 8) * (M // 8), K), dtype=np.float32)
    down, across = order >> 3, order & 7
    for i, j in dace.map[0 : N // 8, 0 : M // 8]:
        for k in range(K):
            out[i * (M // 8) + j, k] = coefficients[8 * i + down[k], 8 * j + across[k]] * scale[k]
    return out


def julia_set(plane: complex128[N, M], a: float64, b: float64, steps: int64):
    counts = np.empty((N, M), dtype=np.int64)
    for i, j in dace.map[0:N, 0:M]:
        x, y, count = np.real(plane[i, j]), np.imag(plane[i, j]), np.int64(0)
        for _ in range(steps):
            if x * x + y * y >= 4:
                break
            next_x = x * x - y * y + a
            y = 2 * x * y + b
            x = next_x
            count += 1
        counts[i, j] = count
    return counts


def julia_set__rows(plane: complex128[N, M], a: float64, b: float64, steps: int64):
    counts = np.zeros((N, M), dtype=np.int64)
    z = np.copy(plane)
    xs, ys = np.real(z), np.imag(z)
    for i in dace.map[0:N]:
        # A whole row takes each step, so that it is vectorised. A point that escapes stays out.
        for _ in range(steps):
            for j in range(M):
                xx, yy = xs[i, j] * xs[i, j], ys[i, j] * ys[i, j]
                counts[i, j] = counts[i, j] + np.int64(xx + yy < 4)
                ys[i, j] = 2 * xs[i, j] * ys[i, j] + b
                xs[i, j] = xx - yy + a
    return counts


# Linear algebra


def descent_step(a: float64[N, M], b: float64[N], x: float64[M]):
    gradient = (a @ x - b) @ a
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def rank_two_update(
    jacobian: float64[N, M],
    u: float64[N],
    v: float64[M],
    p: float64[N],
    q: float64[M],
    x: float64[M],
):
    for i, j in dace.map[0:N, 0:M]:
        jacobian[i, j] = jacobian[i, j] + u[i] * v[j] - p[i] * q[j]
    return (jacobian @ x) @ jacobian


def covariance(data: float64[N, M]):
    centred = data - np.ones(N, dtype=np.float64) @ data / N
    return centred.T @ centred / (N - 1)


def cholesky(a: float64[N, N]):
    lower = np.zeros_like(a)
    column = np.empty(N, dtype=np.float64)
    for j in range(N):
        for i in dace.map[j:N]:
            total = 0.0
            for k in range(j):
                total += lower[i, k] * lower[j, k]
            column[i] = a[i, j] - total
        pivot = np.sqrt(column[j])
        for i in dace.map[j:N]:
            lower[i, j] = column[i] / pivot
    return lower


def ridge_regression(x: float64[N, M], y: float64[N], penalty: float64):
    gram = x.T @ x
    for j in range(M):
        gram[j, j] += penalty
    moments, column = np.zeros((M, 2), dtype=np.float64), y @ x  # `solve` fails on one column
    moments[:, 0] = column
    return np.linalg.solve(gram, moments)[:, 0]


def low_rank_product(
    u: float64[N, R],
    v: float64[K, R],
    b: float64[K, M],
    c: float64[N, M],
    alpha: float64,
    beta: float64,
):
    return alpha * (u @ (v.T @ b)) + beta * c


def kalman_filter(
    readings: float64[M],
    transition: float64[N, N],
    sensor: float64[N],
    process_noise: float64[N, N],
    sensor_noise: float64,
):
    x, predicted, cross = np.zeros_like(sensor), np.empty_like(sensor), np.empty_like(sensor)
    p, half = np.identity(N), np.empty_like(transition)
    track = np.empty((M, N), dtype=np.float64)
    for t in range(M):
        variance, surprise = sensor_noise + 0.0, readings[t] + 0.0
        for i in range(N):
            predicted[i] = 0.0
            for j in range(N):
                predicted[i] += transition[i, j] * x[j]
                half[i, j] = 0.0
                for k in range(N):
                    half[i, j] += transition[i, k] * p[k, j]
        for i in range(N):
            cross[i] = 0.0
            for j in range(N):
                p[i, j] = process_noise[i, j]
                for k in range(N):
                    p[i, j] += half[i, k] * transition[j, k]
                cross[i] += p[i, j] * sensor[j]
            variance += sensor[i] * cross[i]
            surprise -= sensor[i] * predicted[i]
        for i in range(N):
            gain = cross[i] / variance
            x[i] = predicted[i] + gain * surprise
            track[t, i] = x[i]
            for j in range(N):
                p[i, j] -= gain * cross[j]
    return track


def portfolio_weights(covariances: float64[N, M, M], returns: float64[N, M]):
    x = np.copy(returns)
    for day in dace.map[0:N]:
        a = np.empty((M, M), dtype=np.float64)  # `solve` takes no stacks
        a[:] = covariances[day]
        for k in range(M):
            inverse = 1 / a[k, k]
            for i in range(k + 1, M):
                factor = a[k, i] * inverse
                for j in range(i, M):
                    a[i, j] = a[i, j] - factor * a[k, j]
                x[day, i] = x[day, i] - factor * x[day, k]
        total = 0.0
        for k in range(M - 1, -1, -1):
            known = 0.0
            for j in range(k + 1, M):
                known += a[k, j] * x[day, j]
            x[day, k] = (x[day, k] - known) / a[k, k]
            total += abs(x[day, k])
        for k in range(M):
            x[day, k] = x[day, k] / total
    return x


def mass_matrix_product(u: float64[N, M, K], basis: float64[K, P], weights: float64[N, P]):
    at_points = np.reshape(u, (N * M, K)) @ basis
    for e, f, p in dace.map[0:N, 0:M, 0:P]:
        at_points[e * M + f, p] = at_points[e * M + f, p] * weights[e, p]
    return np.reshape(at_points @ basis.T, (N, M, K))


# Particles


def pairwise_distances(p: float64[N, K], q: float64[M, K]):
    out = np.empty((N, M), dtype=np.float64)
    for i, j in dace.map[0:N, 0:M]:
        total = 0.0
        for k in range(K):
            total += (p[i, k] - q[j, k]) ** 2
        out[i, j] = np.sqrt(total)
    return out


def n_body(
    position: float64[N, K], velocity: float64[N, K], mass: float64[N], dt: float64, steps: int64
):
    for _ in range(steps):
        for i in dace.map[0:N]:
            ax, ay, az = 0.0, 0.0, 0.0
            for j in range(N):
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                squared = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (squared * np.sqrt(squared))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            velocity[i, 0] = velocity[i, 0] + dt * ax
            velocity[i, 1] = velocity[i, 1] + dt * ay
            velocity[i, 2] = velocity[i, 2] + dt * az
        position += dt * velocity


def deposit_charge(x: float64[N], y: float64[N], charge: float64[N], grid: float64[M, K]):
    for k in range(N):
        i, j = np.int64(x[k]), np.int64(y[k])
        fx, fy = x[k] - np.floor(x[k]), y[k] - np.floor(y[k])
        grid[i, j] += charge[k] * (1 - fx) * (1 - fy)
        grid[i + 1, j] += charge[k] * fx * (1 - fy)
        grid[i, j + 1] += charge[k] * (1 - fx) * fy
        grid[i + 1, j + 1] += charge[k] * fx * fy


def nearest_neighbours(queries: float64[N, K], points: float64[M, K], values: float64[M]):
    out = np.empty(N, dtype=np.float64)
    for i in dace.map[0:N]:
        best, chosen = np.empty(8, dtype=np.float64), np.empty(8, dtype=np.float64)
        for k in range(8):
            best[k] = 1e300
            chosen[k] = 0.0
        for j in range(M):
            squared = 0.0
            for k in range(K):
                squared += (queries[i, k] - points[j, k]) ** 2
            if squared < best[7]:
                best[7] = squared
                chosen[7] = values[j]
                for k in range(7, 0, -1):
                    if squared < best[k - 1]:
                        best[k] = best[k - 1]
                        chosen[k] = chosen[k - 1]
                        best[k - 1] = squared
                        chosen[k - 1] = values[j]
        total = 0.0
        for k in range(8):
            total += chosen[k]
        out[i] = total / 8
    return out


def radial_profile(x: float64[N], y: float64[N], speed: float64[N]):
    least, most = 1e300, 0.0
    for i in range(N):
        squared = x[i] * x[i] + y[i] * y[i]
        least = min(least, squared)
        most = max(most, squared)
    low = np.sqrt(least)
    scale = 64 / (np.sqrt(most) - low)
    counts, totals = np.zeros(64, dtype=np.int64), np.zeros(64, dtype=np.float64)
    for i in range(N):
        ring = np.int64(min((np.sqrt(x[i] * x[i] + y[i] * y[i]) - low) * scale, 63.0))
        counts[ring] += 1
        totals[ring] += speed[i]
    return counts, totals / np.maximum(counts, 1)


def ising_sweeps(spins: int64[N, M], beta: float64, draws: float64[K, N, M]):
    chance = np.empty(9, dtype=np.float64)
    for k in range(9):
        chance[k] = 1 / (1 + np.exp(-2 * beta * (k - 4)))
    for sweep in range(K):
        for i in range(N):
            for j in range(M):
                vertical = spins[(i + N - 1) % N, j] + spins[(i + 1) % N, j]
                place = vertical + spins[i, (j + M - 1) % M] + spins[i, (j + 1) % M] + 4
                spins[i, j] = 2 * np.int64(draws[sweep, i, j] < chance[place]) - 1


# Signals


def wave_packet(x: float64[N], t: float64[N], wavenumber: float64, speed: float64):
    offset = x - speed * t
    return np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t)


def fir_filter(x: float64[N], taps: float64[K]):
    y = np.empty(N - K + 1, dtype=np.float64)
    for i in dace.map[0 : N - K + 1]:
        total = 0.0
        for k in range(K):
            total += taps[k] * x[i + k]
        y[i] = total
    return y


def recursive_filter(x: float64[N, M], b: float64[K], a: float64[K]):
    y = np.empty_like(x)
    for c in dace.map[0:N]:
        y[c, 0] = 0.0
        y[c, 1] = 0.0
        for t in range(2, M):
            forward = b[0] * x[c, t] + b[1] * x[c, t - 1] + b[2] * x[c, t - 2]
            y[c, t] = forward - a[2] * y[c, t - 2] - a[1] * y[c, t - 1]
    return y


def sigma_clip(x: float64[N], width: float64, rounds: int64):
    level, noise = 0.0, 1e300
    for _ in range(rounds + 1):
        total, count, squares = 0.0, 0.0, 0.0
        for i in range(N):
            good = np.float64(abs(x[i] - level) < width * noise)
            total += good * x[i]
            count += good
        mean = total / count
        for i in range(N):
            good = np.float64(abs(x[i] - level) < width * noise)
            squares += good * (x[i] - mean) ** 2
        level = mean
        noise = np.sqrt(squares / count)
    x[:] = np.where(np.abs(x - level) >= width * noise, level, x)
    out = np.empty(2, dtype=np.float64)
    out[0] = level
    out[1] = noise
    return out


def periodogram(times: float64[N], values: float64[N], frequencies: float64[M]):
    power = np.empty_like(frequencies)
    for f in dace.map[0:M]:
        real, imaginary = 0.0, 0.0
        for k in range(N):
            phase = -2 * np.pi * frequencies[f] * times[k]
            real += values[k] * np.cos(phase)
            imaginary += values[k] * np.sin(phase)
        power[f] = (real**2 + imaginary**2) / N
    return power


def spectrogram(x: float64[N], window: float64[M]):
    # DaCe's FFT on a CPU is a plain DFT of one vector. As a product, all the frames go to BLAS.
    waves = np.empty((M, M + 2), dtype=np.float64)
    for j, k in dace.map[0:M, 0 : M // 2 + 1]:
        angle = 2 * np.pi / M * (j * k % M)
        waves[j, 2 * k] = window[j] * np.cos(angle)
        waves[j, 2 * k + 1] = window[j] * np.sin(angle)
    frames = np.empty((2 * N // M - 1, M), dtype=np.float64)
    for i, j in dace.map[0 : 2 * N // M - 1, 0:M]:
        frames[i, j] = x[i * (M // 2) + j]
    spectra = frames @ waves
    power = np.empty((2 * N // M - 1, M // 2 + 1), dtype=np.float64)
    for i, k in dace.map[0 : 2 * N // M - 1, 0 : M // 2 + 1]:
        power[i, k] = spectra[i, 2 * k] ** 2 + spectra[i, 2 * k + 1] ** 2
    return power


def calibrate(readings: float64[N], knots: float64[M], levels: float64[M]):
    slopes = (levels[1:] - levels[:-1]) / (knots[1:] - knots[:-1])
    out = np.empty_like(readings)
    for i in dace.map[0:N]:
        x = min(max(readings[i], knots[0]), knots[M - 1])
        # The search has no branch that depends on the reading.
        k, size = np.int64(0), np.int64(M - 1)
        while size > 1:
            half = size >> 1
            middle = k + half
            k += half * np.int64(knots[middle] <= x)
            size -= half
        out[i] = levels[k] + slopes[k] * (x - knots[k])
    return out


def first_alarms(readings: float64[N, M], limits: float64[N]):
    out = np.empty(N, dtype=np.int64)
    for i in dace.map[0:N]:
        out[i] = -1
        for j in range(M):
            if readings[i, j] > limits[i]:
                out[i] = j
                break
    return out


def scramble(data: uint8[N], state: int64):
    out, shifted = np.empty_like(data), state + 0
    for i in range(N):
        byte, scrambled = np.int64(data[i]), np.int64(0)
        for k in range(8):
            bit = ((byte >> k) ^ (shifted >> 17) ^ (shifted >> 22)) & 1
            shifted = ((shifted << 1) | bit) & 0x7FFFFF
            scrambled = scrambled | (bit << k)
        out[i] = scrambled
    return out


# Sparse


def csr_product(starts: int64[N], columns: int32[K], values: float64[K], x: float64[M]):
    y = np.empty(N - 1, dtype=np.float64)
    for i in dace.map[0 : N - 1]:
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def page_rank(
    sources: int64[M], targets: int64[M], rank: float64[N], damping: float64, steps: int64
):
    degree, out = np.zeros_like(rank), np.copy(rank)
    for e in range(M):
        degree[sources[e]] += 1
    for _ in range(steps):
        share = out / degree
        received = np.zeros_like(rank)
        for e in range(M):
            received[targets[e]] += share[sources[e]]
        out[:] = (1 - damping) / N + damping * received
    return out


def centre_rows(values: float64[M], counts: int64[N]):
    starts, out = np.empty(N + 1, dtype=np.int64), np.empty_like(values)
    starts[0] = 0
    for i in range(N):
        starts[i + 1] = starts[i] + counts[i]
    for i in dace.map[0:N]:
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k]
        mean = total / counts[i]
        for k in range(starts[i], starts[i + 1]):
            out[k] = values[k] - mean
    return out


# Stencils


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


@dace.program
def leap(u: float32[N, M], old: float32[N, M], courant: float32):
    for i, j in dace.map[1 : N - 1, 1 : M - 1]:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        old[i, j] = 2 * u[i, j] - old[i, j] + courant * (around - 4 * u[i, j])


def wave_2d(current: float32[N, M], previous: float32[N, M], courant: float64, steps: int64):
    c = np.float32(courant)
    for _ in range(steps // 2):
        leap(current, previous, c)
        leap(previous, current, c)
    if steps % 2 == 1:
        leap(current, previous, c)


def gauss_seidel(u: float64[N, M], source: float64[N, M], omega: float64, sweeps: int64):
    for _ in range(sweeps):
        for i in range(1, N - 1):
            for j in range(1, M - 1):
                # Only the last multiply-add waits for the point before.
                rest = u[i - 1, j] + u[i + 1, j] + u[i, j + 1] - source[i, j]
                u[i, j] = u[i, j] + omega * (0.25 * rest - u[i, j]) + 0.25 * omega * u[i, j - 1]


# Weather


def great_circle(
    latitude: float64[N], longitude: float64[N], site_latitude: float64, site_longitude: float64
):
    distance, bearing = np.empty_like(latitude), np.empty_like(latitude)
    site_sine, site_cosine = np.sin(site_latitude), np.cos(site_latitude)
    for i in dace.map[0:N]:
        turn = longitude[i] - site_longitude
        sine, cosine = np.sin(latitude[i]), np.cos(latitude[i])
        east, along = cosine * np.sin(turn), cosine * np.cos(turn)
        north = site_cosine * sine - site_sine * along
        up = site_sine * sine + site_cosine * along
        distance[i] = 6371.0 * np.arctan2(np.sqrt(east**2 + north**2), up)
        bearing[i] = np.arctan2(east, north)
    return distance, bearing


def vertical_diffusion(field: float64[N, M, K], mixing: float64[N, M, P]):
    out = np.empty_like(field)
    for i, j in dace.map[0:N, 0:M]:
        factor = np.empty(K, dtype=np.float64)
        ratio, value = 0.0, 0.0
        for k in range(K):
            pivot = 1 + mixing[i, j, k] + mixing[i, j, k + 1] - mixing[i, j, k] * ratio
            ratio = mixing[i, j, k + 1] / pivot
            value = (field[i, j, k] + mixing[i, j, k] * value) / pivot
            factor[k] = ratio
            out[i, j, k] = value
        for k in range(K - 2, -1, -1):
            out[i, j, k] = out[i, j, k] + factor[k] * out[i, j, k + 1]
    return out


@dace.program
def limited(flux: float64, slope: float64):
    return flux * np.float64(flux * slope < 0)


def hyperdiffusion(f: float64[N, M, K], strength: float64[P, Q, K]):
    out, c = np.empty_like(strength), np.empty_like(f)
    for i, j, k in dace.map[1 : N - 1, 1 : M - 1, 0:K]:
        around = f[i - 1, j, k] + f[i + 1, j, k] + f[i, j - 1, k] + f[i, j + 1, k]
        c[i, j, k] = around - 4 * f[i, j, k]
    for i, j, k in dace.map[2 : P + 2, 2 : Q + 2, 0:K]:
        east = limited(c[i + 1, j, k] - c[i, j, k], f[i + 1, j, k] - f[i, j, k])
        west = limited(c[i, j, k] - c[i - 1, j, k], f[i, j, k] - f[i - 1, j, k])
        north = limited(c[i, j + 1, k] - c[i, j, k], f[i, j + 1, k] - f[i, j, k])
        south = limited(c[i, j, k] - c[i, j - 1, k], f[i, j, k] - f[i, j - 1, k])
        change = strength[i - 2, j - 2, k] * (east - west + north - south)
        out[i - 2, j - 2, k] = f[i, j, k] - change
    return out


def condensation(
    temperature: float64[N, M, K],
    vapour: float64[N, M, K],
    cloud: float64[N, M, K],
    pressure: float64[N, M, K],
):
    out = np.empty((N, M), dtype=np.float64)
    for i, j in dace.map[0:N, 0:M]:
        total = 0.0
        for k in range(K):
            t = temperature[i, j, k]
            saturated = 380.0 / pressure[i, j, k] * np.exp(17.27 * (t - 273.15) / (t - 35.85))
            condensed = max(vapour[i, j, k] - saturated, 0.0) / (1 + 1.35e7 * saturated / t**2)
            rain = max(cloud[i, j, k] + condensed - 0.001, 0.0)
            vapour[i, j, k] = vapour[i, j, k] - condensed
            cloud[i, j, k] = cloud[i, j, k] + condensed - rain
            temperature[i, j, k] = t + 2490.0 * condensed
            total += rain
        out[i, j] = total
    return out
