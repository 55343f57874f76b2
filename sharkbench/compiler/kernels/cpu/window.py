"""Kernels that slide a window over each channel alone: the depthwise convolution and the max pool.

Channels lie across the lanes. Taps that fall in the padding are left out, so the input is never copied.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sharkbench.compiler.kernels.cpu.base import CpuKernel, store_finished
from sharkbench.compiler.kernels.emitter import Emitter
from sharkbench.compiler.kernels.kernel import kernel_for
from sharkbench.compiler.kernels.sizes import pieces_of
from sharkbench.compiler.kernels.values import Index, Vector
from sharkbench.ops import schemas, training
from sharkbench.ops.formula import IDENTITY

# Enough independent results to keep the arithmetic busy, with registers to spare on every CPU.
MAX_VECTORS = 8


@kernel_for(schemas.Depthwise, backend="cpu")
class Depthwise(CpuKernel, schemas.Depthwise):
    def flops(self) -> int:
        return 2 * math.prod(self.result) * math.prod(self.filters[:2])

    def write(self, emit: Emitter) -> None:
        def add(total: Vector, value: Vector, tap_at: Index, count: int) -> Vector:
            return value.fma(emit["filters"].load(tap_at, count), total)

        _Slider(emit, self, self.filters[:2], 0.0, add, self.activation).write()


@kernel_for(schemas.MaxPool, backend="cpu")
class MaxPool(CpuKernel, schemas.MaxPool):
    def flops(self) -> int:
        return math.prod(self.result) * math.prod(self.window)

    def write(self, emit: Emitter) -> None:
        _Slider(emit, self, self.window, -math.inf, lambda best, value, *_: best.maximum(value), IDENTITY).write()


@dataclass(frozen=True)
class _Slider:
    emit: Emitter
    op: Depthwise | MaxPool
    window: tuple[int, ...]
    initial: float
    combine: Callable[[Vector, Vector, Index, int], Vector]
    activation: str

    def write(self) -> None:
        emit, (images, height, width, channels) = self.emit, self.op.result
        vectors = pieces_of(channels, emit.lanes)
        span = pieces_of(vectors, pieces_of(vectors, MAX_VECTORS)) * emit.lanes
        for line in emit.streamed(images * height, width * channels * self.window[0]):
            for first_channel, count in emit.spans(channels, span):
                for column in emit.loop(0, width):
                    self._one_pixel(line, column, first_channel, count)

    def _one_pixel(self, line: Index, column: Index, first_channel: Index, count: int) -> None:
        emit, op = self.emit, self.op
        _, height, width, channels = op.x
        image, out_line = divmod(line, op.result[1])
        (top, *taps_y), (left, *taps_x) = (
            _taps_inside(op, self.window, *each) for each in enumerate((out_line, column))
        )
        lanes = range(0, count, emit.lanes)

        def one_line(tap_y: Index, totals: list[Vector]) -> list[Vector]:
            def one_tap(tap_x: Index, totals: list[Vector]) -> list[Vector]:
                pixel = (image * height + top + tap_y * op.dilation[0]) * width + left + tap_x * op.dilation[1]
                at, tap_at = (each * channels + first_channel for each in (pixel, tap_y * self.window[1] + tap_x))
                return [
                    self.combine(total, emit["x"].load(at + lane, count - lane), tap_at + lane, count - lane)
                    for lane, total in zip(lanes, totals, strict=True)
                ]

            return emit.fold(taps_x[0], taps_x[1], totals, one_tap)

        row_at = (line * op.result[2] + column) * channels
        totals = emit.fold(taps_y[0], taps_y[1], [self.initial] * len(lanes), one_line)
        for lane, total in zip(lanes, totals, strict=True):
            store_finished(emit, total, self.activation, row_at, first_channel + lane, count - lane)


@kernel_for(training.MaxPoolBackward, backend="cpu")
class MaxPoolBackward(CpuKernel, training.MaxPoolBackward):
    """A workgroup takes some channels of one image, since windows overlap."""

    def write(self, emit: Emitter) -> None:
        (images, height, width, channels), (_, out_height, out_width, _) = self.x, self.gradient
        span = MAX_VECTORS // 2 * emit.lanes
        image, block = emit.grid(images, pieces_of(channels, span))
        for count in emit.extent(first := block * span, channels, span):
            lanes = range(0, count, emit.lanes)
            for pixel in emit.loop(image * (height * width), (image + 1) * (height * width)):
                for lane in lanes:
                    emit["result"].store(pixel * channels + first + lane, 0.0, count - lane)
            for line in emit.loop(0, out_height):
                for column in emit.loop(0, out_width):
                    self._one_window(emit, image, line, column, first, lanes)

    def _one_window(self, emit: Emitter, image: Index, line: Index, column: Index, first: Index, lanes: range) -> None:
        _, height, width, channels = self.x
        (top, *taps_y), (left, *taps_x) = (
            _taps_inside(self, self.window, 0, line),
            _taps_inside(self, self.window, 1, column),
        )

        def over_taps(start: list[Any], visit: Callable[[Index, int, Vector], Vector]) -> list[Vector]:
            def one_line(tap_y: Index, carried: list[Vector]) -> list[Vector]:
                def one_tap(tap_x: Index, carried: list[Vector]) -> list[Vector]:
                    pixel = (image * height + top + tap_y * self.dilation[0]) * width + left + tap_x * self.dilation[1]
                    return [
                        visit(pixel * channels + first + lane, lane, own)
                        for lane, own in zip(lanes, carried, strict=True)
                    ]

                return emit.fold(taps_x[0], taps_x[1], carried, one_tap)

            return emit.fold(taps_y[0], taps_y[1], start, one_line)

        def hand_over(at: Index, lane: int, gradient: Vector) -> Vector:
            """Gives what is left of the gradient."""
            is_lower = emit["x"].load(at, count := lanes.stop - lane) < peaks[lane // emit.lanes]
            emit["result"].store(at, emit["result"].load(at, count) + is_lower.select(0.0, gradient), count)
            return is_lower.select(gradient, 0.0)

        peaks = over_taps(
            [-math.inf] * len(lanes), lambda at, lane, peak: peak.at_least(emit["x"].load(at, lanes.stop - lane))
        )
        at = ((image * self.gradient[1] + line) * self.gradient[2] + column) * channels + first
        over_taps([emit["gradient"].load(at + lane, lanes.stop - lane) for lane in lanes], hand_over)


def _taps_inside(op: Any, window: tuple[int, ...], axis: int, position: Index) -> tuple[Index, Index, Index]:
    """Where the window starts in the input, and the range of its taps that are not in the padding."""
    start, dilation = position * op.stride[axis] - op.padding[2 * axis], op.dilation[axis]
    first, stop = (((edge - start).at_least(0) + (dilation - 1)) // dilation for edge in (0, op.x[1 + axis]))
    return start, first, stop.at_most(window[axis])
