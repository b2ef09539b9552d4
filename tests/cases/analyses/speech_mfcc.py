"""Mel-frequency cepstral coefficients with deltas, normalised over the frames of speech."""

import numpy as np


def mel_filterbank(n_mels, n_fft, rate):
    mels = np.linspace(0, 2595 * np.log10(1 + rate / 2 / 700), n_mels + 2)
    edges = 700 * (10 ** (mels / 2595) - 1)
    freqs = np.fft.rfftfreq(n_fft, 1 / rate)
    bank = np.zeros((n_mels, len(freqs)))
    for m in range(n_mels):
        low, centre, high = edges[m : m + 3]
        bank[m] = np.maximum(
            0, np.minimum((freqs - low) / (centre - low), (high - freqs) / (high - centre))
        )
    return bank


def speech_mfcc(signal, rate, n_mels=40, n_ceps=13, n_fft=512):
    emphasised = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
    width, hop = int(0.025 * rate), int(0.010 * rate)
    n_frames = 1 + (len(signal) - width) // hop
    frames = emphasised[hop * np.arange(n_frames)[:, None] + np.arange(width)] * np.hamming(width)
    power = np.abs(np.fft.rfft(frames, n_fft)) ** 2 / n_fft
    log_mel = np.log(power @ mel_filterbank(n_mels, n_fft, rate).T + 1e-10)
    dct = np.cos(np.pi / n_mels * np.outer(np.arange(n_ceps), np.arange(n_mels) + 0.5))
    ceps = log_mel @ dct.T * np.sqrt(2 / n_mels)
    padded = np.pad(ceps, ((2, 2), (0, 0)), mode="edge")
    delta = (padded[3:-1] - padded[1:-3] + 2 * (padded[4:] - padded[:-4])) / 10
    energy = 10 * np.log10(power.sum(axis=1))
    speech = energy > np.percentile(energy, 95) - 15
    features = np.hstack([ceps, delta])[speech]
    return (features - features.mean(axis=0)) / features.std(axis=0), speech


def _utterance(seconds, rate):
    rng = np.random.default_rng(9)
    t = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * 140 * t + 8 * np.sin(5 * t)
    voice = (np.sin(phase) + 0.5 * np.sin(4 * phase) + 0.3 * np.sin(11 * phase)) * np.maximum(
        np.sin(9 * t), 0
    )
    return voice + rng.normal(0, 0.01, len(t)), rate


def args_speech_mfcc():
    return [_utterance(0.6, 16_000), (*_utterance(0.9, 8000), 23, 10, 256)]


def bench_speech_mfcc():
    return _utterance(130, 16_000)
