"""Ops that cut tensors, join them and pad them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from sharkbench.translation.ops.elementwise import single
from sharkbench.translation.table import op
from sharkbench.translation.values import Numbers, Sizes, Value, as_sizes, as_tensor, count_of, is_known

# Exporters write some huge number for "to the end".
ENDLESS = 2**31 - 1


@op("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis) if len(parts) > 1 else parts[0]


@op("Split")
def split(
    x: Tensor, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: list[bool]
) -> tuple[Tensor, ...]:
    count, size = len(outputs), x.shape[axis]
    most = (size + count - 1) // count
    return tuple(x.split(split or [most] * (count - 1) + [size - most * (count - 1)], axis))


@op("Slice")
def sliced(x: Tensor, starts: Value, ends: Value, axes: Numbers | None = None, steps: Numbers | None = None) -> Tensor:
    starts, ends = _items(starts), _items(ends)
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        size = x.shape[axis]
        if isinstance(start, Tensor) or isinstance(end, Tensor):
            x = _at_values(x, axis, start, end, step)
        elif step > 0:
            end = None if isinstance(end, int) and end >= ENDLESS else end
            x = torch.ops.aten.slice(x, axis, start, end, step)
        else:
            first, last = (size - 1 - _clamped(each, size, low, size - 1) for each, low in ((start, 0), (end, -1)))
            x = torch.ops.aten.slice(x.flip(axis), axis, first, last, -step)
    return x


def _items(value: Value) -> list[Any]:
    if isinstance(value, list):
        return value
    return (
        list(value.long().reshape(-1).unbind())
        if isinstance(value, Tensor)
        else as_sizes(value)
        if is_known(value)
        else value.items
    )


def _clamped(place: Any, size: Any, low: int, high: Any) -> Any:
    if isinstance(place, int) and abs(place) >= ENDLESS:
        return low if place < 0 else high
    return torch.sym_min(torch.sym_max(place + size if place < 0 else place, low), high)


def _at_values(x: Tensor, axis: int, start: Any, end: Any, step: int) -> Tensor:
    """Its size depends on values."""
    size, is_back = x.shape[axis], int(step < 0)

    def place(given: Any, low: int) -> Tensor:
        given = given if isinstance(given, Tensor) else torch.full((), given, dtype=torch.int64)
        return torch.where(given < 0, given + size, given).clamp(low, size - is_back)

    first, last = place(start, 0), place(end, -is_back)
    (count,) = as_sizes((-((first - last) // step)).clamp(min=0))
    return x.index_select(axis, first + torch.arange(count) * step)


@op("Pad")
def pad(x: Tensor, pads: Sizes, value: Value = 0, axes: Numbers | None = None, *, mode: str = "constant") -> Tensor:
    axes = [axis % x.ndim for axis in axes] if axes else list(range(x.ndim))
    amounts = {axis: pair for axis, *pair in zip(axes, pads, pads[len(axes) :], strict=False) if not _is_zero(*pair)}
    if mode != "constant":
        for axis, (before, after) in amounts.items():
            x = _cropped(x, axis, before, after)
            places = torch.arange(-torch.sym_max(before, 0), x.shape[axis] + torch.sym_max(after, 0))
            x = x.index_select(axis, _sources(mode, places, x.shape[axis]))
        return x
    if any(statically_known_true(each < -x.shape[axis]) for axis, pair in amounts.items() for each in pair):
        grown = pad(x, [max(each, 0) for each in pads], value, axes)
        return pad(grown, [min(each, 0) for each in pads], value, axes)
    flat = [
        each for axis in range(x.ndim - 1, min(amounts, default=x.ndim) - 1, -1) for each in amounts.get(axis, (0, 0))
    ]
    fill = 0 if hasattr(value, "shape") and not count_of(value) else single(value, 1)
    if isinstance(fill, Tensor):
        return torch.where(
            F.pad(torch.ones(x.shape, dtype=torch.int32), flat) > 0, F.pad(x, flat), as_tensor(value).reshape(())
        )
    return F.pad(x, flat, value=fill) if flat else x


def _cropped(x: Tensor, axis: int, *amounts: Any) -> Tensor:
    before, after = (-each if statically_known_true(each < 0) else 0 for each in amounts)
    return x.narrow(axis, before, x.shape[axis] - before - after)


def _is_zero(*amounts: Any) -> bool:
    return all(statically_known_true(each == 0) for each in amounts)


def _sources(mode: str, places: Tensor, size: Any) -> Tensor:
    if mode == "reflect":
        period = torch.sym_max(2 * size - 2, 1)
        places = size - 1 - (places.remainder(period) - (size - 1)).abs()
    return (places.remainder(size) if mode == "wrap" else places).clamp(0, size - 1)


@op("Trilu")
def triangle(x: Tensor, k: Value = 0, *, upper: int = 1) -> Tensor:
    offsets = torch.arange(x.shape[-1]) - torch.arange(x.shape[-2])[:, None]
    k = single(k, 1)
    return torch.where(offsets >= k if upper else offsets <= k, x, x.new_zeros(()))


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    steps = torch.arange(x.shape[time_axis])[:, None]
    sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
    sources = sources if batch_axis else sources.T
    return x.gather(time_axis, sources.reshape(*sources.shape, *[1] * (x.ndim - 2)).expand(x.shape))
