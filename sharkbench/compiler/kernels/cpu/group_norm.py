"""Group norm of a channels-last image, in three dispatches. The image is read from memory twice.

Blocks of pixels are summed up side by side, then joined by group, and then every pixel is normalised.
"""

import math

from sharkbench.compiler.kernels.cpu.base import CpuKernel, store_finished
from sharkbench.compiler.kernels.emitter import Emitter, share
from sharkbench.compiler.kernels.functions import sum_of_lanes
from sharkbench.compiler.kernels.kernel import Kernel, kernel_for
from sharkbench.compiler.kernels.sizes import Extent, TensorType, pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.ops import schemas

# A block is read twice, the second time from the cache. It is long enough that its sums are few beside it.
BLOCK_FLOATS, MIN_BLOCK_PIXELS = 32_768, 32
VECTORS = 8


class BlockMoments(CpuKernel):
    """Gives [images, blocks, 2, channels]: each channel's mean in a block, and its variance about that."""

    def flops(self) -> int:
        return 4 * math.prod(self.operands["x"].shape)

    def write(self, emit: Emitter) -> None:
        images, blocks, _, channels = self.result
        emit.workgroups = images * blocks
        for first, count in emit.spans(channels, VECTORS * emit.lanes):
            self._some_channels(emit, first, count)

    def _some_channels(self, emit: Emitter, first: Index, count: int) -> None:
        (_, pixels, channels), blocks, lanes = self.operands["x"].shape, self.result[1], range(0, count, emit.lanes)
        image, block = divmod(emit.workgroup, blocks)
        start, stop = share(block, pixels, blocks)

        def values(pixel: Index) -> list[Vector]:
            at = (image * pixels + pixel) * channels + first
            return [emit["x"].load(at + lane, count - lane) for lane in lanes]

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
                emit["result"].store(at, moment, count - lane)


class GroupStatistics(CpuKernel):
    """Gives [images, 2, channels]: the mean of each channel's group, and one over its deviation."""

    pixels: Extent
    groups: int
    eps: float

    def write(self, emit: Emitter) -> None:
        images, blocks, _, channels = self.operands["moments"].shape
        width = channels // self.groups
        for each in emit.streamed(images * self.groups, blocks * max(width, emit.lanes)):
            image, group = divmod(each, self.groups)
            count = (each * 0 + self.pixels * width).as_vector()
            mean = self._sum(emit, image, group * width, None) / count
            variance = self._sum(emit, image, group * width, mean) / count
            for row, value in enumerate((mean, 1.0 / (variance + self.eps).apply("math.sqrt"))):
                for lane, inside in emit.spans(width):
                    emit["result"].store((image * 2 + row) * channels + group * width + lane, value, inside)

    def _sum(self, emit: Emitter, image: Index, first: Index, mean: Vector | None) -> Vector:
        """Of a group's values or, given their mean, of their squared distances from it."""
        (_, blocks, _, channels), moments = self.operands["moments"].shape, emit["moments"]
        width = channels // self.groups

        def one_block(block: Index, totals: list[Vector]) -> list[Vector]:
            start, stop = share(block, self.pixels, blocks)
            at, size = (image * blocks + block) * 2 * channels + first, (stop - start).as_vector()

            def one_vector(lane: Index, totals: list[Vector]) -> list[Vector]:
                value = moments.load(at + lane, width - lane, mean or 0.0)
                if mean:
                    value = (value - mean).fma(value - mean, moments.load(at + channels + lane, width - lane))
                return [value.fma(size, totals[0])]

            return emit.fold(0, width, totals, one_vector, emit.lanes)

        return sum_of_lanes(emit.fold(0, blocks, [0.0], one_block)[0])


@kernel_for(schemas.GroupNorm, backend="cpu")
class GroupNorm(CpuKernel, schemas.GroupNorm):
    def flops(self) -> int:
        return 3 * math.prod(self.x)

    def dispatches(self) -> list[Kernel]:
        images, pixels, channels = self.x
        blocks = pieces_of(pixels, max(BLOCK_FLOATS // channels, MIN_BLOCK_PIXELS))
        moments = TensorType("moments", (images, blocks, 2, channels))
        statistics = TensorType("statistics", (images, 2, channels))
        return self.after(
            self.helper(BlockMoments, self.operands["x"], moments),
            self.helper(GroupStatistics, moments, statistics, pixels=pixels, groups=self.groups, eps=self.eps),
        )

    def write(self, emit: Emitter) -> None:
        images, pixels, channels = self.x
        for row in emit.streamed(images * pixels, channels):
            means_at = row // pixels * 2 * channels
            for column, count in emit.spans(channels):
                mean, scale = (emit["statistics"].load(means_at + column + at, count) for at in (0, channels))
                value = (emit["x"].load(row * channels + column, count) - mean) * scale
                value = value * emit["gain"].load(column, count) if self.gain else value
                store_finished(emit, value, self.activation, row * channels, column, count)
