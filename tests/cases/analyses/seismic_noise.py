"""Stacked cross-correlations of whitened seismic noise, with each pair's travel time."""

import numpy as np


def envelope(traces):
    n = traces.shape[-1]
    step = 1 + np.sign(np.fft.fftfreq(n))
    return np.abs(np.fft.ifft(np.fft.fft(traces) * step))


def seismic_noise(records, rate, window, max_lag, band=(0.2, 4.0)):
    n_stations = len(records)
    n_windows = records.shape[1] // window
    segments = records[:, : n_windows * window].reshape(n_stations, n_windows, window)
    ramp = np.linspace(-1, 1, window)
    segments = (
        segments
        - segments.mean(axis=2, keepdims=True)
        - (segments @ ramp / (ramp @ ramp))[..., None] * ramp
    )
    limit = 3 * segments.std(axis=2, keepdims=True)
    spectra = np.fft.rfft(np.clip(segments, -limit, limit) * np.hanning(window), 2 * window)
    f = np.fft.rfftfreq(2 * window, 1 / rate)
    taper = np.sin(np.pi * np.clip((f - band[0]) / (band[1] - band[0]), 0, 1)) ** 2
    amplitude = np.abs(spectra)
    spectra *= taper / (amplitude + 0.01 * amplitude.mean(axis=2, keepdims=True))

    stacks = []
    for i in range(n_stations - 1):
        cross = (spectra[i].conj() * spectra[i + 1 :]).mean(axis=1)
        cc = np.fft.irfft(cross)
        stacks.append(np.hstack([cc[:, -max_lag:], cc[:, : max_lag + 1]]))
    stacks = np.vstack(stacks)
    env = envelope(stacks)
    return stacks, (env.argmax(axis=1) - max_lag) / rate, env.max(axis=1) / np.median(env, axis=1)


def _array(stations, n):
    rng = np.random.default_rng(12)
    source = rng.standard_normal(n)
    records = np.array([np.roll(source, 3 * i) for i in range(stations)])
    return records + rng.standard_normal((stations, n)) + np.linspace(0, 5, n), 20.0


def args_seismic_noise():
    return [(*_array(4, 1100), 128, 20), (*_array(3, 950), 150, 31, (0.5, 6.0))]


def bench_seismic_noise():
    return (*_array(12, 144_000), 2400, 300)
