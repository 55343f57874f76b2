"""Attention as PyTorch spells it, which the rewrites fuse."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sharkbench.translation.table import op


def by_head(x: Tensor, heads: int) -> Tensor:
    """From [batch, tokens, heads * features], unless it is [batch, heads, tokens, features] already."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2) if x.ndim == 3 else x


def by_token(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def for_each_query_head(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[1] == heads else x.unsqueeze(2).expand(-1, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: int) -> Tensor:
    """Turns the first pairs of features, as many as there are angles."""
    turned, rest = x[..., : 2 * cos.shape[-1]], x[..., 2 * cos.shape[-1] :]
    one, other = (turned[..., ::2], turned[..., 1::2]) if is_interleaved else turned.chunk(2, -1)
    pair = [one * cos - other * sin, one * sin + other * cos]
    turned = torch.stack(pair, -1).flatten(-2) if is_interleaved else torch.cat(pair, -1)
    return torch.cat([turned, rest], -1) if rest.shape[-1] else turned


@op("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *more: Any,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    outputs: list[bool],
    **others: Any,
) -> Any:
    """A cache, a window and the other settings are left to the schema's body."""
    usual = {
        "qk_matmul_output_mode": 0,
        "softcap": 0,
        "softmax_precision": 1,
        "left_window_size": -1,
        "right_window_size": -1,
    }
    is_plain = not any(outputs[1:]) and all(each is None for each in more) and others.items() <= usual.items()
    if not is_plain or (
        mask is not None and not (mask.dtype in (torch.bool, query.dtype) and mask.shape[-1] == key.shape[-2])
    ):
        return NotImplemented
    queries = by_head(query, q_num_heads)
    keys, values = (for_each_query_head(by_head(each, kv_num_heads), queries.shape[1]) for each in (key, value))
    if is_causal:
        is_seen = torch.arange(keys.shape[2]) <= torch.arange(queries.shape[2])[:, None]
        mask = (
            is_seen
            if mask is None
            else mask & is_seen
            if mask.dtype == torch.bool
            else torch.where(is_seen, mask, -math.inf)
        )
    result = F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    return by_token(result) if query.ndim == 3 else result
