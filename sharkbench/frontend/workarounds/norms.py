"""Batch norm in inference."""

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
