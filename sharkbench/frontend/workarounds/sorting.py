"""Sorting, and the ops that pick by rank."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import aten
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.tracing import repeat_while
from sharkbench.frontend.workarounds.registry import around, at_capture, instead_of

# Up to this length, comparing all pairs at once is quicker than the rounds of a sorting network.
MAX_COUNTED = 512


def places_along(x: Tensor, dim: int) -> Tensor:
    return torch.arange(x.shape[dim]).reshape([-1] + [1] * (x.ndim - 1 - dim % x.ndim))


def exceeds(a: Tensor, b: Tensor, beats: Callable[[Tensor, Tensor], Tensor] = torch.gt) -> Tensor:
    """NaN beats any number."""
    return (beats(a, b) | a.isnan()) & ~b.isnan() if a.is_floating_point() else beats(a, b)


def stable_sort(x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    """Each value counts those that come before it."""
    rows, places = x.movedim(dim, -1), torch.arange(x.shape[dim])
    own, other = rows.unsqueeze(-1), rows.unsqueeze(-2)
    is_before, is_after = exceeds(own, other), exceeds(other, own)
    if descending:
        is_before, is_after = is_after, is_before
    ranks = (is_before | (~is_after & (places < places[:, None]))).long().sum(-1)
    order = torch.where(ranks.unsqueeze(-2) == places[:, None], places, 0).sum(-1).movedim(-1, dim)
    return x.gather(dim, order), order


def _bitonic_sort(x: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    """Each round puts pairs in order. A merge of runs of `span` begins with mirrored pairs, and then halves the gap."""
    size, places, one = x.shape[dim], places_along(x, dim), torch.ones(1, dtype=torch.int64)

    def exchange(span: Tensor, gap: Tensor, values: Tensor, order: Tensor) -> Sequence[Tensor]:
        partners = places ^ torch.where(gap == span, 2 * span - 1, gap)
        partners = torch.where(partners < size, partners, places)
        others, their_order = (each.index_select(dim, partners.reshape(-1)) for each in (values, order))
        first, second = (others, values) if descending else (values, others)
        is_after = exceeds(first, second) | (~exceeds(second, first) & (order > their_order))
        swaps, span = is_after == (places < partners), torch.where(gap > 1, span, 2 * span)
        swapped = torch.where(swaps, others, values), torch.where(swaps, their_order, order)
        return (span < size).reshape(()), span, torch.where(gap > 1, gap >> 1, span), *swapped

    return repeat_while(exchange, one, one, x, places.expand(x.shape))[2:]


@instead_of(aten.sort.default, aten.sort.stable)
def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    """IREE puts NaN first, and takes neither `stable` nor a dynamic length."""
    is_long = is_fixed(x.shape[dim]) and x.shape[dim] > MAX_COUNTED
    return (_bitonic_sort if is_long else stable_sort)(x, dim, descending)


@instead_of(aten.topk.default)
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """IREE takes only `sorted=True`, and passes over NaN."""
    return [each.narrow(dim, 0, k) for each in x.sort(dim, largest)]


@instead_of(aten.kthvalue.default)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return [each.narrow(dim, k - 1, 1) for each in x.sort(dim)]


@around(aten.median.default, aten.median.dim, aten.nanmedian.default, aten.nanmedian.dim)
def median(node: Node, given: dict[str, Any]) -> Any:
    x, dim = given["self"] if "dim" in given else given["self"].reshape(-1), given.get("dim", 0)
    numbers = (x == x).sum(dim, keepdim=True)
    middle = (numbers - 1).clamp(min=0) >> 1
    if node.target in (aten.median.default, aten.median.dim):  # The first NaN, if there is one.
        middle = torch.where(numbers < x.shape[dim], numbers, middle)
    results = [each.gather(dim, middle) for each in x.sort(dim)]
    return results if "dim" in given else results[0]


@instead_of(aten.mode.default)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """Of the most frequent values the least, at its last place."""
    values, order = x.movedim(dim, -1).sort(-1)
    is_earlier = places_along(values, -1) <= places_along(values, -1)[:, None]
    best = ((values.unsqueeze(-1) == values.unsqueeze(-2)) & is_earlier).sum(-1).argmax(-1, keepdim=True)
    return [each.gather(-1, best).movedim(-1, dim) for each in (values, order)]


@at_capture(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    rows: Tensor, values: Any, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Tensor:
    """A place in a sorted row is the count of what comes before it."""
    rows = rows if rows.ndim == 1 else rows.unsqueeze(-2)
    values = values.unsqueeze(-1) if isinstance(values, Tensor) else values
    is_after = rows > values if right or side == "right" else rows >= values
    return (~is_after).long().sum(-1).to(torch.int32 if out_int32 else torch.int64)


@at_capture(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(boundaries, values, **options)
