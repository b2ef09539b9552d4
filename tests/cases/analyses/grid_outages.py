"""DC power flow over hourly injections and single-line outage screening for a transmission grid."""

import numpy as np


def grid_outages(from_bus, to_bus, reactance, rating, injections):
    n_lines, n_buses = len(from_bus), len(injections)
    lines = np.arange(n_lines)
    incidence = np.zeros((n_lines, n_buses))
    incidence[lines, from_bus] = 1
    incidence[lines, to_bus] = -1
    branch = incidence / reactance[:, None]
    admittance = incidence.T @ branch

    ptdf = np.zeros((n_lines, n_buses))
    ptdf[:, 1:] = np.linalg.solve(admittance[1:, 1:], branch[:, 1:].T).T
    flows = ptdf @ injections
    transfer = ptdf[:, from_bus] - ptdf[:, to_bus]
    lodf = transfer / (1 - np.diag(transfer))
    np.fill_diagonal(lodf, -1)

    losses = np.einsum("l,lh,lh->h", 0.1 * reactance, flows, flows)
    peak = flows[:, losses.argmax()]
    loading = np.abs(peak[:, None] + lodf * peak) / rating[:, None]
    severity = (loading**4).sum(axis=0)
    hours_congested = (np.abs(flows) > rating[:, None]).sum(axis=1)
    return losses, loading.max(axis=0), np.sort(severity)[::-1][:10], hours_congested


def _network(buses, extra, hours):
    rng = np.random.default_rng(15)
    start = np.r_[np.arange(buses), rng.integers(0, buses, extra)]
    end = (start + np.r_[np.ones(buses, dtype=int), rng.integers(2, buses // 2, extra)]) % buses
    injections = rng.normal(0, 1, (buses, 1)) * (1 + 0.3 * np.sin(np.arange(hours) * np.pi / 12))
    injections += rng.normal(0, 0.2, injections.shape)
    return (
        start,
        end,
        rng.uniform(0.02, 0.2, len(start)),
        rng.uniform(1, 4, len(start)),
        injections - injections.mean(axis=0),
    )


def args_grid_outages():
    return [_network(14, 7, 24), _network(31, 18, 5)]


def bench_grid_outages():
    return _network(700, 400, 720)
