"""Layers of neural networks."""

import numpy as np

from benchmarks.kernels.registry import Work, kernel


def softmax_inputs(rng, rows, columns):
    return (rng.standard_normal((rows, columns), dtype=np.float32),)


@kernel(
    softmax_inputs, large=(8000, 1500), small=(9, 23), work=lambda n, m: Work(8 * n * m, 5 * n * m)
)
def softmax(x):
    """Normalise each row."""
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def dense_layer_inputs(rng, n, k, m):
    return rng.uniform(-1, 1, (n, k)), rng.uniform(-1, 1, (k, m)), rng.uniform(-1, 1, m)


@kernel(
    dense_layer_inputs,
    large=(3000, 600, 1200),
    small=(7, 9, 11),
    work=lambda n, k, m: Work(8 * (n * k + k * m + n * m), 2 * n * k * m),
)
def dense_layer(x, weights, bias):
    """Multiply two matrices, add a bias and rectify."""
    return np.maximum(x @ weights + bias, 0.0)


def layer_norm_inputs(rng, batch, tokens, width):
    x, update = rng.standard_normal((2, batch, tokens, width), dtype=np.float32)
    return x.copy(), update.copy(), rng.random(width, np.float32), rng.random(width, np.float32)


@kernel(
    layer_norm_inputs,
    large=(32, 400, 768),
    small=(3, 5, 22),
    work=lambda b, t, w: Work(12 * b * t * w, 8 * b * t * w),
)
def layer_norm(x, update, gain, bias):
    """Add a residual, and give each token zero mean and unit variance."""
    h = x + update
    mean = h.mean(axis=-1, keepdims=True)
    variance = h.var(axis=-1, keepdims=True)
    return gain * (h - mean) / np.sqrt(variance + 1e-5) + bias


def convolution_inputs(rng, batch, height, width, channels, filters, size):
    images = rng.random((batch, height, width, channels), dtype=np.float32)
    weights = rng.standard_normal((size, size, channels, filters), dtype=np.float32)
    return images, weights, rng.random(filters, dtype=np.float32)


@kernel(
    convolution_inputs,
    large=(16, 56, 60, 32, 48, 3),
    small=(2, 7, 8, 4, 5, 3),
    work=lambda b, h, w, c, f, k: Work(
        4 * b * h * w * (c + f), 2 * b * (h - k + 1) * (w - k + 1) * k * k * c * f
    ),
)
def convolution(images, weights, bias):
    """Slide a bank of filters over a batch of images, one window at a time, and rectify."""
    batch, height, width, _ = images.shape
    size, filters = weights.shape[0], weights.shape[3]
    out = np.empty((batch, height - size + 1, width - size + 1, filters), dtype=images.dtype)
    for i in range(height - size + 1):
        for j in range(width - size + 1):
            window = images[:, i : i + size, j : j + size, :]
            out[:, i, j, :] = np.tensordot(window, weights, axes=3)
    return np.maximum(out + bias, 0)
