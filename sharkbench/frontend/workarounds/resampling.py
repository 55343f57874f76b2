"""Resizing an image or a volume, and sampling one at given points."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx import Node

from sharkbench.frontend.graph import aten
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import (
    AT_CAPTURE,
    around,
    at_capture,
    instead_of,
    op_of,
    require_fixed,
    workaround,
)

INTERPOLATIONS = [op for each in (aten.upsample_bilinear2d, aten.upsample_bicubic2d) for op in (each.default, each.vec)]
LINEAR = (aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
# Of the result's height and width together.
SMALL_SIDES = 128
KEYS = -0.75
MAX_DENOMINATOR = 256
BILINEAR, NEAREST = 0, 1
ZEROS, BORDER, REFLECTION = 0, 1, 2


@at_capture(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def upsample_nearest(x: Tensor, sizes: Sequence[Any] | None, factors: Sequence[float] | None) -> Any:
    """For dynamic sizes IREE rounds the places otherwise, and picks a neighbour. It also heeds every factor."""
    if x.ndim == 4 and is_fixed(*x.shape[2:], *(sizes or ())) and not any(each % 1 for each in factors or ()):
        return NotImplemented
    if factors and _has_shortcuts(x, factors):
        factors = _made_whole(x, factors, (1, 2))
    for axis, size in enumerate(x.shape[2:], 2):
        factor = factors[axis - 2] if factors else 0.0
        count = sizes[axis - 2] if sizes else _scaled(size, factor)
        step = 1 / factor if factor else torch.full((), size).float() / torch.full((), count).float()
        x = x.index_select(axis, (torch.arange(count).float() * step).long().clamp(max=size - 1))
    return x


def _scaled(size: Any, factor: float) -> Any:
    """In whole numbers where that is exact: IREE cannot always share out work whose size comes from floats."""
    above, below = float(factor).as_integer_ratio()
    return size * above // below if below <= MAX_DENOMINATOR else torch.sym_int(size * factor)


def _has_shortcuts(x: Tensor, factors: Sequence[float]) -> bool:
    """Only PyTorch's kernel for small images and for channels last does."""
    if x.ndim == 3 or not is_fixed(*x.shape[1:]):
        return False
    is_small = x.ndim == 4 and sum(map(_scaled, x.shape[2:], factors)) <= SMALL_SIDES
    return is_small or (x.shape[1] > 3 and x.movedim(1, -1)[0].is_contiguous())


def _made_whole(x: Tensor, factors: Sequence[float], multiples: tuple[int, ...]) -> list[float]:
    """Where an axis grows to one of these multiples of its size, PyTorch takes that for the factor."""
    return [
        next((float(each) for each in multiples if is_fixed(size) and _scaled(size, factor) == each * size), factor)
        for size, factor in zip(x.shape[2:], factors, strict=True)
    ]


def _resized(node: Node, given: dict[str, Any]) -> Tensor:
    """Each axis is multiplied by what PyTorch makes of the identity. Bytes go in fixed point, as in its kernel."""
    x, _, aligns, *scales = given.values()
    sizes, op = node.meta["val"].shape[2:], op_of(node).overloadpacket.default
    require_fixed("height or width, with antialias=True or uint8", *x.shape[2:], *sizes)
    for count, scale in zip(sizes[::-1], (scales if scales[1:] else scales[0] or [None] * 2)[::-1], strict=True):
        identity = torch.eye(x.shape[-1], dtype=x.dtype if x.dtype == torch.float32 else torch.float64)
        shares = op(identity[None, None], [x.shape[-1], count], aligns, None, scale)[0, 0]
        if x.is_floating_point():
            x = x @ shares.to(x.dtype)
        elif count != x.shape[-1]:
            bits = next((each for each in range(22) if int(0.5 + shares.max() * 2 ** (each + 1)) >= 2**15), 22)
            whole = (shares * 2**bits + shares.sign() / 2).int()
            x = ((x.int() @ whole + 2 ** (bits - 1)) >> bits).clamp(0, 255)
        x = x.mT
    return x


@around(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def antialiased_resize(node: Node, given: dict[str, Any]) -> Tensor:
    return _resized(node, given)


@around(*INTERPOLATIONS)
def resize_bytes(node: Node, given: dict[str, Any]) -> Tensor:
    """PyTorch's decomposition rounds them otherwise than its kernel, and IREE takes none."""
    return _resized(node, given)


@workaround
def align_dynamic_corners(op: Any, x: Tensor, sizes: Any, aligns: bool, *factors: Any, **_: Any) -> Tensor | None:
    """PyTorch's decomposition divides by one less than the result's size, and a dynamic one may be 1."""
    sizes = sizes or list(map(_scaled, x.shape[2:], factors[0]))
    if not aligns or is_fixed(*sizes):
        return None
    is_cubic, dtype = op.overloadpacket is aten.upsample_bicubic2d, torch.promote_types(x.dtype, torch.float32)
    y = x.to(dtype)
    for axis, (size, count) in reversed(list(enumerate(zip(x.shape[2:], sizes, strict=True), 2))):
        step = torch.full((), size - 1).to(dtype) / torch.full((), count - 1).clamp(min=1).to(dtype)
        places = torch.arange(count).to(dtype) * step
        total: Any = 0
        for offset in (-1, 0, 1, 2) if is_cubic else (0, 1):
            gap = (places - places.floor() - offset).abs().view(-1, *[1] * (x.ndim - 1 - axis))
            share = _cubic(gap, is_near=offset in (0, 1)) if is_cubic else 1 - gap
            total = total + y.index_select(axis, (places.long() + offset).clamp(0, size - 1)) * share
        y = total
    return y.to(x.dtype)


def _cubic(gap: Tensor, is_near: bool) -> Tensor:
    """Keys' kernel."""
    return ((KEYS + 2) * gap - (KEYS + 3)) * gap * gap + 1 if is_near else (((gap - 5) * gap + 8) * gap - 4) * KEYS


def _unless_of_bytes(op: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if x.dtype == torch.uint8:
        return NotImplemented
    if (aligned := align_dynamic_corners(op, x, *args, **kwargs)) is not None:
        return aligned
    by_factors = op in (*LINEAR, aten.upsample_bicubic2d.vec)
    return _by_factors(op, x, *args, **kwargs) if by_factors else decomposition_table[op](x, *args, **kwargs)


def _by_factors(op: Any, x: Tensor, sizes: Sequence[Any] | None, aligns: bool, factors: Sequence[float] | None) -> Any:
    """PyTorch's linear kernels copy an axis that keeps its size, and its decompositions shift it by the factor."""
    factors = _made_whole(x, factors, (1,) * (op in LINEAR)) if factors else []
    sizes = sizes or list(map(_scaled, x.shape[2:], factors))
    return decomposition_table[op.overloadpacket.default](x, sizes, aligns, *factors)


AT_CAPTURE.update({op: partial(_unless_of_bytes, op) for op in (*INTERPOLATIONS, *LINEAR)})


@at_capture(aten.grid_sampler_2d.default)
def grid_sample_in_an_image(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    """To reflect, PyTorch's decomposition divides by one less than a side. So a dynamic side of 1 is doubled."""
    for axis, size in enumerate(x.shape[2:], 2):
        if aligns and padding == REFLECTION and not is_fixed(size):
            x = x.index_select(axis, torch.arange(torch.sym_max(size, 2)).clamp(max=size - 1))
    return decomposition_table[aten.grid_sampler_2d.default](x, grid, mode, padding, aligns)


@instead_of(aten.grid_sampler_3d.default)
def grid_sample_in_a_volume(x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    corners: list[Any] = []
    for axis, size in enumerate(x.shape[2:]):
        point = _in_voxels(grid[..., 2 - axis].flatten(1).unsqueeze(1), size, padding, aligns)
        low = point.floor()
        shares = [(point.round(), 1.0)] if mode == NEAREST else [(low, low + 1 - point), (low + 1, point - low)]
        corners.append([(each, (each >= 0) & (each < size), share, x.stride(2 + axis)) for each, share in shares])
    total: Any = 0
    for corner in itertools.product(*corners):
        points, insides, factors, strides = zip(*corner, strict=True)
        is_inside = insides[0] & insides[1] & insides[2]
        places: Any = sum(
            torch.where(is_inside, each, 0).long() * step for each, step in zip(points, strides, strict=True)
        )
        values = x.flatten(2).gather(2, places.expand(-1, x.shape[1], -1))
        total = total + torch.where(is_inside, values * math.prod(factors), 0)
    return total.view(*x.shape[:2], *grid.shape[1:4])


def _in_voxels(point: Tensor, size: Any, padding: int, aligns: bool) -> Tensor:
    point = (point + 1) / 2 * (size - 1) if aligns else ((point + 1) * size - 1) / 2
    if padding == REFLECTION:
        span: Any = torch.sym_max(size - 1, 1) if aligns else size
        edge = 0 if aligns else 0.5
        point = span - ((point + edge).abs() % (2 * span) - span).abs() - edge
    return point if padding == ZEROS else point.clamp(0, size - 1)
