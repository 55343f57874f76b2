"""Pads a waveform for a model that normalises its first filters' outputs over the whole window, masked or not.

Whatever the filters are, their outputs' means and variances follow from the means of the frames' samples and of their
products in pairs. So padding that leaves those as they are leaves the clip's answer as it is. Newton's method finds it.
"""

import numpy as np

# Samples that are solved for. Where there is room, a copy of the clip follows them, with most of the gap's energy.
FREE_SAMPLES, COPY_SHARE, FADE = 1000, 0.8, 64
MAX_STEPS, MAX_HALVINGS, TOLERANCE = 20, 20, 1e-6
# Power below this share of the clip's is too faint to be matched.
FAINT = 1e-7


def padded_neutrally(samples: np.ndarray, size: int, taps: int, stride: int) -> np.ndarray:
    """`taps` and `stride` are the first convolution's."""
    whole = np.pad(samples.astype(np.float64), (0, size - len(samples)))
    own, every = ((length - taps) // stride + 1 for length in (len(samples), size))
    if not 0 < own < every or not samples.any():
        return whole
    frames = np.lib.stride_tricks.sliding_window_view(whole, taps)[::stride]
    free, energy = whole[len(samples) :][:FREE_SAMPLES], float(size - len(samples))
    end = own + (len(free) + taps) // stride + 1
    if len(copy := whole[(end + 1) * stride + taps * stride :][: len(samples)]) == len(samples):
        edges = np.minimum(np.arange(len(copy)), np.arange(len(copy))[::-1]).clip(max=FADE)
        copy[:] = samples * np.sin(edges * np.pi / 2 / FADE) ** 2 * np.sqrt(energy * COPY_SHARE / len(copy))
        energy *= 1 - COPY_SHARE
    free[:] = _noise_like(samples, len(free)) * np.sqrt(energy / len(free))
    # A few samples could not carry the means of a long gap.
    whole[len(samples) :] += frames[:own].mean(0)[np.arange(len(samples), size) % min(stride, taps)]
    # In this basis each direction has the same power, so that faint bands count as much as loud ones.
    powers, directions = np.linalg.eigh(frames[:own].T @ frames[:own] / own)
    basis = directions / np.sqrt(powers + FAINT * powers.mean() + 1e-30)
    wanted = _moments(frames[:own] @ basis) * (every - own) / own - _moments(frames[end:] @ basis)

    def miss() -> np.ndarray:
        return wanted - _moments(frames[own:end] @ basis)

    for _ in range(MAX_STEPS):
        if (distance := np.linalg.norm(miss())) <= TOLERANCE * every:
            break
        slopes = _slopes(frames[own:end] @ basis, basis, stride)[:, len(samples) - own * stride :][:, : len(free)]
        step, moved = np.linalg.lstsq(slopes, miss(), rcond=1e-6)[0], free[: slopes.shape[1]]
        moved += step
        for _ in range(MAX_HALVINGS):
            if np.linalg.norm(miss()) < distance:
                break
            step /= 2
            moved -= step
    return whole


def _noise_like(samples: np.ndarray, size: int) -> np.ndarray:
    """With the same spectrum, and faded in and out."""
    powers = np.square(np.abs(np.fft.rfft(samples * np.hanning(len(samples))))) / len(samples) ** 2
    bins = np.rint(np.arange(len(powers)) * size / len(samples)).astype(int).clip(max=size // 2)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(size // 2 + 1))
    noise = np.fft.irfft(np.sqrt(np.bincount(bins, powers, size // 2 + 1)) * phases * size, size)
    return noise * np.hanning(size) / np.mean(np.square(np.hanning(FREE_SAMPLES)))


def _moments(frames: np.ndarray) -> np.ndarray:
    return np.concatenate([frames.sum(0), (frames.T @ frames)[np.triu_indices(frames.shape[1])]])


def _slopes(frames: np.ndarray, basis: np.ndarray, stride: int) -> np.ndarray:
    """Of each moment, by each sample that the frames cover."""
    (count, taps), (first, second) = frames.shape, np.triu_indices(len(basis))
    slopes = np.zeros(((count - 1) * stride + taps, taps + len(first)))
    for tap, weights in enumerate(basis):
        rows = slopes[tap::stride][:count]
        rows[:, :taps] += weights
        rows[:, taps:] += weights[first] * frames[:, second] + weights[second] * frames[:, first]
    return slopes.T
