"""Ops that tell a shape, fill one, or give the same values another."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from sharkbench.translation.table import op
from sharkbench.translation.values import (
    Constant,
    Numbers,
    Sizes,
    Value,
    as_sizes,
    as_tensor,
    count_of,
    is_known,
    known,
    torch_type,
)


@op("Constant")
def constant(
    *,
    value: Value = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    for given, dtype in ((value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")):
        value = value if given is None else Constant.of(given, dtype)
    return value


@op("Identity")
def identity(x: Value) -> Value:
    return x


@op("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    sizes = list(x.shape)[start:end]
    return known(sizes, (len(sizes),))


@op("Size")
def size_of(x: Value) -> Value:
    return known([count_of(x)], ())


@op("ConstantOfShape")
def filled(shape: Sizes, *, value: Value = None) -> Tensor:
    value = value or Constant.of(0, np.float32)
    return torch.full(shape, value.items[0], dtype=value.dtype)


@op("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = map(torch.arange, x.shape)
    return (rows[:, None] + k == columns).to(torch_type(dtype) if dtype else x.dtype)


@op("Range")
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    are_whole = not dtype.is_floating_point or all(
        is_known(each)
        and getattr(each, "denominator", 1) == 1
        and not any(isinstance(item, float) and item % 1 for item in each.items)
        for each in (start, limit, delta)
    )
    if are_whole and is_known(start) and is_known(limit) and isinstance(delta, Constant):
        return torch.arange(*(as_sizes(each)[0] for each in (start, limit, delta))).to(dtype)
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.int64
    first, last, step = (as_tensor(each).reshape(()).to(wide) for each in (start, limit, delta))
    count = ((last - first) / step).ceil() if dtype.is_floating_point else -((first - last) // step)
    return (first + torch.arange(as_sizes(count.clamp(min=0))[0]) * step).to(dtype)


@op("Reshape")
def reshape(x: Tensor, shape: Sizes, *, allowzero: int = 0) -> Tensor:
    copied = [
        x.shape[axis] if not allowzero and isinstance(size, int) and not size else size
        for axis, size in enumerate(shape)
    ]
    return x.reshape(copied)


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Tensor, axes: Numbers | None = None) -> Tensor:
    axes = [axis for axis, size in enumerate(x.shape) if guard_or_false(size == 1)] if axes is None else axes
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        torch._check(x.shape[axis] == 1)
        x = x.squeeze(axis) if isinstance(x.shape[axis], int) else x.select(axis, 0)
    return x


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.ndim))))


@op("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return x.expand(torch.broadcast_shapes(x.shape, shape))


@op("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    return x.repeat(repeats)


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return torch.pixel_shuffle(x, blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    x = torch.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x
