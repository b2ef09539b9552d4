"""Pseudo-spectral time stepping of decaying 2-D turbulence, and its energy spectrum."""

import numpy as np


def advection(w_hat, kx, ky, inv_k2, dealias):
    psi_hat = w_hat * inv_k2
    u = np.fft.irfft2(1j * ky * psi_hat)
    v = np.fft.irfft2(-1j * kx * psi_hat)
    wx = np.fft.irfft2(1j * kx * w_hat)
    wy = np.fft.irfft2(1j * ky * w_hat)
    return -np.fft.rfft2(u * wx + v * wy) * dealias


def turbulence_spectrum(vorticity, n_steps, dt=0.005, viscosity=1e-3):
    n = len(vorticity)
    kx, ky = np.meshgrid(np.fft.rfftfreq(n, 1 / n), np.fft.fftfreq(n, 1 / n))
    k2 = kx**2 + ky**2
    inv_k2 = np.zeros_like(k2)
    inv_k2[k2 > 0] = 1 / k2[k2 > 0]
    dealias = (np.abs(kx) < n / 3) & (np.abs(ky) < n / 3)
    decay = np.exp(-viscosity * k2 * dt)
    w_hat = np.fft.rfft2(vorticity) * dealias
    for _ in range(n_steps):
        first = advection(w_hat, kx, ky, inv_k2, dealias)
        second = advection(decay * (w_hat + dt * first), kx, ky, inv_k2, dealias)
        w_hat = decay * (w_hat + 0.5 * dt * first) + 0.5 * dt * second

    energy = 0.5 * np.abs(w_hat) ** 2 * inv_k2 / n**4
    energy[:, 1:-1] *= 2
    spectrum = np.bincount(np.rint(np.sqrt(k2)).astype(int).ravel(), weights=energy.ravel())[
        1 : n // 3
    ]
    w = np.fft.irfft2(w_hat)
    return w, spectrum, np.mean(w**4) / np.mean(w**2) ** 2


def _eddies(n):
    rng = np.random.default_rng(13)
    y, x = np.mgrid[:n, :n] * 2 * np.pi / n
    return 2 * np.sin(3 * x) * np.cos(2 * y) + np.cos(x + 4 * y) + rng.normal(0, 0.5, (n, n))


def args_turbulence_spectrum():
    return [(_eddies(16), 4), (_eddies(26), 3, 0.01, 0.02)]


def bench_turbulence_spectrum():
    return _eddies(256), 14
