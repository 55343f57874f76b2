"""Group norm of a channels-last image, in three dispatches. The image is read from memory twice.

Blocks of pixels are summed up side by side, then joined by group, and then every pixel is normalised.
"""

import math
from dataclasses import dataclass

from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.epilogue import store_finished
from sharkbench.compiler.kernels.functions import sum_of_lanes
from sharkbench.compiler.kernels.kernel import Kernel
from sharkbench.compiler.kernels.schedule import Schedule, workgroups_for
from sharkbench.compiler.kernels.sizes import Shape, pieces_of
from sharkbench.compiler.kernels.values import Index, Vector

# A block is read twice, the second time from the cache. It is long enough that its sums are few beside it.
BLOCK_FLOATS, MIN_BLOCK_PIXELS = 32_768, 32
VECTORS = 8


@dataclass(frozen=True)
class BlockMoments(Kernel):
    """Gives [images, blocks, 2, channels]: each channel's mean in a block, and its variance about that."""

    x: Shape

    @property
    def flops(self) -> int:
        return 4 * math.prod(self.x)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit, (images, blocks, _, channels) = self.emitter(schedule), self.result
        span = VECTORS * emit.lanes
        for first in emit.loop(0, channels, span):
            for count in emit.extent(first, channels, span):
                self._some_channels(emit, first, count)
        return emit.finish(name, images * blocks)

    def _some_channels(self, emit: Emitter, first: Index, count: int) -> None:
        (_, pixels, channels), blocks, lanes = self.x, self.result[1], range(0, count, emit.lanes)
        image, block = divmod(emit.workgroup, blocks)
        start, stop = share(block, pixels, blocks)

        def values(pixel: Index) -> list[Vector]:
            at = (image * pixels + pixel) * channels + first
            return [emit.buffers["x"].load(at + lane, count - lane) for lane in lanes]

        def add_squares(pixel: Index, totals: list[Vector]) -> list[Vector]:
            offsets = map(Vector.__sub__, values(pixel), means)
            return [offset.fma(offset, total) for offset, total in zip(offsets, totals, strict=True)]

        size, zeros = (stop - start).as_vector(), [0.0] * len(lanes)
        sums = emit.fold(start, stop, zeros, lambda pixel, totals: list(map(Vector.__add__, values(pixel), totals)))
        means = [total / size for total in sums]
        variances = [total / size for total in emit.fold(start, stop, zeros, add_squares)]
        for row, moments in enumerate((means, variances)):
            for lane, moment in zip(lanes, moments, strict=True):
                at = (emit.workgroup * 2 + row) * channels + first + lane
                emit.buffers["result"].store(at, moment, count - lane)


@dataclass(frozen=True)
class GroupStatistics(Kernel):
    """Gives [images, 2, channels]: the mean of each channel's group, and one over its deviation."""

    x: Shape
    groups: int
    eps: float

    @property
    def flops(self) -> int:
        return 0

    @property
    def blocks(self) -> int:
        _, pixels, channels = self.x
        return pieces_of(pixels, max(BLOCK_FLOATS // channels, MIN_BLOCK_PIXELS))

    def preparation(self, schedule: Schedule) -> Kernel:
        tensors = (("x", self.elements["x"]), ("result", "f32"))
        return BlockMoments((self.x[0], self.blocks, 2, self.x[2]), self.x, tensors=tensors, size_count=self.size_count)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit, (images, pixels, channels) = self.emitter(schedule), self.x
        width, total = channels // self.groups, images * self.groups
        workgroups = workgroups_for(total, self.blocks * max(width, emit.lanes))
        for each in emit.loop(*share(emit.workgroup, total, workgroups)):
            image, group = divmod(each, self.groups)
            mean = self._sum(emit, image, group * width, None) / (pixels * width)
            variance = self._sum(emit, image, group * width, mean) / (pixels * width)
            for row, value in enumerate((mean, 1.0 / (variance + self.eps).apply("math.sqrt"))):
                for lane in emit.loop(0, width, emit.lanes):
                    for count in emit.extent(lane, width, emit.lanes):
                        emit.buffers["result"].store((image * 2 + row) * channels + group * width + lane, value, count)
        return emit.finish(name, workgroups)

    def _sum(self, emit: Emitter, image: Index, first: Index, mean: Vector | None) -> Vector:
        """Of a group's values or, given their mean, of their squared distances from it."""
        (_, pixels, channels), moments = self.x, emit.buffers["x"]
        width = channels // self.groups

        def one_block(block: Index, totals: list[Vector]) -> list[Vector]:
            start, stop = share(block, pixels, self.blocks)
            at, size = (image * self.blocks + block) * 2 * channels + first, (stop - start).as_vector()

            def one_vector(lane: Index, totals: list[Vector]) -> list[Vector]:
                value = moments.load(at + lane, width - lane, mean or 0.0)
                if mean:
                    value = (value - mean).fma(value - mean, moments.load(at + channels + lane, width - lane))
                return [value.fma(size, totals[0])]

            return emit.fold(0, width, totals, one_vector, emit.lanes)

        return sum_of_lanes(emit.fold(0, self.blocks, [0.0], one_block)[0])


@dataclass(frozen=True)
class GroupNorm(Kernel):
    x: Shape
    gain: Shape | None
    bias: Shape | None
    activation: str
    groups: int
    eps: float

    @property
    def flops(self) -> int:
        return 3 * math.prod(self.x)

    def survey(self, schedule: Schedule) -> Kernel | None:
        result, tensors = (self.x[0], 2, self.x[2]), (("x", self.elements["x"]), ("result", "f32"))
        return GroupStatistics(result, self.x, self.groups, self.eps, tensors=tensors, size_count=self.size_count)

    def emit(self, name: str, schedule: Schedule) -> str:
        emit, (images, pixels, channels) = self.emitter(schedule), self.x
        workgroups, buffers = workgroups_for(images * pixels, channels), emit.buffers
        for row in emit.loop(*share(emit.workgroup, images * pixels, workgroups)):
            means_at = row // pixels * 2 * channels
            for column in emit.loop(0, channels, emit.lanes):
                for count in emit.extent(column, channels, emit.lanes):
                    mean, scale = (buffers["survey"].load(means_at + column + at, count) for at in (0, channels))
                    value = (buffers["x"].load(row * channels + column, count) - mean) * scale
                    value = value * buffers["gain"].load(column, count) if self.gain else value
                    store_finished(emit, value, self.activation, row * channels, column, count)
        return emit.finish(name, workgroups)
