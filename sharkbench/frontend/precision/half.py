"""Gives matmuls 16-bit operands and results. The elementwise ops between them compute in fp32, in registers."""

import operator
from typing import Any

import torch
from torch.fx import Node

from sharkbench.core.precision import Precision
from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments, aten, dtype_of
from sharkbench.frontend.named_ops import ATTENTION, CONV, DEPTHWISE, GROUP_NORM, LAYER_NORM, LINEAR, MAX_POOL, RMS_NORM
from sharkbench.frontend.rewrites.strided import REARRANGING
from sharkbench.workloads.precision import HALF_TYPES

# Each op, with the operands that are narrowed.
MATMUL_OPERANDS: dict[Any, tuple[str, ...]] = {
    LINEAR: ("x", "weight", "residual"),
    CONV: ("x", "weight", "residual"),
    DEPTHWISE: ("x", "filters", "residual"),
    ROUTED_LINEAR: ("x", "weight"),
    ATTENTION: ("query", "key", "value"),
    aten.mm.default: ("self", "mat2"),
    aten.bmm.default: ("self", "mat2"),
    aten.addmm.default: ("self", "mat1", "mat2"),
    aten.convolution.default: ("input", "weight", "bias"),
}
# Autocast leaves these, and the residuals, in fp32.
OTHERS: dict[Any, tuple[str, ...]] = {
    LAYER_NORM: ("x",),
    RMS_NORM: ("x",),
    GROUP_NORM: ("x",),
    MAX_POOL: ("x",),
    aten.embedding.default: ("weight",),
}
MOVING = (*REARRANGING, aten.constant_pad_nd.default, aten.clone.default)
# Under autocast, these give 16 bits when they are given 16 bits.
FOLLOWING = (
    aten.add.Tensor,
    aten.sub.Tensor,
    aten.mul.Tensor,
    aten.relu.default,
    aten.leaky_relu.default,
    aten.hardtanh.default,
    aten.clamp.default,
    aten.sigmoid.default,
    aten._native_batch_norm_legit_no_training.default,
    operator.getitem,
)


def to_half(graph: Graph, precision: Precision) -> None:
    dtype, ops = HALF_TYPES[precision.activations], MATMUL_OPERANDS if precision.autocast else MATMUL_OPERANDS | OTHERS
    halves: dict[Node, Node] = {}
    widened_results: set[Node] = set()

    def follows_matmuls(node: Node) -> bool:
        if node in widened_results or node.target not in FOLLOWING:
            return node in widened_results
        sources = [each for each in node.all_input_nodes if each.op != "get_attr"]
        return bool(sources) and all(map(follows_matmuls, sources))

    def widened(half: Node, before: Node) -> Node:
        widened_results.add(result := graph.cast(before, half, torch.float32))
        halves[result] = half
        return result

    def is_at_hand(node: Node) -> bool:
        """Whether its 16-bit form takes no pass over memory."""
        is_moved = node.target in MOVING and is_at_hand(node.all_input_nodes[0])
        return node in halves or node.op == "get_attr" or is_moved

    def narrowed(node: Node, before: Node) -> Node:
        if node in halves:
            return halves[node]
        # The experts' weights are packed, so they must be stored as they are read.
        if node.op == "get_attr" or (before.target is ROUTED_LINEAR and node is before.args[1]):
            tensor: Any = graph.constant(node)
            half = graph.derived_weight(node, tensor.to(dtype), ".half")
        elif node.target in MOVING:
            half = graph.remake(before, node, self=narrowed(node.all_input_nodes[0], before))
        elif follows_matmuls(node):
            # All its readers share the 16 bits. IREE can fail on a matmul that must write both types.
            following = node.next
            half = graph.cast(following, node, dtype)
            node.replace_all_uses_with(widened(half, following), lambda reader: reader is not half)
        else:
            half = graph.cast(before, node, dtype)
        return halves.setdefault(node, half)

    for node in graph.nodes(*ops):
        if dtype_of(node) != torch.float32:
            continue
        operands = {name: each for name, each in arguments(node).items() if name in ops[node.target] and each}
        if precision.autocast and "residual" in operands and not is_at_hand(operands["residual"]):
            del operands["residual"]
        result = graph.remake(node, node, **{name: narrowed(each, node) for name, each in operands.items()})
        graph.replace(node, widened(result, node) if dtype_of(result) == dtype else result)
