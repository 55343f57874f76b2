"""What the named ops of generation compute. Both recipes use them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from sharkbench.frontend.named_ops import define
from sharkbench.ops import schemas


def gathering_route(x: Tensor, weight: Tensor, experts: Tensor) -> Tensor:
    """Multiplies each row by the [out, in] matrix of its expert."""
    return (weight[experts] @ x[:, :, None])[:, :, 0]


def _cached_attention(op: schemas.CachedAttention) -> Tensor:
    (rows, _, heads, _), (cache_rows, cache_heads, slots, _) = op.query.shape, op.key.shape
    own_rows, own_heads = torch.arange(rows) * cache_rows // rows, torch.arange(heads) * cache_heads // heads
    key, value = (cache[own_rows][:, own_heads] for cache in (op.key, op.value))
    scores = op.query.transpose(1, 2) @ key.mT * op.scale
    scores = (scores / op.softcap).tanh() * op.softcap if op.softcap else scores
    scores = scores if op.bias is None else scores + op.bias[:, None]
    behind = op.positions[:, None, :, None] - torch.arange(slots)
    scores = scores.masked_fill((behind < 0) | (behind >= (op.window or slots)), -torch.inf)
    sink = scores.new_full([heads], torch.finfo().min) if op.sinks is None else op.sinks
    weights = torch.cat([scores, sink[:, None, None].expand(*scores.shape[:3], 1)], 3).softmax(3)[..., :-1]
    return (weights @ value).transpose(1, 2)


def rotated(x: Tensor, op: schemas.Rotary) -> Tensor:
    x = torch.rms_norm(x, x.shape[3:], op.gain, op.eps) if op.eps else x
    first, second, rest = x.tensor_split([op.cos.shape[2] // 2, op.cos.shape[2]], 3)
    turned = torch.cat([first, second], 3) * op.cos[:, :, None] + torch.cat([-second, first], 3) * op.sin[:, :, None]
    return torch.cat([turned, rest], 3)


def _like_query(op: schemas.CachedAttention) -> list[Any]:
    return [(*op.query.shape[:3], op.value.shape[3])]


# State lives in the compiled module, so in PyTorch the first four give only a shape.
READ_CACHE = define(schemas.ReadCache, lambda op: op.positions.new_empty(op.shape, dtype=torch.float32))
UPDATE_CACHE = define(schemas.UpdateCache, lambda op: op.x.new_empty(op.shape))
ROTARY_UPDATE_CACHE = define(schemas.RotaryUpdateCache, lambda op: op.x.new_empty(op.shape))
COPY_CACHE_ROWS = define(schemas.CopyCacheRows, lambda op: torch.empty_like(op.sources))
CACHED_ATTENTION = define(schemas.CachedAttention, _cached_attention)
ROTARY_ATTENTION = define(
    schemas.RotaryAttention, lambda op: _cached_attention(replace(op, query=rotated(op.query, op))), shapes=_like_query
)
ROUTED_LINEAR = define(schemas.RoutedLinear, lambda op: gathering_route(op.x, op.weight.float(), op.experts))
