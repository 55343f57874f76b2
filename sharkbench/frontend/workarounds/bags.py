"""Embeddings that are pooled, or scaled to a norm."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sharkbench.frontend.graph import aten
from sharkbench.frontend.workarounds.registry import around, instead_of
from sharkbench.frontend.workarounds.scatter import scatter_rows

MODES = ("sum", "mean", "amax")


def bags_of(ids: Tensor, offsets: Tensor, count: int, padding: int) -> Tensor:
    """An id that is in no bag goes to a spare one."""
    bags = (offsets <= torch.arange(ids.shape[0])[:, None]).sum(1) - 1
    return torch.where((ids == padding) | (bags < 0), count, bags)


@around(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(node: Node, given: dict[str, Any]) -> Any:
    """IREE has only the plain sum."""
    ids, offsets, weights = given["indices"].long(), given["offsets"].long(), given["per_sample_weights"]
    count, rows = offsets.shape[0] - given["include_last_offset"], given["weight"].index_select(0, ids)
    bags = bags_of(ids, offsets, count, given["padding_idx"])
    rows = rows if weights is None else rows * weights[:, None]
    pooled = scatter_rows(rows.new_zeros(count + 1, rows.shape[1]), bags, rows, MODES[given["mode"]], False)
    return pooled[:count], None, None, None


@instead_of(aten.embedding_renorm.default)
def embedding_renorm(table: Tensor, ids: Tensor, limit: float, p: float) -> Tensor:
    rows = table.index_select(0, ids := ids.reshape(-1).long())
    norms = torch.linalg.vector_norm(rows, p, 1, keepdim=True)
    return scatter_rows(table, ids, torch.where(norms > limit, rows * (limit / (norms + 1e-7)), rows))
