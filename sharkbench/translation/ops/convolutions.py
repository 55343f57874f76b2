"""Convolutions."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.ops.windows import Ints, Window, halves, padded
from sharkbench.translation.table import op
from sharkbench.translation.values import Sizes


@op("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    window, zeros = Window.over(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad), [0] * (x.ndim - 2)
    x, padding = (x, window.before) if window.is_symmetric else (padded(x, window.before, window.after), zeros)
    return torch.convolution(x, weight, bias, window.strides, padding, window.dilations, False, zeros, group)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> Tensor:
    sides, zeros = x.shape[2:], [0] * (x.ndim - 2)
    window = Window.over(sides, weight.shape[2:], strides, dilations, pads)
    extra: list[Any] = output_padding or zeros
    before, after = window.before, window.after
    if output_shape or auto_pad.startswith("SAME"):
        wanted = (
            output_shape[-len(sides) :]
            if output_shape
            else list(map(math.prod, zip(sides, window.strides, strict=True)))
        )
        axes = zip(sides, window.strides, window.spans, extra, wanted, strict=True)
        totals = [(side - 1) * step + span + more - size for side, step, span, more, size in axes]
        before, after = halves([torch.sym_max(each, 0) for each in totals], auto_pad == "SAME_UPPER")
        extra = [more + torch.sym_max(-each, 0) for more, each in zip(extra, totals, strict=True)]
    if before == after and all(more < step for more, step in zip(extra, window.strides, strict=True)):
        return torch.convolution(x, weight, bias, window.strides, before, window.dilations, True, extra, group)
    whole = torch.convolution(x, weight, None, window.strides, zeros, window.dilations, True, zeros, group)
    result = padded(whole, [-each for each in before], [more - each for more, each in zip(extra, after, strict=True)])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(sides))


@op("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Sizes,
    block_shape: Sizes,
    *,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
) -> Tensor:
    window = Window.over(image_shape, block_shape, strides, dilations, pads)
    sides = list(map(sum, zip(image_shape, window.before, window.after, strict=True)))
    pixels = torch.arange(math.prod(sides)).reshape(sides)
    places = torch.stack(list(window.taps(pixels, window.counts(image_shape)))).reshape(-1)
    x = x.reshape(x.shape[0], x.shape[1] // math.prod(block_shape), places.shape[0])
    image = x.new_zeros(*x.shape[:2], pixels.numel()).index_add(2, places, x).unflatten(2, sides)
    return padded(image, [-each for each in window.before], [-each for each in window.after])


@op("DeformConv")
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
) -> Any:
    if x.ndim != 4:
        return NotImplemented
    (images, _, *sides), counts = x.shape, offsets.shape[2:]
    window, taps = Window.over(sides, weight.shape[2:], strides, dilations, pads), math.prod(weight.shape[2:])
    lines = [
        torch.arange(-before, side + after)
        for side, before, after in zip(sides, window.before, window.after, strict=True)
    ]
    places = torch.stack(list(window.taps(torch.stack(torch.meshgrid(*lines, indexing="ij")), counts)))
    places = places + offsets.reshape(images * offset_group, taps, 2, *counts)
    grid = torch.stack([(2 * places[:, :, axis] + 1) / sides[axis] - 1 for axis in (1, 0)], -1).flatten(2, 3)
    seen = F.grid_sample(x.reshape(images * offset_group, -1, *sides), grid, align_corners=False)
    seen = seen if mask is None else seen * mask.reshape(images * offset_group, 1, taps, -1)
    return F.conv2d(seen.reshape(images, -1, *counts), weight.reshape(weight.shape[0], -1, 1, 1), bias, groups=group)
