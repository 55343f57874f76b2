"""Stores the KV caches in 16 bits."""

from typing import Any

import torch

from sharkbench.frontend.cache_ops import (
    CACHED_ATTENTION,
    READ_CACHE,
    ROTARY_ATTENTION,
    ROTARY_UPDATE_CACHE,
    UPDATE_CACHE,
)
from sharkbench.frontend.graph import Graph, arguments, shape_of

GIVING_A_CACHE = (READ_CACHE, UPDATE_CACHE, ROTARY_UPDATE_CACHE)


def narrow_caches(graph: Graph, dtype: torch.dtype) -> None:
    for node in graph.nodes(*GIVING_A_CACHE):
        op: Any = node.target
        cache = graph.replace(node, graph.call_as(node, graph.fake_tensor(shape_of(node), dtype), op, *node.args))
        for reader in [each for each in cache.users if each.target not in (CACHED_ATTENTION, ROTARY_ATTENTION)]:
            reader.replace_input_with(cache, graph.cast(reader, cache, torch.float32))


def cache_types(graph: Graph) -> dict[str, str]:
    """Of those that are not in fp32, as a Signature names them."""
    types = {arguments(node)["name"]: node.meta["val"].dtype for node in graph.nodes(*GIVING_A_CACHE)}
    return {name: str(dtype).removeprefix("torch.") for name, dtype in types.items() if dtype != torch.float32}
