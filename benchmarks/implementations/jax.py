"""JAX: `jit` on the CPU with float64 enabled, and the inputs already on its device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.implementations import Outcome, Variant, latest_grid, sources, with_draws
from benchmarks.kernels import Arguments, Kernel

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

# JAX arrays are immutable, so these kernels return the new values of the arguments at these
# positions, and after them their result if they have one.
UPDATED_ARGUMENTS = {
    "rank_two_update": (0,),
    "n_body": (0, 1),
    "deposit_charge": (3,),
    "ising_sweeps": (0,),
    "sigma_clip": (0,),
    "jacobi_2d": (0,),
    "heat_3d": (0,),
    "wave_2d": (0, 1),
    "gauss_seidel": (0,),
    "condensation": (0, 1, 2),
}


def variants(kernel: Kernel) -> list[Variant]:
    updated = UPDATED_ARGUMENTS.get(kernel.name)
    found = sources(globals(), kernel)
    return [with_draws(kernel, variant(name, source, updated)) for name, source in found.items()]


def variant(name: str, source: Callable[..., Any], updated: tuple[int, ...] | None) -> Variant:
    compiled = jax.jit(source, donate_argnums=updated)

    def call(*arguments: Any) -> Any:
        return jax.block_until_ready(compiled(*arguments))

    def prepare(arguments: Arguments) -> Arguments:
        moved = (jnp.array(item) if isinstance(item, np.ndarray) else item for item in arguments)
        return jax.block_until_ready(tuple(moved))

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        if updated:
            values = iter(result if isinstance(result, tuple) else [result])
            arguments = tuple(next(values) if k in updated else x for k, x in enumerate(arguments))
            result = latest_grid(*arguments) if source is wave_2d else next(values, None)
        return jax.device_get((result, arguments))

    return Variant(name, call, prepare, outcome)


# Deep learning


def softmax(x):
    return jax.nn.softmax(x, axis=1)


def dense_layer(x, weights, bias):
    return jnp.maximum(x @ weights + bias, 0.0)


def layer_norm(x, update, gain, bias):
    return gain * jax.nn.standardize(x + update, axis=-1, epsilon=1e-5) + bias


def convolution(images, weights, bias):
    layout = "NHWC", "HWIO", "NHWC"
    out = lax.conv_general_dilated(images, weights, (1, 1), "VALID", dimension_numbers=layout)
    return jnp.maximum(out + bias, 0)


# Dynamic programming


def edit_distances(a, b):
    def cell(left, best):
        left = jnp.minimum(best, left + 1)
        return left, left

    def row(above, letter):
        first = above[0] + 1
        _, rest = lax.scan(cell, first, jnp.minimum(above[1:] + 1, above[:-1] + (letter != b)))
        current = jnp.append(first, rest)
        return current, current

    top = jnp.arange(len(b) + 1)
    return jnp.vstack([top, lax.scan(row, top, a)[1]])


def shortest_paths(lengths):
    return lax.fori_loop(
        0, len(lengths), lambda k, d: jnp.minimum(d, d[:, k, None] + d[k]), lengths
    )


def search_tree_costs(frequency):
    n = len(frequency)
    keys = jnp.arange(n + 1)

    # Slices cannot vary in length, so each root offers its cost to the whole row at once.
    def fill_row(done, cost):
        i = n - 1 - done
        weight = jnp.append(0.0, jnp.cumsum(jnp.where(keys[:-1] >= i, frequency, 0.0)))

        def offer(root, best):
            left = best[root] + weight[root]
            return jnp.where(keys > root, jnp.minimum(best, left + cost[root + 1]), best)

        best = lax.fori_loop(i, n, offer, jnp.where(keys > i, jnp.inf, 0.0))
        return cost.at[i].set(best + weight)

    return lax.fori_loop(0, n, fill_row, jnp.zeros((n + 1, n + 1)))


# Images


def zigzag_scan(coefficients, order, scale):
    height, width = coefficients.shape
    blocks = coefficients.reshape(height // 8, 8, width // 8, 8).swapaxes(1, 2).reshape(-1, 64)
    return blocks[:, order] * scale


def zigzag_scan__flat(coefficients, order, scale):
    height, width = coefficients.shape
    corners = jnp.arange(0, height, 8)[:, None] * width + jnp.arange(0, width, 8)
    places = corners.reshape(-1, 1) + (order // 8 * width + order % 8)
    return coefficients.ravel().at[places].get(mode="promise_in_bounds") * scale


def julia_set(plane, c, steps):
    def step(_, state):
        z, counts = state
        inside = z.real**2 + z.imag**2 < 4
        return jnp.where(inside, z * z + c, z), counts + inside

    return lax.fori_loop(0, steps, step, (plane, jnp.zeros(plane.shape, jnp.int64)))[1]


def julia_set__rows(plane, c, steps):
    def step(_, state):
        x, y, counts = state
        inside = x * x + y * y < 4
        real, imaginary = x * x - y * y + c.real, 2 * x * y + c.imag
        return jnp.where(inside, real, x), jnp.where(inside, imaginary, y), counts + inside

    # A row stays in the cache over all the steps.
    def row(z):
        return lax.fori_loop(0, steps, step, (z.real, z.imag, jnp.zeros(len(z), jnp.int64)))[2]

    return lax.map(row, plane)


# Linear algebra


def descent_step(a, b, x):
    gradient = (a @ x - b) @ a
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def rank_two_update(jacobian, u, v, p, q, x):
    jacobian += jnp.outer(u, v) - jnp.outer(p, q)
    return jacobian, (jacobian @ x) @ jacobian


def covariance(data):
    centred = data - data.mean(axis=0)
    return centred.T @ centred / (len(data) - 1)


def cholesky(a):
    n = len(a)
    lower = jnp.zeros_like(a)
    # Slices cannot vary in length, so each eighth of the columns has a loop with its own shape.
    for first in range(0, n, width := -(-n // 8)):
        last = min(first + width, n)

        def fill_column(j, panel, first=first):
            column = a[first:, first + j] - panel @ panel[j]
            column = jnp.where(jnp.arange(n - first) >= j, column / jnp.sqrt(column[j]), 0.0)
            return panel.at[:, first + j].set(column)

        panel = lax.fori_loop(0, last - first, fill_column, lower[first:, :last])
        lower = lower.at[first:, :last].set(panel)
    return lower


def ridge_regression(x, y, penalty):
    return jnp.linalg.solve(x.T @ x + penalty * jnp.eye(x.shape[1]), y @ x)


def low_rank_product(u, v, b, c, alpha, beta):
    return jnp.linalg.multi_dot([alpha * u, v.T, b]) + beta * c


def kalman_filter(readings, transition, sensor, process_noise, sensor_noise):
    def step(state, reading):
        x, p = state
        x = transition @ x
        p = transition @ p @ transition.T + process_noise
        cross = p @ sensor
        gain = cross / (sensor @ cross + sensor_noise)
        x = x + gain * (reading - sensor @ x)
        return (x, p - jnp.outer(gain, cross)), x

    return lax.scan(step, (jnp.zeros_like(sensor), jnp.eye(len(sensor))), readings)[1]


def portfolio_weights(covariances, returns):
    weights = jnp.linalg.solve(covariances, returns[:, :, None])[:, :, 0]
    return weights / jnp.abs(weights).sum(axis=1, keepdims=True)


def portfolio_weights__cholesky(covariances, returns):
    lower = jnp.linalg.cholesky(covariances, symmetrize_input=False)
    weights = jax.scipy.linalg.cho_solve((lower, True), returns[:, :, None])[:, :, 0]
    return weights / jnp.abs(weights).sum(axis=1, keepdims=True)


def mass_matrix_product(u, basis, weights):
    return ((u @ basis) * weights[:, None, :]) @ basis.T


# Particles


def pairwise_distances(p, q):
    # Unrolling the short axis is about twice as fast as reducing over it.
    return jnp.sqrt(sum((pk[:, None] - qk) ** 2 for pk, qk in zip(p.T, q.T, strict=True)))


def n_body(position, velocity, mass, dt, steps):
    def step(_, state):
        position, velocity = state
        offsets = [axis - axis[:, None] for axis in position.T]
        squared = sum(offset**2 for offset in offsets) + 0.01
        pull = mass / (squared * jnp.sqrt(squared))
        velocity += dt * jnp.stack([(pull * offset).sum(axis=1) for offset in offsets], axis=1)
        return position + dt * velocity, velocity

    return lax.fori_loop(0, steps, step, (position, velocity))


def deposit_charge(x, y, charge, grid):
    i, j = x.astype(jnp.int32), y.astype(jnp.int32)
    fx, fy = x - i, y - j
    flat, columns = grid.ravel(), grid.shape[1]
    for di, wx in enumerate([1 - fx, fx]):
        for dj, wy in enumerate([1 - fy, fy]):
            flat = flat.at[(i + di) * columns + j + dj].add(charge * wx * wy)
    return flat.reshape(grid.shape)


def squared_distances(p, q):
    return sum((pk[:, None] - qk) ** 2 for pk, qk in zip(p.T, q.T, strict=True))


def nearest_neighbours(queries, points, values):
    return values[lax.top_k(-squared_distances(queries, points), 8)[1]].mean(axis=1)


def nearest_neighbours__minima(queries, points, values):
    squared, total = squared_distances(queries, points), 0.0
    for _ in range(8):
        nearest = squared.argmin(axis=1)
        total += values[nearest]
        squared = squared.at[jnp.arange(len(queries)), nearest].set(jnp.inf)
    return total / 8


def radial_profile(x, y, speed):
    radius = jnp.sqrt(x**2 + y**2)
    low = radius.min()
    # `jnp.histogram` would search the edges.
    ring = jnp.minimum(((radius - low) * (64 / (radius.max() - low))).astype(jnp.int32), 63)
    counts = jnp.bincount(ring, length=64)
    return counts, jax.ops.segment_sum(speed, ring, 64) / jnp.maximum(counts, 1)


def ising_sweeps(spins, beta, draws):
    n = len(spins)
    chance = 1 / (1 + jnp.exp(-2 * beta * jnp.arange(-4, 5)))

    def site(left, given):
        rest, draw = given
        left = jnp.where(draw < chance[rest + left + 4], 1, -1).astype(spins.dtype)
        return left, left

    def line(k, spins):
        i = k % n
        row, vertical, drawn = spins[i], spins[i - 1] + spins[(i + 1) % n], draws[k // n, i]
        # The first site comes apart, since the last one sees its new value.
        first, _ = site(row[-1], (vertical[0] + row[1], drawn[0]))
        _, rest = lax.scan(site, first, (vertical[1:] + jnp.append(row[2:], first), drawn[1:]))
        return spins.at[i].set(jnp.append(first, rest))

    return lax.fori_loop(0, len(draws) * n, line, spins)


# Signals


def wave_packet(x, t, wavenumber, speed):
    offset = x - speed * t
    return jnp.exp(-0.5 * offset**2) * jnp.sin(wavenumber * offset) / (1 + t)


def fir_filter(x, taps):
    n = len(x) - len(taps) + 1
    return sum(taps[k] * x[k : k + n] for k in range(len(taps)))


def fir_filter__library(x, taps):
    return jnp.correlate(x, taps)


def recursive_filter(x, b, a):
    def step(state, forward):
        last, before = state
        y = forward - a[1] * last - a[2] * before
        return (y, last), y

    forward = b[0] * x[:, 2:] + b[1] * x[:, 1:-1] + b[2] * x[:, :-2]
    rest = jnp.zeros(len(x))
    return jnp.pad(lax.scan(step, (rest, rest), forward.T)[1].T, ((0, 0), (2, 0)))


def sigma_clip(x, limit, rounds):
    def step(_, state):
        good = jnp.abs(x - state[0]) < limit * state[1]
        count = good.sum()
        level = jnp.where(good, x, 0.0).sum() / count
        return level, jnp.sqrt(jnp.where(good, (x - level) ** 2, 0.0).sum() / count)

    level, noise = lax.fori_loop(0, rounds, step, (x.mean(), x.std()))
    return jnp.where(jnp.abs(x - level) >= limit * noise, level, x), (level, noise)


def periodogram(times, values, frequencies):
    phase = -2 * jnp.pi * frequencies[:, None] * times
    return ((jnp.cos(phase) @ values) ** 2 + (jnp.sin(phase) @ values) ** 2) / len(times)


def spectrogram(x, window):
    halves = x.reshape(-1, len(window) // 2)
    spectra = jnp.fft.rfft(jnp.hstack([halves[:-1], halves[1:]]) * window, axis=1)
    return spectra.real**2 + spectra.imag**2


def calibrate(readings, knots, levels):
    return jnp.interp(readings, knots, levels)


def calibrate__unrolled(readings, knots, levels):
    x, slopes = jnp.clip(readings, knots[0], knots[-1]), jnp.diff(levels) / jnp.diff(knots)
    k = jnp.searchsorted(knots[1:-1], x, side="right", method="scan_unrolled")
    return levels[k] + slopes[k] * (x - knots[k])


def first_alarms(readings, limits):
    samples = readings.shape[1]
    places = jnp.where(readings > limits[:, None], jnp.arange(samples, dtype=jnp.int32), samples)
    first = places.min(axis=1).astype(jnp.int64)
    return jnp.where(first < samples, first, -1)


def first_alarms__loops(readings, limits):
    channels, samples = readings.shape

    def search(i):
        def is_quiet(j):
            return (j < samples) & ~(readings[i, j] > limits[i])

        return lax.while_loop(is_quiet, lambda j: j + 1, jnp.int64(0))

    first = lax.map(search, jnp.arange(channels))
    return jnp.where(first < samples, first, -1)


def scramble(data, state):
    def step(state, byte):
        byte, scrambled = byte.astype(jnp.int64), 0
        for k in range(8):
            bit = ((byte >> k) ^ (state >> 17) ^ (state >> 22)) & 1
            state = ((state << 1) | bit) & 0x7FFFFF
            scrambled |= bit << k
        return state, scrambled.astype(jnp.uint8)

    return lax.scan(step, jnp.int64(state), data)[1]


# Sparse


def csr_product(starts, columns, values, x):
    n = len(starts) - 1
    rows = jnp.zeros(len(values), jnp.int32).at[starts[1:-1]].add(1).cumsum()
    return jax.ops.segment_sum(values * x[columns], rows, n, indices_are_sorted=True)


def csr_product__library(starts, columns, values, x):
    from jax.experimental.sparse import BCSR  # slow to import, and only this needs it

    shape = len(starts) - 1, len(x)
    return BCSR((values, columns, starts.astype(columns.dtype)), shape=shape) @ x


def page_rank(sources, targets, rank, damping, steps):
    n = len(rank)
    degree = jnp.bincount(sources, length=n)

    def step(_, rank):
        return (1 - damping) / n + damping * jax.ops.segment_sum(
            (rank / degree)[sources], targets, n
        )

    return lax.fori_loop(0, steps, step, rank)


def centre_rows(values, counts):
    rows = jnp.zeros(len(values), jnp.int32).at[counts.cumsum()[:-1]].add(1).cumsum()
    means = jax.ops.segment_sum(values, rows, len(counts), indices_are_sorted=True) / counts
    return values - means[rows]


# Stencils


def repeat(step, steps, u):
    """Take two unfused steps per trip, so that XLA can alternate buffers instead of copying."""
    u = lax.fori_loop(0, steps // 2, lambda _, u: step(lax.optimization_barrier(step(u))), u)
    return lax.fori_loop(0, steps % 2, lambda _, u: step(u), u)


# Both stencils pad the interior: updating it with `.at[...].set` is several times slower.
def jacobi_2d(u, steps):
    def step(u):
        mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return jnp.where(jnp.pad(jnp.ones(mean.shape, bool), 1), jnp.pad(mean, 1), u)

    return repeat(step, steps, u)


def heat_3d(u, rate, steps):
    def step(u):
        centre = u[1:-1, 1:-1, 1:-1]
        dxx = u[:-2, 1:-1, 1:-1] - 2 * centre + u[2:, 1:-1, 1:-1]
        dyy = u[1:-1, :-2, 1:-1] - 2 * centre + u[1:-1, 2:, 1:-1]
        dzz = u[1:-1, 1:-1, :-2] - 2 * centre + u[1:-1, 1:-1, 2:]
        return u + jnp.pad(rate * (dxx + dyy + dzz), 1)

    return repeat(step, steps, u)


def wave_2d(current, previous, courant, steps):
    def step(u, old):
        centre = u[1:-1, 1:-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        inside = jnp.pad(jnp.ones(centre.shape, bool), 1)
        return jnp.where(inside, 2 * u - old + courant * (jnp.pad(around, 1) - 4 * u), old)

    def two_steps(_, grids):
        following = lax.optimization_barrier(step(*grids))
        return step(following, grids[0]), following

    grids = lax.fori_loop(0, steps // 2, two_steps, (current, previous))
    return lax.fori_loop(0, steps % 2, lambda _, grids: (grids[0], step(*grids)), grids)


def gauss_seidel(u, source, omega, sweeps):
    def point(left, rest):
        left = rest + 0.25 * omega * left
        return left, left

    def line(above, lines):
        row, below, given = lines
        rest = row[1:-1] + omega * (0.25 * ((above + below - given)[1:-1] + row[2:]) - row[1:-1])
        row = row.at[1:-1].set(lax.scan(point, row[0], rest)[1])
        return row, row

    def sweep(_, u):
        return u.at[1:-1].set(lax.scan(line, u[0], (u[1:-1], u[2:], source[1:-1]))[1])

    return lax.fori_loop(0, sweeps, sweep, u)


# Weather


def great_circle(latitude, longitude, site_latitude, site_longitude):
    turn = longitude - site_longitude
    sine, cosine = jnp.sin(latitude), jnp.cos(latitude)
    east, along = cosine * jnp.sin(turn), cosine * jnp.cos(turn)
    north = jnp.cos(site_latitude) * sine - jnp.sin(site_latitude) * along
    up = jnp.sin(site_latitude) * sine + jnp.cos(site_latitude) * along
    return 6371.0 * jnp.arctan2(jnp.sqrt(east**2 + north**2), up), jnp.arctan2(east, north)


def vertical_diffusion(field, mixing):
    def eliminate(state, level):
        given, below, above = level
        pivot = 1 + below + above - below * state[0]
        state = above / pivot, (given + below * state[1]) / pivot
        return state, state

    def substitute(out, level):
        out = level[1] + level[0] * out
        return out, out

    field, mixing = jnp.moveaxis(field, 2, 0), jnp.moveaxis(mixing, 2, 0)
    zero = jnp.zeros_like(field[0])
    _, levels = lax.scan(eliminate, (zero, zero), (field, mixing[:-1], mixing[1:]))
    return jnp.moveaxis(lax.scan(substitute, zero, levels, reverse=True)[1], 0, 2)


def hyperdiffusion(field, strength):
    def limited(flux, slope):
        return jnp.where(flux * slope < 0, flux, 0.0)

    inner = field[1:-1, 1:-1]
    curvature = field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:] - 4 * inner
    east = limited(jnp.diff(curvature[:, 1:-1], axis=0), jnp.diff(inner[:, 1:-1], axis=0))
    north = limited(jnp.diff(curvature[1:-1], axis=1), jnp.diff(inner[1:-1], axis=1))
    return field[2:-2, 2:-2] - strength * (jnp.diff(east, axis=0) + jnp.diff(north, axis=1))


def condensation(temperature, vapour, cloud, pressure):
    saturated = 380.0 / pressure * jnp.exp(17.27 * (temperature - 273.15) / (temperature - 35.85))
    condensed = jnp.maximum(vapour - saturated, 0.0) / (1 + 1.35e7 * saturated / temperature**2)
    cloud += condensed
    rain = jnp.maximum(cloud - 0.001, 0.0)
    return temperature + 2490.0 * condensed, vapour - condensed, cloud - rain, rain.sum(axis=2)
