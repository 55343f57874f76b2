"""The transforms before and after the product of a Winograd convolution. Channels lie across the lanes.

The transformed image is [images, tiles down, tiles across, points * channels].
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Extent, Shape
from sharkbench.compiler.kernels.values import Condition, Index, Vector
from sharkbench.ops.winograd import TAPS, transforms


@dataclass(frozen=True)
class WinogradInput(Kernel):
    x: Shape
    outputs: int
    padding: tuple[int, ...]

    @property
    def flops(self) -> int:
        return _flops(self.result, transforms(self.outputs).input)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit = self.emitter(schedule)
        _, height, width, channels = self.x
        size, workgroups = self.outputs + TAPS - 1, _workgroups(self.result)
        for tile_at, image, top, left in _tiles(emit, self.result, self.outputs):
            lines = [_nearest_inside(top - self.padding[0] + step, height) for step in range(size)]
            columns = [_nearest_inside(left - self.padding[2] + step, width) for step in range(size)]
            for channel, count in _channels(emit, channels):
                patch = [
                    [
                        (inside_y & inside_x).select(
                            emit.buffers["x"].load(((image * height + y) * width + x) * channels + channel, count), 0.0
                        )
                        for x, inside_x in columns
                    ]
                    for y, inside_y in lines
                ]
                for point, value in enumerate(_on_both_axes(transforms(self.outputs).input, patch)):
                    emit.buffers["result"].store(tile_at + channel + point * channels, value, count)
        return emit.finish(name, workgroups)


@dataclass(frozen=True)
class WinogradOutput(Kernel):
    x: Shape
    bias: Shape | None
    residual: Shape | None
    activation: str
    outputs: int
    image_size: tuple[int, ...]

    @property
    def flops(self) -> int:
        return _flops(self.x, transforms(self.outputs).output)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit = self.emitter(schedule)
        _, height, width, channels = self.result
        size, block = self.outputs + TAPS - 1, emit.scratch(self.outputs**2 * emit.lanes)
        for tile_at, image, top, left in _tiles(emit, self.x, self.outputs):
            for channel, count in _channels(emit, channels):
                points = [emit.buffers["x"].load(tile_at + channel + at * channels, count) for at in range(size**2)]
                patch = [points[start : start + size] for start in range(0, size**2, size)]
                for pixel, value in enumerate(_on_both_axes(transforms(self.outputs).output, patch)):
                    block.store(pixel * emit.lanes, value)
                for y in emit.loop(0, (height - top).at_most(self.outputs)):
                    for x in emit.loop(0, (width - left).at_most(self.outputs)):
                        value = block.load((y * self.outputs + x) * emit.lanes)
                        row_at = ((image * height + top + y) * width + left + x) * channels
                        store_finished(emit, value, self.activation, row_at, channel, count)
        return emit.finish(name, _workgroups(self.x))


def _workgroups(transformed: Shape) -> Extent:
    return workgroups_for(math.prod(transformed[:-1]), transformed[-1])


def _flops(transformed: Shape, matrix: np.ndarray) -> int:
    return 2 * math.prod(transformed) * int(np.count_nonzero(matrix)) * sum(matrix.shape) // matrix.shape[1] ** 2


def _tiles(emit: Emitter, transformed: Shape, outputs: int) -> Iterator[tuple[Index, Index, Index, Index]]:
    """A tile's place in the transformed image, and the image, line and column of its first output."""
    images, down, across, floats = transformed
    for tile in emit.loop(*share(emit.workgroup, images * down * across, _workgroups(transformed))):
        yield tile * floats, tile // (down * across), tile // across % down * outputs, tile % across * outputs


def _channels(emit: Emitter, channels: int) -> Iterator[tuple[Index, int]]:
    for channel in emit.loop(0, channels, emit.lanes):
        for count in emit.extent(channel, channels, emit.lanes):
            yield channel, count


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
