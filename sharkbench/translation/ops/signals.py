"""Fourier transforms. A complex number is a last axis of two."""

import torch
from torch import Tensor

from sharkbench.translation.table import op
from sharkbench.translation.values import Number, Size, torch_type


def _complex(x: Tensor) -> Tensor:
    return torch.complex(x[..., 0], x[..., 1]) if x.shape[-1] == 2 else x[..., 0]


@op("DFT", since=20)
def dft(x: Tensor, length: Size | None = None, axis: Number = -2, *, inverse: int = 0, onesided: int = 0) -> Tensor:
    transform = getattr(torch.fft, "i" * inverse + "r" * onesided + "fft")
    result = transform(_complex(x), length, axis % x.ndim)
    return torch.view_as_real(result) if result.is_complex() else result.unsqueeze(-1)


@op("DFT")
def dft_of_rows(x: Tensor, length: Size | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
    return dft(x, length, axis, inverse=inverse, onesided=onesided)


@op("STFT")
def stft(
    signal: Tensor, step: Number, window: Tensor | None = None, length: Number = 0, *, onesided: int = 1
) -> Tensor:
    signal = signal if signal.ndim == 3 else signal.unsqueeze(-1)
    frames = signal.unfold(1, length if window is None else window.shape[0], step).transpose(2, 3)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided)


@op("MelWeightMatrix")
def mel_weights(
    bins: Size, length: Size, rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    low, high = (2595 * (1 + each.double() / 700).log10() for each in (lowest, highest))
    hertz = 700 * (10 ** ((low + torch.arange(bins + 2) * (high - low) / (bins + 2)) / 2595) - 1)
    edges, places = ((length + 1) * hertz / rate).floor(), torch.arange(length // 2 + 1)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (places - left) / (centre - left).clamp(min=1), (right - places) / (right - centre).clamp(min=1)
    weights = torch.where(places == centre, 1, torch.where(places < centre, rising, falling).clamp(min=0))
    return weights.to(torch_type(output_datatype))
