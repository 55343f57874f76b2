"""A matrix of integers in blocks: how it is made, and the values that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import scipy.linalg
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from sharkbench.core.precision import WeightFormat
from sharkbench.ops.planes import STEPS, packed_group, unpacked_step
from sharkbench.workloads.streaming.placeholders import values_of

# Pieces of this many values stay in the cache.
PIECE = 1 << 17
# By bits: shares of a block's peak that may be its last level. Clipping a little gives the rest a finer grid.
CLIPS = {4: (1.0, 0.94, 0.88, 0.82), 5: (1.0, 0.96), 6: (1.0,)}


@dataclass(frozen=True)
class BlockMatrix:
    """[..., out, in], as the operands of `schemas.BlockLinear`. With `smoothing`, it is also rotated."""

    words: Tensor
    scales: Tensor
    smoothing: Tensor | None
    bits: int

    def dequantise_into(self, matrix: Tensor) -> None:
        words, scales, done = self.words.flatten(0, -2), self.scales.flatten(0, -2), 0
        for piece in pieces(matrix):
            rows = slice(done, done := done + len(piece))
            piece.copy_(dequantise(words[rows], scales[rows], self.smoothing, self.bits))


def dequantise(words: Tensor, scales: Tensor, smoothing: Tensor | None, bits: int) -> Tensor:
    blocks = unpacked(words, bits).reshape(*scales.shape, -1).float().mul_(scales[..., None])
    return blocks.flatten(-2) if smoothing is None else (blocks @ hadamard(blocks.shape[-1])).flatten(-2) * smoothing


def unpacked(words: Tensor, bits: int) -> Tensor:
    """The levels, as int8."""
    groups = words.unflatten(-1, (-1, bits))
    steps = torch.stack([unpacked_step(lambda at: groups[..., at], bits, step) for step in range(STEPS)], -1)
    return steps.view(torch.int8).flatten(-2) - 2 ** (bits - 1)


def hadamard(size: int) -> Tensor:
    """Sylvester's, of ones and minus ones."""
    return torch.tensor(_hadamard(size), dtype=torch.float32)


_hadamard = cache(scipy.linalg.hadamard)


def quantised(matrix: Tensor, smoothing: Tensor, size: int, bits: int) -> BlockMatrix:
    """The rotation spreads a block's outliers over all of it, in the weights and in the activations alike."""
    turn, parts = hadamard(size) / size, []
    with _disable_current_modes():  # Streaming would look at each of these many small ops.
        for piece in map(values_of, pieces(matrix)):
            blocks = (piece.contiguous() / smoothing).unflatten(1, (-1, size)) @ turn
            scales = _best_scales(blocks, bits)
            parts.append((_packed(_levels(blocks, scales, bits), bits), scales[..., 0].half()))
    return _joined(matrix, parts, smoothing, bits)


def as_saved(matrix: Tensor, form: WeightFormat) -> BlockMatrix | None:
    """Without loss, if the values come from a checkpoint that was quantised on such a grid."""
    sizes = [size for size in form.blocks if matrix.shape[-1] % size == 0]
    sample = next(pieces(matrix))[-4:]
    for bits, size in ((bits, size) for bits in form.widths for size in sizes):
        if _on_grid(sample, size, bits):
            parts = [_on_grid(piece, size, bits) for piece in pieces(matrix)]
            if len(found := list(filter(None, parts))) == len(parts):
                return _joined(matrix, found, None, bits)
    return None


def _on_grid(rows: Tensor, size: int, bits: int) -> tuple[Tensor, Tensor] | None:
    blocks = values_of(rows).contiguous().unflatten(1, (-1, size))
    peaks = _peaks(blocks)
    scales, is_open = torch.zeros_like(peaks), peaks != 0
    for level in range(-(2 ** (bits - 1)), 0):
        tried = (peaks / level).half().float()
        fits = is_open & (_levels(blocks, tried, bits) * tried == blocks).all(-1, keepdim=True)
        scales, is_open = tried.where(fits, scales), is_open & ~fits
        if not is_open.any():
            return _packed(_levels(blocks, scales, bits), bits), scales[..., 0].half()
    return None


def _best_scales(blocks: Tensor, bits: int) -> Tensor:
    """A scale has a sign, so that the peak gets the side of the grid with one more level."""
    peaks, fits, gains = _peaks(blocks), [], []
    for clip in CLIPS[bits]:
        levels = _levels(blocks, peaks * (-clip / 2 ** (bits - 1)), bits)
        along = torch.linalg.vecdot(levels, blocks)
        fits.append(along / torch.linalg.vecdot(levels, levels).clamp(min=1))  # The least-squares scale for those.
        gains.append(fits[-1] * along)
    return torch.stack(fits, -1).gather(-1, torch.stack(gains, -1).argmax(-1, keepdim=True)).half().float()


def _peaks(blocks: Tensor) -> Tensor:
    low, high = blocks.amin(-1, keepdim=True), blocks.amax(-1, keepdim=True)
    return high.where(high > -low, low)


def _levels(blocks: Tensor, scales: Tensor, bits: int) -> Tensor:
    half = 2 ** (bits - 1)
    return (blocks * scales.reciprocal().nan_to_num(0, 0, 0)).round_().clamp_(-half, half - 1)


def _packed(levels: Tensor, bits: int) -> Tensor:
    steps = (levels + 2 ** (bits - 1)).to(torch.uint8).flatten(1).view(torch.int32).unflatten(1, (-1, STEPS))
    return torch.stack(packed_group(lambda step: steps[..., step], bits), -1).flatten(1)


def pieces(matrix: Tensor) -> Iterator[Tensor]:
    """Views of a few rows each, in order."""
    for each in matrix.view(-1, *matrix.shape[-2:]):
        yield from each.split(max(PIECE // matrix.shape[-1], 1))


def _joined(matrix: Tensor, parts: list[tuple[Tensor, Tensor]], smoothing: Tensor | None, bits: int) -> BlockMatrix:
    words, scales = (torch.cat(each).unflatten(0, matrix.shape[:-1]) for each in zip(*parts, strict=True))
    return BlockMatrix(words, scales, smoothing, bits)
