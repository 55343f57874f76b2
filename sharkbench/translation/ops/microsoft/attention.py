"""Its forms of attention."""

from typing import Any

import torch
from torch import Tensor

from sharkbench.translation.ops.attention import by_head, by_token, for_each_query_head, rotated
from sharkbench.translation.ops.microsoft.fused import plus
from sharkbench.translation.ops.quantisation import dequantise
from sharkbench.translation.table import MICROSOFT, op
from sharkbench.translation.values import Untranslatable, Value

LOWEST = torch.finfo(torch.float32).min


def _attended(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10_000.0,
) -> Tensor:
    """`mask` has each row's length, and then perhaps its start. Or it marks the keys, or the pairs, that count."""
    keys, added = torch.arange(key.shape[2]), []
    if mask is not None and mask.ndim == 1:
        ends, *starts = mask.reshape(-1, query.shape[0], 1).unbind()
        mask = (keys < ends) & (keys >= starts[0]) if starts else keys < ends
    if mask is not None:
        added.append(torch.where((mask[:, None] if mask.ndim == 2 else mask)[:, None] > 0, 0.0, mask_filter_value))
    scores = query @ key.mT * (scale or query.shape[3] ** -0.5)
    if unidirectional:
        is_seen = keys <= torch.arange(query.shape[2])[:, None] + (key.shape[2] - query.shape[2])
        added = [torch.where(is_seen, added[0] if added else 0.0, LOWEST)]
    return by_token(plus(scores, *added, bias).softmax(-1) @ value)


def _joined(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else torch.cat([past, new], 2)


def _refuse(**settings: Any) -> None:
    if given := [
        name for name, value in settings.items() if value is not None and (isinstance(value, Tensor) or value)
    ]:
        raise Untranslatable(f"has {given[0]}, which is not translated")


@op("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **settings: Any,
) -> tuple[Tensor, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = plus(x @ weight, bias).split(qkv_hidden_sizes or weight.shape[1] // 3, -1)
    query, key, value = (by_head(each, num_heads) for each in parts)
    key, value = (key, value) if past is None else map(_joined, past.unbind(), (key, value))
    result = _attended(query, key, value, mask, attention_bias, **settings)
    return (result, torch.stack([key, value])) if key.shape[3] == value.shape[3] else (result,)


@op("QAttention", domain=MICROSOFT)
def quantised_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Value,
    weight_scale: Value,
    mask: Tensor | None = None,
    zero_point: Value = None,
    weight_zero_point: Value = None,
    past: Tensor | None = None,
    **settings: Any,
) -> tuple[Tensor, ...]:
    operands = dequantise(x, x_scale, zero_point), dequantise(weight, weight_scale, weight_zero_point)
    return attention(*operands, bias, mask, past, **settings)


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    **settings: Any,
) -> tuple[Tensor, ...]:
    if bias is not None:  # Keys and values that come by head have theirs already.
        own = bias.split([query.shape[2], query.shape[2], bias.shape[0] - 2 * query.shape[2]])
        query, key, value = (x + each if x.ndim == 3 else x for x, each in zip((query, key, value), own, strict=True))
    key, value = _joined(past_key, by_head(key, num_heads)), _joined(past_value, by_head(value, num_heads))
    return _attended(by_head(query, num_heads), key, value, mask, attention_bias, **settings), key, value


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    heads = by_head(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    positions = positions if positions.ndim == 2 else (positions.reshape(()) + torch.arange(heads.shape[2]))[None]
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    result = rotated(heads, cos[positions][:, None, :, :pairs], sin[positions][:, None, :, :pairs], interleaved)
    return by_token(result) if x.ndim == 3 else result


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Value,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
) -> tuple[Tensor, ...]:
    """The cache grows by the new tokens, which each row writes after its own last."""
    _refuse(smooth_softmax=smooth_softmax > 0)
    if key is None or value is None:
        query, key, value = by_head(query, num_heads + 2 * kv_num_heads).split(
            [num_heads, kv_num_heads, kv_num_heads], 1
        )
    query, key, value = by_head(query, num_heads), by_head(key, kv_num_heads), by_head(value, kv_num_heads)
    tokens, lengths = query.shape[2], last_positions.long().reshape(-1, 1) + 1
    has_past = past_key is not None and past_key.shape[2] != 0
    earlier = (lengths - tokens).clamp(min=0) if has_past else torch.zeros_like(lengths)
    positions = earlier + torch.arange(tokens)
    if do_rotary and cos is not None and sin is not None:
        query, key = (
            rotated(each, cos[positions][:, None], sin[positions][:, None], rotary_interleaved) for each in (query, key)
        )
    slots = torch.arange(tokens + (past_key.shape[2] if past_key is not None else 0))
    if has_past:
        sources = torch.where(slots < earlier, slots, slots - earlier + slots.shape[0] - tokens)[:, None, :, None]
        key, value = (
            torch.where(
                sources < slots.shape[0], whole.gather(2, sources.clamp(max=slots.shape[0] - 1).expand(whole.shape)), 0
            )
            for whole in (_joined(past_key, key), _joined(past_value, value))
        )
    scores = query @ for_each_query_head(key, num_heads).mT * (scale or query.shape[3] ** -0.5)
    scores = torch.tanh(scores / softcap) * softcap if softcap else scores
    behind = positions[:, None, :, None] - slots
    is_seen = (
        (behind >= 0)
        & (slots < lengths[:, None, None])
        & (behind < (local_window_size if local_window_size > 0 else 2**31))
    )
    weights = torch.where(is_seen, scores, LOWEST).softmax(-1)
    return by_token(weights @ for_each_query_head(value, num_heads)), key, value
