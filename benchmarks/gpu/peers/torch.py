"""PyTorch: `torch.compile` in its default mode. A time loop compiles one step."""

from typing import Any

import numpy as np
import torch

from benchmarks.implementations import Outcome, Variant
from benchmarks.kernels import Arguments, Kernel


def variant(kernel: Kernel, device: str) -> Variant:
    def prepare(arguments: Arguments) -> Arguments:
        return tuple(
            torch.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in arguments
        )

    def outcome(result: Any, arguments: Arguments) -> Outcome:
        first, *rest = (x.cpu().numpy() if torch.is_tensor(x) else x for x in (result, *arguments))
        return first, tuple(rest)

    return Variant(kernel.name, globals()[kernel.name], prepare, outcome)


def wait(result: Any) -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


compiled = torch.compile(dynamic=False)


@compiled
def scale_and_add(x, y, factor):
    return factor * x + y


@compiled
def transpose(a):
    return a.T.contiguous()


@compiled
def full_sum(a):
    return a.sum()


@compiled
def row_sums(a):
    return a.sum(dim=1)


@compiled
def column_sums(a):
    return a.sum(dim=0)


@compiled
def running_sum(x):
    return x.cumsum(0)


@compiled
def histogram(x):
    return torch.histc(x, 256, 0, 1).long()


def repeat(step, steps, u, *others):
    """Each step makes a new array, which spares it a copy back."""
    latest = u
    for _ in range(steps):
        latest = step(latest, *others)
    u.copy_(latest)


@compiled
def jacobi_step(u):
    new = u.clone()
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return new


def jacobi_2d(u, steps):
    repeat(jacobi_step, steps, u)


@compiled
def heat_step(u, rate):
    centre = u[1:-1, 1:-1, 1:-1]
    dxx = u[:-2, 1:-1, 1:-1] - 2 * centre + u[2:, 1:-1, 1:-1]
    dyy = u[1:-1, :-2, 1:-1] - 2 * centre + u[1:-1, 2:, 1:-1]
    dzz = u[1:-1, 1:-1, :-2] - 2 * centre + u[1:-1, 1:-1, 2:]
    return u + torch.nn.functional.pad(rate * (dxx + dyy + dzz), (1,) * 6)


def heat_3d(u, rate, steps):
    repeat(heat_step, steps, u, rate)


@compiled
def softmax(x):
    return torch.softmax(x, dim=1)


@compiled
def pairwise_distances(p, q):
    return ((p[:, None, :] - q[None, :, :]) ** 2).sum(dim=2).sqrt()


@compiled
def wave_packet(x, t, wavenumber, speed):
    offset = x - speed * t
    return torch.exp(-0.5 * offset**2) * torch.sin(wavenumber * offset) / (1 + t)


@compiled
def descent_step(a, b, x):
    gradient = a.T @ (a @ x - b)
    image = a @ gradient
    return x - (gradient @ gradient) / (image @ image) * gradient


@compiled
def dense_layer(x, weights, bias):
    return torch.relu(x @ weights + bias)
