"""Matmuls, convolutions and norms with their neighbours."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.ops.convolutions import conv
from sharkbench.translation.ops.elementwise import swish
from sharkbench.translation.ops.matmuls import gemm
from sharkbench.translation.ops.norms import layer_norm, rms_norm
from sharkbench.translation.table import MICROSOFT, function_for, op
from sharkbench.translation.values import Untranslatable


def plus(x: Tensor, *addends: Tensor | None) -> Tensor:
    return sum((each for each in addends if each is not None), x)


def lengths_of(mask: Tensor | None, ids: Tensor) -> Tensor:
    return (ids.new_zeros(ids.shape[0]) if mask is None else (mask == 1).int().sum(1)).int()


def _activated(x: Tensor, name: str | None, settings: list[float]) -> Tensor:
    if not name or name == "Clip":
        return x.clamp(*settings) if name else x
    if not (function := function_for("", name, 1)):
        raise Untranslatable(f"has the activation {name}, which is not translated")
    return function(x, **dict(zip(("alpha", "gamma" if name == "Selu" else "beta"), settings, strict=False)))


@op("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias))


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(plus(x, bias), approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    **settings: Any,
) -> Tensor:
    return _activated(plus(conv(x, weight, bias, **settings), residual), activation, activation_params or [])


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, activation: str | None = None, **settings: Any
) -> Tensor:
    own = [
        settings.pop(name) for name in ("activation_alpha", "activation_beta", "activation_gamma") if name in settings
    ]
    return _activated(gemm(a, b, c, **settings), activation, own)


@op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def turned(x: Tensor, turns_batch: int, turns: int) -> Tensor:
        x = x.movedim(0, -2) if turns_batch else x
        return x.mT if turns and x.ndim > 1 else x

    result = turned(a, transBatchA, transA) @ turned(b, transBatchB, transB)
    return result if alpha == 1 else result * alpha


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = plus(x, bias, skip)
    return *layer_norm(total, gain, shift, epsilon=epsilon), total


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    normalised, factor = rms_norm(total := plus(x, bias, skip), gain, epsilon=epsilon)
    return normalised, torch.zeros_like(factor), factor, total


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    places = torch.arange(ids.shape[1])[None] if position_ids is None else position_ids
    lookups = ((ids, words), (places, positions), (segment_ids, segments))
    total = plus(*(F.embedding(own, table) for own, table in lookups if own is not None and table is not None))
    return layer_norm(total, gain, shift, epsilon=epsilon)[0], lengths_of(mask, ids), total


@op("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    result = torch.group_norm(x.movedim(-1, 1) if channels_last else x, groups, gain, shift, epsilon)
    result = F.silu(result) if activation else result
    return result.movedim(1, -1) if channels_last else result
