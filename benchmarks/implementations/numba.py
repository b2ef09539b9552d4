"""Numba: explicit loops, in parallel where they have a `prange`.

Copies are loops too, since a slice assignment takes seconds to compile. Inner loops count from
zero, since a test for negative indices would keep them from being vectorised.
"""

import numpy as np
from numba import get_num_threads, njit, objmode, prange

from benchmarks.implementations import Variant, sources, with_draws
from benchmarks.kernels import Kernel

# Enough to vectorise sums and fuse multiply-adds, while NaN and infinity still behave.
SETTINGS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def variants(kernel: Kernel) -> list[Variant]:
    """A kernel's only source is also tried without threads."""
    found = sources(globals(), kernel)
    result = []
    for name, source in found.items():
        has_threads = "prange" in source.__code__.co_names
        if has_threads:
            result.append(Variant(f"{name}, parallel", njit(source, parallel=True, **SETTINGS)))
        if not has_threads or len(found) == 1:
            result.append(Variant(f"{name}, serial", njit(source, **SETTINGS)))
    return [with_draws(kernel, variant) for variant in result]


# Deep learning


def softmax(x):
    rows, columns = x.shape
    out = np.empty_like(x)
    for i in prange(rows):
        peak = x[i, 0]
        for j in range(columns):
            peak = max(peak, x[i, j])
        total = np.float32(0)
        for j in range(columns):
            out[i, j] = np.exp(x[i, j] - peak)
            total += out[i, j]
        for j in range(columns):
            out[i, j] /= total
    return out


def dense_layer(x, weights, bias):
    out = x @ weights
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.maximum(out[i, j] + bias[j], 0.0)
    return out


def layer_norm(x, update, gain, bias):
    batch, tokens, width = x.shape
    out = np.empty_like(x)
    for b in prange(batch):
        for t in range(tokens):
            row = out[b, t]
            total = squares = np.float32(0)
            for k in range(width):
                row[k] = x[b, t, k] + update[b, t, k]
                total += row[k]
            mean = total / np.float32(width)
            for k in range(width):
                squares += (row[k] - mean) * (row[k] - mean)
            scale = np.float32(1 / np.sqrt(squares / width + 1e-5))
            for k in range(width):
                row[k] = gain[k] * (row[k] - mean) * scale + bias[k]
    return out


def convolution(images, weights, bias):
    batch, height, width, channels = images.shape
    size, filters = weights.shape[0], weights.shape[3]
    rows, columns, span = height - size + 1, width - size + 1, size * channels
    lines = images.reshape(batch, height, width * channels)
    matrix = weights.reshape(size * span, filters)
    out = np.empty((batch, rows, columns, filters), dtype=np.float32)
    # Gathering an image's windows makes it one product for BLAS.
    windows = np.empty((rows * columns, size * span), dtype=np.float32)
    for b in range(batch):
        for i, j, di in np.ndindex(rows, columns, size):
            line, window = lines[b, i + di, j * channels :], windows[i * columns + j, di * span :]
            for k in range(span):
                window[k] = line[k]
        product = out[b].reshape(rows * columns, filters)
        np.dot(windows, matrix, product)
        for p in range(rows * columns):
            for f in range(filters):
                product[p, f] = np.maximum(product[p, f] + bias[f], np.float32(0))
    return out


# Dynamic programming


def edit_distances(a, b):
    n, m = len(a), len(b)
    d = np.empty((n + 1, m + 1), dtype=np.int64)
    for j in range(m + 1):
        d[0, j] = j
    for i in range(n):
        left = d[i + 1, 0] = i + 1
        for j in range(m):
            left = min(d[i, j + 1] + 1, d[i, j] + (a[i] != b[j]), left + 1)
            d[i + 1, j + 1] = left
    return d


def shortest_paths(lengths):
    n = len(lengths)
    d = lengths.copy()
    for k in range(n):
        onward = d[k].copy()
        for i in prange(n):
            row, first = d[i], d[i, k]
            for j in range(n):
                row[j] = min(row[j], np.int32(first + onward[j]))
    return d


def search_tree_costs(frequency):
    n = len(frequency)
    cost = np.zeros((n + 1, n + 1))
    for i in range(n - 1, -1, -1):
        weight = 0.0
        for j in range(i + 1, n + 1):
            weight += frequency[j - 1]
            left, right = cost[i, i:j], cost[i + 1 : j + 1, j]
            best = np.inf
            for root in range(j - i):
                best = min(best, left[root] + right[root])
            cost[i, j] = best + weight
    return cost


# Images


def zigzag_scan(coefficients, order, scale):
    height, width = coefficients.shape
    rows, columns = height // 8, width // 8
    flat, offsets = coefficients.reshape(-1), np.empty(64, dtype=np.uint64)
    for k in range(64):
        offsets[k] = order[k] // 8 * width + order[k] % 8
    out = np.empty((rows * columns, 64), dtype=np.float32)
    for i in prange(rows):
        for j in range(columns):
            block, row = flat[8 * (i * width + j) :], out[i * columns + j]
            for k in range(64):
                row[k] = block[offsets[k]] * scale[k]
    return out


def julia_set(plane, c, steps):
    n, m = plane.shape
    counts = np.empty((n, m), dtype=np.int64)
    for i in prange(n):
        for j in range(m):
            z, count = plane[i, j], 0
            while count < steps and z.real * z.real + z.imag * z.imag < 4:
                z, count = z * z + c, count + 1
            counts[i, j] = count
    return counts


def julia_set__rows(plane, c, steps):
    n, m = plane.shape
    counts = np.zeros((n, m), dtype=np.int64)
    for i in prange(n):
        real, imaginary, row = plane[i].real.copy(), plane[i].imag.copy(), counts[i]
        # A whole row takes each step, so that it is vectorised.
        for _ in range(steps):
            for j in range(m):
                x, y = real[j], imaginary[j]
                inside = x * x + y * y < 4
                real[j] = x * x - y * y + c.real if inside else x
                imaginary[j] = 2 * x * y + c.imag if inside else y
                row[j] += inside
    return counts


# Linear algebra


def descent_step(a, b, x):
    gradient = a.T @ (a @ x - b)
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def descent_step__loops(a, b, x):
    n, m = a.shape
    # Each row serves the first two products while it is in cache.
    gradient = np.zeros(m)
    for i in prange(n):
        residual = -b[i]
        for j in range(m):
            residual += a[i, j] * x[j]
        gradient += residual * a[i]
    curvature = 0.0
    for i in prange(n):
        image = 0.0
        for j in range(m):
            image += a[i, j] * gradient[j]
        curvature += image * image
    return x - (gradient**2).sum() / curvature * gradient


def rank_two_update(jacobian, u, v, p, q, x):
    n, m = jacobian.shape
    out = np.zeros(m)
    for i in prange(n):
        row, ui, pi = jacobian[i], u[i], p[i]
        image = 0.0
        for j in range(m):
            row[j] += ui * v[j] - pi * q[j]
            image += row[j] * x[j]
        out += image * row
    return out


def covariance(data):
    samples, features = data.shape
    mean = np.zeros(features)
    for i in range(samples):
        for j in range(features):
            mean[j] += data[i, j]
    centred = data - mean / samples
    return centred.T @ centred / (samples - 1)


def cholesky(a):
    n = len(a)
    lower = np.zeros((n, n))
    for j in range(n):
        row = lower[j]
        squares = 0.0
        for k in range(j):
            squares += row[k] * row[k]
        pivot = np.sqrt(a[j, j] - squares)
        row[j] = pivot
        for i in prange(j + 1, n):
            other = lower[i]
            total = 0.0
            for k in range(j):
                total += other[k] * row[k]
            other[j] = (a[i, j] - total) / pivot
    return lower


def ridge_regression(x, y, penalty):
    gram = x.T @ x
    for j in range(len(gram)):
        gram[j, j] += penalty
    return np.linalg.solve(gram, x.T @ y)


def low_rank_product(u, v, b, c, alpha, beta):
    out = u @ (v.T @ b)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = alpha * out[i, j] + beta * c[i, j]
    return out


@njit(inline="always", **SETTINGS)
def dot(a, b):
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


def kalman_filter(readings, transition, sensor, process_noise, sensor_noise):
    n = len(sensor)
    x, predicted, cross = np.zeros(n), np.empty(n), np.empty(n)
    p, half = np.eye(n), np.empty((n, n))
    track = np.empty((len(readings), n))
    for t in range(len(readings)):
        for i in range(n):
            predicted[i] = dot(transition[i], x)
            for j in range(n):
                half[i, j] = dot(transition[i], p[:, j])
        for i in range(n):
            for j in range(n):
                p[i, j] = dot(half[i], transition[j]) + process_noise[i, j]
            cross[i] = dot(p[i], sensor)
        variance = dot(sensor, cross) + sensor_noise
        surprise = readings[t] - dot(sensor, predicted)
        for i in range(n):
            gain = cross[i] / variance
            track[t, i] = x[i] = predicted[i] + gain * surprise
            for j in range(n):
                p[i, j] -= gain * cross[j]
    return track


def portfolio_weights(covariances, returns):
    days, n = returns.shape
    out = np.empty((days, n))
    for day in prange(days):
        # Numba's `solve` takes one matrix, and at this size costs more than the elimination.
        a, x = covariances[day].copy(), out[day]
        for i in range(n):
            x[i] = returns[day, i]
        for k in range(n):
            inverse = 1 / a[k, k]
            for i in range(k + 1, n):
                factor = a[k, i] * inverse
                for j in range(np.uint64(i), np.uint64(n)):
                    a[i, j] -= factor * a[k, j]
                x[i] -= factor * x[k]
        total = 0.0
        for k in range(n - 1, -1, -1):
            x[k] = (x[k] - dot(a[k, k + 1 :], x[k + 1 :])) / a[k, k]
            total += abs(x[k])
        for i in range(n):
            x[i] /= total
    return out


def mass_matrix_product(u, basis, weights):
    elements, fields, nodes = u.shape
    out = np.empty_like(u)
    block = 128  # its values at the points stay in the cache between the products
    for b in prange((elements + block - 1) // block):
        first, last = b * block, min((b + 1) * block, elements)
        at_points = u[first:last].reshape(-1, nodes) @ basis
        for e in range(last - first):
            for f in range(fields):
                row, weight = at_points[e * fields + f], weights[first + e]
                for p in range(len(row)):
                    row[p] *= weight[p]
        np.dot(at_points, basis.T, out[first:last].reshape(-1, nodes))
    return out


# Particles


def pairwise_distances(p, q):
    n, dimensions = p.shape
    m = len(q)
    columns = q.T.copy()  # so that the inner loops are long and have unit stride
    out = np.empty((n, m))
    for i in prange(n):
        row = out[i]
        row[:] = 0.0
        for k in range(dimensions):
            for j in range(m):
                row[j] += (p[i, k] - columns[k, j]) ** 2
        for j in range(m):
            row[j] = np.sqrt(row[j])
    return out


def n_body(position, velocity, mass, dt, steps):
    n = len(mass)
    for _ in range(steps):
        x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
        for i in prange(n):
            ax = ay = az = 0.0
            for j in range(n):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                squared = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (squared * np.sqrt(squared))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az
            for k in range(3):
                position[i, k] += dt * velocity[i, k]


@njit(**SETTINGS)
def deposit(x, y, charge, grid):
    for k in range(len(x)):
        i, j = int(x[k]), int(y[k])
        fx, fy, q = x[k] - i, y[k] - j, charge[k]
        grid[i, j] += q * (1 - fx) * (1 - fy)
        grid[i + 1, j] += q * fx * (1 - fy)
        grid[i, j + 1] += q * (1 - fx) * fy
        grid[i + 1, j + 1] += q * fx * fy


def deposit_charge(x, y, charge, grid):
    deposit(x, y, charge, grid)


def deposit_charge__private_grids(x, y, charge, grid):
    threads, (rows, columns) = get_num_threads(), grid.shape
    grids = np.zeros((threads, rows, columns))
    for t in prange(threads):
        first, last = t * len(x) // threads, (t + 1) * len(x) // threads
        deposit(x[first:last], y[first:last], charge[first:last], grids[t])
    for t, i, j in np.ndindex(threads, rows, columns):
        grid[i, j] += grids[t, i, j]


def nearest_neighbours(queries, points, values):
    n, dimensions = queries.shape
    m = len(points)
    columns = points.T.copy()
    out = np.empty(n)
    for i in prange(n):
        squared = np.zeros(m)
        for k in range(dimensions):
            for j in range(m):
                squared[j] += (queries[i, k] - columns[k, j]) ** 2
        best, chosen = np.full(8, np.inf), np.zeros(8)
        for j in range(m):
            if squared[j] < best[7]:
                place = 7
                while place > 0 and squared[j] < best[place - 1]:
                    best[place], chosen[place] = best[place - 1], chosen[place - 1]
                    place -= 1
                best[place], chosen[place] = squared[j], values[j]
        out[i] = chosen.mean()
    return out


def radial_profile(x, y, speed):
    n, threads = len(x), get_num_threads()
    least, most = np.inf, 0.0
    for i in prange(n):
        squared = x[i] * x[i] + y[i] * y[i]
        least = min(least, squared)
        most = max(most, squared)
    low = np.sqrt(least)
    scale = 64 / (np.sqrt(most) - low)
    counts, totals = np.zeros((threads, 64), dtype=np.int64), np.zeros((threads, 64))
    for t in prange(threads):
        for i in range(np.uint64(t * n // threads), np.uint64((t + 1) * n // threads)):
            ring = np.uint64(min(int((np.sqrt(x[i] * x[i] + y[i] * y[i]) - low) * scale), 63))
            counts[t, ring] += 1
            totals[t, ring] += speed[i]
    count, mean = np.zeros(64, dtype=np.int64), np.zeros(64)
    for k in range(64):
        for part in range(threads):
            count[k] += counts[part, k]
            mean[k] += totals[part, k]
        mean[k] /= max(count[k], 1)
    return count, mean


def ising_sweeps(spins, beta, draws):
    sweeps, n, m = draws.shape
    chance = 1 / (1 + np.exp(-2 * beta * np.arange(-4, 5)))
    for sweep in range(sweeps):
        for i in range(n):
            above, row, below = spins[i - 1], spins[i], spins[(i + 1) % n]
            left = row[m - 1]
            for j in range(m):
                field = above[j] + below[j] + row[j + 1 if j + 1 < m else 0] + left
                left = row[j] = 2 * (draws[sweep, i, j] < chance[np.uint64(field + 4)]) - 1


# Signals


def wave_packet(x, t, wavenumber, speed):
    out = np.empty_like(x)
    for i in prange(len(x)):
        offset = x[i] - speed * t[i]
        out[i] = np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t[i])
    return out


def fir_filter(x, taps):
    n = len(x) - len(taps) + 1
    y = np.zeros(n)
    block = 1024  # stays in the first-level cache over all the taps
    for b in prange((n + block - 1) // block):
        out = y[b * block : (b + 1) * block]
        for k in range(len(taps)):
            tap, delayed = taps[k], x[b * block + k :]
            for i in range(len(out)):
                out[i] += tap * delayed[i]
    return y


def fir_filter__dots(x, taps):
    y = np.empty(len(x) - len(taps) + 1)
    for i in prange(len(y)):
        y[i] = dot(taps, x[i:])
    return y


def recursive_filter(x, b, a):
    channels, samples = x.shape
    y = np.empty_like(x)
    b0, b1, b2, a1, a2 = b[0], b[1], b[2], a[1], a[2]
    for c in prange(channels):
        last = before = y[c, 0] = y[c, 1] = 0.0
        for t in range(samples - 2):
            forward = b0 * x[c, t + 2] + b1 * x[c, t + 1] + b2 * x[c, t]
            last, before = forward - a2 * before - a1 * last, last
            y[c, t + 2] = last
    return y


def sigma_clip(x, limit, rounds):
    level, noise = 0.0, np.inf
    for _ in range(rounds + 1):
        total, count, squares = 0.0, 0, 0.0
        for i in prange(len(x)):
            good = abs(x[i] - level) < limit * noise
            total += x[i] if good else 0.0
            count += 1 if good else 0
        mean = total / count
        for i in prange(len(x)):
            squares += (x[i] - mean) ** 2 if abs(x[i] - level) < limit * noise else 0.0
        level, noise = mean, np.sqrt(squares / count)
    for i in prange(len(x)):
        x[i] = level if abs(x[i] - level) >= limit * noise else x[i]
    return level, noise


def periodogram(times, values, frequencies):
    power = np.empty(len(frequencies))
    for f in prange(len(frequencies)):
        rate = -2 * np.pi * frequencies[f]
        real = imaginary = 0.0
        for k in range(len(times)):
            real += values[k] * np.cos(rate * times[k])
            imaginary += values[k] * np.sin(rate * times[k])
        power[f] = (real**2 + imaginary**2) / len(times)
    return power


def rfft(frames, workers):
    from scipy import fft  # slow to import, and only this needs it

    return fft.rfft(frames, axis=1, workers=workers)


def spectrogram(x, window):
    width, workers = len(window), get_num_threads()
    hop = width // 2
    frames = np.empty(((len(x) - width) // hop + 1, width))
    for i in prange(len(frames)):
        frame = x[i * hop :]
        for j in range(width):
            frames[i, j] = frame[j] * window[j]
    with objmode(spectra="complex128[:, ::1]"):  # Numba has no FFT
        spectra = rfft(frames, workers)
    power = np.empty(spectra.shape)
    for i in prange(len(power)):
        for j in range(hop + 1):
            power[i, j] = spectra[i, j].real ** 2 + spectra[i, j].imag ** 2
    return power


def calibrate(readings, knots, levels):
    slopes = np.diff(levels) / np.diff(knots)
    out = np.empty_like(readings)
    for i in prange(len(readings)):
        x = min(max(readings[i], knots[0]), knots[-1])
        # The search has no branch that depends on the reading.
        k, size = np.uint64(0), len(slopes)
        while size > 1:
            half = np.uint64(size // 2)
            k += half * np.uint64(knots[k + half] <= x)
            size -= size // 2
        out[i] = levels[k] + slopes[k] * (x - knots[k])
    return out


def first_alarms(readings, limits):
    channels, samples = readings.shape
    out = np.empty(channels, dtype=np.int64)
    for i in prange(channels):
        row, limit, j = readings[i], limits[i], 0
        while j < samples and not row[np.uint64(j)] > limit:
            j += 1
        out[i] = j if j < samples else -1
    return out


def scramble(data, state):
    out = np.empty_like(data)
    for i in range(len(data)):
        byte, scrambled = np.int64(data[i]), 0
        for k in range(8):
            bit = ((byte >> k) ^ (state >> 17) ^ (state >> 22)) & 1
            state = ((state << 1) | bit) & 0x7FFFFF
            scrambled |= bit << k
        out[i] = scrambled
    return out


# Sparse


def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[k] * x[np.uint32(columns[k])]
        y[i] = total
    return y


def page_rank(sources, targets, rank, damping, steps):
    n, edges, threads = len(rank), len(sources), get_num_threads()
    degree = np.zeros(n)
    for e in range(edges):
        degree[sources[e]] += 1
    rank, share, received = rank.copy(), np.empty(n), np.zeros((threads, n))
    for _ in range(steps):
        for i in prange(n):
            share[i] = rank[i] / degree[i]
        for t in prange(threads):
            own = received[t]
            for e in range(t * edges // threads, (t + 1) * edges // threads):
                own[np.uint64(targets[e])] += share[np.uint64(sources[e])]
        for i in prange(n):
            total = 0.0
            for part in range(threads):
                total += received[part, i]
                received[part, i] = 0.0
            rank[i] = (1 - damping) / n + damping * total
    return rank


def centre_rows(values, counts):
    ends = np.cumsum(counts)
    out = np.empty_like(values)
    for i in prange(len(counts)):
        first, last = np.uint64(ends[i] - counts[i]), np.uint64(ends[i])
        total = 0.0
        for k in range(first, last):
            total += values[k]
        mean = total / counts[i]
        for k in range(first, last):
            out[k] = values[k] - mean
    return out


# Stencils


def jacobi_2d(u, steps):
    n, m = u.shape
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(1, n - 1):
            above, row, below, out = old[i - 1], old[i], old[i + 1], new[i]
            for j in range(m - 2):
                out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2])
        old, new = new, old
    if steps % 2:
        for i, j in np.ndindex(n, m):
            u[i, j] = old[i, j]


def heat_3d(u, rate, steps):
    n, m, p = u.shape
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, m - 1):
                for k in range(p - 2):
                    centre = old[i, j, k + 1]
                    dxx = old[i - 1, j, k + 1] - 2 * centre + old[i + 1, j, k + 1]
                    dyy = old[i, j - 1, k + 1] - 2 * centre + old[i, j + 1, k + 1]
                    dzz = old[i, j, k] - 2 * centre + old[i, j, k + 2]
                    new[i, j, k + 1] = centre + rate * (dxx + dyy + dzz)
        old, new = new, old
    if steps % 2:
        for i, j, k in np.ndindex(n, m, p):
            u[i, j, k] = old[i, j, k]


def wave_2d(current, previous, courant, steps):
    n, m = current.shape
    c, two, four = np.float32(courant), np.float32(2), np.float32(4)
    for _ in range(steps):
        for i in prange(1, n - 1):
            above, row, below, out = current[i - 1], current[i], current[i + 1], previous[i]
            for j in range(m - 2):
                around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
                out[j + 1] = two * row[j + 1] - out[j + 1] + c * (around - four * row[j + 1])
        current, previous = previous, current
    return current


def gauss_seidel(u, source, omega, sweeps):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(n - 2):
            above, row, below, given = u[i], u[i + 1], u[i + 2], source[i + 1]
            left = row[0]
            for j in range(m - 2):
                # Only the last multiply-add waits for the point before.
                rest = above[j + 1] + below[j + 1] + row[j + 2] - given[j + 1]
                left = row[j + 1] + omega * (0.25 * rest - row[j + 1]) + 0.25 * omega * left
                row[j + 1] = left


# Weather


def great_circle(latitude, longitude, site_latitude, site_longitude):
    distance, bearing = np.empty_like(latitude), np.empty_like(latitude)
    site_sine, site_cosine = np.sin(site_latitude), np.cos(site_latitude)
    for i in prange(len(latitude)):
        turn = longitude[i] - site_longitude
        sine, cosine = np.sin(latitude[i]), np.cos(latitude[i])
        east, along = cosine * np.sin(turn), cosine * np.cos(turn)
        north = site_cosine * sine - site_sine * along
        up = site_sine * sine + site_cosine * along
        distance[i] = 6371.0 * np.arctan2(np.sqrt(east**2 + north**2), up)
        bearing[i] = np.arctan2(east, north)
    return distance, bearing


def vertical_diffusion(field, mixing):
    n, m, levels = field.shape
    out = np.empty_like(field)
    for i in prange(n):
        factor = np.empty(levels)
        for j in range(m):
            ratio = value = 0.0
            for k in range(levels):
                below, above = mixing[i, j, k], mixing[i, j, k + 1]
                pivot = 1 + below + above - below * ratio
                factor[k] = ratio = above / pivot
                out[i, j, k] = value = (field[i, j, k] + below * value) / pivot
            for k in range(levels - 2, -1, -1):
                out[i, j, k] = value = out[i, j, k] + factor[k] * value
    return out


@njit(inline="always", **SETTINGS)
def laplacian(f, i, j, k):
    return f[i - 1, j, k] + f[i + 1, j, k] + f[i, j - 1, k] + f[i, j + 1, k] - 4 * f[i, j, k]


@njit(**SETTINGS)
def limited(flux, slope):
    return flux if flux * slope < 0 else 0.0


def hyperdiffusion(field, strength):
    n, m, levels = strength.shape
    out = np.empty_like(strength)
    for i in prange(n):
        f = field[i : i + 5]
        for j in range(2, m + 2):
            for k in range(levels):
                here, curvature = f[2, j, k], laplacian(f, 2, j, k)
                east = limited(laplacian(f, 3, j, k) - curvature, f[3, j, k] - here)
                west = limited(curvature - laplacian(f, 1, j, k), here - f[1, j, k])
                north = limited(laplacian(f, 2, j + 1, k) - curvature, f[2, j + 1, k] - here)
                south = limited(curvature - laplacian(f, 2, j - 1, k), here - f[2, j - 1, k])
                out[i, j - 2, k] = here - strength[i, j - 2, k] * (east - west + north - south)
    return out


def hyperdiffusion__two_passes(field, strength):
    n, m, levels = strength.shape
    out, curvature = np.empty_like(strength), np.empty_like(field)
    for i in prange(n + 2):
        for j in range(1, m + 3):
            for k in range(levels):
                curvature[i + 1, j, k] = laplacian(field, i + 1, j, k)
    for i in prange(n):
        f, c = field[i + 1 : i + 4], curvature[i + 1 : i + 4]
        for j in range(2, m + 2):
            for k in range(levels):
                here = f[1, j, k]
                east = limited(c[2, j, k] - c[1, j, k], f[2, j, k] - here)
                west = limited(c[1, j, k] - c[0, j, k], here - f[0, j, k])
                north = limited(c[1, j + 1, k] - c[1, j, k], f[1, j + 1, k] - here)
                south = limited(c[1, j, k] - c[1, j - 1, k], here - f[1, j - 1, k])
                out[i, j - 2, k] = here - strength[i, j - 2, k] * (east - west + north - south)
    return out


def condensation(temperature, vapour, cloud, pressure):
    n, m, levels = temperature.shape
    out = np.empty((n, m))
    for i in prange(n):
        saturated = np.empty(levels)
        for j in range(m):
            t, v, c = temperature[i, j], vapour[i, j], cloud[i, j]
            # `exp` has a loop of its own, so that the rest is vectorised.
            for k in range(levels):
                saturated[k] = np.exp(17.27 * (t[k] - 273.15) / (t[k] - 35.85))
            total = 0.0
            for k in range(levels):
                limit = 380.0 / pressure[i, j, k] * saturated[k]
                condensed = max(v[k] - limit, 0.0) / (1 + 1.35e7 * limit / t[k] ** 2)
                v[k] -= condensed
                t[k] += 2490.0 * condensed
                rain = max(c[k] + condensed - 0.001, 0.0)
                c[k] += condensed - rain
                total += rain
            out[i, j] = total
    return out
