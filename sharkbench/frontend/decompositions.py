"""Decompositions for ops whose default form IREE cannot take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return _roll(x.reshape(-1), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        if size and (tail := shift % size):
            x = torch.cat([x.narrow(dim, size - tail, tail), x.narrow(dim, 0, size - tail)], dim)
    return x.clone()


def _fmod_scalar(x: Tensor, divisor: float) -> Tensor:
    dtype = torch.result_type(x, divisor)
    return torch.fmod(x.to(dtype), torch.full_like(x, divisor, dtype=dtype))


def _eye(rows: int, columns: int | None = None, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    on_diagonal = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return on_diagonal.to(dtype or torch.get_default_dtype())


def _erfc(x: Tensor) -> Tensor:
    return 1 - torch.erf(x)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max:  # The bins then span the values themselves.
        return NotImplemented
    values = x.flatten().float()
    places = ((values - min) * bins / (max - min)).floor().clamp(max=bins - 1)
    is_counted = (places == torch.arange(bins)[:, None]) & (values <= max)
    return is_counted.long().sum(1).to(x.dtype)


def _empty_permuted(size: Sequence[int], order: Sequence[int], *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype)


OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.eye.default: _eye,
    aten.eye.m: _eye,
    aten.erfc.default: _erfc,
    aten.histc.default: _histc,
    aten.empty_permuted.default: _empty_permuted,
    aten.roll.default: _roll,
    aten.fmod.Scalar: _fmod_scalar,
}
