"""Names each product with a constant matrix, so that the compiler can pack that matrix beforehand."""

import math

import torch

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of
from sharkbench.frontend.named_ops import LINEAR
from sharkbench.ops.formula import IDENTITY

aten = torch.ops.aten


def pack_linear(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(aten.mm.default, aten.addmm.default, aten.bmm.default):
        given = arguments(node)
        x, addend = (given["mat1"], given["self"]) if "mat1" in given else (given["self"], None)
        if not (is_plain_float(x) and is_plain_float(node)) or (
            given.get("alpha", 1),
            given.get("beta", 1),
        ) != (1, 1):
            continue
        matrix = shared_matrix(graph.constant(given["mat2"], may_broadcast=True))
        if matrix is None or list(matrix.shape) != shape_of(given["mat2"])[-2:]:
            continue
        weight = graph.weight(graph.constant_name(given["mat2"]), matrix.T)
        bias = addend if addend is not None and shape_of(addend) == [matrix.shape[1]] else None
        if len(shape_of(x)) > 2:
            x = graph.call(node, aten.view.default, x, [math.prod(shape_of(x)[:-1]), matrix.shape[0]])
        result = graph.call(node, LINEAR, x, weight, bias, None, IDENTITY)
        if shape_of(result) != shape_of(node):
            result = graph.call(node, aten.view.default, result, shape_of(node))
        if addend is not bias:
            result = graph.call(node, aten.add.Tensor, result, addend)
        graph.replace(node, result)
        count += 1
    return count


def shared_matrix(operand: torch.Tensor | None) -> torch.Tensor | None:
    """The one matrix in a constant operand. PyTorch broadcasts it over a batch when the input is strided."""
    if operand is None or operand.ndim == 2:
        return operand
    return operand[0] if len(operand) == 1 or operand.stride(0) == 0 else None
