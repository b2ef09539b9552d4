"""Pulse compression, Doppler processing and CFAR detection for a multichannel radar."""

import numpy as np


def radar_doppler(echoes, chirp, guard=2, train=8, threshold=6.0):
    n_channels, n_pulses, n_samples = echoes.shape
    n_fft = 1 << int(np.ceil(np.log2(n_samples + len(chirp) - 1)))
    matched = np.conj(np.fft.fft(chirp * np.hamming(len(chirp)), n_fft))
    compressed = np.fft.ifft(np.fft.fft(echoes, n_fft, axis=2) * matched, axis=2)[:, :, :n_samples]
    compressed -= compressed.mean(axis=1, keepdims=True)
    cube = np.fft.fftshift(np.fft.fft(compressed * np.hanning(n_pulses)[:, None], axis=1), axes=1)
    power = (np.abs(cube) ** 2).sum(axis=0)

    noise = np.zeros_like(power)
    for shift in range(guard + 1, guard + train + 1):
        noise += np.roll(power, shift, axis=1) + np.roll(power, -shift, axis=1)
    snr = power / (noise / (2 * train))
    peak = (power > np.roll(power, 1, axis=0)) & (power > np.roll(power, -1, axis=0))
    doppler_bin, range_bin = np.nonzero((snr > threshold) & peak)
    beams = np.abs(np.fft.fft(cube[:, doppler_bin, range_bin], 64, axis=0))
    bearing = np.degrees(np.arcsin(2 * np.fft.fftfreq(64)[beams.argmax(axis=0)]))
    return 10 * np.log10(power), range_bin, doppler_bin, bearing, snr[doppler_bin, range_bin]


def _dwell(channels, pulses, samples, taps):
    rng = np.random.default_rng(10)
    chirp = np.exp(1j * np.pi * (np.arange(taps) - taps / 2) ** 2 / taps)
    echoes = rng.standard_normal((channels, pulses, samples)) + 1j * rng.standard_normal(
        (channels, pulses, samples)
    )
    for delay in rng.integers(0, samples - taps, 5):
        phase = rng.uniform(-0.4, 0.4) * np.arange(channels)[:, None] + rng.uniform(
            0.1, 0.9
        ) * np.arange(pulses)
        echoes[:, :, delay : delay + taps] += 1.5 * np.exp(2j * np.pi * phase)[:, :, None] * chirp
    return echoes, chirp


def args_radar_doppler():
    return [_dwell(4, 16, 100, 15), (*_dwell(3, 21, 70, 12), 1, 5, 5.0)]


def bench_radar_doppler():
    return _dwell(6, 128, 1900, 100)
