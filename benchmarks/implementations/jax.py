"""JAX: `jit` on the CPU with float64 enabled, and the inputs already on its device."""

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

# JAX arrays are immutable, so these kernels return the new value of the argument at this position.
UPDATED_ARGUMENT = {"jacobi_2d": 0, "heat_3d": 0}


def variants(kernel: Kernel) -> list[Variant]:
    updated = UPDATED_ARGUMENT.get(kernel.name)
    return [variant(name, source, updated) for name, source in sources(globals(), kernel).items()]


def variant(name: str, source: Callable[..., Any], updated: int | None) -> Variant:
    compiled = jax.jit(source, donate_argnums=updated)

    def call(*arguments: Any) -> Any:
        return jax.block_until_ready(compiled(*arguments))

    def prepare(arguments: Arguments) -> Arguments:
        moved = (jnp.array(item) if isinstance(item, np.ndarray) else item for item in arguments)
        return jax.block_until_ready(tuple(moved))

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        if updated is not None:
            result, arguments = None, (*arguments[:updated], result, *arguments[updated + 1 :])
        return jax.device_get((result, arguments))

    return Variant(name, call, prepare, outcome)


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


def wave_packet(x, t, wavenumber, speed):
    offset = x - speed * t
    return jnp.exp(-0.5 * offset**2) * jnp.sin(wavenumber * offset) / (1 + t)


def softmax(x):
    return jax.nn.softmax(x, axis=1)


def descent_step(a, b, x):
    gradient = (a @ x - b) @ a
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


def dense_layer(x, weights, bias):
    return jnp.maximum(x @ weights + bias, 0.0)


def pairwise_distances(p, q):
    # Unrolling the short axis is about twice as fast as reducing over it.
    return jnp.sqrt(sum((pk[:, None] - qk) ** 2 for pk, qk in zip(p.T, q.T, strict=True)))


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
