"""Recordings to the rows of a model that does not generate: one for each window."""

import warnings
from collections.abc import Callable

import numpy as np

from sharkbench.core.signature import EntryPoint
from sharkbench.processing import spectrograms
from sharkbench.processing.audio import DEFAULT_RATE, Ear, cut_at_pauses, read_audio
from sharkbench.processing.files import processor_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import Piece
from sharkbench.processing.preparation import Context


class AudioPreparer:
    """The input's name and rank tell which features the model takes."""

    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._name, shape = entry.inputs[0].name, entry.inputs[0].shape[1:]
        self._settings = settings = processor_settings(context.folder)
        self._rate = settings.get("sampling_rate", DEFAULT_RATE)
        self._features: Callable[[np.ndarray], np.ndarray]
        if len(shape) == 1:
            self._size, self._features = shape[0], self._waveform
        elif len(shape) == 3:
            settings = spectrograms.DECIBEL_DEFAULTS | settings
            self._rate, self._size = settings["sampling_rate"], (shape[1] - 1) * settings["hop_length"]
            self._features = lambda samples: spectrograms.decibels(samples, self._size, shape[2], settings)
        elif self._name == "input_values":
            self._size = (shape[0] - 1) * spectrograms.BANK_HOP + spectrograms.BANK_FRAME
            self._features = lambda samples: spectrograms.filter_banks(samples, self._rate, shape, settings)
        else:
            ear = Ear(context.folder, *shape)
            self._size, self._features = ear.size, ear.features

    def __call__(self, item: Item) -> list[Piece]:
        samples = read_audio(item.value, self._rate)
        with warnings.catch_warnings(action="ignore"):  # Of mel filters that are too narrow to hold a frequency.
            return [
                Piece(
                    {self._name: self._features(window), "attention_mask": np.ones(len(window), bool)},
                    {"samples": len(window), "window": self._size},
                )
                for window in cut_at_pauses(samples, self._size, self._rate)
            ]

    def _waveform(self, samples: np.ndarray) -> np.ndarray:
        if self._settings.get("do_normalize", True):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        return np.concatenate([samples, _filler(samples, self._size - len(samples))])


def _filler(samples: np.ndarray, size: int) -> np.ndarray:
    """Some models normalise each filter's output over the whole window, masked or not. This leaves those as they are.

    It is a copy with the energy of the whole gap or, where no copy fits, noise with the same spectrum.
    """
    if size >= len(samples):
        return np.pad(samples * np.sqrt(size / len(samples)), (0, size - len(samples)))
    if not size:
        return samples[:0]
    powers = np.square(np.abs(np.fft.rfft(samples))) / len(samples) ** 2
    bins = np.rint(np.arange(len(powers)) * size / len(samples)).astype(int).clip(max=size // 2)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(size // 2 + 1))
    return np.fft.irfft(np.sqrt(np.bincount(bins, powers, size // 2 + 1)) * phases * size, size)
