"""Pythran: loops under OpenMP, and array expressions for the math functions that xsimd vectorises.

A kernel with no source here runs as written. Inner loops count from zero, so that the tests for
negative indices fold away. A variable is private to a thread only if Pythran declares it in the
parallel loop, so it must not be used outside of it, nor be first set by a chained assignment.
"""

import numpy as np

from benchmarks.implementations import Variant, sources, with_draws
from benchmarks.kernels import Kernel
from benchmarks.machine import usable_cores
from benchmarks.pythran_builds import Compiled, definitions

THREADS = usable_cores() or 1
BLOCK = 1024  # elements, so that the temporaries of an array expression stay in the cache


def variants(kernel: Kernel) -> list[Variant]:
    """A kernel's only source is also tried without threads."""
    found = sources(globals(), kernel) or {kernel.name: kernel.function}
    result = []
    for name, source in found.items():
        has_threads = any("# omp parallel" in text for text in definitions(source).values())
        if has_threads:
            result.append(variant(f"{name}, parallel", Compiled(source, has_threads=True)))
        if not has_threads or len(found) == 1:
            result.append(variant(f"{name}, serial", Compiled(source, has_threads=False)))
    return [with_draws(kernel, each) for each in result]


def variant(name: str, compiled: Compiled) -> Variant:
    return Variant(name, compiled, earlier_build=lambda: compiled.earlier_build)


# Deep learning


def softmax(x):
    out = np.empty_like(x)
    # omp parallel for
    for i in range(len(x)):
        e = np.exp(x[i] - np.max(x[i]))
        out[i] = e / np.sum(e)
    return out


def dense_layer(x, weights, bias):
    out = x @ weights
    # omp parallel for
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = max(out[i, j] + bias[j], 0.0)
    return out


def layer_norm(x, update, gain, bias):
    batch, tokens, width = x.shape
    out = np.empty_like(x)
    # omp parallel for
    for b in range(batch):
        for t in range(tokens):
            total, squares = np.float32(0), np.float32(0)
            # omp simd reduction(+:total)
            for k in range(width):
                out[b, t, k] = x[b, t, k] + update[b, t, k]
                total += out[b, t, k]
            mean = total / np.float32(width)
            # omp simd reduction(+:squares)
            for k in range(width):
                squares += (out[b, t, k] - mean) * (out[b, t, k] - mean)
            scale = np.float32(1 / np.sqrt(squares / width + 1e-5))
            for k in range(width):
                out[b, t, k] = gain[k] * (out[b, t, k] - mean) * scale + bias[k]
    return out


def convolution(images, weights, bias):
    batch, height, width, channels = images.shape
    size, filters = weights.shape[0], weights.shape[3]
    rows, columns, span = height - size + 1, width - size + 1, size * channels
    lines = images.reshape(batch, height, width * channels)
    matrix = weights.reshape(size * span, filters)
    out = np.empty((batch, rows * columns, filters), dtype=np.float32)
    # Gathering an image's windows makes it one product for BLAS.
    windows = np.empty((rows * columns, size * span), dtype=np.float32)
    for b in range(batch):
        for i in range(rows):
            for j in range(columns):
                for di in range(size):
                    line = lines[b, i + di, j * channels : j * channels + span]
                    windows[i * columns + j, di * span : (di + 1) * span] = line
        product = windows @ matrix
        for p in range(rows * columns):
            for f in range(filters):
                out[b, p, f] = max(product[p, f] + bias[f], np.float32(0))
    return out.reshape(batch, rows, columns, filters)


# Dynamic programming


def edit_distances(a, b):
    n, m = len(a), len(b)
    d = np.empty((n + 1, m + 1), dtype=np.int64)
    for j in range(m + 1):
        d[0, j] = j
    for i in range(n):
        left = d[i + 1, 0] = i + 1
        for j in range(m):
            best = min(d[i, j + 1] + 1, d[i, j] + int(a[i] != b[j]))
            left = d[i + 1, j + 1] = min(best, left + 1)
    return d


def shortest_paths(lengths):
    n = len(lengths)
    d = lengths.copy()
    for k in range(n):
        onward = d[k].copy()
        # omp parallel for
        for i in range(n):
            first = d[i, k]
            for j in range(n):
                d[i, j] = min(d[i, j], np.int32(first + onward[j]))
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
    rows, columns = coefficients.shape[0] // 8, coefficients.shape[1] // 8
    flat = coefficients.reshape(coefficients.size)
    offsets = order // 8 * (8 * columns) + order % 8
    out = np.empty((rows * columns, 64), dtype=np.float32)
    # omp parallel for
    for i in range(rows):
        for j in range(columns):
            corner, row = 64 * i * columns + 8 * j, out[i * columns + j]
            for k in range(len(offsets)):
                row[k] = flat[corner + offsets[k]] * scale[k]
    return out


def julia_set(plane, c, steps):
    n, m = plane.shape
    counts = np.empty((n, m), dtype=np.int64)
    # omp parallel for schedule(dynamic)
    for i in range(n):
        for j in range(m):
            x, y, count = plane[i, j].real, plane[i, j].imag, 0
            while count < steps and x * x + y * y < 4:
                x, y = x * x - y * y + c.real, 2 * x * y + c.imag
                count += 1
            counts[i, j] = count
    return counts


def julia_set__rows(plane, c, steps):
    n, m = plane.shape
    counts = np.empty((n, m), dtype=np.int64)
    # omp parallel for
    for i in range(n):
        real, imaginary, tally = np.empty(m), np.empty(m), np.zeros(m)
        for j in range(m):
            real[j], imaginary[j] = plane[i, j].real, plane[i, j].imag
        # A whole row takes each step, so that it is vectorised.
        for _ in range(steps):
            for j in range(m):
                x, y = real[j], imaginary[j]
                inside = x * x + y * y < 4
                real[j] = x * x - y * y + c.real if inside else x
                imaginary[j] = 2 * x * y + c.imag if inside else y
                tally[j] += 1.0 if inside else 0.0
        for j in range(m):
            counts[i, j] = int(tally[j])
    return counts


# Linear algebra


def dot(a, b):
    total = 0.0
    # omp simd reduction(+:total)
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


def descent_step(a, b, x):
    gradient = (a @ x - b) @ a
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def descent_step__loops(a, b, x):
    n, m = a.shape
    # Each row serves the first two products while it is in cache.
    parts = np.zeros((THREADS, m))
    # omp parallel for
    for t in range(THREADS):
        for i in range(t * n // THREADS, (t + 1) * n // THREADS):
            row = a[i]
            residual = dot(row, x) - b[i]
            for j in range(m):
                parts[t, j] += residual * row[j]
    gradient, image = np.sum(parts, axis=0), np.empty(n)
    # omp parallel for
    for k in range(n):
        image[k] = dot(a[k], gradient)
    return x - dot(gradient, gradient) / dot(image, image) * gradient


def rank_two_update(jacobian, u, v, p, q, x):
    n, m = jacobian.shape
    parts = np.zeros((THREADS, m))
    # omp parallel for
    for t in range(THREADS):
        for i in range(t * n // THREADS, (t + 1) * n // THREADS):
            row, ui, pi = jacobian[i], u[i], p[i]
            for j in range(m):
                row[j] += ui * v[j] - pi * q[j]
            image = dot(row, x)
            for j in range(m):
                parts[t, j] += image * row[j]
    return np.sum(parts, axis=0)


def covariance(data):
    centred = data - np.mean(data, axis=0)
    return centred.T @ centred / (len(data) - 1)


def cholesky(a):
    n = len(a)
    lower = np.zeros((n, n))
    for j in range(n):
        row = lower[j, :j]
        pivot = np.sqrt(a[j, j] - dot(row, row))
        lower[j, j] = pivot
        # omp parallel for
        for i in range(j + 1, n):
            lower[i, j] = (a[i, j] - dot(row, lower[i])) / pivot
    return lower


def ridge_regression(x, y, penalty):
    gram, w = x.T @ x, y @ x
    n = len(w)
    for j in range(n):
        gram[j, j] += penalty
    lower = cholesky(gram)  # Pythran has no `solve`
    for j in range(n):
        w[j] = (w[j] - dot(lower[j, :j], w)) / lower[j, j]
    for j in range(n - 1, -1, -1):
        w[j] /= lower[j, j]
        for k in range(j):
            w[k] -= w[j] * lower[j, k]
    return w


def low_rank_product(u, v, b, c, alpha, beta):
    out = u @ (v.T @ b)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = alpha * out[i, j] + beta * c[i, j]
    return out


def short_dot(a, b):
    """`dot` without the set-up of a vector loop."""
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
            predicted[i] = short_dot(transition[i], x)
            for j in range(n):
                total = 0.0
                for k in range(n):
                    total += transition[i, k] * p[k, j]
                half[i, j] = total
        for i in range(n):
            for j in range(n):
                p[i, j] = short_dot(half[i], transition[j]) + process_noise[i, j]
            cross[i] = short_dot(p[i], sensor)
        variance = short_dot(sensor, cross) + sensor_noise
        surprise = readings[t] - short_dot(sensor, predicted)
        for i in range(n):
            gain = cross[i] / variance
            track[t, i] = x[i] = predicted[i] + gain * surprise
            for j in range(n):
                p[i, j] -= gain * cross[j]
    return track


def portfolio_weights(covariances, returns):
    days, n = returns.shape
    x = returns.copy()
    # omp parallel for
    for day in range(days):
        a = covariances[day].copy()
        for k in range(n):
            inverse = 1 / a[k, k]
            for i in range(k + 1, n):
                factor = a[k, i] * inverse
                for j in range(i, n):
                    a[i, j] -= factor * a[k, j]
                x[day, i] -= factor * x[day, k]
        total = 0.0
        for k in range(n - 1, -1, -1):
            x[day, k] = (x[day, k] - short_dot(a[k, k + 1 :], x[day, k + 1 :])) / a[k, k]
            total += abs(x[day, k])
        for k in range(n):
            x[day, k] /= total
    return x


def mass_matrix_product(u, basis, weights):
    elements, fields, nodes = u.shape
    rows = u.reshape(elements * fields, nodes)
    out = np.empty((elements * fields, nodes))
    block = 128  # its values at the points stay in the cache between the products
    # omp parallel for
    for first in range(0, elements, block):
        last = min(first + block, elements)
        at_points = rows[first * fields : last * fields] @ basis
        for e in range(last - first):
            for f in range(fields):
                row, weight = at_points[e * fields + f], weights[first + e]
                for p in range(len(weight)):
                    row[p] *= weight[p]
        out[first * fields : last * fields] = at_points @ basis.T
    return out.reshape(elements, fields, nodes)


# Particles


def pairwise_distances(p, q):
    n, dimensions = p.shape
    m = len(q)
    columns = np.empty((dimensions, m))  # so that the inner loops are long and have unit stride
    columns[:] = q.T
    out = np.empty((n, m))
    # omp parallel for
    for i in range(n):
        for j in range(m):
            out[i, j] = 0.0
        for k in range(dimensions):
            for j in range(m):
                out[i, j] += (p[i, k] - columns[k, j]) ** 2
        for j in range(m):
            out[i, j] = np.sqrt(out[i, j])
    return out


def n_body(position, velocity, mass, dt, steps):
    n = len(mass)
    for _ in range(steps):
        x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
        # omp parallel for
        for i in range(n):
            ax, ay, az = 0.0, 0.0, 0.0
            # omp simd reduction(+:ax, ay, az)
            for j in range(n):
                dx = x[j] - x[i]
                dy = y[j] - y[i]
                dz = z[j] - z[i]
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
    # omp parallel for
    for t in range(THREADS):
        first, last = t * len(x) // THREADS, (t + 1) * len(x) // THREADS
        own = np.zeros_like(grid)
        deposit(x[first:last], y[first:last], charge[first:last], own)
        # omp critical
        grid[:] += own


def nearest_neighbours(queries, points, values):
    n, dimensions = queries.shape
    m = len(points)
    columns = np.empty((dimensions, m))
    columns[:] = points.T
    out = np.empty(n)
    # omp parallel for
    for i in range(n):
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
        out[i] = np.mean(chosen)
    return out


def radial_profile(x, y, speed):
    n = len(x)
    least, most = np.empty(THREADS), np.empty(THREADS)
    # omp parallel for
    for part in range(THREADS):
        start, stop = part * n // THREADS, (part + 1) * n // THREADS
        least[part] = np.min(x[start:stop] ** 2 + y[start:stop] ** 2)
        most[part] = np.max(x[start:stop] ** 2 + y[start:stop] ** 2)
    low = np.sqrt(np.min(least))
    scale = 64 / (np.sqrt(np.max(most)) - low)
    counts, totals = np.zeros((THREADS, 64), dtype=np.int64), np.zeros((THREADS, 64))
    # omp parallel for
    for t in range(THREADS):
        for i in range(t * n // THREADS, (t + 1) * n // THREADS):
            ring = min(int((np.sqrt(x[i] * x[i] + y[i] * y[i]) - low) * scale), 63)
            counts[t, ring] += 1
            totals[t, ring] += speed[i]
    count = np.sum(counts, axis=0)
    return count, np.sum(totals, axis=0) / np.maximum(count, 1)


def ising_sweeps(spins, beta, draws):
    sweeps, n, m = draws.shape
    chance = 1 / (1 + np.exp(-2 * beta * np.arange(-4, 5)))
    for sweep in range(sweeps):
        for i in range(n):
            above, below, left = spins[i - 1], spins[(i + 1) % n], spins[i, m - 1]
            for j in range(m):
                field = above[j] + below[j] + spins[i, j + 1 if j + 1 < m else 0] + left
                left = spins[i, j] = 2 * int(draws[sweep, i, j] < chance[field + 4]) - 1


# Signals


def wave_packet(x, t, wavenumber, speed):
    out = np.empty_like(x)
    # omp parallel for
    for i in range(0, len(x), BLOCK):
        time = t[i : i + BLOCK]
        offset = x[i : i + BLOCK] - speed * time
        out[i : i + BLOCK] = np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + time)
    return out


def fir_filter(x, taps):
    n = len(x) - len(taps) + 1
    y = np.zeros(n)
    # omp parallel for
    for first in range(0, n, BLOCK):
        last = min(first + BLOCK, n)
        for k in range(len(taps)):
            y[first:last] += taps[k] * x[first + k : last + k]
    return y


def fir_filter__dots(x, taps):
    y = np.empty(len(x) - len(taps) + 1)
    # omp parallel for
    for i in range(len(y)):
        total = 0.0
        # omp simd reduction(+:total)
        for k in range(len(taps)):
            total += taps[k] * x[i + k]
        y[i] = total
    return y


def recursive_filter(x, b, a):
    channels, samples = x.shape
    y = np.empty_like(x)
    b0, b1, b2, a1, a2 = b[0], b[1], b[2], a[1], a[2]
    # omp parallel for
    for c in range(channels):
        y[c, 0] = y[c, 1] = 0.0
        last, before = 0.0, 0.0
        for t in range(samples - 2):
            forward = b0 * x[c, t + 2] + b1 * x[c, t + 1] + b2 * x[c, t]
            last, before = forward - a2 * before - a1 * last, last
            y[c, t + 2] = last
    return y


def sigma_clip(x, limit, rounds):
    level, noise = 0.0, np.inf
    for _ in range(rounds + 1):
        total, count, squares = 0.0, 0.0, 0.0
        # omp parallel for simd reduction(+:total, count)
        for i in range(len(x)):
            good = 1.0 if abs(x[i] - level) < limit * noise else 0.0
            total += good * x[i]
            count += good
        mean = total / count
        # omp parallel for simd reduction(+:squares)
        for j in range(len(x)):
            squares += (x[j] - mean) ** 2 if abs(x[j] - level) < limit * noise else 0.0
        level, noise = mean, np.sqrt(squares / count)
    # omp parallel for
    for k in range(len(x)):
        x[k] = level if abs(x[k] - level) >= limit * noise else x[k]
    return level, noise


def periodogram(times, values, frequencies):
    power = np.empty(len(frequencies))
    # omp parallel for
    for f in range(len(frequencies)):
        rate = -2 * np.pi * frequencies[f]
        real = np.sum(values * np.cos(rate * times))
        imaginary = np.sum(values * np.sin(rate * times))
        power[f] = (real**2 + imaginary**2) / len(times)
    return power


def spectrogram(x, window):
    width = len(window)
    hop = width // 2
    frames = np.empty(((len(x) - width) // hop + 1, width))
    # omp parallel for
    for i in range(len(frames)):
        frames[i] = x[i * hop : i * hop + width] * window
    spectra = np.fft.rfft(frames)  # it has threads of its own
    power = np.empty((len(frames), hop + 1))
    # omp parallel for
    for j in range(len(frames)):
        for k in range(hop + 1):
            power[j, k] = spectra[j, k].real ** 2 + spectra[j, k].imag ** 2
    return power


def calibrate(readings, knots, levels):
    slopes = np.diff(levels) / np.diff(knots)
    out = np.empty_like(readings)
    # omp parallel for
    for i in range(len(readings)):
        x = min(max(readings[i], knots[0]), knots[-1])
        # The search has no branch that depends on the reading.
        k, size = 0, len(slopes)
        while size > 1:
            half = size >> 1
            k += half * int(knots[k + half] <= x)
            size -= half
        out[i] = levels[k] + slopes[k] * (x - knots[k])
    return out


def first_alarms(readings, limits):
    channels, samples = readings.shape
    out = np.empty(channels, dtype=np.int64)
    # omp parallel for
    for i in range(channels):
        out[i] = -1
        for j in range(samples):
            if readings[i, j] > limits[i]:
                out[i] = j
                break
    return out


# Sparse


def csr_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    # omp parallel for
    for i in range(len(y)):
        row, places = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
        total = 0.0
        # omp simd reduction(+:total)
        for k in range(len(row)):
            total += row[k] * x[places[k]]
        y[i] = total
    return y


def page_rank(sources, targets, rank, damping, steps):
    n, edges = len(rank), len(sources)
    degree = np.zeros(n)
    for source in sources:
        degree[source] += 1
    out, share, received = rank.copy(), np.empty(n), np.zeros((THREADS, n))
    for _ in range(steps):
        # omp parallel for
        for i in range(n):
            share[i] = out[i] / degree[i]
        # omp parallel for
        for t in range(THREADS):
            for e in range(t * edges // THREADS, (t + 1) * edges // THREADS):
                received[t, targets[e]] += share[sources[e]]
        # omp parallel for
        for j in range(n):
            total = 0.0
            for part in range(THREADS):
                total += received[part, j]
                received[part, j] = 0.0
            out[j] = (1 - damping) / n + damping * total
    return out


def centre_rows(values, counts):
    ends = np.cumsum(counts)
    out = np.empty_like(values)
    # omp parallel for
    for i in range(len(counts)):
        first, total = ends[i] - counts[i], 0.0
        for k in range(first, ends[i]):
            total += values[k]
        mean = total / counts[i]
        for k in range(first, ends[i]):
            out[k] = values[k] - mean
    return out


# Stencils


def relax(old, new):
    n, m = old.shape
    # omp parallel for
    for i in range(n - 2):
        for j in range(m - 2):
            around = old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2]
            new[i + 1, j + 1] = 0.25 * around


def jacobi_2d(u, steps):
    v = u.copy()
    for _ in range(steps // 2):
        relax(u, v)
        relax(v, u)
    if steps % 2:
        relax(u, v)
        u[:] = v


def diffuse(old, new, rate):
    n, m, p = old.shape
    # omp parallel for
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            for k in range(p - 2):
                centre = old[i, j, k + 1]
                dxx = old[i - 1, j, k + 1] - 2 * centre + old[i + 1, j, k + 1]
                dyy = old[i, j - 1, k + 1] - 2 * centre + old[i, j + 1, k + 1]
                dzz = old[i, j, k] - 2 * centre + old[i, j, k + 2]
                new[i, j, k + 1] = centre + rate * (dxx + dyy + dzz)


def heat_3d(u, rate, steps):
    v = u.copy()
    for _ in range(steps // 2):
        diffuse(u, v, rate)
        diffuse(v, u, rate)
    if steps % 2:
        diffuse(u, v, rate)
        u[:] = v


def leap(u, old, courant):
    n, m = u.shape
    c, two, four = np.float32(courant), np.float32(2), np.float32(4)
    # omp parallel for
    for i in range(n - 2):
        for j in range(m - 2):
            centre = u[i + 1, j + 1]
            around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
            old[i + 1, j + 1] = two * centre - old[i + 1, j + 1] + c * (around - four * centre)


def wave_2d(current, previous, courant, steps):
    for _ in range(steps // 2):
        leap(current, previous, courant)
        leap(previous, current, courant)
    if steps % 2:
        leap(current, previous, courant)
        return previous
    return current


def gauss_seidel(u, source, omega, sweeps):
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(n - 2):
            left = u[i + 1, 0]
            for j in range(m - 2):
                # Only the last multiply-add waits for the point before.
                rest = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j + 2] - source[i + 1, j + 1]
                here = u[i + 1, j + 1]
                left = here + omega * (0.25 * rest - here) + 0.25 * omega * left
                u[i + 1, j + 1] = left


# Weather


def great_circle(latitude, longitude, site_latitude, site_longitude):
    distance, bearing = np.empty_like(latitude), np.empty_like(latitude)
    site_sine, site_cosine = np.sin(site_latitude), np.cos(site_latitude)
    # omp parallel for
    for i in range(0, len(latitude), BLOCK):
        turn = longitude[i : i + BLOCK] - site_longitude
        sine = np.sin(latitude[i : i + BLOCK])
        cosine = np.cos(latitude[i : i + BLOCK])
        east = cosine * np.sin(turn)
        along = cosine * np.cos(turn)
        north = site_cosine * sine - site_sine * along
        up = site_sine * sine + site_cosine * along
        distance[i : i + BLOCK] = 6371.0 * np.arctan2(np.sqrt(east**2 + north**2), up)
        bearing[i : i + BLOCK] = np.arctan2(east, north)
    return distance, bearing


def vertical_diffusion(field, mixing):
    n, m, levels = field.shape
    out = np.empty_like(field)
    # omp parallel for
    for i in range(n):
        factor = np.empty(levels)
        for j in range(m):
            ratio, value = 0.0, 0.0
            for k in range(levels):
                below, above = mixing[i, j, k], mixing[i, j, k + 1]
                pivot = 1 + below + above - below * ratio
                factor[k] = ratio = above / pivot
                out[i, j, k] = value = (field[i, j, k] + below * value) / pivot
            for k in range(levels - 2, -1, -1):
                out[i, j, k] = value = out[i, j, k] + factor[k] * value
    return out


def laplacian(f):
    n, m, levels = f.shape
    out = np.empty_like(f)
    # omp parallel for
    for i in range(1, n - 1):
        for j in range(1, m - 1):
            for k in range(levels):
                around = f[i - 1, j, k] + f[i + 1, j, k] + f[i, j - 1, k] + f[i, j + 1, k]
                out[i, j, k] = around - 4 * f[i, j, k]
    return out


def limited(flux, slope):
    return flux if flux * slope < 0 else 0.0


def hyperdiffusion(f, strength):
    n, m, levels = f.shape
    out, c = np.empty_like(strength), laplacian(f)
    # omp parallel for
    for i in range(2, n - 2):
        for j in range(2, m - 2):
            for k in range(levels):
                here, curvature = f[i, j, k], c[i, j, k]
                east = limited(c[i + 1, j, k] - curvature, f[i + 1, j, k] - here)
                west = limited(curvature - c[i - 1, j, k], here - f[i - 1, j, k])
                north = limited(c[i, j + 1, k] - curvature, f[i, j + 1, k] - here)
                south = limited(curvature - c[i, j - 1, k], here - f[i, j - 1, k])
                change = strength[i - 2, j - 2, k] * (east - west + north - south)
                out[i - 2, j - 2, k] = here - change
    return out


def condensation(temperature, vapour, cloud, pressure):
    n, m, levels = temperature.shape
    out = np.empty((n, m))
    # omp parallel for
    for i in range(n):
        saturated = np.empty(levels)
        for j in range(m):
            column = temperature[i, j]
            saturated[:] = np.exp(17.27 * (column - 273.15) / (column - 35.85))
            total = 0.0
            # omp simd reduction(+:total)
            for k in range(levels):
                t = temperature[i, j, k]
                limit = 380.0 / pressure[i, j, k] * saturated[k]
                condensed = max(vapour[i, j, k] - limit, 0.0) / (1 + 1.35e7 * limit / t**2)
                vapour[i, j, k] -= condensed
                temperature[i, j, k] += 2490.0 * condensed
                rain = max(cloud[i, j, k] + condensed - 0.001, 0.0)
                cloud[i, j, k] += condensed - rain
                total += rain
            out[i, j] = total
    return out
