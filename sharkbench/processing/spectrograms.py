"""The features of two feature extractors that Transformers offers only beside PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sharkbench.processing.files import quiet_transformers

BANK_DEFAULTS = {"do_normalize": True, "mean": -4.2677393, "std": 4.5689974}
# Kaldi's frames of 25 ms, every 10 ms, in samples at 16 kHz.
BANK_FRAME, BANK_HOP, BANK_TRANSFORM = 400, 160, 512
DECIBEL_DEFAULTS: dict[str, Any] = {
    "sampling_rate": 48_000,
    "hop_length": 480,
    "max_length_s": 10,
    "fft_window_size": 1024,
    "frequency_min": 0,
    "frequency_max": 14_000,
    "padding": "repeatpad",
}


def filter_banks(samples: np.ndarray, rate: int, shape: tuple[int, ...], settings: Mapping[str, Any]) -> np.ndarray:
    """Kaldi's log-mel energies as [frames, bins], padded and then normalised."""
    tools, settings, (frames, bins) = _tools(), BANK_DEFAULTS | dict(settings), shape
    filters = tools.mel_filter_bank(BANK_TRANSFORM // 2 + 1, bins, 20, rate // 2, rate, None, "kaldi", True)
    energies = tools.spectrogram(
        np.pad(samples, (0, max(BANK_FRAME - len(samples), 0))),
        np.hanning(BANK_FRAME),
        BANK_FRAME,
        BANK_HOP,
        BANK_TRANSFORM,
        power=2.0,
        center=False,
        preemphasis=0.97,
        remove_dc_offset=True,
        mel_filters=filters,
        mel_floor=float(np.finfo(np.float32).eps),
        log_mel="log",
    ).T
    energies = np.pad(energies, ((0, frames - len(energies)), (0, 0)))
    return (energies - settings["mean"]) / (2 * settings["std"]) if settings["do_normalize"] else energies


def decibels(samples: np.ndarray, size: int, bins: int, settings: Mapping[str, Any]) -> np.ndarray:
    """As [1, frames, bins], of `size` samples. A short clip is repeated, as in training."""
    tools, span, rate = _tools(), settings["fft_window_size"], settings["sampling_rate"]
    repeated = {"repeat": size, "repeatpad": size - size % len(samples)}.get(settings["padding"], len(samples))
    whole = np.pad(np.resize(samples, repeated), (0, size - repeated))
    band = settings["frequency_min"], settings["frequency_max"]
    filters = tools.mel_filter_bank(span // 2 + 1, bins, *band, rate, "slaney", "slaney")
    window = np.hanning(span + 1)[:-1]
    return tools.spectrogram(
        whole, window, span, settings["hop_length"], power=2.0, mel_filters=filters, log_mel="dB"
    ).T[None]


def _tools() -> Any:
    with quiet_transformers():
        from transformers import audio_utils

        return audio_utils
