"""Decompositions for ops whose default form IREE cannot take."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.symbols import depends_on_values, is_fixed, size_of


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if not is_fixed(size, shift):
            places = torch.arange(size) - shift % size
            x = x.index_select(dim, torch.where(places < 0, places + size, places))
        elif size and (tail := shift % size):
            x = torch.cat([x.narrow(dim, size - tail, tail), x.narrow(dim, 0, size - tail)], dim)
    return x.clone()


def _select_scatter(x: Tensor, values: Tensor, dim: int, index: Any) -> Any:
    """PyTorch's own form asks for the index's sign. One that comes from a tensor is left for `mark_scalar_indices`."""
    return NotImplemented if depends_on_values(index) else torch._refs.select_scatter(x, values, dim, index)


def _split(x: Tensor, sizes: Sequence[Any], dim: int = 0) -> Any:
    """IREE cannot split by sizes that depend on values."""
    if not any(map(depends_on_values, sizes)):
        return NotImplemented
    places = (torch.arange(size) + start for size, start in zip(sizes, accumulate(sizes, initial=0), strict=False))
    # Wrong sizes fail the call only at its end.
    return [x.index_select(dim, each.clamp(0, x.shape[dim] - 1)) for each in places]


def _variance(x: Tensor, dim: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """Of too few values it is NaN, where IREE divides by a negative count."""
    if not any(map(depends_on_values, x.shape)):
        return NotImplemented
    dim = list(dim or range(x.ndim))
    count = torch.full((), math.prod(x.shape[each] for each in dim)).to(x.dtype)
    squares = (x - x.sum(dim, keepdim=True) / count).square().sum(dim, keepdim)
    return squares / (count - (1 if correction is None else correction)).clamp(min=0)


def _fmod_scalar(x: Tensor, divisor: float) -> Tensor:
    dtype = torch.result_type(x, divisor)
    return torch.fmod(x.to(dtype), torch.full_like(x, divisor, dtype=dtype))


def _eye(rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    on_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return on_diagonal.to(dtype or torch.get_default_dtype())


def _erfc(x: Tensor) -> Tensor:
    return 1 - torch.erf(x)


def _copysign(x: Tensor, sign: Tensor) -> Tensor:
    """The reciprocal tells -0 from 0."""
    x, sign = (each.to(torch.result_type(x * 1.0, sign)) for each in (x, sign))
    return torch.where((sign < 0) | (1 / sign < 0), -x.abs(), x.abs())


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max:  # The bins then span the values themselves.
        return NotImplemented
    values = x.flatten().float()
    places = ((values - min) * bins / (max - min)).floor().clamp(max=bins - 1)
    is_counted = (places == torch.arange(bins)[:, None]) & (values <= max)
    return is_counted.long().sum(1).to(x.dtype)


def _empty_permuted(size: Sequence[int], order: Sequence[int], *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype)


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Unsorted, any order will do, and IREE has only this one."""
    return NotImplemented if sorted else torch.topk(x, k, dim, largest, sorted=True)


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """IREE cannot sort a dynamic length."""
    return NotImplemented if not x.ndim or isinstance(x.shape[dim], int) else stable_sort(x, dim, descending)


def stable_sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    """Each value counts those that come before it."""
    rows, places = x.movedim(dim, -1), torch.arange(x.shape[dim])
    own, other = rows.unsqueeze(-1), rows.unsqueeze(-2)
    is_before, is_after = _exceeds(own, other), _exceeds(other, own)
    if descending:
        is_before, is_after = is_after, is_before
    ranks = (is_before | (~is_after & (places < places[:, None]))).long().sum(-1)
    order = torch.where(ranks.unsqueeze(-2) == places[:, None], places, 0).sum(-1).movedim(-1, dim)
    return x.gather(dim, order), order


def _exceeds(a: Tensor, b: Tensor, beats: Callable[[Tensor, Tensor], Tensor] = torch.gt) -> Tensor:
    """NaN beats any number."""
    return (beats(a, b) | a.isnan()) & ~b.isnan() if a.is_floating_point() else beats(a, b)


def _running_extreme(x: Tensor, dim: int, *, beats: Callable[[Tensor, Tensor], Tensor]) -> Any:
    """A log-step prefix scan. Of equals the later wins."""
    if not x.ndim or not isinstance(size := x.shape[dim], int):
        return NotImplemented
    places = _places(x, dim).expand(x.shape)
    for power in range((size - 1).bit_length()):
        back = (torch.arange(size) - 2**power).clamp(min=0)
        earlier, earlier_places = x.index_select(dim, back), places.index_select(dim, back)
        wins = _exceeds(earlier, x, beats)
        x, places = torch.where(wins, earlier, x), torch.where(wins, earlier_places, places)
    return x.clone(), places.clone()


def _searchsorted(
    rows: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Tensor:
    """A place in a sorted row is the count of what comes before it."""
    rows = rows if rows.ndim == 1 else rows.unsqueeze(-2)
    is_after = values.unsqueeze(-1) < rows if right or side == "right" else values.unsqueeze(-1) <= rows
    return (~is_after).long().sum(-1).to(torch.int32 if out_int32 else torch.int64)


def _scatter_one(x: Tensor, dim: int, index: Tensor, values: Any, *, adds: bool = False) -> Any:
    """IREE fails on one index for each row, as a router that picks one expert has."""
    shapes = [index.shape, values.shape] if isinstance(values, Tensor) else [index.shape]
    is_empty = not x.ndim or 0 in _sizes(x.shape)
    if is_empty or any(_sizes(shape) != _sizes(x.narrow(dim, 0, 1).shape) for shape in shapes):
        return NotImplemented
    values = values if isinstance(values, Tensor) else torch.full((), values, dtype=x.dtype)
    return torch.where(_places(x, dim) == index, x + values if adds else values, x)


def _upsample_nearest(x: Tensor, sizes: Sequence[Any] | None, factors: Sequence[float] | None) -> Any:
    """For dynamic sizes IREE rounds the places otherwise, and picks a neighbour."""
    if is_fixed(*x.shape[2:], *(sizes or ())):
        return NotImplemented
    for axis, size in enumerate(x.shape[2:], 2):
        factor = factors[axis - 2] if factors else 0.0
        count = sizes[axis - 2] if sizes else size * int(factor) if factor % 1 == 0 else torch.sym_int(size * factor)
        step = 1 / factor if factor else torch.full((), size).float() / torch.full((), count).float()
        x = x.index_select(axis, (torch.arange(count).float() * step).long().clamp(max=size - 1))
    return x


def _sizes(shape: Sequence[Any]) -> list[Any]:
    return list(map(size_of, shape))


def _places(x: Tensor, dim: int) -> Tensor:
    return torch.arange(x.shape[dim]).reshape([-1] + [1] * (x.ndim - 1 - dim % x.ndim))


OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.eye.default: _eye,
    aten.eye.m: _eye,
    aten.erfc.default: _erfc,
    aten.copysign.Tensor: _copysign,
    aten.histc.default: _histc,
    aten.empty_permuted.default: _empty_permuted,
    aten.scatter.src: _scatter_one,
    aten.scatter.value: _scatter_one,
    aten.scatter_add.default: partial(_scatter_one, adds=True),
    aten.sort.default: _sort,
    aten.sort.stable: _sort,
    aten.topk.default: _topk,
    aten.cummax.default: partial(_running_extreme, beats=torch.gt),
    aten.cummin.default: partial(_running_extreme, beats=torch.lt),
    aten.searchsorted.Tensor: _searchsorted,
    aten.bucketize.Tensor: lambda values, boundaries, **options: _searchsorted(boundaries, values, **options),
    aten.upsample_nearest1d.vec: _upsample_nearest,
    aten.upsample_nearest2d.vec: _upsample_nearest,
    aten.upsample_nearest3d.vec: _upsample_nearest,
    aten.select_scatter.default: _select_scatter,
    aten.split_with_sizes.default: _split,
    aten.var.correction: _variance,
    aten.roll.default: _roll,
    aten.fmod.Scalar: _fmod_scalar,
}
