"""Gives products 16-bit operands and results. The elementwise ops between them compute in fp32, in registers."""

import operator
from typing import Any

import torch
from torch.fx import Node

from sharkbench.core.precision import Precision
from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments
from sharkbench.frontend.named_ops import ATTENTION, CONV, DEPTHWISE, GROUP_NORM, LAYER_NORM, LINEAR, MAX_POOL, RMS_NORM
from sharkbench.frontend.rewrites.strided import REARRANGING
from sharkbench.workloads.precision import HALF_TYPES

aten = torch.ops.aten
# Each op, with the operands that are narrowed.
PRODUCTS: dict[Any, tuple[str, ...]] = {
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
    dtype, ops = HALF_TYPES[precision.activations], PRODUCTS if precision.autocast else PRODUCTS | OTHERS
    halves: dict[Node, Node] = {}
    widened_results: set[Node] = set()

    def follows_products(node: Node) -> bool:
        if node in widened_results or node.target not in FOLLOWING:
            return node in widened_results
        sources = [each for each in node.all_input_nodes if each.op != "get_attr"]
        return bool(sources) and all(map(follows_products, sources))

    def widened(half: Node, before: Node) -> Node:
        widened_results.add(result := graph.call(before, aten._to_copy.default, half, dtype=torch.float32))
        halves[result] = half
        return result

    def is_at_hand(node: Node) -> bool:
        """Whether its 16-bit form takes no pass over memory."""
        return (
            node in halves or node.op == "get_attr" or (node.target in MOVING and is_at_hand(node.all_input_nodes[0]))
        )

    def narrowed(node: Node, before: Node) -> Node:
        if node in halves:
            return halves[node]
        # The experts' weights are packed, so they must be stored as they are read.
        if node.op == "get_attr" or (before.target is ROUTED_LINEAR and node is before.args[1]):
            tensor: Any = graph.constant(node)
            half = graph.weight(f"{graph.constant_name(node)}.half", tensor.to(dtype))
        elif node.target in MOVING:
            half = graph.remake(before, node, self=narrowed(node.all_input_nodes[0], before))
        elif follows_products(node):
            # All its readers share the 16 bits. IREE can fail on a product that must write both types.
            following = node.next
            half = graph.call(following, aten._to_copy.default, node, dtype=dtype)
            node.replace_all_uses_with(widened(half, following), lambda reader: reader is not half)
        else:
            half = graph.call(before, aten._to_copy.default, node, dtype=dtype)
        return halves.setdefault(node, half)

    for node in graph.nodes(*ops):
        if node.meta["val"].dtype != torch.float32:
            continue
        operands = {
            name: each for name, each in arguments(node).items() if name in ops[node.target] and each is not None
        }
        if precision.autocast and "residual" in operands and not is_at_hand(operands["residual"]):
            del operands["residual"]
        result = graph.remake(node, node, **{name: narrowed(each, node) for name, each in operands.items()})
        graph.replace(node, widened(result, node) if result.meta["val"].dtype == dtype else result)
