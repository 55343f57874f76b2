"""Puts the matmuls and convolutions of a training step, whose weights change, on our kernels in both passes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.named_ops import DEPTHWISE, WINOGRAD_INPUT, WINOGRAD_OUTPUT
from sharkbench.frontend.rewrites.convolutions import best_tile
from sharkbench.frontend.rewrites.patterns import in_training, replace_by
from sharkbench.frontend.training_ops import STRIDED_MATMUL, TRANSPOSE, WEIGHT_GRADIENT
from sharkbench.frontend.workarounds.registry import per_axis
from sharkbench.ops.formula import IDENTITY
from sharkbench.ops.winograd import TAPS, transforms

ONES = [1, 1]
# In multiply-adds: transforming a weight at each step, packing it and reading it.
CHANGING_WEIGHT_COST = 240


@in_training(aten.mm.default, aten.addmm.default)
def pack_each_step(graph: Graph, node: Node) -> Node | None:
    """Neither operand is transposed in memory: the kernel that packs one reads it either way."""
    given = arguments(node)
    first, addend = (given["mat1"], given["self"]) if "mat1" in given else (given["self"], None)
    if not given.get("alpha", 1) == given.get("beta", 1) == 1 or not all(map(is_plain_float, node.all_input_nodes)):
        return None
    (x, is_x_turned), (weight, is_turned) = _unturned(first), _unturned(given["mat2"])
    depth, columns = shape_of(given["mat2"])
    bias = addend if addend is not None and shape_of(addend) == [columns] and not is_x_turned else None
    if is_x_turned and not is_turned:
        result = graph.call(node, WEIGHT_GRADIENT, x, weight, ONES, ONES, ONES, 1)
    elif is_x_turned:
        rows = shape_of(node)[0]
        result = graph.permute(node, _linear(graph, node, weight, x, None, [rows, depth], [1, rows]), [1, 0])
    else:
        result = _linear(graph, node, x, weight, bias, [columns, depth], [depth, 1] if is_turned else [1, columns])
    return graph.replace(node, result if addend is bias else graph.call(node, aten.add.Tensor, result, addend))


def _linear(graph: Graph, before: Node, x: Node, weight: Node, bias: Any, sizes: list[int], strides: list[int]) -> Node:
    filters, layout = [sizes[0], 1, 1, sizes[1]], [0, 0, strides[0], 0, 0, strides[1]]
    return graph.call(before, STRIDED_MATMUL, x, weight, bias, None, IDENTITY, ONES, ONES, 1, filters, layout)


def _unturned(matrix: Node) -> tuple[Node, bool]:
    if matrix.target is not aten.permute.default:
        return matrix, False
    source, is_turned = _unturned(matrix.all_input_nodes[0])
    return source, is_turned != (arguments(matrix)["dims"][0] % 2 == 1)


@in_training(aten.convolution.default, aten.convolution_backward.default)
def convolve_each_step(graph: Graph, node: Node) -> Node | None:
    """Of one or two dimensions, channels-last. The input's gradient is a convolution for each phase of the stride."""
    given = arguments(node)
    rank = len(shape_of(given["weight"])) - 2
    if given["transposed"] or rank > 2 or not all(map(is_plain_float, node.all_input_nodes)):
        return None
    stride, dilation = ([1] * (2 - rank) + per_axis(given[name], rank) for name in ("stride", "dilation"))
    if max(stride) > 1 and max(dilation) > 1:
        return None
    layer = _Convolution(stride, [0] * (2 - rank) + per_axis(given["padding"], rank), dilation, given["groups"])
    if node.target is aten.convolution.default:
        return replace_by(graph, node, layer.forward, given["input"], given["weight"], given["bias"])
    return replace_by(
        graph, node, layer.backward, given["grad_output"], given["input"], given["weight"], given["output_mask"]
    )


@dataclass(frozen=True)
class _Convolution:
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        turned, padding = _outputs_last(weight), [pad for pad in self.padding for _ in range(2)]
        inputs, height, width, outputs = turned.shape
        if self._is_depthwise(turned):
            sums = DEPTHWISE(_last(x), turned[0], bias, None, IDENTITY, self.stride, self.dilation, padding)
        else:
            layout = [0, outputs // self.groups, 1, width * outputs, outputs, height * width * outputs]
            settings = self.stride, self.dilation, self.groups, [outputs, height, width, inputs], layout
            sums = STRIDED_MATMUL(_padded(_last(x), padding), turned, bias, None, IDENTITY, *settings)
        return _first(sums, x.ndim)

    def backward(self, gradient: Tensor, x: Tensor, weight: Tensor, wanted: list[bool]) -> list[Tensor | None]:
        gradient, image, found = _last(gradient), _last(x), list[Tensor | None]([None] * 3)
        if wanted[0]:
            found[0] = _first(self._of_input(gradient, weight, image.shape), x.ndim)
        if wanted[1]:
            padded, window = (
                _padded(image, [pad for pad in self.padding for _ in range(2)]),
                [1, *weight.shape[2:]][-2:],
            )
            sums = WEIGHT_GRADIENT(padded, gradient, window, self.stride, self.dilation, self.groups)
            found[1] = TRANSPOSE(sums.flatten(0, 2)).view(weight.shape)
        if wanted[2]:
            found[2] = gradient.sum([0, 1, 2])
        return found

    def _is_depthwise(self, turned: Tensor) -> bool:
        return (turned.shape[0], turned.shape[3]) == (1, self.groups)

    def _of_input(self, gradient: Tensor, weight: Tensor, shape: torch.Size) -> Tensor:
        (images, *sides, channels), is_plain = shape, {*self.stride, *self.dilation, self.groups} == {1}
        if is_plain and weight.shape[2:] == (TAPS, TAPS) and max(self.padding) < TAPS:
            tile = best_tile(list(shape), len(weight), CHANGING_WEIGHT_COST)
            if tile:
                return self._in_winograd_form(gradient, weight, tile, sides)
        turned = _outputs_last(weight)
        counts = [-(-side // step) for side, step in zip(sides, self.stride, strict=True)]
        phases = [
            [self._phase(gradient, turned, (line, column), counts) for column in range(self.stride[1])]
            for line in range(self.stride[0])
        ]
        if self.stride == ONES:
            return phases[0][0]
        woven = torch.stack([torch.stack(each, 3) for each in phases], 2)
        return woven.view(images, counts[0] * self.stride[0], -1, channels)[:, : sides[0], : sides[1]]

    def _in_winograd_form(self, gradient: Tensor, weight: Tensor, tile: int, sides: list[int]) -> Tensor:
        """The forward pass keeps the plain form, whose smaller errors flip fewer ReLUs."""
        (outputs, inputs), backwards = weight.shape[:2], transforms(tile).filter[:, ::-1]
        matrix = torch.from_numpy(np.kron(backwards, backwards).astype(np.float32))
        (points, taps), pairs, plain = matrix.shape, outputs * inputs, (None, None, IDENTITY, ONES, ONES)
        filters = STRIDED_MATMUL(matrix, weight, *plain, 1, [pairs, 1, 1, taps], [0, 0, taps, 0, 0, 1])
        tiles = WINOGRAD_INPUT(gradient, tile, [TAPS - 1 - pad for pad in self.padding for _ in range(2)])
        tiles = STRIDED_MATMUL(
            tiles, filters, *plain, points, [points * inputs, 1, 1, outputs], [0, pairs, 1, 0, 0, inputs]
        )
        return WINOGRAD_OUTPUT(tiles, None, None, IDENTITY, tile, sides)

    def _phase(self, gradient: Tensor, turned: Tensor, phase: tuple[int, int], counts: list[int]) -> Tensor:
        """For the pixels at this place within the stride. Only some taps reach them, and those run backwards."""
        inputs, height, width, outputs = turned.shape
        taps, padding = [], []
        for axis, size in enumerate((height, width)):
            shift, first = divmod(phase[axis] + self.padding[axis], self.stride[axis])
            taps.append(range(first, size, self.stride[axis])[::-1])
            reach = (len(taps[axis]) - 1) * self.dilation[axis]
            padding += [reach - shift, counts[axis] + shift - gradient.shape[1 + axis]]
        if not all(taps):
            return gradient.new_zeros(len(gradient), *counts, inputs * self.groups)
        if self._is_depthwise(turned):
            filters = turned[0].index_select(0, torch.tensor(taps[0])).index_select(1, torch.tensor(taps[1]))
            cropped, padding = _padded(gradient, [min(pad, 0) for pad in padding]), [max(pad, 0) for pad in padding]
            return DEPTHWISE(cropped, filters, None, None, IDENTITY, ONES, self.dilation, padding)
        steps, own = [taps[0].step * width * outputs, taps[1].step * outputs], outputs // self.groups
        layout = [(taps[0][0] * width + taps[1][0]) * outputs, own, height * width * outputs, *steps, 1]
        settings = ONES, self.dilation, self.groups, [inputs * self.groups, *map(len, taps), own], layout
        return STRIDED_MATMUL(_padded(gradient, padding), turned, None, None, IDENTITY, *settings)


def _outputs_last(weight: Tensor) -> Tensor:
    """As [in / groups, kh, kw, out]. Both passes can pack that."""
    sizes = weight.shape[1], *[1, *weight.shape[2:]][-2:]
    return TRANSPOSE(weight).view(*sizes, len(weight))


def _last(x: Tensor) -> Tensor:
    return x.movedim(1, -1) if x.ndim == 4 else x.movedim(1, -1)[:, None]


def _first(image: Tensor, rank: int) -> Tensor:
    return (image if rank == 4 else image.view(len(image), *image.shape[2:])).movedim(-1, 1)


def _padded(image: Tensor, padding: list[int]) -> Tensor:
    """Top, bottom, left and right. A negative amount crops."""
    for axis, (before, after) in enumerate((padding[:2], padding[2:]), 1):
        if min(before, after) < 0:
            image = image.narrow(axis, -min(before, 0), image.shape[axis] + min(before, 0) + min(after, 0))
    top, bottom, left, right = (max(pad, 0) for pad in padding)
    return aten.constant_pad_nd.default(image, [0, 0, left, right, top, bottom]) if max(padding) > 0 else image
