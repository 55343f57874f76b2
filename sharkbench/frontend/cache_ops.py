"""The named ops that generation is made of, in either recipe. Their schemas are part of the Program format.

A cache is [rows, heads, slots, features], and is state of the module, known by its name in the Signature. A token's
slot is its position, so padding takes none. Where an op has fewer rows than the cache, each stands for the first of
its share; where it has more, they share the cache's rows evenly.
"""

import torch
from torch import Tensor

from sharkbench.frontend.named_ops import register
from sharkbench.scenarios.generation.model.stepping import gathering_route


def _read_cache(positions: Tensor, name: str, shape: list[int]) -> Tensor:
    """`positions` is not read. It keeps the result from passing for a constant."""
    return positions.new_empty(shape, dtype=torch.float32)


def _update_cache(x: Tensor, positions: Tensor, name: str, shape: list[int]) -> Tensor:
    """Writes [rows, tokens, heads, features] in place at [rows, tokens] positions, and gives the cache."""
    return x.new_empty(shape)


def _copy_cache_rows(sources: Tensor, lengths: Tensor, name: str, shape: list[int]) -> Tensor:
    """Each row takes the first `lengths` slots of its source, and a source keeps its own. Gives `sources`."""
    return torch.empty_like(sources)


def _cached_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Tensor,
    bias: Tensor | None,
    sinks: Tensor | None,
    scale: float,
    window: int,
    softcap: float,
) -> Tensor:
    """`query` and the result are [rows, tokens, heads, features]. A query sees the slots up to its position.

    `bias` is [heads, slots]. A head's sink is one more score, with no value. Padding gives zeros.
    """
    rows, _, heads, _ = query.shape
    own_rows, own_heads = torch.arange(rows) * len(key) // rows, torch.arange(heads) * key.shape[1] // heads
    key, value = (cache[own_rows][:, own_heads] for cache in (key, value))
    scores = query.transpose(1, 2) @ key.mT * scale
    scores = (scores / softcap).tanh() * softcap if softcap else scores
    scores = scores if bias is None else scores + bias[:, None]
    behind = positions[:, None, :, None] - torch.arange(key.shape[2])
    scores = scores.masked_fill((behind < 0) | (behind >= (window or key.shape[2])), -torch.inf)
    sink = scores.new_full([heads], torch.finfo().min) if sinks is None else sinks
    weights = torch.cat([scores, sink[:, None, None].expand(*scores.shape[:3], 1)], 3).softmax(3)[..., :-1]
    return (weights @ value).transpose(1, 2).contiguous()


def _routed_linear(x: Tensor, weight: Tensor, experts: Tensor) -> Tensor:
    """`x` is [rows, in], `weight` is [experts, out, in], and `experts` names each row's."""
    return gathering_route(x, weight.float(), experts).contiguous()


# State lives in the compiled module, so in PyTorch the first three give only a shape.
READ_CACHE = register(_read_cache)
UPDATE_CACHE = register(_update_cache)
COPY_CACHE_ROWS = register(_copy_cache_rows)
CACHED_ATTENTION = register(_cached_attention)
ROUTED_LINEAR = register(_routed_linear)
