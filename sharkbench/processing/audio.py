"""Loads audio, cuts it into windows, and extracts Whisper's log-mel spectrogram."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.errors import RequestError
from sharkbench.processing.files import processor_settings
from sharkbench.processing.items import existing_file

DEFAULT_RATE = 16_000
# A long recording is cut at the quietest moment in the last part of each window, so that no word is cut in two.
CUT_WITHIN, QUIET_SECONDS = 0.2, 0.1
# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
KNEE_HZ, KNEE_MEL, MELS_PER_LOG = 1000.0, 15.0, 27 / np.log(6.4)
# Powers are kept within this many decades of the loudest.
DECADES = 8.0


class WhisperFeatureExtractor:
    """Whisper's feature extractor, in numpy. `bins` and `frames` are the shape of the model's input."""

    def __init__(self, folder: Path, bins: int, frames: int) -> None:
        settings = processor_settings(folder)
        if (kind := settings.get("feature_extractor_type", "WhisperFeatureExtractor")) != "WhisperFeatureExtractor":
            raise RequestError(f"Audio cannot be prepared as a {kind} does. Pass its features to module.generate.")
        self.rate, self._hop = settings.get("sampling_rate", DEFAULT_RATE), settings.get("hop_length", 160)
        self._n_fft, self._frames = settings.get("n_fft", 400), frames
        self.size = frames * self._hop
        self._filters = _mel_filters(bins, np.fft.rfftfreq(self._n_fft, 1 / self.rate))

    def read(self, audio: Any) -> np.ndarray:
        return read_audio(audio, self.rate)

    def windows(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        return map(self.features, cut_at_pauses(samples, self.size, self.rate))

    def features(self, samples: np.ndarray) -> np.ndarray:
        whole = np.pad(samples.astype(np.float64), (0, self.size - len(samples)))
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(whole, self._n_fft // 2, "reflect"), self._n_fft)
        spectra = np.fft.rfft(frames[:: self._hop][: self._frames] * np.hanning(self._n_fft + 1)[:-1])
        decades = np.log10(np.maximum(self._filters @ np.square(np.abs(spectra)).T, 1e-10))
        return (np.maximum(decades, decades.max() - DECADES) / 4 + 1).astype(np.float32)


def read_audio(audio: Any, rate: int) -> np.ndarray:
    """A file of any rate and number of channels, or samples of one channel that are at `rate`."""
    if isinstance(audio, (str, os.PathLike)):
        from sharkbench.processing.sound_files import read_sound_file  # Only a file needs PyAV.

        samples = read_sound_file(existing_file(audio, "sound"), rate)
    elif isinstance(audio, np.ndarray) and audio.ndim == 1 and audio.dtype.kind == "f":
        samples = audio.astype(np.float32)
    else:
        raise RequestError(f"Audio is a file's path, or a 1-D array of float samples at {rate} Hz.")
    if not len(samples) or not np.isfinite(samples).all():
        name = "The audio" if isinstance(audio, np.ndarray) else audio
        raise RequestError(f"{name} holds no sound, or samples that are not numbers. Record or export it again.")
    return samples


def cut_at_pauses(samples: np.ndarray, size: int, rate: int) -> Iterator[np.ndarray]:
    """Into parts of at most `size` samples."""
    quiet = max(min(round(QUIET_SECONDS * rate), int(size * CUT_WITHIN)), 1)
    while len(samples) > size:
        moments = max(int(size * CUT_WITHIN) // quiet, 1)
        loudness = np.square(samples[size - moments * quiet : size]).reshape(moments, -1).sum(axis=1)
        cut = size - int(loudness[::-1].argmin()) * quiet - quiet // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def _mel_filters(bins: int, frequencies: np.ndarray) -> np.ndarray:
    """Triangles of equal area, evenly spaced in mels."""
    mels = np.linspace(0, KNEE_MEL + np.log(frequencies[-1] / KNEE_HZ) * MELS_PER_LOG, bins + 2)
    corners = KNEE_HZ * np.where(mels < KNEE_MEL, mels / KNEE_MEL, np.exp((mels - KNEE_MEL) / MELS_PER_LOG))
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in triangles])
