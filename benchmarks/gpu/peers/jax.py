"""JAX: `jit` of the CPU benchmark's sources, or of the kernel with `jax.numpy` for `np`."""

import os
from dataclasses import replace
from types import FunctionType

import jax
import jax.numpy as jnp

from benchmarks.implementations import Variant
from benchmarks.implementations import jax as cpu
from benchmarks.kernels import Kernel

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the peers share the card
wait = jax.block_until_ready


def variant(kernel: Kernel, device: str) -> Variant:
    jax.config.update("jax_platforms", device)  # so that it fails rather than use the CPU
    source = (vars(cpu) | globals()).get(kernel.name)
    source = source or FunctionType(kernel.function.__code__, {"np": jnp})
    # A loop whose count is known needs no test on the host.
    static = [k for k, argument in enumerate(kernel.small()) if type(argument) is int]
    waiting = cpu.variant(kernel.name, source, cpu.UPDATED_ARGUMENTS.get(kernel.name))
    return replace(waiting, call=jax.jit(source, static_argnums=static))


def histogram(x):
    return jnp.histogram(x, bins=256, range=(0, 1))[0].astype(jnp.int64)
