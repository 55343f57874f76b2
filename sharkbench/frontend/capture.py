"""Brings an exported entry point down to core ATen ops."""

from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram

from sharkbench.frontend.graph import Graph

aten = torch.ops.aten

# Core ATen keeps these, and IREE cannot legalise them.
EXTRA_DECOMPOSITIONS: list[Any] = [
    aten._native_batch_norm_legit.no_stats,
    aten.native_group_norm,
]


def decompose(exported: ExportedProgram) -> Graph:
    table = torch.export.default_decompositions()
    table.update(get_decompositions(EXTRA_DECOMPOSITIONS))
    graph = Graph(exported.run_decompositions(table))
    graph.tidy()
    return graph
