"""Normalisations."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.ops.windows import padded
from sharkbench.translation.table import op


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    gain: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial:
        return (x - mean) * (variance + epsilon).rsqrt() * gain + bias
    if not training_mode:
        return F.batch_norm(x, mean, variance, gain, bias, eps=epsilon)
    own_variance, own_mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
    running = (old * momentum + own * (1 - momentum) for old, own in ((mean, own_mean), (variance, own_variance)))
    return F.batch_norm(x, own_mean, own_variance, gain, bias, eps=epsilon), *running


@op("LayerNormalization")
def layer_norm(
    x: Tensor,
    gain: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: Any = (),
) -> Any:
    shape = x.shape[axis:]
    if gain.shape == shape and (bias is None or bias.shape == shape):
        results = torch.native_layer_norm(x, shape, gain, bias, epsilon)
    else:
        plain, *statistics = torch.native_layer_norm(x, shape, None, None, epsilon)
        results = (plain * gain if bias is None else plain * gain + bias), *statistics  # type: ignore[assignment]
    return tuple(results)


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Tensor, gain: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
    factor = (x.pow(2).mean(list(range(axis % x.ndim, x.ndim)), True) + epsilon).rsqrt()
    return x * factor * gain, factor


@op("InstanceNormalization")
def instance_norm(x: Tensor, gain: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return torch.group_norm(x, x.shape[1], gain, bias, epsilon)


@op("GroupNormalization")
def group_norm(
    x: Tensor, gain: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, a group has one gain and one bias."""
    gain, bias = (each[:, None].expand(-1, x.shape[1] // each.shape[0]).reshape(-1) for each in (gain, bias))
    return torch.group_norm(x, num_groups, gain, bias, epsilon)


@op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = x.abs().sum(axis, True) if p == 1 else (x * x).sum(axis, True).sqrt()
    return torch.where(norm == 0, 0, x / norm)


@op("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    rest = [0] * (x.ndim - 2)
    squares = padded(x * x, [(size - 1) // 2, *rest], [size // 2, *rest])
    return x / (sum(squares.narrow(1, start, x.shape[1]) for start in range(size)) * (alpha / size) + bias) ** beta
