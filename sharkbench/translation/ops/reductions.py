"""Reductions, scans along an axis, softmax and ranking."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sharkbench.translation.table import op
from sharkbench.translation.values import Number, Numbers, Size


def _extreme(x: Tensor, axes: list[int], keeps: bool, is_max: bool) -> Tensor:
    """Of no values, it is the other end of the type's range."""
    if any(isinstance(size, int) and not size for size in x.shape):
        limits: Any = (True, False) if x.dtype == torch.bool else (math.inf, -math.inf)
        if not x.is_floating_point() and x.dtype != torch.bool:
            limits = torch.iinfo(x.dtype).max, torch.iinfo(x.dtype).min
        return torch.full(x.sum(axes, keeps).shape, limits[is_max], dtype=x.dtype)
    return x.amax(axes, keeps) if is_max else x.amin(axes, keeps)


def _sum(x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    """Over many axes it has two stages, since one running sum in fp32 loses digits."""
    return (x.sum(axes[len(axes) // 2 :], True) if len(axes) > 2 else x).sum(axes, keeps)


def _product(x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    for axis in reversed(axes):
        x = x.prod(axis, keeps)
    return x


def _mean(x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keeps)
    return x.sum(axes, keeps).div(math.prod(x.shape[axis] for axis in axes), rounding_mode="trunc")


REDUCTIONS: dict[str, Callable[[Tensor, list[int], bool], Tensor]] = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": _product,
    "Max": partial(_extreme, is_max=True),
    "Min": partial(_extreme, is_max=False),
    "L1": lambda x, *how: x.abs().sum(*how),
    "L2": lambda x, *how: (x * x).sum(*how).sqrt(),
    "SumSquare": lambda x, *how: (x * x).sum(*how),
    "LogSum": lambda x, *how: x.sum(*how).log(),
    "LogSumExp": torch.logsumexp,
}


def _register(name: str, function: Callable[[Tensor, list[int], bool], Tensor]) -> None:
    @op(f"Reduce{name}")
    def reduced(x: Tensor, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not x.ndim or (not axes and noop_with_empty_axes):  # What it does to each value, it still does.
            return function(x.unsqueeze(0), [0], False).to(x.dtype)
        return function(x, sorted({axis % x.ndim for axis in axes or range(x.ndim)}), bool(keepdims)).to(x.dtype)


for _name, _function in REDUCTIONS.items():
    _register(_name, _function)


def _place(find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: int, takes_last: int) -> Tensor:
    return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims)) if takes_last else find(x, axis, bool(keepdims))


@op("ArgMax")
def argmax(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _place(torch.argmax, x, axis, keepdims, select_last_index)


@op("ArgMin")
def argmin(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _place(torch.argmin, x, axis, keepdims, select_last_index)


@op("TopK")
def top_k(x: Tensor, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    """Of equal values the first comes first, which PyTorch promises only of a stable sort."""
    torch._check(k <= x.shape[axis])
    return tuple(each.narrow(axis, 0, k) for each in x.sort(dim=axis, descending=bool(largest), stable=True))


def _cumulative(
    scan: Callable[..., Tensor], neutral: int, x: Tensor, axis: int, exclusive: int, reverse: int
) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.full_like(x.narrow(axis, 0, 1), neutral), x], axis).narrow(axis, 0, x.shape[axis])
    result = scan(x, axis).to(x.dtype)
    return result.flip(axis) if reverse else result


@op("CumSum")
def cumulative_sum(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _cumulative(torch.cumsum, 0, x, axis, exclusive, reverse)


@op("CumProd")
def cumulative_product(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _cumulative(torch.cumprod, 1, x, axis, exclusive, reverse)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = torch.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return (x.argmax(axis, True) == places).to(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The sum's leading 1 is left to log1p, so a sure answer's tiny loss keeps its digits."""
    shifted = x - x.amax(axis, True)
    is_top = shifted == 0
    rest = torch.where(is_top, 0, shifted.exp()).sum(axis, True) + (is_top.to(x.dtype).sum(axis, True) - 1)
    return shifted - rest.log1p()


def _register_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @op(name, since=13)
    def along_an_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)

    @op(name)
    def from_an_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
        return function(x.flatten(axis), -1).reshape(x.shape)


_register_softmax("Softmax", torch.softmax)
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)
