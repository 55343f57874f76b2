"""Stores each matrix and table as int8, with a scale for each of its rows."""

from typing import Any

import torch
from torch.fx import Node

from sharkbench.frontend.cache_ops import ROUTED_LINEAR
from sharkbench.frontend.graph import Graph, arguments, identity_of, shape_of
from sharkbench.frontend.named_ops import CONV, LINEAR, QUANTISED_CONV, QUANTISED_LINEAR
from sharkbench.frontend.rewrites.linear import shared_matrix
from sharkbench.models.precision import is_worth_quantising, quantised_rows

aten = torch.ops.aten
NAMED = {LINEAR: QUANTISED_LINEAR, CONV: QUANTISED_CONV}
MATMULS = (aten.mm.default, aten.addmm.default, aten.bmm.default)


def to_int8(graph: Graph) -> None:
    total = sum(
        each.meta["val"].numel() for each in graph.fx.find_nodes(op="get_attr") if each.users and "val" in each.meta
    )
    made: dict[tuple[Any, ...], tuple[Node, Node, torch.Tensor]] = {}
    for node in graph.nodes(*NAMED, ROUTED_LINEAR, *MATMULS, aten.convolution.default, aten.embedding.default):
        operand = "mat2" if node.target in MATMULS else "weight"
        source = arguments(node)[operand]
        weight = graph.constant(source, may_broadcast=operand == "mat2")
        if operand == "mat2" and (weight := shared_matrix(weight)) is not None:
            weight = weight.T if list(weight.shape) == shape_of(source)[-2:] else None
        if weight is None or weight.dtype != torch.float32 or arguments(node).get("transposed"):
            continue
        is_filter = node.target in (CONV, aten.convolution.default)
        if not is_worth_quantising(
            weight.numel(), total, weight.shape[-1 if node.target is CONV else 1] if is_filter else None
        ):
            continue
        if identity_of(weight) not in made:
            name, (integers, scales) = (
                graph.constant_name(source),
                quantised_rows(weight, 1 + (node.target is ROUTED_LINEAR)),
            )
            # The weight is kept, so that its address is not given to another.
            made[identity_of(weight)] = (
                graph.weight(f"{name}.int8", integers),
                graph.weight(f"{name}.scales", scales),
                weight,
            )
        graph.replace(node, _with_integers(graph, node, *made[identity_of(weight)][:2]))


def _with_integers(graph: Graph, node: Node, integers: Node, scales: Node) -> Node:
    given = arguments(node)
    if node.target in NAMED:
        x, _, *rest = given.values()
        return graph.call(node, NAMED[node.target], x, integers, scales, *rest)
    if node.target is ROUTED_LINEAR:
        scales = graph.call(node, aten.index_select.default, scales, 0, given["experts"])
        return graph.call(node, aten.mul.Tensor, graph.remake(node, node, weight=integers), scales)
    rows, *others = shape_of(integers)
    scales = graph.view(node, scales, [rows] + [1] * len(others))
    if node.target is aten.embedding.default:
        integers, scales = (graph.remake(node, node, weight=each) for each in (integers, scales))
    widened = graph.call(node, aten._to_copy.default, integers, dtype=torch.float32)
    restored = graph.call(node, aten.mul.Tensor, widened, scales)
    if node.target is aten.embedding.default:
        return restored
    if node.target is aten.convolution.default:
        return graph.remake(node, node, weight=restored)
    matrix = graph.call(node, aten.permute.default, restored, [1, 0])
    if node.target is aten.bmm.default:
        matrix = graph.call(node, aten.expand.default, matrix, shape_of(given["mat2"]))
    return graph.remake(node, node, mat2=matrix)
