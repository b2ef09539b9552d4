"""Calibrate dithered telescope exposures and combine them with median/MAD cosmic-ray rejection."""

import numpy as np


def ccd_stack(frames, darks, flat, offsets, kappa=3.5):
    master_dark = np.median(darks, axis=0)
    science = (frames - master_dark) / (flat / np.median(flat))
    sky = np.median(science, axis=(1, 2))
    science -= sky[:, None, None]

    h, w = np.array(flat.shape) - offsets.max(axis=0)
    cube = np.stack(
        [im[dy : dy + h, dx : dx + w] for im, (dy, dx) in zip(science, offsets, strict=True)]
    )
    deviation = np.abs(cube - np.median(cube, axis=0))
    sigma = 1.4826 * np.median(deviation, axis=0)
    rejected = deviation > kappa * sigma
    cube[rejected] = np.nan
    image = np.nanmean(cube, axis=0)

    low, mid, high = np.percentile(image, [15.87, 50, 84.13])
    noise = (high - low) / 2
    brightest = np.sort(image[image > mid + 5 * noise])[::-1][:25]
    return image, sky, noise, rejected.sum(axis=(1, 2)), brightest


def _night(n, h, w):
    rng = np.random.default_rng(6)
    field = 300 + rng.lognormal(6, 1, (h + 6, w + 6)) * (rng.random((h + 6, w + 6)) < 0.01)
    offsets, flat = rng.integers(0, 6, (n, 2)), rng.normal(20_000, 400, (h, w))
    frames = (
        np.array([field[6 - dy : 6 - dy + h, 6 - dx : 6 - dx + w] for dy, dx in offsets])
        * flat
        / 20_000
    )
    frames += rng.normal(100, 15, frames.shape) + 4000 * (rng.random(frames.shape) < 0.002)
    return frames, rng.normal(100, 4, (5, h, w)), flat, offsets


def args_ccd_stack():
    return [_night(7, 29, 34), (*_night(10, 24, 19), 2.5)]


def bench_ccd_stack():
    return _night(11, 300, 320)
