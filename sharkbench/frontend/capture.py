"""Brings an exported entry point down to core ATen ops."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from sharkbench.core.signature import EntryPoint
from sharkbench.errors import StageError
from sharkbench.frontend.complex_numbers import split_complex_numbers
from sharkbench.frontend.decompositions import OWN_DECOMPOSITIONS
from sharkbench.frontend.experts import route_experts
from sharkbench.frontend.graph import Graph, aten
from sharkbench.frontend.indices.checks import check_indices, mark_scalar_indices
from sharkbench.frontend.indices.lookups import mark_indices
from sharkbench.frontend.recurrence import route_recurrences
from sharkbench.frontend.state import keep_state

NEEDS_BOUNDS = (
    "PyTorch must know more of a number that depends on a tensor's value. Give its bounds where the model reads it, "
    "as in n = t.item(); torch._check(n >= 0); torch._check(n < 16)."
)
# Core ATen keeps these, and IREE cannot legalise them.
EXTRA_DECOMPOSITIONS: list[Any] = [
    aten._native_batch_norm_legit.no_stats,
    aten.grid_sampler_2d,
    aten.upsample_bilinear2d,
]


def decompose(exported: ExportedProgram, entry: EntryPoint | None = None, state: Mapping[str, Tensor] = {}) -> Graph:
    """`entry` has the ranges of the inputs, which spare the checks of some indices.

    `state` has the start of each tensor that the graph takes after its inputs, and gives after its outputs.
    """
    # Decomposing can change strides, and a view that was valid before would then be refused.
    for node in exported.graph.find_nodes(op="call_function", target=aten.view.default):
        node.target = aten.reshape.default
    mark_indices(exported)
    table = torch.export.default_decompositions()
    table.update(get_decompositions(EXTRA_DECOMPOSITIONS))
    table.update(OWN_DECOMPOSITIONS)
    try:
        graph = Graph(exported.run_decompositions(table))
    except GuardOnDataDependentSymNode as error:
        raise StageError("capture", NEEDS_BOUNDS, lasting=True) from error
    mark_scalar_indices(graph)
    route_recurrences(graph)
    route_experts(graph)
    split_complex_numbers(graph)
    graph.tidy()
    check_indices(graph, entry)
    keep_state(graph, state)
    graph.tidy()
    return graph
