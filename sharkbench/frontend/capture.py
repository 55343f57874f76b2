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
from sharkbench.frontend.experts import route_experts
from sharkbench.frontend.graph import Graph, aten
from sharkbench.frontend.indices.checks import check_indices, mark_scalar_indices
from sharkbench.frontend.indices.lookups import mark_indices
from sharkbench.frontend.literals import literals_as_weights
from sharkbench.frontend.recurrence import route_recurrences
from sharkbench.frontend.state import keep_state
from sharkbench.frontend.workarounds.complex_numbers import split_complex_numbers
from sharkbench.frontend.workarounds.gradients import KEPT_FOR_TRAINING
from sharkbench.frontend.workarounds.registry import AT_CAPTURE, Refusal, is_read
from sharkbench.frontend.workarounds.views import gather_strided_views
from sharkbench.workloads.recurrent import RECURRENT_LAYER, step_by_step

NEEDS_BOUNDS = (
    "PyTorch must know more of a number that depends on a tensor's value. Give its bounds where the model reads it, "
    "as in n = t.item(); torch._check(n >= 0); torch._check(n < 16)."
)
# Core ATen keeps these, and IREE cannot legalise them.
EXTRA_DECOMPOSITIONS: list[Any] = [
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional,
    aten.native_dropout,
    aten.rrelu_with_noise_functional,
]


def decompose(
    exported: ExportedProgram,
    entry: EntryPoint | None = None,
    state: Mapping[str, Tensor] = {},
    is_bare: bool = False,
    is_training: bool = False,
) -> Graph:
    """`entry` has the ranges of the inputs, which spare the checks of some indices.

    `state` has the start of each tensor that the graph takes after its inputs, and gives after its outputs.
    """
    # Decomposing can change strides, and a view that was valid before would then be refused.
    for node in exported.graph.find_nodes(op="call_function", target=aten.view.default):
        node.target = aten.reshape.default
    if is_bare:
        graph = _decomposed(exported, {RECURRENT_LAYER: step_by_step}, False)
    else:
        graph = _with_our_own(exported, entry, KEPT_FOR_TRAINING * is_training)
    graph.is_training = is_training
    keep_state(graph, state)
    graph.tidy()
    return graph


def _decomposed(exported: ExportedProgram, own: dict[Any, Any], flattens: bool, kept: tuple[Any, ...] = ()) -> Graph:
    table = torch.export.default_decompositions()
    table.update(own)
    for op in kept:
        table.pop(op, None)
    try:
        return Graph(exported.run_decompositions(table), flattens)
    except GuardOnDataDependentSymNode as error:
        raise StageError("capture", NEEDS_BOUNDS, lasting=True) from error


def _refuse_attention_sums(exported: ExportedProgram) -> None:
    """PyTorch's decomposition gives the attention's weights in their place."""
    op = aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in exported.graph.find_nodes(op="call_function", target=op):
        if is_read(node, 1):
            raise Refusal("cannot give its second result. Take logsumexp of the scores yourself.").of(node)


def _with_our_own(exported: ExportedProgram, entry: EntryPoint | None, kept: tuple[Any, ...]) -> Graph:
    _refuse_attention_sums(exported)
    mark_indices(exported)
    graph = _decomposed(exported, get_decompositions(EXTRA_DECOMPOSITIONS) | AT_CAPTURE, True, kept)
    literals_as_weights(graph)
    gather_strided_views(graph)
    mark_scalar_indices(graph)
    route_recurrences(graph)
    route_experts(graph)
    split_complex_numbers(graph)
    graph.tidy()
    check_indices(graph, entry)
    return graph
