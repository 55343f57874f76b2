"""Writes by index. All become the named op `scatter`, on rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import arguments, aten
from sharkbench.frontend.named_ops import SCATTER
from sharkbench.frontend.symbols import depends_on_values, size_of
from sharkbench.frontend.workarounds.dtypes import BYTES
from sharkbench.frontend.workarounds.registry import around, at_capture, instead_of
from sharkbench.frontend.workarounds.sorting import places_along

SCATTERS = (
    aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce, aten.scatter_add.default,
    aten.scatter_reduce.two,
)  # fmt: skip
ONLY_MOVING = (aten.alias, aten.clone, aten.copy, aten.expand, aten.permute, aten.select, aten.slice, aten.view)
OLDER_NAMES = {"add": "sum", "multiply": "prod"}


def scatter_rows(x: Tensor, places: Tensor, rows: Tensor, reduce: str = "", includes_self: bool = True) -> Tensor:
    """Of a matrix. With no `reduce`, the last of the rows for one place stays."""
    if reduce == "mean":
        return _mean_of_rows(x, places, rows, includes_self)
    if reduce and not includes_self:
        x = SCATTER(x, places, torch.full_like(rows, _neutral(reduce, x.dtype)), "")
    return SCATTER(x, places, rows, reduce)


def _mean_of_rows(x: Tensor, places: Tensor, rows: Tensor, includes_self: bool) -> Tensor:
    """As in PyTorch, the sums and counts of bytes wrap before they are divided."""
    wide = torch.int32 if x.dtype in BYTES else x.dtype
    sums = scatter_rows(x.to(wide), places, rows.to(wide), "sum", includes_self).to(x.dtype)
    ones, start = torch.ones_like(rows[:, :1], dtype=wide), torch.full_like(x[:, :1], int(includes_self), dtype=wide)
    counts = SCATTER(start, places, ones, "sum").to(x.dtype)
    return torch.div(sums, counts + (counts == 0), rounding_mode=None if x.is_floating_point() else "floor")


def _neutral(reduce: str, dtype: torch.dtype) -> Any:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if reduce == "amax" else high


@around(*SCATTERS)
def scatter(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE lacks `reduce`, crashes on some reductions, and may write in place to a tensor that others still read."""
    x, index, dim = given["self"], given["index"].long(), given["dim"] % given["self"].ndim
    reduce = given.get("reduce", "sum" if node.target is aten.scatter_add.default else "")
    values = given["src"] if "src" in given else torch.full(index.shape, given["value"], dtype=x.dtype)
    for axis, size in enumerate(index.shape):
        values = values if size_of(values.shape[axis]) == size_of(size) else values.narrow(axis, 0, size)
    is_one_a_row = list(map(size_of, index.shape)) == [1 if a == dim else size_of(n) for a, n in enumerate(x.shape)]
    if is_one_a_row and not reduce:  # This needs no copy, and fuses.
        return torch.where(places_along(x, dim) == index, values, x)
    places: Any = sum((index if axis == dim else places_along(index, axis)) * x.stride(axis) for axis in range(x.ndim))
    column = x.reshape(-1, 1), places.reshape(-1), values.reshape(-1, 1)
    return scatter_rows(*column, OLDER_NAMES.get(reduce, reduce), given.get("include_self", True)).view(x.shape)


@instead_of(aten.index_put.default)
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    """IREE writes outside the tensor for a negative index, and may write in place as for `scatter`."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(each.dtype == torch.bool for each in given.values()):
        return NotImplemented
    axes, places = list(given), torch.zeros((), dtype=torch.int64)
    for axis, index in given.items():
        places = places * x.shape[axis] + index.long()
    front, others = list(range(len(axes))), [size for axis, size in enumerate(x.shape) if axis not in axes]
    # Indices side by side leave their axes where they are. Any others put them first.
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    values = values.reshape(values.shape[max(values.ndim - len(others) - places.ndim, 0) :]).to(x.dtype)
    values = values.expand([*others[:first], *places.shape, *others[first:]])
    rows = values.movedim(list(range(first, first + places.ndim)), list(range(places.ndim)))
    moved, width = x.movedim(axes, front), math.prod(others)
    matrix, rows = moved.reshape(math.prod(moved.shape[: len(axes)]), width), rows.reshape(places.numel(), width)
    return scatter_rows(matrix, places.reshape(-1), rows, "sum" * accumulate).view(moved.shape).movedim(front, axes)


@instead_of(aten.index_reduce.default)
def index_reduce(x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, *, include_self: bool = True) -> Any:
    moved, rows = x.movedim(dim, 0), values.movedim(dim, 0).reshape(index.numel(), -1)
    matrix = scatter_rows(moved.reshape(x.shape[dim], -1), index.long(), rows, reduce, include_self)
    return matrix.view(moved.shape).movedim(0, dim)


@instead_of(aten.put.default)
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> Tensor:
    return x.reshape(-1).index_put([index.reshape(-1)], values.reshape(-1), accumulate).view(x.shape)


@instead_of(aten.diagonal_scatter.default)
def diagonal_scatter(x: Tensor, values: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return x.put(torch.arange(x.numel()).view(x.shape).diagonal(offset, first, second), values.to(x.dtype))


def _origin_of(value: Node) -> Node:
    is_moved = getattr(value.target, "overloadpacket", None) in ONLY_MOVING
    return _origin_of(arguments(value).get("src") or value.all_input_nodes[0]) if is_moved else value


def _moves_its_own_values(node: Node) -> bool:
    return _origin_of(arguments(node)["self"]) is _origin_of(arguments(node)["src"])


@around(aten.slice_scatter.default, when=_moves_its_own_values)
def shift_in_place(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE copies within the one buffer, and so reads what it has just written, as in x[1:] = x[:-1].clone()."""
    x, values, dim, step = given["self"], given["src"], given["dim"], given["step"]
    places = torch.arange(x.shape[dim])
    apart = places - aten.slice.Tensor(places, 0, given["start"], given["end"], step)[0]
    numbers, last = apart // step, values.shape[dim] - 1
    is_written = (apart >= 0) & (apart % step == 0) & (numbers <= last)
    moved = values.index_select(dim, numbers.clamp(0, last)).to(x.dtype)
    return torch.where(is_written.view(-1, *[1] * (x.ndim - 1 - dim % x.ndim)), moved, x)


@at_capture(aten.select_scatter.default)
def select_scatter(x: Tensor, values: Tensor, dim: int, index: Any) -> Any:
    """PyTorch's own form asks for the index's sign. One that comes from a tensor is left for `mark_scalar_indices`."""
    return NotImplemented if depends_on_values(index) else torch._refs.select_scatter(x, values, dim, index)


@instead_of(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    is_set = x.reshape(-1) != 0
    ranks = torch.where(is_set, is_set.long().cumsum(0) - 1, size).clamp(max=size)
    coordinates = torch.stack([places_along(x, axis).expand(x.shape).reshape(-1) for axis in range(x.ndim)], 1)
    return scatter_rows(torch.full((size + 1, x.ndim), fill_value), ranks, coordinates)[:size]
