"""Counting values into bins, and reducing segments. Each compares every value with every bin."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.workarounds.registry import instead_of

# What an empty segment gives.
NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


def _limits(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    if given:
        low, high = (torch.full((), each, dtype=x.dtype) for each in given)
    else:
        low, high = (x.amin(), x.amax()) if x.numel() else torch.arange(2, dtype=x.dtype)
    return torch.where(low == high, low - margin, low), torch.where(low == high, high + margin, high)


@instead_of(aten.histc.default)
def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = x.flatten().to(torch.promote_types(x.dtype, torch.float32))
    low, high = _limits(values, None if min == max else (min, max), 1)
    places = ((values - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins)[:, None]) & (values <= high)).sum(1)


@instead_of(aten._histogramdd_bin_edges.default)
def bin_edges(x: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: Any) -> list[Tensor]:
    edges = []
    for axis, count in enumerate(bins):
        low, high = _limits(x[..., axis], range and range[2 * axis : 2 * axis + 2], 0.5)
        steps, width = torch.arange(count + 1), (high - low) / count
        # From both ends, as `linspace` does.
        edges.append(torch.where(steps < (count + 1) // 2, low + width * steps, high - width * (count - steps)))
    return edges


@instead_of(aten._histogramdd_from_bin_tensors.default)
def histogram_by_edges(x: Tensor, edges: Sequence[Tensor], *, weight: Any = None, density: bool = False) -> Tensor:
    rows = x.reshape(-1, len(edges))
    shares = torch.ones_like(rows[:, 0]) if weight is None else weight.reshape(-1)
    volumes = torch.ones((), dtype=x.dtype)
    for axis, own in enumerate(edges):
        column, is_last = rows[:, axis], torch.arange(len(own) - 1)[:, None] == len(own) - 2
        is_inside = (column >= own[:-1, None]) & ((column < own[1:, None]) | (is_last & (column == own[-1])))
        shares, volumes = torch.where(is_inside, shares.unsqueeze(-2), 0), volumes.unsqueeze(-1) * (own[1:] - own[:-1])
    counts = shares.sum(-1)
    return counts / counts.sum() / volumes if density else counts


@instead_of(aten._histogramdd_from_bin_cts.default)
def histogram_by_counts(x: Tensor, bins: Sequence[int], *, range: Any = None, **options: Any) -> Tensor:
    return histogram_by_edges(x, bin_edges(x, bins, range=range), **options)


@instead_of(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def histogram(x: Tensor, bins: Any = 100, *, range: Any = None, **options: Any) -> tuple[Tensor, Tensor]:
    column = x.reshape(-1, 1)
    edges = [bins] if isinstance(bins, Tensor) else bin_edges(column, [bins], range=range)
    return histogram_by_edges(column, edges, **options), edges[0]


@instead_of(aten.segment_reduce.default)
def segment_reduce(
    x: Tensor, reduce: str, *, lengths: Any = None, offsets: Any = None, axis: int = 0, initial: Any = None, **_: Any
) -> Tensor:
    ends = offsets[..., 1:] if lengths is None else lengths.cumsum(-1)
    starts = offsets[..., :-1] if lengths is None else ends - lengths
    axis, places = axis % x.ndim, torch.arange(x.shape[axis])
    is_inside = (places >= starts.unsqueeze(-1)) & (places < ends.unsqueeze(-1))
    is_inside = is_inside.reshape(*is_inside.shape, *[1] * (x.ndim - axis - 1))
    values, first = (
        torch.where(is_inside, x.unsqueeze(axis), NEUTRAL[reduce]),
        NEUTRAL[reduce] if initial is None else initial,
    )
    if reduce in ("max", "min"):
        return values.amax(axis + 1).clamp(min=first) if reduce == "max" else values.amin(axis + 1).clamp(max=first)
    if reduce == "prod":
        return values.prod(axis + 1) * first
    counts = is_inside.sum(axis + 1) if reduce == "mean" else torch.ones(())
    return (values.sum(axis + 1) + first) / (counts if initial is None else counts.clamp(min=1))
