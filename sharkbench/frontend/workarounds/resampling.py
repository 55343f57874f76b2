"""Resizing an image or a volume, and sampling one at given points."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import aten
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import Refusal, around, at_capture, instead_of, require_fixed

BILINEAR, NEAREST = 0, 1
ZEROS, BORDER, REFLECTION = 0, 1, 2


@at_capture(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def upsample_nearest(x: Tensor, sizes: Sequence[Any] | None, factors: Sequence[float] | None) -> Any:
    """IREE rounds the places otherwise, and picks a neighbour. A fixed image at twice its size is safe."""
    if x.ndim == 4 and x.is_floating_point() and is_fixed(*x.shape[2:], *(sizes or ())):
        if list(sizes or ()) == [2 * size for size in x.shape[2:]] or list(factors or ()) == [2, 2]:
            return NotImplemented
    for axis, size in enumerate(x.shape[2:], 2):
        factor = factors[axis - 2] if factors else 0.0
        count = sizes[axis - 2] if sizes else size * int(factor) if factor % 1 == 0 else torch.sym_int(size * factor)
        if is_fixed(size, count) and count in (size, 2 * size):  # PyTorch then heeds no factor.
            factor = count / size
        step = 1 / factor if factor else torch.full((), size).float() / torch.full((), count).float()
        x = x.index_select(axis, (torch.arange(count).float() * step).long().clamp(max=size - 1))
    return x


@around(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def antialiased_resize(node: Node, given: dict[str, Any]) -> Tensor:
    """Each axis is multiplied by what PyTorch makes of the identity."""
    x, sizes, aligns, *scales = given.values()
    require_fixed("height or width with antialias=True", *x.shape[2:], *sizes)
    if not x.is_floating_point():
        raise Refusal("cannot take integers with antialias=True. Convert the image to floats first.")
    for count, scale in zip(sizes[::-1], scales[::-1], strict=True):
        identity = torch.eye(x.shape[-1])[None, None]
        shares = node.target(identity, [x.shape[-1], count], aligns, None, scale)[0, 0]  # type: ignore[operator]
        x = (x @ shares.to(x.dtype)).mT
    return x


@instead_of(aten.grid_sampler_3d.default)
def grid_sample_in_a_volume(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    corners = []
    for axis, size in enumerate(x.shape[2:]):
        point = _in_voxels(grid[..., 2 - axis].flatten(1).unsqueeze(1), size, padding, aligns)
        low = point.floor()
        shares = [(point.round(), 1.0)] if mode == NEAREST else [(low, low + 1 - point), (low + 1, point - low)]
        corners.append([(each, (each >= 0) & (each < size), share, x.stride(2 + axis)) for each, share in shares])
    total: Any = 0
    for corner in itertools.product(*corners):
        points, insides, shares, strides = zip(*corner, strict=True)
        is_inside = insides[0] & insides[1] & insides[2]
        places = sum(torch.where(is_inside, each, 0).long() * step for each, step in zip(points, strides, strict=True))
        values = x.flatten(2).gather(2, places.expand(-1, x.shape[1], -1))
        total = total + torch.where(is_inside, values * math.prod(shares), 0)
    return total.view(*x.shape[:2], *grid.shape[1:4])


def _in_voxels(point: Tensor, size: int, padding: int, aligns: bool) -> Tensor:
    point = (point + 1) / 2 * (size - 1) if aligns else ((point + 1) * size - 1) / 2
    if padding == REFLECTION and (span := size - aligns):
        edge = 0 if aligns else 0.5
        point = span - ((point + edge).abs() % (2 * span) - span).abs() - edge
    return point if padding == ZEROS else point.clamp(0, size - 1)
