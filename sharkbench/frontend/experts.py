"""A mixture of experts multiplies groups of rows whose sizes depend on the input. This gives it fixed shapes."""

import torch
from torch import Tensor

from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, aten, is_plain_float, shape_of
from sharkbench.frontend.symbols import is_fixed
from sharkbench.frontend.workarounds.registry import replace_results, traced

# PyTorch's op, and the stand-in that Transformers exports. Both take rows, [groups, in, out] and each group's end.
GROUPED_MATMULS = ("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default")
GROUPED_BACKWARD = "transformers.grouped_mm_fallback_backward.default"


def route_experts(graph: Graph) -> None:
    for node in [node for node in graph.fx.nodes if str(node.target) == GROUPED_BACKWARD]:
        replace_results(graph, node, traced(graph, node, _back_through_every_expert, *node.args))
    for node in [node for node in graph.fx.nodes if str(node.target) in GROUPED_MATMULS]:
        operands = node.all_input_nodes
        if [len(shape_of(each)) for each in operands] != [2, 3, 1]:
            continue
        x, weight, ends = operands
        matrices = graph.constant(weight) if is_plain_float(x) and is_fixed(*shape_of(x)) else None
        if matrices is None:
            graph.replace(node, graph.inline(node, _through_every_expert, x, weight, ends))
            continue
        groups = graph.inline(node, _group_of_each_row, x, ends)
        experts = graph.call(node, aten.clamp.default, groups, None, len(matrices) - 1)
        stored = graph.derived_weight(weight, matrices.transpose(1, 2))
        outputs = graph.call(node, ROUTED_LINEAR, x, stored, experts)
        graph.replace(node, graph.inline(node, _without_spare_rows, outputs, groups, count=len(matrices)))


def _group_of_each_row(x: Tensor, ends: Tensor) -> Tensor:
    return (torch.arange(x.shape[0])[:, None] >= ends.long()).long().sum(1)


def _without_spare_rows(outputs: Tensor, groups: Tensor, *, count: int) -> Tensor:
    """Rows after the last group belong to no expert."""
    return torch.where(groups[:, None] < count, outputs, 0.0)


def _through_every_expert(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    """For a dynamic number of rows, or weights that change. It costs as many times more as there are experts."""
    is_own = torch.arange(weight.shape[0])[:, None] == _group_of_each_row(x, ends)
    return torch.where(is_own[:, :, None], torch.bmm(x.expand(weight.shape[0], -1, -1), weight), 0.0).sum(0)


def _back_through_every_expert(x: Tensor, weight: Tensor, ends: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    is_own = torch.arange(weight.shape[0])[:, None] == _group_of_each_row(x, ends)
    shared = torch.where(is_own[:, :, None], gradient, 0.0)
    return torch.bmm(shared, weight.mT).sum(0), torch.bmm(x.T.expand(weight.shape[0], -1, -1), shared)
