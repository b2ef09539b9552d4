"""Electrostatic particle-in-cell simulation of a damped Langmuir wave in a periodic 1-D plasma."""

import numpy as np


def plasma_pic(x, v, length, n_cells, n_steps=20, dt=0.1):
    dx = length / n_cells
    weight = length / len(x)
    k = 2 * np.pi * np.fft.rfftfreq(n_cells, d=dx)
    x, v = x.copy(), v.copy()
    field_energy, kinetic_energy = [], []
    for _ in range(n_steps):
        cell = np.floor(x / dx).astype(int)
        frac = x / dx - cell
        left, right = cell % n_cells, (cell + 1) % n_cells
        density = np.bincount(left, weights=1 - frac, minlength=n_cells)
        density += np.bincount(right, weights=frac, minlength=n_cells)
        rho_k = np.fft.rfft(1.0 - density * weight / dx)
        field_k = np.zeros_like(rho_k)
        field_k[1:] = -1j * rho_k[1:] / k[1:]
        field = np.fft.irfft(field_k, n_cells)
        v -= dt * (field[left] * (1 - frac) + field[right] * frac)
        x = np.mod(x + v * dt, length)
        field_energy.append(0.5 * dx * np.sum(field**2))
        kinetic_energy.append(0.5 * weight * np.sum(v**2))
    distribution, _ = np.histogram(v, bins=40, range=(-5, 5))
    return field, np.array(field_energy), np.array(kinetic_energy), distribution


def _plasma(n, n_cells):
    rng = np.random.default_rng(2)
    length = 4 * np.pi
    x = rng.uniform(0, length, n)
    return (x + 0.4 * np.sin(0.5 * x)) % length, rng.standard_normal(n), length, n_cells


def args_plasma_pic():
    return [_plasma(501, 16), (*_plasma(300, 25), 7, 0.05)]


def bench_plasma_pic():
    return _plasma(120_000, 256)
