"""Stores the KV caches in 16 bits."""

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
        node.meta["val"] = graph.fake_tensor(shape_of(node), dtype)
        for reader in [each for each in node.users if each.target not in (CACHED_ATTENTION, ROTARY_ATTENTION)]:
            reader.replace_input_with(node, graph.cast(reader, node, torch.float32))


def cache_types(graph: Graph) -> dict[str, str]:
    """Of those that are not in fp32, as a Signature names them."""
    types = {arguments(node)["name"]: node.meta["val"].dtype for node in graph.nodes(*GIVING_A_CACHE)}
    return {name: str(dtype).removeprefix("torch.") for name, dtype in types.items() if dtype != torch.float32}
