"""Audio feature extraction for a forward pass: one row for each window of a recording."""

import warnings
from collections.abc import Callable

import numpy as np

from sharkbench.core.signature import EntryPoint
from sharkbench.processing import spectrograms
from sharkbench.processing.audio import DEFAULT_RATE, WhisperFeatureExtractor, cut_at_pauses, read_audio
from sharkbench.processing.context import Context
from sharkbench.processing.files import processor_settings
from sharkbench.processing.items import Item
from sharkbench.processing.neutral_padding import padded_neutrally
from sharkbench.processing.pieces import Piece


class AudioPreparer:
    """The input's name and rank tell which features the model takes."""

    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._name, shape = entry.inputs[0].name, entry.inputs[0].shape[1:]
        self._config = context.config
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
            extractor = WhisperFeatureExtractor(context.folder, *shape)
            self._size, self._features = extractor.size, extractor.features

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
        if self._config.get("feat_extract_norm") == "group":
            return padded_neutrally(samples, self._size, self._config["conv_kernel"][0], self._config["conv_stride"][0])
        return samples
