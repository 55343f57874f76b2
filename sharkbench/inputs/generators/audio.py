"""Waveforms and spectrograms. The config's fields tell which a model takes."""

from typing import Any

import numpy as np

from sharkbench.core.signature import TensorSpec
from sharkbench.inputs.generators.base import Drawing, Generator, Request, floats, normal
from sharkbench.processing.spectrograms import DECIBEL_DEFAULTS


def takes_waveform(config: Any) -> bool:
    return not hasattr(config, "num_mel_bins")


def _values(name: str, request: Request) -> TensorSpec:
    config = request.config
    return floats(
        name, request, *([request.seq_len] if takes_waveform(config) else [config.max_length, config.num_mel_bins])
    )


def _draw_values(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """A spectrogram is scaled to a spread of a half."""
    return normal(spec, drawing) * (drawing.real if len(spec.shape) == 2 else 0.5)


def _features(name: str, request: Request) -> TensorSpec:
    config = request.config
    if hasattr(config, "spec_size"):
        settings = DECIBEL_DEFAULTS | dict(request.processor)
        frames = settings["max_length_s"] * settings["sampling_rate"] // settings["hop_length"] + 1
        # The encoder folds the frames into a square.
        return floats(name, request, 1, min(frames, config.spec_size**2 // config.num_mel_bins), config.num_mel_bins)
    return floats(name, request, config.num_mel_bins, 2 * config.max_source_positions)  # The encoder halves them.


def _draw_features(spec: TensorSpec, drawing: Drawing) -> np.ndarray:
    """Decibels, or logarithms that are scaled to span 2."""
    low, high = (-60, 10) if len(spec.shape) == 4 else (-0.7, 1.3)
    return drawing.rng.uniform(low, high, spec.shape)


def _padded_frames(name: str, request: Request) -> TensorSpec:
    return TensorSpec(name, "bool", (request.batch_size, request.seq_len), None, 0)


GENERATORS = {
    "input_values": Generator(_values, _draw_values),
    "input_features": Generator(_features, _draw_features),
    "audio_mel_mask": Generator(_padded_frames, lambda spec, drawing: ~drawing.real),
}
