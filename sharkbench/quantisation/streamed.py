"""A quantised matrix as the backing of a streamed weight."""

from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from sharkbench.quantisation.blocks import PIECE, BlockMatrix, dequantise, hadamard, unpacked
from sharkbench.workloads.streaming.placeholders import Backing, same_view
from sharkbench.workloads.streaming.scratch import spilled


class Blocks(Backing):
    """A matmul smooths and rotates the activations, which are far fewer than the weights."""

    def __init__(self, matrix: BlockMatrix, is_transposed: bool, folder: Path) -> None:
        self._words, self._scales = matrix.words.flatten(0, -2), matrix.scales.flatten(0, -2)
        self._smoothing, self._bits, self._folder = matrix.smoothing, matrix.bits, folder
        self.height, self.width = matrix.words.shape[-2], matrix.words.shape[-1] * 32 // matrix.bits
        self.is_transposed, self._size = is_transposed, self.width // self._scales.shape[1]

    def values(self, view: Tensor) -> Tensor:
        unit = self.height if self.is_transposed else 1  # So many rows lie together in the placeholder.
        start = int(view.storage_offset())
        last = start + sum(max(size - 1, 0) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
        first, end = start // (unit * self.width) * unit, (last // (unit * self.width) + 1) * unit
        rows = torch.empty(end - first, self.width)
        BlockMatrix(self._words[first:end], self._scales[first:end], self._smoothing, self._bits).dequantise_into(rows)
        return same_view(rows.view(-1, unit, self.width).mT.contiguous(), view, first * self.width)

    def rows(self, index: Tensor) -> Tensor:
        if not len(index):
            return torch.empty(0, self.width)
        return dequantise(self._words[index], self._scales[index], self._smoothing, self._bits)

    def fill(self, piece: Tensor, rows: slice) -> None:
        piece.copy_(self._levels[rows]).view(len(piece), -1, self._size).mul_(self._scales[rows, :, None].float())

    def into_basis(self, x: Tensor) -> Tensor:
        return x if self._smoothing is None else self._rotated(x * self._smoothing)

    def out_of_basis(self, x: Tensor) -> Tensor:
        return x if self._smoothing is None else self._rotated(x) * self._smoothing

    def _rotated(self, x: Tensor) -> Tensor:
        return (x.unflatten(1, (-1, self._size)) @ hadamard(self._size)).flatten(1)

    @cached_property
    def _levels(self) -> Tensor:
        """A byte each, since unpacking takes several times as long as a matmul of one row."""
        pieces = (unpacked(each, self._bits) for each in self._words.split(max(16 * PIECE // self.width, 1)))
        return spilled(pieces, (len(self._words), self.width), torch.int8, self._folder)
