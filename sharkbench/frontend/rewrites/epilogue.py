"""Fuses the residual and the activation that follow a product into it, while its tile is in registers."""

import torch
from torch.fx import Node

from sharkbench.frontend.graph import Graph, arguments, is_plain_float, shape_of, sole_user
from sharkbench.frontend.named_ops import CONV, LINEAR

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten.squeeze.dim, aten.unsqueeze.default)


def fuse_epilogue(graph: Graph) -> int:
    count = 0
    for node in graph.nodes(aten.add.Tensor, aten.relu.default, aten.gelu.default):
        if is_plain_float(node):
            fuse = _fuse_residual if node.target is aten.add.Tensor else _fuse_activation
            count += fuse(graph, node)
    return count


def _fuse_activation(graph: Graph, node: Node) -> bool:
    given = arguments(node)
    product = _open_product(given["self"])
    if product is None:
        return False
    name = {None: "relu", "none": "gelu", "tanh": "gelu_tanh"}[given.get("approximate")]
    _replace(graph, node, product, activation=name)
    return True


def _fuse_residual(graph: Graph, node: Node) -> bool:
    left, right, alpha = arguments(node).values()
    if alpha != 1 or left is right or not (is_plain_float(left) and is_plain_float(right)):
        return False
    if shape_of(left) != shape_of(right):
        return False
    for operand, residual in ((left, right), (right, left)):
        product = _open_product(operand)
        if product is not None and arguments(product)["residual"] is None:
            _replace(
                graph,
                node,
                product,
                residual=graph.call(node, aten.view.default, residual, shape_of(product)),
            )
            return True
    return False


def _open_product(value: Node) -> Node | None:
    """The product behind `value`, if nothing else reads it and it has no activation yet."""
    while value.target in RESHAPES and sole_user(value):
        value = arguments(value)["self"]
    is_open = value.target in (LINEAR, CONV) and sole_user(value) and arguments(value)["activation"] == "none"
    return value if is_open else None


def _replace(graph: Graph, node: Node, product: Node, **changes: object) -> None:
    op = LINEAR if product.target is LINEAR else CONV
    fused = graph.call(node, op, *{**arguments(product), **changes}.values())
    fused.meta = dict(product.meta)
    graph.replace(node, graph.call(node, aten.view.default, fused, shape_of(node)))
    graph.erase_unused(product)
