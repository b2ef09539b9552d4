"""Land-cover transitions and per-district vegetation loss from two classified satellite scenes."""

import numpy as np

LEGEND = np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4, 5])
CARBON_PER_HA = np.array([140.0, 45.0, 12.0, 8.0, 2.0, 0.0])


def land_cover_change(before, after, red, nir, coarse_cloud, districts, factor=4, pixel_ha=0.09):
    n_classes, n_districts = len(CARBON_PER_HA), districts.max() + 1
    cloud = np.repeat(np.repeat(coarse_cloud > 0.85, factor, axis=0), factor, axis=1)
    valid = ~cloud & (before != 255) & (after != 255)
    old, new, zone = LEGEND[before[valid]], LEGEND[after[valid]], districts[valid]
    transitions = np.bincount(old * n_classes + new, minlength=n_classes**2).reshape(
        n_classes, n_classes
    )
    emitted = np.bincount(zone, (CARBON_PER_HA[old] - CARBON_PER_HA[new]) * pixel_ha, n_districts)

    r, n = red.astype(float), nir.astype(float)
    ndvi = (n - r) / (n + r)
    pixels = np.bincount(zone, minlength=n_districts)
    mean_ndvi = np.bincount(zone, ndvi[valid], n_districts) / np.maximum(pixels, 1)
    anomaly = np.where(valid, ndvi - mean_ndvi[districts], 0.0)

    cleared = np.zeros(valid.shape, dtype=bool)
    cleared[valid] = (old == 0) & (new != 0)
    h, w = cleared.shape
    loss = (
        (cleared & (anomaly < 0))
        .reshape(h // factor, factor, w // factor, factor)
        .mean(axis=(1, 3))
    )
    return transitions * pixel_ha, emitted, mean_ndvi, loss, np.argwhere(loss >= 0.125)


def _scenes(h, w, factor=4):
    rng = np.random.default_rng(3)
    before = rng.integers(0, 12, (h, w), dtype=np.uint8)
    after = np.where(rng.random((h, w)) < 0.2, rng.integers(0, 12, (h, w), dtype=np.uint8), before)
    after[rng.random((h, w)) < 0.02] = 255
    red, nir = (
        rng.integers(200, 2500, (h, w), dtype=np.uint16),
        rng.integers(1500, 6000, (h, w), dtype=np.uint16),
    )
    districts = (np.arange(h)[:, None] * 7 // h) * 9 + np.arange(w) * 9 // w
    return before, after, red, nir, rng.random((h // factor, w // factor)), districts, factor


def args_land_cover_change():
    return [_scenes(44, 60), (*_scenes(33, 27, 3), 0.01)]


def bench_land_cover_change():
    return _scenes(1400, 1600)
