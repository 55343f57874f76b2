"""Folds a bias, a scale or a residual into the matmul before it, which applies them while its tile is in cache."""

import math

from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, aten, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import CONV, LINEAR
from sharkbench.frontend.rewrites.patterns import RESHAPES, for_each, replace_matmul
from sharkbench.frontend.training_ops import STRIDED_MATMUL
from sharkbench.ops.formula import IDENTITY

MATMULS = (LINEAR, CONV, STRIDED_MATMUL)


@for_each(aten.add.Tensor)
def fuse_bias(graph: Graph, node: Node) -> Node | None:
    """PyTorch adds a linear layer's bias apart when its input is strided."""
    found = _matmul_and_vector(node) if arguments(node)["alpha"] == 1 else None
    if not found or arguments(found[0])["bias"] is not None:
        return None
    matmul, vector = found
    return replace_matmul(graph, node, matmul, bias=graph.view(node, vector, shape_of(vector)[-1:]))


def fold_scale(graph: Graph) -> int:
    """A constant factor for each output, such as a layer scale, goes into the weights.

    A shift after it goes into the bias, even if `fuse_bias` is disabled.
    """
    if count := _fold_scale(graph):  # A shift often follows, as in a frozen batch norm.
        graph.tidy()
        fuse_bias(graph)
    return count


@for_each(aten.mul.Tensor)
def _fold_scale(graph: Graph, node: Node) -> Node | None:
    if not (found := _matmul_and_vector(node)):
        return None
    given, scale, scaled = arguments(found[0]), graph.constant(found[1]), {}
    if scale is None or given["residual"] is not None or found[0].target is STRIDED_MATMUL:
        return None
    for name in ("bias", "weight") if given["bias"] is not None else ("weight",):
        if (tensor := graph.constant(given[name])) is None:
            return None
        tensor = tensor * scale.reshape(-1, *[1] * (tensor.ndim - 1))
        scaled[name] = graph.derived_weight(given[name], tensor, ".scaled")
    return replace_matmul(graph, node, found[0], **scaled)


@for_each(aten.add.Tensor)
def fuse_residual(graph: Graph, node: Node) -> Node | None:
    left, right, alpha = arguments(node).values()
    if alpha != 1 or left is right or not (is_plain_float(left) and is_plain_float(right)):
        return None
    for operand, residual in ((left, right), (right, left)) if shape_of(left) == shape_of(right) else ():
        if (matmul := _open_matmul(operand)) and arguments(matmul)["residual"] is None:
            return replace_matmul(graph, node, matmul, residual=graph.view(node, residual, shape_of(matmul)))
    return None


def _open_matmul(value: Node) -> Node | None:
    """The matmul behind `value`, if nothing else reads it and it has no activation yet."""
    while value.target in RESHAPES and sole_user(value):
        value = arguments(value)["self"]
    is_open = value.target in MATMULS and sole_user(value) and arguments(value)["activation"] == IDENTITY
    return value if is_open else None


def _matmul_and_vector(node: Node) -> tuple[Node, Node] | None:
    """An op's two operands, if one is an open matmul and the other has a value for each output."""
    pair = node.args
    for value, vector in (pair, pair[::-1]) if len(pair) == 2 and all(map(is_plain_float, pair)) else ():
        assert isinstance(value, Node) and isinstance(vector, Node)
        matmul = _open_matmul(value)
        if matmul is None or value is vector or shape_of(value) != shape_of(node):
            continue
        outputs = shape_of(matmul)[-1]
        if shape_of(node)[-1:] == shape_of(vector)[-1:] == [outputs] and math.prod(shape_of(vector)) == outputs:
            return matmul, vector
    return None
