"""Replaces matmuls that have constant weights with `sharkbench.linear`, so that the compiler can pack those."""

import math

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of
from sharkbench.frontend.named_ops import LINEAR
from sharkbench.frontend.rewrites.patterns import for_each
from sharkbench.ops.formula import IDENTITY

MATMULS = (aten.mm.default, aten.addmm.default, aten.bmm.default)


def pack_one(graph: Graph, node: Node) -> Node | None:
    given = arguments(node)
    x, addend = (given["mat1"], given["self"]) if "mat1" in given else (given["self"], None)
    is_unscaled = given.get("alpha", 1) == given.get("beta", 1) == 1
    matrix = shared_matrix(graph, given["mat2"]) if is_unscaled and is_plain_float(x) and is_plain_float(node) else None
    if matrix is None:
        return None
    weight = graph.derived_weight(given["mat2"], matrix)
    bias = addend if addend is not None and shape_of(addend) == [len(matrix)] else None
    rows = graph.view(node, x, [math.prod(shape_of(x)[:-1]), matrix.shape[1]])
    result = graph.view(node, graph.call(node, LINEAR, rows, weight, bias, None, IDENTITY), shape_of(node))
    return graph.replace(node, result if addend is bias else graph.call(node, aten.add.Tensor, result, addend))


pack_linear = for_each(*MATMULS)(pack_one)


def shared_matrix(graph: Graph, operand: Node) -> torch.Tensor | None:
    """The one matrix in a constant operand, as [out, in]. PyTorch broadcasts it over a batch for a strided input."""
    matrix = graph.constant(operand, may_broadcast=True)
    if matrix is not None and matrix.ndim > 2:
        matrix = matrix[0] if len(matrix) == 1 or matrix.stride(0) == 0 else None
    return matrix.T if matrix is not None and list(matrix.shape) == shape_of(operand)[-2:] else None
