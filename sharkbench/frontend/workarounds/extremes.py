"""The greater or the greatest of some values, and its place."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import aten
from sharkbench.frontend.workarounds.registry import around, instead_of, op_of, takes_floats
from sharkbench.frontend.workarounds.sorting import places_along

BOUNDING = (aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default, aten.maximum.default, aten.minimum.default)


@around(*BOUNDING, when=takes_floats)
def bounds_keep_nan(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE gives the bound in place of a NaN."""
    result = op_of(node)(**given)
    for each in (each for each in given.values() if isinstance(each, Tensor)):
        result = torch.where(each.isnan(), each, result)
    return result


@instead_of(aten.eq.Tensor, when=takes_floats)
def nan_is_not_itself(x: Tensor, y: Tensor) -> Tensor:
    """IREE folds x == x to true."""
    return ~(x != y)


@around(aten.fmax.default, aten.fmin.default)
def extremes_without_nan(node: Node, given: dict[str, Any]) -> Tensor:
    """IREE fails where the operands broadcast."""
    x, y = given.values()
    return torch.where((x > y if node.target is aten.fmax.default else x < y) | y.isnan(), x, y)


@around(aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim)
def places_of_extremes(node: Node, given: dict[str, Any]) -> Any:
    """IREE passes over a NaN, which is PyTorch's answer."""
    x, dim = given["self"].reshape(-1) if given["dim"] is None else given["self"], given["dim"] or 0
    best = (x.amax if "max" in str(node.target) else x.amin)(dim, keepdim=True)
    places = torch.where((x == best) | x.isnan(), places_along(x, dim), x.shape[dim] - 1).amin(dim)
    return places if "arg" in str(node.target) else (best, places)
