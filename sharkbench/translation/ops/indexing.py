"""Lookups and scatters. A negative index counts from the end."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.table import op
from sharkbench.translation.values import Constant, Size, Value, as_sizes, as_tensor, is_known

REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def from_the_front(index: Tensor, size: Any) -> Tensor:
    return torch.where(index < 0, index.long() + size, index.long())


@op("Gather")
def gather(data: Value, indices: Value, *, axis: int = 0) -> Tensor:
    x, axis = as_tensor(data), axis % len(data.shape)
    if is_known(indices) and not indices.shape:
        return x.select(axis, as_sizes(indices)[0])
    if isinstance(data, Constant) and x.ndim == 2 and not axis:
        return F.embedding(from_the_front(as_tensor(indices), x.shape[0]), x)
    index = as_tensor(indices).long()
    picked = torch.ops.aten.index(x, [None] * axis + [index if index.ndim else index[None]])
    return picked if index.ndim else picked.squeeze(axis)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, from_the_front(indices, x.shape[axis]))


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows = indices.unsqueeze(-2)
    batches = [torch.arange(x.shape[axis]).reshape(-1, *[1] * (rows.ndim - 2 - axis)) for axis in range(batch_dims)]
    return torch.ops.aten.index(x, [*batches, *rows.long().unbind(-1)]).squeeze(rows.ndim - 2)


def _scattered(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return x.scatter(axis, index, updates)
    return x.scatter_reduce(axis, index, updates, REDUCTIONS[reduction])


@op("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, axis, from_the_front(indices, x.shape[axis]), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth, count = indices.shape[-1], math.prod(indices.shape[:-1])
    columns, rows = indices.long().reshape(count, depth).unbind(1), updates.reshape(count, *x.shape[depth:])
    if reduction in ("none", "add"):
        return x.index_put(columns, rows, reduction == "add")
    places = torch.arange(math.prod(x.shape[:depth])).reshape(x.shape[:depth])[columns]
    places = places.reshape(-1, *[1] * (rows.ndim - 1)).expand(rows.shape)
    return _scattered(x.flatten(0, depth - 1), 0, places, rows, reduction).reshape(x.shape)


@op("TensorScatter")
def update_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis %= cache.ndim
    slots = torch.arange(update.shape[axis]).reshape(-1, *[1] * (cache.ndim - 1 - axis))
    slots = slots if starts is None else slots + starts.reshape(-1, *[1] * (cache.ndim - 1))
    slots = slots.remainder(cache.shape[axis]) if mode == "circular" else slots
    return cache.scatter(axis, slots.expand(update.shape), update)


@op("OneHot")
def one_hot(indices: Tensor, depth: Size, values: Tensor, *, axis: int = -1) -> Tensor:
    is_set = from_the_front(indices.long(), depth).unsqueeze(-1) == torch.arange(depth)
    return torch.where(is_set, values[1], values[0]).movedim(-1, axis)


@op("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return torch.atleast_1d(x).nonzero().T


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    places = condition.nonzero()[:, 0]
    return x.reshape(-1).index_select(0, places) if axis is None else x.index_select(axis, places)


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.reshape(-1), None) if axis is None or x.ndim == 1 else (x, axis % x.ndim)
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=axis)
    size = x.shape[axis or 0]
    firsts = torch.full_like(counts, size).scatter_reduce(0, inverse, torch.arange(size), "amin")
    if sorted:
        return values, firsts, inverse, counts
    ranks = (firsts[:, None] > firsts).long().sum(1)
    order = ranks.scatter(0, ranks, torch.arange(ranks.shape[0]))
    return values.index_select(axis or 0, order), firsts[order], ranks[inverse], counts[order]
