"""Audio feature extraction for a forward pass: one row for each window of a recording."""

import warnings
from collections.abc import Callable

import numpy as np

from sharkbench.core.case import MAX_TOKENS
from sharkbench.core.signature import LENGTH, EntryPoint
from sharkbench.processing import spectrograms
from sharkbench.processing.audio import DEFAULT_RATE, WhisperFeatureExtractor, cut_at_pauses, read_audio
from sharkbench.processing.context import Context
from sharkbench.processing.files import processor_settings
from sharkbench.processing.items import Item
from sharkbench.processing.pieces import ANY_SIZE, Piece


class AudioPreparer:
    """The input's name and rank tell which features the model takes."""

    def __init__(self, context: Context, entry: EntryPoint) -> None:
        self._name, shape = entry.inputs[0].name, entry.inputs[0].shape[1:]
        self._entry, self._config = entry, context.config
        self._settings = settings = processor_settings(context.folder)
        self._rate = settings.get("sampling_rate", DEFAULT_RATE)
        self._features: Callable[[np.ndarray], np.ndarray]
        if len(shape) == 1:
            self._size = entry.nearest_shape({LENGTH: MAX_TOKENS})[1]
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
        windows = cut_at_pauses(read_audio(item.value, self._rate), self._size, self._rate)
        with warnings.catch_warnings(action="ignore"):  # Of mel filters that are too narrow to hold a frequency.
            return list(map(self._waveform if len(self._entry.inputs[0].shape) == 2 else self._spectrogram, windows))

    def _spectrogram(self, samples: np.ndarray) -> Piece:
        return self._piece(self._features(samples), len(samples), self._size)

    def _waveform(self, samples: np.ndarray) -> Piece:
        if self._settings.get("do_normalize", True):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        size = self._entry.nearest_shape({LENGTH: len(samples)})[1]
        if LENGTH in self._entry.ranges:  # Only a click is shorter than one frame.
            return self._piece(np.pad(samples, (0, size - len(samples))), size, size)
        if self._config.get("feat_extract_norm") != "group" or len(samples) == size:
            return self._piece(samples, len(samples), size)
        # Such a model normalises over the whole window, masked or not. So the gap gets the clip's sound, at its power.
        gap = size - len(samples)
        echo = samples[max(len(samples) - gap, 0) // 2 :][:gap]
        piece = self._piece(np.concatenate([samples, echo * np.sqrt(gap / len(echo))]), len(samples), size)
        piece.facts["warning"] = f"is padded to {size} samples, which changes its answer a little. {ANY_SIZE}"
        return piece

    def _piece(self, features: np.ndarray, samples: int, window: int) -> Piece:
        inputs = {self._name: features, "attention_mask": np.ones(samples, bool)}
        return Piece(inputs, {"samples": samples, "window": window})
