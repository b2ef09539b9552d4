"""Damped least-squares inverse kinematics of a serial robot arm for a batch of target positions."""

import numpy as np


def forward(q, links):
    pose = np.tile(np.eye(4), (len(q), 1, 1))
    axes, origins = [], []
    for j, (a, alpha, d) in enumerate(links):
        axes.append(pose[:, :3, 2])
        origins.append(pose[:, :3, 3])
        c, s, ca, sa = np.cos(q[:, j]), np.sin(q[:, j]), np.cos(alpha), np.sin(alpha)
        step = np.zeros_like(pose)
        step[:, 0] = np.stack([c, -s * ca, s * sa, a * c], axis=1)
        step[:, 1] = np.stack([s, c * ca, -c * sa, a * s], axis=1)
        step[:, 2] = [0, sa, ca, d]
        step[:, 3, 3] = 1
        pose = pose @ step
    tip = pose[:, :3, 3]
    jacobian = np.cross(np.stack(axes, axis=1), tip[:, None] - np.stack(origins, axis=1))
    return tip, jacobian.transpose(0, 2, 1)


def arm_kinematics(targets, home, links, n_iter=6, damping=0.15):
    q = np.tile(home, (len(targets), 1))
    for _ in range(n_iter):
        tip, jac = forward(q, links)
        gram = jac @ jac.transpose(0, 2, 1) + damping**2 * np.eye(3)
        force = np.linalg.solve(gram, (targets - tip)[..., None])[..., 0]
        q += np.clip(np.einsum("nij,ni->nj", jac, force), -0.3, 0.3)
    tip, jac = forward(q, links)
    manipulability = np.sqrt(np.linalg.det(np.einsum("nik,njk->nij", jac, jac)))
    return q, tip, manipulability, np.sqrt(np.mean(np.sum((targets - tip) ** 2, axis=1)))


def _workcell(n):
    rng = np.random.default_rng(16)
    h = np.pi / 2
    links = np.array(
        [[0, h, 0.16], [-0.43, 0, 0], [-0.39, 0, 0], [0, h, 0.13], [0, -h, 0.1], [0.05, 0, 0.1]]
    )
    home = np.array([0.2, -1.1, 1.4, -0.9, 1.2, 0.3])
    return forward(home + rng.uniform(-0.5, 0.5, (n, 6)), links)[0], home, links


def args_arm_kinematics():
    return [_workcell(23), (*_workcell(50), 3, 0.3)]


def bench_arm_kinematics():
    return _workcell(9000)
