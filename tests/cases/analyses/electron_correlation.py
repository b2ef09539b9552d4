"""Closed-shell self-consistent field iterations, then the MP2 correlation energy."""

import numpy as np


def electron_correlation(overlap, core, eri, n_occ, n_iter=10):
    s, u = np.linalg.eigh(overlap)
    x = u @ np.diag(s**-0.5) @ u.T
    fock = core
    for _ in range(n_iter):
        levels, vectors = np.linalg.eigh(x @ fock @ x)
        c = x @ vectors
        density = c[:, :n_occ] @ c[:, :n_occ].T
        coulomb = np.einsum("pqrs,rs->pq", eri, density)
        exchange = np.einsum("prqs,rs->pq", eri, density)
        fock = core + 2 * coulomb - exchange
    scf_energy = np.sum(density * (core + fock))

    occ, virt = c[:, :n_occ], c[:, n_occ:]
    ovov = np.einsum("pi,qa,pqrs,rj,sb->iajb", occ, virt, eri, occ, virt, optimize=True)
    gap = levels[:n_occ, None] - levels[None, n_occ:]
    amplitudes = ovov / (gap[:, :, None, None] + gap[None, None, :, :])
    pair_energy = np.einsum("iajb,iajb->ij", amplitudes, 2 * ovov - ovov.swapaxes(1, 3))
    populations = 2 * np.diag(density @ overlap)
    return scf_energy, pair_energy.sum(), levels, populations


def _integrals(n, n_occ):
    rng = np.random.default_rng(14)
    a, b = rng.normal(0, 0.05 / np.sqrt(n), (2, n, n))
    core = np.diag(np.r_[np.linspace(-4, -2, n_occ), np.linspace(0.5, 4, n - n_occ)]) + b + b.T
    factors = rng.normal(0, 0.1 / n, (2 * n, n, n))
    factors = (factors + factors.transpose(0, 2, 1)).reshape(2 * n, -1)
    return np.eye(n) + a + a.T, core, (factors.T @ factors).reshape(n, n, n, n), n_occ


def args_electron_correlation():
    return [_integrals(7, 3), (*_integrals(10, 2), 6)]


def bench_electron_correlation():
    return _integrals(48, 10)
