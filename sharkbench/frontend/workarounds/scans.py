"""Running products and extremes, as log-step prefix scans."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import aten, shape_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.tracing import repeat_while
from sharkbench.frontend.workarounds.registry import around, instead_of
from sharkbench.frontend.workarounds.sorting import exceeds, places_along

# Up to this length the steps are written out. A loop compiles faster, and waits for the device in each round.
MAX_UNROLLED = 256


def _scan(combine: Callable[..., Sequence[Tensor]], dim: int, *values: Tensor) -> Sequence[Tensor]:
    """`combine` gets the earlier values, and then the later ones."""
    size, places = values[0].shape[dim], places_along(values[0], dim)

    def step(reach: Tensor, *later: Tensor) -> Sequence[Tensor]:
        earlier = [each.index_select(dim, (places.reshape(-1) - reach).clamp(min=0)) for each in later]
        combined = (torch.where(places >= reach, *pair) for pair in zip(combine(*earlier, *later), later, strict=True))
        return (reach * 2 < size).reshape(()), reach * 2, *combined

    state: Sequence[Tensor] = torch.ones(1, dtype=torch.int64), *values
    if not is_fixed(size) or size > MAX_UNROLLED:
        return repeat_while(step, *state)[1:]
    for _ in range((size - 1).bit_length()):
        state = step(*state)[1:]
    return state[1:]


@around(aten.cummax.default, aten.cummin.default)
def running_extremes(node: Node, given: dict[str, Any]) -> Any:
    x, dim = given.values()

    def combine(earlier: Tensor, earlier_places: Tensor, later: Tensor, places: Tensor) -> Sequence[Tensor]:
        wins = exceeds(earlier, later, torch.gt if node.target is aten.cummax.default else torch.lt)
        return torch.where(wins, earlier, later), torch.where(wins, earlier_places, places)

    return _scan(combine, dim, x, places_along(x, dim).expand(x.shape))


@instead_of(aten.logcumsumexp.default)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """IREE takes the exponentials first, which overflow."""
    return _scan(lambda earlier, later: [torch.logaddexp(earlier, later)], dim, x)[0]


def _has_a_large_tile(node: Node) -> bool:
    return len(shape := shape_of(node)) > 2 and sum(not is_fixed(size) for size in shape) > 1


@instead_of(aten.cumsum.default, when=_has_a_large_tile)
def cumsum_by_rows(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """With two dynamic axes among more, IREE's tile of sums may not fit on the stack."""
    rows = x.movedim(dim, -1)
    return rows.flatten(0, -2).cumsum(1, dtype=dtype).reshape(rows.shape).movedim(-1, dim)


@instead_of(aten.cumprod.default)
def cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    """IREE fails on a `dtype`."""
    return _scan(lambda earlier, later: [earlier * later], dim, x)[0]
