"""Batch and group norms."""

import math
from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.graph import aten
from sharkbench.frontend.workarounds.registry import instead_of


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    per_channel = [-1] + [1] * (x.ndim - 2)
    x = x if weight is None else x * weight.view(per_channel)
    return x if bias is None else x + bias.view(per_channel)


@instead_of(aten._native_batch_norm_legit_no_training.default)
def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, momentum: float, eps: float) -> Any:
    standardised = _scaled(x - mean.view([-1] + [1] * (x.ndim - 2)), torch.rsqrt(variance + eps), None)
    return _scaled(standardised, weight, bias), x.new_zeros(0), x.new_zeros(0)


@instead_of(aten.native_group_norm.default)
def group_norm(x: Tensor, weight: Any, bias: Any, rows: Any, channels: int, _: Any, groups: int, eps: float) -> Any:
    """IREE cannot take dynamic sizes, nor a weight without a bias."""
    by_group = x.view(rows, groups, channels // groups * math.prod(x.shape[2:]))
    wide = by_group.to(torch.promote_types(x.dtype, torch.float32))
    centred = wide - (mean := wide.mean([2], keepdim=True))
    scale = torch.rsqrt((centred * centred).mean([2], keepdim=True) + eps)
    return _scaled((centred * scale).to(x.dtype).view(x.shape), weight, bias), mean, scale
