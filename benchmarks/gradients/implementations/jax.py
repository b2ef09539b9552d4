"""JAX: `value_and_grad` under `jit`, in float64, with the inputs already on its device.

Integers are static, so that loops can be scans. A source with the parameter `wrap` applies it to
the body of its loop, and runs both with and without `jax.checkpoint` there.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.implementations import Outcome, Variant, sources
from benchmarks.kernels import Arguments, Kernel

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

WRAPPERS = {
    "stored": lambda body: body,
    "checkpointed": functools.partial(jax.checkpoint, prevent_cse=False),
}


def variants(kernel: Kernel) -> list[Variant]:
    found = []
    for name, source in sources(globals(), kernel).items():
        if name == "bratu_ignition":  # JAX cannot reverse a while loop, and one tangent suffices
            found.append(variant(f"{name}, forward", forward_mode(source)))
        elif "wrap" in inspect.signature(source).parameters:
            for mode, wrap in WRAPPERS.items():
                wrapped = functools.partial(source, wrap=wrap)
                found.append(variant(f"{name}, {mode}", jax.value_and_grad(wrapped)))
        else:
            found.append(variant(name, jax.value_and_grad(source)))
    if kernel.name == "rk4_predator_prey":  # it has only seven parameters
        source = functools.partial(rk4_predator_prey, wrap=WRAPPERS["stored"])
        found.append(variant(f"{kernel.name}, forward", forward_mode(source)))
    return found


def forward_mode(source: Callable[..., Any]) -> Callable[..., Any]:
    gradient_and_value = jax.jacfwd(lambda *arguments: (source(*arguments),) * 2, has_aux=True)
    return lambda *arguments: gradient_and_value(*arguments)[::-1]


def variant(name: str, value_and_grad: Callable[..., Any]) -> Variant:
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            static = [k for k, item in enumerate(arguments) if isinstance(item, int)]
            compiled = jax.jit(value_and_grad, static_argnums=static)
        return jax.block_until_ready(compiled(*arguments))

    def prepare(arguments: Arguments) -> Arguments:
        moved = jax.tree.map(lambda x: x if isinstance(x, int) else jnp.array(x), arguments)
        return jax.block_until_ready(moved)

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        return jax.device_get((result, arguments))

    return Variant(name, call, prepare, outcome)


def repeat(step, state, count):
    return lax.scan(lambda state, _: (step(state), None), state, length=count)[0]


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]


# Neural networks


def mlp_classifier(params, x, labels):
    w0, b0, w1, b1, w2, b2 = params
    logits = jnp.tanh(jax.nn.relu(x @ w0 + b0) @ w1 + b1) @ w2 + b2
    picked = jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1)
    return -picked.mean() + 1e-3 * sum(jnp.sum(w**2) for w in (w0, w1, w2))


def causal_attention(params, x, target, heads):
    b, t, d = x.shape
    qkv = (jax.nn.standardize(x, epsilon=1e-5) * params["scale"]) @ params["qkv"]
    q, k, v = qkv.reshape(b, t, 3, heads, d // heads).transpose(2, 0, 3, 1, 4)
    scores = jnp.einsum("bhid,bhjd->bhij", q / math.sqrt(d // heads), k)
    attention = jax.nn.softmax(jnp.where(jnp.tri(t, dtype=bool), scores, -jnp.inf))
    mixed = (attention @ v).swapaxes(1, 2).reshape(b, t, d)
    return jnp.mean((jax.nn.gelu(x + mixed @ params["out"]) - target) ** 2)


def causal_attention__by_sequence(params, x, target, heads, wrap):
    """The scores of one sequence fit in the cache."""

    def loss(pair):
        return causal_attention(params, pair[0][None], pair[1][None], heads)

    return lax.map(wrap(loss), (x, target)).mean()


# Dense algebra, transforms and sorting


def factor_model_evidence(loadings, noise, data):
    cov = loadings @ loadings.T + jnp.diag(noise)
    chol = jnp.linalg.cholesky(cov)
    white = jax.scipy.linalg.solve_triangular(chol, data.T, lower=True)
    nll = jnp.log(jnp.diag(chol)).sum() + 0.5 * jnp.sum(white**2) / len(data)
    posterior = jnp.linalg.inv(jnp.eye(loadings.shape[1]) + (loadings.T / noise) @ loadings)
    values, vectors = jnp.linalg.eigh(cov)
    explained = jnp.mean((data @ vectors[:, -1]) ** 2)
    condition = jnp.log(values[-1] / values[0])
    size = jnp.linalg.norm(loadings)
    return nll + jnp.trace(posterior) - 0.2 * explained + 0.1 * condition + 0.05 * size


def bratu_ignition(rate, fuel):
    n = len(fuel)
    h = 1.0 / (n + 1)
    x = h * jnp.arange(1, n + 1)
    green = h * (jnp.minimum(x[:, None], x) - jnp.outer(x, x))

    def iterate(state):
        theta, _, _, count = state
        source = rate * fuel * jnp.exp(theta)
        updated = green @ source
        return updated, source, jnp.max(jnp.abs(updated - theta)) < 1e-13, count + 1

    start = jnp.zeros(n), jnp.zeros(n), False, 0
    theta, source, is_done, _ = lax.while_loop(lambda s: ~s[2] & (s[3] < 500), iterate, start)
    converged = h * source.sum() + jnp.log1p(rate) * theta[n // 2]
    heat = jnp.where(is_done, converged, h * jnp.sum(rate * fuel * jnp.exp(theta)))
    return jnp.where(rate <= 0.0, 0.0, heat)


def phase_retrieval(phase, aperture, measured, distances, wrap):
    def over_planes(misfit):
        return lax.map(wrap(misfit), (distances, measured))

    return phase_misfit(phase, aperture, over_planes)


def phase_retrieval__batched(phase, aperture, measured, distances):
    return phase_misfit(phase, aperture, lambda misfit: jax.vmap(misfit)((distances, measured)))


def phase_misfit(phase, aperture, over_planes):
    n = len(phase)
    f = jnp.fft.fftfreq(n)
    spectrum = jnp.fft.fft2(aperture * jnp.exp(1j * phase))

    def misfit(plane):
        z, amplitude = plane
        wave = jnp.fft.ifft2(spectrum * jnp.exp(-1j * jnp.pi * z * (f[:, None] ** 2 + f**2)))
        return jnp.mean((jnp.abs(wave) - amplitude) ** 2)

    far = (spectrum[0, 0].real ** 2 + spectrum[0, 0].imag ** 2) / n**4
    rows = jnp.fft.rfft(phase, axis=1)[:, 2:]
    rough = jnp.mean(rows.real**2 + rows.imag**2) / n
    return over_planes(misfit).sum() - 0.1 * far + 0.01 * rough


def robust_quantile_match(readings, reference):
    """Sorting is slow in XLA, and standardising keeps the order, so one sort serves for two."""
    n = readings.shape[1]

    def median(ordered):
        return 0.5 * (ordered[:, (n - 1) // 2, None] + ordered[:, n // 2, None])

    ordered = jnp.sort(readings, axis=1)
    centred = ordered - median(ordered)
    spread = median(jnp.sort(jnp.abs(centred), axis=1))
    gap = (centred / (1.4826 * spread + 0.1) - reference)[:, n // 8 : -(n // 8)]
    ranked = jnp.sort(readings.mean(axis=1)) * jnp.linspace(0.0, 1.0, len(readings))
    return jnp.mean(gap**2) + 0.1 * ranked.sum() + 0.1 * jnp.median(spread)


# Particles


def lennard_jones_box(pos, charge, box, cutoff):
    return 0.5 * pair_energy(pos, charge, jnp.arange(len(pos)), box, cutoff)


def lennard_jones_box__by_row(pos, charge, box, cutoff, wrap):
    def energy(row):
        return pair_energy(pos, charge, row[None], box, cutoff)

    return 0.5 * lax.map(wrap(energy), jnp.arange(len(pos))).sum()


def pair_energy(pos, charge, rows, box, cutoff):
    other = rows[:, None] != jnp.arange(len(pos))
    gaps = (x[rows, None] - x for x in pos.T)
    r2 = jnp.where(other, sum((d - box * jnp.round(d / box)) ** 2 for d in gaps), 1.0)
    s6, r = (1.0 / r2) ** 3, jnp.sqrt(r2)
    shift = 4.0 * (cutoff**-12 - cutoff**-6)
    pair = jnp.where(r2 < cutoff**2, 4.0 * (s6 * s6 - s6) - shift, 0.0)
    return jnp.where(other, pair + charge[rows, None] * charge * jnp.exp(-r) / r, 0.0).sum()


def spring_network_relax(pos, edges, rest, pinned, steps, wrap):
    i, j = edges.T
    mobility = jnp.full((len(pos), 1), 0.04).at[pinned].set(0.0)

    def step(pos):
        d = pos[j] - pos[i]
        pull = (1.0 - rest / jnp.linalg.norm(d, axis=1))[:, None] * d
        return pos + mobility * jnp.zeros_like(pos).at[i].add(pull).at[j].add(-pull)

    pos = repeat(wrap(step), pos, steps)
    return 0.5 * jnp.sum((jnp.linalg.norm(pos[j] - pos[i], axis=1) - rest) ** 2)


# Stencils


def heat_plate_cooling(kappa, temp, target, steps, wrap):
    def store(temp, inner):
        temp = temp.at[1:-1, 1:-1].set(inner)
        return temp.at[0].set(temp[1]).at[:, -1].set(0.2)

    return plate_misfit(kappa, temp, target, steps, wrap, store)


def heat_plate_cooling__joined(kappa, temp, target, steps, wrap):
    def store(_, inner):
        rows = jnp.hstack([temp[1:-1, :1], inner])
        rows = jnp.vstack([rows[:1], rows, temp[-1:, :-1]])
        return jnp.pad(rows, ((0, 0), (0, 1)), constant_values=0.2)

    return plate_misfit(kappa, temp, target, steps, wrap, store)


def plate_misfit(kappa, temp, target, steps, wrap, store):
    kx = 0.5 * (kappa[1:, 1:-1] + kappa[:-1, 1:-1])
    ky = 0.5 * (kappa[1:-1, 1:] + kappa[1:-1, :-1])

    def step(temp):
        fx = kx * (temp[1:, 1:-1] - temp[:-1, 1:-1])
        fy = ky * (temp[1:-1, 1:] - temp[1:-1, :-1])
        inner = temp[1:-1, 1:-1] + 0.1 * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
        return store(temp, inner * (1.0 - 0.002 * inner**3))

    return jnp.mean((repeat(wrap(step), temp, steps) - target) ** 2)


def seismic_misfit(vel, observed, receivers, wrap):
    """The rim stays zero, so only the interior is kept."""
    nz, nx = vel.shape
    sponge = np.ones((nz, nx))
    for k in range(4):
        for edge in (sponge[-1 - k], sponge[:, k], sponge[:, -1 - k]):
            edge *= math.exp(-0.01 * (4 - k) ** 2)
    sponge, c2 = sponge[1:-1, 1:-1], (0.2 * vel[1:-1, 1:-1]) ** 2
    a = (0.15 * (jnp.arange(len(observed)) - 20)) ** 2

    def step(state, pulse):
        old, cur = state
        new = 2.0 * cur - old + c2 * laplacian(jnp.pad(cur, 1))
        new = new.at[2, nx // 2 - 1].add(pulse) * sponge
        return (cur * sponge, new), new[1]

    _, rows = lax.scan(wrap(step), (jnp.zeros_like(c2),) * 2, (1.0 - 2.0 * a) * jnp.exp(-a))
    return 0.5 * jnp.sum((rows[:, receivers - 1] - observed) ** 2)


def multigrid_membrane(load, target, cycles, wrap):
    def residual(u, f, h):
        return jnp.pad(f[1:-1, 1:-1] + laplacian(u) / h**2, 1)

    def refine(e):
        """Put the mean of each two rows between them."""
        spread = lax.pad(e, 0.0, [(0, 0, 1), (0, 0, 0)])
        return spread + lax.pad(0.5 * (e[:-1] + e[1:]), 0.0, [(1, 1, 1), (0, 0, 0)])

    def v_cycle(u, f, h):
        if len(u) == 3:
            return u.at[1, 1].set(0.25 * h * h * f[1, 1])
        u = repeat(lambda u: u + 0.2 * h * h * residual(u, f, h), u, 2)
        r = residual(u, f, h)
        around = r[1:-2:2, 2:-1:2] + r[3::2, 2:-1:2] + r[2:-1:2, 1:-2:2] + r[2:-1:2, 3::2]
        coarse = 0.5 * r[::2, ::2] + 0.125 * jnp.pad(around, 1)
        u += refine(refine(v_cycle(jnp.zeros_like(coarse), coarse, 2.0 * h)).T).T
        return u + 0.2 * h * h * residual(u, f, h)

    h = 1.0 / (len(load) - 1)
    u = repeat(wrap(lambda u: v_cycle(u, load, h)), jnp.zeros_like(load), cycles)
    return jnp.mean((u - target)[1:-1, 1:-1] ** 2)


def tiled_deblur(image, psf, coarse, weight):
    n, m = image.shape
    padded = jnp.pad(image, 1, mode="reflect")
    blurred = sum(psf[a, b] * padded[a : a + n, b : b + m] for a in range(3) for b in range(3))
    return deblur_cost(image, blurred.reshape(n // 2, 2, m // 2, 2).mean((1, 3)), coarse, weight)


def tiled_deblur__convolution(image, psf, coarse, weight):
    """Blurring and pooling are one strided convolution."""
    window = sum(jnp.pad(psf, ((a, 1 - a), (b, 1 - b))) for a in range(2) for b in range(2)) / 4
    padded = jnp.pad(image, 1, mode="reflect")
    pooled = lax.conv(padded[None, None], window[None, None], (2, 2), "VALID")[0, 0]
    return deblur_cost(image, pooled, coarse, weight)


def deblur_cost(image, pooled, coarse, weight):
    dx, dy = jnp.roll(image, -1, axis=0) - image, jnp.roll(image, 1, axis=1) - image
    jumps = jnp.diff(jnp.pad(pooled, ((0, 0), (0, 1))), axis=1)
    variation = jnp.sqrt(dx**2 + dy**2 + 0.01).sum()
    return jnp.sum((pooled - coarse) ** 2) + 0.01 * jnp.sum(jumps**2) + weight * variation


def river_cascade_views(load, weights, steps, wrap):
    is_bank = np.arange(load.shape[1]) % 2 == 0

    def step(load, _):
        load = 0.48 * (load + jnp.pad(load[:-1], ((1, 0), (0, 0))))
        load = load.at[0].add(0.2 * jnp.tanh(load[-1]))
        load += 0.1 * jnp.pad(load[:, 1:], ((0, 0), (0, 1)))
        flat = jnp.where(is_bank, load / (1.0 + 0.1 * load), load).ravel()
        # Under `jit`, JAX 0.10.2 gets `load.at[0].set(load[0, ::-1])` wrong here.
        m = load.shape[1]
        load = jnp.concatenate([flat[: m - 1][::-1], flat[:1], flat[m - 1 : -1]]).reshape(-1, m)
        return load, jnp.sum(weights * load[-1, ::2] ** 2)

    load, exposures = lax.scan(wrap(step), load, length=steps)
    return exposures.sum() + jnp.sum(load**2)


# Sequential loops


def gauss_seidel_aquifer(logk, head, sweeps, wrap):
    """Along a row, each head is a linear function of the one before."""
    k, weights = conductances(logk)

    def cell(left, terms):
        new = terms[0] * left + terms[1]
        return new, new

    def row(above, terms):
        old, below, north, south, west, east = terms
        rest = north * above + south * below + east * old[2:] - 0.4 * old[1:-1]
        _, new = lax.scan(cell, old[0], (west, rest))
        return new, new

    def sweep(head):
        _, inner = lax.scan(row, head[0, 1:-1], (head[1:-1], head[2:, 1:-1], *weights))
        return head.at[1:-1, 1:-1].set(inner)

    head = repeat(wrap(sweep), head, sweeps)
    return jnp.sum(k[1, 1:-1] * (head[0, 1:-1] - head[1, 1:-1]))


def gauss_seidel_aquifer__wavefront(logk, head, sweeps):
    """Cell (i, j) takes its sweep s at time i + j + 2 s, so that the sweeps overlap."""
    k, (north, south, west, east) = conductances(logk)
    n, m = head.shape
    diagonal = np.add.outer(np.arange(n - 2), np.arange(m - 2))

    @WRAPPERS["checkpointed"]
    def step(head, time):
        age, inner = time - diagonal, head[1:-1, 1:-1]
        new = north * head[:-2, 1:-1] + south * head[2:, 1:-1] - 0.4 * inner
        new += west * head[1:-1, :-2] + east * head[1:-1, 2:]
        is_due = (age >= 0) & (age < 2 * sweeps) & (age % 2 == 0)
        return head.at[1:-1, 1:-1].set(jnp.where(is_due, new, inner)), None

    head, _ = lax.scan(step, head, jnp.arange(diagonal.max() + 2 * sweeps - 1))
    return jnp.sum(k[1, 1:-1] * (head[0, 1:-1] - head[1, 1:-1]))


def conductances(logk):
    """Give them, and the over-relaxed weights of the north, south, west and east neighbours."""
    k = jnp.exp(logk)
    sides = [k[1:-1, 1:-1] + x for x in (k[:-2, 1:-1], k[2:, 1:-1], k[1:-1, :-2], k[1:-1, 2:])]
    return k, [1.4 * side / sum(sides) for side in sides]


def rk4_predator_prey(params, counts, dt, wrap):
    p = params

    def rates(state):
        prey, hunter = state
        eaten = prey * hunter / (1.0 + p[4] * prey)
        growth = p[0] * prey * (1.0 - 0.1 * prey)
        return jnp.array([growth - p[1] * eaten, p[2] * eaten - p[3] * hunter])

    def step(state, _):
        k1 = rates(state)
        k2 = rates(state + 0.5 * dt * k1)
        k3 = rates(state + 0.5 * dt * k2)
        k4 = rates(state + dt * k3)
        return state + dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4), state

    _, path = lax.scan(wrap(step), params[5:7], length=len(counts))
    return jnp.mean((jnp.log(path) - jnp.log(counts)) ** 2)


def reservoir_operation(release, inflow, price, capacity, wrap):
    """Only the storage is sequential."""

    def step(storage, terms):
        storage += terms[0]
        q = jnp.minimum(terms[1], 0.8 * storage)
        return jnp.minimum(storage - q, capacity), (q, storage - q)

    _, (q, level) = lax.scan(wrap(step), 0.5 * capacity, (inflow, jnp.clip(release, 0.3, 1.7)))
    sales = jnp.maximum(price, 0.0) * q * jnp.sqrt(1.0 + jnp.minimum(level, capacity))
    losses = 0.5 * jax.nn.relu(level - capacity) ** 2 + 2.0 * jax.nn.relu(0.25 * capacity - level)
    ramp = jnp.abs(jnp.diff(release))
    wear = jnp.where(ramp < 0.5, ramp**2, ramp - 0.25)
    return jnp.sum(sales - losses - jax.nn.relu(0.6 - release)) - 0.1 * wear.sum()
