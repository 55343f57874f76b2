"""The transforms before and after the matmul of a Winograd convolution. Channels lie across the lanes.

The transformed image is [images, tiles down, tiles across, points * channels].
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from sharkbench.compiler.kernels.cpu.base import CpuKernel, store_finished
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.sizes import Shape
from sharkbench.compiler.kernels.values import Condition, Index, Vector
from sharkbench.ops import schemas
from sharkbench.ops.winograd import TAPS, transforms


@kernel_for(schemas.WinogradInput, backend="cpu")
class WinogradInput(CpuKernel, schemas.WinogradInput):
    def flops(self) -> int:
        return _flops(self.result, transforms(self.outputs).input)

    def write(self, emit: Emitter) -> None:
        (_, height, width, channels), size = self.x, self.outputs + TAPS - 1
        for tile_at, image, top, left in _tiles(emit, self.result, self.outputs):
            lines = [_nearest_inside(top - self.padding[0] + step, height) for step in range(size)]
            columns = [_nearest_inside(left - self.padding[2] + step, width) for step in range(size)]
            for channel, count in emit.spans(channels):
                patch = [
                    [
                        (inside_y & inside_x).select(
                            emit["x"].load(((image * height + y) * width + x) * channels + channel, count), 0.0
                        )
                        for x, inside_x in columns
                    ]
                    for y, inside_y in lines
                ]
                for point, value in enumerate(_on_both_axes(transforms(self.outputs).input, patch)):
                    emit["result"].store(tile_at + channel + point * channels, value, count)


@kernel_for(schemas.WinogradOutput, backend="cpu")
class WinogradOutput(CpuKernel, schemas.WinogradOutput):
    def flops(self) -> int:
        return _flops(self.x, transforms(self.outputs).output)

    def write(self, emit: Emitter) -> None:
        _, height, width, channels = self.result
        size, block = self.outputs + TAPS - 1, emit.scratch(self.outputs**2 * emit.lanes)
        for tile_at, image, top, left in _tiles(emit, self.x, self.outputs):
            for channel, count in emit.spans(channels):
                points = [emit["x"].load(tile_at + channel + at * channels, count) for at in range(size**2)]
                patch = [points[start : start + size] for start in range(0, size**2, size)]
                for pixel, value in enumerate(_on_both_axes(transforms(self.outputs).output, patch)):
                    block.store(pixel * emit.lanes, value)
                for y in emit.loop(0, (height - top).at_most(self.outputs)):
                    for x in emit.loop(0, (width - left).at_most(self.outputs)):
                        value = block.load((y * self.outputs + x) * emit.lanes)
                        row_at = ((image * height + top + y) * width + left + x) * channels
                        store_finished(emit, value, self.activation, row_at, channel, count)


def _flops(transformed: Shape, matrix: np.ndarray) -> int:
    return 2 * math.prod(transformed) * int(np.count_nonzero(matrix)) * sum(matrix.shape) // matrix.shape[1] ** 2


def _tiles(emit: Emitter, transformed: Shape, outputs: int) -> Iterator[tuple[Index, Index, Index, Index]]:
    """A tile's place in the transformed image, and the image, line and column of its first output."""
    images, down, across, floats = transformed
    for tile in emit.streamed(images * down * across, floats):
        yield tile * floats, tile // (down * across), tile // across % down * outputs, tile % across * outputs


def _nearest_inside(position: Index, size: int) -> tuple[Index, Condition]:
    return position.at_least(0).at_most(size - 1), (position > -1) & (position < size)


def _on_both_axes(matrix: np.ndarray, patch: list[list[Vector]]) -> list[Vector]:
    """matrix @ patch @ matrix.T, line by line."""
    columns = list(zip(*([_weighted(weights, line) for weights in matrix] for line in patch), strict=True))
    return [_weighted(weights, column) for weights in matrix for column in columns]


def _weighted(weights: np.ndarray, values: Sequence[Vector]) -> Vector:
    terms = [(float(weight), value) for weight, value in zip(weights, values, strict=True) if weight]
    (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in others:
        total = value.fma(weight, total)
    return total
