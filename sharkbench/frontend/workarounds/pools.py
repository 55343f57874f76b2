"""Pools. Where IREE's own will not do, each axis in turn gathers its windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import arguments, aten, shape_of
from sharkbench.frontend.symbols import is_fixed, size_of
from sharkbench.frontend.workarounds.registry import around, is_read, per_axis, rank_of, takes_floats

# For one axis: the places of each window, which may lie outside, and which of them count.
Windows = tuple[Tensor, Tensor]


def _axes_of(node: Node) -> int:
    return 3 if "3d" in str(node.target) else 2


def _per_axis(node: Node, given: dict[str, Any], name: str) -> list[Any]:
    return per_axis(given.get(name, [1]) or given["kernel_size"], _axes_of(node))


def _sizes(node: Node, x: Tensor) -> list[tuple[Any, Any]]:
    """Of each pooled axis: the input's, and the result's."""
    result = node.meta["val"] if isinstance(node.meta["val"], Tensor) else node.meta["val"][0]
    return list(zip(x.shape, result.shape, strict=True))[-_axes_of(node) :]


def _sliding(node: Node, given: dict[str, Any]) -> list[Windows]:
    settings = (_per_axis(node, given, name) for name in ("kernel_size", "stride", "padding", "dilation"))
    found = []
    for (size, count), kernel, stride, padding, dilation in zip(_sizes(node, given["self"]), *settings, strict=True):
        places = torch.arange(count)[:, None] * stride - padding + torch.arange(kernel) * dilation
        found.append((places, (places >= 0) & (places < size)))
    return found


def _adaptive(node: Node, x: Tensor) -> list[Windows]:
    found = []
    for size, count in _sizes(node, x):
        steps = torch.arange(count)[:, None]
        longest = size // count + (2 * bool(size % count) if is_fixed(size, count) else 2)
        places = steps * size // count + torch.arange(longest)
        found.append((places, places * count < (steps + 1) * size))
    return found


def _gathered(x: Tensor, places: Tensor) -> Tensor:
    """The last axis becomes windows. `places` may differ from row to row."""
    if places.ndim == 2:
        return x.index_select(-1, places.reshape(-1)).unflatten(-1, places.shape)
    return x.gather(-1, places.flatten(-2).expand(*x.shape[:-1], -1)).unflatten(-1, places.shape[-2:])


def _greatest(x: Tensor, windows: Sequence[Tensor], needs_places: bool) -> tuple[Tensor, Tensor | None]:
    """Of equals the first wins, and of NaNs the last."""
    area, rank = math.prod(x.shape[-len(windows) :]), len(windows)
    places = torch.arange(area).view(x.shape[-rank:]).expand(x.shape) if needs_places else None
    for own in reversed(windows):
        values = _gathered(x, own)
        best = values.amax(-1)
        if places is not None:
            places = _gathered(places, own)
            first = torch.where(values == best.unsqueeze(-1), places, area).amin(-1)
            places = torch.where(best != best, torch.where(values != values, places, 0).amax(-1), first)
            places = places.movedim(-1, -rank)
        x = best.movedim(-1, -rank)
    return x, places


def _inside(windows: list[Windows]) -> list[Tensor]:
    """A place that does not count repeats the window's first that does."""
    firsts = [torch.where(counts, places, 2**40).amin(-1, keepdim=True) for places, counts in windows]
    return [torch.where(counts, places, first) for (places, counts), first in zip(windows, firsts, strict=True)]


def _sums(x: Tensor, windows: list[Windows]) -> Tensor:
    for places, counts in reversed(windows):
        values = _gathered(x, torch.where(counts, places, 0))
        x = torch.where(counts, values, 0).sum(-1).movedim(-1, -len(windows))
    return x


def _products(factors: list[Tensor]) -> Tensor:
    return math.prod(each.view(-1, *[1] * (len(factors) - 1 - axis)) for axis, each in enumerate(factors))  # type: ignore[return-value]


def _is_plain(node: Node) -> bool:
    """IREE fails on one setting for all axes. And it takes a window and a little more for one window."""
    given, (x, *_), axes = arguments(node), node.all_input_nodes, _axes_of(node)
    has_one_for_all = any(isinstance(each, list) and len(each) == 1 for each in node.args)
    has_one_window = any(size_of(count) == 1 for _, count in _sizes(node, x.meta["val"]))
    is_whole = _per_axis(node, given, "kernel_size") == shape_of(x)[-axes:] and not any(given["padding"])
    return takes_floats(node) and rank_of(node) == axes + 2 and not has_one_for_all and (is_whole or not has_one_window)


@around(
    aten.max_pool2d_with_indices.default,
    aten.max_pool3d_with_indices.default,
    when=lambda node: is_read(node, 1) or not _is_plain(node),
)
def max_pool(node: Node, given: dict[str, Any]) -> Any:
    """IREE fails with no batch, and gives -1 as the index of a NaN or of minus infinity."""
    return _greatest(given["self"], _inside(_sliding(node, given)), is_read(node, 1))


@around(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(node: Node, given: dict[str, Any]) -> Any:
    """IREE misses NaN, and fails with no batch."""
    return _greatest(given["self"], _inside(_adaptive(node, given["self"])), is_read(node, 1))


@around(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional_max_pool(node: Node, given: dict[str, Any]) -> Any:
    x, rank, windows = given["self"], _axes_of(node), []
    samples = given["random_samples"][: x.shape[0]] if x.ndim == rank + 2 else given["random_samples"][0]
    for axis, ((size, count), kernel) in enumerate(
        zip(_sizes(node, x), _per_axis(node, given, "kernel_size"), strict=True)
    ):
        # Of an image, the first sample is for its width.
        sample, steps = samples[..., axis if rank == 3 else 1 - axis, None], torch.arange(count)
        step = torch.full((), size - kernel, dtype=x.dtype) / max(count - 1, 1)
        starts = torch.where(
            steps < count - 1, ((steps + sample) * step).long() - (sample * step).long(), size - kernel
        )
        places = starts.clamp(0, size - kernel).unsqueeze(-1) + torch.arange(kernel)
        windows.append(places.view(*samples.shape[:-1], *[1] * (rank - 1), count, kernel))
    return _greatest(x, windows, is_read(node, 1))


@around(aten.avg_pool2d.default, aten.avg_pool3d.default, when=lambda node: not _is_plain(node))
def average_pool(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE fails on those that are not plain."""
    x, windows = given["self"], _sliding(node, given)
    ends = [size + pad for (size, _), pad in zip(_sizes(node, x), _per_axis(node, given, "padding"), strict=True)]
    counted = [
        places < end if given["count_include_pad"] else own for (places, own), end in zip(windows, ends, strict=True)
    ]
    divisor = given["divisor_override"] or _products([each.sum(-1) for each in counted])
    return torch.div(_sums(x, windows), divisor, rounding_mode=None if x.is_floating_point() else "trunc")


@around(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_average_pool(node: Node, given: dict[str, Any]) -> Any:
    """IREE fails to fuse one with a transposition."""
    x, sizes = given["self"], _sizes(node, given["self"])
    if not all(is_fixed(*each) for each in sizes):
        return NotImplemented
    if not any(size % count for size, count in sizes):
        window = [size // count for size, count in sizes]
        return x if set(window) == {1} else getattr(aten, f"avg_pool{len(sizes)}d").default(x, window, window)
    windows = _adaptive(node, x)
    return _sums(x, windows) / _products([counts.sum(-1) for _, counts in windows])
