"""Signal processing."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def wave_packet_inputs(rng, n):
    return rng.uniform(-5, 5, n), rng.uniform(0, 2, n), 6.0, 1.5


@kernel(wave_packet_inputs, large=(3_000_000,), small=(203,), work=lambda n: Work(24 * n, 10 * n))
def wave_packet(x, t, wavenumber, speed):
    """Sample a travelling sine wave under a Gaussian envelope."""
    offset = x - speed * t
    return np.exp(-0.5 * offset**2) * np.sin(wavenumber * offset) / (1 + t)


def fir_filter_inputs(rng, n, taps):
    return rng.standard_normal(n), np.hamming(taps) / taps


@kernel(
    fir_filter_inputs,
    large=(400_000, 201),
    small=(61, 7),
    work=lambda n, taps: Work(16 * n, 2 * n * taps),
)
def fir_filter(x, taps):
    """Add up delayed and weighted copies of a signal."""
    n = len(x) - len(taps) + 1
    y = np.zeros(n)
    for k in range(len(taps)):
        y += taps[k] * x[k : k + n]
    return y


def recursive_filter_inputs(rng, channels, samples):
    b, a = np.array([0.2, 0.4, 0.2]), np.array([1.0, -0.4, 0.2])
    return rng.standard_normal((channels, samples)), b, a


@kernel(
    recursive_filter_inputs,
    large=(500, 6000),
    small=(5, 19),
    work=lambda n, m: Work(16 * n * m, 9 * n * m),
)
def recursive_filter(x, b, a):
    """Run a second-order section along each row, for all the channels at once."""
    y = np.zeros_like(x)
    for t in range(2, x.shape[1]):
        forward = b[0] * x[:, t] + b[1] * x[:, t - 1] + b[2] * x[:, t - 2]
        y[:, t] = forward - a[1] * y[:, t - 1] - a[2] * y[:, t - 2]
    return y


def sigma_clip_inputs(rng, n, rounds):
    return 10 + rng.standard_t(3, n), 2.0, rounds


@kernel(
    sigma_clip_inputs,
    large=(2_000_000, 5),
    small=(101, 3),
    work=lambda n, rounds: Work(16 * n, 7 * n * rounds),
)
def sigma_clip(x, limit, rounds):
    """Find the level and noise of a signal without its outliers, and replace those in place."""
    level, noise = x.mean(), x.std()
    for _ in range(rounds):
        good = np.abs(x - level) < limit * noise
        level, noise = x[good].mean(), x[good].std()
    x[np.abs(x - level) >= limit * noise] = level
    return level, noise


def periodogram_inputs(rng, n, m):
    return rng.uniform(0, 10, n), rng.standard_normal(n), np.linspace(0.1, 5, m)


@kernel(
    periodogram_inputs,
    large=(2500, 1200),
    small=(23, 9),
    work=lambda n, m: Work(16 * (n + m), 7 * n * m),
)
def periodogram(times, values, frequencies):
    """Find the power of an unevenly sampled signal at each frequency, in complex arithmetic."""
    phase = -2 * np.pi * frequencies[:, None] * times
    spectrum = (values * np.exp(1j * phase)).sum(axis=1)
    return np.abs(spectrum) ** 2 / len(times)


def spectrogram_inputs(rng, frames, width):
    return rng.standard_normal((frames + 1) * width // 2), np.hanning(width)


@kernel(
    spectrogram_inputs,
    large=(16_000, 256),
    small=(5, 16),
    work=lambda n, m: Work(8 * n * m, 2.5 * n * m * (np.log2(m) + 1)),
)
def spectrogram(x, window):
    """Find the power spectrum of each half-overlapping frame: a batch of short FFTs."""
    width = len(window)
    frames = np.lib.stride_tricks.sliding_window_view(x, width)[:: width // 2]
    return np.abs(np.fft.rfft(frames * window, axis=1)) ** 2


def calibrate_inputs(rng, n, size):
    knots = np.cumsum(rng.uniform(0.5, 1.5, size))
    return rng.uniform(0, size + 1, n), knots, np.sqrt(knots)


@kernel(
    calibrate_inputs,
    large=(1_500_000, 200),
    small=(53, 6),
    work=lambda n, size: Work(16 * (n + size), n * (np.log2(size) + 3)),
)
def calibrate(readings, knots, levels):
    """Map unsorted readings through a piecewise linear curve with uneven knots."""
    return np.interp(readings, knots, levels)


def first_alarms_inputs(rng, channels, samples):
    return rng.random((channels, samples)), 1 - rng.uniform(0, 16, channels) / samples


@kernel(
    first_alarms_inputs,
    large=(4000, 5000),
    small=(23, 67),
    # The average channel need be read for only a fifth of its length.
    work=lambda n, m: Work(8 * n * m / 5, n * m / 5),
)
def first_alarms(readings, limits):
    """Find when each channel first exceeds its limit, or -1: searches that can stop early."""
    over = readings > limits[:, None]
    return np.where(over.any(axis=1), over.argmax(axis=1), -1)


def scramble_inputs(rng, n):
    return rng.integers(0, 256, n, dtype=np.uint8), 0x2A5F31


@kernel(scramble_inputs, large=(250_000,), small=(41,), work=lambda n: Work(2 * n, 88 * n))
def scramble(data, state):
    """Pass bytes through a shift register with feedback, one bit at a time."""
    out = np.empty_like(data)
    for i in range(len(data)):
        byte, scrambled = int(data[i]), 0
        for k in range(8):
            bit = ((byte >> k) ^ (state >> 17) ^ (state >> 22)) & 1
            state = ((state << 1) | bit) & 0x7FFFFF
            scrambled |= bit << k
        out[i] = scrambled
    return out
