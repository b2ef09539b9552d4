"""Taubin smoothing of a triangle mesh with a pinned boundary, then normals and area."""

import numpy as np


def mesh_fairing(vertices, faces, n_iter=5, lam=0.5, mu=-0.53):
    n = len(vertices)
    half_edges = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    keys, uses = np.unique(half_edges[:, 0] * n + half_edges[:, 1], return_counts=True)
    a, b = keys // n, keys % n
    free = np.ones(n, dtype=bool)
    free[a[uses == 1]] = False
    free[b[uses == 1]] = False
    degree = np.bincount(np.concatenate([a, b]), minlength=n)
    v = vertices.copy()
    for _ in range(n_iter):
        for step in (lam, mu):
            total = np.zeros_like(v)
            np.add.at(total, a, v[b])
            np.add.at(total, b, v[a])
            laplacian = total / degree[:, None] - v
            v[free] += step * laplacian[free]
    tri = v[faces]
    face_normals = np.cross(tri[:, 1] - tri[:, 0], tri[:, 2] - tri[:, 0])
    normals = np.zeros_like(v)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return v, normals, 0.5 * np.linalg.norm(face_normals, axis=1).sum()


def _scan(rows, cols):
    rng = np.random.default_rng(1)
    y, x = np.mgrid[:rows, :cols]
    vertices = np.column_stack([x.ravel(), y.ravel(), (4 * np.sin(x / 9) * np.cos(y / 7)).ravel()])
    i = (y * cols + x)[:-1, :-1].ravel()
    faces = np.vstack(
        [np.column_stack([i, i + 1, i + cols]), np.column_stack([i + 1, i + cols + 1, i + cols])]
    )
    return vertices + rng.normal(0, 0.1, vertices.shape), rng.permutation(faces)


def args_mesh_fairing():
    return [_scan(9, 13), (*_scan(17, 6), 2, 0.33, -0.34)]


def bench_mesh_fairing():
    return _scan(150, 170)
